//! Every write into a work tree. Paths are untrusted.
//!
//! A path's folders are checked to be real ones when the edits are planned, missing ones are made
//! one at a time, and links are put in place last, so nothing is written through a link. This does
//! not guard against another local process that swaps a folder for a link meanwhile.

mod reconcile;
mod sealed;
mod write;

use std::path::PathBuf;
use std::sync::Arc;

use leftoff_core::{Content, FileKind, Version};

pub use reconcile::{Reconciled, Unsafe, reconcile};
pub use sealed::apply;
pub(crate) use write::is_staged_name;
pub use write::{discard_staged, staged_beside, staging_folders};

use crate::Stamp;

/// One path to write or delete.
#[derive(Clone)]
pub struct Edit {
    /// Absolute.
    pub path: PathBuf,
    /// What to put there, or `None` to delete.
    pub wanted: Option<(Version, Arc<dyn Content>)>,
    /// What is lost by it.
    pub replaces: Replaces,
    /// What was there when the edit was planned.
    found: Option<Stamp>,
    /// The deepest of the path's folders that exists.
    existing_folder: PathBuf,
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
        self.wanted.as_ref().is_some_and(|(version, _)| version.kind != FileKind::Folder)
    }

    /// Whether it only keeps a folder that is there already, or clears up after a deletion.
    pub fn changes_nothing(&self) -> bool {
        (self.wanted.is_none() && !self.exists())
            || self.replaces == Replaces::Nothing
                && self.found.is_some_and(|found| found.kind() == Some(FileKind::Folder))
                && self.wanted.as_ref().is_some_and(|(version, _)| version.kind == FileKind::Folder)
    }

    /// Whether something is at the path now.
    pub fn exists(&self) -> bool {
        self.found.is_some()
    }
}
