use std::io::{self, Read};

use bytes::Bytes;
use fastcdc::v2020::{FastCDC, Normalization};
use leftoff_core::Blob;

use crate::buffers::Buffers;

/// No chunk is larger, before or after compression.
pub const LARGEST_CHUNK: usize = 2 << 20;
pub(crate) const AVERAGE_CHUNK: usize = 1 << 20;
pub(crate) const SMALLEST_CHUNK: usize = 512 << 10;

/// Most cuts come before this. Reading no further at first leaves little to copy to the next chunk.
const FIRST_READ: usize = 1280 << 10;

/// Cuts content into chunks of about 1 MiB. The same content always gives the same cuts. Reading
/// blocks, and the first error ends the chunks.
pub struct Chunker {
    /// Gone once it has nothing more to give.
    reader: Option<Box<dyn Read + Send>>,
    pending: Bytes,
    buffers: Buffers,
}

impl Chunker {
    /// The chunks of a stream.
    pub fn new(reader: impl Read + Send + 'static) -> Self {
        Self { reader: Some(Box::new(reader)), pending: Bytes::new(), buffers: Buffers::default() }
    }

    /// The chunks of a blob. One that is in memory is not copied.
    pub fn of(blob: &Blob) -> io::Result<Self> {
        match blob.as_bytes() {
            Some(bytes) => {
                Ok(Self { reader: None, pending: bytes.clone(), buffers: Buffers::default() })
            }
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

    fn first_cut(&self) -> usize {
        let level = Normalization::Level3;
        FastCDC::with_level(&self.pending, SMALLEST_CHUNK, AVERAGE_CHUNK, LARGEST_CHUNK, level)
            .cut(0, self.pending.len())
            .1
    }

    fn cut(&mut self) -> io::Result<Bytes> {
        self.fill(FIRST_READ)?;
        let mut cut = self.first_cut();
        if cut == self.pending.len() && self.reader.is_some() {
            self.fill(LARGEST_CHUNK)?;
            cut = self.first_cut();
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
