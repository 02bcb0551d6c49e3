use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use leftoff_core::{Blob, BlobInfo, ErrorKind, SinkError, Spool, Stored, Transfer, blocking};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::buffers::Buffers;
use crate::deferred::{WORTH_DEFERRING, defer};
use crate::envelope::Locator;
use crate::index::{Index, Span};
use crate::sealing::Sealing;
use crate::{Chunk, ChunkStore, IN_FLIGHT, IN_FLIGHT_BYTES, LARGEST_CHUNK};

/// How far one blob reads ahead. It leaves room for the others when one of its chunks is stuck.
const READ_AHEAD: usize = IN_FLIGHT_BYTES / LARGEST_CHUNK - 1;

pub(crate) const STOPPED: &str = "the download was stopped";

type Fetched = Result<Blob, SinkError>;

/// Some content, and its share of memory.
pub(crate) type Admitted = (Bytes, Option<OwnedSemaphorePermit>);

/// Reads a snapshot's blobs of those names, checked against their hashes, and gives a result for
/// each, in order. A chunk that several small blobs share is read once.
pub async fn fetch(snapshot: &Stored, names: &[String], transfer: &Transfer) -> Vec<Fetched> {
    let manifest = &snapshot.manifest;
    let info = |name: &String| {
        manifest.blobs.get(name).copied().ok_or_else(|| SinkError::no_such_blob(name))
    };
    let blobs: Vec<_> = names.iter().map(info).collect();
    let is_large = |blob: &BlobInfo| blob.size > WORTH_DEFERRING;
    let mut deferred = HashSet::new();
    if transfer.defer_until.is_some() && blobs.iter().flatten().any(is_large) {
        let of_entries: HashSet<_> = manifest.entries().filter_map(|(_, name, _)| name).collect();
        let is_due =
            |&at: &usize| of_entries.contains(&names[at]) && blobs[at].iter().any(is_large);
        deferred.extend((0..names.len()).filter(is_due));
    }
    match snapshot.locator() {
        Ok(Locator { store, content }) => {
            read(store.clone(), content, blobs, &deferred, transfer).await
        }
        Err(error) => vec![Err(error); names.len()],
    }
}

/// The same for any blobs of an index, of which those at some places are `deferred`. An error
/// among them is its own result.
pub(crate) async fn read(
    store: Arc<dyn ChunkStore>,
    content: &Index,
    blobs: Vec<Result<BlobInfo, SinkError>>,
    deferred: &HashSet<usize>,
    transfer: &Transfer,
) -> Vec<Fetched> {
    let reader = &Reader {
        store,
        transfer: transfer.clone(),
        room: Arc::new(Semaphore::new(IN_FLIGHT_BYTES)),
        buffers: Arc::default(),
    };
    let due = blobs.iter().enumerate().filter(|(place, _)| !deferred.contains(place));
    let spans = due.filter_map(|(_, info)| content.spans(*info.as_ref().ok()?)).flatten();
    let needed: BTreeSet<_> = spans.map(|span| span.0).collect();
    if let Err(error) = reader.prepare(needed.iter().map(|&at| &content.chunks[at])).await {
        return blobs.into_iter().map(|info| info.and(Err(error.clone()))).collect();
    }
    let mut results = Vec::new();
    let mut packs = BTreeMap::<usize, Vec<_>>::new();
    let mut jobs = Vec::new();
    let unplaced = || SinkError::damaged("nothing says where the blob is");
    for (place, info) in blobs.into_iter().enumerate() {
        match info.and_then(|info| Ok((info, content.spans(info).ok_or_else(unplaced)?))) {
            Err(error) => results.push((place, Err(error))),
            Ok((info, spans)) if deferred.contains(&place) => {
                results.push((place, Ok(defer(reader.clone(), info, located(spans, content)))));
            }
            Ok((info, &[span])) => packs.entry(span.0).or_default().push((place, info, span)),
            Ok((info, spans)) => {
                let joined = reader.join(info, located(spans, content));
                jobs.push(joined.map(move |blob| vec![(place, blob)]).boxed());
            }
        }
    }
    let unpack =
        packs.into_iter().map(|(at, blobs)| reader.unpack(&content.chunks[at], blobs).boxed());
    let jobs: Vec<_> = unpack.chain(jobs).collect();
    results.extend(stream::iter(jobs).buffer_unordered(IN_FLIGHT).concat().await);
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

fn located(spans: &[Span], index: &Index) -> Vec<(Chunk, Span)> {
    spans.iter().map(|&span| (index.chunks[span.0].clone(), span)).collect()
}

#[derive(Clone)]
pub(crate) struct Reader {
    store: Arc<dyn ChunkStore>,
    transfer: Transfer,
    /// First come, first served, so a blob's next chunk never waits for its later ones.
    room: Arc<Semaphore>,
    buffers: Arc<Buffers>,
}

impl Reader {
    pub(crate) fn prepare<'a>(
        &self,
        chunks: impl Iterator<Item = &'a Chunk>,
    ) -> BoxFuture<'_, Result<(), SinkError>> {
        self.store.prepare(chunks.cloned().collect(), &self.transfer)
    }
    async fn chunk(&self, chunk: &Chunk) -> Result<Admitted, SinkError> {
        let room = self.room.clone().acquire_many_owned(chunk.size as u32).await.ok();
        self.transfer.deadline.check()?;
        if self.transfer.defer_until.as_ref().is_some_and(|cancel| cancel.check().is_err()) {
            return Err(SinkError::permanent(STOPPED));
        }
        let encoded = self.store.get(chunk, self.transfer.deadline).await.map_err(|error| {
            let missing = || SinkError::damaged(format!("the chunk {} is missing", chunk.name()));
            if error.kind == ErrorKind::NotFound { missing() } else { error }
        })?;
        let (buffers, sealing, chunk) =
            (self.buffers.clone(), Sealing::of(&*self.store), chunk.clone());
        Ok((blocking(move || sealing.decode(&buffers, &chunk, encoded)).await?, room))
    }

    fn part(&self, chunk: &Bytes, Span(_, offset, length): Span) -> Bytes {
        self.transfer.advance(length as u64);
        chunk.slice(offset..offset + length)
    }

    /// The bytes of these spans, in order.
    pub(crate) fn parts(
        &self,
        spans: Vec<(Chunk, Span)>,
    ) -> impl Stream<Item = Result<Admitted, SinkError>> {
        let read = move |(chunk, span): (Chunk, Span)| async move {
            let (content, room) = self.chunk(&chunk).await?;
            Ok((self.part(&content, span), room))
        };
        stream::iter(spans).map(read).buffered(READ_AHEAD)
    }

    /// The blobs that lie wholly in one chunk.
    async fn unpack(
        &self,
        chunk: &Chunk,
        blobs: Vec<(usize, BlobInfo, Span)>,
    ) -> Vec<(usize, Fetched)> {
        let (content, _room) = match self.chunk(chunk).await {
            Ok(chunk) => chunk,
            Err(error) => return blobs.iter().map(|blob| (blob.0, Err(error.clone()))).collect(),
        };
        let reader = self.clone();
        let unpack = move |(place, info, span)| {
            let spool = append(reader.transfer.scratch.spool(), &reader.part(&content, span));
            (place, spool.and_then(|spool| finish(spool, info)))
        };
        blocking(move || blobs.into_iter().map(unpack).collect()).await
    }

    /// A blob of several chunks.
    async fn join(&self, info: BlobInfo, spans: Vec<(Chunk, Span)>) -> Fetched {
        let spool = self.transfer.scratch.spool_for(info.size);
        let add = |spool, (part, room): Admitted| async move {
            let _room = room;
            blocking(move || append(spool, &part)).await
        };
        let spool = self.parts(spans).try_fold(spool, add).await?;
        blocking(move || finish(spool, info)).await
    }
}

fn append(mut spool: Spool, bytes: &[u8]) -> Result<Spool, SinkError> {
    spool.write_all(bytes).map_err(|error| SinkError::scratch(&error))?;
    Ok(spool)
}

fn finish(spool: Spool, expected: BlobInfo) -> Fetched {
    let blob = spool.finish().map_err(|error| SinkError::scratch(&error))?;
    (blob.info() == expected)
        .then_some(blob)
        .ok_or_else(|| SinkError::damaged(leftoff_core::ChangedWhileRead))
}
