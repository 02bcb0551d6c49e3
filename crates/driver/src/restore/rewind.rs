//! A rewind is a restore that takes the workspace back to an earlier moment of its own.

use std::path::PathBuf;

use leftoff_timeline::{CheckpointId, Opened, Written};

use super::remember::Before;
use super::{Job, RestoreOptions, Restored};
use crate::error::blocking;
use crate::{Driver, Error, Point, Result};

/// How to rewind.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RewindOptions {
    /// Plan, and change nothing.
    pub dry_run: bool,
    /// Only the files at or under these absolute paths. If there are none, the whole workspace.
    pub paths: Vec<PathBuf>,
}

/// What makes a [`Job`] a rewind.
#[derive(Default)]
pub(super) struct Rewind {
    /// Empty for the whole workspace.
    pub(super) paths: Vec<PathBuf>,
    /// `None` if it goes to a snapshot.
    pub(super) to: Option<CheckpointId>,
    /// What followed that checkpoint, if it was saved before a write.
    pub(super) written: Written,
    /// Which workspace was in the folder then.
    pub(super) identity: Option<String>,
}

impl Driver {
    /// Makes the workspace as it was, after saving a checkpoint that takes this back. On an error
    /// in the plan, nothing changes.
    pub async fn rewind(&self, to: &Point, how: &RewindOptions) -> Result<Restored> {
        self.job_for(to, how).await?.run(Default::default(), None).await
    }

    pub(crate) async fn job_for(&self, point: &Point, how: &RewindOptions) -> Result<Job> {
        let is_whole = how.paths.iter().any(|path| self.workspace.root().starts_with(path));
        let paths = if is_whole { Vec::new() } else { how.paths.clone() };
        let mut options =
            RestoreOptions { dry_run: how.dry_run, force: true, ..Default::default() };
        let checkpoint = match point {
            Point::Checkpoint(checkpoint) => checkpoint.clone(),
            Point::Run(run) => self.ends_of(run)?.0,
            Point::Snapshot(id) => {
                let pipeline = self.pipeline.as_ref().ok_or(Error::NoTask)?;
                options.snapshot = Some(id.clone());
                let mut choice = pipeline.choose(Some(id)).await?;
                choice.stored = pipeline.whole(choice.stored).await?;
                let mut job = pipeline.job_for(&choice, &options).await?;
                job.set_blobs(pipeline.fetch_for(&job, &choice).await?)?;
                job.rewind = Some(Rewind { paths, ..Rewind::default() });
                return Ok(job);
            }
        };
        let (timeline, to) = (self.timeline().clone(), Some(checkpoint.id.clone()));
        let Opened { snapshot, written, workspace: identity, .. } =
            blocking(move || timeline.open(&checkpoint).map_err(Error::UnreadableCheckpoint))
                .await?;
        let written = written.unwrap_or_default();
        let task =
            Before::of(&written).map_or(snapshot.manifest.task.clone(), |before| before.task);
        options.outside = true;
        let mut job =
            Job::new(&self.workspace, self.timeline().clone(), task, &Default::default(), &options)
                .await?;
        (job.snapshot, job.rewind) = (snapshot, Some(Rewind { paths, to, written, identity }));
        Ok(job)
    }
}
