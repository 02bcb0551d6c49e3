//! Snapshots in a private folder, for callers with no runtime. Nothing is read until it is needed.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use bytes::{Buf, Bytes};
use leftoff_core::{
    Blob, BlobInfo, Cancel, Deadline, Hash, Manifest, NamedBlob, PutOutcome, Scratch, SinkError,
    Transfer, async_trait, blocking, create_private_folder, replace_file,
};
use tokio::runtime::{Handle, Runtime};

use crate::index::{Index, Span};
use crate::pages::PackedPage;
use crate::{Chunk, ChunkStore, Envelope, Inheritance, Writer, decompress};

/// There is one writer at a time, so equal chunks can share a name.
const TAG: &str = "0";
/// So many decoded chunks are kept, as neighbouring files share theirs.
const DECODED: usize = 8;

/// Chunks, and a document for each snapshot. The caller keeps writers and sweeps apart. Damaged or
/// missing content is [`io::ErrorKind::InvalidData`].
#[derive(Clone)]
pub struct Folder(Arc<Shared>);

struct Shared {
    chunks: PathBuf,
    documents: PathBuf,
    /// Written whenever a chunk fails its hash.
    damage: PathBuf,
    decoded: Mutex<VecDeque<(Hash, Bytes)>>,
}

/// A snapshot on its way into a [`Folder`].
pub struct Addition {
    folder: Folder,
    chunks: Arc<Chunks>,
    writer: Writer,
    transfer: Transfer,
}

/// A [`Folder`]'s chunks as one [`Addition`] uses them.
struct Chunks {
    folder: Folder,
    cancel: Cancel,
    /// The first write that failed, with its kind, which a [`SinkError`] does not keep.
    failure: Mutex<Option<io::Error>>,
    written: AtomicU64,
}

fn damaged(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause)
}

fn read_needed(path: &Path) -> io::Result<Vec<u8>> {
    fs::read(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => damaged(format!("{} is gone", path.display())),
        _ => error,
    })
}

/// On a thread of its own if the caller's is in a runtime already.
fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> io::Result<T> {
    let run = |runtime: Runtime| runtime.block_on(work);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_time().build();
    if Handle::try_current().is_err() {
        return runtime().map(run);
    }
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || runtime().map(run))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl Folder {
    /// This does no I/O.
    pub fn new(path: &Path) -> Self {
        let [chunks, documents, damage] = ["chunks", "documents", "damage"].map(|it| path.join(it));
        Self(Arc::new(Shared { chunks, documents, damage, decoded: Mutex::default() }))
    }

    /// Starts a snapshot, which stores only the content that `earlier` lacks. With `and_base`, what
    /// that has inherited counts too.
    pub fn add(
        &self,
        earlier: Option<&str>,
        and_base: bool,
        cancel: &Cancel,
    ) -> io::Result<Addition> {
        create_private_folder(&self.0.chunks)?;
        let (folder, (failure, written)) = (self.clone(), Default::default());
        let chunks = Arc::new(Chunks { folder, cancel: cancel.clone(), failure, written });
        let (mut writer, never) = (Writer::new(TAG.into()), Deadline::after(Duration::MAX));
        let earlier = earlier.and_then(|name| self.with_base(name).ok()).unwrap_or_default();
        for (_, earlier) in earlier.into_iter().take(1 + usize::from(and_base)) {
            let earlier = earlier.into_stored(chunks.clone(), None);
            block_on(writer.borrow(&earlier, |chunk| self.has(chunk), never))?;
        }
        let transfer = Transfer::new(never, Scratch::in_memory());
        Ok(Addition { folder: self.clone(), chunks, writer, transfer })
    }

    /// A snapshot's manifest and blobs.
    pub fn open(&self, name: &str) -> io::Result<(Manifest, HashMap<String, Blob>)> {
        let own = self.open_own(name)?;
        match Inheritance::of(&own.0) {
            Some(inheritance) => inheritance.add_to(own, self.open_own(&inheritance.from)?),
            None => Ok(own),
        }
    }

    /// The same without the files of its [`Inheritance`].
    pub fn open_own(&self, name: &str) -> io::Result<(Manifest, HashMap<String, Blob>)> {
        let Envelope { mut manifest, content } = self.envelope(name)?;
        let (content, mut blobs) = (Arc::new(content), HashMap::new());
        let mut add = |listed: &Manifest, index: &Arc<Index>| {
            let blob = |(name, info): (&String, &BlobInfo)| (name.clone(), self.blob(*info, index));
            blobs.extend(listed.blobs.iter().map(blob));
        };
        add(&manifest, &content);
        if content.is_paged() {
            manifest.files.clear();
        }
        for &page in &content.pages {
            let parts = page.parts().map(|part| self.blob(part.packed, &content));
            let page = PackedPage::new(page, parts).unpack().map_err(damaged)?;
            add(&page.manifest, &Arc::new(page.content));
            manifest.files.extend(page.manifest.files);
            manifest.blobs.extend(page.manifest.blobs);
        }
        Ok((manifest, blobs))
    }

    /// Whether a snapshot and all of its chunks are there. This reads no chunk.
    pub fn is_whole(&self, name: &str) -> bool {
        let is_whole = |(_, it): &(_, Envelope)| it.content.chunks.iter().all(|it| self.has(it));
        self.with_base(name).is_ok_and(|both| both.iter().all(is_whole))
    }

    /// The files that make up a snapshot, and then their folders.
    pub fn paths_of(&self, name: &str) -> io::Result<Vec<PathBuf>> {
        let Shared { documents, chunks: folder, .. } = &*self.0;
        let mut paths = Vec::new();
        for (name, envelope) in self.with_base(name)? {
            paths.extend(envelope.content.chunks.iter().map(|chunk| self.path(chunk)));
            paths.push(documents.join(name));
        }
        paths.extend([folder.clone(), documents.clone()]);
        Ok(paths)
    }

    /// Every file that none of these snapshots needs. A damaged one needs nothing.
    pub fn garbage<'a>(&self, kept: impl Iterator<Item = &'a str>) -> io::Result<Vec<PathBuf>> {
        let mut needed = HashSet::new();
        for name in kept {
            match self.paths_of(name) {
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {}
                paths => needed.extend(paths?),
            }
        }
        let all = [&self.0.documents, &self.0.chunks].into_iter().flat_map(fs::read_dir).flatten();
        Ok(all.flatten().map(|entry| entry.path()).filter(|path| !needed.contains(path)).collect())
    }

    /// A snapshot, and then any that it inherits from, each with its name.
    fn with_base(&self, name: &str) -> io::Result<Vec<(String, Envelope)>> {
        let own = self.envelope(name)?;
        let base = Inheritance::of(&own.manifest)
            .map(|it| Ok((it.from.clone(), self.envelope(&it.from)?)));
        [Ok((name.to_owned(), own))].into_iter().chain(base).collect()
    }

    fn envelope(&self, name: &str) -> io::Result<Envelope> {
        let packed = read_needed(&self.0.documents.join(name))?;
        Envelope::parse_own(&zstd::decode_all(&packed[..]).map_err(damaged)?).map_err(damaged)
    }

    fn path(&self, chunk: &Chunk) -> PathBuf {
        self.0.chunks.join(chunk.name())
    }

    /// A power cut can leave a new file short, and what damaged one chunk may have damaged all.
    fn has(&self, chunk: &Chunk) -> bool {
        let damaged_at = self.0.damage.metadata().and_then(|note| note.modified()).ok();
        self.path(chunk).metadata().is_ok_and(|file| {
            file.len() == chunk.encoded_size as u64 && file.modified().ok() > damaged_at
        })
    }

    fn blob(&self, info: BlobInfo, index: &Arc<Index>) -> Blob {
        let (folder, index) = (self.clone(), index.clone());
        Blob::deferred(info, move || Parts {
            folder: folder.clone(),
            spans: index.spans(info).unwrap_or_default().iter().copied().collect(),
            index: index.clone(),
            current: Bytes::new(),
        })
    }

    fn decoded(&self, chunk: &Chunk) -> io::Result<Bytes> {
        let recent = || self.0.decoded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, content)) = recent().iter().find(|(hash, _)| *hash == chunk.hash) {
            return Ok(content.clone());
        }
        let content = decompress(read_needed(&self.path(chunk))?.into(), chunk.size, chunk.hash);
        let content = content.inspect_err(|_| _ = fs::write(&self.0.damage, chunk.name()));
        let (content, mut recent) = (content.map_err(damaged)?, recent());
        recent.truncate(DECODED - 1);
        recent.push_front((chunk.hash, content.clone()));
        Ok(content)
    }
}

impl Addition {
    /// Stores blobs, and says what became of each. An error is the folder's, and not a blob's.
    pub fn put(&mut self, blobs: &[NamedBlob]) -> io::Result<Vec<PutOutcome>> {
        let outcomes = block_on(self.writer.put(&*self.chunks, blobs, &self.transfer))?;
        self.chunks.check().map(|()| outcomes)
    }

    /// Makes the snapshot appear under a name, and gives the bytes that it has added. It is not
    /// synced to disk.
    pub fn commit(mut self, name: &str, manifest: &Manifest) -> io::Result<u64> {
        let sealed = block_on(self.writer.seal(&*self.chunks, manifest, self.transfer.deadline))?;
        self.chunks.check()?;
        let mut packer = zstd::bulk::Compressor::new(1)?;
        packer.include_checksum(true)?;
        let packed = packer.compress(&sealed.map_err(io::Error::other)?.document)?;
        replace_file(&self.folder.0.documents.join(name), &packed, false)?;
        Ok(self.chunks.written.load(Relaxed) + packed.len() as u64)
    }
}

impl Chunks {
    fn check(&self) -> io::Result<()> {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).take().map_or(Ok(()), Err)
    }
}

#[async_trait]
impl ChunkStore for Chunks {
    async fn put(&self, chunk: &Chunk, encoded: Bytes, _: Deadline) -> Result<(), SinkError> {
        let (folder, chunk, cancel) = (self.folder.clone(), chunk.clone(), self.cancel.clone());
        self.written.fetch_add(encoded.len() as u64, Relaxed);
        let write = move || {
            cancel.check()?;
            if !folder.has(&chunk) {
                let mut file = tempfile::NamedTempFile::new_in(&folder.0.chunks)?;
                file.write_all(&encoded)?;
                file.persist(folder.path(&chunk))?;
            }
            io::Result::Ok(())
        };
        blocking(write).await.map_err(|error| {
            let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
            SinkError::permanent(failure.get_or_insert(error))
        })
    }

    async fn get(&self, chunk: &Chunk, _: Deadline) -> Result<Bytes, SinkError> {
        fs::read(self.folder.path(chunk)).map(Bytes::from).map_err(SinkError::damaged)
    }

    async fn set_aside(&self, chunk: &Chunk, _: Bytes, _: Deadline) -> Result<(), SinkError> {
        fs::remove_file(self.folder.path(chunk)).map_err(SinkError::permanent)
    }
}

/// One pass over a blob's spans.
struct Parts {
    folder: Folder,
    index: Arc<Index>,
    spans: VecDeque<Span>,
    current: Bytes,
}

impl Read for Parts {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.is_empty()
            && let Some(Span(chunk, offset, length)) = self.spans.pop_front()
        {
            let content = self.folder.decoded(&self.index.chunks[chunk])?;
            self.current = content.slice(offset..offset + length);
        }
        (&mut self.current).reader().read(buffer)
    }
}
