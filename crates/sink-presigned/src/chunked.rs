use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use leftoff_content::{Chunk, ChunkStore, Envelope, Index, LARGEST_CHUNK, Writer};
use leftoff_core::{
    Blob, Capabilities, Deadline, Manifest, NamedBlob, PutOutcome, SinkError, SnapshotId,
    SnapshotSink, Stored, Task, Transfer, Upload, async_trait, blocking,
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
}

impl PresignedSink {
    /// A sink over `issuer`, which people know as `location`.
    pub fn new(issuer: impl Issuer + 'static, location: String) -> Result<Self, SinkError> {
        Ok(Self { issuer: Arc::new(issuer), http: Http::new()?, location })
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
    async fn snapshots(&self, all: bool, by: Deadline) -> Result<(Vec<Stored>, Limits), SinkError> {
        let listing = self.issuer.list(&self.task, all, by).await?;
        let read = |Listed { name, url, stored_at }| async move {
            let json = self.http.download(&url, Envelope::LARGEST, by).await?;
            let Envelope { manifest, content } = blocking(move || Envelope::parse(&json)).await?;
            let locator = Locator { remote: self.clone(), document: name, content };
            Ok::<_, SinkError>(Stored::new(manifest, stored_at, locator))
        };
        let reads = stream::iter(listing.documents).map(read).buffered(AT_ONCE);
        Ok((reads.try_collect().await?, listing.limits))
    }

    async fn send(&self, object: Wanted, body: Bytes, by: Deadline) -> Result<(), SinkError> {
        let objects = [object];
        match only(self.issuer.uploads(&self.task, &self.upload, &objects, by).await?)? {
            Some(target) => self.http.upload(&target, &objects[0].mime_type, &body, by).await,
            None => Ok(()),
        }
    }

    /// The names of those chunks that the issuer says it has.
    async fn held(&self, chunks: &[Chunk], batch: usize, by: Deadline) -> HashSet<String> {
        let batches: Vec<Vec<_>> =
            chunks.chunks(batch).map(|chunks| chunks.iter().map(wanted).collect()).collect();
        let ask = |objects: Vec<Wanted>| async move {
            let targets = self.issuer.uploads(&self.task, &self.upload, &objects, by).await;
            let answers = objects.into_iter().zip(targets.unwrap_or_default());
            answers.filter(|(_, target)| target.is_none()).map(|(object, _)| object.name).collect()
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
        let (latest, limits) = remote.snapshots(false, deadline).await?;
        if limits.object_bytes.is_some_and(|limit| limit < LARGEST_CHUNK) {
            return Err(SinkError::permanent("the issuer must take objects of at least 2 MiB"));
        }
        Ok(Box::new(OpenUpload { remote, latest, limits, deadline, writer: None, size: 0 }))
    }

    async fn list(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        Ok(self.remote(task).snapshots(true, deadline).await?.0)
    }

    async fn latest(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        Ok(self.remote(task).snapshots(false, deadline).await?.0)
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
    /// Made at the first put, so that an upload that is aborted asks nothing more.
    writer: Option<Writer>,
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
                writer.borrow(content, |chunk| held.contains(&chunk.name()));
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
