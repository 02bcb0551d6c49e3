use std::collections::{BTreeSet, HashMap};

use futures::future::{FutureExt, RemoteHandle, join_all, try_join_all};
use leftoff_content::{Chunk, Writer, chunks_of};
use leftoff_core::{
    Manifest, NamedBlob, PutOutcome, SinkError, SnapshotId, Stored, Transfer, Upload, async_trait,
};

use crate::catalog;
use crate::lease::Lease;
use crate::objects::{AT_ONCE, CHUNKS, HEADS, Objects, SNAPSHOTS, chunk_key};

pub(crate) struct OpenUpload {
    objects: Objects,
    lease: Lease,
    latest: Vec<Stored>,
    /// Worked out in the background, and dropped unfinished if nothing is put.
    pending: Option<RemoteHandle<Inheritance>>,
    inherited: Inheritance,
}

/// What an upload takes over from the heads.
struct Inheritance {
    writer: Writer,
    /// The heads that have a twin in [`SNAPSHOTS`], and so can be deleted without loss.
    twinned: Vec<SnapshotId>,
    /// The heads that have lost content.
    holed: Vec<SnapshotId>,
}

impl OpenUpload {
    pub(crate) async fn open(objects: Objects) -> Result<Self, SinkError> {
        // Only the reading of heads must follow the lease; their listing need not.
        let (lease, listed) = tokio::join!(Lease::take(&objects), catalog::ids(&objects, HEADS));
        let lease = lease?;
        let latest = match async { catalog::heads(&objects, listed?).await }.await {
            Ok(latest) => latest,
            Err(error) => {
                lease.release(&objects).await;
                return Err(error);
            }
        };
        let (work, pending) =
            inherit(objects.clone(), latest.clone(), lease.id.clone()).remote_handle();
        tokio::spawn(work);
        let inherited = Inheritance {
            writer: Writer::new(lease.id.clone()),
            twinned: Vec::new(),
            holed: Vec::new(),
        };
        Ok(Self { objects, lease, latest, pending: Some(pending), inherited })
    }

    /// Inheriting only saves work, so it may take no more than part of the time.
    async fn settle(&mut self, time: std::time::Duration) {
        if let Some(pending) = self.pending.take()
            && let Ok(inherited) = tokio::time::timeout(time / 4, pending).await
        {
            self.inherited = inherited;
        }
    }
}

async fn inherit(objects: Objects, heads: Vec<Stored>, tag: String) -> Inheritance {
    let names = heads.iter().flat_map(chunks_of).flatten().map(Chunk::name).collect();
    let twin = async |head: &Stored| {
        let id = head.manifest.id.clone()?;
        objects.stat(&catalog::key(SNAPSHOTS, &id)).await.ok()?.map(|_| id)
    };
    let twins: Vec<_> = heads.iter().map(twin).collect();
    let (sizes, twinned) = tokio::join!(chunk_sizes(&objects, names), join_all(twins));
    let is_there = |chunk: &Chunk| {
        let size = sizes.as_ref().ok().and_then(|sizes| sizes.get(&chunk.name()));
        size == Some(&(chunk.encoded_size as u64))
    };
    let (mut writer, mut holed) = (Writer::new(tag), Vec::new());
    for head in &heads {
        let is_sound = writer.borrow(head, is_there, objects.deadline).await;
        let lacks_a_chunk = sizes.is_ok() && !chunks_of(head).into_iter().flatten().all(is_there);
        holed.extend(head.manifest.id.clone().filter(|_| lacks_a_chunk || !is_sound));
    }
    Inheritance { writer, twinned: twinned.into_iter().flatten().collect(), holed }
}

/// The sizes of those chunks that the store vouches for. Any other is stored anew, so that one
/// lost chunk does not leave a hole in every later snapshot.
async fn chunk_sizes(
    objects: &Objects,
    names: BTreeSet<String>,
) -> Result<HashMap<String, u64>, SinkError> {
    let entries = if names.len() <= AT_ONCE {
        let stat = |name: String| async move { objects.stat(&chunk_key(&name)).await };
        try_join_all(names.into_iter().map(stat)).await?.into_iter().flatten().collect()
    } else {
        objects.list(CHUNKS).await?
    };
    Ok(entries.into_iter().map(|entry| (entry.name, entry.size)).collect())
}

#[async_trait]
impl Upload for OpenUpload {
    fn latest(&self) -> &[Stored] {
        &self.latest
    }

    async fn has_holes(&mut self, snapshot: &SnapshotId) -> bool {
        self.settle(self.objects.deadline.remaining()).await;
        self.inherited.holed.contains(snapshot)
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        self.settle(transfer.deadline.remaining()).await;
        self.inherited.writer.put(&self.objects, blobs, transfer).await
    }

    async fn commit(mut self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        self.settle(self.objects.deadline.remaining()).await;
        let sealed = async {
            let id = manifest
                .id
                .as_ref()
                .ok_or_else(|| SinkError::permanent("the manifest has no id"))?;
            let sealing =
                self.inherited.writer.seal(&self.objects, manifest, self.objects.deadline);
            let document = sealing.await?.document;
            self.lease.check().map(|()| (id, document))
        };
        let (id, envelope) = match sealed.await {
            Ok(sealed) => sealed,
            Err(error) => {
                self.abort().await;
                return Err(error);
            }
        };
        let Self { objects, lease, inherited, latest, .. } = *self;
        let (twin_key, head_key) = (catalog::key(SNAPSHOTS, id), catalog::key(HEADS, id));
        let head = async {
            if manifest.unchanged { Ok(()) } else { objects.put(&head_key, envelope.clone()).await }
        };
        // After a failure the lease stays, since a request that timed out may yet arrive.
        let (twin, head) = tokio::join!(objects.put(&twin_key, envelope.clone()), head);
        twin.and(head)?;

        // Or a workspace that stays broken would add a head with every checkpoint.
        let is_degraded = |old: &SnapshotId| {
            latest
                .iter()
                .any(|it| it.manifest.id.as_ref() == Some(old) && it.manifest.is_degraded())
        };
        let is_replaced = |old: &&SnapshotId| {
            manifest.replaces(old) || *old != id && manifest.supersedes(old) && is_degraded(old)
        };
        let replaced = inherited.twinned.iter().filter(is_replaced);
        let replaced = replaced.map(|old| catalog::key(HEADS, old)).collect();
        let (tidied, ()) = tokio::join!(objects.delete_all(replaced), lease.release(&objects));
        if let Err(error) = tidied {
            tracing::debug!("an old head is left for the next snapshot to delete: {error}");
        }
        Ok(())
    }

    async fn abort(self: Box<Self>) {
        drop(self.pending);
        self.lease.release(&self.objects).await;
    }
}
