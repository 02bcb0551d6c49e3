use std::borrow::Cow;
use std::io::{self, Read};

use bytes::Bytes;
use fastcdc::v2020::{Normalization, cut_gear, get_gear_with_seed, select_masks};
use leftoff_core::Blob;

use crate::buffers::Buffers;

/// No chunk is larger, before or after compression.
pub const LARGEST_CHUNK: usize = 2 << 20;
pub(crate) const AVERAGE_CHUNK: usize = 1 << 20;
pub(crate) const SMALLEST_CHUNK: usize = 512 << 10;

/// Most cuts come before this. Reading no further at first leaves little to copy to the next chunk.
const FIRST_READ: usize = 1280 << 10;

/// Decides where content is cut.
#[derive(Clone)]
pub(crate) struct Cuts {
    /// FastCDC's table, and the same shifted left by one.
    gears: (Cow<'static, [u64]>, Cow<'static, [u64]>),
    largest: usize,
}

impl Default for Cuts {
    fn default() -> Self {
        Self { gears: get_gear_with_seed(0), largest: LARGEST_CHUNK }
    }
}

impl Cuts {
    /// With the usual table, the sizes of its chunks would give a known file away.
    pub(crate) fn secret(gear: [u64; 256], largest: usize) -> Self {
        Self { gears: (gear.to_vec().into(), gear.iter().map(|it| it << 1).collect()), largest }
    }

    fn first(&self, content: &[u8]) -> usize {
        let (strict, loose) = select_masks(AVERAGE_CHUNK, Normalization::Level3);
        let (least, usual, (gear, shifted)) = (SMALLEST_CHUNK, AVERAGE_CHUNK, &self.gears);
        let most = self.largest;
        cut_gear(content, least, usual, most, strict, loose, strict << 1, loose << 1, gear, shifted)
            .1
    }
}

/// Cuts content into chunks of about 1 MiB. The same content always gives the same cuts. Reading
/// blocks, and the first error ends the chunks.
pub struct Chunker {
    /// Gone once it has nothing more to give.
    reader: Option<Box<dyn Read + Send>>,
    pending: Bytes,
    buffers: Buffers,
    cuts: Cuts,
}

impl Chunker {
    /// The chunks of a stream.
    pub fn new(reader: impl Read + Send + 'static) -> Self {
        Self::after(Bytes::new(), Some(Box::new(reader)))
    }

    fn after(pending: Bytes, reader: Option<Box<dyn Read + Send>>) -> Self {
        Self { reader, pending, buffers: Buffers::default(), cuts: Cuts::default() }
    }

    pub(crate) fn with(self, cuts: Cuts) -> Self {
        Self { cuts, ..self }
    }

    /// The chunks of a blob. One that is in memory is not copied.
    pub fn of(blob: &Blob) -> io::Result<Self> {
        match blob.as_bytes() {
            Some(bytes) => Ok(Self::after(bytes.clone(), None)),
            None => blob.open().map(Self::new),
        }
    }

    fn fill(&mut self, size: usize) -> io::Result<()> {
        let missing = size.saturating_sub(self.pending.len());
        if let Some(mut reader) = self.reader.take_if(|_| missing > 0) {
            let pending = std::mem::take(&mut self.pending);
            self.pending = self.buffers.fill(|buffer| {
                buffer.extend_from_slice(&pending);
                reader.by_ref().take(missing as u64).read_to_end(buffer)
            })?;
            self.reader = (self.pending.len() == size).then_some(reader);
        }
        Ok(())
    }

    fn cut(&mut self) -> io::Result<Bytes> {
        self.fill(FIRST_READ)?;
        let mut cut = self.cuts.first(&self.pending);
        if cut == self.pending.len() && self.reader.is_some() {
            self.fill(LARGEST_CHUNK)?;
            cut = self.cuts.first(&self.pending);
        }
        Ok(self.pending.split_to(cut))
    }
}

impl Iterator for Chunker {
    type Item = io::Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        self.cut().map(|chunk| (!chunk.is_empty()).then_some(chunk)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use leftoff_core::conformance::noise;

    use super::*;

    fn chunks(content: &[u8]) -> Vec<Bytes> {
        Chunker::new(io::Cursor::new(content.to_vec())).map(Result::unwrap).collect()
    }

    #[test]
    fn a_stream_is_cut_like_the_same_bytes_in_memory() {
        for size in [0, 1, SMALLEST_CHUNK, FIRST_READ, FIRST_READ + 1, LARGEST_CHUNK, 12 << 20] {
            for content in [noise(1, size), vec![0; size]] {
                let streamed = chunks(&content);
                assert!(streamed.concat() == content);
                assert!(streamed.iter().all(|chunk| chunk.len() <= LARGEST_CHUNK));
                let in_memory = Chunker::of(&Blob::from_bytes(content)).unwrap();
                assert!(in_memory.map(Result::unwrap).eq(streamed));
            }
        }
    }

    #[test]
    fn an_insertion_changes_only_the_chunks_near_it() {
        let mut content = noise(2, 16 << 20);
        let before = chunks(&content);
        content.splice(3 << 20..3 << 20, *b"inserted");
        let new = chunks(&content).into_iter().filter(|chunk| !before.contains(chunk)).count();
        assert!((12..=18).contains(&before.len()) && new == 1, "{new} of {}", before.len());
    }
}
