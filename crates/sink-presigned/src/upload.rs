use std::time::Duration;

use leftoff_content::{Chunk, LARGEST_CHUNK, Sealed, Writer, chunks_of};
use leftoff_core::{
    Deadline, Manifest, NamedBlob, PutOutcome, SinkError, SnapshotId, Stored, Transfer, Upload,
    async_trait,
};

use crate::objects::Objects;
use crate::sink::document_name;
use crate::{Commit, Limits, Wanted};

/// All writers name a chunk alike, which is what lets an issuer say that it has one.
const TAG: &str = "z";
const USUAL_BATCH: usize = 500;

pub(crate) struct PresignedUpload {
    objects: Objects,
    latest: Vec<Stored>,
    limits: Limits,
    deadline: Deadline,
    /// Made when first needed, as that takes requests.
    writer: Option<Writer>,
    /// The heads that have lost content.
    holed: Vec<SnapshotId>,
    size: u64,
}

impl PresignedUpload {
    pub(crate) async fn open(objects: Objects, deadline: Deadline) -> Result<Self, SinkError> {
        let (latest, limits) = objects.heads(deadline).await?;
        if limits.object_bytes.is_some_and(|limit| limit < LARGEST_CHUNK) {
            return Err(SinkError::permanent("the issuer must take objects of at least 2 MiB"));
        }
        Ok(Self { objects, latest, limits, deadline, writer: None, holed: Vec::new(), size: 0 })
    }

    async fn take_writer(&mut self, time: Duration) -> Writer {
        if let Some(writer) = self.writer.take() {
            return writer;
        }
        let (mut writer, by) = (Writer::new(TAG.into()), Deadline::after(time / 4));
        let batch = self.limits.batch.unwrap_or(USUAL_BATCH).max(1);
        for head in &self.latest {
            let held = self.objects.held(chunks_of(head).unwrap_or_default(), batch, by).await;
            let is_there = |chunk: &Chunk| held.get(&chunk.name()) == Some(&true);
            let is_whole = writer.borrow(head, is_there, by).await && held.values().all(|&it| it);
            self.holed.extend(head.manifest.id.clone().filter(|_| !is_whole));
        }
        writer
    }
}

#[async_trait]
impl Upload for PresignedUpload {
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
        let sent = writer.put(&self.objects, &admitted, transfer).await;
        self.writer = Some(writer);
        places.into_iter().zip(sent).for_each(|(place, outcome)| outcomes[place] = outcome);
        outcomes
    }

    async fn commit(mut self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        let id =
            manifest.id.as_ref().ok_or_else(|| SinkError::permanent("the manifest has no id"))?;
        let mut writer = self.take_writer(self.deadline.remaining()).await;
        let Sealed { document: json, chunks } =
            writer.seal(&self.objects, manifest, self.deadline).await?;
        let heads = self.latest.iter().filter_map(|head| head.manifest.id.as_ref());
        let commit = Commit {
            upload: self.objects.upload.clone(),
            document: document_name(id),
            objects: chunks.iter().map(Chunk::name).collect(),
            head: !manifest.unchanged,
            replaces: heads.filter(|old| manifest.replaces(old)).map(document_name).collect(),
        };
        if let Some(limit) = self.limits.object_bytes.filter(|&limit| json.len() > limit) {
            let message = format!("the manifest is over the issuer's limit of {limit} bytes");
            return Err(SinkError::permanent(message));
        }
        let mime_type = "application/json".into();
        let document = Wanted { name: commit.document.clone(), size: json.len(), mime_type };
        self.objects.send(document, json, self.deadline).await?;
        self.objects.issuer.commit(&self.objects.task, &commit, self.deadline).await
    }
}
