//! Looking at single paths of the workspace.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::UNIX_EPOCH;

use bstr::{BString, ByteSlice};
use jiff::Timestamp;
use leftoff_core::FileKind;
use leftoff_worktree::{Stamp, birth, relative, under};

/// Seconds and nanoseconds by the clock that stamps files, which lags the system's by up to a tick.
pub(crate) type FileTime = (i64, i64);

pub(crate) fn changed_at(metadata: &Metadata) -> FileTime {
    (metadata.ctime(), metadata.ctime_nsec())
}

pub(crate) fn timestamp((seconds, nanoseconds): FileTime) -> Timestamp {
    Timestamp::new(seconds, nanoseconds as i32).unwrap_or_default()
}

/// How a record spells a path: from the workspace's root, and with `../` if it is outside.
pub(crate) fn spelled(root: &Path, path: &Path) -> BString {
    let shared = root.ancestors().enumerate().find_map(|(up, it)| Some((up, relative(it, path)?)));
    shared.map(|(up, rest)| [&b"../".repeat(up)[..], rest].concat()).unwrap_or_default().into()
}

/// The inverse of [`spelled`].
pub(crate) fn absolute(root: &Path, path: &[u8]) -> PathBuf {
    match path.strip_prefix(b"../") {
        Some(rest) => absolute(root.parent().unwrap_or(root), rest),
        None => under(root, path),
    }
}

/// The folders above a relative path, deepest first, without the root.
pub(crate) fn folders_of(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.rfind_iter("/").map(|end| &path[..end])
}

/// A relative path, and then the folders above it.
pub(crate) fn at_and_above(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    [path].into_iter().chain(folders_of(path))
}

/// The workspace as it is now. Nothing is seen through a link.
pub(crate) struct Disk<'a> {
    root: &'a Path,
    folders: Mutex<HashMap<BString, bool>>,
}

impl<'a> Disk<'a> {
    pub(crate) fn new(root: &'a Path) -> Self {
        Self { root, folders: Mutex::default() }
    }

    /// The file or link at a path.
    pub(crate) fn file(&self, path: &[u8]) -> io::Result<Option<Stamp>> {
        let is_file = |stamp: &Stamp| matches!(stamp.kind(), Some(FileKind::File | FileKind::Link));
        Ok(self.stamp(path)?.filter(is_file))
    }

    pub(crate) fn is_folder(&self, path: &[u8]) -> io::Result<bool> {
        let folders = || self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&known) = folders().get(path) {
            return Ok(known);
        }
        let is_folder = self.stamp(path)?.and_then(|stamp| stamp.kind()) == Some(FileKind::Folder);
        folders().insert(path.into(), is_folder);
        Ok(is_folder)
    }

    fn stamp(&self, path: &[u8]) -> io::Result<Option<Stamp>> {
        match folders_of(path).next() {
            Some(folder) if !folder.is_empty() && !self.is_folder(folder)? => Ok(None),
            _ => Stamp::of(&under(self.root, path)),
        }
    }

    /// No earlier than a path's last change. Deleting one changes the folder above it.
    pub(crate) fn last_change(&self, path: &[u8]) -> Option<FileTime> {
        let found = under(self.root, path).ancestors().find_map(|at| at.symlink_metadata().ok());
        found.as_ref().map(changed_at)
    }

    /// When a file was made, where the file system tells.
    pub(crate) fn birth(&self, path: &[u8]) -> Option<FileTime> {
        let born = birth(&under(self.root, path))?;
        let born = born.duration_since(UNIX_EPOCH).ok()?;
        Some((born.as_secs().cast_signed(), born.subsec_nanos().into()))
    }
}
