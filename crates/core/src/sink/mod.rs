mod cipher;
mod config;
#[cfg(feature = "conformance")]
pub mod conformance;
mod error;
mod retry;
mod stored;
pub mod token;
mod viewer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;

pub use cipher::{Cipher, Privacy, Role, SEAL_BYTES};
pub use config::{LocalPath, SinkConfig, Surroundings};
pub use error::{ErrorKind, SinkError};
pub use retry::{Deadline, retry};
pub use stored::{Catalog, Stored};
pub use viewer::{ShownRun, Viewer};

use crate::{Blob, Cancel, Hash, Manifest, NamedBlob, Outcome, Scratch, SnapshotId, Status, Task};

/// Stores snapshots and reads them back.
///
/// # Contract
///
/// - A snapshot exists once [`Upload::commit`] returns, durably, and not before. An upload that
///   is dropped, aborted or killed may leave spare blobs, but never a manifest with holes.
/// - Several machines may write to one task at once, and each snapshot stays whole.
/// - Each request goes through [`retry`], and every call ends by its deadline.
/// - "None" is said only when the store says so. A store that is down is an error.
/// - Blobs stream: memory does not grow with a blob's size, and blocking work stays off the runtime.
/// - Limits on size and count are the sink's own business.
/// - Encryption is not. With a key, a sink is given ciphertext under a task's alias.
/// - [`list`](Self::list) and [`get`](Self::get) give whole manifests. Other calls may give one
///   that [`is_abridged`](Stored::is_abridged).
///
/// Every sink runs the `conformance` suite, which the feature of that name turns on.
///
/// # Example
///
/// A store that lasts as long as the process:
///
/// ```
/// use std::collections::HashMap;
/// use std::sync::{Arc, Mutex};
/// use std::time::Duration;
///
/// use leftoff_core::*;
///
/// type Blobs = HashMap<String, Blob>;
///
/// #[derive(Clone, Default)]
/// struct MemorySink(Arc<Mutex<HashMap<Task, Vec<Stored>>>>);
///
/// struct MemoryUpload {
///     sink: MemorySink,
///     task: Task,
///     latest: Vec<Stored>,
///     blobs: Blobs,
/// }
///
/// #[async_trait]
/// impl SnapshotSink for MemorySink {
///     fn capabilities(&self) -> Capabilities {
///         Capabilities {
///             location: "memory".into(),
///             folder: None,
///             leaves_machine: false,
///             keeps_history: true,
///             can_remove: false,
///             checkpoint_interval: Duration::from_secs(30),
///         }
///     }
///
///     async fn open(&self, task: &Task, by: Deadline) -> Result<Box<dyn Upload>, SinkError> {
///         let (sink, latest) = (self.clone(), self.latest(task, by).await?);
///         Ok(Box::new(MemoryUpload { sink, task: task.clone(), latest, blobs: Blobs::new() }))
///     }
///
///     async fn list(&self, task: &Task, _: Deadline) -> Result<Vec<Stored>, SinkError> {
///         Ok(self.0.lock().unwrap().get(task).cloned().unwrap_or_default())
///     }
///
///     async fn fetch(
///         &self,
///         snapshot: &Stored,
///         names: &[String],
///         _: &Transfer,
///     ) -> Vec<Result<Blob, SinkError>> {
///         let find = |name: &String| {
///             let blob = snapshot.locator::<Blobs>()?.get(name);
///             blob.cloned().ok_or_else(|| SinkError::no_such_blob(name))
///         };
///         names.iter().map(find).collect()
///     }
/// }
///
/// #[async_trait]
/// impl Upload for MemoryUpload {
///     fn latest(&self) -> &[Stored] {
///         &self.latest
///     }
///
///     async fn put(&mut self, blobs: &[NamedBlob], _: &Transfer) -> Vec<PutOutcome> {
///         let mut outcomes = Vec::new();
///         for NamedBlob { name, blob, .. } in blobs.iter().cloned() {
///             outcomes.push(match blocking(move || blob.read()).await {
///                 Ok(bytes) => {
///                     self.blobs.insert(name, Blob::from_bytes(bytes));
///                     PutOutcome::Stored
///                 }
///                 Err(error) => PutOutcome::Unreadable(error.to_string()),
///             });
///         }
///         outcomes
///     }
///
///     async fn commit(self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
///         if let Some(name) = manifest.blobs.keys().find(|name| !self.blobs.contains_key(*name)) {
///             return Err(SinkError::never_stored(name));
///         }
///         let stored = Stored::new(manifest.clone(), None, self.blobs);
///         self.sink.0.lock().unwrap().entry(self.task).or_default().push(stored);
///         Ok(())
///     }
/// }
///
/// # #[cfg(feature = "conformance")]
/// # tokio::runtime::Runtime::new().unwrap().block_on(async {
/// conformance::run(async || MemorySink::default()).await;
/// # });
/// ```
#[async_trait]
pub trait SnapshotSink: Send + Sync {
    /// What this store can do, and where it is.
    fn capabilities(&self) -> Capabilities;

    /// Begins a snapshot that will be committed or given up by `deadline`.
    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError>;

    /// Every snapshot of the task that the store holds, in any order.
    async fn list(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError>;

    /// Like [`list`](Self::list), but reads only the manifests that `pick` asks for, and one that
    /// cannot be read costs no other.
    async fn catalog(
        &self,
        task: &Task,
        pick: Pick<'_>,
        deadline: Deadline,
    ) -> Result<Catalog, SinkError> {
        let mut catalog = Catalog::default();
        for stored in self.list(task, deadline).await? {
            match &stored.manifest.id {
                Some(id) if !pick(id) => catalog.passed_over.push(id.clone()),
                _ => catalog.read.push(stored),
            }
        }
        Ok(catalog)
    }

    /// The candidates for a restore: at least every snapshot that no other
    /// [`replaces`](Manifest::replaces), except a degraded one that another supersedes. More do no
    /// harm, as [`heads`](crate::heads) picks among them.
    async fn latest(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.list(task, deadline).await
    }

    /// One snapshot, if the store holds it.
    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        deadline: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        let all = self.list(task, deadline).await?;
        Ok(all.into_iter().find(|stored| stored.manifest.id.as_ref() == Some(id)))
    }

    /// Reads blobs concurrently into `transfer.scratch`, and gives a result for each name, in
    /// order. One failure costs no other blob. The caller checks them against the manifest.
    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>>;

    /// Checks the blobs of one task's snapshots against their hashes, and gives each snapshot's
    /// damage, in order. A store that shares content makes sure that no later upload counts on
    /// what was found damaged.
    async fn verify(&self, snapshots: &[Stored], transfer: &Transfer) -> Vec<Damage> {
        let mut found = Vec::new();
        for stored in snapshots {
            let names = stored.manifest.blob_names();
            let mut blobs = self.fetch(stored, &names, transfer).await.into_iter();
            let check = |name: String| {
                let blob = blobs.next().unwrap_or_else(|| Err(SinkError::no_such_blob(&name)));
                let error = match (blob, stored.manifest.blobs.get(&name)) {
                    (Err(error), _) => error,
                    (Ok(blob), Some(info)) if blob.info() != *info => {
                        SinkError::damaged(crate::ChangedWhileRead)
                    }
                    (Ok(_), _) => return None,
                };
                Some((name, error))
            };
            found.push(names.into_iter().filter_map(check).collect());
        }
        found
    }

    /// The tasks that have snapshots.
    async fn tasks(&self, _deadline: Deadline) -> Result<Vec<Task>, SinkError> {
        Err(SinkError::unsupported("list its tasks"))
    }

    /// Like [`tasks`](Self::tasks), but it may name some that have no snapshot, if that is quicker.
    async fn task_names(&self, deadline: Deadline) -> Result<Vec<Task>, SinkError> {
        self.tasks(deadline).await
    }

    /// Removes manifests. Their blobs stay until a [`sweep`](Self::sweep).
    async fn remove(
        &self,
        _task: &Task,
        _ids: &[SnapshotId],
        _deadline: Deadline,
    ) -> Result<(), SinkError> {
        Err(SinkError::unsupported("remove snapshots"))
    }

    /// Frees the content that no manifest needs, and never any that an open upload may be
    /// counting on. With `assume_removed` it frees nothing, and says what a sweep would free if
    /// those snapshots were gone.
    async fn sweep(
        &self,
        _task: &Task,
        _assume_removed: Option<&[SnapshotId]>,
        _deadline: Deadline,
    ) -> Result<Swept, SinkError> {
        Err(SinkError::unsupported("free space"))
    }

    /// The store's own way of showing runs, if it has one.
    fn viewer(&self) -> Option<&dyn Viewer> {
        None
    }

    /// How it stands to encryption.
    fn privacy(&self) -> Privacy {
        Privacy::default()
    }

    /// For a sink that is built on `leftoff-content`: the same store, whose `ChunkStore` has this
    /// cipher. That spares a copy of all content, which any other sink is given encrypted.
    fn through(&self, _cipher: Arc<dyn Cipher>) -> Option<Box<dyn SnapshotSink>> {
        None
    }
}

/// A snapshot on its way into a store.
#[async_trait]
pub trait Upload: Send {
    /// What [`SnapshotSink::latest`] gave when this upload was opened.
    fn latest(&self) -> &[Stored];

    /// Whether the store is known to have lost content of this one of [`latest`](Self::latest).
    async fn has_holes(&mut self, _snapshot: &SnapshotId) -> bool {
        false
    }

    /// Stores blobs concurrently, and gives an outcome for each, in order. One failure costs no
    /// other blob. It may be called again, and a later blob replaces an earlier one of its name.
    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome>;

    /// Stores the manifest, last. Its `blobs` are those that were [`PutOutcome::Stored`].
    async fn commit(self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError>;

    /// Gives up tidily. Dropping is safe too, but may delay a sweep.
    async fn abort(self: Box<Self>) {}
}

/// Says which snapshots a [`Catalog`] is to read.
pub type Pick<'a> = &'a (dyn Fn(&SnapshotId) -> bool + Sync);

/// The names of a snapshot's blobs that are missing or damaged, each with the cause.
pub type Damage = Vec<(String, SinkError)>;

/// What became of one blob.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum PutOutcome {
    /// The store holds it.
    Stored,
    /// Not sent, because of the store's limit that is named here.
    Skipped(String),
    /// The store did not take it.
    Failed(SinkError),
    /// Reading the blob failed, as when its file changed. The store is not at fault.
    Unreadable(String),
}

impl PutOutcome {
    /// What the manifest says of a blob that was not stored.
    pub fn failure(self) -> Option<Outcome> {
        Some(match self {
            Self::Stored => return None,
            Self::Skipped(limit) => Outcome::not_stored(Status::Skipped, limit),
            Self::Failed(error) => Outcome::not_stored(Status::Failed, error),
            Self::Unreadable(cause) => Outcome::not_stored(Status::ReadFailed, cause),
        })
    }
}

/// What a store can do, and where it is.
#[derive(Clone, Debug)]
pub struct Capabilities {
    /// Where it is, for people. It holds no secret.
    pub location: String,
    /// Its folder, if it is one on this machine. Such a folder is never captured.
    pub folder: Option<PathBuf>,
    /// If so, credentials are withheld from it.
    pub leaves_machine: bool,
    /// Whether it holds more than the newest snapshot.
    pub keeps_history: bool,
    /// Whether `tasks`, `remove` and `sweep` work.
    pub can_remove: bool,
    /// How often to checkpoint, unless the user says.
    pub checkpoint_interval: Duration,
}

/// What a transfer of blobs may use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transfer {
    /// What is not done by then has failed.
    pub deadline: Deadline,
    /// Room for content.
    pub scratch: Scratch,
    /// The bytes of blob content dealt with so far, for a progress bar.
    pub done: Arc<AtomicU64>,
    /// If set, a fetch may give the blob of a file or a patch as [`Blob::deferred`], to be read
    /// until this is cancelled.
    pub defer_until: Option<Cancel>,
    /// By a blob's hash, a file that may hold much of it. A fetch may take from there whatever it
    /// has checked. The file may be missing, and may change.
    pub older: Arc<HashMap<Hash, PathBuf>>,
}

impl Transfer {
    /// A transfer that nobody watches.
    pub fn new(deadline: Deadline, scratch: Scratch) -> Self {
        Self { deadline, scratch, done: Arc::default(), defer_until: None, older: Arc::default() }
    }

    /// The same transfer with another deadline.
    #[must_use]
    pub fn until(&self, deadline: Deadline) -> Self {
        Self { deadline, ..self.clone() }
    }

    /// Counts more bytes as dealt with.
    pub fn advance(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Runs work that blocks on a thread where it may. It cannot be stopped, so keep it short.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// What a sweep freed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Swept {
    /// The objects removed.
    pub objects: u64,
    /// Their size.
    pub bytes: u64,
    /// An upload was open, so content was left for a later sweep.
    pub deferred: bool,
}

impl Swept {
    /// Nothing was freed, as an upload was open.
    pub const DEFERRED: Self = Self { objects: 0, bytes: 0, deferred: true };

    /// So many objects, of so many bytes in all.
    pub fn freed(objects: u64, bytes: u64) -> Self {
        Self { objects, bytes, deferred: false }
    }
}
