//! Restoring a snapshot: read it, plan against its ancestors, and only then change anything.

mod ancestors;
mod apply;
mod journal;
mod plain;
mod plan;
mod present;
mod remember;
mod save;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{Aim, Blob, Conflict, Lineage, Manifest, Snapshot, SnapshotId, Task, text};
use serde::Serialize;

use crate::choice::Choice;
use crate::download::{Fetched, patient};
use crate::error::{at, blocking};
use crate::held::{Held, TaskFiles};
use crate::pipeline::CancelOnDrop;
use crate::state::real_path;
use crate::{Error, Options, Pipeline, Result, Workspace, folder};
use ancestors::Ancestors;
use journal::Journal;
use plan::Planned;
pub(crate) use save::ATTIC;

/// How to restore.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RestoreOptions {
    /// In place of the head stored last. Naming one gives up the other heads, newer ones too.
    pub snapshot: Option<SnapshotId>,
    /// Plan, and change nothing.
    pub dry_run: bool,
    /// Write paths outside the workspace too.
    pub outside: bool,
    /// Overwrite local work, after saving it. With a `snapshot`, make the workspace just as that is.
    pub force: bool,
    /// Restore into a new linked work tree at this folder.
    pub worktree: Option<PathBuf>,
}

/// What a restore did, or in a dry run would do.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Restored {
    /// The snapshot's id.
    pub snapshot: Option<SnapshotId>,
    /// Where it was restored.
    #[serde(with = "text")]
    pub workspace: PathBuf,
    /// Whether this is only a plan.
    pub dry_run: bool,
    /// Files, links and folders written.
    #[serde(with = "text")]
    pub written: Vec<PathBuf>,
    /// Those deleted.
    #[serde(with = "text")]
    pub deleted: Vec<PathBuf>,
    /// Local edits that stay, at paths that the snapshot has too.
    #[serde(with = "text")]
    pub kept: Vec<PathBuf>,
    /// What else changes, such as branches.
    pub steps: Vec<String>,
    /// Local work that was overwritten by force.
    pub conflicts: Vec<Conflict>,
    /// The snapshot, as a folder, of what was overwritten.
    #[serde(with = "text")]
    pub saved: Option<PathBuf>,
    /// Whether that holds local work, and not only content that an earlier snapshot has.
    pub was_forced: bool,
    /// Left out, as they lie outside the workspace.
    #[serde(with = "text")]
    pub outside: Vec<PathBuf>,
    /// What else is missing or in doubt.
    pub missing: Vec<String>,
    /// The other heads of a fork.
    pub other_heads: Vec<SnapshotId>,
    /// What the user should know.
    pub notes: Vec<String>,
}

impl Restored {
    /// Whether all of the work is here.
    pub fn is_complete(&self) -> bool {
        self.outside.is_empty() && self.missing.is_empty()
    }

    /// One line for each reason why not.
    pub fn gaps(&self) -> Vec<String> {
        let outside: Vec<_> = self.outside.iter().map(|path| path.display().to_string()).collect();
        let outside = (!outside.is_empty()).then(|| {
            format!("not written, as they are outside the workspace: {}", outside.join(", "))
        });
        self.missing.iter().cloned().chain(outside).collect()
    }
}

/// One restore, with its snapshot in hand.
struct Job {
    /// Where the snapshot goes.
    workspace: Workspace,
    /// The existing workspace, if that is a new work tree of it.
    linked_to: Option<PathBuf>,
    task: Option<Task>,
    options: Options,
    how: RestoreOptions,
    snapshot: Snapshot,
    held: Held,
    /// All snapshots that the workspace has taken in or made.
    taken: Lineage,
    /// The heads that the user passed over by naming this snapshot.
    chosen_over: Lineage,
    /// leftoff's own files.
    off_limits: Vec<PathBuf>,
    scratch: leftoff_core::Scratch,
    _lock: std::fs::File,
}

impl Workspace {
    /// Whether a restore may have changed some of it, and never finished.
    pub(crate) fn is_half_restored(&self) -> bool {
        Journal::of(self).interrupted().is_some()
    }
}

impl Pipeline {
    /// Reproduces a stored snapshot here. On a conflict or an error in the plan, nothing changes.
    pub async fn restore(&self, how: &RestoreOptions) -> Result<Restored> {
        let choice = self.choose(how.snapshot.as_ref()).await?;
        self.restore_choice(choice, how).await
    }

    pub(crate) async fn restore_choice(
        &self,
        mut choice: Choice,
        how: &RestoreOptions,
    ) -> Result<Restored> {
        choice.stored = self.whole(choice.stored).await?;
        let mut job = Job::new(
            &self.workspace,
            Some(self.task.clone()),
            &self.options,
            how,
            choice.stored.manifest.clone(),
        )
        .await?;
        job.off_limits = self.own_files();
        let cancel = CancelOnDrop::default();
        let fetch = async {
            let is_far = self.sink.capabilities().leaves_machine;
            let present = if is_far { job.present_blobs(&cancel.0).await? } else { HashMap::new() };
            let mut names = choice.stored.manifest.blob_names();
            names.retain(|name| !present.contains_key(name));
            let (mut blobs, failed) =
                self.fetch_named(&choice.stored, names, &job.scratch, &cancel).await;
            blobs.extend(present);
            Result::<_>::Ok((blobs, failed))
        };
        let (fetched, ancestors) = tokio::join!(fetch, Ancestors::nearest(self, &job));
        job.take(fetched?)?;
        if how.snapshot.is_some() {
            choice.rivals.iter().for_each(|rival| job.chosen_over.add(rival));
        }
        let mut restored = job.run(ancestors, Some(self)).await?;
        if how.snapshot.is_none() {
            restored.missing.extend(choice.doubts());
            restored.other_heads = choice.rivals;
        }
        Ok(restored)
    }
}

/// Reproduces a snapshot from a downloaded `handoff` folder, be it leftoff's or a plain Oz one.
/// Without a `task`, it takes the snapshot's own.
pub async fn restore_from_folder(
    workspace: &Workspace,
    folder: &Path,
    task: Option<Task>,
    options: &Options,
    how: &RestoreOptions,
) -> Result<Restored> {
    let folder = folder.to_owned();
    let (manifest, fetched) = blocking(move || folder::read(&folder)).await?;
    let mut job =
        Job::new(workspace, task.or_else(|| manifest.task.clone()), options, how, manifest).await?;
    job.take(fetched)?;
    let ancestors = Ancestors::held(&job);
    job.run(ancestors, None).await
}

impl Job {
    /// Waits for the workspace's lock.
    async fn new(
        workspace: &Workspace,
        task: Option<Task>,
        options: &Options,
        how: &RestoreOptions,
        mut manifest: Manifest,
    ) -> Result<Self> {
        let target = match &how.worktree {
            Some(folder) => Workspace::named(real_path(folder), workspace.state().clone())?,
            None => workspace.clone(),
        };
        if manifest.workspace.is_none() {
            manifest.workspace = plain::workspace_of(&manifest, workspace.root());
        }
        if !target.root().exists() {
            target.vacate()?;
        }
        let (_lock, files) =
            (target.lock(patient()).await?, TaskFiles::new(&target, task.as_ref()));
        let held = files.held();
        let job = Self {
            taken: held.taken(&files.line()),
            held,
            _lock,
            snapshot: Snapshot { manifest, blobs: Default::default(), here: target.places() },
            linked_to: how.worktree.as_ref().map(|_| workspace.root().to_owned()),
            off_limits: target.own_files(),
            scratch: target.state().scratch(),
            workspace: target,
            task,
            options: options.clone(),
            how: how.clone(),
            chosen_over: Lineage::default(),
        };
        let root = job.workspace.root();
        let is_free = || {
            !root.exists()
                || leftoff_git::is_work_tree(root)
                || Journal::of(&job.workspace).may_have_staged()
        };
        if job.linked_to.is_some()
            && !is_free()
            && root.read_dir().map_err(at(root))?.next().is_some()
        {
            return Err(Error::NotEmpty(root.to_owned()));
        }
        Ok(job)
    }

    fn take(&mut self, (blobs, failed): Fetched) -> Result<()> {
        self.snapshot.blobs = blobs;
        if failed.is_empty() { Ok(()) } else { Err(Error::Damaged(failed)) }
    }

    /// A patch is read in parts, but not to plan, so a large one arrives meanwhile.
    fn keep_patches(&self) -> Result<()> {
        self.snapshot.manifest.repos.iter().flat_map(|repo| &repo.patch_file).try_for_each(|name| {
            let kept = self.snapshot.blobs.get(name).map(|patch| patch.keep_in(&self.scratch));
            kept.unwrap_or(Ok(()))
                .map_err(|error| Error::Damaged(vec![(name.clone(), error.to_string())]))
        })
    }

    fn files(&self) -> TaskFiles {
        TaskFiles::new(&self.workspace, self.task.as_ref())
    }

    /// Older ancestors are read from the store only if they might clear a conflict.
    async fn run(self, mut ancestors: Ancestors, store: Option<&Pipeline>) -> Result<Restored> {
        let deferred = self.snapshot.blobs.values().filter(|blob| blob.is_deferred());
        self.options.progress.enter("Restoring", deferred.map(Blob::size).sum());
        let (job, cancel) = (Arc::new(self), CancelOnDrop::default());
        let merges = job.aim() == Aim::Merge;
        if !merges {
            let (job, cancel) = (job.clone(), cancel.0.clone());
            ancestors =
                blocking(move || Ok(Ancestors::replacing(job.present(&cancel)?, &job))).await?;
        }
        let plan = |ancestors: Ancestors| {
            let (job, cancel) = (job.clone(), cancel.0.clone());
            blocking(move || Planned::new(&job, &ancestors, &cancel))
        };
        let patches = blocking({
            let job = job.clone();
            move || job.keep_patches()
        });
        let (planned, patches) = tokio::join!(plan(ancestors.clone()), patches);
        let mut planned = patches.and(planned)?;
        if let Some(pipeline) = store.filter(|_| merges && planned.overwrites_work())
            && ancestors.add_more(pipeline, &job).await
        {
            planned = plan(ancestors).await?;
        }
        if planned.overwrites_work() && !job.how.force {
            return Err(Error::Conflicts(planned.restored.conflicts));
        } else if job.how.dry_run {
            return Ok(planned.restored);
        }
        let cancel = cancel.0.clone();
        blocking(move || job.apply(planned, &cancel)).await
    }
}
