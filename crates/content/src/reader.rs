use std::collections::BTreeMap;
use std::io::Write;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use leftoff_core::{Blob, BlobInfo, ErrorKind, SinkError, Spool, Stored, Transfer, blocking};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::envelope::Locator;
use crate::index::{Index, Span};
use crate::{ChunkStore, IN_FLIGHT, IN_FLIGHT_BYTES, LARGEST_CHUNK, decompress};

/// How far one blob reads ahead. It leaves room for the others when one of its chunks is stuck.
const READ_AHEAD: usize = IN_FLIGHT_BYTES / LARGEST_CHUNK - 1;

type Fetched = Result<Blob, SinkError>;

/// Reads a snapshot's blobs of those names, checked against their hashes, and gives a result for
/// each, in order. A chunk that several small blobs share is read once.
pub async fn fetch(snapshot: &Stored, names: &[String], transfer: &Transfer) -> Vec<Fetched> {
    let info = |name: &String| {
        snapshot.manifest.blobs.get(name).copied().ok_or_else(|| SinkError::no_such_blob(name))
    };
    match snapshot.locator() {
        Ok(Locator { store, content }) => {
            read(&**store, content, names.iter().map(info).collect(), transfer).await
        }
        Err(error) => vec![Err(error); names.len()],
    }
}

/// The same for any blobs of an index. An error among them is its own result.
pub(crate) async fn read(
    store: &dyn ChunkStore,
    index: &Index,
    blobs: Vec<Result<BlobInfo, SinkError>>,
    transfer: &Transfer,
) -> Vec<Fetched> {
    let reader = &Reader { store, index, transfer, room: Semaphore::new(IN_FLIGHT_BYTES) };
    let mut results = Vec::new();
    let mut packs = BTreeMap::<usize, Vec<_>>::new();
    let mut jobs = Vec::new();
    let unplaced = || SinkError::damaged("nothing says where the blob is");
    for (place, info) in blobs.into_iter().enumerate() {
        match info.and_then(|info| Ok((info, index.spans(info).ok_or_else(unplaced)?))) {
            Err(error) => results.push((place, Err(error))),
            Ok((info, &[span])) => packs.entry(span.0).or_default().push((place, info, span)),
            Ok((info, spans)) => {
                jobs.push(async move { vec![(place, reader.join(info, spans).await)] }.boxed());
            }
        }
    }
    let unpack = packs.into_iter().map(|(chunk, blobs)| reader.unpack(chunk, blobs).boxed());
    let jobs: Vec<_> = unpack.chain(jobs).collect();
    results.extend(stream::iter(jobs).buffer_unordered(IN_FLIGHT).concat().await);
    results.sort_by_key(|(place, _)| *place);
    results.into_iter().map(|(_, result)| result).collect()
}

struct Reader<'a> {
    store: &'a dyn ChunkStore,
    index: &'a Index,
    transfer: &'a Transfer,
    /// First come, first served, so a blob's next chunk never waits for its later ones.
    room: Semaphore,
}

impl Reader<'_> {
    /// A chunk's content, and its share of memory.
    async fn chunk(&self, place: usize) -> Result<(Bytes, Option<SemaphorePermit<'_>>), SinkError> {
        let chunk = &self.index.chunks[place];
        let room = self.room.acquire_many(chunk.size as u32).await.ok();
        self.transfer.deadline.check()?;
        let encoded = self.store.get(chunk, self.transfer.deadline).await.map_err(|error| {
            let missing = || SinkError::damaged(format!("the chunk {} is missing", chunk.name()));
            if error.kind == ErrorKind::NotFound { missing() } else { error }
        })?;
        let (size, hash) = (chunk.size, chunk.hash);
        Ok((
            blocking(move || decompress(encoded, size, hash)).await.map_err(SinkError::damaged)?,
            room,
        ))
    }

    /// The blobs that lie wholly in one chunk.
    async fn unpack(
        &self,
        chunk: usize,
        blobs: Vec<(usize, BlobInfo, Span)>,
    ) -> Vec<(usize, Fetched)> {
        let (content, _room) = match self.chunk(chunk).await {
            Ok(chunk) => chunk,
            Err(error) => return blobs.iter().map(|blob| (blob.0, Err(error.clone()))).collect(),
        };
        let transfer = self.transfer.clone();
        let unpack = move |(place, info, span)| {
            let spool = append(transfer.scratch.spool(), &content, span, &transfer);
            (place, spool.and_then(|spool| finish(spool, info)))
        };
        blocking(move || blobs.into_iter().map(unpack).collect()).await
    }

    /// A blob of several chunks.
    async fn join(&self, info: BlobInfo, spans: &[Span]) -> Fetched {
        let read = |span: Span| async move { Ok((span, self.chunk(span.0).await?)) };
        let chunks = stream::iter(spans.to_vec()).map(read).buffered(READ_AHEAD);
        let spool = chunks.try_fold(
            self.transfer.scratch.spool_for(info.size),
            |spool, (span, chunk)| async move {
                let (transfer, (content, _room)) = (self.transfer.clone(), chunk);
                blocking(move || append(spool, &content, span, &transfer)).await
            },
        );
        let spool = spool.await?;
        blocking(move || finish(spool, info)).await
    }
}

fn append(
    mut spool: Spool,
    chunk: &[u8],
    Span(_, offset, length): Span,
    transfer: &Transfer,
) -> Result<Spool, SinkError> {
    spool.write_all(&chunk[offset..offset + length]).map_err(|error| SinkError::scratch(&error))?;
    transfer.advance(length as u64);
    Ok(spool)
}

fn finish(spool: Spool, expected: BlobInfo) -> Fetched {
    let blob = spool.finish().map_err(|error| SinkError::scratch(&error))?;
    (blob.info() == expected)
        .then_some(blob)
        .ok_or_else(|| SinkError::damaged(leftoff_core::ChangedWhileRead))
}
