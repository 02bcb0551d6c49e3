use bytes::Bytes;

use crate::{Hash, SinkError};

/// Encrypts and authenticates one task's objects. `leftoff-encryption` makes one, and
/// `leftoff-content` applies it, so a sink only [passes it on](crate::SnapshotSink::through).
pub trait Cipher: Send + Sync {
    /// Puts in the empty `object` what to store for `content`. A chunk grows by
    /// [`SEAL_BYTES`], and then by padding that never takes it past a power of two.
    fn seal(&self, role: Role<'_>, content: &[u8], object: &mut Vec<u8>) -> Result<(), SinkError>;

    /// The content that was sealed for this task in this role. Anything else is damaged.
    fn open(&self, role: Role<'_>, object: Bytes) -> Result<Bytes, SinkError>;

    /// A stand-in for a hash, against which no guess can be tested without the key.
    fn disguise(&self, hash: Hash) -> Hash;

    /// Secret numbers that decide where content is cut into chunks.
    fn gear(&self) -> [u64; 256];
}

/// What sealing adds to a chunk, before padding.
pub const SEAL_BYTES: usize = 56;

/// What an object is, with its name. It opens as nothing else.
#[derive(Clone, Copy, Debug)]
pub enum Role<'a> {
    /// Some content.
    Chunk(&'a str),
    /// A snapshot's manifest, and where its blobs are.
    Document(&'a str),
}

/// How a sink stands to encryption.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Privacy {
    /// The store gives out its tasks' names itself, so they cannot be hidden from it.
    pub needs_task_names: bool,
    /// The ids of the keys in use, the one that writes first. With none, nothing is encrypted.
    pub key_ids: Vec<String>,
    /// A task that it has found empty may be among those that only another key opens.
    pub has_locked_tasks: bool,
}
