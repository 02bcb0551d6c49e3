//! Encoded bytes are a zstd frame if they are shorter than the content, and else the content.

use bytes::Bytes;
use leftoff_core::Hash;
use zstd::bulk::Decompressor;

use crate::buffers::Buffers;

const LEVEL: i32 = 1;
const SAMPLES: usize = 8;
const SAMPLE_SIZE: usize = 1 << 10;

/// Stored bytes are not those of the chunk that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("the chunk {0} does not match its hash")]
pub struct DamagedChunk(Hash);

/// Encodes a chunk. What does not shrink comes back as it is, without a copy.
pub fn compress(chunk: Bytes) -> Bytes {
    if looks_incompressible(&chunk) {
        return chunk;
    }
    shrink(&chunk).map_or(chunk, Bytes::from)
}

/// The chunk of that size and hash. It never allocates more than [`LARGEST_CHUNK`](crate::LARGEST_CHUNK).
pub fn decompress(encoded: Bytes, size: usize, hash: Hash) -> Result<Bytes, DamagedChunk> {
    decompress_in(&Buffers::default(), encoded, size, hash)
}

pub(crate) fn decompress_in(
    buffers: &Buffers,
    encoded: Bytes,
    size: usize,
    hash: Hash,
) -> Result<Bytes, DamagedChunk> {
    expand(buffers, encoded, size).filter(|chunk| Hash::of(chunk) == hash).ok_or(DamagedChunk(hash))
}

/// The content, if it has that size.
pub(crate) fn expand(buffers: &Buffers, encoded: Bytes, size: usize) -> Option<Bytes> {
    if encoded.len() == size {
        return Some(encoded);
    }
    let chunk = buffers.fill(|buffer| Decompressor::new()?.decompress_to_buffer(&encoded, buffer));
    chunk.ok().filter(|chunk| chunk.len() == size)
}

fn shrink(bytes: &[u8]) -> Option<Vec<u8>> {
    zstd::bulk::compress(bytes, LEVEL).ok().filter(|frame| frame.len() < bytes.len())
}

fn looks_incompressible(chunk: &[u8]) -> bool {
    let stride = chunk.len() / SAMPLES;
    if stride < 8 * SAMPLE_SIZE {
        return false;
    }
    let samples: Vec<_> = chunk.chunks_exact(stride).map(|part| &part[..SAMPLE_SIZE]).collect();
    shrink(&samples.concat()).is_none()
}

#[cfg(test)]
mod tests {
    use leftoff_core::conformance::noise;

    use super::*;
    use crate::LARGEST_CHUNK;

    #[test]
    fn text_shrinks_and_noise_stays_as_it_is() {
        for (content, shrinks) in [
            (b"a line\n".repeat(100_000), true),
            ([noise(1, 500_000), b"a line\n".repeat(50_000)].concat(), true),
            (noise(1, 1 << 20), false),
            (b"a".to_vec(), false),
        ] {
            let encoded = compress(content.clone().into());
            assert_eq!(encoded.len() < content.len(), shrinks);
            assert!(decompress(encoded, content.len(), Hash::of(&content)).unwrap() == content);
        }
    }

    #[test]
    fn damage_and_bombs_are_refused() {
        let content = b"a line\n".repeat(1000);
        let (size, hash) = (content.len(), Hash::of(&content));
        let encoded = compress(content.into());
        assert!(decompress(encoded.slice(..encoded.len() - 1), size, hash).is_err());
        assert!(decompress(vec![0; size].into(), size, hash).is_err());
        let bomb = vec![0; LARGEST_CHUNK + 1];
        assert!(decompress(compress(bomb.clone().into()), bomb.len(), Hash::of(&bomb)).is_err());
    }
}
