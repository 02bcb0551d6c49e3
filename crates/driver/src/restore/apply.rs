//! Carrying out a plan.

use std::io;

use leftoff_core::{Aim, SinkError};
use leftoff_timeline::{Extent, Moment, Trigger, WriteError};
use leftoff_worktree::Unwritten;

use super::job::Present;
use super::plan::Planned;
use super::{Job, Restored};
use crate::{Error, Result};

/// Tells the store's fault from the disk's, in an error that came before any change.
fn blame(error: WriteError) -> Error {
    let is_stores = |cause: &io::Error| cause.get_ref().is_some_and(|it| it.is::<SinkError>());
    match error {
        WriteError::Unsaved(cause) => Error::CannotSave(cause.to_string()),
        WriteError::Step(error) => error.into(),
        WriteError::Io(error) => match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Unwritten { path, cause }) if is_stores(cause) => {
                Error::Damaged(vec![(path.display().to_string(), cause.to_string())])
            }
            _ => error.into(),
        },
    }
}

impl Job {
    pub(super) fn apply(&self, mut planned: Planned, present: Option<Present>) -> Result<Restored> {
        let lock = || self.timeline.lock(&self.cancel).map(|locked| Present { locked, look: None });
        let Present { locked, look } = present.map_or_else(lock, Ok)?;
        let (write, restored) = (&mut planned.write, &mut planned.restored);
        let changes = !write.changes_nothing();
        restored.was_forced = !restored.conflicts.is_empty() || self.aim() != Aim::Merge && changes;
        let is_new_work_tree = self.linked_to.is_some() && !self.workspace.root().exists();
        let first = self.timeline.interrupted().filter(|_| write.extent == Extent::Whole);
        let first = first.and_then(|interrupted| interrupted.checkpoint);
        let saved = if self.rewind.is_some() || changes && !is_new_work_tree {
            locked.save_and_apply(write, look, self.moment(), self.note_to_take_back())
        } else {
            locked.apply(write, None).map(|()| None)
        };
        let saved = saved.map_err(blame)?;
        restored.notes.extend(first.as_ref().and(saved.as_ref()).map(|saved| {
            format!(
                "an earlier attempt was cut off; the workspace as that left it is saved as {saved}"
            )
        }));
        restored.saved = first.or(saved);
        if planned.write.extent == Extent::Whole {
            self.remember(&mut planned)?;
        }
        locked.finish(&planned.write)?;
        Ok(planned.into_restored())
    }

    fn moment(&self) -> Moment {
        let snapshot = self.snapshot.manifest.id.clone().map(String::from);
        let (reason, label) = match &self.rewind {
            Some(rewind) => {
                let to = rewind.to.as_ref().map(ToString::to_string).or(snapshot);
                (Trigger::Rewind, format!("rewind {}", to.unwrap_or_default()))
            }
            None => (Trigger::Restore, format!("restore {}", snapshot.unwrap_or_default())),
        };
        Moment::new(reason).labelled(Some(label.trim_end().to_owned()))
    }
}
