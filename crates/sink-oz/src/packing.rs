//! Fits blobs into Oz's 100 files of 25 MiB.
//!
//! Blobs that cannot be files of their own are laid end to end and cut into packs.

use std::collections::VecDeque;
use std::io::{self, Read};

use bytes::Bytes;
use leftoff_core::{Blob, BlobReader, MANIFEST_NAME, NamedBlob};
use serde::{Deserialize, Serialize};

pub(crate) const LARGEST_FILE: usize = 25 << 20;
/// Besides the manifest.
pub(crate) const MOST_FILES: usize = 99;
pub(crate) const PACK_PREFIX: &str = "_leftoff-pack-";

/// Once a snapshot is packed anyway, few blobs stay plain: it saves requests, and leaves room.
const MOST_PLAIN_BESIDE_PACKS: usize = 20;

/// A run of a blob's bytes in a pack.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Slice {
    pub(crate) pack: String,
    pub(crate) offset: u64,
    pub(crate) length: u64,
}

/// Places among the blobs. One that is in neither list does not fit.
#[derive(Default)]
pub(crate) struct Allotment {
    pub(crate) plain: Vec<usize>,
    pub(crate) packed: Vec<usize>,
}

/// One bad name would fail its whole batch.
fn can_be_plain(NamedBlob { name, blob, .. }: &NamedBlob) -> bool {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    blob.size() <= LARGEST_FILE as u64
        && leftoff_core::is_blob_name(name)
        && name.bytes().all(is_legal)
        && !["-", PACK_PREFIX].iter().any(|start| name.starts_with(start))
        && name != MANIFEST_NAME
}

/// Even empty blobs need a pack to be in.
pub(crate) fn packs_for(bytes: u64) -> usize {
    bytes.div_ceil(LARGEST_FILE as u64).max(1) as usize
}

impl Allotment {
    pub(crate) fn new(blobs: &[NamedBlob], room: usize) -> Self {
        let (mut plain, mut packed): (Vec<_>, Vec<_>) =
            (0..blobs.len()).partition(|&place| can_be_plain(&blobs[place]));
        if packed.is_empty() && plain.len() <= room {
            return Self { plain, packed };
        }
        let size = |place: &usize| blobs[*place].blob.size();
        let spare =
            room.saturating_sub(packs_for(blobs.iter().map(|named| named.blob.size()).sum()));
        packed.extend(plain.split_off(plain.len().min(spare / 2).min(MOST_PLAIN_BESIDE_PACKS)));
        packed.sort_by_key(size);
        let mut total = 0;
        packed.retain(|place| {
            total += size(place);
            plain.len() + packs_for(total) <= room
        });
        Self { plain, packed }
    }
}

/// One pack's content, and each part's blob, offset and length.
#[derive(Default)]
pub(crate) struct Pack {
    pub(crate) bytes: Bytes,
    pub(crate) parts: Vec<(usize, u64, u64)>,
    pub(crate) unreadable: Vec<(usize, io::Error)>,
}

/// Reads blobs into packs. Each step blocks.
pub(crate) struct Packer {
    waiting: VecDeque<(usize, Blob)>,
    /// A blob that the last pack had no room for, and how much of it is left.
    reading: Option<(usize, BlobReader, u64)>,
    /// Used again once sent, as an allocator would keep a freed one for each thread.
    buffers: Vec<Bytes>,
}

impl Packer {
    pub(crate) fn new(waiting: VecDeque<(usize, Blob)>) -> Self {
        Self { waiting, reading: None, buffers: Vec::new() }
    }

    fn buffer(&mut self) -> Vec<u8> {
        let sent = self.buffers.iter().position(Bytes::is_unique);
        let mut buffer = sent.map_or_else(Vec::new, |at| self.buffers.swap_remove(at).into());
        buffer.clear();
        buffer.reserve_exact(LARGEST_FILE);
        buffer
    }

    pub(crate) fn next_pack(&mut self) -> Pack {
        let (mut pack, mut bytes) = (Pack::default(), self.buffer());
        while bytes.len() < LARGEST_FILE {
            let Some((place, mut reader, left)) = self.reading.take() else {
                let Some((place, blob)) = self.waiting.pop_front() else { break };
                match blob.open() {
                    Ok(reader) => self.reading = Some((place, reader, blob.size())),
                    Err(error) => pack.unreadable.push((place, error)),
                }
                continue;
            };
            let offset = bytes.len();
            let length = left.min((LARGEST_FILE - offset) as u64);
            bytes.resize(offset + length as usize, 0);
            if let Err(error) = reader.read_exact(&mut bytes[offset..]) {
                bytes.truncate(offset);
                pack.unreadable.push((place, error));
                continue;
            }
            pack.parts.push((place, offset as u64, length));
            self.reading = (length < left).then_some((place, reader, left - length));
        }
        pack.bytes = bytes.into();
        self.buffers.push(pack.bytes.clone());
        pack
    }
}
