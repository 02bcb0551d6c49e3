use std::collections::{BTreeMap, HashMap};

use leftoff_core::{BlobInfo, Hash};
use serde::{Deserialize, Serialize};

use crate::LARGEST_CHUNK;

/// One stored object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    /// Of the content, before compression.
    pub hash: Hash,
    /// Tells apart two writers' copies of the same content. Letters and digits.
    pub tag: String,
    /// The content's length.
    pub size: usize,
    /// The object's length.
    pub encoded_size: usize,
}

impl Chunk {
    /// How a [`Chunk::damaged_name`] ends.
    pub const DAMAGED: &str = ".damaged";

    /// `<hash>-<tag>`.
    pub fn name(&self) -> String {
        format!("{}-{}", self.hash, self.tag)
    }

    /// Where what was found under its name goes, once it is set aside.
    pub fn damaged_name(&self) -> String {
        self.name() + Self::DAMAGED
    }

    /// Whether [`Chunk::name`] could have given `name`.
    pub fn is_name(name: &str) -> bool {
        name.split_once('-').is_some_and(|(hash, tag)| {
            hash.parse::<Hash>().is_ok() && tag.bytes().all(|byte| byte.is_ascii_alphanumeric())
        })
    }
}

/// A run of a blob's bytes: the chunk's place in the index, an offset into it, and a length.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Span(pub(crate) usize, pub(crate) usize, pub(crate) usize);

/// Where each blob's bytes are. One that was parsed is consistent: every span lies in a chunk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Index {
    pub(crate) chunks: Vec<Chunk>,
    pub(crate) blobs: BTreeMap<Hash, Vec<Span>>,
}

#[derive(Deserialize)]
struct Unchecked {
    chunks: Vec<Chunk>,
    blobs: BTreeMap<Hash, Vec<Span>>,
}

impl TryFrom<Unchecked> for Index {
    type Error = &'static str;

    fn try_from(Unchecked { chunks, blobs }: Unchecked) -> Result<Self, Self::Error> {
        let is_legal = |chunk: &Chunk| {
            chunk.size.max(chunk.encoded_size) <= LARGEST_CHUNK && Chunk::is_name(&chunk.name())
        };
        let fits = |&Span(chunk, offset, length): &Span| {
            chunks.get(chunk).is_some_and(|chunk| offset.saturating_add(length) <= chunk.size)
        };
        if !chunks.iter().all(is_legal) {
            Err("a chunk is too large or has an illegal name")
        } else if !blobs.values().flatten().all(fits) {
            Err("a blob lies outside its chunks")
        } else {
            Ok(Self { chunks, blobs })
        }
    }
}

impl Index {
    /// Every chunk that it names.
    pub fn chunks(&self) -> &[Chunk] {
        &self.chunks
    }

    pub(crate) fn spans(&self, blob: BlobInfo) -> Option<&[Span]> {
        if blob.size == 0 {
            return Some(&[]);
        }
        let spans = self.blobs.get(&blob.hash)?;
        let size: u64 = spans.iter().map(|&Span(_, _, length)| length as u64).sum();
        (size == blob.size).then_some(spans)
    }
}

/// An index that grows, and holds each chunk's content once.
#[derive(Debug, Default)]
pub(crate) struct IndexBuilder {
    pub(crate) index: Index,
    places: HashMap<Hash, usize>,
}

impl IndexBuilder {
    pub(crate) fn add_chunk(&mut self, chunk: &Chunk) -> usize {
        *self.places.entry(chunk.hash).or_insert_with(|| {
            self.index.chunks.push(chunk.clone());
            self.index.chunks.len() - 1
        })
    }

    /// Adds a blob whose `spans` refer to the chunks of another index.
    pub(crate) fn copy_blob(&mut self, hash: Hash, spans: &[Span], from: &Index) {
        let moved = |&Span(chunk, offset, length): &Span| {
            Span(self.add_chunk(&from.chunks[chunk]), offset, length)
        };
        let spans = spans.iter().map(moved).collect();
        self.index.blobs.insert(hash, spans);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_inconsistent_index_does_not_parse() {
        let hash = Hash::of(b"").to_string();
        let parses = |tag: &str, size: usize, span: [usize; 3]| {
            let chunk = json!({"hash": hash, "tag": tag, "size": size, "encoded_size": 1});
            serde_json::from_value::<Index>(json!({"chunks": [chunk], "blobs": {&hash: [span]}}))
                .is_ok()
        };
        assert!(parses("a1", 10, [0, 4, 6]));
        assert!(!parses("a/../b", 10, [0, 4, 6]));
        assert!(!parses("a1", LARGEST_CHUNK + 1, [0, 4, 6]));
        for span in [[1, 0, 1], [0, 4, 7], [0, usize::MAX, 2]] {
            assert!(!parses("a1", 10, span));
        }
    }
}
