//! Telling a run's edits from those of overlapping runs that do not report their tools.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::path::{Component, Path};

use bstr::{BString, ByteSlice};
use leftoff_worktree::relative;

use crate::disk::{Disk, FileTime, at_and_above};
use crate::ending::Ending;
use crate::files::{append, optional};
use crate::marks::are_whole;
use crate::saved::{Change, Saved};
use crate::{Attribution, Error, Record, Result, RunId, Runs, Status};

const CLAIMS: &str = "claims";
const OVERLAPS: &str = "overlaps";
/// Starts an entry that takes an overlap back. No id holds a control character.
const WITHDRAWN: char = '\x08';

struct Claims(HashSet<BString>);

impl Claims {
    fn cover(&self, path: &[u8]) -> bool {
        at_and_above(path).any(|path| self.0.contains(path))
    }
}

/// A run that overlapped the one being recorded.
struct Rival {
    claims: Claims,
    /// `None` if it is still beginning, or was removed.
    saved: Option<Saved>,
}

impl Rival {
    /// Its changes, if they are final and complete.
    fn ended(&self) -> Option<&Saved> {
        self.saved.as_ref().filter(|saved| {
            let Record { summary, error, .. } = &saved.record;
            let is_cut_off = matches!(summary.status, Status::Running | Status::Interrupted);
            // An undo lists all that it may write before it starts.
            summary.undoes.is_some() || (!is_cut_off && error.is_none())
        })
    }

    fn may_have_made(&self, change: &Change, last_change: Option<FileTime>) -> bool {
        let began = self.saved.as_ref().map(|saved| saved.state.began);
        let came_later = last_change.zip(began).is_some_and(|(changed, began)| changed < began);
        !came_later
            && self.ended().is_none_or(|saved| {
                let theirs = saved.state.change(&change.path);
                theirs.is_some_and(|theirs| !change.before.agrees_with(&theirs.after))
            })
    }

    /// Whether it claims the path, which has not changed since it ended.
    fn accounts_for(&self, change: &Change) -> bool {
        self.claims.cover(&change.path)
            && self.ended().is_none_or(|saved| {
                let theirs = saved.state.change(&change.path);
                theirs.is_some_and(|theirs| theirs.after.agrees_with(&change.after))
            })
    }
}

impl Runs {
    /// Says that a run edited these files, or whatever is in these folders. Paths are absolute or
    /// relative to the workspace, and those outside it are passed over. This is one append.
    pub fn claim(&self, id: &RunId, paths: &[impl AsRef<Path>]) -> Result<()> {
        let mut entries = Vec::new();
        for path in paths.iter().map(|path| self.root().join(path)) {
            let is_plain = path.starts_with(self.root())
                && !path.components().any(|part| part == Component::ParentDir);
            let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
            let path = if is_plain { Some(path.components().collect()) } else { resolved() };
            if let Some(path) = path.as_ref().and_then(|path| relative(self.root(), path)) {
                entries.extend(path.iter().chain(b"\0"));
            }
        }
        optional(append(&self.run_folder(id).join(CLAIMS), &entries))?
            .ok_or_else(|| Error::NoSuchRun(id.to_string()))
    }

    /// Notes that `id` and each open run overlap. The caller holds the register's lock.
    pub(crate) fn note_overlaps(&self, id: &RunId) -> io::Result<()> {
        let goes_on = |other: &&RunId| Ending::stop_of(&self.open_folder(other)).is_none();
        for other in self.open_ids()?.iter().filter(|other| *other != id).filter(goes_on) {
            for (of, with) in [(id, other), (other, id)] {
                let entry = format!("{with}\0");
                optional(append(&self.run_folder(of).join(OVERLAPS), entry.as_bytes()))?;
            }
        }
        Ok(())
    }

    /// Takes that back for a run that was killed before it had begun, and so edited nothing.
    pub(crate) fn withdraw_overlaps(&self, id: &RunId) -> io::Result<()> {
        for other in self.open_ids()? {
            let entry = format!("{WITHDRAWN}{id}\0");
            optional(append(&self.run_folder(&other).join(OVERLAPS), entry.as_bytes()))?;
        }
        Ok(())
    }

    fn entries(&self, id: &RunId, name: &str) -> io::Result<Vec<BString>> {
        let bytes = optional(fs::read(self.run_folder(id).join(name)))?.unwrap_or_default();
        Ok(bytes.split_str("\0").filter(|entry| !entry.is_empty()).map(Into::into).collect())
    }

    pub(crate) fn overlapping(&self, id: &RunId) -> io::Result<Vec<RunId>> {
        let mut ids = BTreeSet::<RunId>::new();
        for entry in self.entries(id, OVERLAPS)?.iter().map(|entry| entry.to_str_lossy()) {
            match entry.strip_prefix(WITHDRAWN) {
                Some(withdrawn) => ids.retain(|id| id.as_str() != withdrawn),
                None => ids.extend(entry.parse().ok()),
            }
        }
        Ok(ids.into_iter().collect())
    }

    /// Fills in the overlapping runs, and whose each change is.
    pub(crate) fn attribute(&self, Saved { state, record }: &mut Saved) -> io::Result<()> {
        let id = &record.summary.id;
        record.overlapping = self.overlapping(id)?;
        let claims = |id| self.entries(id, CLAIMS).map(|paths| Claims(paths.into_iter().collect()));
        let rival = |id| {
            let saved = self.read(id, |file| file.all()).ok().map(|mut saved| {
                saved.record.diff = None;
                saved
            });
            Ok(Rival { claims: claims(id)?, saved })
        };
        let is_silent = |id: &&RunId| !self.marks(id).is_ok_and(|marks| are_whole(&marks));
        let rivals = record
            .overlapping
            .iter()
            .filter(is_silent)
            .map(rival)
            .collect::<io::Result<Vec<_>>>()?;
        let own = if rivals.is_empty() { Claims(HashSet::new()) } else { claims(id)? };
        let disk = Disk::new(self.root());
        for (file, change) in record.files.iter_mut().zip(&state.changes) {
            let last_change = rivals.first().and_then(|_| disk.last_change(&change.path));
            let suspects: Vec<_> =
                rivals.iter().filter(|rival| rival.may_have_made(change, last_change)).collect();
            let is_contested = suspects.iter().any(|rival| rival.claims.cover(&change.path));
            file.attribution = match own.cover(&change.path) {
                _ if suspects.is_empty() || change.is_rivals => change.attribution(),
                true if !is_contested => change.attribution(),
                false
                    if change.own.is_none()
                        && suspects.iter().any(|rival| rival.accounts_for(change)) =>
                {
                    Attribution::Other
                }
                _ => Attribution::Unknown,
            };
        }
        record.leave_out_others();
        Ok(())
    }
}
