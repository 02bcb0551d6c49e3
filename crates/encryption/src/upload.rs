use std::sync::Arc;

use leftoff_core::{
    Deadline, Manifest, NamedBlob, PutOutcome, SinkError, SnapshotId, SnapshotSink, Stored,
    Transfer, Upload, async_trait,
};

use crate::notice::Notice;
use crate::view::View;
use crate::{Key, census};

/// An upload under the first key, which goes on from the heads under all of them.
pub(crate) struct KeyedUpload {
    pub(crate) store: Arc<dyn SnapshotSink>,
    pub(crate) key: Key,
    pub(crate) upload: Box<dyn Upload>,
    pub(crate) latest: Vec<Stored>,
    /// Each other key's view, and the heads in it.
    pub(crate) older: Vec<(View, Vec<SnapshotId>)>,
    pub(crate) deadline: Deadline,
}

#[async_trait]
impl Upload for KeyedUpload {
    fn latest(&self) -> &[Stored] {
        &self.latest
    }

    /// A head under an older key is stored again, so that the old key can be given up.
    async fn has_holes(&mut self, snapshot: &SnapshotId) -> bool {
        self.older.iter().any(|(_, heads)| heads.contains(snapshot))
            || self.upload.has_holes(snapshot).await
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        self.upload.put(blobs, transfer).await
    }

    async fn commit(self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        let Self { store, key, upload, older, deadline, .. } = *self;
        let is_first = upload.latest().is_empty();
        upload.commit(manifest).await?;
        if is_first && let Err(error) = census::register(&*store, &key, deadline).await {
            tracing::warn!("with a wrong key or none, this task will look empty: {error}");
        }
        if store.privacy().needs_task_names {
            return Ok(());
        }
        // Or a machine that has only the old key would take old work for the latest.
        let notice = Notice { key: key.id().into(), document: None }.standing_for(manifest);
        for (view, heads) in older {
            let leave = async { view.sink.open(&view.task, deadline).await?.commit(&notice).await };
            if heads.iter().any(|head| manifest.replaces(head))
                && let Err(error) = leave.await
            {
                tracing::warn!("whoever has only the old key will not hear of the new: {error}");
            }
        }
        Ok(())
    }

    async fn abort(self: Box<Self>) {
        self.upload.abort().await;
    }
}
