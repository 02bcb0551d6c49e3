//! Taking back one run's edits. All of it is planned and checked first. Then a checkpoint is saved,
//! the undo is recorded as a new run, and only then is anything written.

mod choice;
mod folders;
mod plan;

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use bstr::BString;
use jiff::Timestamp;
use leftoff_core::{Cancel, Conflict, Lock, Operation, text};
use leftoff_timeline::{CheckpointId, Extent, Locked, Moment, Seen, Trigger, Write};
use leftoff_worktree::{
    Algorithm, Edit, Memory, Observed, Owner, Replaces, Spellings, flush, reconcile, under,
};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

pub use self::choice::{Spared, UndoOptions};
use self::folders::Folders;
use self::plan::{Current, Verdict};
use crate::compare::Found;
use crate::contents::Contents;
use crate::describe::describe;
use crate::disk::{Disk, absolute, changed_at};
use crate::files::{append, remove_folder};
use crate::saved::{Change, Saved, Side, State};
use crate::{ChangeKind, Error, Result, RunId, Runs, Status};

/// In a run's folder: the ids of its undos, one on each line.
const UNDONE_BY: &str = "undone-by";
/// In a run's folder, from before an undo of it changes anything until after all is done.
const UNFINISHED: &str = "undoing";

/// What an undo did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Undone {
    /// The run that records the undo. There is none for a dry run, or if no file had to change.
    pub run: Option<RunId>,
    /// The files that it changes.
    pub files: Vec<Reverted>,
    /// The files of the run's record that it leaves alone.
    pub spared: Vec<Spared>,
}

/// A file that an undo changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Reverted {
    /// Relative to the workspace.
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub path: BString,
    /// What the undo does to it.
    pub kind: ChangeKind,
    /// It keeps edits that are not the run's.
    pub merged: bool,
}

/// One file to write. The change goes from what is there now.
struct Step {
    found: Found,
    merged: bool,
}

impl Runs {
    /// Takes back the edits that are a run's own, and keeps all others. On [`Error::Conflicts`] or
    /// [`Error::Damaged`] nothing has changed. Killed, it can be run again.
    pub fn undo(&self, id: &RunId, dry_run: bool, cancel: &Cancel) -> Result<Undone> {
        self.undo_with(id, &UndoOptions { dry_run, ..UndoOptions::default() }, cancel)
    }

    /// The same for more or fewer of its changes.
    pub fn undo_with(&self, id: &RunId, how: &UndoOptions, cancel: &Cancel) -> Result<Undone> {
        self.reap(None, cancel);
        let _workspace = self.timeline.keep_still(|| cancel.check().is_err())?;
        let _run = self.lock(id, cancel)?;
        let run = self.to_undo(id, how.dry_run, cancel)?;
        let (own, spared) = self.sort_out(&run, how);
        let locked = self.timeline.lock(cancel)?;
        let steps = self.plan(id, &own, cancel).map_err(damage)?;
        let edits = self.edits(&steps, cancel)?;
        let files = steps.iter().map(|Step { found: Found { change, .. }, merged }| Reverted {
            path: change.path.clone(),
            kind: change.kind(),
            merged: *merged,
        });
        let mut undone = Undone { run: None, files: files.collect(), spared };
        if how.dry_run {
            return Ok(undone);
        }
        let [unfinished, undone_by] =
            [UNFINISHED, UNDONE_BY].map(|name| self.run_folder(id).join(name));
        let was_killed = unfinished.exists();
        if steps.is_empty() && undone_by.exists() && !was_killed {
            return Ok(undone);
        }
        let folders = Folders::new(self, &run, &own, how.paths.is_empty(), was_killed);
        fs::write(&unfinished, "")?;
        if steps.is_empty() {
            folders.undo(cancel);
        } else {
            undone.run = Some(self.record_and_apply(&run, steps, edits, folders, &locked, cancel)?);
        }
        fs::remove_file(unfinished)?;
        Ok(undone)
    }

    fn plan(&self, id: &RunId, own: &[Change], cancel: &Cancel) -> Result<Vec<Step>> {
        let undos = self.undos_of(id)?;
        let (disk, contents) = (Disk::new(self.root()), &Contents::new(&self.timeline));
        let spellings = Spellings::new(self.root());
        let paths: HashSet<_> = own.iter().map(|it| absolute(self.root(), &it.path)).collect();
        let decide = |change: &Change| {
            let path = &absolute(self.root(), &change.path);
            let observe =
                |it| Observed::new(path, it, Algorithm::Blake3, &Memory::default(), cancel);
            let is_own = |other: &Path| paths.contains(other);
            let file = disk.file(&change.path)?.filter(|_| !spellings.finds_another(path, is_own));
            let seen = file.map(observe).transpose()?;
            let current = Current { path, seen, contents };
            if let Some(own) =
                change.own.clone().filter(|own| *own != Side::Unknown && current.has_content(own))
            {
                let rest = Change { after: own, ..change.clone() };
                return Ok((current.verdict(&rest)?, seen));
            }
            // Merging twice could take back too much, so what an undo of this run wrote stays.
            let mut written = undos.iter().filter_map(|(_, undo)| undo.change(&change.path));
            if written.any(|it| current.has_content(&it.after) && current.has_mode(&it.after)) {
                return Ok((Verdict::Done, None));
            }
            io::Result::Ok((current.verdict(change)?, seen))
        };
        let verdicts = own.par_iter().map(decide).collect::<io::Result<Vec<_>>>()?;
        let (mut steps, mut conflicts) = (Vec::new(), Vec::new());
        for (change, (verdict, seen)) in own.iter().zip(verdicts) {
            match verdict {
                Verdict::Done => {}
                Verdict::Write(wanted) => {
                    let merged = wanted.merged || change.mixed;
                    let change = Change::new(change.path.clone(), Side::seen(seen), wanted.side);
                    let found =
                        Found { change, contents: [None, wanted.content], own_content: None };
                    steps.push(Step { found, merged });
                }
                Verdict::Conflict(reason) => conflicts.push(Conflict {
                    path: under("".as_ref(), &change.path),
                    reason: reason.into(),
                }),
            }
        }
        if conflicts.is_empty() { Ok(steps) } else { Err(Error::Conflicts(conflicts)) }
    }

    fn edits(&self, steps: &[Step], cancel: &Cancel) -> Result<Vec<Edit>> {
        let operations =
            steps.iter().map(|Step { found: Found { change, contents, .. }, .. }| {
                let wanted = change.after.version().zip(contents[1].clone());
                Operation {
                    base: change.before.version(),
                    ..Operation::new(absolute(self.root(), &change.path), wanted)
                }
            });
        let reconciled = reconcile(
            operations.collect(),
            self.root(),
            self.timeline.excluded(),
            &[],
            false,
            cancel,
        )?;
        let lost = reconciled.edits.iter().filter(|edit| edit.replaces == Replaces::LocalWork);
        let conflicts = lost.map(|edit| &edit.path).chain(&reconciled.kept).map(|path| Conflict {
            path: path.strip_prefix(self.root()).unwrap_or(path).to_owned(),
            reason: "it is not the run's, and is in the way".into(),
        });
        let unfit = reconciled.unfit.iter().map(|(path, reason)| Conflict {
            path: path.strip_prefix(self.root()).unwrap_or(path).to_owned(),
            reason: reason.clone(),
        });
        let conflicts: Vec<_> = conflicts.chain(unfit).collect();
        if conflicts.is_empty() { Ok(reconciled.edits) } else { Err(Error::Conflicts(conflicts)) }
    }

    /// The record is on disk first, as interrupted, so that even half an undo can be undone.
    fn record_and_apply(
        &self,
        run: &Saved,
        steps: Vec<Step>,
        edits: Vec<Edit>,
        folders: Folders<'_>,
        locked: &Locked,
        cancel: &Cancel,
    ) -> Result<RunId> {
        let (id, undone) = (RunId::generate(), &run.record.summary);
        let _lock = Lock::folder(&self.run_folder(&id), cancel)?;
        let title = format!("Undo {}", undone.title.as_deref().unwrap_or(undone.id.as_str()));
        let moment = |reason| Moment::new(reason).in_run(Some(&id));
        let owner = Owner::of(self.root());
        let mut write = Write { edits, steps: Vec::new(), extent: Extent::Paths, owner };
        let start =
            locked.save(&write, None, moment(Trigger::Undo).labelled(Some(title.clone())), None)?;
        let (view, mut found) = (self.timeline.view(&start)?, Vec::new());
        for Step { found: mut step, .. } in steps {
            if let Seen::File(file) = view.get(&absolute(self.root(), &step.change.path))? {
                step.contents[0] = Some(file.content);
            }
            keep_in(&mut step.change.before, &start);
            found.push(step);
        }
        let is_hidden =
            |it: &mut Found| run.state.hidden.iter().any(|of| of.path == it.change.path);
        let hidden: Vec<_> = found.extract_if(.., is_hidden).map(|found| found.change).collect();
        let (files, diff) = describe(&mut found)?;
        let mut saved = self.blank(&id);
        saved.record.ignored_files = hidden.iter().map(|change| change.path.clone()).collect();
        saved.record.set_changes(files, diff);
        let summary = &mut saved.record.summary;
        summary.title = Some(title);
        (summary.task, summary.undoes) = (undone.task.clone(), Some(undone.id.clone()));
        (summary.status, summary.ended_at) = (Status::Interrupted, Some(Timestamp::now()));
        saved.state = State {
            began: changed_at(&self.run_folder(&id).metadata()?),
            changes: found.into_iter().map(|found| found.change).collect(),
            hidden,
            ..State::default()
        };
        self.claim(&id, &Vec::from_iter(write.edits.iter().map(|edit| &edit.path)))?;
        self.enter(&id, cancel)?;
        saved.record.overlapping = self.overlapping(&id)?;

        saved.write(&self.ended_file(&id), true)?;
        let undone_by = self.run_folder(&undone.id).join(UNDONE_BY);
        append(&undone_by, format!("\n{id}").as_bytes())?;
        let notes = [undone_by, self.order(), self.run_folder(&id)];
        flush(&Vec::from_iter(notes.iter().flat_map(|note| note.ancestors().take(2))))?;

        let applied = locked.apply(&mut write, Some(&start));
        if applied.is_ok() {
            folders.undo(cancel);
            // Only a merge needs it, when this undo is undone.
            if let Ok(end) =
                locked.look(Vec::new()).and_then(|it| locked.keep(it, moment(Trigger::RunEnd)))
            {
                let changes = saved.state.changes.iter_mut().chain(&mut saved.state.hidden);
                changes.for_each(|it| keep_in(&mut it.after, &end.state));
            }
        }
        let Saved { record, .. } = &mut saved;
        record.summary.status = if applied.is_ok() { Status::Completed } else { Status::Failed };
        record.summary.ended_at = Some(Timestamp::now());
        record.error = applied.as_ref().err().map(ToString::to_string);
        saved.write(&self.ended_file(&id), true)?;
        locked.finish(&write)?;
        remove_folder(&self.open_folder(&id))?;
        Ok(applied.map(|()| id)?)
    }
}

fn keep_in(side: &mut Side, state: &CheckpointId) {
    if let Side::File(file) = side {
        file.kept_in.get_or_insert_with(|| state.clone());
    }
}

/// The timeline reports content that fails its hash as invalid data.
fn damage(error: Error) -> Error {
    match error {
        Error::Io(error) if error.kind() == io::ErrorKind::InvalidData => {
            Error::Damaged(error.to_string())
        }
        other => other,
    }
}
