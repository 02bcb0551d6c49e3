use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use leftoff_content::{Chunk, ChunkStore, Envelope, Index, LARGEST_CHUNK, Writer};
use leftoff_core::{
    Blob, Capabilities, Catalog, Damage, Deadline, Manifest, NamedBlob, Pick, PutOutcome,
    SinkError, SnapshotId, SnapshotSink, Stored, Task, Transfer, Upload, async_trait, blocking,
};

use crate::http::Http;
use crate::{Commit, Issuer, Limits, Listed, Wanted};

/// All writers name a chunk alike, which is what lets an issuer say that it has one.
const TAG: &str = "z";
const AT_ONCE: usize = 16;
const USUAL_BATCH: usize = 500;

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
    pub fn new(issuer: impl Issuer + 'static, location: String) -> Result<Self, SinkError> {
        Ok(Self {
            issuer: Arc::new(issuer),
            http: Http::new()?,
            location,
            committed: Mutex::default(),
        })
    }

    fn committed(&self) -> MutexGuard<'_, Committed> {
        self.committed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remote(&self, task: &Task) -> Remote {
        let upload = SnapshotId::first().to_string();
        Remote { issuer: self.issuer.clone(), http: self.http.clone(), task: task.clone(), upload }
    }
}

struct Locator {
    remote: Remote,
    document: String,
    content: Index,
}

/// One task's objects.
#[derive(Clone)]
struct Remote {
    issuer: Arc<dyn Issuer>,
    http: Http,
    task: Task,
    upload: String,
}

fn only<T>(answers: Vec<T>) -> Result<T, SinkError> {
    let [answer] =
        answers.try_into().map_err(|_| SinkError::permanent("the issuer gave no URL"))?;
    Ok(answer)
}

fn wanted(chunk: &Chunk) -> Wanted {
    let mime_type = "application/octet-stream".into();
    Wanted { name: chunk.name(), size: chunk.encoded_size, mime_type }
}

impl Remote {
    async fn read(&self, listed: Listed, by: Deadline) -> Result<Stored, SinkError> {
        let json = self.http.download(&listed.url, Envelope::LARGEST, by).await?;
        let Envelope { manifest, content } = blocking(move || Envelope::parse(&json)).await?;
        let locator = Locator { remote: self.clone(), document: listed.name, content };
        Ok(Stored::new(manifest, listed.stored_at, locator))
    }

    async fn heads(&self, by: Deadline) -> Result<(Vec<Stored>, Limits), SinkError> {
        let listing = self.issuer.list(&self.task, false, by).await?;
        let reads = stream::iter(listing.documents).map(|listed| self.read(listed, by));
        Ok((reads.buffered(AT_ONCE).try_collect().await?, listing.limits))
    }

    async fn send(&self, object: Wanted, body: Bytes, by: Deadline) -> Result<(), SinkError> {
        let objects = [object];
        match only(self.issuer.uploads(&self.task, &self.upload, &objects, by).await?)? {
            Some(target) => self.http.upload(&target, &objects[0].mime_type, &body, by).await,
            None => Ok(()),
        }
    }

    /// Whether the issuer has each chunk, by name, as far as it answered.
    async fn held(&self, chunks: &[Chunk], batch: usize, by: Deadline) -> HashMap<String, bool> {
        let batches: Vec<Vec<_>> =
            chunks.chunks(batch).map(|chunks| chunks.iter().map(wanted).collect()).collect();
        let ask = |objects: Vec<Wanted>| async move {
            let targets = self.issuer.uploads(&self.task, &self.upload, &objects, by).await;
            let answers = objects.into_iter().zip(targets.unwrap_or_default());
            answers.map(|(object, target)| (object.name, target.is_none())).collect()
        };
        stream::iter(batches).map(ask).buffer_unordered(AT_ONCE).concat().await
    }
}

#[async_trait]
impl ChunkStore for Remote {
    async fn put(&self, chunk: &Chunk, encoded: Bytes, by: Deadline) -> Result<(), SinkError> {
        self.send(wanted(chunk), encoded, by).await
    }

    async fn get(&self, chunk: &Chunk, by: Deadline) -> Result<Bytes, SinkError> {
        let url = only(self.issuer.downloads(&self.task, &[chunk.name()], by).await?)?;
        self.http.download(&url, LARGEST_CHUNK, by).await
    }

    /// An issuer cannot delete, but it has an object only at the size that is asked for.
    async fn set_aside(&self, chunk: &Chunk, found: Bytes, by: Deadline) -> Result<(), SinkError> {
        self.send(Wanted { name: chunk.damaged_name(), ..wanted(chunk) }, found, by).await?;
        self.send(Wanted { size: 0, ..wanted(chunk) }, Bytes::new(), by).await?;
        if self.held(std::slice::from_ref(chunk), 1, by).await.into_values().any(|held| held) {
            return Err(SinkError::permanent("the issuer does not compare sizes"));
        }
        Ok(())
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
        let remote = self.remote(task);
        let (latest, limits) = remote.heads(deadline).await?;
        if limits.object_bytes.is_some_and(|limit| limit < LARGEST_CHUNK) {
            return Err(SinkError::permanent("the issuer must take objects of at least 2 MiB"));
        }
        Ok(Box::new(OpenUpload {
            remote,
            latest,
            limits,
            deadline,
            writer: None,
            holed: Vec::new(),
            size: 0,
        }))
    }

    async fn list(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.catalog(task, &|_| true, deadline).await?.whole()
    }

    async fn catalog(
        &self,
        task: &Task,
        pick: Pick<'_>,
        by: Deadline,
    ) -> Result<Catalog, SinkError> {
        let (remote, mut catalog, mut reads) = (&self.remote(task), Catalog::default(), Vec::new());
        for listed in self.issuer.list(task, true, by).await?.documents {
            let Ok(id) = listed.name.trim_end_matches(".json").parse::<SnapshotId>() else {
                continue;
            };
            self.committed().insert((task.clone(), id.clone()), listed.stored_at);
            if pick(&id) {
                reads.push(async move { (remote.read(listed, by).await, id) });
            } else {
                catalog.passed_over.push(id);
            }
        }
        for (stored, id) in stream::iter(reads).buffered(AT_ONCE).collect::<Vec<_>>().await {
            match stored {
                Ok(stored) => catalog.read.push(stored),
                Err(error) => catalog.unreadable.push((id, error)),
            }
        }
        Ok(catalog)
    }

    async fn latest(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        Ok(self.remote(task).heads(deadline).await?.0)
    }

    async fn get(
        &self,
        task: &Task,
        id: &SnapshotId,
        by: Deadline,
    ) -> Result<Option<Stored>, SinkError> {
        let Some(stored_at) = self.committed().get(&(task.clone(), id.clone())).copied() else {
            return Ok(self.catalog(task, &|other| other == id, by).await?.whole()?.pop());
        };
        let name = format!("{id}.json");
        let url = only(self.issuer.downloads(task, std::slice::from_ref(&name), by).await?)?;
        self.remote(task).read(Listed { name, url, stored_at }, by).await.map(Some)
    }

    async fn verify(&self, snapshots: &[Stored], transfer: &Transfer) -> Vec<Damage> {
        leftoff_content::verify(
            snapshots,
            |Locator { remote, content, .. }| (remote, content),
            transfer,
        )
        .await
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        match snapshot.locator() {
            Ok(Locator { remote, content, .. }) => {
                leftoff_content::fetch(remote, &snapshot.manifest, content, names, transfer).await
            }
            Err(error) => vec![Err(error); names.len()],
        }
    }
}

struct OpenUpload {
    remote: Remote,
    latest: Vec<Stored>,
    limits: Limits,
    deadline: Deadline,
    /// Made when first needed, as that takes requests.
    writer: Option<Writer>,
    /// The heads that name a chunk which the issuer lacks.
    holed: Vec<SnapshotId>,
    size: u64,
}

impl OpenUpload {
    async fn take_writer(&mut self, time: Duration) -> Writer {
        if let Some(writer) = self.writer.take() {
            return writer;
        }
        let (mut writer, by) = (Writer::new(TAG.into()), Deadline::after(time / 4));
        let batch = self.limits.batch.unwrap_or(USUAL_BATCH).max(1);
        for head in &self.latest {
            if let Ok(Locator { content, .. }) = head.locator() {
                let held = self.remote.held(content.chunks(), batch, by).await;
                writer.borrow(content, |chunk| held.get(&chunk.name()) == Some(&true));
                self.holed
                    .extend(head.manifest.id.clone().filter(|_| held.values().any(|held| !held)));
            }
        }
        writer
    }
}

#[async_trait]
impl Upload for OpenUpload {
    fn latest(&self) -> &[Stored] {
        &self.latest
    }

    async fn has_holes(&mut self, snapshot: &SnapshotId) -> bool {
        self.writer = Some(self.take_writer(self.deadline.remaining()).await);
        self.holed.contains(snapshot)
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        let limit = self.limits.snapshot_bytes.unwrap_or(u64::MAX);
        let (mut places, mut admitted) = (Vec::new(), Vec::new());
        for (place, named) in blobs.iter().enumerate() {
            if named.blob.size() <= limit - self.size {
                self.size += named.blob.size();
                places.push(place);
                admitted.push(named.clone());
            }
        }
        let skipped = PutOutcome::Skipped(format!("the issuer takes {limit} bytes in a snapshot"));
        let mut outcomes = vec![skipped; blobs.len()];
        let mut writer = self.take_writer(transfer.deadline.remaining()).await;
        let sent = writer.put(&self.remote, &admitted, transfer).await;
        self.writer = Some(writer);
        places.into_iter().zip(sent).for_each(|(place, outcome)| outcomes[place] = outcome);
        outcomes
    }

    async fn commit(mut self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        let id =
            manifest.id.as_ref().ok_or_else(|| SinkError::permanent("the manifest has no id"))?;
        let content = self.take_writer(self.deadline.remaining()).await.index(manifest)?;
        let is_replaced = |old: &&Stored| {
            old.manifest.id.iter().any(|old| manifest.supersedes(old)) && !manifest.lost_an_upload()
        };
        let replaced = self.latest.iter().filter(is_replaced);
        let commit = Commit {
            upload: self.remote.upload.clone(),
            document: format!("{id}.json"),
            objects: content.chunks().iter().map(Chunk::name).collect(),
            head: !manifest.unchanged,
            replaces: replaced
                .filter_map(|old| Some(old.locator::<Locator>().ok()?.document.clone()))
                .collect(),
        };
        let json = Envelope::encode(manifest, &content);
        if let Some(limit) = self.limits.object_bytes.filter(|&limit| json.len() > limit) {
            let message = format!("the manifest is over the issuer's limit of {limit} bytes");
            return Err(SinkError::permanent(message));
        }
        let mime_type = "application/json".into();
        let document = Wanted { name: commit.document.clone(), size: json.len(), mime_type };
        self.remote.send(document, json.into(), self.deadline).await?;
        self.remote.issuer.commit(&self.remote.task, &commit, self.deadline).await
    }
}
