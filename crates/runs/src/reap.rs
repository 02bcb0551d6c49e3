//! Closing the runs whose owner died, or whose end was put off.

use leftoff_core::{Cancel, Lock, create_private_folder};
use std::fs::{self, File};
use std::time::Duration;

use crate::disk::{FileTime, changed_at};
use crate::ending::Ending;
use crate::files::remove_folder;
use crate::owner::ALIVE;
use crate::{Error, Result, RunId, Runs, Status};

/// An owner that lives says so more often than this.
const MOST_SILENT_SECONDS: i64 = 2;

/// How long a reader waits for the record of a run that has been stopped.
const PATIENCE: Duration = Duration::from_secs(30);

impl Runs {
    /// Closes those runs, and clears what killed commands left. A reader, who has no run of its
    /// `own`, also waits for the records of stopped runs. Nobody else waits for any run's lock.
    pub(crate) fn reap(&self, own: Option<&RunId>, cancel: &Cancel) {
        for id in self.open_ids().unwrap_or_default().iter().filter(|id| Some(*id) != own) {
            if Ending::stop_of(&self.open_folder(id)).is_some() {
                if own.is_some() {
                    continue;
                }
                drop(Lock::folder(&self.run_folder(id), &Cancel::after(PATIENCE)));
            }
            if let Err(error) = self.reap_one(id, cancel) {
                tracing::warn!("cannot close the run {id}: {error}");
            }
        }
        self.timeline.clear_up();
    }

    fn reap_one(&self, id: &RunId, cancel: &Cancel) -> Result<()> {
        let (folder, open) = (self.run_folder(id), self.open_folder(id));
        create_private_folder(&folder)?;
        self.migrate(cancel)?;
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
                Ok(_) if !self.root().is_dir() && self.is_elsewhere(id) => return Ok(()),
                Ok(_) | Err(Error::Damaged(_)) => self.interrupt(id, cancel)?,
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

    /// Says that an open run's agent still lives. If its owner is then killed, what changes more
    /// than a moment later is not taken for the run's.
    pub fn note_alive(&self, id: &RunId) {
        let _ = File::create(self.open_folder(id).join(ALIVE));
    }

    pub(crate) fn last_heard_of(&self, id: &RunId) -> Option<FileTime> {
        let signs = [self.open_file(id), self.marks_file(id), self.open_folder(id).join(ALIVE)];
        signs.iter().flat_map(fs::metadata).map(|it| changed_at(&it)).max()
    }

    /// Whether its workspace is there, for someone who looks at that to close it.
    fn is_elsewhere(&self, id: &RunId) -> bool {
        self.read(id, |file| file.record()).is_ok_and(|record| record.workspace.is_dir())
    }

    fn interrupt(&self, id: &RunId, cancel: &Cancel) -> Result<()> {
        let mut ending = Ending::new(Status::Interrupted, None);
        let alive = self.open_folder(id).join(ALIVE).metadata().ok().map(|it| changed_at(&it));
        ending.noted_at = alive.map(|(seconds, rest)| (seconds + MOST_SILENT_SECONDS, rest));
        if let Err(error @ Error::Damaged(_)) = self.read(id, |file| file.all()) {
            let mut saved = self.blank(id);
            saved.fail(error.to_string());
            saved.write(&self.open_file(id), false)?;
        }
        self.close(id, &ending, cancel).map(drop)
    }
}
