use std::collections::{BTreeMap, HashMap};

use leftoff_core::{BlobInfo, Hash};
use serde::{Deserialize, Serialize, Serializer};

use crate::pages::{LARGEST_PART, Page};
use crate::{Envelope, LARGEST_CHUNK};

/// One stored object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    /// Of the content, before compression. Under a cipher it is disguised.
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

/// Where each blob's bytes are. One that is [`checked`](Self::checked) has every span in a chunk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    pub(crate) chunks: Vec<Chunk>,
    #[serde(serialize_with = "sorted")]
    pub(crate) blobs: HashMap<Hash, Vec<Span>>,
    /// Their parts are among `blobs`, and the chunks that they name among `chunks`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) pages: Vec<Page>,
}

fn sorted<S: Serializer>(blobs: &HashMap<Hash, Vec<Span>>, out: S) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(blobs).serialize(out)
}

impl Index {
    pub(crate) fn checked(self) -> Result<Self, String> {
        let is_legal = |chunk: &Chunk| {
            chunk.size.max(chunk.encoded_size) <= LARGEST_CHUNK && Chunk::is_name(&chunk.name())
        };
        let fits = |&Span(chunk, offset, length): &Span| {
            self.chunks.get(chunk).is_some_and(|chunk| offset.saturating_add(length) <= chunk.size)
        };
        if !self.chunks.iter().all(is_legal) {
            Err("a chunk is too large or has an illegal name".into())
        } else if !self.blobs.values().flatten().all(fits) {
            Err("a blob lies outside its chunks".into())
        } else {
            self.check_pages().map(|()| self)
        }
    }

    pub(crate) fn check_pages(&self) -> Result<(), String> {
        let mut room = Envelope::LARGEST as u64;
        for part in self.pages.iter().flat_map(Page::parts) {
            if part.packed.size > part.size || self.spans(part.packed).is_none() {
                return Err("nothing says where a page of the manifest is".into());
            }
            if part.size > LARGEST_PART {
                return Err(format!(
                    "a page of the manifest is over the limit of {} MiB",
                    LARGEST_PART >> 20
                ));
            }
            room = room.checked_sub(part.size).ok_or_else(|| {
                format!(
                    "the manifest's pages are over the limit of {} MiB",
                    Envelope::LARGEST >> 20
                )
            })?;
        }
        Ok(())
    }

    pub(crate) fn is_paged(&self) -> bool {
        !self.pages.is_empty()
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
    /// By size too, or a crafted chunk could take the spans of a longer one.
    places: HashMap<(Hash, usize), usize>,
}

impl IndexBuilder {
    pub(crate) fn add_chunk(&mut self, chunk: &Chunk) -> usize {
        *self.places.entry((chunk.hash, chunk.size)).or_insert_with(|| {
            self.index.chunks.push(chunk.clone());
            self.index.chunks.len() - 1
        })
    }

    /// Adds the chunks of `spans`, which refer to another index, and gives them as they are here.
    pub(crate) fn adopt(&mut self, spans: &[Span], from: &Index) -> Vec<Span> {
        let moved = |&Span(chunk, offset, length): &Span| {
            Span(self.add_chunk(&from.chunks[chunk]), offset, length)
        };
        spans.iter().map(moved).collect()
    }

    /// Adds a blob whose `spans` refer to the chunks of another index.
    pub(crate) fn copy_blob(&mut self, hash: Hash, spans: &[Span], from: &Index) {
        let spans = self.adopt(spans, from);
        self.index.blobs.insert(hash, spans);
    }

    /// Adds the chunks of another index that are `wanted`, and the blobs that lie wholly in them.
    pub(crate) fn merge(&mut self, other: &Index, wanted: impl Fn(&Chunk) -> bool) {
        let add = |chunk| wanted(chunk).then(|| self.add_chunk(chunk));
        let places: Vec<_> = other.chunks.iter().map(add).collect();
        for (&hash, spans) in &other.blobs {
            let moved = spans.iter().map_while(|&Span(chunk, offset, length)| {
                Some(Span(places[chunk]?, offset, length))
            });
            // Most blobs have one span, and `collect` would make room for four.
            let mut kept = Vec::with_capacity(spans.len());
            kept.extend(moved);
            if kept.len() == spans.len() {
                self.index.blobs.insert(hash, kept);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_inconsistent_index_is_refused() {
        let hash = Hash::of(b"").to_string();
        let parses = |tag: &str, size: usize, span: [usize; 3]| {
            let chunk = json!({"hash": hash, "tag": tag, "size": size, "encoded_size": 1});
            let index = json!({"chunks": [chunk], "blobs": {&hash: [span]}});
            serde_json::from_value::<Index>(index).unwrap().checked().is_ok()
        };
        assert!(parses("a1", 10, [0, 4, 6]));
        assert!(!parses("a/../b", 10, [0, 4, 6]));
        assert!(!parses("a1", LARGEST_CHUNK + 1, [0, 4, 6]));
        for span in [[1, 0, 1], [0, 4, 7], [0, usize::MAX, 2]] {
            assert!(!parses("a1", 10, span));
        }
    }
}
