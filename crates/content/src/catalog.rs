//! Reads the documents of a task's snapshots, wherever they are kept.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use leftoff_core::{Catalog, Lineage, Pick, SinkError, SnapshotId, Stored, blocking};

use crate::sealing::Sealing;
use crate::{ChunkStore, Envelope};

/// How many of a history's documents to read at once, where each costs a round trip.
pub const READS_AT_ONCE: usize = 128;

/// The name of a snapshot's document.
pub fn document_name(id: &SnapshotId) -> String {
    format!("{id}.json")
}

/// The snapshot whose document has this name. Other names are not ours.
pub fn document_id(name: &str) -> Option<SnapshotId> {
    name.strip_suffix(".json")?.parse().ok()
}

/// The snapshot in the untrusted document that was found under `name`.
pub async fn parse_document(
    name: &str,
    object: Bytes,
    store: Arc<dyn ChunkStore>,
    stored_at: Option<Timestamp>,
) -> Result<Stored, SinkError> {
    let (sealing, role) = (Sealing::of(&*store), name.to_owned());
    let parse = move || Envelope::parse(&sealing.decode_document(&role, object)?);
    let envelope = blocking(parse).await?;
    if envelope.manifest.id.as_ref().is_none_or(|id| document_name(id) != name) {
        return Err(SinkError::damaged("the document holds another snapshot"));
    }
    Ok(envelope.into_stored(store, stored_at))
}

/// Those of all of a task's snapshots that no other replaces, and so must be kept as heads.
pub fn wanted_heads(all: &[Stored]) -> Vec<(&SnapshotId, &Stored)> {
    let work = || all.iter().filter(|stored| !stored.manifest.unchanged);
    let mut replaced = Lineage::default();
    for stored in work().filter(|stored| !stored.manifest.is_degraded()) {
        replaced.add_superseded_by(&stored.manifest);
    }
    let named = work().filter_map(|stored| Some((stored.manifest.id.as_ref()?, stored)));
    named.filter(|(id, _)| !replaced.contains(id)).collect()
}

/// Reads those of `ids` that `pick` asks for. `read` gives `None` for one that has gone since.
pub async fn catalog<F: Future<Output = Result<Option<Stored>, SinkError>>>(
    ids: impl IntoIterator<Item = SnapshotId>,
    pick: Pick<'_>,
    at_once: usize,
    read: impl Fn(SnapshotId) -> F,
) -> Catalog {
    let (picked, passed_over): (Vec<_>, _) = ids.into_iter().partition(pick);
    let mut catalog = Catalog::default();
    catalog.passed_over = passed_over;
    let read = &read;
    let reads = stream::iter(picked).map(|id| async move { (read(id.clone()).await, id) });
    for (stored, id) in reads.buffer_unordered(at_once).collect::<Vec<_>>().await {
        match stored {
            Ok(stored) => catalog.read.extend(stored),
            Err(error) => catalog.unreadable.push((id, error)),
        }
    }
    catalog
}
