//! Deletes the refs of documents, and later those of chunks that none needs. The remote then frees
//! the space in its own time.

use std::collections::HashSet;
use std::sync::Arc;

use leftoff_content::{Envelope, chunks_of, wanted_heads};
use leftoff_core::{Deadline, SinkError, SnapshotId, Swept};

use crate::listing::{HEADS, Listing, SNAPSHOTS, chunk_ref};
use crate::shelf::{AT_ONCE, Change, Shelf};

pub(crate) async fn remove(
    shelf: &Arc<Shelf>,
    ids: &[SnapshotId],
    by: Deadline,
) -> Result<(), SinkError> {
    let refs = |folder| ids.iter().map(move |id| format!("{folder}{id}"));
    // Heads go last, so that each push leaves the task with a head that is right.
    let doomed: Vec<_> = refs(SNAPSHOTS).chain(refs(HEADS)).collect();
    loop {
        let (seen, mut change) = (shelf.listing().clone(), Change::default());
        let listed = doomed.iter().filter(|name| seen.0.contains_key(*name));
        change.deletions = listed.take(AT_ONCE).cloned().collect();
        let Some(last) = change.deletions.last() else { return Ok(()) };
        if last.starts_with(HEADS) {
            let mut survivors = seen.all_documents();
            survivors.retain(|id, _| !ids.contains(id));
            let survivors = shelf.documents(survivors, by).await?.all()?;
            for (id, stored) in wanted_heads(&survivors) {
                let name = format!("{HEADS}{id}");
                if !seen.0.contains_key(&name) {
                    change.objects.push((vec![name], Envelope::encode(stored)?));
                }
            }
        }
        shelf.change(&seen, change, by).await?;
    }
}

pub(crate) async fn sweep(
    shelf: &Arc<Shelf>,
    assume_removed: Option<&[SnapshotId]>,
    by: Deadline,
) -> Result<Swept, SinkError> {
    let mut seen = shelf.listing().clone();
    let mut kept = seen.all_documents();
    kept.retain(|id, _| !assume_removed.unwrap_or_default().contains(id));
    let mut needed = HashSet::new();
    for stored in shelf.documents(kept, by).await?.all()? {
        needed.extend(chunks_of(&stored)?.iter().map(chunk_ref));
    }
    let spare: Vec<_> = seen.chunks().filter(|(name, _)| !needed.contains(name)).collect();
    if assume_removed.is_none() && !spare.is_empty() {
        if !is_settled(shelf, &seen, by).await? {
            return Ok(Swept::DEFERRED);
        }
        for batch in spare.chunks(AT_ONCE) {
            let deletions = batch.iter().map(|(name, _)| name.clone()).collect();
            if !shelf.change(&seen, Change { deletions, ..Change::default() }, by).await? {
                return Ok(Swept::DEFERRED);
            }
            seen = shelf.listing().clone();
        }
    }
    Ok(Swept::freed(spare.len() as u64, spare.iter().map(|(_, size)| size).sum()))
}

/// Whether the listing has the snapshot that its turn added. One made during that push may not.
async fn is_settled(shelf: &Shelf, seen: &Listing, by: Deadline) -> Result<bool, SinkError> {
    let Some(turn) = seen.turn().cloned() else { return Ok(true) };
    let Some(turn) = shelf.read(&[turn], 1 << 10, by).await?.pop().flatten() else {
        return Ok(false);
    };
    let turn = String::from_utf8_lossy(&turn);
    let added = turn.split_once(' ').and_then(|(_, id)| id.parse().ok());
    Ok(added.is_none_or(|id| seen.all_documents().contains_key(&id)))
}
