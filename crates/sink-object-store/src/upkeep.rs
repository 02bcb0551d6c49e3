//! Removes manifests, and later the chunks that none needs.
//!
//! A sweep lists chunks, finds no live lease, reads the manifests, and finds that no removal began
//! meanwhile. Whoever wrote a listed chunk had by then committed or given up. A writer that came
//! later borrows only from manifests that the sweep read, or from others that borrowed the same way.

use std::collections::{BTreeSet, HashSet};

use leftoff_content::{Chunk, Envelope, chunks_of, document_name, wanted_heads};
use leftoff_core::{SinkError, SnapshotId, Stored, Swept};

use crate::catalog;
use crate::lease::{self, Clock, Lease};
use crate::objects::{CHUNKS, HEADS, Objects, SNAPSHOTS, key};

const LAST_REMOVAL: &str = "last-removal";

pub(crate) async fn remove(objects: &Objects, ids: &[SnapshotId]) -> Result<(), SinkError> {
    let (doomed, survivors): (BTreeSet<_>, _) =
        catalog::all_ids(objects).await?.into_iter().partition(|id| ids.contains(id));
    if doomed.is_empty() {
        return Ok(());
    }
    let lease = Lease::take(objects).await?;
    objects.put(LAST_REMOVAL, lease.id.clone().into()).await?;
    let removed = async {
        let heads = catalog::ids(objects, HEADS).await?;
        if !heads.is_disjoint(&doomed) {
            uncover(objects, survivors, &heads).await?;
        }
        for folder in [HEADS, SNAPSHOTS] {
            objects
                .delete_all(doomed.iter().map(|id| key(folder, &document_name(id))).collect())
                .await?;
        }
        Ok(())
    };
    let removed = removed.await;
    lease.release(objects).await;
    removed
}

/// Makes a head of each survivor that no other replaces, before the present heads go.
async fn uncover(
    objects: &Objects,
    survivors: BTreeSet<SnapshotId>,
    heads: &BTreeSet<SnapshotId>,
) -> Result<(), SinkError> {
    let survivors = catalog::read_each(objects, survivors, |stored| stored).await?;
    for (id, stored) in wanted_heads(&survivors) {
        if !heads.contains(id) {
            objects.put(&key(HEADS, &document_name(id)), Envelope::encode(stored)?).await?;
        }
    }
    Ok(())
}

pub(crate) async fn sweep(
    objects: &Objects,
    assume_removed: Option<&[SnapshotId]>,
) -> Result<Swept, SinkError> {
    let last_removal = async || {
        let marker = objects.get(LAST_REMOVAL, 1 << 10).await?;
        Ok::<_, SinkError>(marker.map(|(_, lease)| lease))
    };
    let (removal_before, mut spare) = tokio::try_join!(last_removal(), objects.list(CHUNKS))?;
    let clock = if assume_removed.is_some() { Clock::Local } else { Clock::Store };
    let Some(mut litter) = lease::all_expired(objects, clock).await? else {
        return Ok(Swept::DEFERRED);
    };

    let mut ids = catalog::all_ids(objects).await?;
    ids.retain(|id| !assume_removed.unwrap_or_default().contains(id));
    if ids.is_empty() && removal_before.is_some() {
        litter.push(LAST_REMOVAL.into());
    }
    let mut needed = HashSet::new();
    for names in catalog::read_each(objects, ids, chunk_names).await? {
        needed.extend(names?);
    }
    if last_removal().await? != removal_before {
        return Ok(Swept::DEFERRED);
    }

    spare.retain(|entry| {
        let name = entry.name.trim_end_matches(Chunk::DAMAGED);
        Chunk::is_name(name) && !needed.contains(name)
    });
    if assume_removed.is_none() {
        objects.delete_all(spare.iter().map(|entry| key(CHUNKS, &entry.name)).collect()).await?;
        objects.delete_all(litter).await?;
    }
    Ok(Swept::freed(spare.len() as u64, spare.iter().map(|entry| entry.size).sum()))
}

fn chunk_names(stored: Stored) -> Result<Vec<String>, SinkError> {
    Ok(chunks_of(&stored)?.iter().map(Chunk::name).collect())
}
