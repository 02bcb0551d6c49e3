//! Keeps sealed chunks in a sink that knows only blobs and manifests.
//!
//! Each chunk is a blob. The manifest that the sink gets, the *cover*, is a [`Notice`] that holds
//! the sealed document. Nothing in a cover is believed but that document.

use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use leftoff_content::{Chunk, ChunkStore, LARGEST_CHUNK, Writer, document_name, parse_document};
use leftoff_core::{
    Blob, BlobInfo, Capabilities, Catalog, Cipher, Damage, Deadline, ErrorKind, MANIFEST_NAME,
    Manifest, NamedBlob, Pick, PutOutcome, Scratch, SinkError, SnapshotId, SnapshotSink, Stored,
    Swept, Task, Transfer, Upload, async_trait, blocking,
};

use crate::notice::{Notice, is_encrypted, malformed};

/// The same for all writers, so that equal chunks are equal blobs.
const TAG: &str = "z";

#[derive(Clone)]
pub(crate) struct Covered {
    pub(crate) sink: Arc<dyn SnapshotSink>,
    pub(crate) cipher: Arc<dyn Cipher>,
    pub(crate) key_id: String,
}

/// The locator of a snapshot that was under a cover.
struct Cover(Stored);

impl Covered {
    /// The snapshot under a cover. One for another key stays as it is.
    async fn uncover(&self, cover: Stored) -> Result<Stored, SinkError> {
        if Notice::of(&cover.manifest).is_some_and(|notice| notice.key != self.key_id) {
            return Ok(cover);
        }
        let mut manifest = self.chunked(&cover).await?.manifest;
        // Without history, it has taken its parent's place.
        manifest.unchanged &= self.sink.capabilities().keeps_history;
        Ok(Stored::new(manifest, cover.stored_at, Cover(cover)))
    }

    async fn uncover_all(&self, covers: Vec<Stored>) -> Result<Vec<Stored>, SinkError> {
        stream::iter(covers).then(|cover| self.uncover(cover)).try_collect().await
    }

    /// The same as `leftoff-content` reads it. What is fetched for it lasts as long as it does.
    async fn chunked(&self, cover: &Stored) -> Result<Stored, SinkError> {
        if !is_encrypted(&cover.manifest) {
            let message =
                "the task's snapshot is not encrypted, and a key is set, so it is refused";
            return Err(SinkError::new(ErrorKind::Key, message));
        }
        let document = Notice::of(&cover.manifest).and_then(|notice| notice.document);
        let document = document.and_then(|text| BASE64_STANDARD.decode(text).ok());
        let (id, document) = cover.manifest.id.as_ref().zip(document).ok_or_else(malformed)?;
        let store = Incoming { from: self.clone(), cover: cover.clone(), blobs: Mutex::default() };
        parse_document(&document_name(id), document.into(), Arc::new(store), None).await
    }

    async fn verify_one(&self, stored: &Stored, transfer: &Transfer) -> Result<Damage, SinkError> {
        let Cover(cover) = stored.locator()?;
        let chunked = self.chunked(cover).await?;
        let damage = leftoff_content::verify(&[chunked], transfer).await.concat();
        if !damage.is_empty() {
            // If it shares blobs, it must stop counting on these.
            self.sink.verify(std::slice::from_ref(cover), transfer).await;
        }
        Ok(damage)
    }
}

#[async_trait]
impl SnapshotSink for Covered {
    fn capabilities(&self) -> Capabilities {
        self.sink.capabilities()
    }

    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        let upload = self.sink.open(task, deadline).await?;
        let mut latest = Vec::new();
        // A new snapshot borrows nothing, so one that is plain or altered does it no harm.
        for cover in upload.latest().to_vec() {
            latest.extend(self.uncover(cover).await);
        }
        let writer = Writer::new(TAG.into()).unpaged();
        let (into, sent) = (self.clone(), BTreeMap::new());
        Ok(Box::new(CoveredUpload { into, upload, latest, writer, sent, deadline }))
    }

    async fn list(&self, task: &Task, by: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.uncover_all(self.sink.list(task, by).await?).await
    }

    async fn catalog(
        &self,
        task: &Task,
        pick: Pick<'_>,
        by: Deadline,
    ) -> Result<Catalog, SinkError> {
        let mut catalog = self.sink.catalog(task, pick, by).await?;
        for cover in std::mem::take(&mut catalog.read) {
            match (cover.manifest.id.clone(), self.uncover(cover).await) {
                (_, Ok(stored)) => catalog.read.push(stored),
                (Some(id), Err(error)) => catalog.unreadable.push((id, error)),
                (None, Err(error)) => return Err(error),
            }
        }
        Ok(catalog)
    }

    async fn latest(&self, task: &Task, by: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.uncover_all(self.sink.latest(task, by).await?).await
    }

    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        by: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        Ok(self.uncover_all(Vec::from_iter(self.sink.get(task, id, by).await?)).await?.pop())
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        match async { self.chunked(&snapshot.locator::<Cover>()?.0).await }.await {
            Ok(chunked) => leftoff_content::fetch(&chunked, names, transfer).await,
            Err(error) => vec![Err(error); names.len()],
        }
    }

    async fn verify(&self, snapshots: &[Stored], transfer: &Transfer) -> Vec<Damage> {
        let mut found = Vec::new();
        for stored in snapshots {
            let damage = self.verify_one(stored, transfer).await;
            found.push(damage.unwrap_or_else(|error| vec![(MANIFEST_NAME.into(), error)]));
        }
        found
    }

    async fn remove(&self, task: &Task, ids: &[SnapshotId], by: Deadline) -> Result<(), SinkError> {
        self.sink.remove(task, ids, by).await
    }

    async fn sweep(
        &self,
        task: &Task,
        assume_removed: Option<&[SnapshotId]>,
        by: Deadline,
    ) -> Result<Swept, SinkError> {
        self.sink.sweep(task, assume_removed, by).await
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The same transfer, uncounted: progress is measured in what the chunks hold.
fn uncounted(transfer: &Transfer) -> Transfer {
    Transfer::new(transfer.deadline, transfer.scratch.clone())
}

/// A cover's blobs, as chunks.
struct Incoming {
    from: Covered,
    cover: Stored,
    blobs: Mutex<HashMap<String, Result<Blob, SinkError>>>,
}

#[async_trait]
impl ChunkStore for Incoming {
    async fn put(&self, _: &Chunk, _: Bytes, _: Deadline) -> Result<(), SinkError> {
        Err(SinkError::unsupported("add to a snapshot"))
    }

    /// In one call, as the sink may keep many in one pack.
    async fn prepare(&self, chunks: Vec<Chunk>, transfer: &Transfer) -> Result<(), SinkError> {
        let mut names: Vec<_> = chunks.iter().map(Chunk::name).collect();
        names.retain(|name| !locked(&self.blobs).contains_key(name));
        names.sort();
        names.dedup();
        if !names.is_empty() {
            let blobs = self.from.sink.fetch(&self.cover, &names, &uncounted(transfer)).await;
            locked(&self.blobs).extend(names.into_iter().zip(blobs));
        }
        Ok(())
    }

    async fn get(&self, chunk: &Chunk, _: Deadline) -> Result<Bytes, SinkError> {
        let blob = locked(&self.blobs).get(&chunk.name()).cloned();
        let blob = blob.ok_or_else(|| SinkError::no_such_blob(&chunk.name()))??;
        if blob.size() > LARGEST_CHUNK as u64 {
            return Err(SinkError::damaged(format!("the chunk {} is too large", chunk.name())));
        }
        blocking(move || blob.read()).await.map_err(SinkError::damaged)
    }

    async fn set_aside(&self, _: &Chunk, _: Bytes, _: Deadline) -> Result<(), SinkError> {
        Ok(())
    }

    fn cipher(&self) -> Option<Arc<dyn Cipher>> {
        Some(self.from.cipher.clone())
    }
}

/// Chunks on their way to being blobs. The sink must know all their sizes and hashes at once.
struct Outgoing {
    cipher: Arc<dyn Cipher>,
    scratch: Scratch,
    blobs: Mutex<Vec<NamedBlob>>,
}

#[async_trait]
impl ChunkStore for Outgoing {
    async fn put(&self, chunk: &Chunk, object: Bytes, _: Deadline) -> Result<(), SinkError> {
        // In a file, since the sink may need memory for packs of its own.
        let mut spool = self.scratch.spool_for(u64::MAX);
        let blob = blocking(move || spool.write_all(&object).and_then(|()| spool.finish())).await;
        let blob = blob.map_err(|error| SinkError::scratch(&error))?;
        let mime_type = "application/octet-stream".into();
        locked(&self.blobs).push(NamedBlob { name: chunk.name(), mime_type, blob });
        Ok(())
    }

    async fn get(&self, chunk: &Chunk, _: Deadline) -> Result<Bytes, SinkError> {
        Err(SinkError::no_such_blob(&chunk.name()))
    }

    async fn set_aside(&self, _: &Chunk, _: Bytes, _: Deadline) -> Result<(), SinkError> {
        Ok(())
    }

    fn cipher(&self) -> Option<Arc<dyn Cipher>> {
        Some(self.cipher.clone())
    }
}

struct CoveredUpload {
    into: Covered,
    upload: Box<dyn Upload>,
    latest: Vec<Stored>,
    writer: Writer,
    sent: BTreeMap<String, BlobInfo>,
    deadline: Deadline,
}

impl CoveredUpload {
    fn outgoing(&self, scratch: Scratch) -> Outgoing {
        Outgoing { cipher: self.into.cipher.clone(), scratch, blobs: Mutex::default() }
    }

    async fn cover(&mut self, manifest: &Manifest) -> Result<Manifest, SinkError> {
        let store = self.outgoing(Scratch::in_memory());
        let sealed = self.writer.seal(&store, manifest, self.deadline).await?;
        let document = Some(BASE64_STANDARD.encode(sealed.document));
        let mut cover = Notice { key: self.into.key_id.clone(), document }.standing_for(manifest);
        let names = sealed.chunks.iter().map(Chunk::name);
        cover.blobs = names.filter_map(|name| self.sent.remove_entry(&name)).collect();
        Ok(cover)
    }
}

#[async_trait]
impl Upload for CoveredUpload {
    fn latest(&self) -> &[Stored] {
        &self.latest
    }

    async fn has_holes(&mut self, snapshot: &SnapshotId) -> bool {
        self.upload.has_holes(snapshot).await
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        let store = self.outgoing(transfer.scratch.clone());
        // Half of the time is left for the sink, or running out of it would cost every blob.
        let sealing = transfer.until(Deadline::after(transfer.deadline.remaining() / 2));
        let mut outcomes = self.writer.put(&store, blobs, &sealing).await;
        let chunks = std::mem::take(&mut *locked(&store.blobs));
        let mut answers = self.upload.put(&chunks, &uncounted(transfer)).await.into_iter();
        let mut failure = None;
        for NamedBlob { name, blob, .. } in chunks {
            match answers.next() {
                Some(PutOutcome::Stored) => _ = self.sent.insert(name, blob.info()),
                other => failure = failure.or(other),
            }
        }
        self.writer.forget(|chunk| !self.sent.contains_key(&chunk.name()));
        let failure = failure.unwrap_or_else(|| PutOutcome::Failed(SinkError::timed_out()));
        for (named, outcome) in blobs.iter().zip(&mut outcomes) {
            if matches!(outcome, PutOutcome::Stored) && !self.writer.holds(&named.blob) {
                *outcome = failure.clone();
            }
        }
        outcomes
    }

    async fn commit(mut self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        match self.cover(manifest).await {
            Ok(cover) => self.upload.commit(&cover).await,
            Err(error) => {
                self.upload.abort().await;
                Err(error)
            }
        }
    }

    async fn abort(self: Box<Self>) {
        self.upload.abort().await;
    }
}
