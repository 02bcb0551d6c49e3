use std::collections::HashSet;
use std::io;
use std::os::fd::BorrowedFd;

use rustix::fs::{AtFlags, Dir, FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};

/// A folder's names, with the tracked ones only counted.
#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    pub(super) total: usize,
    /// Each other name, and whether it is a folder.
    pub(super) untracked: Vec<(Vec<u8>, bool)>,
}

impl Listing {
    pub(super) fn read(folder: BorrowedFd<'_>, tracked: &HashSet<&[u8]>) -> io::Result<Self> {
        let mut listing = Self { total: 0, untracked: Vec::new() };
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        for entry in Dir::new(rustix::fs::openat(folder, ".", flags, Mode::empty())?)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") {
                continue;
            }
            listing.total += 1;
            if !tracked.contains(name) {
                let file_type = match entry.file_type() {
                    FileType::Unknown => {
                        rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                            .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode))
                    }
                    known => known,
                };
                listing.untracked.push((name.to_vec(), file_type == FileType::Directory));
            }
        }
        Ok(listing)
    }

    /// Fits the listing of an unchanged folder to an index that may have changed. `present` of
    /// today's tracked names exist. If those and the remembered names add up to the total, no
    /// name is unaccounted for.
    pub(super) fn refit(
        mut self,
        present: usize,
        is_tracked: impl Fn(&[u8]) -> bool,
    ) -> Option<Self> {
        self.untracked.retain(|(name, _)| !is_tracked(name));
        (present + self.untracked.len() == self.total).then_some(self)
    }
}
