//! Turns blobs into compressed, content-defined chunks and back, for every store.
//!
//! A large blob is cut where its content says, so an edit changes only the chunks around it. Small
//! blobs share chunks, so a snapshot is a handful of objects whatever the number of files. The
//! cost is that reading one small blob reads its neighbours too.
//!
//! | Part | Needs a runtime | Its job |
//! |---|---|---|
//! | [`Chunker`], [`compress`], [`decompress`] | no | Cut and encode bytes. |
//! | [`Envelope`] | no | Holds a manifest, and says where the bytes of each blob are. |
//! | [`Folder`] | no | Holds a timeline's checkpoints in the same form. |
//! | [`Writer`], [`fetch`], [`verify`] | yes | Move blobs to and from a [`ChunkStore`], in bounded memory. |
//! | [`unabridge`] | yes | Reads the pages that a long manifest shares with other snapshots. |
//! | [`Draft`], [`catalog`] | yes | Add a snapshot to a task's history, and read that history, for a sink. |

mod buffers;
mod catalog;
mod chunker;
mod codec;
mod deferred;
mod draft;
mod envelope;
mod folder;
mod index;
mod inheritance;
mod older;
mod pages;
mod pieces;
mod reader;
mod sealing;
mod sender;
mod verify;
mod writer;

use std::sync::Arc;

use bytes::Bytes;
use leftoff_core::{Cipher, Deadline, SinkError, Transfer, async_trait};

pub use catalog::{
    READS_AT_ONCE, catalog, document_id, document_name, parse_document, wanted_heads,
};
pub use chunker::{Chunker, LARGEST_CHUNK};
pub use codec::{DamagedChunk, compress, decompress};
pub use draft::{Draft, LendingStore, Publication};
pub use envelope::{Envelope, chunks_of};
pub use folder::{Addition, Folder};
pub use index::Chunk;
pub use inheritance::Inheritance;
pub use pages::unabridge;
pub use reader::fetch;
pub use verify::verify;
pub use writer::{Sealed, Writer};

/// The most chunks on their way at once, in either direction.
const IN_FLIGHT: usize = 16;

/// The most content on its way at once. Each thread's allocator keeps some of what is freed, so
/// the process needs several times this.
const IN_FLIGHT_BYTES: usize = 5 * LARGEST_CHUNK;

/// Where chunks are kept. Each call applies the retry policy and ends by its deadline.
#[async_trait]
pub trait ChunkStore: Send + Sync {
    /// Stores the encoded bytes durably under [`Chunk::name`].
    async fn put(&self, chunk: &Chunk, encoded: Bytes, deadline: Deadline)
    -> Result<(), SinkError>;

    /// What was put. It reads no more than [`LARGEST_CHUNK`], and need not check the content.
    async fn get(&self, chunk: &Chunk, deadline: Deadline) -> Result<Bytes, SinkError>;

    /// Keeps what was `found` under [`Chunk::damaged_name`], and then makes sure that no writer
    /// takes the chunk to be there.
    async fn set_aside(&self, chunk: &Chunk, found: Bytes, by: Deadline) -> Result<(), SinkError>;

    /// Hears which chunks are about to be read, for a store that is better at getting many at once.
    async fn prepare(&self, _chunks: Vec<Chunk>, _transfer: &Transfer) -> Result<(), SinkError> {
        Ok(())
    }

    /// What every chunk and document of this store is sealed with.
    fn cipher(&self) -> Option<Arc<dyn Cipher>> {
        None
    }
}
