use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Mode, OFlags};

use crate::Stamp;

/// An open folder, from which paths under it are looked up. That spares the kernel most of each
/// path. All paths are given relative to the tree's root, and a final link is never followed.
#[derive(Clone, Copy)]
pub(super) struct Anchor<'a> {
    pub(super) folder: BorrowedFd<'a>,
    /// How many bytes of a path name that folder, with its `/`.
    pub(super) skipped: usize,
}

impl Anchor<'_> {
    #[inline]
    pub(super) fn stamp(self, path: &[u8]) -> io::Result<Option<Stamp>> {
        let below = &path[self.skipped..];
        Stamp::from_result(rustix::fs::statat(self.folder, below, AtFlags::SYMLINK_NOFOLLOW))
    }

    pub(super) fn open(self, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(self.folder, &path[self.skipped..], flags, Mode::empty())?)
    }
}
