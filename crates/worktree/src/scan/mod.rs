//! Finding where a work tree differs from an index.

mod differences;
mod ignores;
mod listing;
mod walk;

use std::io;
use std::path::{Path, PathBuf};

use bstr::BString;
use leftoff_core::{Cancel, Omission};
use leftoff_git::{IgnoreRules, Index};

pub use differences::Differences;

use crate::{Memory, Stamp};

/// A work tree or plain folder, and what to compare it with.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    /// Absolute.
    pub root: &'a Path,
    /// What is expected there. It is empty for a plain folder.
    pub index: &'a Index,
    /// The rules besides each folder's `.gitignore`.
    pub ignores: &'a IgnoreRules,
    /// Absolute paths that are passed over, tracked or not.
    pub excluded: &'a [PathBuf],
    /// What earlier scans learned.
    pub memory: &'a Memory,
    /// Stops the scan.
    pub cancel: &'a Cancel,
}

/// What `lstat` alone tells. Paths are relative to the root, and each list is sorted.
#[derive(Debug, Default)]
pub struct Scan {
    /// Files and links that are untracked and not ignored, or not provably as the index has them.
    pub files: Vec<(BString, Stamp)>,
    /// Paths in the index with no file or link on disk.
    pub absent: Vec<BString>,
    /// Folders that are empty or have an unusual mode.
    pub folders: Vec<(BString, Stamp)>,
    /// The roots of other repositories. Their untracked files are theirs to scan.
    pub repos: Vec<BString>,
    /// The ignored files and outermost ignored folders that were passed over, except repositories.
    pub ignored: Vec<BString>,
    /// What could not be looked at. Nothing at or under these counts as absent.
    pub omissions: Vec<Omission>,
}

impl Scan {
    fn merge(mut self, mut other: Self) -> Self {
        self.files.append(&mut other.files);
        self.absent.append(&mut other.absent);
        self.folders.append(&mut other.folders);
        self.repos.append(&mut other.repos);
        self.ignored.append(&mut other.ignored);
        self.omissions.append(&mut other.omissions);
        self
    }
}

impl Tree<'_> {
    /// Walks the tree on all cores. It fails only if the root cannot be read, or when cancelled.
    ///
    /// No flag in the index stops a path from being looked at. An ignored folder is entered only
    /// for its tracked files.
    pub fn scan(&self) -> io::Result<Scan> {
        let mut scan = walk::walk(self)?;
        self.cancel.check()?;
        scan.files.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        scan.files.dedup_by(|a, b| a.0 == b.0);
        scan.folders.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        scan.absent.sort_unstable();
        scan.absent.dedup();
        scan.repos.sort_unstable();
        scan.ignored.sort_unstable();
        scan.omissions.sort_unstable();
        Ok(scan)
    }
}
