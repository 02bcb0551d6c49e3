use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use leftoff_content::unabridge;
use leftoff_core::{
    Blob, Capabilities, Catalog, Cipher, Damage, Deadline, Pick, SinkError, SnapshotId,
    SnapshotSink, Stored, Swept, Task, Transfer, Upload, async_trait,
};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;

use crate::objects::{self, AT_ONCE, Backend, HEADS, Objects, SNAPSHOTS, TASKS};
use crate::upload::LeasedUpload;
use crate::{catalog, upkeep};

/// Keeps snapshots in an object store.
#[derive(Clone, Debug)]
pub struct ObjectStoreSink {
    backend: Backend,
    location: String,
}

impl ObjectStoreSink {
    /// A sink over `store`, which people know as `location`. The store's writes must be atomic
    /// and durable, its listings up to date, and its own retries turned off.
    pub fn new(store: Arc<dyn ObjectStore>, location: impl Into<String>) -> Self {
        Self { backend: Backend { store, unsynced: None, cipher: None }, location: location.into() }
    }

    /// A sink over a folder that exists. A snapshot is on disk before its commit returns.
    pub fn in_folder(path: &std::path::Path) -> object_store::Result<Self> {
        let unsynced = LocalFileSystem::new_with_prefix(path)?;
        let store = Arc::new(unsynced.clone().with_fsync(true));
        let backend = Backend { store, unsynced: Some(Arc::new(unsynced)), cipher: None };
        Ok(Self { backend, location: path.display().to_string() })
    }

    /// The same store, with all that it holds sealed by this cipher, if there is one.
    #[must_use]
    pub fn with_cipher(mut self, cipher: Option<Arc<dyn Cipher>>) -> Self {
        self.backend.cipher = cipher;
        self
    }

    fn objects(&self, task: &Task, deadline: Deadline) -> Objects {
        Objects::new(self.backend.clone(), task, deadline)
    }

    async fn has_snapshots(&self, task: &Task, deadline: Deadline) -> Result<bool, SinkError> {
        let objects = self.objects(task, deadline);
        Ok(!catalog::ids(&objects, HEADS).await?.is_empty()
            || !catalog::ids(&objects, SNAPSHOTS).await?.is_empty())
    }
}

#[async_trait]
impl SnapshotSink for ObjectStoreSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            location: self.location.clone(),
            folder: None,
            leaves_machine: true,
            keeps_history: true,
            can_remove: true,
            checkpoint_interval: Duration::from_secs(60),
        }
    }

    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        Ok(Box::new(LeasedUpload::open(self.objects(task, deadline)).await?))
    }

    async fn list(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        unabridge(self.catalog(task, &|_| true, deadline).await?.all()?, deadline).await
    }

    async fn catalog(
        &self,
        task: &Task,
        pick: Pick<'_>,
        by: Deadline,
    ) -> Result<Catalog, SinkError> {
        let objects = &self.objects(task, by);
        let read = |id| async move { catalog::read(objects, &id).await };
        let ids = catalog::all_ids(objects).await?;
        Ok(leftoff_content::catalog(ids, pick, objects.reads_at_once(), read).await)
    }

    async fn latest(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        let objects = self.objects(task, deadline);
        catalog::heads(&objects, catalog::ids(&objects, HEADS).await?).await
    }

    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        deadline: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        let stored = catalog::read(&self.objects(task, deadline), id).await?;
        Ok(unabridge(stored, deadline).await?.pop())
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        leftoff_content::fetch(snapshot, names, transfer).await
    }

    async fn verify(&self, snapshots: &[Stored], transfer: &Transfer) -> Vec<Damage> {
        leftoff_content::verify(snapshots, transfer).await
    }

    fn through(&self, cipher: Arc<dyn Cipher>) -> Option<Box<dyn SnapshotSink>> {
        Some(Box::new(self.clone().with_cipher(Some(cipher))))
    }

    async fn task_names(&self, deadline: Deadline) -> Result<Vec<Task>, SinkError> {
        let folders =
            objects::list(&*self.backend.store, &TASKS.into(), deadline).await?.common_prefixes;
        Ok(folders.iter().filter_map(|folder| Task::from_key(folder.filename()?)).collect())
    }

    async fn tasks(&self, deadline: Deadline) -> Result<Vec<Task>, SinkError> {
        let used = stream::iter(self.task_names(deadline).await?).map(|task| async move {
            Ok::<_, SinkError>(self.has_snapshots(&task, deadline).await?.then_some(task))
        });
        Ok(used.buffered(AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    async fn remove(
        &self,
        task: &Task,
        ids: &[SnapshotId],
        deadline: Deadline,
    ) -> Result<(), SinkError> {
        upkeep::remove(&self.objects(task, deadline), ids).await
    }

    async fn sweep(
        &self,
        task: &Task,
        assume_removed: Option<&[SnapshotId]>,
        deadline: Deadline,
    ) -> Result<Swept, SinkError> {
        upkeep::sweep(&self.objects(task, deadline), assume_removed).await
    }
}
