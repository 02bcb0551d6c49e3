//! What one scan leaves for the next. Every key covers all that its value depends on, so nothing
//! is ever invalidated, and losing the file costs only time.

use std::collections::HashMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use leftoff_core::{Hash, create_private_folder};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Part of the checksum, so that a file in another layout counts as damaged.
const LAYOUT: &str = "leftoff scan memory 2";

/// So many values that a scan did not ask for stay, as another kind of scan may.
const SPARE: usize = 4096;

type Key = [u8; 16];

/// Remembered folder listings and hashes for one tree. Any thread may use it.
#[derive(Default)]
pub struct Memory {
    file: Option<PathBuf>,
    asks_watcher: bool,
    /// A scan passed over most of the tree, so what it did not ask for may still be of use.
    pub(crate) keeps_all: AtomicBool,
    stored: Vec<u8>,
    /// Where each value is in `stored`, and whether it was asked for.
    known: HashMap<Key, (usize, usize, AtomicBool)>,
    learned: Mutex<Vec<(Key, Vec<u8>)>>,
}

fn checksum(body: &[u8]) -> [u8; 32] {
    blake3::derive_key(LAYOUT, body)
}

impl Memory {
    /// Loads what is kept in `cache` about the tree at `root`.
    pub fn load(cache: &Path, root: &Path) -> Self {
        let file = cache.join(format!("{:.32}.scan", Hash::of(root.as_os_str().as_bytes())));
        let stored = fs::read(&file).unwrap_or_default();
        let body = stored
            .split_first_chunk()
            .filter(|(sum, body)| **sum == checksum(body))
            .map(|(_, body)| body);
        let entries: Vec<(Key, &[u8])> =
            body.and_then(|body| postcard::from_bytes(body).ok()).unwrap_or_default();
        let start = |value: &[u8]| value.as_ptr().addr() - stored.as_ptr().addr();
        let known = entries
            .into_iter()
            .map(|(key, value)| (key, (start(value), value.len(), AtomicBool::new(false))))
            .collect();
        Self { file: Some(file), stored, known, ..Self::default() }
    }

    /// Whether scans may ask a [`Watcher`](crate::Watcher) that serves the same cache.
    #[must_use]
    pub fn asking_watcher(self, asks_watcher: bool) -> Self {
        Self { asks_watcher, ..self }
    }

    pub(crate) fn watchers_cache(&self) -> Option<&Path> {
        self.file.as_ref().filter(|_| self.asks_watcher)?.parent()
    }

    pub(crate) fn key(parts: &[&[u8]]) -> Key {
        let mut hasher = blake3::Hasher::new();
        parts.iter().for_each(|part| _ = hasher.update(part));
        std::array::from_fn({
            let hash = hasher.finalize();
            move |at| hash.as_bytes()[at]
        })
    }

    pub(crate) fn recall<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        let (start, length, used) = self.known.get(key)?;
        used.store(true, Relaxed);
        postcard::from_bytes(&self.stored[*start..][..*length]).ok()
    }

    pub(crate) fn learn(&self, key: Key, value: &impl Serialize) {
        if let (Some(_), Ok(value)) = (&self.file, postcard::to_stdvec(value)) {
            self.learned.lock().unwrap_or_else(PoisonError::into_inner).push((key, value));
        }
    }

    /// Keeps what was used or learned, and the newest of the rest, if anything was learned.
    /// A failure costs only time.
    pub fn save(&self) {
        let learned = self.learned.lock().unwrap_or_else(PoisonError::into_inner);
        let (Some(file), false) = (&self.file, learned.is_empty()) else { return };
        let (used, mut spare): (Vec<_>, Vec<_>) =
            self.known.iter().partition(|(_, (_, _, used))| used.load(Relaxed));
        spare.sort_unstable_by_key(|(_, (start, _, _))| *start);
        if !self.keeps_all.load(Relaxed) {
            spare.truncate(SPARE);
        }
        let kept = (used.into_iter().chain(spare))
            .map(|(key, (start, length, _))| (key, Raw(&self.stored[*start..][..*length])));
        let entries: Vec<_> =
            learned.iter().map(|(key, value)| (key, Raw(value))).chain(kept).collect();
        let Ok(body) = postcard::to_stdvec(&entries) else { return };
        // In place, since the checksum catches a torn file, and replacing one makes ext4 flush it.
        let _ = create_private_folder(file.parent().unwrap_or(file)).and_then(|()| {
            let mut out = OpenOptions::new().write(true).create(true).truncate(false).open(file)?;
            out.write_all(&[&checksum(&body)[..], &body].concat())?;
            out.set_len(32 + body.len() as u64)
        });
    }
}

/// Bytes that serde writes in one piece.
struct Raw<'a>(&'a [u8]);

impl Serialize for Raw<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}
