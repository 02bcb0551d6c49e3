//! What is saved about a run, in one file that is replaced whole. Its three lines are the summary,
//! the private state and the record, so a reader can stop at what it needs.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use bstr::BString;
use leftoff_core::{Version, replace_file, text};
use leftoff_worktree::Observed;
use serde::{Deserialize, Serialize};

use crate::content::{Span, Spans, Store};
use crate::disk::FileTime;
use crate::files::{seal, unseal, verified};
use crate::owner::Owner;
use crate::{ChangeKind, Record, Result, Summary};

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
    /// Folders that undo could not tell from the files alone.
    pub(crate) folders: Vec<Folder>,
    /// Empty folders that were made during the run.
    #[serde(default, with = "text")]
    pub(crate) new_folders: Vec<BString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(with = "text")]
    pub(crate) path: BString,
    pub(crate) before: Side,
    pub(crate) after: Side,
    /// Someone else edited the path while the run was not open.
    pub(crate) mixed: bool,
}

/// A path at one end of a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Side {
    Absent,
    /// Out of sight, and probably absent: the file was made anew in an ignored folder.
    Unseen,
    /// There, but not captured.
    Unknown,
    File(Held),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) version: Version,
    pub(crate) size: u64,
    /// `None` until it is stored. What a run leaves never is, if it is too large to merge.
    pub(crate) spans: Option<Spans>,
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
            Self::File(Held { version: seen.version, size: seen.stamp.size, spans: None })
        })
    }

    pub(crate) fn held(&self) -> Option<&Held> {
        if let Self::File(held) = self { Some(held) } else { None }
    }

    pub(crate) fn version(&self) -> Option<Version> {
        self.held().map(|held| held.version)
    }

    pub(crate) fn spans(&self) -> &[Span] {
        self.held().and_then(|held| held.spans.as_deref()).unwrap_or_default()
    }

    /// Whether both are known to be the same.
    pub(crate) fn agrees_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::File(a), Self::File(b)) => a.version.agrees_with(&b.version),
            (Self::Absent | Self::Unseen, Self::Absent) => true,
            _ => false,
        }
    }
}

impl Change {
    pub(crate) fn new(path: BString, before: Side, after: Side) -> Self {
        Self { path, before, after, mixed: false }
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

    pub(crate) fn spans(&self) -> impl Iterator<Item = &Span> {
        self.before.spans().iter().chain(self.after.spans())
    }
}

impl State {
    pub(crate) fn change(&self, path: &BString) -> Option<&Change> {
        let at = self.changes.binary_search_by(|change| change.path.cmp(path)).ok()?;
        Some(&self.changes[at])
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

    pub(crate) fn state(mut self) -> Result<State> {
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
        let mut earlier = self.state.changes.iter().filter_map(|change| change.before.version());
        earlier.any(|version| !version.loose_mode)
    }

    /// With `sync`, the earlier content and then this file would survive a power cut.
    pub(crate) fn write_for_undo(&self, path: &Path, store: &Store, sync: bool) -> io::Result<()> {
        if sync {
            store.sync(self.state.changes.iter().flat_map(|change| change.before.spans()))?;
        }
        self.write(path, sync)
    }

    pub(crate) fn write(&self, path: &Path, sync: bool) -> io::Result<()> {
        let lines = [seal(&self.record.summary)?, seal(&self.state)?, seal(&self.record)?];
        replace_file(path, &lines.concat(), sync)
    }
}
