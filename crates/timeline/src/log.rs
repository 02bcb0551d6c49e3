//! The list of checkpoints: one line of JSON for each, oldest first. It is read without a lock.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use leftoff_core::{Hash, replace_file, text};
use serde::{Deserialize, Serialize};

use crate::{Checkpoint, Trigger};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    #[serde(flatten)]
    pub(crate) checkpoint: Checkpoint,
    /// `None` if the workspace changed while it was captured.
    pub(crate) prints: Option<Prints>,
    /// Which workspace was in the folder.
    pub(crate) workspace: Option<String>,
    /// The ignored or outside files that no earlier checkpoint has, relative to the workspace.
    #[serde(default, with = "text", skip_serializing_if = "Vec::is_empty")]
    pub(crate) first_kept: Vec<PathBuf>,
    pub(crate) tally: Tally,
}

/// Tell whether a workspace is as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prints {
    /// Of its own work.
    pub(crate) work: Short,
    /// Of what others change too, such as a remote's branches.
    pub(crate) surroundings: Short,
    /// Of the names that were ignored.
    pub(crate) ignored: Short,
}

/// Half of a hash, which keeps the lines short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Short([u64; 2]);

impl From<Hash> for Short {
    fn from(hash: Hash) -> Self {
        let words = hash.0.as_chunks().0;
        Self([0, 1].map(|at| u64::from_le_bytes(words[at])))
    }
}

/// What says when to tidy, without measuring anything.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Tally {
    /// The timeline's size when it was last measured, and all that was stored since.
    pub(crate) bytes: u64,
    pub(crate) measured_at: Timestamp,
    pub(crate) states_since: u32,
}

impl Entry {
    pub(crate) fn is_listed(&self) -> bool {
        self.checkpoint.moment.reason != Trigger::Record
    }
}

pub(crate) struct Log(Vec<u8>);

impl Log {
    pub(crate) fn read(path: PathBuf) -> io::Result<Self> {
        match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self(Vec::new())),
            lines => lines.map(Self),
        }
    }

    /// The newest entry. Every checkpoint asks, so this reads only the end if that has one.
    pub(crate) fn last(path: PathBuf) -> io::Result<Option<Entry>> {
        let end = || {
            let (mut file, mut end) = (File::open(&path).ok()?, Vec::new());
            file.seek(SeekFrom::End(-16_384)).and_then(|_| file.read_to_end(&mut end)).ok()?;
            Self(end).entries().next()
        };
        end().map_or_else(|| Ok(Self::read(path.clone())?.entries().next()), |last| Ok(Some(last)))
    }

    /// How many entries are listed, without parsing them.
    pub(crate) fn count(&self) -> usize {
        let lines = self.0.split(|&byte| byte == b'\n').filter(|line| line.ends_with(b"}"));
        lines.count().saturating_sub(self.entries_with(r#""reason":"record""#).count())
    }

    /// Newest first. Only the lines that are asked for are parsed, and a torn one is passed over.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry> {
        self.0.rsplit(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
    }

    /// Those whose line has this text, which is much quicker than parsing them all.
    pub(crate) fn entries_with(&self, text: &str) -> impl Iterator<Item = Entry> {
        let lines = self.0.rsplit(|&byte| byte == b'\n');
        let lines =
            lines.filter(move |line| str::from_utf8(line).is_ok_and(|it| it.contains(text)));
        lines.filter_map(|line| serde_json::from_slice(line).ok())
    }

    pub(crate) fn append(path: PathBuf, entry: &Entry) -> io::Result<()> {
        OpenOptions::new().append(true).create(true).open(path)?.write_all(&line(entry)?)
    }

    /// `entries` are oldest first.
    pub(crate) fn replace(path: PathBuf, entries: &[Entry]) -> io::Result<()> {
        let lines = entries.iter().map(line).collect::<io::Result<Vec<_>>>()?;
        replace_file(&path, &lines.concat(), true)
    }
}

/// It starts with its break, so that a torn one harms no other.
fn line(entry: &Entry) -> io::Result<Vec<u8>> {
    Ok([&b"\n"[..], &serde_json::to_vec(entry)?].concat())
}
