//! The private store of file content. A chunk is a file named by its hash, and holds either a part
//! of a large file or many small ones. What refers to content says where it is, so there is no
//! index that grows with the history.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use leftoff_content::{Chunker, LARGEST_CHUNK, compress, decompress};
use leftoff_core::{Blob, Cancel, Content, Digest, Hash};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::files::{optional, seal, unseal};
use crate::lock::Lock;

/// Small files are packed into chunks of about this size.
const PACK: usize = LARGEST_CHUNK / 2;
/// So many decoded chunks are kept, as neighbouring files share theirs.
const DECODED: usize = 8;

/// A chunk's hash and size, and an offset and a length in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Span(pub(crate) Hash, usize, usize, usize);

pub(crate) type Spans = Vec<Span>;

/// The store, held open: nothing is swept while this exists.
pub(crate) struct Store {
    folder: PathBuf,
    /// Says where the last capture's files are, so that the next need not read them.
    hints: PathBuf,
    recent: OnceLock<HashMap<Digest, Spans>>,
    /// What this capture stored or found.
    used: Mutex<HashMap<Digest, Spans>>,
    present: Mutex<HashSet<Hash>>,
    decoded: Mutex<VecDeque<(Hash, Bytes)>>,
    cancel: Cancel,
    _lock: Lock,
}

fn locked<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    pub(crate) fn folder_in(state: &Path) -> PathBuf {
        state.join("content")
    }

    pub(crate) fn open(state: &Path, cancel: &Cancel) -> io::Result<Arc<Self>> {
        let folder = Self::folder_in(state);
        Ok(Arc::new(Self {
            _lock: Lock::shared(&folder, cancel)?,
            folder,
            hints: state.join("recent"),
            recent: OnceLock::new(),
            used: Mutex::default(),
            present: Mutex::default(),
            decoded: Mutex::default(),
            cancel: cancel.clone(),
        }))
    }

    /// Where this content is, if it was stored lately.
    pub(crate) fn find(&self, digest: Digest) -> Option<Spans> {
        if let Some(spans) = locked(&self.used).get(&digest) {
            return Some(spans.clone());
        }
        let recent = self.recent.get_or_init(|| {
            let line = File::open(&self.hints).and_then(|file| {
                file.lock_shared()?;
                io::read_to_string(&file)
            });
            unseal(line.unwrap_or_default().as_bytes(), &self.hints).unwrap_or_default()
        });
        let spans =
            recent.get(&digest).filter(|spans| spans.iter().all(|span| self.has(span.0)))?;
        self.note(digest, spans);
        Some(spans.clone())
    }

    /// Says that some content is in use, and where.
    pub(crate) fn note(&self, digest: Digest, spans: &Spans) {
        locked(&self.used).insert(digest, spans.clone());
    }

    /// Leaves the content in use for the next capture to find. A failure costs only space.
    pub(crate) fn save_hints(&self) {
        let used = locked(&self.used);
        if used.is_empty() || self.recent.get() == Some(&used) {
            return;
        }
        // In place, since replacing a file makes ext4 flush it.
        let _ = seal(&*used).and_then(|line| {
            let mut file =
                OpenOptions::new().write(true).create(true).truncate(false).open(&self.hints)?;
            file.lock()?;
            file.write_all(&line)?;
            file.set_len(line.len() as u64)
        });
    }

    /// Stores contents of at most half a chunk each, so that [`Store::find`] has them.
    pub(crate) fn put_small(&self, contents: &[(Digest, &[u8])]) -> io::Result<()> {
        let (mut packs, mut seen) = (Vec::<(Vec<u8>, Vec<_>)>::new(), HashSet::new());
        for &(digest, bytes) in contents {
            if seen.insert(digest) && self.find(digest).is_none() {
                if packs.last().is_none_or(|(pack, _)| pack.len() >= PACK) {
                    packs.push(Default::default());
                }
                let last = packs.len() - 1;
                let (pack, places) = &mut packs[last];
                places.push((digest, pack.len(), bytes.len()));
                pack.extend_from_slice(bytes);
            }
        }
        packs.into_par_iter().try_for_each(|(pack, places)| {
            let whole = (!pack.is_empty()).then(|| self.put(pack.into())).transpose()?;
            for (digest, offset, length) in places {
                let span = whole.filter(|_| length > 0).map(|at| Span(at.0, at.1, offset, length));
                self.note(digest, &Vec::from_iter(span));
            }
            Ok(())
        })
    }

    pub(crate) fn put_large(&self, digest: Digest, blob: &Blob) -> io::Result<Spans> {
        let chunks = Chunker::of(blob)?.enumerate().par_bridge();
        let placed = chunks.map(|(at, chunk)| Ok((at, self.put(chunk?)?)));
        let spans = placed.collect::<io::Result<BTreeMap<_, _>>>()?.into_values().collect();
        self.note(digest, &spans);
        Ok(spans)
    }

    fn put(&self, chunk: Bytes) -> io::Result<Span> {
        self.cancel.check()?;
        let (hash, size) = (Hash::of(&chunk), chunk.len());
        if !self.has(hash) {
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&compress(chunk))?;
            file.persist(self.path(hash))?;
            locked(&self.present).insert(hash);
        }
        Ok(Span(hash, size, 0, size))
    }

    fn has(&self, hash: Hash) -> bool {
        // A power cut can leave a new file empty.
        let is_there = locked(&self.present).contains(&hash)
            || fs::metadata(self.path(hash)).is_ok_and(|file| file.len() > 0);
        if is_there {
            locked(&self.present).insert(hash);
        }
        is_there
    }

    fn path(&self, hash: Hash) -> PathBuf {
        self.folder.join(hash.to_string())
    }

    /// One span's bytes, checked. A chunk that fails is removed, so that it can be stored anew.
    pub(crate) fn read_span(&self, &Span(hash, size, offset, length): &Span) -> io::Result<Bytes> {
        self.cancel.check()?;
        let known = locked(&self.decoded).iter().find(|(known, _)| *known == hash).cloned();
        let chunk = match known {
            Some((_, chunk)) => chunk,
            None => {
                let encoded = optional(fs::read(self.path(hash)))?;
                let chunk = decompress(encoded.unwrap_or_default().into(), size, hash).map_err(
                    |error| {
                        let _ = fs::remove_file(self.path(hash));
                        locked(&self.present).remove(&hash);
                        locked(&self.used)
                            .retain(|_, spans| spans.iter().all(|span| span.0 != hash));
                        io::Error::new(io::ErrorKind::InvalidData, error)
                    },
                )?;
                let mut decoded = locked(&self.decoded);
                decoded.truncate(DECODED - 1);
                decoded.push_front((hash, chunk.clone()));
                chunk
            }
        };
        Ok(chunk.slice(offset..offset + length))
    }

    pub(crate) fn read(&self, spans: &[Span]) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.write_to(spans, &mut bytes).map(|()| bytes)
    }

    pub(crate) fn write_to(&self, spans: &[Span], out: &mut dyn Write) -> io::Result<()> {
        spans.iter().try_for_each(|span| out.write_all(&self.read_span(span)?))
    }

    /// Returns once these spans would survive a power cut.
    pub(crate) fn sync<'a>(&self, spans: impl Iterator<Item = &'a Span>) -> io::Result<()> {
        let chunks: HashSet<_> = spans.map(|span| span.0).collect();
        let sync =
            |hash| optional(File::open(self.path(hash)))?.map_or(Ok(()), |file| file.sync_data());
        chunks.into_par_iter().try_for_each(sync)?;
        File::open(&self.folder)?.sync_all()
    }
}

/// Stored content, for the work tree's writer.
pub(crate) struct Stored(pub(crate) Arc<Store>, pub(crate) Spans);

impl Content for Stored {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.write_to(&self.1, out)
    }
}
