//! Checks many snapshots at once, and reads what they share only once.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use leftoff_core::{
    Blob, BlobInfo, Cipher, Damage, Deadline, ErrorKind, MANIFEST_NAME, Manifest, Scratch,
    SinkError, Stored, Transfer, async_trait, blocking,
};
use tokio::sync::{Mutex, OnceCell};

use crate::buffers::Buffers;
use crate::envelope::Locator;
use crate::index::{Index, Span};
use crate::pages::{self, PackedPage, Page};
use crate::reader::read;
use crate::sealing::Sealing;
use crate::{Chunk, ChunkStore, Envelope, IN_FLIGHT_BYTES, LARGEST_CHUNK};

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
/// what their names say. The snapshots must all be in one store.
pub async fn verify(snapshots: &[Stored], transfer: &Transfer) -> Vec<Damage> {
    let located: Vec<&Locator> = match snapshots.iter().map(Stored::locator).collect() {
        Ok(located) => located,
        Err(error) => return vec![vec![(MANIFEST_NAME.into(), error)]; snapshots.len()],
    };
    let Some(Locator { store, .. }) = located.first() else { return Vec::new() };
    let pages = distinct_pages(&located, transfer.deadline).await;
    let sound = || pages.iter().filter_map(|(key, page)| Some((key, page.as_ref().ok()?)));
    let documents = snapshots.iter().zip(&located).map(|(it, at)| (&it.manifest, &at.content));
    let all: Vec<_> =
        documents.chain(sound().map(|(_, page)| (&page.manifest, &page.content))).collect();
    let mut damage = verify_in(store, &all, transfer).await;
    let in_pages: HashMap<_, _> =
        sound().map(|(key, _)| key).zip(damage.split_off(snapshots.len())).collect();
    for (damage, Locator { content, .. }) in damage.iter_mut().zip(located) {
        let keys: Vec<_> = content.pages.iter().map(|page| placed(page, content)).collect();
        damage.extend(keys.iter().filter_map(|key| in_pages.get(key)).flatten().cloned());
        let unreadable = keys.iter().find_map(|key| pages[key].as_ref().err());
        damage.extend(unreadable.map(|error| (MANIFEST_NAME.into(), error.clone())));
    }
    damage
}

type PlacedPage<'a> = (Page, [Placed<'a>; 2]);

fn placed<'a>(page: &Page, index: &'a Index) -> PlacedPage<'a> {
    (*page, page.parts().map(|part| Placed::new(part.packed, index)))
}

/// Reads each page once, however many snapshots share it.
async fn distinct_pages<'a>(
    snapshots: &[&'a Locator],
    by: Deadline,
) -> HashMap<PlacedPage<'a>, Result<Envelope, SinkError>> {
    let mut read = HashMap::new();
    for snapshot in snapshots {
        let mut new = snapshot.content.pages.clone();
        new.retain(|page| !read.contains_key(&placed(page, &snapshot.content)));
        for (page, fetched) in new.iter().zip(checked_pages(snapshot, &new, by).await) {
            read.insert(placed(page, &snapshot.content), blocking(|| fetched?.unpack()).await);
        }
    }
    read
}

/// Fetches pages, and sets aside the damaged chunks that they are in.
pub(crate) async fn checked_pages(
    snapshot: &Locator,
    pages: &[Page],
    by: Deadline,
) -> Vec<Result<PackedPage, SinkError>> {
    let mut fetched = pages::fetch(snapshot, pages, by).await;
    let failures = pages.iter().zip(&mut fetched).filter_map(|(page, result)| {
        let parts = placed(page, &snapshot.content).1;
        Some((parts.iter().flat_map(Placed::chunks).collect(), result.as_mut().err()?))
    });
    set_aside(&*snapshot.store, failures.collect(), by).await;
    fetched
}

async fn verify_in(
    store: &Arc<dyn ChunkStore>,
    snapshots: &[(&Manifest, &Index)],
    transfer: &Transfer,
) -> Vec<Damage> {
    let (mut seen, mut news) = (HashSet::new(), Vec::new());
    let mut reads = HashMap::<&Chunk, (usize, usize)>::new();
    for (turn, (manifest, index)) in snapshots.iter().enumerate() {
        let blobs = manifest.blobs.values().map(|&info| Placed::new(info, index));
        let new: Vec<_> = blobs.filter(|blob| seen.insert(blob.clone())).collect();
        for chunk in new.iter().flat_map(Placed::chunks) {
            reads.entry(chunk).or_insert((turn, turn)).1 = turn;
        }
        news.push(new);
    }
    reads.retain(|_, (first, last)| first < last);
    let kept = Mutex::new(reads.keys().map(|&chunk| (chunk.clone(), Arc::default())).collect());
    let scratch = transfer.scratch.clone();
    let keeping = Arc::new(Keeping { store: store.clone(), scratch, kept });

    let mut failures = HashMap::new();
    for (turn, (new, (_, index))) in news.into_iter().zip(snapshots).enumerate() {
        let infos = new.iter().map(|blob| Ok(blob.0)).collect();
        let results = read(keeping.clone(), index, infos, &HashSet::new(), transfer).await;
        for (blob, result) in new.into_iter().zip(results) {
            for chunk in blob.chunks() {
                if reads.get(chunk).is_some_and(|&(_, last)| last == turn) {
                    keeping.kept.lock().await.remove(chunk);
                }
            }
            failures.extend(result.err().map(|error| (blob, error)));
        }
    }
    let suspects = failures.iter_mut().map(|(blob, error)| (blob.chunks().collect(), error));
    set_aside(&**store, suspects.collect(), transfer.deadline).await;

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
    failures: Vec<(Vec<&Chunk>, &mut SinkError)>,
    by: Deadline,
) {
    let damaged = failures.iter().filter(|(_, error)| error.kind == ErrorKind::Damaged);
    let suspects: HashSet<_> = damaged.flat_map(|(chunks, _)| chunks).copied().collect();
    let inspect = async |chunk: &Chunk| {
        // No writer borrows one that is missing or of another size.
        let encoded =
            store.get(chunk, by).await.ok().filter(|it| it.len() == chunk.encoded_size)?;
        let (copy, sealing, named) = (encoded.clone(), Sealing::of(store), chunk.clone());
        blocking(move || sealing.decode(&Buffers::default(), &named, copy)).await.err()?;
        Some((chunk.clone(), store.set_aside(chunk, encoded, by).await))
    };
    let looks: Vec<_> = suspects.into_iter().map(inspect).collect();
    let looks: Vec<_> =
        stream::iter(looks).buffer_unordered(IN_FLIGHT_BYTES / LARGEST_CHUNK).collect().await;
    let outcomes: HashMap<_, _> = looks.into_iter().flatten().collect();
    for (chunks, error) in failures {
        let outcomes = chunks.into_iter().filter_map(|chunk| outcomes.get(chunk));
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
struct Keeping {
    store: Arc<dyn ChunkStore>,
    scratch: Scratch,
    kept: Mutex<HashMap<Chunk, Arc<OnceCell<Blob>>>>,
}

#[async_trait]
impl ChunkStore for Keeping {
    async fn put(&self, chunk: &Chunk, encoded: Bytes, by: Deadline) -> Result<(), SinkError> {
        self.store.put(chunk, encoded, by).await
    }

    async fn get(&self, chunk: &Chunk, by: Deadline) -> Result<Bytes, SinkError> {
        let kept = self.kept.lock().await.get(chunk).cloned();
        let Some(kept) = kept else { return self.store.get(chunk, by).await };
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

    async fn prepare(&self, chunks: Vec<Chunk>, transfer: &Transfer) -> Result<(), SinkError> {
        self.store.prepare(chunks, transfer).await
    }

    fn cipher(&self) -> Option<Arc<dyn Cipher>> {
        self.store.cipher()
    }
}
