//! Carrying out a plan under a journal. No path changes before a checkpoint is on disk.

mod journal;
mod save;

use std::cell::OnceCell;
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use leftoff_core::{SourceError, Step};
use leftoff_worktree::{Edit, Owner, Unwritten, apply, apply_after, staging_folders};
use serde_json::Value;

pub use journal::Unfinished;
use save::Stake;
pub use save::Written;

use crate::{CheckpointId, Locked, Look, Moment};

/// A plan that has been checked against the disk.
pub struct Write {
    /// The files to write or delete.
    pub edits: Vec<Edit>,
    /// Other work, in order.
    pub steps: Vec<Box<dyn Step>>,
    /// What it is for.
    pub extent: Extent,
    /// Who is to own what root makes.
    pub owner: Option<Owner>,
}

/// How much of the workspace a [`Write`] answers for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// All of it. Cut off, it leaves the workspace [interrupted](crate::Timeline::interrupted) until
    /// another such write has finished.
    Whole,
    /// Some paths. Cut off, it leaves each of them old or new.
    Paths,
}

/// Why a write failed.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// Nothing was changed.
    #[error("cannot save what would be overwritten, so nothing was changed: {0}")]
    Unsaved(io::Error),
    /// A step failed.
    #[error(transparent)]
    Step(#[from] SourceError),
    /// A file could not be written, or its content read.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Write {
    /// Whether the workspace is already as planned.
    pub fn changes_nothing(&self) -> bool {
        self.edits.iter().all(Edit::changes_nothing)
            && self.steps.iter().all(|step| step.describe().is_empty())
    }
}

impl Locked {
    /// Makes the edits and takes the steps. `saved` is from [`save`](Self::save), unless there was
    /// nothing to lose. [`finish`](Self::finish) must follow.
    pub fn apply(&self, write: &mut Write, saved: Option<&CheckpointId>) -> Result<(), WriteError> {
        self.apply_with(write, || Ok(saved.cloned())).map(drop)
    }

    /// [`save`](Self::save) and [`apply`](Self::apply) in one, which is quicker: the checkpoint is
    /// taken while the disk is busy with the staged content.
    pub fn save_and_apply(
        &self,
        write: &mut Write,
        present: Option<Look>,
        moment: Moment,
        note: Option<Value>,
    ) -> Result<Option<CheckpointId>, WriteError> {
        let stake = Stake::of(write, note, &self.timeline.scratch).map_err(WriteError::Unsaved)?;
        self.apply_with(write, || self.save_stake(stake, present, moment).map(Some))
    }

    fn apply_with(
        &self,
        write: &mut Write,
        save: impl FnOnce() -> io::Result<Option<CheckpointId>>,
    ) -> Result<Option<CheckpointId>, WriteError> {
        let (journal, root) = (self.timeline.journal(), self.timeline.root());
        let interrupted = self.timeline.interrupted();
        journal.discard_staged();
        let mut entry = Unfinished {
            began: interrupted.as_ref().map_or_else(SystemTime::now, |entry| entry.began),
            checkpoint: interrupted.and_then(|entry| entry.checkpoint),
            folders: staging_folders(&write.edits),
        };
        let waiting = self.take_waiting(write)?;
        let (vacating, others): (Vec<_>, Vec<_>) =
            write.steps.iter_mut().partition(|step| step.vacates().is_some());
        journal.begin(&entry)?;
        let (saved, mut unsaved) = (OnceCell::new(), None);
        let keep = || {
            let checkpoint = save().map_err(|cause| unsaved.insert(cause).kind())?;
            checkpoint.into_iter().try_for_each(|it| self.timeline.sync(saved.get_or_init(|| it)))
        };
        let switch = || {
            entry.checkpoint = entry.checkpoint.take().or(saved.get().cloned());
            if write.extent == Extent::Whole { journal.switch(&entry) } else { Ok(()) }
        };
        let edits = std::mem::take(&mut write.edits);
        if let Err(error) = apply_after(keep, switch, &edits, root, write.owner, &self.cancel) {
            journal.give_up();
            return Err(unsaved.map_or(error.into(), WriteError::Unsaved));
        }
        drop(edits);
        vacating.into_iter().try_for_each(|step| step.apply())?;
        apply(&waiting, root, &self.cancel)?;
        others.into_iter().try_for_each(|step| step.apply())?;
        Ok(saved.into_inner())
    }

    /// Says that a write is done, once its caller has noted what it must.
    pub fn finish(&self, write: &Write) -> io::Result<()> {
        match write.extent {
            Extent::Whole => self.timeline.journal().finish()?,
            Extent::Paths => self.timeline.journal().give_up(),
        }
        self.timeline.last()?.inspect(|last| self.tidy_if_due(last));
        Ok(())
    }

    /// Takes out the edits whose place a step must first vacate. Their content is read now, while
    /// a failure changes nothing.
    fn take_waiting(&self, write: &mut Write) -> io::Result<Vec<Edit>> {
        let vacated: Vec<_> = write.steps.iter().filter_map(|step| step.vacates()).collect();
        let waits = |edit: &mut Edit| {
            edit.is_leaf() && vacated.iter().any(|path| path.starts_with(&edit.path))
        };
        let mut waiting: Vec<_> = write.edits.extract_if(.., waits).collect();
        for Edit { path, wanted, .. } in &mut waiting {
            let Some((_, content)) = wanted else { continue };
            let mut spool = self.timeline.scratch.spool();
            content.write_to(&mut spool).map_err(Unwritten::at(path))?;
            *content = Arc::new(spool.finish()?);
        }
        Ok(waiting)
    }
}
