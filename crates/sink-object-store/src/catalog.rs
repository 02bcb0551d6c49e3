//! Reads a task's manifests while others add and remove them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use leftoff_content::{Envelope, document_id, document_name, parse_document};
use leftoff_core::{ErrorKind, SinkError, SnapshotId, Stored};

use crate::objects::{AT_ONCE, HEADS, Objects, SNAPSHOTS, key};

/// The snapshots in [`HEADS`] or [`SNAPSHOTS`]. Other files there are not ours.
pub(crate) async fn ids(
    objects: &Objects,
    folder: &str,
) -> Result<BTreeSet<SnapshotId>, SinkError> {
    let entries = objects.list(folder).await?;
    Ok(entries.iter().filter_map(|entry| document_id(&entry.name)).collect())
}

/// Every snapshot's id. Heads are listed first, as a head goes only once its twin is in place.
pub(crate) async fn all_ids(objects: &Objects) -> Result<BTreeSet<SnapshotId>, SinkError> {
    let mut all = ids(objects, HEADS).await?;
    all.extend(ids(objects, SNAPSHOTS).await?);
    Ok(all)
}

async fn read_copy(
    objects: &Objects,
    folder: &str,
    id: &SnapshotId,
) -> Result<Option<Stored>, SinkError> {
    let name = document_name(id);
    let key = key(folder, &name);
    let Some((entry, json)) = objects.get(&key, Envelope::LARGEST).await? else { return Ok(None) };
    let stored = parse_document(&name, json, Arc::new(objects.clone()), Some(entry.modified)).await;
    let in_file =
        |error: SinkError| SinkError::new(error.kind, format!("{}: {error}", objects.path(&key)));
    stored.map(Some).map_err(in_file)
}

/// The copy in the first folder, or the one in the second if that is damaged.
async fn read_mended(
    objects: &Objects,
    [first, second]: [&str; 2],
    id: &SnapshotId,
) -> Result<Option<Stored>, SinkError> {
    match read_copy(objects, first, id).await {
        Err(error) if error.kind == ErrorKind::Damaged => {
            read_copy(objects, second, id).await?.ok_or(error).map(Some)
        }
        other => other,
    }
}

/// One snapshot, from either folder.
pub(crate) async fn read(objects: &Objects, id: &SnapshotId) -> Result<Option<Stored>, SinkError> {
    // The last look finds one whose twin arrived, and whose head went, between the first two.
    for folders in [[SNAPSHOTS, HEADS], [HEADS, SNAPSHOTS], [SNAPSHOTS, HEADS]] {
        if let Some(stored) = read_mended(objects, folders, id).await? {
            return Ok(Some(stored));
        }
    }
    Ok(None)
}

/// Those of the snapshots that still exist, each cut down by `keep` as it arrives.
pub(crate) async fn read_each<T>(
    objects: &Objects,
    ids: BTreeSet<SnapshotId>,
    keep: impl Fn(Stored) -> T,
) -> Result<Vec<T>, SinkError> {
    let reads = stream::iter(ids).map(|id| async move { read(objects, &id).await });
    let kept = reads.buffer_unordered(objects.reads_at_once()).map_ok(|stored| stored.map(&keep));
    Ok(kept.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

/// The heads, starting from a listing of them.
pub(crate) async fn heads(
    objects: &Objects,
    mut listed: BTreeSet<SnapshotId>,
) -> Result<Vec<Stored>, SinkError> {
    let (mut found, mut vanished) = (BTreeMap::new(), BTreeSet::new());
    loop {
        listed.retain(|id| !found.contains_key(id) && !vanished.contains(id));
        let reads = stream::iter(listed).map(|id| async move {
            read_mended(objects, [HEADS, SNAPSHOTS], &id).await.map(|head| (id, head))
        });
        let mut settled = true;
        for (id, head) in reads.buffered(AT_ONCE).try_collect::<Vec<_>>().await? {
            if let Some(head) = head {
                found.insert(id, head);
            } else {
                vanished.insert(id);
                settled = false;
            }
        }
        if settled {
            return Ok(found.into_values().collect());
        }
        // A head goes only after its successor has come, so another listing shows that one.
        listed = ids(objects, HEADS).await?;
    }
}
