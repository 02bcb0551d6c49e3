//! Carrying out a plan, under a journal.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use leftoff_core::{Cancel, SinkError};
use leftoff_worktree::{Edit, Owner, Unwritten, apply, apply_after, staging_folders};

use super::journal::{Entry, Journal};
use super::{Job, Planned, Restored};
use crate::{Error, Result};

/// Tells the store's fault from the disk's, in an error that came before any change.
fn blame(error: io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Unwritten { path, cause })
            if cause.get_ref().is_some_and(|it| it.is::<SinkError>()) =>
        {
            Error::Damaged(vec![(path.display().to_string(), cause.to_string())])
        }
        _ => error.into(),
    }
}

impl Job {
    pub(super) fn apply(&self, mut planned: Planned, cancel: &Cancel) -> Result<Restored> {
        let journal = Journal::of(&self.workspace);
        let interrupted = journal.interrupted();
        journal.discard_staged();
        let (saved_now, saved_before) = (
            self.save(&planned, cancel)?,
            interrupted.as_ref().and_then(|entry| entry.saved.clone()),
        );
        planned.restored.notes.extend(
            saved_before
                .as_ref()
                .and(saved_now.as_ref())
                .map(|also| format!("more of what was overwritten is saved in {}", also.display())),
        );
        planned.restored.was_forced = saved_before.is_some() || planned.overwrites_work();
        planned.restored.saved = saved_before.or(saved_now);

        let entry = Entry {
            began: interrupted.map_or_else(SystemTime::now, |entry| entry.began),
            folders: staging_folders(&planned.edits),
            saved: planned.restored.saved.clone().filter(|_| planned.restored.was_forced),
        };
        let waiting = self.take_waiting(&mut planned).map_err(blame)?;
        let (root, (vacating, others)) = (
            self.workspace.root(),
            planned.steps.iter_mut().partition::<Vec<_>, _>(|step| step.vacates().is_some()),
        );
        journal.begin(&entry)?;
        apply_after(
            || journal.sync(),
            || journal.switch(),
            &std::mem::take(&mut planned.edits),
            root,
            Owner::of(self.linked_to.as_deref().unwrap_or(root)),
            cancel,
        )
        .inspect_err(|_| journal.give_up())
        .map_err(blame)?;
        vacating.into_iter().try_for_each(|step| step.apply())?;
        apply(&waiting, root, cancel)?;
        others.into_iter().try_for_each(|step| step.apply())?;
        self.remember(&mut planned)?;
        journal.finish()?;
        Ok(planned.restored)
    }

    /// Takes out the edits whose place a step must first vacate. Their content is read now, while
    /// a failure changes nothing.
    fn take_waiting(&self, planned: &mut Planned) -> io::Result<Vec<Edit>> {
        let vacated: Vec<_> = planned.steps.iter().filter_map(|step| step.vacates()).collect();
        let waits = |edit: &mut Edit| {
            edit.is_leaf() && vacated.iter().any(|path| path.starts_with(&edit.path))
        };
        let mut waiting: Vec<_> = planned.edits.extract_if(.., waits).collect();
        for Edit { path, wanted, .. } in &mut waiting {
            let Some((_, content)) = wanted else { continue };
            let mut spool = self.scratch.spool();
            content.write_to(&mut spool).map_err(Unwritten::at(path))?;
            *content = Arc::new(spool.finish()?);
        }
        Ok(waiting)
    }
}
