use std::collections::HashSet;
use std::io;

use leftoff_core::FileKind;
use rustix::fs::{Dir, FileType, OFlags};
use serde::{Deserialize, Serialize};

use super::anchor::Anchor;
use crate::Stamp;
use crate::restore::is_staged_name;
use crate::stamp::kind_of;

/// A folder's names, with the tracked ones only counted.
#[derive(Serialize, Deserialize)]
pub(super) struct Listing {
    pub(super) total: usize,
    pub(super) untracked: Vec<Name>,
}

/// A name in a folder, with its kind unless that is a special one.
pub(super) type Name = (Vec<u8>, Option<FileKind>);

impl Listing {
    /// `prefix` is the folder's path with a final `/`, or empty for the root. The stamp is the
    /// folder's once it has been read.
    pub(super) fn read(
        anchor: Anchor<'_>,
        prefix: &[u8],
        tracked: &HashSet<&[u8]>,
    ) -> io::Result<(Self, Stamp)> {
        let mut listing = Self { total: 0, untracked: Vec::new() };
        let folder = anchor.open(&[prefix, b"."].concat(), OFlags::RDONLY | OFlags::DIRECTORY)?;
        let mut folder = Dir::new(folder)?;
        for entry in &mut folder {
            let entry = entry?;
            let name = entry.file_name().to_bytes();
            // A folder is empty even while content is staged in it.
            if matches!(name, b"." | b"..") || is_staged_name(name) && !tracked.contains(name) {
                continue;
            }
            listing.total += 1;
            if !tracked.contains(name) {
                let kind = match entry.file_type() {
                    FileType::Unknown => {
                        let stamp = anchor
                            .stamps(&[&[prefix, name].concat()])
                            .pop()
                            .and_then(|stamp| stamp.ok()?);
                        stamp.and_then(|stamp| stamp.kind())
                    }
                    known => kind_of(known),
                };
                listing.untracked.push((name.to_vec(), kind));
            }
        }
        Ok((listing, folder.stat()?.into()))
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
        self.adds_up(present).then_some(self)
    }

    /// Whether its names are just the untracked ones and the tracked ones that were found.
    pub(super) fn adds_up(&self, present: usize) -> bool {
        present + self.untracked.len() == self.total
    }
}
