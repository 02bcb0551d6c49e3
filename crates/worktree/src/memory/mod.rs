//! What one scan leaves for the next. Every key covers all that its value depends on, so nothing
//! is ever invalidated, and losing the file costs only time.

mod table;

use std::fs::{self, OpenOptions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use leftoff_core::{Hash, create_private_folder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Stamp;
use table::Table;

/// So many values that a scan did not ask for stay, as another kind of scan may.
const SPARE: usize = 4096;

/// Opening a file takes as long as hashing so many bytes.
const COST_OF_OPENING: u64 = 16 << 10;

/// A hash of all that a value depends on.
pub type Key = [u8; 16];

/// With this many tables, a file is written anew as one.
const MOST_TABLES: usize = 16;

/// Remembered folder listings and hashes for one tree. Any thread may use it.
#[derive(Default)]
pub struct Memory {
    file: Option<PathBuf>,
    pub(crate) asks_watcher: bool,
    /// A scan passed over most of the tree, so what it did not ask for may still be of use.
    pub(crate) keeps_all: AtomicBool,
    /// Oldest first. A scan that learns little adds one, and leaves the others as they are.
    tables: Vec<Table>,
    learned: Mutex<Vec<(Key, Vec<u8>)>>,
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
        let mut rest = Bytes::from(fs::read(Self::file(cache, root)).unwrap_or_default());
        let tables = std::iter::from_fn(|| Table::take(&mut rest)).collect();
        Self { tables, ..Self::blank(cache, root) }
    }

    /// The same for hashing these files, unless reading all of them is quicker.
    pub fn load_for<'a>(cache: &Path, root: &Path, files: impl Iterator<Item = &'a Stamp>) -> Self {
        let work = files.fold(0_u64, |sum, file| sum.saturating_add(file.size + COST_OF_OPENING));
        let size = Self::file(cache, root).metadata().map_or(0, |file| file.len());
        if work <= size { Self::default() } else { Self::load(cache, root) }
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

    /// A value that an earlier one has saved.
    pub fn recall<T: DeserializeOwned>(&self, key: &Key) -> Option<T> {
        postcard::from_bytes(self.tables.iter().rev().find_map(|table| table.get(key))?).ok()
    }

    /// Adds a value to what is saved.
    pub fn learn(&self, key: Key, value: &impl Serialize) {
        if let (Some(_), Ok(value)) = (&self.file, postcard::to_stdvec(value)) {
            self.learned.lock().unwrap_or_else(PoisonError::into_inner).push((key, value));
        }
    }

    /// Adds what was learned. Now and then it drops all but the newest of what was not used.
    /// A failure costs only time.
    pub fn save(&self) {
        let learned = self.learned.lock().unwrap_or_else(PoisonError::into_inner);
        let (Some(file), false) = (&self.file, learned.is_empty()) else { return };
        let mut values = Vec::from_iter(learned.iter().map(|(key, value)| (*key, &value[..])));
        let known: usize = self.tables.iter().map(Table::count).sum();
        let mut start = self.tables.iter().map(Table::size).sum();
        if self.tables.len() >= MOST_TABLES || values.len() * MOST_TABLES > known {
            let all = self.tables.iter().rev().flat_map(Table::values);
            let (used, spare): (Vec<_>, Vec<_>) = all.partition(|(_, is_used)| *is_used);
            let most = if self.keeps_all.load(Relaxed) { usize::MAX } else { SPARE };
            let kept = used.into_iter().chain(spare.into_iter().take(most));
            values.extend(kept.map(|(value, _)| value));
            start = 0;
        }
        let table = Table::encode(values);
        // In place, since a checksum catches what is torn, and replacing a file makes ext4 flush it.
        let _ = create_private_folder(file.parent().unwrap_or(file)).and_then(|()| {
            let out = OpenOptions::new().write(true).create(true).truncate(false).open(file)?;
            out.write_all_at(&table, start)?;
            out.set_len(start + table.len() as u64)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn additions_are_small_and_a_torn_one_costs_only_itself() {
        let cache = tempfile::tempdir().unwrap();
        let (root, key) = (Path::new("/"), |number: u32| Memory::key(&[&number.to_le_bytes()]));
        let (load, file) = (|| Memory::load(cache.path(), root), Memory::file(cache.path(), root));
        let add = |numbers: std::ops::Range<u32>, value: u32| {
            let memory = load();
            numbers.for_each(|number| memory.learn(key(number), &value));
            memory.save();
            fs::read(&file).unwrap()
        };
        let first = add(0..1000, 0);
        let second = add(999..1001, 1);
        assert!(second.starts_with(&first) && second.len() < first.len() + 100);
        let recall = |number| load().recall::<u32>(&key(number));
        assert_eq!(recall(999), Some(1));
        fs::write(&file, &second[..second.len() - 1]).unwrap();
        assert_eq!([999, 1000].map(recall), [Some(0), None]);
        (1000..1040).for_each(|number| _ = add(number..number + 1, 2));
        assert!(load().tables.len() <= MOST_TABLES);
        assert!((0..1040).all(|it| recall(it) == Some(if it < 1000 { 0 } else { 2 })));
    }
}
