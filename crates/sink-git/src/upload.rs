use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use leftoff_content::{Draft, Publication, document_id};
use leftoff_core::{
    Deadline, Manifest, NamedBlob, PutOutcome, Scratch, SinkError, SnapshotId, Stored, Transfer,
    Upload, async_trait,
};

use crate::listing::{HEADS, SNAPSHOTS, chunk_ref};
use crate::shelf::{Change, Shelf};

/// Hosts warn of larger files, and refuse those of twice the size.
const LARGEST_DOCUMENT: usize = 50_000_000;

pub(crate) struct GitUpload {
    shelf: Arc<Shelf>,
    draft: Draft,
    /// Kept in case a sweep takes their chunks before the commit.
    blobs: HashMap<String, NamedBlob>,
    is_first: bool,
    deadline: Deadline,
}

impl GitUpload {
    pub(crate) async fn open(shelf: Arc<Shelf>, deadline: Deadline) -> Result<Self, SinkError> {
        let heads = shelf.heads(deadline).await?;
        let is_first = heads.is_empty();
        let draft = Draft::new(shelf.clone(), heads, SnapshotId::first().line(), deadline);
        Ok(Self { shelf, draft, blobs: HashMap::new(), is_first, deadline })
    }

    /// Gives false if it must be tried again.
    async fn publish(&mut self, manifest: &Manifest, id: &SnapshotId) -> Result<bool, SinkError> {
        let Publication { sealed, is_head, replaces, .. } = self.draft.seal(manifest).await?;
        if sealed.document.len() > LARGEST_DOCUMENT {
            return Err(SinkError::permanent("the manifest is over a git store's limit of 50 MB"));
        }
        let (seen, waiting) = (self.shelf.listing().clone(), &self.shelf.waiting);
        let mut names = vec![format!("{SNAPSHOTS}{id}")];
        // The answer to an earlier push was lost.
        if seen.0.contains_key(&names[0]) {
            return Ok(true);
        }
        let (mut change, mut lost) = (Change::default(), HashSet::new());
        for name in sealed.chunks.iter().map(chunk_ref) {
            match waiting.lock().await.get(&name) {
                Some(object) => change.objects.push((vec![name], object.clone())),
                None if seen.0.contains_key(&name) => {}
                None => _ = lost.insert(name),
            }
        }
        if !lost.is_empty() {
            self.draft.forget(|chunk| lost.contains(&chunk_ref(chunk)));
            return self.put_again(manifest).await.map(|()| false);
        }
        names.extend(is_head.then(|| format!("{HEADS}{id}")));
        change.objects.push((names, sealed.document));
        let replaced = replaces.iter().filter_map(|name| document_id(name));
        change.deletions = replaced.map(|old| format!("{HEADS}{old}")).collect();
        change.deletions.retain(|name| seen.0.contains_key(name));
        change.snapshot = Some(id.clone());
        self.shelf.change(&seen, change, self.deadline).await
    }

    async fn put_again(&mut self, manifest: &Manifest) -> Result<(), SinkError> {
        let blobs = manifest.blobs.keys().filter_map(|name| self.blobs.get(name).cloned());
        let transfer = Transfer::new(self.deadline, Scratch::in_memory());
        let outcomes = self.draft.put(&blobs.collect::<Vec<_>>(), &transfer).await;
        outcomes.into_iter().find_map(|it| it.failure()?.error).map_or(Ok(()), |cause| {
            let message = format!("content was swept, and cannot be stored again: {cause}");
            Err(SinkError::permanent(message))
        })
    }
}

#[async_trait]
impl Upload for GitUpload {
    fn latest(&self) -> &[Stored] {
        self.draft.heads()
    }

    async fn has_holes(&mut self, snapshot: &SnapshotId) -> bool {
        self.draft.has_holes(snapshot).await
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        self.blobs.extend(blobs.iter().map(|named| (named.name.clone(), named.clone())));
        self.draft.put(blobs, transfer).await
    }

    async fn commit(mut self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        let id =
            manifest.id.as_ref().ok_or_else(|| SinkError::permanent("the manifest has no id"))?;
        while !self.publish(manifest, id).await? {
            self.deadline.check()?;
        }
        if self.is_first { self.shelf.check_visible(self.deadline).await } else { Ok(()) }
    }
}
