//! The one place where a store's cipher, if it has one, meets chunks and documents.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;
use leftoff_core::{Cipher, Hash, Role, SEAL_BYTES, SinkError};

use crate::buffers::Buffers;
use crate::chunker::Cuts;
use crate::codec::{decompress_in, expand};
use crate::envelope::damaged;
use crate::{Chunk, ChunkStore, Envelope, LARGEST_CHUNK, compress};

#[derive(Clone)]
pub(crate) struct Sealing(Option<Arc<dyn Cipher>>);

impl Sealing {
    pub(crate) fn of(store: &dyn ChunkStore) -> Self {
        Self(store.cipher())
    }

    /// The most content that fits in an object.
    pub(crate) fn room(&self) -> usize {
        LARGEST_CHUNK - self.0.as_ref().map_or(0, |_| SEAL_BYTES)
    }

    pub(crate) fn cuts(&self) -> Cuts {
        self.0.as_ref().map_or_else(Cuts::default, |it| Cuts::secret(it.gear(), self.room()))
    }

    pub(crate) fn disguise(&self, hash: Hash) -> Hash {
        self.0.as_ref().map_or(hash, |cipher| cipher.disguise(hash))
    }

    /// The object for a chunk's content. This blocks.
    pub(crate) fn encode(
        &self,
        buffers: &Buffers,
        name: &str,
        content: Bytes,
    ) -> Result<Bytes, SinkError> {
        let packed = compress(content);
        let Some(cipher) = &self.0 else { return Ok(packed) };
        buffers.fill(|object| cipher.seal(Role::Chunk(name), &packed, object))
    }

    /// The chunk's content, if that is what the object holds. This blocks.
    pub(crate) fn decode(
        &self,
        buffers: &Buffers,
        chunk: &Chunk,
        object: Bytes,
    ) -> Result<Bytes, SinkError> {
        let Some(cipher) = &self.0 else {
            return decompress_in(buffers, object, chunk.size, chunk.hash)
                .map_err(SinkError::damaged);
        };
        // The seal ties it to its name, so there is no need to hash it.
        let name = chunk.name();
        let content = cipher.open(Role::Chunk(&name), object).and_then(|packed| {
            expand(buffers, packed, chunk.size).ok_or_else(|| SinkError::damaged("it is cut short"))
        });
        content.map_err(|cause| SinkError::damaged(format!("the chunk {name} is refused: {cause}")))
    }

    /// The object for a document. This blocks.
    pub(crate) fn encode_document(&self, name: &str, json: Bytes) -> Result<Bytes, SinkError> {
        let Some(cipher) = &self.0 else { return Ok(json) };
        let packed = zstd::bulk::compress(&json, 1).map_err(SinkError::permanent)?;
        let mut object = Vec::new();
        cipher.seal(Role::Document(name), &packed, &mut object)?;
        Ok(object.into())
    }

    /// The JSON in a document's object. This blocks.
    pub(crate) fn decode_document(&self, name: &str, object: Bytes) -> Result<Bytes, SinkError> {
        let Some(cipher) = &self.0 else { return Ok(object) };
        let refused = |cause: SinkError| {
            SinkError::new(cause.kind, format!("the snapshot is refused: {cause}"))
        };
        let (packed, mut json) =
            (cipher.open(Role::Document(name), object).map_err(refused)?, Vec::new());
        let frame = zstd::Decoder::with_buffer(&packed[..]).map_err(damaged)?;
        frame.take(Envelope::LARGEST as u64).read_to_end(&mut json).map_err(damaged)?;
        Ok(json.into())
    }
}
