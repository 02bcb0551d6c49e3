//! What one scan leaves for the next. Every key covers all that its value depends on, so nothing
//! is ever invalidated, and losing the file costs only time.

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
const LAYOUT: &str = "leftoff scan memory 3";

/// So many values that a scan did not ask for stay, as another kind of scan may.
const SPARE: usize = 4096;

/// A hash of all that a value depends on.
pub type Key = [u8; 16];

/// A key, and where its value starts among the values, and its length. Nothing is decoded until it
/// is asked for: a file has a checksum, the number of slots, the slots by key, and the values.
type Slot = [u8; 24];
const FIRST_SLOT: usize = 36;

/// Remembered folder listings and hashes for one tree. Any thread may use it.
#[derive(Default)]
pub struct Memory {
    file: Option<PathBuf>,
    pub(crate) asks_watcher: bool,
    /// A scan passed over most of the tree, so what it did not ask for may still be of use.
    pub(crate) keeps_all: AtomicBool,
    stored: Vec<u8>,
    /// Whether each slot was asked for.
    used: Vec<AtomicBool>,
    learned: Mutex<Vec<(Key, Vec<u8>)>>,
}

fn checksum(body: &[u8]) -> [u8; 32] {
    blake3::derive_key(LAYOUT, body)
}

fn number(bytes: &[u8]) -> usize {
    bytes.first_chunk().map_or(0, |it| u32::from_le_bytes(*it) as usize)
}

#[inline]
fn order(key: &[u8]) -> u128 {
    key.first_chunk().map_or(0, |it| u128::from_be_bytes(*it))
}

impl Memory {
    /// Where `cache` keeps what is known about the tree at `root`.
    pub fn file(cache: &Path, root: &Path) -> PathBuf {
        cache.join(format!("{:.32}.scan", Hash::of(root.as_os_str().as_bytes())))
    }

    /// Knows nothing, and replaces that file if it is saved.
    pub fn blank(cache: &Path, root: &Path) -> Self {
        Self { file: Some(Self::file(cache, root)), ..Self::default() }
    }

    /// Loads that file.
    pub fn load(cache: &Path, root: &Path) -> Self {
        let stored = fs::read(Self::file(cache, root)).unwrap_or_default();
        let body = stored.split_first_chunk().filter(|(sum, body)| **sum == checksum(body));
        let used = (0..body.map_or(0, |(_, body)| number(body))).map(|_| AtomicBool::new(false));
        Self { used: used.collect(), stored, ..Self::blank(cache, root) }
    }

    /// Whether scans may ask a [`Watcher`](crate::Watcher) that serves the same cache. One that
    /// does not ask still tells it what it found.
    #[must_use]
    pub fn asking_watcher(self, asks_watcher: bool) -> Self {
        Self { asks_watcher, ..self }
    }

    pub(crate) fn watchers_cache(&self) -> Option<&Path> {
        self.file.as_ref()?.parent()
    }

    /// The key for a value that depends on these.
    pub fn key(parts: &[&[u8]]) -> Key {
        let mut hasher = blake3::Hasher::new();
        parts.iter().for_each(|part| _ = hasher.update(part));
        hasher.finalize().as_bytes().as_chunks().0[0]
    }

    fn slots(&self) -> &[Slot] {
        let slots = self.stored.get(FIRST_SLOT..).unwrap_or_default().as_chunks().0;
        slots.get(..self.used.len()).unwrap_or_default()
    }

    fn value(&self, slot: &Slot) -> &[u8] {
        let start = FIRST_SLOT + size_of_val(self.slots()) + number(&slot[16..]);
        self.stored.get(start..start + number(&slot[20..])).unwrap_or_default()
    }

    /// A value that an earlier one has saved.
    pub fn recall<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        let (slots, key) = (self.slots(), order(key));
        // Keys are spread evenly, so two guesses end a few slots from the right one.
        let share = |key: u128| (((key >> 96) * slots.len() as u128) >> 32) as usize;
        let mut at = (share(key) * 2).saturating_sub(share(order(slots.get(share(key))?)));
        at = at.min(slots.len() - 1);
        while at > 0 && order(&slots[at]) > key {
            at -= 1;
        }
        at += slots[at..].iter().position(|slot| order(slot) >= key)?;
        (order(&slots[at]) == key).then_some(())?;
        self.used[at].store(true, Relaxed);
        postcard::from_bytes(self.value(&self.slots()[at])).ok()
    }

    /// Adds a value to what is saved.
    pub fn learn(&self, key: Key, value: &impl Serialize) {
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
            self.slots().iter().zip(&self.used).partition(|(_, used)| used.load(Relaxed));
        if !self.keeps_all.load(Relaxed) {
            spare.sort_unstable_by_key(|(slot, _)| number(&slot[16..]));
            spare.truncate(SPARE);
        }
        let kept = used.into_iter().chain(spare).map(|(slot, _)| (order(slot), self.value(slot)));
        let (mut slots, mut values) = (Vec::new(), Vec::new());
        for (key, value) in learned.iter().map(|(key, it)| (order(key), &it[..])).chain(kept) {
            slots.push((key, [values.len(), value.len()].map(|it| (it as u32).to_le_bytes())));
            values.extend_from_slice(value);
        }
        // It is stable, so what was learned holds.
        slots.sort_by_key(|(key, _)| *key);
        slots.dedup_by_key(|(key, _)| *key);
        let mut body = (slots.len() as u32).to_le_bytes().to_vec();
        for (key, place) in slots {
            body.extend_from_slice(&key.to_be_bytes());
            body.extend_from_slice(place.as_flattened());
        }
        body.append(&mut values);
        // In place, since the checksum catches a torn file, and replacing one makes ext4 flush it.
        let _ = create_private_folder(file.parent().unwrap_or(file)).and_then(|()| {
            let mut out = OpenOptions::new().write(true).create(true).truncate(false).open(file)?;
            out.write_all(&[&checksum(&body)[..], &body].concat())?;
            out.set_len(32 + body.len() as u64)
        });
    }
}
