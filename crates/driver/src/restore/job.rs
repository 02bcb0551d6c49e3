//! One restore or rewind, from its snapshot in hand to its end.

use std::path::PathBuf;
use std::sync::Arc;

use futures::future::OptionFuture;
use leftoff_core::{
    Aim, Blob, Cancel, Declaration, Lineage, Lock, Manifest, Snapshot, SnapshotId, Task,
};
use leftoff_timeline::{Locked, Look, Timeline, View, real_path};

use super::ancestors::Ancestors;
use super::merge::Merging;
use super::plan::Planned;
use super::rewind::Rewind;
use super::{RestoreOptions, Restored, plain};
use crate::download::{Fetched, patient};
use crate::error::{at, blocking};
use crate::held::{Held, TaskFiles};
use crate::pipeline::CancelOnDrop;
use crate::workspace::project_source;
use crate::{Error, Options, Pipeline, Result, Workspace};

pub(crate) struct Job {
    /// Where the snapshot goes.
    pub(super) workspace: Workspace,
    pub(super) timeline: Timeline,
    /// The existing workspace, if that is a new work tree of it.
    pub(super) linked_to: Option<PathBuf>,
    pub(super) task: Option<Task>,
    pub(super) options: Options,
    pub(super) how: RestoreOptions,
    pub(super) rewind: Option<Rewind>,
    pub(super) snapshot: Snapshot,
    pub(super) held: Held,
    /// All snapshots that the workspace has taken in or made.
    pub(super) taken: Lineage,
    /// The heads that the user passed over by naming this snapshot.
    pub(super) chosen_over: Lineage,
    /// Stops its work once nobody waits for it.
    pub(super) cancel: Cancel,
    pub(super) waiting: Option<CancelOnDrop>,
    _lock: Lock,
}

/// The workspace as it is, and the lock that keeps it so.
pub(super) struct Present {
    pub(super) locked: Locked,
    pub(super) look: Option<Look>,
}

impl Job {
    /// Waits for the workspace's lock. It has no snapshot yet.
    pub(super) async fn new(
        workspace: &Workspace,
        timeline: Timeline,
        task: Option<Task>,
        options: &Options,
        how: &RestoreOptions,
    ) -> Result<Self> {
        let (target, timeline) = match &how.worktree {
            Some(folder) => {
                let target = Workspace::named(real_path(folder), workspace.state().clone())?;
                (target.clone(), target.timeline(None).excluding(timeline.excluded().to_vec()))
            }
            None => (workspace.clone(), timeline),
        };
        let root = target.root();
        if !root.exists() {
            target.vacate()?;
        }
        let (_lock, files) =
            (target.lock(patient()).await?, TaskFiles::new(&target, task.as_ref()));
        let is_free =
            || !root.exists() || project_source(root).is_some() || timeline.may_have_staged();
        if how.worktree.is_some()
            && !is_free()
            && root.read_dir().map_err(at(root))?.next().is_some()
        {
            return Err(Error::NotEmpty(root.to_owned()));
        }
        let (held, waiting) = (files.held(), CancelOnDrop::default());
        Ok(Self {
            taken: held.taken(&files.line()),
            held,
            _lock,
            snapshot: Snapshot::new(Manifest::default(), Default::default(), target.places()),
            linked_to: how.worktree.as_ref().map(|_| workspace.root().to_owned()),
            timeline: timeline.asking_watcher(false),
            workspace: target,
            task,
            options: options.clone(),
            how: how.clone(),
            rewind: None,
            chosen_over: Lineage::default(),
            cancel: waiting.0.clone(),
            waiting: Some(waiting),
        })
    }

    pub(super) fn set_manifest(&mut self, mut manifest: Manifest) {
        if manifest.workspace.is_none() {
            let here = self.linked_to.as_deref().unwrap_or(self.workspace.root());
            manifest.workspace = plain::workspace_of(&manifest, here);
        }
        self.snapshot.manifest = manifest;
    }

    pub(super) fn set_blobs(&mut self, (blobs, failed): Fetched) -> Result<()> {
        self.snapshot.blobs = blobs;
        if failed.is_empty() { Ok(()) } else { Err(Error::Damaged(failed)) }
    }

    pub(super) fn files(&self) -> TaskFiles {
        TaskFiles::new(&self.workspace, self.task.as_ref())
    }

    /// Whether the workspace has held the snapshot before.
    pub(super) fn goes_back(&self) -> bool {
        self.snapshot.manifest.id.as_ref().is_some_and(|id| self.taken.contains(id))
    }

    /// Force makes the workspace just as a snapshot that the user has named.
    pub(super) fn aim(&self) -> Aim {
        let is_own =
            |id: &SnapshotId| self.files().line().last.is_some_and(|it| it.line() == id.line());
        match &self.how.snapshot {
            _ if self.how.force && self.is_saved_workspace() => Aim::Return,
            _ if self.rewind.is_some() => Aim::Rewind,
            _ if !self.how.force || !self.workspace.root().exists() => Aim::Merge,
            Some(id) if is_own(id) => Aim::Return,
            Some(_) => Aim::Match,
            None => Aim::Merge,
        }
    }

    /// The paths to which it is limited, if any.
    pub(super) fn only(&self) -> &[PathBuf] {
        self.rewind.as_ref().map_or(&[], |rewind| &rewind.paths)
    }

    /// What is put as it was, although others of its kind are left alone: all that a write changed
    /// after this checkpoint, or the files that a snapshot knows to be gone.
    pub(super) fn touched(&self) -> Vec<PathBuf> {
        match &self.rewind {
            Some(rewind) if self.snapshot.kept.is_some() => rewind.written.paths.clone(),
            _ => self.placed(
                self.snapshot
                    .manifest
                    .files
                    .iter()
                    .filter(|it| it.outcome.missing)
                    .map(|it| &it.path),
            ),
        }
    }

    pub(super) fn placed<'a>(&self, recorded: impl Iterator<Item = &'a PathBuf>) -> Vec<PathBuf> {
        let places = recorded.flat_map(|path| self.snapshot.place(path));
        places.filter(|place| self.how.outside || !place.outside).map(|place| place.path).collect()
    }

    /// Unless it merges, a plan starts from the workspace as it is, with each file that the
    /// snapshot speaks of, ignored or not.
    fn present(&self) -> Result<(Present, Ancestors)> {
        let manifest = &self.snapshot.manifest;
        let files = manifest
            .files
            .iter()
            .filter(|file| file.source.is_none() || self.snapshot.kept.is_none());
        let files = self.placed(files.map(|file| &file.path)).into_iter();
        let made = self.touched().into_iter().filter(|path| !path.iter().any(|it| it == ".git"));
        let roots = self.placed(manifest.repos.iter().map(|repo| &repo.path)).into_iter();
        let projects =
            roots.filter_map(|root| Some(Declaration::new(project_source(&root)?.kind(), root)));
        let locked = self.timeline.lock(&self.cancel)?;
        let look =
            locked.listing(files.chain(made).map(Declaration::file).chain(projects).collect())?;
        let ancestors = Ancestors::replacing(look.snapshot(), self)?;
        Ok((Present { locked, look: Some(look) }, ancestors))
    }

    /// A patch is read in parts, but not to plan, so a large one arrives meanwhile.
    fn keep_patches(&self) -> Result<()> {
        self.snapshot.manifest.repos.iter().flat_map(|repo| &repo.patch_file).try_for_each(|name| {
            let kept = self.snapshot.blobs.get(name).map(|it| it.keep_in(self.timeline.scratch()));
            kept.unwrap_or(Ok(()))
                .map_err(|error| Error::Damaged(vec![(name.clone(), error.to_string())]))
        })
    }

    /// The files as they would be afterwards. A checkpoint tells that by itself.
    pub(crate) async fn view(mut self) -> Result<View> {
        let _waiting = self.waiting.take();
        blocking(move || {
            let scratch = self.timeline.scratch();
            if self.snapshot.kept.is_some() {
                return View::new(self.snapshot.clone(), scratch)
                    .map_err(Error::UnreadableCheckpoint);
            }
            self.keep_patches()?;
            let (present, ancestors) = self.present()?;
            let operations = Planned::unchecked(&self, &ancestors)?.operations;
            let now = present.look.as_ref().map(Look::view).ok_or(Error::NothingChanged)??;
            Ok(now.after(operations, scratch)?)
        })
        .await
    }

    /// Older ancestors are read from the `store` only if they might clear a conflict.
    pub(super) async fn run(
        mut self,
        mut ancestors: Ancestors,
        store: Option<&Pipeline>,
    ) -> Result<Restored> {
        let deferred = self.snapshot.blobs.values().filter(|blob| blob.is_deferred());
        self.options.progress.enter("Restoring", deferred.map(Blob::size).sum());
        let (_waiting, job, mut present) = (self.waiting.take(), Arc::new(self), None);
        let merges = job.aim() == Aim::Merge;
        if !merges {
            let job = job.clone();
            let found = blocking(move || job.present()).await?;
            (present, ancestors) = (Some(found.0), found.1);
        }
        let plan = |ancestors: &Ancestors, merging: Option<Merging>| {
            let (job, ancestors) = (job.clone(), ancestors.clone());
            blocking(move || Planned::new(&job, &ancestors, merging))
        };
        let patches = blocking({
            let job = job.clone();
            move || job.keep_patches()
        });
        let (planned, patches) = tokio::join!(plan(&ancestors, None), patches);
        let mut planned = patches.and(planned)?;
        if let Some(pipeline) = store.filter(|_| merges && !planned.restored.conflicts.is_empty())
            && ancestors.add_more(pipeline, &job).await
        {
            planned = plan(&ancestors, None).await?;
        }
        if job.how.merge && !planned.restored.conflicts.is_empty() {
            let id = ancestors.base.as_ref().and_then(|base| base.manifest.id.as_ref());
            let base = OptionFuture::from(store.zip(id).map(|(it, id)| it.with_content(&job, id)));
            let merging =
                Merging { conflicts: planned.restored.conflicts, base: base.await.flatten() };
            planned = plan(&ancestors, Some(merging)).await?;
        }
        if !planned.restored.conflicts.is_empty() && !job.how.force {
            return Err(Error::Conflicts(planned.restored.conflicts));
        } else if job.how.dry_run {
            return Ok(planned.into_restored());
        }
        blocking(move || job.apply(planned, present)).await
    }
}
