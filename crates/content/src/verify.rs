//! Checks many snapshots at once, and reads what they share only once.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::io::Write;

use bytes::Bytes;
use futures::{StreamExt, stream};
use leftoff_core::{
    Blob, BlobInfo, Damage, Deadline, ErrorKind, MANIFEST_NAME, Manifest, Scratch, SinkError,
    Stored, Transfer, async_trait, blocking,
};
use tokio::sync::OnceCell;

use crate::index::Span;
use crate::{Chunk, ChunkStore, IN_FLIGHT_BYTES, Index, LARGEST_CHUNK, decompress, fetch};

/// A blob and where its bytes are. Two that are equal are sound or damaged alike.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Placed<'a>(BlobInfo, Vec<(&'a Chunk, usize, usize)>);

impl<'a> Placed<'a> {
    fn new(info: BlobInfo, index: &'a Index) -> Self {
        let place = |&Span(chunk, offset, length): &Span| (&index.chunks[chunk], offset, length);
        Self(info, index.spans(info).unwrap_or_default().iter().map(place).collect())
    }

    fn chunks(&self) -> impl Iterator<Item = &'a Chunk> {
        self.1.iter().map(|span| span.0)
    }
}

/// Checks every blob of each snapshot against its hash, and sets aside the chunks that are not
/// what their names say. `locate` reads a snapshot's locator, which must lead to one store for all.
pub async fn verify<L: Any, S: ChunkStore>(
    snapshots: &[Stored],
    locate: fn(&L) -> (&S, &Index),
    transfer: &Transfer,
) -> Vec<Damage> {
    let located: Result<Vec<_>, _> =
        snapshots.iter().map(|stored| stored.locator().map(locate)).collect();
    let located = match located {
        Ok(located) => located,
        Err(error) => return vec![vec![(MANIFEST_NAME.into(), error)]; snapshots.len()],
    };
    let Some(&(store, _)) = located.first() else { return Vec::new() };
    let pairs: Vec<_> = snapshots
        .iter()
        .zip(located)
        .map(|(stored, (_, index))| (&stored.manifest, index))
        .collect();
    verify_in(store, &pairs, transfer).await
}

async fn verify_in(
    store: &dyn ChunkStore,
    snapshots: &[(&Manifest, &Index)],
    transfer: &Transfer,
) -> Vec<Damage> {
    let (mut seen, mut news) = (HashSet::new(), Vec::new());
    let mut reads = HashMap::<&Chunk, (usize, usize)>::new();
    for (turn, (manifest, index)) in snapshots.iter().enumerate() {
        let blobs = manifest.blobs.iter().map(|(name, &info)| (name, Placed::new(info, index)));
        let new: Vec<_> = blobs.filter(|(_, blob)| seen.insert(blob.clone())).collect();
        for chunk in new.iter().flat_map(|(_, blob)| blob.chunks()) {
            reads.entry(chunk).or_insert((turn, turn)).1 = turn;
        }
        news.push(new);
    }
    reads.retain(|_, (first, last)| first < last);
    let kept = reads.keys().map(|&chunk| (chunk.clone(), OnceCell::new())).collect();
    let mut keeping = Keeping { store, scratch: &transfer.scratch, kept };

    let mut failures = HashMap::new();
    for (turn, (new, (manifest, index))) in news.into_iter().zip(snapshots).enumerate() {
        let names: Vec<_> = new.iter().map(|(name, _)| (*name).clone()).collect();
        let results = fetch(&keeping, manifest, index, &names, transfer).await;
        for ((_, blob), result) in new.into_iter().zip(results) {
            for chunk in blob.chunks() {
                if reads.get(chunk).is_some_and(|&(_, last)| last == turn) {
                    keeping.kept.remove(chunk);
                }
            }
            failures.extend(result.err().map(|error| (blob, error)));
        }
    }
    set_aside(store, &mut failures, transfer.deadline).await;

    let damage = |(manifest, index): &(&Manifest, &Index)| {
        let failure = |(name, &info): (&String, _)| {
            Some((name.clone(), failures.get(&Placed::new(info, index))?.clone()))
        };
        manifest.blobs.iter().filter_map(failure).collect()
    };
    snapshots.iter().map(damage).collect()
}

/// Reading a blob stops at its first bad chunk, so each of them gets a look of its own.
async fn set_aside(
    store: &dyn ChunkStore,
    failures: &mut HashMap<Placed<'_>, SinkError>,
    by: Deadline,
) {
    let damaged = failures.iter().filter(|(_, error)| error.kind == ErrorKind::Damaged);
    let suspects: HashSet<_> = damaged.flat_map(|(blob, _)| blob.chunks()).collect();
    let inspect = async |chunk: &Chunk| {
        // No writer borrows one that is missing or of another size.
        let encoded =
            store.get(chunk, by).await.ok().filter(|it| it.len() == chunk.encoded_size)?;
        let (copy, size, hash) = (encoded.clone(), chunk.size, chunk.hash);
        blocking(move || decompress(copy, size, hash)).await.err()?;
        Some((chunk.clone(), store.set_aside(chunk, encoded, by).await))
    };
    let looks: Vec<_> = suspects.into_iter().map(inspect).collect();
    let looks: Vec<_> =
        stream::iter(looks).buffer_unordered(IN_FLIGHT_BYTES / LARGEST_CHUNK).collect().await;
    let outcomes: HashMap<_, _> = looks.into_iter().flatten().collect();
    for (blob, error) in failures {
        let outcomes = blob.chunks().filter_map(|chunk| outcomes.get(chunk));
        match outcomes.max_by_key(|outcome| outcome.is_err()) {
            Some(Ok(())) => {
                error.message += "; it is set aside, for the next snapshot to store anew"
            }
            Some(Err(cause)) => error.message += &format!("; it could not be set aside: {cause}"),
            None => {}
        }
    }
}

/// Keeps in scratch space the chunks that a later snapshot will want again.
struct Keeping<'a> {
    store: &'a dyn ChunkStore,
    scratch: &'a Scratch,
    kept: HashMap<Chunk, OnceCell<Blob>>,
}

#[async_trait]
impl ChunkStore for Keeping<'_> {
    async fn put(&self, chunk: &Chunk, encoded: Bytes, by: Deadline) -> Result<(), SinkError> {
        self.store.put(chunk, encoded, by).await
    }

    async fn get(&self, chunk: &Chunk, by: Deadline) -> Result<Bytes, SinkError> {
        let Some(kept) = self.kept.get(chunk) else { return self.store.get(chunk, by).await };
        let download = || async {
            let (encoded, mut spool) = (self.store.get(chunk, by).await?, self.scratch.spool());
            let keep = move || spool.write_all(&encoded).and_then(|()| spool.finish());
            blocking(keep).await.map_err(|error| SinkError::scratch(&error))
        };
        let blob = kept.get_or_try_init(download).await?.clone();
        blocking(move || blob.read()).await.map_err(|error| SinkError::scratch(&error))
    }

    async fn set_aside(&self, chunk: &Chunk, found: Bytes, by: Deadline) -> Result<(), SinkError> {
        self.store.set_aside(chunk, found, by).await
    }
}
