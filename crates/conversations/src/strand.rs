//! The copy of one transcript: JSON lines in segments that never change, named by their hashes.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use leftoff_core::{Blob, BlobInfo, BlobReader, Hash, replace_file};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::lines::{Lines, parse};

/// A segment ends with the line that takes it past this.
const FULL: usize = 6 << 20;
/// So many short segments at the end become one, which keeps a manifest short.
const MERGED_AT_ONCE: usize = 32;

/// Whole lines. `C` says where they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment<C = BlobInfo> {
    pub(crate) content: C,
    /// Nothing in it happened later.
    pub(crate) until: Timestamp,
}

impl<C> Segment<C> {
    pub(crate) fn with<D>(&self, content: D) -> Segment<D> {
        Segment { content, until: self.until }
    }
}

/// A line of leftoff's own, which stands before each turn that a hook reported.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    #[serde(rename = "leftoff_run")]
    pub(crate) run: String,
    pub(crate) time: Timestamp,
}

impl Mark {
    /// This is quick to say no.
    pub(crate) fn in_line(line: &[u8]) -> Option<Self> {
        line.starts_with(b"{\"leftoff_run\":").then(|| serde_json::from_slice(line).ok())?
    }
}

/// The folder that has a shelf's segments.
#[derive(Clone, Debug)]
pub(crate) struct Segments(pub(crate) PathBuf);

impl Segments {
    pub(crate) fn path(&self, info: &BlobInfo) -> PathBuf {
        self.0.join(info.hash.to_string())
    }

    pub(crate) fn has(&self, info: &BlobInfo) -> bool {
        self.path(info).metadata().is_ok_and(|file| file.len() == info.size)
    }

    pub(crate) fn blob(&self, segment: &Segment) -> Segment<Blob> {
        segment.with(Blob::in_file(self.path(&segment.content), segment.content))
    }

    pub(crate) fn lines(&self, strand: &[Segment]) -> Lines<Joined> {
        joined(strand.iter().map(|segment| self.blob(segment).content))
    }

    /// The lines that are not marks, from the one at `start` on. An error ends them.
    pub(crate) fn values<'a>(
        &self,
        strand: &[Segment],
        start: u64,
        failure: &'a mut io::Result<()>,
    ) -> impl Iterator<Item = Value> + use<'a> {
        let mut lines = self.lines(strand);
        std::iter::from_fn(move || {
            let is_wanted = lines.at >= start;
            let line = lines.next().map_err(|error| *failure = Err(error)).ok()??;
            Some((is_wanted && Mark::in_line(line).is_none()).then(|| parse(line)).flatten())
        })
        .flatten()
    }

    pub(crate) fn put(&self, bytes: &[u8], until: Timestamp) -> io::Result<Segment> {
        let content = BlobInfo { size: bytes.len() as u64, hash: Hash::of(bytes) };
        if !self.has(&content) {
            replace_file(&self.path(&content), bytes, false)?;
        }
        Ok(Segment { content, until })
    }

    /// The first `length` bytes, which end with a line.
    pub(crate) fn start_of(&self, strand: &[Segment], mut length: u64) -> io::Result<Vec<Segment>> {
        let mut start = Vec::new();
        for segment in strand {
            if segment.content.size <= length {
                start.push(segment.clone());
            } else if length > 0 {
                let bytes = self.blob(segment).content.read()?;
                start.push(self.put(&bytes[..length as usize], segment.until)?);
            }
            length = length.saturating_sub(segment.content.size);
        }
        Ok(start)
    }

    /// Removes all files but those of the `needed` segments.
    pub(crate) fn sweep<'a>(&self, needed: impl Iterator<Item = &'a Segment>) {
        let needed: std::collections::HashSet<_> =
            needed.map(|it| self.path(&it.content)).collect();
        let files = self.0.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        files.filter(|file| !needed.contains(file)).for_each(|it| _ = std::fs::remove_file(it));
    }

    pub(crate) fn link(&self, info: &BlobInfo, folder: &Path) -> io::Result<()> {
        let (from, to) = (self.path(info), Self(folder.into()).path(info));
        match std::fs::hard_link(&from, &to) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                std::fs::copy(from, to).map(drop)
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn length(strand: &[Segment]) -> u64 {
    strand.iter().map(|segment| segment.content.size).sum()
}

/// Adds lines to a strand.
pub(crate) struct Appender<'a> {
    segments: &'a Segments,
    strand: Vec<Segment>,
    pending: Vec<u8>,
    until: Timestamp,
}

impl<'a> Appender<'a> {
    pub(crate) fn new(segments: &'a Segments, strand: Vec<Segment>) -> Self {
        Self { segments, strand, pending: Vec::new(), until: Timestamp::UNIX_EPOCH }
    }

    pub(crate) fn push(
        &mut self,
        line: &impl Serialize,
        time: Option<Timestamp>,
    ) -> io::Result<()> {
        serde_json::to_writer(&mut self.pending, line)?;
        self.pending.push(b'\n');
        self.until = self.until.max(time.unwrap_or(self.until));
        if self.pending.len() >= FULL { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.strand.push(self.segments.put(&self.pending, self.until)?);
            self.pending.clear();
        }
        Ok(())
    }

    /// A segment is merged only with as much again, so no line is stored anew more than a few times.
    pub(crate) fn finish(mut self) -> io::Result<Vec<Segment>> {
        self.flush()?;
        while let Some(start) = self.strand.len().checked_sub(MERGED_AT_ONCE)
            && let (first, rest) = self.strand[start..].split_at(1)
            && length(first) <= length(rest)
            && length(first) + length(rest) <= FULL as u64
        {
            for segment in self.strand.split_off(start) {
                self.pending.extend(self.segments.blob(&segment).content.read()?);
                self.until = self.until.max(segment.until);
            }
            self.flush()?;
        }
        Ok(self.strand)
    }
}

/// Blobs, read one after the other.
pub(crate) struct Joined {
    blobs: std::vec::IntoIter<Blob>,
    current: Option<BlobReader>,
}

pub(crate) fn joined(blobs: impl Iterator<Item = Blob>) -> Lines<Joined> {
    Lines::new(Joined { blobs: Vec::from_iter(blobs).into_iter(), current: None }, 0)
}

impl Read for Joined {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.current.as_mut().map_or(Ok(0), |blob| blob.read(buffer))? {
                0 if let Some(next) = self.blobs.next() => self.current = Some(next.open()?),
                count => return Ok(count),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_turns_make_few_segments_and_are_stored_few_times() {
        let folder = tempfile::tempdir().unwrap();
        let (segments, mut strand) = (Segments(folder.path().into()), Vec::new());
        for turn in 0..1500 {
            let mut appender = Appender::new(&segments, strand);
            appender.push(&serde_json::json!({"turn": turn}), None).unwrap();
            strand = appender.finish().unwrap();
        }
        let files = folder.path().read_dir().unwrap();
        let stored: u64 = files.map(|file| file.unwrap().metadata().unwrap().len()).sum();
        assert!(strand.len() < 64 && stored < 8 * length(&strand), "{} {stored}", strand.len());
        let mut failure = Ok(());
        assert!(segments.values(&strand, 0, &mut failure).map(|it| it["turn"].clone()).eq(0..1500));
    }
}
