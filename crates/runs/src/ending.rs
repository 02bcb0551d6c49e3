//! The note that an open run has been told to end. It is all in the name of an empty file, which is
//! made when the run begins, so it can be written on a full disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use leftoff_core::Hash;
use leftoff_timeline::CheckpointId;
use serde::{Deserialize, Serialize};

use crate::Status;
use crate::compare::Found;
use crate::disk::{Disk, FileTime, changed_at};
use crate::files::names_in;
use crate::saved::Side;

const PREFIX: &str = "ending";

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Ending {
    pub(crate) status: Status,
    pub(crate) exit_code: Option<i32>,
    /// Of the paths that the run had deleted, if its end got as far as seeing them.
    deleted: Option<Hash>,
    /// The state in which the run was [stopped](crate::Runs::stop).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) state: Option<CheckpointId>,
    /// When it was noted, if that was by an earlier attempt.
    #[serde(skip)]
    pub(crate) noted_at: Option<FileTime>,
}

fn file_in(open: &Path) -> Option<PathBuf> {
    names_in(open).ok()?.iter().find(|name| name.starts_with(PREFIX)).map(|name| open.join(name))
}

fn rename_to(open: &Path, note: &str) -> io::Result<()> {
    let next = open.join([PREFIX, note].concat());
    file_in(open).map_or_else(|| File::create(&next).map(drop), |file| fs::rename(file, &next))
}

impl Ending {
    pub(crate) fn new(status: Status, exit_code: Option<i32>) -> Self {
        Self { status, exit_code, deleted: None, state: None, noted_at: None }
    }

    /// Leaves a blank note in a run's open folder.
    pub(crate) fn reset(open: &Path) -> io::Result<()> {
        rename_to(open, "")
    }

    pub(crate) fn read(open: &Path) -> Option<Self> {
        let file = file_in(open)?;
        let ending =
            serde_json::from_str(file.file_name()?.to_str()?.strip_prefix(PREFIX)?).ok()?;
        Some(Self { noted_at: Some(changed_at(&file.metadata().ok()?)), ..ending })
    }

    /// The same for a run that has been stopped.
    pub(crate) fn stop_of(open: &Path) -> Option<Self> {
        Self::read(open).filter(|ending| ending.state.is_some())
    }

    /// The end may well succeed without it.
    pub(crate) fn note(&self, open: &Path) {
        let _ = serde_json::to_string(self).map(|note| rename_to(open, &note));
    }

    /// A first attempt notes what was deleted, as a deletion leaves no time of its own. A later
    /// one marks the changes that may have come since as not the run's alone.
    pub(crate) fn review(&self, changes: &mut [Found], open: &Path, disk: &Disk<'_>) {
        let is_deleted = |found: &Found| found.change.after == Side::Absent;
        let paths = changes.iter().filter(|found| is_deleted(found));
        let deleted = Some(Hash::of(&bstr::join("\0", paths.map(|found| &found.change.path))));
        if self.noted_at.is_none() {
            return Self { deleted, ..self.clone() }.note(open);
        }
        for found in changes.iter_mut().filter(|it| !is_deleted(it) || deleted != self.deleted) {
            found.change.mixed |= disk.last_change(&found.change.path) > self.noted_at;
        }
    }
}
