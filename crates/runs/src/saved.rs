//! What is saved about a run, in one file that is replaced whole. Its three lines are the summary,
//! the private state and the record, so a reader can stop at what it needs.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use crate::disk::FileTime;
use crate::files::{seal, unseal, verified};
use crate::owner::Owner;
use crate::{Attribution, ChangeKind, Record, Result, Summary};
use bstr::BString;
use leftoff_core::{Digest, Version, replace_file, text};
use leftoff_timeline::{CheckpointId, Seen, has_same_mode, hash_of};
use leftoff_worktree::Observed;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub(crate) struct Saved {
    pub(crate) state: State,
    pub(crate) record: Record,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub(crate) owner: Option<Owner>,
    pub(crate) began: FileTime,
    /// One for each of the record's files, unless the record's capture failed.
    pub(crate) changes: Vec<Change>,
    /// Those to ignored and outside files, which only an undo needs.
    #[serde(default)]
    pub(crate) hidden: Vec<Change>,
    /// An undo has closed it, although its agent may go on.
    #[serde(default)]
    pub(crate) is_paused: bool,
    /// Folders that undo could not tell from the files alone.
    pub(crate) folders: Vec<Folder>,
    /// Empty folders that were made during the run.
    #[serde(default, with = "text")]
    pub(crate) new_folders: Vec<BString>,
    /// While it is open, unless that could not be captured.
    #[serde(default)]
    pub(crate) start: Option<Start>,
    /// The state that the changes lead to.
    #[serde(default)]
    pub(crate) reached: Option<CheckpointId>,
}

/// Where a run was last begun.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Start {
    pub(crate) state: CheckpointId,
    pub(crate) began: FileTime,
    /// What it had changed before that, and the folders that this touched.
    pub(crate) earlier: Vec<Change>,
    #[serde(default)]
    pub(crate) hidden: Vec<Change>,
    pub(crate) folders: Vec<Folder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(with = "text")]
    pub(crate) path: BString,
    pub(crate) before: Side,
    pub(crate) after: Side,
    /// Someone else may have edited the path: between the run's tools, or while it was not open.
    pub(crate) mixed: bool,
    /// If so, the path without just what the run did, where that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) own: Option<Side>,
    /// Another run's tools made all of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_rivals: bool,
}

/// A path at one end of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Side {
    Absent,
    /// Out of sight, and probably absent: the file was made anew in an ignored folder.
    Unseen,
    /// There, but not captured.
    Unknown,
    File(FileState),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FileState {
    /// Its digest is the hash of its bytes, so that any two can be compared.
    pub(crate) version: Version,
    pub(crate) size: u64,
    /// The state that has its content.
    #[serde(default)]
    pub(crate) kept_in: Option<CheckpointId>,
}

/// A folder that was empty or had an unusual mode.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Folder {
    #[serde(with = "text")]
    pub(crate) path: BString,
    pub(crate) version: Version,
    pub(crate) is_gone: bool,
}

impl Side {
    pub(crate) fn seen(seen: Option<Observed>) -> Self {
        seen.map_or(Self::Absent, |seen| {
            Self::File(FileState { version: seen.version, size: seen.stamp.size, kept_in: None })
        })
    }

    pub(crate) fn of(seen: &Seen, kept_in: Option<&CheckpointId>) -> io::Result<Self> {
        let file = match seen {
            Seen::File(file) => file,
            Seen::Absent => return Ok(Self::Absent),
            _ => return Ok(Self::Unknown),
        };
        let digest = match hash_of(file) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Ok(Self::Unknown),
            hash => Digest::Blake3(hash?),
        };
        let version = Version { digest, ..file.version };
        Ok(Self::File(FileState { version, size: file.size, kept_in: kept_in.cloned() }))
    }

    pub(crate) fn file(&self) -> Option<&FileState> {
        if let Self::File(file) = self { Some(file) } else { None }
    }

    pub(crate) fn version(&self) -> Option<Version> {
        self.file().map(|file| file.version)
    }

    /// Whether both are known to be the same.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => {
                a.version.digest == b.version.digest && has_same_mode(&a.version, &b.version)
            }
            (Self::Absent | Self::Unseen, Self::Absent) => true,
            _ => false,
        }
    }
}

impl Change {
    pub(crate) fn new(path: BString, before: Side, after: Side) -> Self {
        Self { path, before, after, mixed: false, own: None, is_rivals: false }
    }

    /// As far as the tools tell.
    pub(crate) fn attribution(&self) -> Attribution {
        match (self.mixed, self.is_rivals) {
            (true, _) => Attribution::Unknown,
            (_, true) => Attribution::Other,
            _ => Attribution::Own,
        }
    }

    pub(crate) fn kind(&self) -> ChangeKind {
        match [&self.before, &self.after] {
            [Side::Absent | Side::Unseen, _] => ChangeKind::Added,
            [_, Side::Absent] => ChangeKind::Deleted,
            [Side::File(old), Side::File(new)] if old.version.kind != new.version.kind => {
                ChangeKind::TypeChanged
            }
            _ => ChangeKind::Modified,
        }
    }
}

impl State {
    pub(crate) fn change(&self, path: &BString) -> Option<&Change> {
        [&self.changes, &self.hidden].into_iter().find_map(|changes| {
            changes.get(changes.binary_search_by(|change| change.path.cmp(path)).ok()?)
        })
    }
}

/// An open file of a run.
pub(crate) struct Reader<'a>(pub(crate) BufReader<File>, pub(crate) &'a Path);

impl Reader<'_> {
    fn line(&mut self, skipped: usize) -> io::Result<Vec<u8>> {
        (0..skipped).try_for_each(|_| self.0.skip_until(b'\n').map(drop))?;
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).map(|_| line)
    }

    pub(crate) fn summary(mut self) -> Result<Summary> {
        unseal(&self.line(0)?, self.1)
    }

    pub(crate) fn state(self) -> Result<State> {
        self.state_as()
    }

    pub(crate) fn state_as<T: DeserializeOwned>(mut self) -> Result<T> {
        unseal(&self.line(1)?, self.1)
    }

    pub(crate) fn record(mut self) -> Result<Record> {
        Record::parse(verified(&self.line(2)?, self.1)?)
    }

    pub(crate) fn all(mut self) -> Result<Saved> {
        let state = self.line(1)?;
        let record = Record::parse(verified(&self.line(0)?, self.1)?)?;
        Ok(Saved { state: unseal(&state, self.1)?, record })
    }
}

impl Saved {
    /// Leaves the record without changes, and says why.
    pub(crate) fn fail(&mut self, error: String) {
        tracing::warn!("run {}: {error}", self.record.summary.id);
        self.record.set_failure(error);
    }

    /// Whether the run overwrote content that git never had.
    pub(crate) fn holds_only_copy(&self) -> bool {
        let mut earlier = self
            .state
            .changes
            .iter()
            .chain(&self.state.hidden)
            .filter_map(|change| change.before.version());
        earlier.any(|version| !version.loose_mode)
    }

    pub(crate) fn write(&self, path: &Path, sync: bool) -> io::Result<()> {
        let lines = [seal(&self.record.summary)?, seal(&self.state)?, seal(&self.record)?];
        replace_file(path, &lines.concat(), sync)
    }
}
