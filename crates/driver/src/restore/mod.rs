//! Restoring a snapshot: read it, plan against its ancestors, and only then change anything.

mod ancestors;
mod apply;
mod job;
mod merge;
mod plain;
mod plan;
mod present;
mod remember;
mod rewind;
mod spare;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use leftoff_conversations::KIND as TALK;
use leftoff_core::{Conflict, Snapshot, SnapshotId, Task, text};
use leftoff_timeline::CheckpointId;
use schemars::JsonSchema;
use serde::Serialize;

use crate::choice::Choice;
use crate::conversations::receive_in_hand;
use crate::download::{Fetched, patient};
use crate::error::blocking;
use crate::{Declarer, Options, Pipeline, Result, Workspace, folder};
use ancestors::Ancestors;
use job::Job;
pub use rewind::RewindOptions;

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
    /// Merge the files that both sides have changed, with markers where they conflict.
    pub merge: bool,
    /// Restore into a new linked work tree at this folder.
    pub worktree: Option<PathBuf>,
    /// A conversation is wanted, so look for one even if the snapshot itself has none.
    pub to_resume: bool,
}

/// What a restore or a rewind did, or in a dry run would do.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Restored {
    /// The snapshot's id.
    pub snapshot: Option<SnapshotId>,
    /// Or the checkpoint's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub checkpoint: Option<CheckpointId>,
    /// Where it was restored.
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub workspace: PathBuf,
    /// Whether this is only a plan.
    pub dry_run: bool,
    /// Files, links and folders written.
    #[serde(with = "text")]
    #[schemars(with = "Vec<String>")]
    pub written: Vec<PathBuf>,
    /// Those deleted.
    #[serde(with = "text")]
    #[schemars(with = "Vec<String>")]
    pub deleted: Vec<PathBuf>,
    /// Local edits that stay, at paths that the snapshot has too.
    #[serde(with = "text")]
    #[schemars(with = "Vec<String>")]
    pub kept: Vec<PathBuf>,
    /// Files that both sides had changed, and that were merged with no conflict.
    #[serde(with = "text")]
    #[schemars(with = "Vec<String>")]
    pub merged: Vec<PathBuf>,
    /// Those that still conflict.
    pub unresolved: Vec<Conflict>,
    /// What else changes, such as branches.
    pub steps: Vec<String>,
    /// Local work that was overwritten by force.
    pub conflicts: Vec<Conflict>,
    /// The checkpoint from just before, unless nothing had to change. A rewind to it takes all of
    /// this back.
    pub saved: Option<CheckpointId>,
    /// Whether local work was overwritten, and not only content that an earlier snapshot has.
    pub was_forced: bool,
    /// Left out, as they lie outside the workspace.
    #[serde(with = "text")]
    #[schemars(with = "Vec<String>")]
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
        self.outside.is_empty() && self.missing.is_empty() && self.unresolved.is_empty()
    }

    /// One line for each reason why not.
    pub fn gaps(&self) -> Vec<String> {
        let outside: Vec<_> = self.outside.iter().map(|path| path.display().to_string()).collect();
        let outside = (!outside.is_empty()).then(|| {
            format!("not written, as they are outside the workspace: {}", outside.join(", "))
        });
        let unresolved =
            self.unresolved.iter().map(|it| format!("{} {}", it.path.display(), it.reason));
        self.missing.iter().cloned().chain(outside).chain(unresolved).collect()
    }
}

impl Workspace {
    /// Whether a restore may have changed some of it, and never finished.
    pub(crate) fn is_half_restored(&self) -> bool {
        self.timeline(None).interrupted().is_some()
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
        let mut job = self.job_for(&choice, how).await?;
        let (fetched, ancestors) =
            tokio::join!(self.fetch_for(&job, &choice), Ancestors::nearest(self, &job));
        job.set_blobs(fetched?)?;
        let workspace = job.workspace.clone();
        let mut restored = job.run(ancestors, Some(self)).await?;
        if !how.dry_run && (self.options.conversations || how.to_resume) {
            let has_talk = how.to_resume || choice.stored.manifest.sources.contains_key(TALK);
            let and_beside = has_talk && how.snapshot.is_none();
            restored.notes.extend(self.receive(&workspace, &choice.stored, and_beside).await);
        }
        if how.snapshot.is_none() {
            restored.missing.extend(choice.doubts());
            restored.other_heads = choice.rivals;
        }
        Ok(restored)
    }

    /// It has the manifest, which must be whole, and no blobs yet.
    async fn job_for(&self, choice: &Choice, how: &RestoreOptions) -> Result<Job> {
        let (runs, task) = (self.runs(), Some(self.task.clone()));
        let timeline = runs.timeline().clone();
        // Or a run whose owner has died would be credited with the restore.
        let _ = blocking(move || Ok(runs.list(0)?)).await;
        let mut job = Job::new(&self.workspace, timeline, task, &self.options, how).await?;
        job.set_manifest(choice.stored.manifest.clone());
        if how.snapshot.is_some() {
            choice.rivals.iter().for_each(|rival| job.chosen_over.add(rival));
        }
        Ok(job)
    }

    /// An ancestor of the job's snapshot with all of its content, if that can be had.
    async fn with_content(&self, job: &Job, id: &SnapshotId) -> Option<Snapshot> {
        let stored =
            self.whole(self.sink.get(&self.task, id, patient()).await.ok()??).await.ok()?;
        let (names, scratch) = (stored.manifest.blob_names(), job.timeline.scratch());
        let (blobs, _) =
            self.fetch_named(&stored, names, job.older_files(), scratch, &job.cancel).await;
        Some(Snapshot::new(stored.manifest, blobs, job.snapshot.here.clone()))
    }

    async fn fetch_for(&self, job: &Job, choice: &Choice) -> Result<Fetched> {
        let is_far = self.sink.capabilities().leaves_machine;
        let present = if is_far { job.present_blobs(&job.cancel).await? } else { HashMap::new() };
        let mut names = choice.stored.manifest.blob_names();
        let talk = leftoff_conversations::blob_names(&choice.stored.manifest);
        names.retain(|name| !present.contains_key(name) && !talk.contains(name));
        let (older, scratch) = (job.older_files(), job.timeline.scratch());
        let (mut blobs, failed) =
            self.fetch_named(&choice.stored, names, older, scratch, &job.cancel).await;
        blobs.extend(present);
        Ok((blobs, failed))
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
    if leftoff_encryption::is_encrypted(&manifest) {
        return Err(crate::Error::EncryptedFolder);
    }
    let task = task.or_else(|| manifest.task.clone());
    let declarer = task.as_ref().map(|task| Declarer::new(workspace, Some(task), options));
    let timeline = leftoff_runs::Runs::new(workspace.timeline(declarer)).timeline().clone();
    let mut job = Job::new(workspace, timeline, task, options, how).await?;
    job.set_manifest(manifest);
    job.set_blobs(fetched)?;
    let (ancestors, Snapshot { manifest, blobs, .. }) = (Ancestors::held(&job), &job.snapshot);
    let has_talk = !how.dry_run && options.conversations && manifest.sources.contains_key(TALK);
    let talk = has_talk.then(|| (manifest.clone(), blobs.clone()));
    let (workspace, task) = (job.workspace.clone(), job.task.clone());
    let mut restored = job.run(ancestors, None).await?;
    if let Some(talk) = talk {
        restored.notes.extend(receive_in_hand(&workspace, task, talk).await);
    }
    Ok(restored)
}
