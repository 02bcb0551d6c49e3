//! Finding a blob's chunks in a file on this machine, such as an older version of it. Each chunk
//! is hashed whenever it is read, so the file may be anything, and may change at any time.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use leftoff_core::{Hash, open_regular};

use crate::buffers::Buffers;
use crate::index::Span;
use crate::sealing::Sealing;
use crate::{Chunk, Chunker};

/// After so many chunks in a row that are not where they were expected, the rest has likely moved.
const MOST_MISSES: usize = 4;

/// One run of a blob's bytes.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) chunk: Chunk,
    pub(crate) span: Span,
    /// A file that had the chunk, and the offset.
    pub(crate) nearby: Option<(Arc<Path>, u64)>,
}

pub(crate) struct Older<'a> {
    file: File,
    sealing: &'a Sealing,
    buffers: &'a Buffers,
}

impl<'a> Older<'a> {
    pub(crate) fn open(path: &Path, sealing: &'a Sealing, buffers: &'a Buffers) -> Option<Self> {
        Some(Self { file: open_regular(path).ok()?, sealing, buffers })
    }

    fn hash_of(&self, content: &[u8]) -> Hash {
        self.sealing.disguise(Hash::of(content))
    }

    /// The chunk's content, if that is at this offset.
    pub(crate) fn read(&self, chunk: &Chunk, offset: u64) -> Option<Bytes> {
        let content = self.buffers.fill(|buffer| {
            buffer.resize(chunk.size, 0);
            self.file.read_exact_at(buffer, offset)
        });
        content.ok().filter(|content| self.hash_of(content) == chunk.hash)
    }

    /// The offset of each part's chunk, if it is found while there is reason to `go_on`.
    ///
    /// Cuts alone would not do: after an edit, those of two versions may take tens of chunks to
    /// fall into step again. So each chunk is also looked for next to its neighbours.
    pub(crate) fn find(&self, parts: &[Part], go_on: impl Fn() -> bool) -> Vec<Option<u64>> {
        let size = self.file.metadata().map_or(0, |file| file.len());
        let mut found = vec![None; parts.len()];
        self.extend(parts, &mut found, size, &go_on);
        if found.iter().all(Option::is_some) {
            return found;
        }
        let mut known = HashMap::new();
        let mut taken = Vec::new();
        for (Part { chunk, .. }, offset) in parts.iter().zip(&found) {
            known.extend(offset.map(|offset| (chunk.hash, offset)));
            taken.extend(offset.map(|offset| offset..offset + chunk.size as u64));
        }
        for gap in gaps(taken, size) {
            known.extend(self.cut(gap).into_iter().flatten().take_while(|_| go_on()));
        }
        for (part, offset) in parts.iter().zip(&mut found) {
            *offset = offset.or_else(|| known.get(&part.chunk.hash).copied());
        }
        self.extend(parts, &mut found, size, &go_on);
        found
    }

    /// Goes on from both ends of the file, and from each chunk that is found, in both directions.
    fn extend(
        &self,
        parts: &[Part],
        found: &mut [Option<u64>],
        size: u64,
        go_on: impl Fn() -> bool,
    ) {
        let settle = |chunk, offset: &mut Option<u64>, guess: u64, misses: &mut usize| {
            let is_there = || *misses < MOST_MISSES && go_on() && self.read(chunk, guess).is_some();
            *offset = offset.or_else(|| is_there().then_some(guess));
            *misses = if offset.is_some() { 0 } else { *misses + 1 };
            offset.unwrap_or(guess)
        };
        let (mut start, mut misses) = (0, 0);
        for (Part { chunk, .. }, offset) in parts.iter().zip(&mut *found) {
            start = settle(chunk, offset, start, &mut misses) + chunk.size as u64;
        }
        let (mut end, mut misses) = (size, 0);
        for (Part { chunk, .. }, offset) in parts.iter().zip(found).rev() {
            end = settle(chunk, offset, end.saturating_sub(chunk.size as u64), &mut misses);
        }
    }

    /// The hash and offset of each chunk that a writer would make of these bytes.
    fn cut(&self, range: Range<u64>) -> Option<impl Iterator<Item = (Hash, u64)>> {
        let mut file = self.file.try_clone().ok()?;
        let mut offset = file.seek(SeekFrom::Start(range.start)).ok()?;
        let chunks = Chunker::new(file.take(range.end - range.start)).with(self.sealing.cuts());
        Some(chunks.map_while(Result::ok).map(move |chunk| {
            let start = offset;
            offset += chunk.len() as u64;
            (self.hash_of(&chunk), start)
        }))
    }
}

/// What these ranges leave of so many bytes.
fn gaps(mut taken: Vec<Range<u64>>, size: u64) -> impl Iterator<Item = Range<u64>> {
    taken.push(size..size);
    taken.sort_unstable_by_key(|range| range.start);
    let mut end = 0;
    taken.into_iter().filter_map(move |range| {
        let gap = end..range.start;
        end = end.max(range.end);
        (!gap.is_empty()).then_some(gap)
    })
}
