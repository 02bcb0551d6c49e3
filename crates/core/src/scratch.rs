use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bytes::Bytes;
use tempfile::{NamedTempFile, TempDir, TempPath};

use crate::{Blob, BlobInfo, create_private_folder};

/// Spools stay in memory until together they hold this much.
const MEMORY_BUDGET: usize = 48 << 20;
/// There may be more spools than a process can have open.
const MOST_KEPT_OPEN: usize = 8;
/// Past this size, a file takes content in faster than fresh memory does.
const QUICKER_IN_A_FILE: usize = 8 << 20;

/// Temporary space for one operation: memory up to a budget, then a private folder.
///
/// The folder is made on first use and removed with the last clone. It is locked meanwhile, which
/// is how a later process tells the leftovers of a crash from space in use, and reclaims them.
#[derive(Clone, Debug)]
pub struct Scratch(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    parent: PathBuf,
    folder: Mutex<Option<(TempDir, File)>>,
    /// What is left of the memory budget.
    spare: AtomicUsize,
    /// Content that is known to be larger goes straight to a file.
    largest: usize,
    kept_open: AtomicUsize,
}

impl Scratch {
    /// Space under `parent`, a folder that is used for nothing else.
    pub fn new(parent: PathBuf) -> Self {
        Self::with_budget(parent, MEMORY_BUDGET, QUICKER_IN_A_FILE)
    }

    /// Space for spools whose size the caller has limited. It has no folder.
    pub fn in_memory() -> Self {
        Self::with_budget(PathBuf::new(), usize::MAX, usize::MAX)
    }

    fn with_budget(parent: PathBuf, budget: usize, largest: usize) -> Self {
        Self(Arc::new(Shared {
            parent,
            folder: Mutex::default(),
            spare: budget.into(),
            largest,
            kept_open: 0.into(),
        }))
    }

    /// A new empty folder that lasts as long as this space.
    pub fn folder(&self) -> io::Result<PathBuf> {
        Ok(tempfile::tempdir_in(self.root()?)?.keep())
    }

    /// A writer whose content becomes a [`Blob`].
    pub fn spool(&self) -> Spool {
        self.spool_for(0)
    }

    /// The same for content of about this size. If that is large, it takes no memory.
    pub fn spool_for(&self, size: u64) -> Spool {
        let memory = Budgeted { bytes: Vec::new(), charged: 0, scratch: self.clone() };
        let expected = size.try_into().unwrap_or(usize::MAX);
        Spool { hasher: blake3::Hasher::new(), memory, expected, file: None }
    }

    /// Makes the blob of a file in one of its [folders](Self::folder) keep this space alive.
    pub fn adopt(&self, blob: Blob) -> Blob {
        let Some(path) = blob.live_path() else { return blob };
        let Ok(mut path) = TempPath::try_from_path(path) else { return blob };
        // Another blob may be made of it.
        path.disable_cleanup(true);
        let scratch = self.clone();
        Blob::spooled(Spooled { path, opened: OnceLock::new(), scratch }, blob.info())
    }

    /// Removes what crashed processes left under the same parent.
    pub fn reclaim(&self) -> io::Result<()> {
        self.reclaim_and_lock_parent().map(drop)
    }

    /// The folders that [`reclaim`](Self::reclaim) would remove.
    pub fn abandoned(&self) -> io::Result<Vec<PathBuf>> {
        Ok(self.abandoned_and_locked_parent()?.0)
    }

    fn reclaim_and_lock_parent(&self) -> io::Result<File> {
        let (abandoned, parent) = self.abandoned_and_locked_parent()?;
        abandoned.iter().for_each(|folder| _ = fs::remove_dir_all(folder));
        Ok(parent)
    }

    fn abandoned_and_locked_parent(&self) -> io::Result<(Vec<PathBuf>, File)> {
        // The parent's lock covers the moment between making a folder and locking it.
        let parent = File::open(&self.0.parent)?;
        parent.lock()?;
        let entries = fs::read_dir(&self.0.parent)?.flatten().map(|entry| entry.path());
        let is_free = |path: &PathBuf| File::open(path).is_ok_and(|it| it.try_lock().is_ok());
        Ok((entries.filter(is_free).collect(), parent))
    }

    fn root(&self) -> io::Result<PathBuf> {
        let mut slot = self.0.folder.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((folder, _)) = &*slot {
            return Ok(folder.path().to_owned());
        }
        create_private_folder(&self.0.parent)?;
        let _parent = self.reclaim_and_lock_parent()?;
        let folder = tempfile::tempdir_in(&self.0.parent)?;
        let lock = File::open(folder.path())?;
        lock.lock()?;
        Ok(slot.insert((folder, lock)).0.path().to_owned())
    }
}

/// Bytes that count against the memory budget until they are dropped.
struct Budgeted {
    bytes: Vec<u8>,
    charged: usize,
    scratch: Scratch,
}

impl Budgeted {
    fn try_extend(&mut self, more: &[u8], expected: usize) -> bool {
        let needed = expected.max(self.bytes.len() + more.len());
        let extra = needed - self.charged;
        let Shared { spare, largest, .. } = &*self.scratch.0;
        let charge = |spare: usize| spare.checked_sub(extra);
        let fits = expected <= *largest && spare.fetch_update(Relaxed, Relaxed, charge).is_ok();
        if fits {
            self.charged = needed;
            self.bytes.reserve(needed - self.bytes.len());
            self.bytes.extend_from_slice(more);
        }
        fits
    }

    fn take(&mut self) -> Vec<u8> {
        self.scratch.0.spare.fetch_add(std::mem::take(&mut self.charged), Relaxed);
        std::mem::take(&mut self.bytes)
    }
}

impl AsRef<[u8]> for Budgeted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Budgeted {
    fn drop(&mut self) {
        self.take();
    }
}

/// A finished spool's file, which keeps its folder alive.
#[derive(Debug)]
pub(crate) struct Spooled {
    path: TempPath,
    opened: OnceLock<Option<File>>,
    scratch: Scratch,
}

impl Spooled {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The file, for reads at an offset, if it is one of the few that stay open.
    pub(crate) fn kept_open(&self) -> Option<&File> {
        let may_open = || self.scratch.0.kept_open.fetch_add(1, Relaxed) < MOST_KEPT_OPEN;
        self.opened.get_or_init(|| may_open().then(|| File::open(&self.path).ok())?).as_ref()
    }
}

/// Collects and hashes content of any length; see [`Scratch::spool`]. Writing blocks.
pub struct Spool {
    hasher: blake3::Hasher,
    file: Option<BufWriter<NamedTempFile>>,
    memory: Budgeted,
    expected: usize,
}

impl Spool {
    /// How many bytes have been written.
    pub fn size(&self) -> u64 {
        self.hasher.count()
    }

    /// Ends the content.
    pub fn finish(self) -> io::Result<Blob> {
        let info = BlobInfo { size: self.size(), hash: self.hasher.finalize().into() };
        let Some(file) = self.file else {
            return Ok(Blob::in_memory(Bytes::from_owner(self.memory), info));
        };
        let path = file.into_inner()?.into_temp_path();
        Ok(Blob::spooled(
            Spooled { path, opened: OnceLock::new(), scratch: self.memory.scratch.clone() },
            info,
        ))
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(file) = &mut self.file {
            file.write_all(bytes)?;
        } else if !self.memory.try_extend(bytes, self.expected) {
            let mut file = BufWriter::new(NamedTempFile::new_in(self.memory.scratch.root()?)?);
            file.write_all(&self.memory.take())?;
            file.write_all(bytes)?;
            self.file = Some(file);
        }
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Hash;

    #[test]
    fn a_spool_past_the_budget_moves_to_a_file() {
        let parent = tempfile::tempdir().unwrap();
        let content = vec![7; MEMORY_BUDGET + 1];
        let mut spool = Scratch::new(parent.path().into()).spool();
        content.chunks(1 << 20).for_each(|chunk| spool.write_all(chunk).unwrap());
        let blob = spool.finish().unwrap();
        assert!(blob.as_bytes().is_none());
        assert_eq!(blob.info().hash, Hash::of(&content));
        assert!(blob.read().unwrap() == content);
        drop(blob);
        assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_spool_known_to_be_large_takes_no_memory() {
        let parent = tempfile::tempdir().unwrap();
        let scratch = Scratch::new(parent.path().into());
        for (size, in_memory) in
            [(QUICKER_IN_A_FILE, true), (QUICKER_IN_A_FILE + 1, false)].repeat(8)
        {
            let mut spool = scratch.spool_for(size as u64);
            spool.write_all(b"start").unwrap();
            assert_eq!(spool.finish().unwrap().as_bytes().is_some(), in_memory);
        }
    }

    #[test]
    fn space_in_memory_never_needs_a_folder() {
        let mut spool = Scratch::in_memory().spool_for(MEMORY_BUDGET as u64 + 1);
        spool.write_all(b"start").unwrap();
        assert!(spool.finish().unwrap().as_bytes().is_some());
    }

    #[test]
    fn only_a_few_spools_stay_open() {
        let parent = tempfile::tempdir().unwrap();
        let scratch = Scratch::new(parent.path().into());
        for number in 0..2 * MOST_KEPT_OPEN {
            let path = NamedTempFile::new_in(&parent).unwrap().into_temp_path();
            let spooled = Spooled { path, opened: OnceLock::new(), scratch: scratch.clone() };
            assert_eq!(spooled.kept_open().is_some(), number < MOST_KEPT_OPEN);
        }
    }

    #[test]
    fn abandoned_folders_go_and_used_ones_stay() {
        let parent = tempfile::tempdir().unwrap();
        let abandoned = parent.path().join("crashed");
        let running = Scratch::new(parent.path().into());
        let used = running.folder().unwrap();
        fs::create_dir(&abandoned).unwrap();
        Scratch::new(parent.path().into()).reclaim().unwrap();
        assert!(used.exists() && !abandoned.exists());
    }
}
