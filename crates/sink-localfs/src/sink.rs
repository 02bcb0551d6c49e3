use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use leftoff_core::{
    Blob, Capabilities, Catalog, Cipher, Damage, Deadline, MANIFEST_NAME, Pick, SinkError,
    SnapshotId, SnapshotSink, Stored, Swept, Task, Transfer, Upload, async_trait, blocking,
};
use leftoff_sink_object_store::object_store::memory::InMemory;
use leftoff_sink_object_store::{ObjectStoreSink, task_folders};

use crate::{folders, mount};

/// Keeps snapshots in a folder.
#[derive(Clone)]
pub struct LocalFsSink {
    path: PathBuf,
    /// Asking a server is slow, so a yes is kept. A no is not, as a mount may come later.
    seen_remote: OnceLock<()>,
    cipher: Option<Arc<dyn Cipher>>,
}

impl std::fmt::Debug for LocalFsSink {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("LocalFsSink").field(&self.path).finish()
    }
}

impl LocalFsSink {
    /// A store in `path`. Nothing is created or read yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self {
            path: std::path::absolute(&path).unwrap_or(path),
            seen_remote: OnceLock::new(),
            cipher: None,
        }
    }

    fn is_remote(&self) -> bool {
        if self.seen_remote.get().is_none() && mount::is_remote(&self.path) {
            let _ = self.seen_remote.set(());
        }
        self.seen_remote.get().is_some()
    }

    fn folders(&self, task: &Task) -> [PathBuf; 4] {
        task_folders(task).map(|folder| self.path.join(folder))
    }

    fn unusable(&self, cause: impl Display) -> SinkError {
        SinkError::permanent(format!("cannot use the store {}: {cause}", self.path.display()))
    }

    /// Runs file system calls, which may hang on a network mount.
    async fn on_disk<T: Send + 'static>(
        &self,
        deadline: Deadline,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Result<T, SinkError> {
        deadline.bound(async { blocking(work).await.map_err(|error| self.unusable(error)) }).await
    }

    /// The layout over the folder. A folder that does not exist reads as an empty store.
    async fn layout(&self, deadline: Deadline) -> Result<ObjectStoreSink, SinkError> {
        let (path, cipher) = (self.path.clone(), self.cipher.clone());
        self.on_disk(deadline, move || {
            // Unlike the bare path, this fails if the store is a file.
            if !path.join(".").try_exists()? {
                let location = path.display().to_string();
                return Ok(ObjectStoreSink::new(Arc::new(InMemory::new()), location));
            }
            Ok(ObjectStoreSink::in_folder(&path)?.with_cipher(cipher))
        })
        .await
    }
}

#[async_trait]
impl SnapshotSink for LocalFsSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            location: self.path.display().to_string(),
            folder: Some(self.path.clone()),
            leaves_machine: self.is_remote(),
            keeps_history: true,
            can_remove: true,
            checkpoint_interval: Duration::from_secs(30),
        }
    }

    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        let (folders, path) = (self.folders(task), self.path.clone());
        let layout = self.on_disk(deadline, move || {
            folders::create(&folders)?;
            Ok(ObjectStoreSink::in_folder(&path)?)
        });
        layout.await?.with_cipher(self.cipher.clone()).open(task, deadline).await
    }

    async fn list(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.layout(deadline).await?.list(task, deadline).await
    }

    async fn catalog(
        &self,
        task: &Task,
        pick: Pick<'_>,
        by: Deadline,
    ) -> Result<Catalog, SinkError> {
        self.layout(by).await?.catalog(task, pick, by).await
    }

    async fn latest(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.layout(deadline).await?.latest(task, deadline).await
    }

    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        deadline: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        self.layout(deadline).await?.get(task, id, deadline).await
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        match self.layout(transfer.deadline).await {
            Ok(layout) => layout.fetch(snapshot, names, transfer).await,
            Err(error) => vec![Err(error); names.len()],
        }
    }

    async fn verify(&self, snapshots: &[Stored], transfer: &Transfer) -> Vec<Damage> {
        match self.layout(transfer.deadline).await {
            Ok(layout) => layout.verify(snapshots, transfer).await,
            Err(error) => vec![vec![(MANIFEST_NAME.into(), error)]; snapshots.len()],
        }
    }

    fn through(&self, cipher: Arc<dyn Cipher>) -> Option<Box<dyn SnapshotSink>> {
        Some(Box::new(Self { cipher: Some(cipher), ..self.clone() }))
    }

    async fn task_names(&self, deadline: Deadline) -> Result<Vec<Task>, SinkError> {
        self.layout(deadline).await?.task_names(deadline).await
    }

    async fn tasks(&self, deadline: Deadline) -> Result<Vec<Task>, SinkError> {
        self.layout(deadline).await?.tasks(deadline).await
    }

    async fn remove(
        &self,
        task: &Task,
        ids: &[SnapshotId],
        deadline: Deadline,
    ) -> Result<(), SinkError> {
        self.layout(deadline).await?.remove(task, ids, deadline).await?;
        // Or a power cut could bring back a manifest whose chunks a sweep has taken.
        let folders = self.folders(task);
        self.on_disk(deadline, move || folders::sync(&folders)).await
    }

    async fn sweep(
        &self,
        task: &Task,
        assume_removed: Option<&[SnapshotId]>,
        deadline: Deadline,
    ) -> Result<Swept, SinkError> {
        // Listed first: if the sweep then finds no lease, their writers are gone.
        let folders = self.folders(task);
        let staged = self.on_disk(deadline, move || Ok(folders::staged(&folders))).await?;
        let mut swept = self.layout(deadline).await?.sweep(task, assume_removed, deadline).await?;
        if swept.deferred {
            return Ok(swept);
        }
        let dry_run = assume_removed.is_some();
        self.on_disk(deadline, move || {
            for file in staged {
                if dry_run || std::fs::remove_file(file.path).is_ok() {
                    swept.objects += 1;
                    swept.bytes += file.size;
                }
            }
            Ok(swept)
        })
        .await
    }
}
