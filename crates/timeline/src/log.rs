//! The list of checkpoints: one line of JSON for each, oldest first. It is read without a lock.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use bstr::{ByteSlice, Finder};
use jiff::Timestamp;
use leftoff_core::{Hash, replace_file, text};
use serde::{Deserialize, Serialize};

use crate::{Checkpoint, Trigger};

/// So many bytes are read at a time.
const BLOCK: u64 = 32 << 10;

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

pub(crate) struct Log(pub(crate) PathBuf);

impl Log {
    /// Gives `read` the entries whose line has this text, newest first. The file is read only as
    /// far back as that goes, and a torn line is passed over.
    pub(crate) fn search<T>(
        &self,
        text: &str,
        read: impl FnOnce(&mut dyn Iterator<Item = Entry>) -> T,
    ) -> io::Result<T> {
        let (mut failure, finder) = (Ok(()), Finder::new(text));
        let has_text = |bytes: &[u8]| finder.find(bytes).is_some();
        let blocks = self.blocks()?.map_while(|block| block.map_err(|it| failure = Err(it)).ok());
        let lines = blocks.filter(|block| has_text(block)).flat_map(|block| {
            let lines = block.rsplit_str("\n").filter(|line| has_text(line));
            Vec::from_iter(lines.map(<[u8]>::to_vec))
        });
        let found = read(&mut lines.filter_map(|line| serde_json::from_slice(&line).ok()));
        failure.map(|()| found)
    }

    /// The newest such entry that is wanted.
    pub(crate) fn find(
        &self,
        text: &str,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> io::Result<Option<Entry>> {
        self.search(text, |mut entries| Iterator::find(&mut entries, is_wanted))
    }

    /// How many entries are listed, without parsing them.
    pub(crate) fn count(&self) -> io::Result<usize> {
        let unlisted = Finder::new(r#""reason":"record""#);
        let count = |block: Vec<u8>| {
            let whole = block.split_str("\n").filter(|line| line.ends_with(b"}"));
            whole.filter(|line| unlisted.find(line).is_none()).count()
        };
        self.blocks()?.map(|block| block.map(count)).sum()
    }

    /// Runs of whole lines, from the end of the file as it is now.
    fn blocks(&self) -> io::Result<impl Iterator<Item = io::Result<Vec<u8>>>> {
        let file = match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(file?),
        };
        let mut end = file.as_ref().map_or(Ok(0), |file| file.metadata().map(|it| it.len()))?;
        let mut size = BLOCK;
        Ok(std::iter::from_fn(move || {
            let (file, start) = (file.as_ref().filter(|_| end > 0)?, end.saturating_sub(size));
            let mut block = vec![0; (end - start) as usize];
            let read = file.read_exact_at(&mut block, start);
            let cut = if start == 0 { 0 } else { block.find_byte(b'\n').unwrap_or(block.len()) };
            block.drain(..cut);
            (end, size) = (start + cut as u64, if block.is_empty() { 2 * size } else { BLOCK });
            Some(read.map(|()| block))
        }))
    }

    pub(crate) fn append(&self, entry: &Entry) -> io::Result<()> {
        OpenOptions::new().append(true).create(true).open(&self.0)?.write_all(&line(entry)?)
    }

    /// `entries` are oldest first.
    pub(crate) fn replace(&self, entries: &[Entry]) -> io::Result<()> {
        let lines = entries.iter().map(line).collect::<io::Result<Vec<_>>>()?;
        replace_file(&self.0, &lines.concat(), true)
    }
}

/// It starts with its break, so that a torn one harms no other.
fn line(entry: &Entry) -> io::Result<Vec<u8>> {
    Ok([&b"\n"[..], &serde_json::to_vec(entry)?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CheckpointId, Moment};

    #[test]
    fn lines_of_any_length_are_read_back_and_torn_ones_cost_nothing() {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let log = Log(folder.path().join("log"));
        let labels = |text| {
            log.search(text, |all| Vec::from_iter(all.flat_map(|it| it.checkpoint.moment.label)))
        };
        assert_eq!((labels("").unwrap().len(), log.count().unwrap()), (0, 0));
        let mut expected = Vec::new();
        for number in 0..300 {
            let length = random.usize(..if number % 30 == 0 { 5 * BLOCK as usize } else { 500 });
            expected.insert(0, format!("<{number}>{}", "x".repeat(length)));
            let reason = if number % 3 == 0 { Trigger::Record } else { Trigger::Manual };
            let (id, time) = (CheckpointId::generate(), Timestamp::now());
            let moment = Moment::new(reason).labelled(expected.first().cloned());
            let entry = Entry {
                checkpoint: Checkpoint { state: id.clone(), id, time, moment },
                prints: None,
                workspace: None,
                first_kept: Vec::new(),
                tally: Tally { bytes: 0, measured_at: time, states_since: 0 },
            };
            log.append(&entry).unwrap();
            let torn = &line(&entry).unwrap()[..random.usize(..40)];
            OpenOptions::new().append(true).open(&log.0).unwrap().write_all(torn).unwrap();
        }
        assert!(labels("").unwrap() == expected);
        assert!(labels("<0>").unwrap() == expected[299..]);
        assert_eq!(log.count().unwrap(), 200);
        assert!(Log(folder.path().into()).search("", |all| all.count()).is_err());
    }
}
