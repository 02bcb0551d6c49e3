use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use leftoff_core::{Deadline, Hash, SinkError, blocking};
use tokio::sync::OnceCell;

use crate::buffers::Buffers;
use crate::index::Index;
use crate::sealing::Sealing;
use crate::{Chunk, ChunkStore};

type Sent = OnceCell<Result<Chunk, SinkError>>;

/// Sends each content once, even when it turns up again while it is on its way.
pub(crate) struct Sender<'a> {
    store: &'a dyn ChunkStore,
    tag: &'a str,
    deadline: Deadline,
    sent: Mutex<HashMap<Hash, Arc<Sent>>>,
    buffers: Arc<Buffers>,
}

impl<'a> Sender<'a> {
    pub(crate) fn new(
        store: &'a dyn ChunkStore,
        tag: &'a str,
        held: &Index,
        deadline: Deadline,
    ) -> Self {
        let sent = |chunk: &Chunk| (chunk.hash, Arc::new(Sent::from(Ok(chunk.clone()))));
        let sent = Mutex::new(held.chunks.iter().map(sent).collect());
        Self { store, tag, deadline, sent, buffers: Arc::default() }
    }

    pub(crate) async fn send(&self, bytes: Bytes) -> Result<Chunk, SinkError> {
        let (hash, bytes) = blocking(move || (Hash::of(&bytes), bytes)).await;
        let sealing = Sealing::of(self.store);
        let hash = sealing.disguise(hash);
        let sent = self
            .sent
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(hash)
            .or_default()
            .clone();
        let store = || async {
            let chunk =
                Chunk { hash, tag: self.tag.to_owned(), size: bytes.len(), encoded_size: 0 };
            let (buffers, name) = (self.buffers.clone(), chunk.name());
            let encoded = blocking(move || sealing.encode(&buffers, &name, bytes)).await?;
            let chunk = Chunk { encoded_size: encoded.len(), ..chunk };
            self.store.put(&chunk, encoded, self.deadline).await?;
            Ok(chunk)
        };
        sent.get_or_init(store).await.clone()
    }
}
