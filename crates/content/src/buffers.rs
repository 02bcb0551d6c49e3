use std::sync::{Mutex, PoisonError};

use bytes::Bytes;

use crate::LARGEST_CHUNK;

/// Room for chunks, which is used again once they are dropped. Fresh memory costs as much as
/// decompressing into it, and each thread's allocator would keep what was freed.
#[derive(Default)]
pub(crate) struct Buffers(Mutex<Vec<Bytes>>);

impl Buffers {
    /// What `write` puts in an empty buffer whose capacity is [`LARGEST_CHUNK`].
    pub(crate) fn fill<T, E>(
        &self,
        write: impl FnOnce(&mut Vec<u8>) -> Result<T, E>,
    ) -> Result<Bytes, E> {
        let lent = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let free = lent().extract_if(.., |buffer| buffer.is_unique()).next();
        let mut buffer = free.map_or_else(Vec::new, Vec::from);
        buffer.clear();
        buffer.reserve_exact(LARGEST_CHUNK);
        write(&mut buffer)?;
        let filled = Bytes::from(buffer);
        lent().push(filled.clone());
        Ok(filled)
    }
}
