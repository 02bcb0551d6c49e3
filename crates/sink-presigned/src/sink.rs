use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use leftoff_content::unabridge;
use leftoff_core::{
    Blob, Capabilities, Catalog, Damage, Deadline, Pick, SinkError, SnapshotId, SnapshotSink,
    Stored, Task, Transfer, Upload, async_trait,
};

use crate::http::Http;
use crate::objects::Objects;
use crate::upload::PresignedUpload;
use crate::{Issuer, Listed};

/// How many of a history's documents are read at once, as each costs a round trip.
const READS_AT_ONCE: usize = 128;

pub(crate) fn document_name(id: &SnapshotId) -> String {
    format!("{id}.json")
}

/// Keeps snapshots as chunks, through the URLs of any [`Issuer`].
pub struct PresignedSink {
    issuer: Arc<dyn Issuer>,
    http: Http,
    location: String,
    /// When each snapshot that a listing showed was stored. It spares `get` another listing.
    committed: Mutex<Committed>,
}

type Committed = HashMap<(Task, SnapshotId), Option<Timestamp>>;

impl PresignedSink {
    /// A sink over `issuer`, which people know as `location`.
    pub fn new(issuer: impl Issuer + 'static, location: String) -> Self {
        Self {
            issuer: Arc::new(issuer),
            http: Http::default(),
            location,
            committed: Mutex::default(),
        }
    }

    fn committed(&self) -> MutexGuard<'_, Committed> {
        self.committed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn objects(&self, task: &Task) -> Objects {
        let upload = SnapshotId::first().to_string();
        Objects { issuer: self.issuer.clone(), http: self.http.clone(), task: task.clone(), upload }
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
        let (objects, mut catalog, mut reads) =
            (&self.objects(task), Catalog::default(), Vec::new());
        for listed in self.issuer.list(task, true, by).await?.documents {
            let Ok(id) = listed.name.trim_end_matches(".json").parse::<SnapshotId>() else {
                continue;
            };
            self.committed().insert((task.clone(), id.clone()), listed.stored_at);
            if pick(&id) {
                reads.push(async move { (objects.read(listed, by).await, id) });
            } else {
                catalog.passed_over.push(id);
            }
        }
        let reads = stream::iter(reads).buffer_unordered(READS_AT_ONCE);
        for (stored, id) in reads.collect::<Vec<_>>().await {
            match stored {
                Ok(stored) => catalog.read.push(stored),
                Err(error) => catalog.unreadable.push((id, error)),
            }
        }
        Ok(catalog)
    }

    async fn latest(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        let heads = self.objects(task).heads(deadline).await?.0;
        let entry =
            |head: &Stored| Some(((task.clone(), head.manifest.id.clone()?), head.stored_at));
        self.committed().extend(heads.iter().filter_map(entry));
        Ok(heads)
    }

    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        by: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        let known = self.committed().get(&(task.clone(), id.clone())).copied();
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
