//! All of an upload that does not depend on how a store makes a snapshot exist.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::{FutureExt, RemoteHandle};
use leftoff_core::{
    Deadline, Manifest, NamedBlob, PutOutcome, SinkError, SnapshotId, Stored, Transfer, async_trait,
};

use crate::{Chunk, ChunkStore, Sealed, Writer, chunks_of, document_name};

/// A store that can say which chunks it has, so that a new snapshot may borrow them.
#[async_trait]
pub trait LendingStore: ChunkStore {
    /// Whether it has each chunk at the right size. One that it cannot tell of is left out.
    async fn has(&self, chunks: Vec<Chunk>, by: Deadline) -> HashMap<Chunk, bool>;
}

/// A snapshot on its way into a store of chunks. A sink's [`Upload`](leftoff_core::Upload) passes
/// its calls on to this, and stores the [`Publication`] itself.
pub struct Draft {
    store: Arc<dyn LendingStore>,
    heads: Vec<Stored>,
    deadline: Deadline,
    /// Worked out in the background, and dropped unfinished if nothing is put.
    pending: Option<RemoteHandle<Inheritance>>,
    inherited: Inheritance,
}

/// What a draft takes over from the heads.
struct Inheritance {
    writer: Writer,
    /// The heads that have lost content.
    holed: Vec<SnapshotId>,
}

/// What a store has left to do for a snapshot to exist.
#[derive(Debug)]
#[non_exhaustive]
pub struct Publication {
    /// The name to store the document under.
    pub name: String,
    /// The document, and the chunks that it needs.
    pub sealed: Sealed,
    /// Whether a restore may want it.
    pub is_head: bool,
    /// The names of the documents that then stop being heads.
    pub replaces: Vec<String>,
}

impl Draft {
    /// Begins to find out what the `heads` have to lend. For `tag`, see [`Chunk::tag`].
    pub fn new(store: Arc<dyn LendingStore>, heads: Vec<Stored>, tag: &str, by: Deadline) -> Self {
        let nothing = || Inheritance { writer: Writer::new(tag.into()), holed: Vec::new() };
        let (work, pending) = nothing().add(store.clone(), heads.clone(), by).remote_handle();
        tokio::spawn(work);
        Self { store, heads, deadline: by, pending: Some(pending), inherited: nothing() }
    }

    /// The heads that it was given.
    pub fn heads(&self) -> &[Stored] {
        &self.heads
    }

    /// Whether this head is known to have lost content.
    pub async fn has_holes(&mut self, head: &SnapshotId) -> bool {
        self.settle(self.deadline).await;
        self.inherited.holed.contains(head)
    }

    /// Stores what the heads lack of these blobs, and gives an outcome for each, in order.
    pub async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        self.settle(transfer.deadline).await;
        self.inherited.writer.put(&*self.store, blobs, transfer).await
    }

    /// Counts no longer on chunks that have turned out to be lost. Their blobs must be put again.
    pub fn forget(&mut self, is_lost: impl Fn(&Chunk) -> bool) {
        self.inherited.writer.forget(is_lost);
    }

    /// Stores all but the document. It fails if one of the manifest's blobs is not stored.
    pub async fn seal(&mut self, manifest: &Manifest) -> Result<Publication, SinkError> {
        let id =
            manifest.id.as_ref().ok_or_else(|| SinkError::permanent("the manifest has no id"))?;
        self.settle(self.deadline).await;
        let sealed = self.inherited.writer.seal(&*self.store, manifest, self.deadline).await?;
        let replaced = |Stored { manifest: head, .. }: &Stored| {
            let old = head.id.as_ref().filter(|&old| old != id)?;
            // Or a workspace that stays broken would add a head with every checkpoint.
            let is_no_better = head.is_degraded() && manifest.supersedes(old);
            (manifest.replaces(old) || is_no_better).then(|| document_name(old))
        };
        let replaces = self.heads.iter().filter_map(replaced).collect();
        Ok(Publication { name: document_name(id), sealed, is_head: !manifest.unchanged, replaces })
    }

    /// Inheriting only saves work, so it may take no more than part of the time.
    async fn settle(&mut self, by: Deadline) {
        if let Some(pending) = self.pending.take()
            && let Ok(inherited) = tokio::time::timeout(by.remaining() / 4, pending).await
        {
            self.inherited = inherited;
        }
    }
}

impl Inheritance {
    /// A chunk that the store does not vouch for is stored anew, so that one lost chunk does not
    /// leave a hole in every later snapshot.
    async fn add(mut self, store: Arc<dyn LendingStore>, heads: Vec<Stored>, by: Deadline) -> Self {
        let chunks: HashSet<_> = heads.iter().flat_map(chunks_of).flatten().cloned().collect();
        let has = store.has(chunks.into_iter().collect(), by).await;
        let is_lost = |chunk| has.get(chunk) == Some(&false);
        for head in &heads {
            let is_sound = self.writer.borrow(head, |it| has.get(it) == Some(&true), by).await;
            if !is_sound || chunks_of(head).unwrap_or_default().iter().any(is_lost) {
                self.holed.extend(head.manifest.id.clone());
            }
        }
        self
    }
}
