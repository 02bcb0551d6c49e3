//! Every write into a work tree. Paths are untrusted.
//!
//! A path's folders are checked to be real ones when the edits are planned, missing ones are made
//! under a staged name, and links are made last, so nothing is written through a link. This does
//! not guard against another local process that swaps a folder for a link meanwhile.

mod batches;
mod databases;
mod decide;
mod durable;
mod fit;
mod owner;
mod reach;
mod reconcile;
mod sealed;
mod staged;
mod write;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use leftoff_core::{Batch, Content, FileKind, Version};

pub use batches::sift_batches;
pub use databases::Databases;
pub use durable::{flush, flush_trees};
pub use owner::Owner;
pub use reconcile::{Reconciled, Unsafe, git_config_files, reconcile};
pub use sealed::{apply, apply_after};
pub use staged::{discard_staged, is_staged_name, staged_beside, staging_folders};
pub use write::Unwritten;

use crate::Stamp;
use reach::Reach;

/// Files differ much in size, so threads take few at a time.
const FILES_PER_JOB: usize = 32;
const MOST_THREADS: usize = 32;

/// Parallel work that mostly waits can use more threads than there are cores.
fn waiting_on_disk(threads: usize, work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    if threads <= rayon::current_num_threads() {
        return work();
    }
    let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.min(MOST_THREADS)).build();
    pool.map_err(io::Error::other)?.install(work)
}

/// One path to write or delete.
#[derive(Clone)]
pub struct Edit {
    /// Absolute.
    pub path: PathBuf,
    /// What to put there, or `None` to delete.
    pub wanted: Option<(Version, Arc<dyn Content>)>,
    /// What is lost by it.
    pub replaces: Replaces,
    /// The files that come with a new folder.
    pub batches: Vec<Arc<Batch>>,
    /// What was there when the edit was planned.
    found: Option<Stamp>,
    reach: Reach,
    /// The spelling that this folder has on the disk, and is to lose.
    spelled: Option<PathBuf>,
}

/// What an [`Edit`] overwrites.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Replaces {
    /// There is nothing at the path.
    Nothing,
    /// Something that its source can get back.
    Committed,
    /// Uncommitted content that the snapshot descends from.
    Superseded,
    /// Local work. The edit is a conflict.
    LocalWork,
}

impl Edit {
    /// Whether it writes a file or a link.
    pub fn is_leaf(&self) -> bool {
        self.kind().is_some_and(|kind| kind != FileKind::Folder)
    }

    fn kind(&self) -> Option<FileKind> {
        self.wanted.as_ref().map(|(version, _)| version.kind)
    }

    fn finds_folder(&self) -> bool {
        self.found.is_some_and(|found| found.kind() == Some(FileKind::Folder))
    }

    /// Whether it removes a file or link, or puts something in place of one.
    fn finds_leaf(&self) -> bool {
        self.exists() && !self.finds_folder()
    }

    /// The same, unless that is a socket, FIFO or device, which has nothing to save.
    pub fn finds_content(&self) -> bool {
        self.finds_leaf() && self.found.is_some_and(|found| found.kind().is_some())
    }

    /// Whether it only keeps a folder that is there already, or clears up after a deletion.
    pub fn changes_nothing(&self) -> bool {
        (self.wanted.is_none() && !self.exists())
            || self.replaces == Replaces::Nothing
                && self.finds_folder()
                && self.kind() == Some(FileKind::Folder)
    }

    /// Whether something is at the path now.
    pub fn exists(&self) -> bool {
        self.found.is_some()
    }
}
