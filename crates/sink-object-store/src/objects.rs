//! Single requests on one task's objects, each under the retry policy.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use leftoff_content::{Chunk, ChunkStore, LARGEST_CHUNK, LendingStore, READS_AT_ONCE};
use leftoff_core::{Cipher, Deadline, ErrorKind, SinkError, Task, async_trait, retry};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use crate::error::classify;

pub(crate) const TASKS: &str = "tasks";
pub(crate) const CHUNKS: &str = "chunks";
pub(crate) const HEADS: &str = "heads";
pub(crate) const SNAPSHOTS: &str = "snapshots";
pub(crate) const WRITERS: &str = "writers";

/// How many small requests are made at once.
pub(crate) const AT_ONCE: usize = 32;

/// The folders that hold a task's objects, relative to the store, for stores that have folders.
pub fn task_folders(task: &Task) -> [String; 4] {
    [CHUNKS, HEADS, SNAPSHOTS, WRITERS].map(|folder| format!("{TASKS}/{}/{folder}", task.key()))
}

/// What the store says of an object.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) size: u64,
    pub(crate) modified: Timestamp,
}

impl From<&ObjectMeta> for Entry {
    fn from(meta: &ObjectMeta) -> Self {
        let modified = Timestamp::from_microsecond(meta.last_modified.timestamp_micros());
        Self {
            name: meta.location.filename().unwrap_or_default().to_owned(),
            size: meta.size,
            modified: modified.unwrap_or_default(),
        }
    }
}

pub(crate) async fn list(
    store: &dyn ObjectStore,
    folder: &Path,
    deadline: Deadline,
) -> Result<ListResult, SinkError> {
    retry(deadline, || async { store.list_with_delimiter(Some(folder)).await.map_err(classify) })
        .await
}

/// Where objects go.
#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) store: Arc<dyn ObjectStore>,
    /// For a store on a disk: the same objects, with writes that are not synced.
    pub(crate) unsynced: Option<Arc<dyn ObjectStore>>,
    pub(crate) cipher: Option<Arc<dyn Cipher>>,
}

impl std::fmt::Debug for Backend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.store)
    }
}

/// One task's objects. Keys are relative to the task's folder.
#[derive(Clone)]
pub(crate) struct Objects {
    backend: Backend,
    root: String,
    pub(crate) deadline: Deadline,
}

impl Objects {
    pub(crate) fn new(backend: Backend, task: &Task, deadline: Deadline) -> Self {
        Self { backend, root: format!("{TASKS}/{}", task.key()), deadline }
    }

    pub(crate) fn until(&self, deadline: Deadline) -> Self {
        Self { deadline, ..self.clone() }
    }

    pub(crate) fn path(&self, key: &str) -> Path {
        format!("{}/{key}", self.root).into()
    }

    pub(crate) fn reads_at_once(&self) -> usize {
        if self.backend.unsynced.is_some() { AT_ONCE } else { READS_AT_ONCE }
    }

    /// The same, for what need not outlast a power cut.
    pub(crate) fn unsynced(&self) -> Self {
        let mut objects = self.clone();
        objects.backend.store = self.backend.unsynced.clone().unwrap_or(objects.backend.store);
        objects
    }

    pub(crate) async fn put(&self, key: &str, bytes: Bytes) -> Result<(), SinkError> {
        let path = self.path(key);
        let put = || async {
            self.backend.store.put(&path, bytes.clone().into()).await.map_err(classify)
        };
        retry(self.deadline, put).await.map(drop)
    }

    /// The object, if there is one. One over `limit` counts as damaged.
    pub(crate) async fn get(
        &self,
        key: &str,
        limit: usize,
    ) -> Result<Option<(Entry, Bytes)>, SinkError> {
        let path = self.path(key);
        let get = || async {
            let object = self.backend.store.get(&path).await.map_err(classify)?;
            if object.meta.size > limit as u64 {
                let message = format!("{path} is over the limit of {limit} bytes");
                return Err(SinkError::damaged(message));
            }
            Ok((Entry::from(&object.meta), object.bytes().await.map_err(classify)?))
        };
        retry(self.deadline, get).await.map(Some).or_else(SinkError::none_if_not_found)
    }

    pub(crate) async fn stat(&self, key: &str) -> Result<Option<Entry>, SinkError> {
        let path = self.path(key);
        let head = || async { self.backend.store.head(&path).await.map_err(classify) };
        let meta = retry(self.deadline, head).await;
        meta.map(|meta| Some(Entry::from(&meta))).or_else(SinkError::none_if_not_found)
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<Entry>, SinkError> {
        let listing = list(&*self.backend.store, &self.path(folder), self.deadline).await?;
        Ok(listing.objects.iter().map(Entry::from).collect())
    }

    /// It is no error if there is no such object.
    pub(crate) async fn delete(&self, key: &str) -> Result<(), SinkError> {
        let path = self.path(key);
        let delete = || async { self.backend.store.delete(&path).await.map_err(classify) };
        retry(self.deadline, delete).await.map(Some).or_else(SinkError::none_if_not_found).map(drop)
    }

    pub(crate) async fn delete_all(&self, keys: Vec<String>) -> Result<(), SinkError> {
        let deletions = stream::iter(keys).map(|key| async move { self.delete(&key).await });
        deletions.buffer_unordered(AT_ONCE).try_collect().await
    }
}

pub(crate) fn key(folder: &str, name: &str) -> String {
    format!("{folder}/{name}")
}

#[async_trait]
impl ChunkStore for Objects {
    async fn put(&self, chunk: &Chunk, encoded: Bytes, by: Deadline) -> Result<(), SinkError> {
        self.until(by).put(&key(CHUNKS, &chunk.name()), encoded).await
    }

    async fn get(&self, chunk: &Chunk, by: Deadline) -> Result<Bytes, SinkError> {
        let found = self.until(by).get(&key(CHUNKS, &chunk.name()), LARGEST_CHUNK).await?;
        Ok(found.ok_or_else(|| SinkError::new(ErrorKind::NotFound, "no such chunk"))?.1)
    }

    async fn set_aside(&self, chunk: &Chunk, found: Bytes, by: Deadline) -> Result<(), SinkError> {
        let objects = self.until(by);
        objects.put(&key(CHUNKS, &chunk.damaged_name()), found).await?;
        objects.delete(&key(CHUNKS, &chunk.name())).await
    }

    fn cipher(&self) -> Option<Arc<dyn Cipher>> {
        self.backend.cipher.clone()
    }
}

#[async_trait]
impl LendingStore for Objects {
    async fn has(&self, chunks: Vec<Chunk>, by: Deadline) -> HashMap<Chunk, bool> {
        let objects = &self.until(by);
        let entries = if chunks.len() <= AT_ONCE {
            let stat = |name: String| async move { objects.stat(&key(CHUNKS, &name)).await };
            let found = try_join_all(chunks.iter().map(Chunk::name).map(stat)).await;
            found.map(|found| found.into_iter().flatten().collect())
        } else {
            objects.list(CHUNKS).await
        };
        let Ok(entries) = entries else { return HashMap::new() };
        let sizes: HashMap<_, _> = entries.into_iter().map(|it| (it.name, it.size)).collect();
        let is_there =
            |chunk: &Chunk| sizes.get(&chunk.name()) == Some(&(chunk.encoded_size as u64));
        chunks.iter().map(|chunk| (chunk.clone(), is_there(chunk))).collect()
    }
}
