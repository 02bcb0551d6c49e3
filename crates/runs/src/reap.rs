//! Closing the runs whose owner died, or whose end was put off.

use std::io;

use jiff::Timestamp;
use leftoff_core::{Cancel, Lock, create_private_folder};

use crate::ending::Ending;
use crate::files::remove_folder;
use crate::{Error, Record, Result, RunId, Runs, Status};

impl Runs {
    /// Closes those runs, and clears what killed commands left. It waits for no run's lock.
    pub(crate) fn reap(&self, except: Option<&RunId>, cancel: &Cancel) {
        for id in self.open_ids().unwrap_or_default().iter().filter(|id| Some(*id) != except) {
            if let Err(error) = self.reap_one(id, cancel) {
                tracing::warn!("cannot close the run {id}: {error}");
            }
        }
        self.timeline.clear_up();
    }

    fn reap_one(&self, id: &RunId, cancel: &Cancel) -> Result<()> {
        let (folder, open) = (self.run_folder(id), self.open_folder(id));
        create_private_folder(&folder)?;
        if Ending::read(&open).is_some() {
            self.migrate(cancel)?;
        }
        let Some(_lock) = Lock::if_free(&folder) else { return Ok(()) };
        if self.is_open(id) {
            if let Some(ending) = Ending::read(&open) {
                // Whoever only removes old runs has no workspace to compare.
                let closed = self.root().is_dir().then(|| self.close(id, &ending, cancel));
                if !matches!(closed, Some(Err(Error::Damaged(_)))) {
                    return closed.transpose().map(drop);
                }
            } else if Lock::if_free(&open).is_none() {
                return Ok(());
            }
            match self.read(id, |file| file.state()) {
                Ok(state) if state.owner.as_ref().is_none_or(|it| it.is_alive(&open)) => {
                    return Ok(());
                }
                Ok(_) | Err(Error::Damaged(_)) => self.interrupt(id)?,
                Err(error) => return Err(error),
            }
        }
        if !self.exists(id) {
            self.withdraw_overlaps(id)?;
        }
        remove_folder(&open)?;
        if !self.exists(id) {
            remove_folder(&folder)?;
        }
        Ok(())
    }

    /// Makes the last checkpoint the record.
    fn interrupt(&self, id: &RunId) -> io::Result<()> {
        let mut saved = self.read(id, |file| file.all()).unwrap_or_else(|error| {
            let mut saved = self.blank(id);
            saved.fail(error.to_string());
            saved
        });
        let Record { summary, error, diff, overlapping, .. } = &mut saved.record;
        summary.status = Status::Interrupted;
        let stored_at = Timestamp::try_from(self.open_file(id).metadata()?.modified()?).ok();
        summary.ended_at = stored_at.max(Some(summary.started_at));
        *overlapping = self.overlapping(id)?;
        saved.state.start = None;
        if diff.is_none() {
            error.get_or_insert_with(|| "it was interrupted before its first checkpoint".into());
        }
        saved.write(&self.ended_file(id), false)
    }
}
