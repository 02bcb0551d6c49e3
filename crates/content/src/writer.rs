use std::collections::{HashMap, HashSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures::{StreamExt, stream};
use leftoff_core::{
    Blob, Deadline, ErrorKind, Hash, Manifest, NamedBlob, PutOutcome, Scratch, SinkError, Stored,
    Transfer, blocking,
};
use tokio::sync::Semaphore;

use crate::envelope::{self, Locator};
use crate::index::{Index, IndexBuilder, Span};
use crate::pages::{self, MOST_UNPAGED, Page};
use crate::pieces::{Piece, Pieces, is_small};
use crate::sealing::Sealing;
use crate::sender::Sender;
use crate::verify::checked_pages;
use crate::{Chunk, ChunkStore, IN_FLIGHT, IN_FLIGHT_BYTES};

/// A chunk is thin when a snapshot needs less of it than this.
const THIN: usize = 128 << 10;

/// Each checkpoint that changes a few files adds a thin chunk. Past this many they are packed
/// anew, so that a restore stays a handful of requests.
const MOST_THIN: usize = 12;

/// Stores the blobs of one snapshot, and sends only content that the store lacks.
#[derive(Debug)]
pub struct Writer {
    tag: String,
    held: IndexBuilder,
    most_unpaged: usize,
}

/// A snapshot that lacks only its document.
#[derive(Debug)]
pub struct Sealed {
    /// What [`parse_document`](crate::parse_document) reads.
    pub document: Bytes,
    /// Every chunk that it needs.
    pub chunks: Vec<Chunk>,
}

impl Writer {
    /// `tag` goes into the name of each new chunk; see [`Chunk::tag`].
    pub fn new(tag: String) -> Self {
        Self { tag, held: IndexBuilder::default(), most_unpaged: MOST_UNPAGED }
    }

    /// The same, but even a long manifest stays in its document, so sealing stores no chunk.
    #[must_use]
    pub fn unpaged(self) -> Self {
        Self { most_unpaged: usize::MAX, ..self }
    }

    /// Counts no longer on chunks that have turned out to be lost, nor on the blobs in them.
    pub fn forget(&mut self, is_lost: impl Fn(&Chunk) -> bool) {
        let before = std::mem::take(&mut self.held);
        self.held.merge(&before.index, |chunk| !is_lost(chunk));
    }

    /// Counts on those chunks of an earlier snapshot that are `still_there`. A blob that they
    /// hold is not read. It gives false if a page of that snapshot turns out to be damaged.
    pub async fn borrow(
        &mut self,
        earlier: &Stored,
        still_there: impl Fn(&Chunk) -> bool,
        by: Deadline,
    ) -> bool {
        let Ok(locator @ Locator { content, .. }) = earlier.locator() else { return true };
        let (mut unread, mut is_sound) = (HashSet::new(), true);
        let fetched = checked_pages(locator, &content.pages, by).await;
        for (page, fetched) in content.pages.iter().zip(fetched) {
            match blocking(|| fetched?.places()).await {
                Ok((_, places)) => self.held.merge(&places, &still_there),
                Err(error) => {
                    is_sound &= error.kind != ErrorKind::Damaged;
                    let spans = page.parts().map(|part| content.spans(part.packed));
                    let spans = spans.into_iter().flatten().flatten();
                    unread.extend(spans.map(|&Span(chunk, ..)| &content.chunks[chunk]));
                }
            }
        }
        self.held.merge(content, |chunk| still_there(chunk) && !unread.contains(chunk));
        is_sound
    }

    /// Stores blobs, and gives an outcome for each, in order.
    pub async fn put(
        &mut self,
        store: &dyn ChunkStore,
        blobs: &[NamedBlob],
        transfer: &Transfer,
    ) -> Vec<PutOutcome> {
        self.put_blobs(store, blobs.iter().map(|named| &named.blob).collect(), transfer).await
    }

    /// Stores the pages of a long manifest that the store lacks, and makes the snapshot's
    /// document. It fails if one of the manifest's blobs is not stored.
    pub async fn seal(
        &mut self,
        store: &dyn ChunkStore,
        manifest: &Manifest,
        by: Deadline,
    ) -> Result<Sealed, SinkError> {
        let (mut needed, mut parts) = (IndexBuilder::default(), Vec::new());
        let abridged = (manifest.files.len() > self.most_unpaged).then(|| manifest.abridged());
        if abridged.is_some() {
            for files in pages::cut(&manifest.files) {
                let (page, blobs) = Page::write(files, manifest, &self.held.index, &mut needed)?;
                needed.index.pages.push(page);
                parts.extend(blobs);
            }
        }
        let transfer = Transfer::new(by, Scratch::in_memory());
        for outcome in self.put_blobs(store, parts.iter().collect(), &transfer).await {
            if let PutOutcome::Failed(error) = outcome {
                return Err(error);
            }
        }
        let (manifest, held) = (abridged.as_ref().unwrap_or(manifest), &self.held.index);
        let blobs = manifest.blobs.iter().map(|(name, &info)| (name.as_str(), info));
        for (name, info) in blobs.chain(parts.iter().map(|part| ("a page", part.info()))) {
            let spans = held.spans(info).ok_or_else(|| SinkError::never_stored(name))?;
            needed.copy_blob(info.hash, spans, held);
        }
        let document = envelope::encode(manifest, &needed.index, &Sealing::of(store))?;
        Ok(Sealed { document, chunks: needed.index.chunks })
    }

    async fn put_blobs(
        &mut self,
        store: &dyn ChunkStore,
        blobs: Vec<&Blob>,
        transfer: &Transfer,
    ) -> Vec<PutOutcome> {
        let scattered = self.scattered(&blobs);
        let mut outcomes = vec![PutOutcome::Stored; blobs.len()];
        let mut waiting: Vec<_> = (0..blobs.len()).collect();
        let mut repack = &scattered;
        let nothing = HashSet::new();
        // Of blobs with equal content one is sent. If it cannot be read, the next has its turn.
        while !waiting.is_empty() {
            let (mut turn, mut seen) = (Vec::new(), HashSet::new());
            waiting.retain(|&place| {
                let blob = blobs[place];
                if self.holds(blob) && !repack.contains(&blob.info().hash) {
                    transfer.advance(blob.size());
                    return false;
                }
                let is_first = seen.insert(blob.info().hash);
                turn.extend(is_first.then_some(place));
                !is_first
            });
            let sent: Vec<_> = turn.iter().map(|&place| blobs[place].clone()).collect();
            let mut refused = HashMap::new();
            for (place, outcome) in turn.into_iter().zip(self.send(store, &sent, transfer).await) {
                if !self.holds(blobs[place]) {
                    if let PutOutcome::Failed(_) = outcome {
                        refused.insert(blobs[place].info().hash, outcome.clone());
                    }
                    outcomes[place] = outcome;
                }
            }
            waiting.retain(|&place| {
                let refusal = refused.get(&blobs[place].info().hash);
                refusal.inspect(|&refusal| outcomes[place] = refusal.clone()).is_none()
            });
            repack = &nothing;
        }
        outcomes
    }

    /// Whether all of a blob is in chunks that it counts on.
    pub fn holds(&self, blob: &Blob) -> bool {
        self.held.index.spans(blob.info()).is_some()
    }

    /// The small blobs that are held, but in too many thin chunks.
    fn scattered(&self, blobs: &[&Blob]) -> HashSet<Hash> {
        let mut packs = HashMap::<usize, HashMap<Hash, usize>>::new();
        for blob in blobs.iter().filter(|blob| is_small(blob)) {
            if let Some(&[Span(chunk, _, length)]) = self.held.index.spans(blob.info()) {
                packs.entry(chunk).or_default().insert(blob.info().hash, length);
            }
        }
        packs.retain(|_, needed| needed.values().sum::<usize>() < THIN);
        if packs.len() <= MOST_THIN {
            return HashSet::new();
        }
        packs.into_values().flat_map(HashMap::into_keys).collect()
    }

    /// Reads and stores distinct blobs, and adds those that arrive whole to what is held.
    async fn send(
        &mut self,
        store: &dyn ChunkStore,
        blobs: &[Blob],
        transfer: &Transfer,
    ) -> Vec<PutOutcome> {
        if blobs.is_empty() {
            return Vec::new();
        }
        let sender = Sender::new(store, &self.tag, &self.held.index, transfer.deadline);
        let failed: Vec<_> = blobs.iter().map(|_| AtomicBool::new(false)).collect();
        let pieces = stream::unfold(Pieces::new(blobs, Sealing::of(store)), |mut pieces| {
            pieces.abandon_if(|blob| failed[blob].load(Relaxed));
            blocking(move || pieces.next().map(|piece| (piece, pieces)))
        });
        let room = &Arc::new(Semaphore::new(IN_FLIGHT_BYTES));
        let admitted = pieces.then(|piece: Piece| async move {
            (room.clone().acquire_many_owned(piece.bytes.len() as u32).await, piece)
        });
        let sender = &sender;
        let sent = admitted.boxed().map(|(share, mut piece)| async move {
            let _share = share;
            let bytes = std::mem::take(&mut piece.bytes);
            let chunk = if bytes.is_empty() { None } else { Some(sender.send(bytes).await) };
            (piece, chunk)
        });
        let time_is_up = tokio::time::sleep(transfer.deadline.remaining());
        let mut sent = pin!(sent.buffer_unordered(IN_FLIGHT).take_until(time_is_up));

        let mut arrivals = vec![Arrivals::default(); blobs.len()];
        while let Some((piece, chunk)) = sent.next().await {
            for (blob, error) in piece.unreadable {
                arrivals[blob].failure = Some(PutOutcome::Unreadable(error.to_string()));
            }
            let Some(chunk) = chunk else { continue };
            let chunk = chunk.map(|chunk| self.held.add_chunk(&chunk));
            for portion in piece.portions {
                transfer.advance(portion.length as u64);
                let arrivals = &mut arrivals[portion.blob];
                match &chunk {
                    Ok(chunk) => {
                        let span = Span(*chunk, portion.offset_in_piece, portion.length);
                        arrivals.spans.push((portion.offset_in_blob, span));
                    }
                    Err(error) => {
                        failed[portion.blob].store(true, Relaxed);
                        arrivals.failure.get_or_insert_with(|| PutOutcome::Failed(error.clone()));
                    }
                }
            }
        }
        let finished = blobs.iter().zip(arrivals);
        finished.map(|(blob, arrivals)| arrivals.finish(blob, &mut self.held.index)).collect()
    }
}

/// What has become of one blob's portions.
#[derive(Clone, Default)]
struct Arrivals {
    spans: Vec<(u64, Span)>,
    failure: Option<PutOutcome>,
}

impl Arrivals {
    /// A blob that changed never yields its last byte, so one that adds up is the right one.
    fn finish(mut self, blob: &Blob, index: &mut Index) -> PutOutcome {
        let arrived: u64 = self.spans.iter().map(|(_, Span(_, _, length))| *length as u64).sum();
        if arrived != blob.size() {
            return self.failure.unwrap_or_else(|| PutOutcome::Failed(SinkError::timed_out()));
        }
        self.spans.sort_by_key(|(offset, _)| *offset);
        index.blobs.insert(blob.info().hash, self.spans.iter().map(|(_, span)| *span).collect());
        PutOutcome::Stored
    }
}
