//! Taking back one run's edits. All of it is planned and checked first. Then what it overwrites is
//! saved, as the record of a new run, and only then is anything written.

mod folders;
mod plan;

use std::fs;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;
use jiff::Timestamp;
use leftoff_core::{Cancel, Conflict, Content, Operation, text};
use leftoff_worktree::{
    Edit, Observed, Replaces, apply, discard_staged, flush, read_steadily, reconcile,
    staging_folders, under,
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use self::folders::Folders;
use self::plan::{Current, Verdict};
use crate::baseline::Baseline;
use crate::compare::Found;
use crate::content::{Store, Stored};
use crate::describe::Describer;
use crate::disk::{Disk, changed_at};
use crate::files::{append, optional, remove_folder, seal, unseal};
use crate::intake::{batches, keep, take_in};
use crate::lock::Lock;
use crate::saved::{Change, Held, Saved, Side, State};
use crate::{Attribution, ChangeKind, Error, Result, RunId, Runs, Status};

/// In a run's folder: the ids of its undos, one on each line.
const UNDONE_BY: &str = "undone-by";
/// In a run's folder, from before an undo of it changes anything until after all is done.
const UNFINISHED: &str = "undoing";

/// What an undo did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Undone {
    /// The run that records the undo. There is none for a dry run, or if no file had to change.
    pub run: Option<RunId>,
    /// The files that it changes.
    pub files: Vec<Reverted>,
    /// The files of the run's record that it leaves alone.
    pub spared: Vec<Spared>,
}

/// A file that an undo changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Reverted {
    /// Relative to the workspace.
    #[serde(with = "text")]
    pub path: BString,
    /// What the undo does to it.
    pub kind: ChangeKind,
    /// It keeps edits that were made after the run.
    pub merged: bool,
}

/// A file that an undo leaves alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Spared {
    /// Relative to the workspace.
    #[serde(with = "text")]
    pub path: BString,
    /// Whose edit it is. The run's own is spared only if its earlier content is not known.
    pub attribution: Attribution,
    /// Why, in words.
    pub reason: &'static str,
}

/// Where an undo in progress may have staged content.
#[derive(Serialize, Deserialize)]
struct Staging(#[serde(with = "text")] Vec<PathBuf>);

/// One file to write. The change goes from what is there now.
struct Step {
    change: Change,
    seen: Option<Observed>,
    merged: bool,
}

impl Runs {
    /// Takes back the edits that are an ended run's own, and keeps later ones. On
    /// [`Error::Conflicts`] or [`Error::Damaged`] nothing has changed. Killed, it can be run again.
    pub fn undo(&self, id: &RunId, dry_run: bool, cancel: &Cancel) -> Result<Undone> {
        self.reap(None, cancel);
        let _run = self.lock(id, cancel)?;
        let _one_undo = Lock::exclusive(&self.undo_folder(), cancel)?;
        self.discard_staging()?;
        let store = Store::open(&self.folder, cancel)?;
        let run = self.read(id, |file| file.all())?;
        if self.is_open(id) {
            return Err(Error::StillOpen(id.clone()));
        } else if run.record.changed_files.is_none() {
            return Err(Error::NotCaptured(id.clone()));
        }

        let (own, spared) = sort_out(&run);
        let mut steps = self.plan(id, &own, &store, cancel).map_err(damage)?;
        let files = steps.iter().map(|Step { change, merged, .. }| Reverted {
            path: change.path.clone(),
            kind: change.kind(),
            merged: *merged,
        });
        let mut undone = Undone { run: None, files: files.collect(), spared };
        if dry_run {
            return self.edits(&steps, &store, cancel).map(|_| undone);
        }
        let [unfinished, undone_by] =
            [UNFINISHED, UNDONE_BY].map(|name| self.run_folder(id).join(name));
        let was_killed = unfinished.exists();
        if steps.is_empty() && undone_by.exists() && !was_killed {
            return Ok(undone);
        }
        let folders = Folders::new(self, &run, &own, was_killed);
        fs::write(&unfinished, "")?;
        if !steps.is_empty() {
            self.save_current(&mut steps, &store, cancel)?;
            let edits = self.edits(&steps, &store, cancel)?;
            undone.run = Some(self.record_and_apply(&run, steps, &edits, &store, cancel)?);
        }
        folders.undo(cancel);
        fs::remove_file(unfinished)?;
        Ok(undone)
    }

    fn plan(
        &self,
        id: &RunId,
        own: &[&Change],
        store: &Store,
        cancel: &Cancel,
    ) -> Result<Vec<Step>> {
        // Merging twice could take back too much, so what an undo of this run wrote stays.
        let undos =
            optional(fs::read_to_string(self.run_folder(id).join(UNDONE_BY)))?.unwrap_or_default();
        let state = |undo: &str| self.read(&undo.parse().ok()?, |file| file.state()).ok();
        let undos: Vec<_> = undos.lines().filter_map(state).collect();
        let disk = Disk::new(&self.workspace);
        let decide = |change: &&Change| {
            let path = under(&self.workspace, &change.path);
            let current = Current::new(&path, disk.file(&change.path)?, change, cancel)?;
            for written in undos.iter().filter_map(|undo| undo.change(&change.path)) {
                if current.has_content(&written.after)? && current.has_mode(&written.after) {
                    return Ok((Verdict::Done, None));
                }
            }
            let read = || {
                let all = |_, content: &mut dyn io::Read| {
                    let mut bytes = Vec::new();
                    content.read_to_end(&mut bytes).map(|_| bytes)
                };
                let (stamp, bytes) = read_steadily(&path, Default::default(), cancel, all)?;
                let is_same = current.seen.is_some_and(|seen| seen.stamp == stamp);
                is_same.then_some(bytes).ok_or_else(|| changed_meanwhile(&change.path))
            };
            let verdict = current.verdict(change, read, store)?;
            if let Verdict::Write(wanted, _) = &verdict {
                store.write_to(wanted.spans(), &mut io::sink())?;
            }
            io::Result::Ok((verdict, current.seen))
        };
        let verdicts = own.par_iter().map(decide).collect::<io::Result<Vec<_>>>()?;
        let (mut steps, mut conflicts) = (Vec::new(), Vec::new());
        for (change, (verdict, seen)) in own.iter().zip(verdicts) {
            match verdict {
                Verdict::Done => {}
                Verdict::Write(wanted, merged) => steps.push(Step {
                    change: Change::new(change.path.clone(), Side::seen(seen), wanted),
                    seen,
                    merged,
                }),
                Verdict::Conflict(reason) => conflicts.push(Conflict {
                    path: under("".as_ref(), &change.path),
                    reason: reason.into(),
                }),
            }
        }
        if conflicts.is_empty() { Ok(steps) } else { Err(Error::Conflicts(conflicts)) }
    }

    /// Stores what the steps overwrite, and reads it back.
    fn save_current(&self, steps: &mut [Step], store: &Store, cancel: &Cancel) -> io::Result<()> {
        for batch in batches(steps, |step| step.seen.map_or(0, |seen| seen.stamp.size)) {
            let read = |Step { change, seen, .. }: &mut Step| {
                let Some(seen) = seen else { return Ok(None) };
                let take = || take_in(&under(&self.workspace, &change.path), seen, store, cancel);
                let is_intact = |held: &Held| {
                    held.spans.iter().all(|spans| store.write_to(spans, &mut io::sink()).is_ok())
                };
                let (mut held, mut bytes) = take()?;
                if !is_intact(&held) {
                    (held, bytes) = take()?;
                }
                if held.version != seen.version {
                    return Err(changed_meanwhile(&change.path));
                }
                change.before = Side::File(held);
                Ok(bytes)
            };
            let contents = batch.par_iter_mut().map(read).collect::<io::Result<Vec<_>>>()?;
            let sides = batch.iter_mut().map(|step| &mut step.change.before);
            keep(store, sides.zip(contents.iter().map(Option::as_deref)))?;
            for Step { change, .. } in batch {
                // Only its mode changes.
                if let Side::File(wanted @ Held { spans: None, .. }) = &mut change.after {
                    wanted.spans = Some(change.before.spans().to_vec());
                }
            }
        }
        let check = |step: &Step| store.write_to(step.change.before.spans(), &mut io::sink());
        steps.par_iter().try_for_each(check)
    }

    fn edits(&self, steps: &[Step], store: &Arc<Store>, cancel: &Cancel) -> Result<Vec<Edit>> {
        let operations = steps.iter().map(|Step { change, .. }| {
            let content: Arc<dyn Content> =
                Arc::new(Stored(store.clone(), change.after.spans().to_vec()));
            let wanted = change.after.version().map(|version| (version, content));
            Operation {
                base: change.before.version(),
                ..Operation::new(under(&self.workspace, &change.path), wanted)
            }
        });
        let reconciled =
            reconcile(operations.collect(), &self.workspace, &self.excluded, &[], false, cancel)?;
        let lost = reconciled.edits.iter().filter(|edit| edit.replaces == Replaces::LocalWork);
        let conflicts = lost.map(|edit| &edit.path).chain(&reconciled.kept).map(|path| Conflict {
            path: path.strip_prefix(&self.workspace).unwrap_or(path).to_owned(),
            reason: "it is not the run's, and is in the way".into(),
        });
        let conflicts: Vec<_> = conflicts.collect();
        if conflicts.is_empty() { Ok(reconciled.edits) } else { Err(Error::Conflicts(conflicts)) }
    }

    /// The record is on disk first, as interrupted, so that even half an undo can be undone.
    fn record_and_apply(
        &self,
        run: &Saved,
        steps: Vec<Step>,
        edits: &[Edit],
        store: &Store,
        cancel: &Cancel,
    ) -> Result<RunId> {
        let (id, undone) = (RunId::generate(), &run.record.summary);
        let _lock = Lock::exclusive(&self.run_folder(&id), cancel)?;
        let mut found: Vec<_> =
            steps.into_iter().map(|Step { change, .. }| Found { change, seen: None }).collect();
        let describer = Describer { runs: self, baseline: &Baseline::default(), store, cancel };
        let (files, diff) = describer.describe(&mut found)?;
        let mut saved = self.blank(&id);
        saved.record.set_changes(files, diff);
        let summary = &mut saved.record.summary;
        summary.title =
            Some(format!("Undo {}", undone.title.as_deref().unwrap_or(undone.id.as_str())));
        (summary.task, summary.undoes) = (undone.task.clone(), Some(undone.id.clone()));
        (summary.status, summary.ended_at) = (Status::Interrupted, Some(Timestamp::now()));
        saved.state = State {
            began: changed_at(&self.run_folder(&id).metadata()?),
            changes: found.into_iter().map(|found| found.change).collect(),
            ..State::default()
        };
        self.claim(&id, &Vec::from_iter(edits.iter().map(|edit| &edit.path)))?;
        self.enter(&id, cancel)?;
        saved.record.overlapping = self.overlapping(&id)?;
        store.sync(saved.state.changes.iter().flat_map(Change::spans))?;
        saved.write(&self.ended_file(&id), true)?;
        let undone_by = self.run_folder(&undone.id).join(UNDONE_BY);
        append(&undone_by, format!("\n{id}").as_bytes())?;
        fs::write(self.staging_file(), seal(&Staging(staging_folders(edits)))?)?;
        let notes = [undone_by, self.staging_file(), self.order(), self.run_folder(&id)];
        flush(&Vec::from_iter(notes.iter().flat_map(|note| note.ancestors().take(2))))?;

        let applied = apply(edits, &self.workspace, cancel);
        let Saved { record, .. } = &mut saved;
        record.summary.status = if applied.is_ok() { Status::Completed } else { Status::Failed };
        record.summary.ended_at = Some(Timestamp::now());
        record.error = applied.as_ref().err().map(ToString::to_string);
        saved.write(&self.ended_file(&id), true)?;
        fs::remove_file(self.staging_file())?;
        remove_folder(&self.open_folder(&id))?;
        Ok(applied.map(|()| id)?)
    }

    /// Its lock is held for the whole of an undo.
    fn undo_folder(&self) -> PathBuf {
        self.folder.join("undo")
    }

    fn staging_file(&self) -> PathBuf {
        self.undo_folder().join("staging")
    }

    pub(crate) fn clear_killed_undo(&self) {
        if self.staging_file().exists()
            && let Some(_lock) = Lock::if_free(&self.undo_folder())
        {
            let _ = self.discard_staging();
        }
    }

    fn discard_staging(&self) -> io::Result<()> {
        let path = self.staging_file();
        let Some(line) = optional(fs::read(&path))? else { return Ok(()) };
        if let Ok(Staging(folders)) = unseal(&line, &path) {
            discard_staged(&folders);
        }
        fs::remove_file(path)
    }
}

/// The changes to take back, and the others.
fn sort_out(run: &Saved) -> (Vec<&Change>, Vec<Spared>) {
    let (mut own, mut spared) = (Vec::new(), Vec::new());
    for (file, change) in run.record.files.iter().zip(&run.state.changes) {
        let reason = match (file.attribution, &change.before) {
            (Attribution::Other, _) => "another run edited it",
            (Attribution::Unknown, _) => "someone else may have edited it",
            (_, Side::Unseen | Side::Unknown) => "it was ignored or unreadable when the run began",
            _ => {
                own.push(change);
                continue;
            }
        };
        spared.push(Spared { path: change.path.clone(), attribution: file.attribution, reason });
    }
    (own, spared)
}

fn changed_meanwhile(path: &BString) -> io::Error {
    io::Error::other(format!("{path:?} changed during the undo; nothing was written"))
}

/// The store reports content that fails its hash as invalid data.
fn damage(error: Error) -> Error {
    match error {
        Error::Io(error) if error.kind() == io::ErrorKind::InvalidData => {
            Error::Damaged(error.to_string())
        }
        other => other,
    }
}
