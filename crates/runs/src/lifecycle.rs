//! Beginning, checkpointing and ending runs.

use jiff::Timestamp;
use leftoff_core::{Cancel, Lock, Task, create_private_folder};
use leftoff_timeline::{Moment, Trigger};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::disk::{FileTime, changed_at, timestamp};
use crate::ending::Ending;
use crate::files::{may_pass, optional, remove_folder};
use crate::owner::Owner;
use crate::refresh::Purpose;
use crate::saved::{Saved, Start, State};
use crate::{Error, FORMAT, Record, Result, RunId, Runs, Status, Summary};

/// What is known of a run when it begins. It is stored as it is, so mask any secret in it first.
#[derive(Clone, Debug, Default)]
pub struct About {
    /// What the run is for.
    pub title: Option<String>,
    /// Which agent it is.
    pub harness: Option<String>,
    /// The agent's program and arguments.
    pub command: Vec<String>,
    /// The agent's working folder, if that is not the workspace.
    pub cwd: Option<PathBuf>,
    /// The task that it belongs to.
    pub task: Option<Task>,
    /// The process whose death interrupts the run. Without one it stays open until it is ended.
    pub owner: Option<u32>,
}

impl Runs {
    /// Opens a run. One that is begun again keeps its first before-state, even if it had ended.
    ///
    /// If the workspace cannot be captured that is a warning: the run is open all the same, and its
    /// record will have no changes. An error means that the state folder cannot be used.
    pub fn begin(&self, id: &RunId, about: About, cancel: &Cancel) -> Result<()> {
        self.reap(Some(id), cancel);
        if self.exists(id) {
            self.migrate(cancel)?;
        }
        let _lock = Lock::folder(&self.run_folder(id), cancel)?;
        let earlier = match self.read(id, |file| file.all()) {
            Err(Error::NoSuchRun(_)) => None,
            earlier => Some(earlier?),
        };
        let (is_new, open) = (earlier.is_none(), self.open_folder(id));
        let mut saved = earlier.unwrap_or_else(|| self.blank(id));
        saved.record.start_error = None;
        let Record { summary, command, .. } = &mut saved.record;
        summary.title = about.title.or(summary.title.take());
        summary.harness = about.harness.or(summary.harness.take());
        summary.task = about.task.or(summary.task.take());
        summary.cwd = about.cwd.unwrap_or_else(|| summary.cwd.clone());
        (summary.status, summary.exit_code, summary.ended_at) = (Status::Running, None, None);
        if !about.command.is_empty() {
            *command = about.command;
        }
        let goes_on = std::mem::take(&mut saved.state.is_paused) || self.is_open(id);
        let living = saved.state.owner.take().filter(|owner| goes_on && owner.is_alive(&open));
        saved.state.owner = about.owner.map(Owner::new).or(living);

        self.owned().remove(id);
        if !self.is_open(id) {
            remove_folder(&open)?;
            let began = self.enter(id, cancel)?;
            if is_new {
                saved.state.began = began;
            }
            let (earlier, folders) = (saved.state.changes.clone(), saved.state.folders.clone());
            let hidden = saved.state.hidden.clone();
            let moment = Moment::new(Trigger::RunStart).in_run(Some(id));
            let taken =
                self.timeline.take(moment.labelled(saved.record.summary.title.clone()), cancel);
            let taken = taken
                .map_err(|it| saved.fail(format!("the workspace could not be captured: {it}")));
            saved.state.start =
                taken.ok().map(|it| Start { state: it.state, began, earlier, hidden, folders });
            saved.state.reached = None;
        }
        Ending::reset(&open)?;
        saved.write(&self.open_file(id), false)?;
        optional(fs::remove_file(self.ended_file(id)))?;
        let is_owner = about.owner == Some(std::process::id());
        let alive = is_owner.then(|| Lock::if_free(&open)).flatten();
        self.owned().extend(alive.map(|alive| (id.clone(), alive)));
        if let Some(owner) = saved.state.owner.filter(|_| about.owner.is_some() && !is_owner) {
            // Without it, the run seems interrupted only from another pid namespace.
            let _ = owner.keep_vigil(&open);
        }
        Ok(())
    }

    /// Brings an open run's stored record up to date, and says whether its changes are now other
    /// than before. On an error the last checkpoint stays. A run that has ended is left as it is.
    pub fn checkpoint(&self, id: &RunId, cancel: &Cancel) -> Result<bool> {
        let _lock = self.lock(id, cancel)?;
        let last = self.read(id, |file| file.all())?;
        if !self.is_open(id) {
            return Ok(false);
        }
        let now = self.refreshed(last.clone(), Purpose::Checkpoint, cancel)?;
        if now.record != last.record || now.state.reached != last.state.reached {
            self.write_synced(&now, &self.open_file(id))?;
        }
        let after =
            |saved: &Saved| Vec::from_iter(saved.state.changes.iter().map(|it| it.after.version()));
        Ok(now.record.files != last.record.files || after(&now) != after(&last))
    }

    /// A run's record as of this moment if it is open, and else as it ended. It stores no checkpoint.
    pub fn live(&self, id: &RunId, cancel: &Cancel) -> Result<Record> {
        self.reap(None, cancel);
        let _lock = self.lock(id, cancel)?;
        Ok(self.as_of_now(id, Purpose::Look, cancel)?.record)
    }

    /// The caller holds the run's lock.
    pub(crate) fn as_of_now(
        &self,
        id: &RunId,
        purpose: Purpose<'_>,
        cancel: &Cancel,
    ) -> Result<Saved> {
        let saved = self.read(id, |file| file.all())?;
        if !self.is_open(id) {
            return Ok(saved);
        }
        let refreshed = self.refreshed(saved.clone(), purpose, cancel);
        Ok(refreshed.unwrap_or_else(|error| self.failed(saved, error)))
    }

    /// Closes a run as cancelled, until one of its tools starts. The caller holds its lock.
    pub(crate) fn pause(&self, id: &RunId, cancel: &Cancel) -> Result<Saved> {
        let mut saved = self.close(id, &Ending::new(Status::Cancelled, None), cancel)?;
        saved.state.is_paused = true;
        saved.write(&self.ended_file(id), true)?;
        Ok(saved)
    }

    /// Closes a run and gives its record. Ending it again gives the same record.
    ///
    /// If a passing cause such as a full disk or `cancel` stops that, the error is
    /// [`Error::EndPutOff`]: the run keeps its before-state, and the first later call on these runs
    /// that is able to closes it. If its changes can never be captured, it ends with a warning and a
    /// record that has none.
    pub fn end(
        &self,
        id: &RunId,
        status: Status,
        exit_code: Option<i32>,
        cancel: &Cancel,
    ) -> Result<Record> {
        if status == Status::Running {
            return Err(Error::StillOpen(id.clone()));
        }
        // First of all, so that not even a kill makes the run pass for one that was interrupted.
        let ending = Ending::read(&self.open_folder(id)).unwrap_or_else(|| {
            let ending = Ending::new(status, exit_code);
            ending.note(&self.open_folder(id));
            ending
        });
        self.reap(Some(id), cancel);
        match self.lock(id, cancel).and_then(|_lock| self.close(id, &ending, cancel)) {
            Err(Error::Io(cause)) if self.is_open(id) => Err(Error::EndPutOff(id.clone(), cause)),
            closed => Ok(closed?.record),
        }
    }

    /// Ends a run in the workspace's present state, as quickly as a checkpoint, and leaves its record
    /// to [`end`](Self::end) or to whoever reads it first. That adds what a watcher could not hear.
    pub fn stop(&self, id: &RunId, status: Status, cancel: &Cancel) -> Result<()> {
        let open = self.open_folder(id);
        if self.is_open(id) && Ending::read(&open).is_none() {
            let (moment, mut ending) =
                (Moment::new(Trigger::RunEnd).in_run(Some(id)), Ending::new(status, None));
            ending.state = Some(self.timeline.take_in_haste(moment, cancel)?.state);
            ending.note(&open);
        }
        let is_noted = Ending::stop_of(&open).is_some();
        is_noted.then_some(()).ok_or_else(|| Error::StillOpen(id.clone()))
    }

    /// The caller holds the run's lock.
    pub(crate) fn close(&self, id: &RunId, ending: &Ending, cancel: &Cancel) -> Result<Saved> {
        let mut saved = self.read(id, |file| file.all())?;
        if std::mem::take(&mut saved.state.is_paused) {
            let summary = &mut saved.record.summary;
            (summary.status, summary.exit_code) = (ending.status, ending.exit_code);
            saved.write(&self.ended_file(id), true)?;
        } else if self.is_open(id) {
            let is_interrupted = ending.status == Status::Interrupted;
            let heard_of = is_interrupted.then(|| self.last_heard_of(id)).flatten();
            saved = match self.refreshed(saved.clone(), Purpose::End(ending), cancel) {
                Err(Error::Io(cause)) if may_pass(&cause) => return Err(cause.into()),
                // Its last checkpoint is better than nothing.
                Err(_) if is_interrupted && saved.record.diff.is_some() => saved,
                refreshed => refreshed.unwrap_or_else(|error| self.failed(saved, error)),
            };
            let summary = &mut saved.record.summary;
            (summary.status, summary.exit_code) = (ending.status, ending.exit_code);
            let noted_at = heard_of.or(ending.noted_at).map(timestamp);
            summary.ended_at =
                Some(noted_at.unwrap_or_else(Timestamp::now).max(summary.started_at));
            match saved.holds_only_copy() {
                true => self.write_synced(&saved, &self.ended_file(id))?,
                false => saved.write(&self.ended_file(id), false)?,
            }
        }
        self.owned().remove(id);
        // What is left is cleared by the next command.
        let _ = remove_folder(&self.open_folder(id));
        Ok(saved)
    }

    /// Adds a run to the open ones, and gives the time.
    pub(crate) fn enter(&self, id: &RunId, cancel: &Cancel) -> io::Result<FileTime> {
        let _register = Lock::folder(&self.register(), cancel)?;
        create_private_folder(&self.open_folder(id))?;
        self.note_order(id)?;
        self.note_overlaps(id)?;
        Ok(changed_at(&self.open_folder(id).metadata()?))
    }

    pub(crate) fn blank(&self, id: &RunId) -> Saved {
        let summary = Summary {
            id: id.clone(),
            title: None,
            harness: None,
            task: None,
            status: Status::Running,
            exit_code: None,
            started_at: Timestamp::now(),
            ended_at: None,
            cwd: self.root().to_owned(),
            files_changed: None,
            lines_added: 0,
            lines_removed: 0,
            undoes: None,
        };
        let record = Record {
            format: FORMAT,
            summary,
            command: Vec::new(),
            workspace: self.root().to_owned(),
            changed_files: None,
            diff: None,
            error: None,
            start_error: None,
            files: Vec::new(),
            ignored_files: Vec::new(),
            unreadable: Vec::new(),
            overlapping: Vec::new(),
        };
        Saved { state: State::default(), record }
    }

    fn failed(&self, mut saved: Saved, error: Error) -> Saved {
        match error {
            Error::NotCaptured(_) if saved.record.error.is_some() => {}
            error => saved.fail(format!("the changes could not be captured: {error}")),
        }
        saved.record.overlapping = self.overlapping(&saved.record.summary.id).unwrap_or_default();
        saved
    }

    /// What an undo needs, and then this file, would survive a power cut.
    fn write_synced(&self, saved: &Saved, path: &Path) -> io::Result<()> {
        match saved.state.start.iter().try_for_each(|start| self.timeline.sync(&start.state)) {
            Err(error) if may_pass(&error) => Err(error),
            _ => saved.write(path, true),
        }
    }
}
