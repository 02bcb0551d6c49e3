use std::sync::Arc;

use leftoff_content::{Chunk, Draft, LARGEST_CHUNK, Publication, Sealed};
use leftoff_core::{
    Deadline, Manifest, NamedBlob, PutOutcome, SinkError, SnapshotId, Stored, Transfer, Upload,
    async_trait,
};

use crate::objects::Objects;
use crate::{Commit, Wanted};

/// All writers name a chunk alike, which is what lets an issuer say that it has one.
const TAG: &str = "z";

pub(crate) struct PresignedUpload {
    objects: Objects,
    draft: Draft,
    deadline: Deadline,
    size: u64,
}

impl PresignedUpload {
    pub(crate) async fn open(objects: Objects, deadline: Deadline) -> Result<Self, SinkError> {
        let (heads, limits) = objects.heads(deadline).await?;
        if limits.object_bytes.is_some_and(|limit| limit < LARGEST_CHUNK) {
            return Err(SinkError::permanent("the issuer must take objects of at least 2 MiB"));
        }
        let objects = Objects { limits, ..objects };
        let draft = Draft::new(Arc::new(objects.clone()), heads, TAG, deadline);
        Ok(Self { objects, draft, deadline, size: 0 })
    }
}

#[async_trait]
impl Upload for PresignedUpload {
    fn latest(&self) -> &[Stored] {
        self.draft.heads()
    }

    async fn has_holes(&mut self, snapshot: &SnapshotId) -> bool {
        self.draft.has_holes(snapshot).await
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        let limit = self.objects.limits.snapshot_bytes.unwrap_or(u64::MAX);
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
        let sent = self.draft.put(&admitted, transfer).await;
        places.into_iter().zip(sent).for_each(|(place, outcome)| outcomes[place] = outcome);
        outcomes
    }

    async fn commit(self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        let Self { objects, mut draft, deadline, .. } = *self;
        let Publication { name, sealed: Sealed { document, chunks }, is_head, replaces, .. } =
            draft.seal(manifest).await?;
        let size = document.len();
        if let Some(limit) = objects.limits.object_bytes.filter(|&limit| size > limit) {
            let message = format!("the manifest is over the issuer's limit of {limit} bytes");
            return Err(SinkError::permanent(message));
        }
        let kind = if objects.cipher.is_some() { "octet-stream" } else { "json" };
        let wanted = Wanted { name: name.clone(), size, mime_type: format!("application/{kind}") };
        objects.send(wanted, document, deadline).await?;
        let commit = Commit {
            upload: objects.upload,
            document: name,
            objects: chunks.iter().map(Chunk::name).collect(),
            head: is_head,
            replaces,
        };
        objects.issuer.commit(&objects.task, &commit, deadline).await
    }
}
