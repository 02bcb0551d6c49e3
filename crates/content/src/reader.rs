use std::collections::BTreeMap;
use std::io::{self, Write};

use bytes::Bytes;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use leftoff_core::{Blob, BlobInfo, ErrorKind, Manifest, SinkError, Spool, Transfer, blocking};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::index::Span;
use crate::{ChunkStore, IN_FLIGHT, IN_FLIGHT_BYTES, Index, LARGEST_CHUNK, decompress};

/// How far one blob reads ahead. It leaves room for the others when one of its chunks is stuck.
const READ_AHEAD: usize = IN_FLIGHT_BYTES / LARGEST_CHUNK - 1;

type Fetched = Result<Blob, SinkError>;

/// Reads the manifest's blobs of those names, checked against their hashes, and gives a result
/// for each, in order. A chunk that several small blobs share is read once.
pub async fn fetch(
    store: &dyn ChunkStore,
    manifest: &Manifest,
    index: &Index,
    names: &[String],
    transfer: &Transfer,
) -> Vec<Fetched> {
    let reader = &Reader { store, index, transfer, room: Semaphore::new(IN_FLIGHT_BYTES) };
    let mut results = Vec::new();
    let mut packs = BTreeMap::<usize, Vec<_>>::new();
    let mut jobs = Vec::new();
    for (place, name) in names.iter().enumerate() {
        match manifest.blobs.get(name).and_then(|&info| Some((info, index.spans(info)?))) {
            None => results.push((place, Err(SinkError::no_such_blob(name)))),
            Some((info, &[span])) => packs.entry(span.0).or_default().push((place, info, span)),
            Some((info, spans)) => {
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
            let missing = || damaged(format!("the chunk {} is missing", chunk.name()));
            if error.kind == ErrorKind::NotFound { missing() } else { error }
        })?;
        let (size, hash) = (chunk.size, chunk.hash);
        Ok((blocking(move || decompress(encoded, size, hash)).await.map_err(damaged)?, room))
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
    spool.write_all(&chunk[offset..offset + length]).map_err(no_room)?;
    transfer.advance(length as u64);
    Ok(spool)
}

fn finish(spool: Spool, expected: BlobInfo) -> Fetched {
    let blob = spool.finish().map_err(no_room)?;
    (blob.info() == expected).then_some(blob).ok_or_else(|| damaged(leftoff_core::ChangedWhileRead))
}

fn damaged(message: impl std::fmt::Display) -> SinkError {
    SinkError::new(ErrorKind::Damaged, message)
}

fn no_room(error: io::Error) -> SinkError {
    SinkError::scratch(&error)
}
