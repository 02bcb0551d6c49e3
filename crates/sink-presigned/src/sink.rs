use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use leftoff_content::{READS_AT_ONCE, document_id, document_name, unabridge};
use leftoff_core::{
    Blob, Capabilities, Catalog, Cipher, Damage, Deadline, Pick, SinkError, SnapshotId,
    SnapshotSink, Stored, Task, Transfer, Upload, async_trait,
};

use crate::http::Http;
use crate::objects::Objects;
use crate::upload::PresignedUpload;
use crate::{Issuer, Limits, Listed};

/// Keeps snapshots as chunks, through the URLs of any [`Issuer`].
#[derive(Clone)]
pub struct PresignedSink {
    issuer: Arc<dyn Issuer>,
    http: Http,
    location: String,
    /// When each snapshot that a listing showed was stored. It spares `get` another listing.
    seen: Arc<Mutex<Seen>>,
    cipher: Option<Arc<dyn Cipher>>,
}

type Seen = HashMap<(Task, SnapshotId), Option<Timestamp>>;

impl PresignedSink {
    /// A sink over `issuer`, which people know as `location`.
    pub fn new(issuer: impl Issuer + 'static, location: String) -> Self {
        Self {
            issuer: Arc::new(issuer),
            http: Http::default(),
            location,
            seen: Arc::default(),
            cipher: None,
        }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn objects(&self, task: &Task) -> Objects {
        Objects {
            issuer: self.issuer.clone(),
            http: self.http.clone(),
            task: task.clone(),
            upload: SnapshotId::first().to_string(),
            limits: Limits::default(),
            cipher: self.cipher.clone(),
        }
    }
}

#[async_trait]
impl SnapshotSink for PresignedSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            location: self.location.clone(),
            folder: None,
            leaves_machine: true,
            keeps_history: true,
            can_remove: false,
            checkpoint_interval: Duration::from_secs(60),
        }
    }

    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        Ok(Box::new(PresignedUpload::open(self.objects(task), deadline).await?))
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
        let documents = self.issuer.list(task, true, by).await?.documents.into_iter();
        let listed: &BTreeMap<_, _> =
            &documents.filter_map(|listed| Some((document_id(&listed.name)?, listed))).collect();
        self.seen()
            .extend(listed.iter().map(|(id, it)| ((task.clone(), id.clone()), it.stored_at)));
        let objects = &self.objects(task);
        let read = |id| async move { objects.read(listed[&id].clone(), by).await.map(Some) };
        Ok(leftoff_content::catalog(listed.keys().cloned(), pick, READS_AT_ONCE, read).await)
    }

    async fn latest(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        let heads = self.objects(task).heads(deadline).await?.0;
        let entry =
            |head: &Stored| Some(((task.clone(), head.manifest.id.clone()?), head.stored_at));
        self.seen().extend(heads.iter().filter_map(entry));
        Ok(heads)
    }

    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        by: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        let known = self.seen().get(&(task.clone(), id.clone())).copied();
        let stored = if let Some(stored_at) = known {
            let (objects, name) = (self.objects(task), document_name(id));
            let url = objects.url(name.clone(), by).await?;
            let stored = objects.read(Listed { name, url, stored_at }, by).await;
            stored.map(Some).or_else(SinkError::none_if_not_found)?
        } else {
            self.catalog(task, &|other| other == id, by).await?.all()?.pop()
        };
        Ok(unabridge(stored, by).await?.pop())
    }

    fn through(&self, cipher: Arc<dyn Cipher>) -> Option<Box<dyn SnapshotSink>> {
        Some(Box::new(Self { cipher: Some(cipher), ..self.clone() }))
    }

    async fn verify(&self, snapshots: &[Stored], transfer: &Transfer) -> Vec<Damage> {
        leftoff_content::verify(snapshots, transfer).await
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        leftoff_content::fetch(snapshot, names, transfer).await
    }
}
