//! Beginning, checkpointing and ending runs.

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use leftoff_core::{Cancel, Task, create_private_folder};

use crate::baseline::Baseline;
use crate::compare::compare;
use crate::content::Store;
use crate::describe::Describer;
use crate::disk::{Disk, FileTime, changed_at};
use crate::ending::Ending;
use crate::files::{may_pass, optional, remove_folder};
use crate::lock::Lock;
use crate::loose::Loose;
use crate::owner::Owner;
use crate::runs::Begun;
use crate::saved::{Change, Saved, Side, State};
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
        let _lock = Lock::exclusive(&self.run_folder(id), cancel)?;
        let store = Store::open(&self.folder, cancel)?;
        let earlier = match self.read(id, |file| file.all()) {
            Err(Error::NoSuchRun(_)) => None,
            earlier => Some(earlier?),
        };
        let (is_new, open) = (earlier.is_none(), self.open_folder(id));
        let mut saved = earlier.unwrap_or_else(|| self.blank(id));
        let Record { summary, command, .. } = &mut saved.record;
        summary.title = about.title.or(summary.title.take());
        summary.harness = about.harness.or(summary.harness.take());
        summary.task = about.task.or(summary.task.take());
        summary.cwd = about.cwd.unwrap_or_else(|| summary.cwd.clone());
        (summary.status, summary.exit_code, summary.ended_at) = (Status::Running, None, None);
        if !about.command.is_empty() {
            *command = about.command;
        }
        let living = saved.state.owner.take().filter(|owner| self.is_open(id) && owner.is_alive());
        saved.state.owner = about.owner.map(Owner::new).or(living);

        let mut baseline = self.begun().remove(id).and_then(|begun| begun.baseline);
        if !self.is_open(id) {
            remove_folder(&open)?;
            let began = self.enter(id, cancel)?;
            if is_new {
                saved.state.began = began;
            }
            let mut start = Baseline::default();
            (start.began, start.earlier) = (began, saved.state.changes.clone());
            start.folders = saved.state.folders.clone();
            baseline = match start.capture(self, id, &store, cancel) {
                Ok(captured) => Some(Arc::new(captured)),
                Err(error) => {
                    saved.fail(format!("the workspace could not be captured: {error}"));
                    optional(fs::remove_file(Baseline::file_in(&open)))?;
                    None
                }
            };
        }
        Ending::reset(&open)?;
        saved.write(&self.open_file(id), false)?;
        optional(fs::remove_file(self.ended_file(id)))?;
        let is_owner = about.owner == Some(std::process::id());
        let _alive = is_owner.then(|| Lock::if_free(&open)).flatten();
        self.begun().insert(id.clone(), Begun { baseline, _alive });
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
        let store = Store::open(&self.folder, cancel)?;
        let now = self.refreshed(last.clone(), None, &store, cancel)?;
        if now.record != last.record || now.state.changes != last.state.changes {
            now.write_for_undo(&self.open_file(id), &store, true)?;
        }
        Ok(now.record.files != last.record.files || now.state.changes != last.state.changes)
    }

    /// A run's record as of this moment if it is open, and else as it ended. It stores no checkpoint.
    pub fn live(&self, id: &RunId, cancel: &Cancel) -> Result<Record> {
        self.reap(None, cancel);
        let _lock = self.lock(id, cancel)?;
        let saved = self.read(id, |file| file.all())?;
        if !self.is_open(id) {
            return Ok(saved.record);
        }
        let store = Store::open(&self.folder, cancel)?;
        let refreshed = self.refreshed(saved.clone(), None, &store, cancel);
        Ok(refreshed.unwrap_or_else(|error| self.failed(saved, error)).record)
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
            closed => closed,
        }
    }

    /// The caller holds the run's lock.
    pub(crate) fn close(&self, id: &RunId, ending: &Ending, cancel: &Cancel) -> Result<Record> {
        let mut saved = self.read(id, |file| file.all())?;
        if self.is_open(id) {
            let store = Store::open(&self.folder, cancel)?;
            saved = match self.refreshed(saved.clone(), Some(ending), &store, cancel) {
                Err(Error::Io(cause)) if may_pass(&cause) => return Err(cause.into()),
                refreshed => refreshed.unwrap_or_else(|error| self.failed(saved, error)),
            };
            let summary = &mut saved.record.summary;
            (summary.status, summary.exit_code) = (ending.status, ending.exit_code);
            let noted_at = ending.noted_at.and_then(|(s, ns)| Timestamp::new(s, ns as i32).ok());
            summary.ended_at =
                Some(noted_at.unwrap_or_else(Timestamp::now).max(summary.started_at));
            saved.write_for_undo(&self.ended_file(id), &store, saved.holds_only_copy())?;
        }
        self.begun().remove(id);
        // What is left is cleared by the next command.
        let _ = remove_folder(&self.open_folder(id));
        let _ = Loose::open(self, cancel).map(|loose| loose.release_if_few(self));
        Ok(saved.record)
    }

    /// Adds a run to the open ones, and gives the time.
    pub(crate) fn enter(&self, id: &RunId, cancel: &Cancel) -> io::Result<FileTime> {
        let _register = Lock::exclusive(&self.register(), cancel)?;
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
            cwd: self.workspace.clone(),
            files_changed: None,
            lines_added: 0,
            lines_removed: 0,
            undoes: None,
        };
        let record = Record {
            format: FORMAT,
            summary,
            command: Vec::new(),
            workspace: self.workspace.clone(),
            changed_files: None,
            diff: None,
            error: None,
            files: Vec::new(),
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

    fn refreshed(
        &self,
        mut saved: Saved,
        ending: Option<&Ending>,
        store: &Store,
        cancel: &Cancel,
    ) -> Result<Saved> {
        let id = &saved.record.summary.id;
        let baseline = self.baseline(id)?;
        let mut compared = compare(self, &baseline, cancel)?;
        if let Some(ending) = ending {
            let disk = Disk::new(&self.workspace);
            ending.review(&mut compared.changes, &self.open_folder(id), &disk);
        }
        let (Saved { state, record }, found) = (&mut saved, &mut compared.changes);
        let is_as_saved = |(now, last): (&Change, &Change)| {
            let is_same = |now: &Side, last: &Side| now.version() == last.version();
            now.path == last.path
                && is_same(&now.before, &last.before)
                && is_same(&now.after, &last.after)
        };
        if record.diff.is_none()
            || found.len() != state.changes.len()
            || !found.iter().map(|found| &found.change).zip(&state.changes).all(is_as_saved)
        {
            let kept = baseline
                .dirty
                .values()
                .chain(state.changes.iter().flat_map(|change| [&change.before, &change.after]));
            for held in kept.filter_map(Side::held) {
                held.spans.iter().for_each(|spans| store.note(held.version.digest, spans));
            }
            let describer = Describer { runs: self, baseline: &baseline, store, cancel };
            let (files, diff) = describer.describe(found)?;
            store.save_hints();
            record.set_changes(files, diff);
            state.changes = compared.changes.into_iter().map(|found| found.change).collect();
        } else {
            state
                .changes
                .iter_mut()
                .zip(found)
                .for_each(|(last, now)| last.mixed = now.change.mixed);
        }
        for path in compared.unreadable.iter().filter(|path| !record.unreadable.contains(path)) {
            tracing::warn!("cannot read {path:?}, so the run's changes to it are not recorded");
        }
        (state.folders, state.new_folders) = (compared.folders, compared.new_folders);
        record.unreadable = compared.unreadable;
        self.attribute(&mut saved)?;
        Ok(saved)
    }

    fn baseline(&self, id: &RunId) -> Result<Arc<Baseline>> {
        let open = self.open_folder(id);
        let file = optional(Baseline::file_in(&open).metadata())?;
        let file = file.ok_or_else(|| Error::NotCaptured(id.clone()))?;
        // Another process may have ended the run and begun it again.
        let known = self.begun().get(id).and_then(|begun| begun.baseline.clone());
        match known.filter(|known| known.saved_at == changed_at(&file)) {
            Some(known) => Ok(known),
            None => Baseline::load(&open).map(Arc::new),
        }
    }
}
