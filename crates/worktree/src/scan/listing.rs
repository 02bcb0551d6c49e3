use std::collections::HashSet;
use std::io;

use leftoff_core::FileKind;
use rustix::fs::{Dir, FileType, OFlags};
use serde::{Deserialize, Serialize};

use super::anchor::Anchor;

/// A folder's names, with the tracked ones only counted.
#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    pub(super) total: usize,
    /// Each other name, and whether it is a folder.
    pub(super) untracked: Vec<(Vec<u8>, bool)>,
}

impl Listing {
    /// `prefix` is the folder's path with a final `/`, or empty for the root.
    pub(super) fn read(
        anchor: Anchor<'_>,
        prefix: &[u8],
        tracked: &HashSet<&[u8]>,
    ) -> io::Result<Self> {
        let mut listing = Self { total: 0, untracked: Vec::new() };
        let folder = anchor.open(&[prefix, b"."].concat(), OFlags::RDONLY | OFlags::DIRECTORY)?;
        for entry in Dir::new(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            if matches!(name, b"." | b"..") {
                continue;
            }
            listing.total += 1;
            if !tracked.contains(name) {
                let is_folder = match entry.file_type() {
                    FileType::Unknown => {
                        let stamp = anchor
                            .stamps(&[&[prefix, name].concat()])
                            .pop()
                            .and_then(|stamp| stamp.ok()?);
                        stamp.and_then(|stamp| stamp.kind()) == Some(FileKind::Folder)
                    }
                    known => known == FileType::Directory,
                };
                listing.untracked.push((name.to_vec(), is_folder));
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
