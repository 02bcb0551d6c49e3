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
    /// What is at each path. This loop is most of a scan's time, and the system call must be made
    /// in the loop itself: with the kernel's defences against speculation, returning from a function
    /// after each one costs a sixth more.
    #[inline(never)]
    pub(super) fn stamps(self, paths: &[&[u8]]) -> Vec<io::Result<Option<Stamp>>> {
        let mut stamps = Vec::with_capacity(paths.len());
        for path in paths {
            let below = &path[self.skipped..];
            let stat = rustix::fs::statat(self.folder, below, AtFlags::SYMLINK_NOFOLLOW);
            stamps.push(Stamp::from_result(stat));
        }
        stamps
    }

    pub(super) fn open(self, path: &[u8], flags: OFlags) -> io::Result<OwnedFd> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(self.folder, &path[self.skipped..], flags, Mode::empty())?)
    }
}
