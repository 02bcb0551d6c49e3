//! What root makes in another user's folders is given to that user.

use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use super::durable::all_under;

/// A user other than root, with a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(u32, u32);

impl Owner {
    /// Whom a folder belongs to, or else the nearest one above it that exists. `None` if that is
    /// root, or this process is not.
    pub fn of(folder: &Path) -> Option<Self> {
        rustix::process::geteuid().is_root().then_some(())?;
        let found = folder.ancestors().find_map(|folder| folder.metadata().ok())?;
        (found.uid() != 0).then(|| Self(found.uid(), found.gid()))
    }

    /// Gives one path that leftoff made. A link itself is given, and never what it leads to.
    pub fn give(self, path: &Path) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, NotFound, PermissionDenied, Unsupported};
        // Some file systems and containers do not let even root do it.
        lchown(path, Some(self.0), Some(self.1)).or_else(|error| match error.kind() {
            NotFound | PermissionDenied | InvalidInput | Unsupported => Ok(()),
            _ => Err(error),
        })
    }

    /// Gives a path and all under it, all of which leftoff made. A folder goes after what is in it,
    /// so that its new owner cannot put anything in the way.
    pub fn give_tree(self, top: &Path) -> io::Result<()> {
        let paths: Vec<_> = [top.to_owned()].into_iter().chain(all_under(top)).collect();
        paths.iter().rev().try_for_each(|path| self.give(path))
    }
}
