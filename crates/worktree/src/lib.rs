//! The only scanner of a work tree, diff writer, and writer into a work tree.
//!
//! A [`Tree`] is scanned against a git index, which may be empty. Starting from the index makes a
//! first scan as cheap as any other: one `lstat` for each file, and a hash only of what differs.
//! A [`Memory`] saves later scans from listing unchanged folders and hashing the same files again,
//! and a [`Watcher`] from looking at unchanged files at all. A [`Trail`] keeps track of what moves
//! meanwhile.
//!
//! To write, [`reconcile`] turns operations into edits and conflicts without changing anything,
//! and [`apply`] makes the edits.

mod entry;
mod ignoring;
mod memory;
pub mod patch;
mod read;
mod restore;
mod scan;
mod spelling;
mod sqlite;
mod stamp;
mod trail;
mod watch;

pub use entry::{Whole, capture_file};
pub use ignoring::Ignoring;
pub use memory::{Key, Memory};
pub use read::{Algorithm, LARGE, Observed, read_small, read_steadily};
pub use restore::{
    Databases, Edit, Owner, Reconciled, Replaces, Unsafe, Unwritten, apply, apply_after,
    discard_staged, flush, flush_trees, git_config_files, is_staged_name, reconcile, sift_batches,
    staged_beside, staging_folders,
};
pub use scan::{Differences, Folding, Scan, Tree, list_plain};
pub use spelling::{Spellings, folded, folds_case, twins_of};
pub use sqlite::{database_of, has_size_of_database};
pub use stamp::{Stamp, birth, file_clock, is_usual_mode};
pub use trail::Trail;
pub use watch::{WORTH_WATCHING, Watcher, is_worth_watching, read_index};

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};

/// The absolute path of `relative`, which is spelled as git spells it.
pub fn under(root: &Path, relative: &[u8]) -> PathBuf {
    let mut path = PathBuf::with_capacity(root.as_os_str().len() + 1 + relative.len());
    path.push(root);
    if !relative.is_empty() {
        path.push(OsStr::from_bytes(relative));
    }
    path
}

/// The inverse of [`under`].
pub fn relative<'a>(root: &Path, path: &'a Path) -> Option<&'a BStr> {
    // Comparing name by name is slow, and matters only for a `.` or a spare `/`.
    match path.as_os_str().as_bytes().strip_prefix(root.as_os_str().as_bytes()) {
        Some([b'/', rest @ ..])
            if ![rest.first(), rest.last()].iter().any(|it| matches!(it, Some(b'/' | b'.')))
                && !root.as_os_str().is_empty() =>
        {
            Some(rest.as_bstr())
        }
        _ => Some(path.strip_prefix(root).ok()?.as_os_str().as_bytes().as_bstr()),
    }
}

/// [`Path::starts_with`] for paths with no `.` or spare `/` in them, and many times faster.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let (path, folder) = (path.as_os_str().as_bytes(), folder.as_os_str().as_bytes());
    let rest = path.strip_prefix(folder.strip_suffix(b"/").unwrap_or(folder));
    rest.is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
}

/// Whether a link has taken the place of one of a real path's folders, so that the path now
/// reaches some other file.
pub fn is_behind_link(path: &Path) -> bool {
    path.parent().is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real != folder))
}
