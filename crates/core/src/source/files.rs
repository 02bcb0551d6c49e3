//! A checkpoint, read file by file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Content, Snapshot, Version};

/// One source's files in a checkpoint, for diffs and undo. All paths are absolute, and as
/// [`Snapshot::place`] gives them. See [`SnapshotSource::files`](crate::SnapshotSource::files).
pub trait Files: Send + Sync {
    /// The file or link at a path.
    fn get(&self, path: &Path) -> io::Result<Option<KeptFile>>;

    /// The paths at which `other` may differ from it. A file that only `other` has need not be
    /// among them, since the question is asked both ways.
    fn suspects(&self, other: &Snapshot) -> io::Result<Vec<PathBuf>>;

    /// The changes since `earlier` that nobody made here, such as those of a pull, oldest first.
    fn arrivals(&self, _earlier: &Snapshot) -> io::Result<Vec<Arrival>> {
        Ok(Vec::new())
    }

    /// The folders that are empty or have an unusual mode.
    fn folders(&self) -> Vec<(PathBuf, Version)> {
        Vec::new()
    }
}

/// A change to a file that came from elsewhere.
pub struct Arrival {
    /// Absolute.
    pub path: PathBuf,
    /// What it replaced, and what it brought. `None` is no file.
    pub sides: [Option<KeptFile>; 2],
}

/// A file or link in a checkpoint.
#[derive(Clone)]
#[non_exhaustive]
pub struct KeptFile {
    /// Its kind, mode and digest.
    pub version: Version,
    /// In bytes.
    pub size: u64,
    /// It fails if the bytes are damaged or gone.
    pub content: Arc<dyn Content>,
    /// It replaced a file that passed for this committed content, but had other bytes.
    pub disproves: Option<crate::Digest>,
}

impl KeptFile {
    /// A file with this content.
    pub fn new(version: Version, size: u64, content: impl Content + 'static) -> Self {
        Self { version, size, content: Arc::new(content), disproves: None }
    }
}
