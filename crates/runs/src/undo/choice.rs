//! Which run an undo takes back, and which of its changes.

use std::fs;
use std::io;
use std::path::PathBuf;

use bstr::BString;
use leftoff_core::{Cancel, text};
use schemars::JsonSchema;
use serde::Serialize;

use super::UNDONE_BY;
use crate::disk::absolute;
use crate::files::optional;
use crate::marks::are_whole;
use crate::refresh::Purpose;
use crate::saved::{Change, Saved, Side, State};
use crate::{Attribution, Error, Result, RunId, Runs, Status};

const ENTANGLED: &str = "someone else has edited the same lines";

/// How to undo.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct UndoOptions {
    /// Plan, and change nothing.
    pub dry_run: bool,
    /// Also take back the changes that someone else may have made.
    pub all: bool,
    /// Only at or under these absolute paths, if there are any.
    pub paths: Vec<PathBuf>,
}

/// A file that an undo leaves alone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Spared {
    /// Relative to the workspace.
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub path: BString,
    /// Whose edit it is. The run's own is spared only if its earlier content is not known.
    pub attribution: Attribution,
    /// Why, in words.
    pub reason: &'static str,
}

impl Runs {
    /// The latest run that still has something to take back. Undos are passed over, so that one
    /// after another goes further back.
    pub fn last_to_undo(&self, how: &UndoOptions, cancel: &Cancel) -> Result<Option<RunId>> {
        for summary in self.list(usize::MAX)? {
            let (id, is_open) = (summary.id, summary.status == Status::Running);
            if summary.undoes.is_some() || !is_open && !self.has_changes(&id) {
                continue;
            }
            let Ok(run) =
                self.lock(&id, cancel).and_then(|_lock| self.as_of_now(&id, Purpose::Plan, cancel))
            else {
                continue;
            };
            let undos = self.undos_of(&id)?;
            let in_force = |(undo, _): &&(RunId, State)| self.is_in_force(undo);
            let undos: Vec<_> = undos.iter().filter(in_force).map(|(_, state)| state).collect();
            let (mut changes, spared) = self.sort_out(&run, how);
            changes.retain(|change| {
                let undone = undos.iter().filter_map(|undo| undo.change(&change.path)).next_back();
                undone.is_none_or(|it| {
                    change.own.as_ref().is_some_and(|own| own.agrees_with(&it.after))
                })
            });
            let has_work = !self.plan(&id, &changes, cancel).is_ok_and(|steps| steps.is_empty());
            // Going on to an older run would surprise whoever has just stopped this one.
            let was_stopped =
                run.record.summary.status != Status::Completed && self.was_at_work(&id)?;
            let is_in_doubt = |it: &Spared| {
                it.reason == ENTANGLED || was_stopped && it.attribution == Attribution::Unknown
            };
            if has_work || undos.is_empty() && spared.iter().any(is_in_doubt) {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    fn has_changes(&self, id: &RunId) -> bool {
        self.read(id, |file| file.state()).is_ok_and(|it| it.changes.len() + it.hidden.len() > 0)
    }

    fn was_at_work(&self, id: &RunId) -> io::Result<bool> {
        let marks = self.marks(id)?;
        Ok(!are_whole(&marks) || marks.iter().any(|mark| mark.event.is_tool()))
    }

    /// Oldest first, each with what it wrote.
    pub(super) fn undos_of(&self, id: &RunId) -> io::Result<Vec<(RunId, State)>> {
        let ids = optional(fs::read_to_string(self.run_folder(id).join(UNDONE_BY)))?;
        let ids = ids.iter().flat_map(|ids| ids.lines()).flat_map(str::parse::<RunId>);
        Ok(ids
            .filter_map(|id| self.read(&id, |file| file.state()).ok().map(|it| (id, it)))
            .collect())
    }

    /// Whether an undo was finished, and has not been undone itself.
    fn is_in_force(&self, undo: &RunId) -> bool {
        let is_whole = |it: crate::Summary| it.status == Status::Completed;
        self.read(undo, |file| file.summary()).is_ok_and(is_whole)
            && !self.undos_of(undo).unwrap_or_default().iter().any(|(it, _)| self.is_in_force(it))
    }

    /// The run, if it can be undone. An open one that reports its tools is taken to be broken off.
    pub(super) fn to_undo(&self, id: &RunId, dry_run: bool, cancel: &Cancel) -> Result<Saved> {
        let run = match self.is_open(id) {
            true if !are_whole(&self.marks(id)?) => return Err(Error::StillOpen(id.clone())),
            true if !dry_run => self.pause(id, cancel)?,
            _ => self.as_of_now(id, Purpose::Plan, cancel)?,
        };
        run.record.changed_files.is_some().then_some(run).ok_or(Error::NotCaptured(id.clone()))
    }

    /// The changes to take back, and the others.
    pub(super) fn sort_out(&self, run: &Saved, how: &UndoOptions) -> (Vec<Change>, Vec<Spared>) {
        let listed = run.record.files.iter().map(|file| file.attribution).zip(&run.state.changes);
        let hidden = run.state.hidden.iter().map(|change| (change.attribution(), change));
        let is_wanted = |(_, change): &(_, &Change)| {
            let path = absolute(self.root(), &change.path);
            how.paths.is_empty() || how.paths.iter().any(|wanted| path.starts_with(wanted))
        };
        let (mut chosen, mut spared) = (Vec::new(), Vec::new());
        for (attribution, change) in listed.chain(hidden).filter(is_wanted) {
            let mut change = change.clone();
            let reason = match (attribution, &change.before) {
                (Attribution::Other, _) => Some("another run edited it"),
                (_, Side::Unseen | Side::Unknown) => {
                    Some("it was ignored or unreadable when the run began")
                }
                (Attribution::Unknown, _) if !how.all => match change.own.take() {
                    Some(Side::Unknown) => Some(ENTANGLED),
                    Some(own) => {
                        change.before = own;
                        None
                    }
                    None => Some("someone else may have edited it"),
                },
                _ => None,
            };
            match reason {
                Some(reason) => spared.push(Spared { path: change.path, attribution, reason }),
                None => chosen.push(Change { mixed: change.mixed && !how.all, ..change }),
            }
        }
        chosen.sort_by(|a, b| a.path.cmp(&b.path));
        (chosen, spared)
    }
}
