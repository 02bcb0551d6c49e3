use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use leftoff_core::{
    Blob, BlobInfo, Cancel, ErrorKind, SinkError, Spool, Stored, Transfer, blocking,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::buffers::Buffers;
use crate::deferred::{WORTH_DEFERRING, defer};
use crate::envelope::Locator;
use crate::index::{Index, Span};
use crate::older::{Older, Part};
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
    let mut results = Vec::new();
    let mut packs = BTreeMap::<usize, Vec<_>>::new();
    let mut long = Vec::new();
    let unplaced = || SinkError::damaged("nothing says where the blob is");
    for (place, info) in blobs.clone().into_iter().enumerate() {
        match info.and_then(|info| Ok((info, content.spans(info).ok_or_else(unplaced)?))) {
            Err(error) => results.push((place, Err(error))),
            Ok((info, spans)) if deferred.contains(&place) => {
                results.push((place, Ok(defer(reader.clone(), info, parts_of(spans, content)))));
            }
            Ok((info, &[span])) => packs.entry(span.0).or_default().push((place, info, span)),
            Ok((info, spans)) => long.push((place, info, parts_of(spans, content))),
        }
    }
    let mut needed: BTreeSet<_> = packs.keys().copied().collect();
    let mut jobs = Vec::new();
    for (place, info, parts) in long {
        let parts = reader.locate(info, parts).await;
        needed.extend(parts.iter().filter(|part| part.nearby.is_none()).map(|part| part.span.0));
        jobs.push(reader.join(info, parts).map(move |blob| vec![(place, blob)]).boxed());
    }
    let needed = needed.into_iter().map(|at| content.chunks[at].clone()).collect();
    if let Err(error) = reader.prepare(needed).await {
        return blobs.into_iter().map(|info| info.and(Err(error.clone()))).collect();
    }
    let unpack =
        packs.into_iter().map(|(at, blobs)| reader.unpack(&content.chunks[at], blobs).boxed());
    let jobs: Vec<_> = unpack.chain(jobs).collect();
    results.extend(stream::iter(jobs).buffer_unordered(IN_FLIGHT).concat().await);
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

fn parts_of(spans: &[Span], index: &Index) -> Vec<Part> {
    let part = |&span: &Span| Part { chunk: index.chunks[span.0].clone(), span, nearby: None };
    spans.iter().map(part).collect()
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
    pub(crate) async fn prepare(&self, chunks: Vec<Chunk>) -> Result<(), SinkError> {
        self.store.prepare(chunks, &self.transfer).await
    }

    fn check_wanted(&self) -> Result<(), SinkError> {
        self.transfer.deadline.check()?;
        let cancelled = self.transfer.defer_until.iter().try_for_each(Cancel::check);
        cancelled.map_err(|_| SinkError::permanent(STOPPED))
    }

    /// What `read` makes of a file, if it can be opened.
    async fn with_older<T: Send + 'static>(
        &self,
        path: Arc<Path>,
        read: impl FnOnce(Older<'_>) -> T + Send + 'static,
    ) -> Option<T> {
        let (buffers, sealing) = (self.buffers.clone(), Sealing::of(&*self.store));
        blocking(move || Older::open(&path, &sealing, &buffers).map(read)).await
    }

    /// Notes which of a blob's parts need not come from the store.
    pub(crate) async fn locate(&self, info: BlobInfo, mut parts: Vec<Part>) -> Vec<Part> {
        let Some(path) = self.transfer.older.get(&info.hash) else { return parts };
        let (path, reader, wanted) = (Arc::<Path>::from(&**path), self.clone(), parts.clone());
        let find = move |older: Older<'_>| older.find(&wanted, || reader.check_wanted().is_ok());
        let found = self.with_older(path.clone(), find).await.unwrap_or_default();
        for (part, offset) in parts.iter_mut().zip(found) {
            part.nearby = offset.map(|offset| (path.clone(), offset));
        }
        parts
    }

    async fn chunk(
        &self,
        chunk: &Chunk,
        nearby: Option<(Arc<Path>, u64)>,
    ) -> Result<Admitted, SinkError> {
        let room = self.room.clone().acquire_many_owned(chunk.size as u32).await.ok();
        self.check_wanted()?;
        if let Some((path, offset)) = nearby {
            let wanted = chunk.clone();
            match self.with_older(path, move |older| older.read(&wanted, offset)).await.flatten() {
                Some(content) => return Ok((content, room)),
                // The file has changed since.
                None => self.prepare(vec![chunk.clone()]).await?,
            }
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

    /// The bytes of these parts, in order.
    pub(crate) fn parts(
        &self,
        parts: Vec<Part>,
    ) -> impl Stream<Item = Result<Admitted, SinkError>> {
        let read = move |Part { chunk, span, nearby }: Part| async move {
            let (content, room) = self.chunk(&chunk, nearby).await?;
            Ok((self.part(&content, span), room))
        };
        stream::iter(parts).map(read).buffered(READ_AHEAD)
    }

    /// The blobs that lie wholly in one chunk.
    async fn unpack(
        &self,
        chunk: &Chunk,
        blobs: Vec<(usize, BlobInfo, Span)>,
    ) -> Vec<(usize, Fetched)> {
        let (content, _room) = match self.chunk(chunk, None).await {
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
    async fn join(&self, info: BlobInfo, parts: Vec<Part>) -> Fetched {
        let spool = self.transfer.scratch.spool_for(info.size);
        let add = |spool, (part, room): Admitted| async move {
            let _room = room;
            blocking(move || append(spool, &part)).await
        };
        let spool = self.parts(parts).try_fold(spool, add).await?;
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
