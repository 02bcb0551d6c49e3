use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use leftoff_content::unabridge;
use leftoff_core::{
    Blob, Capabilities, Catalog, Cipher, Damage, Deadline, ErrorKind, Pick, SinkError, SnapshotId,
    SnapshotSink, Stored, Surroundings, Swept, Task, Transfer, Upload, async_trait,
};

use crate::access::Access;
use crate::listing::{HEADS, ROOT, SNAPSHOTS};
use crate::remote::Remote;
use crate::shelf::Shelf;
use crate::upkeep;
use crate::upload::GitUpload;

/// Keeps snapshots in a git remote. It stores nothing until `leftoff_encryption::protect` has
/// given it a key.
pub struct GitSink {
    remote: Arc<Remote>,
    cipher: Option<Arc<dyn Cipher>>,
}

impl GitSink {
    /// A sink for a URL, or for the remote of that name. This reads git's settings, and makes no
    /// request.
    pub fn new(remote: &str, surroundings: Surroundings) -> Result<Self, SinkError> {
        Ok(Self { remote: Arc::new(Remote::new(Access::new(remote, surroundings)?)), cipher: None })
    }

    fn check_key(&self) -> Result<(), SinkError> {
        let message = "a git store needs a key, as all who can read the repository can read it";
        self.cipher.as_ref().map(drop).ok_or_else(|| SinkError::new(ErrorKind::Key, message))
    }

    async fn shelf(&self, task: &Task, by: Deadline) -> Result<Arc<Shelf>, SinkError> {
        Shelf::list(self.remote.clone(), task, self.cipher.clone(), by).await
    }
}

#[async_trait]
impl SnapshotSink for GitSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            location: self.remote.access.location(),
            folder: None,
            leaves_machine: true,
            keeps_history: true,
            can_remove: true,
            checkpoint_interval: Duration::from_secs(2 * 60),
        }
    }

    fn through(&self, cipher: Arc<dyn Cipher>) -> Option<Box<dyn SnapshotSink>> {
        Some(Box::new(Self { remote: self.remote.clone(), cipher: Some(cipher) }))
    }

    async fn open(&self, task: &Task, by: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        self.check_key()?;
        Ok(Box::new(GitUpload::open(self.shelf(task, by).await?, by).await?))
    }

    async fn list(&self, task: &Task, by: Deadline) -> Result<Vec<Stored>, SinkError> {
        unabridge(self.catalog(task, &|_| true, by).await?.all()?, by).await
    }

    async fn catalog(
        &self,
        task: &Task,
        pick: Pick<'_>,
        by: Deadline,
    ) -> Result<Catalog, SinkError> {
        let shelf = self.shelf(task, by).await?;
        let listed = shelf.listing().all_documents();
        let (picked, rest): (BTreeMap<_, _>, _) = listed.into_iter().partition(|(id, _)| pick(id));
        let mut catalog = shelf.documents(picked, by).await?;
        catalog.passed_over = rest.into_keys().collect();
        Ok(catalog)
    }

    async fn latest(&self, task: &Task, by: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.check_key()?;
        self.shelf(task, by).await?.heads(by).await
    }

    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        by: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        Ok(unabridge(self.catalog(task, &|other| other == id, by).await?.all()?, by).await?.pop())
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

    async fn tasks(&self, by: Deadline) -> Result<Vec<Task>, SinkError> {
        let listing = self.remote.list(ROOT, by).await?;
        let names = listing.0.keys().filter_map(|name| name.split_once('/'));
        let used = names.filter(|(_, rest)| rest.starts_with(SNAPSHOTS) || rest.starts_with(HEADS));
        let keys: BTreeSet<_> = used.map(|(key, _)| key).collect();
        Ok(keys.into_iter().filter_map(Task::from_key).collect())
    }

    async fn remove(&self, task: &Task, ids: &[SnapshotId], by: Deadline) -> Result<(), SinkError> {
        upkeep::remove(&self.shelf(task, by).await?, ids, by).await
    }

    async fn sweep(
        &self,
        task: &Task,
        assume_removed: Option<&[SnapshotId]>,
        by: Deadline,
    ) -> Result<Swept, SinkError> {
        upkeep::sweep(&self.shelf(task, by).await?, assume_removed, by).await
    }
}
