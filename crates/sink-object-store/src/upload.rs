use std::sync::Arc;

use futures::future::join_all;
use leftoff_content::{Draft, Publication};
use leftoff_core::{
    Deadline, Manifest, NamedBlob, PutOutcome, SinkError, SnapshotId, Stored, Transfer, Upload,
    async_trait,
};

use crate::catalog;
use crate::lease::Lease;
use crate::objects::{HEADS, Objects, SNAPSHOTS, key};

pub(crate) struct LeasedUpload {
    objects: Objects,
    lease: Lease,
    draft: Draft,
}

impl LeasedUpload {
    pub(crate) async fn open(objects: Objects) -> Result<Self, SinkError> {
        // Only the reading of heads must follow the lease; their listing need not.
        let (lease, listed) = tokio::join!(Lease::take(&objects), catalog::ids(&objects, HEADS));
        let lease = lease?;
        let heads = match async { catalog::heads(&objects, listed?).await }.await {
            Ok(heads) => heads,
            Err(error) => {
                lease.release(&objects).await;
                return Err(error);
            }
        };
        let draft = Draft::new(Arc::new(objects.clone()), heads, &lease.id, objects.deadline);
        Ok(Self { objects, lease, draft })
    }
}

/// The keys of those heads that have a twin in [`SNAPSHOTS`], and so can be deleted without loss.
async fn twinned(objects: &Objects, names: Vec<String>) -> Vec<String> {
    // This only tidies, so it may take no more than part of the time.
    let objects = &objects.until(Deadline::after(objects.deadline.remaining() / 4));
    let look = |name: String| async move {
        objects.stat(&key(SNAPSHOTS, &name)).await.ok()?.map(|_| key(HEADS, &name))
    };
    join_all(names.into_iter().map(look)).await.into_iter().flatten().collect()
}

#[async_trait]
impl Upload for LeasedUpload {
    fn latest(&self) -> &[Stored] {
        self.draft.heads()
    }

    async fn has_holes(&mut self, snapshot: &SnapshotId) -> bool {
        self.draft.has_holes(snapshot).await
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        self.draft.put(blobs, transfer).await
    }

    async fn commit(mut self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        let ready = self.draft.seal(manifest).await.and_then(|it| self.lease.check().map(|()| it));
        let Publication { name, sealed, is_head, replaces, .. } = match ready {
            Ok(ready) => ready,
            Err(error) => {
                self.abort().await;
                return Err(error);
            }
        };
        let Self { objects, lease, .. } = *self;
        let put = async |folder| objects.put(&key(folder, &name), sealed.document.clone()).await;
        let head = async { if is_head { put(HEADS).await } else { Ok(()) } };
        let (twin, head, replaced) =
            tokio::join!(put(SNAPSHOTS), head, twinned(&objects, replaces));
        // After a failure the lease stays, since a request that timed out may yet arrive.
        twin.and(head)?;

        let (tidied, ()) = tokio::join!(objects.delete_all(replaced), lease.release(&objects));
        if let Err(error) = tidied {
            tracing::debug!("an old head is left for the next snapshot to delete: {error}");
        }
        Ok(())
    }

    async fn abort(self: Box<Self>) {
        drop(self.draft);
        self.lease.release(&self.objects).await;
    }
}
