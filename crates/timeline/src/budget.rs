//! How much room a timeline takes, and how much it may.

use std::collections::HashMap;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Serialize;

use crate::Timeline;

/// The most bytes that one workspace's timeline takes, unless it is told otherwise.
pub const DEFAULT_BUDGET: u64 = 5 << 30;
/// A disk that others have filled for a moment must not cost every checkpoint.
const LEAST_BUDGET: u64 = 16 << 20;
/// A timeline takes no more than one part in this many of the space that it could.
const SHARE: u64 = 4;
const MOST_MEASURED: usize = 500;

/// A timeline's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Usage {
    /// How many checkpoints it has.
    pub checkpoints: usize,
    /// What removing it would free.
    pub bytes: u64,
    /// The most that it takes.
    pub budget: u64,
}

/// The bytes that removing these files and folders would free. A file with another name elsewhere,
/// such as a pack that its repository still has, does not count.
pub fn size_of(tops: &[PathBuf]) -> u64 {
    let (mut pending, mut names_left, mut bytes) = (tops.to_vec(), HashMap::new(), 0);
    while let Some(path) = pending.pop() {
        let Ok(found) = path.symlink_metadata() else { continue };
        if found.is_dir() {
            pending.extend(fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path()));
            continue;
        }
        let left = names_left.entry((found.dev(), found.ino())).or_insert(found.nlink());
        *left = left.saturating_sub(1);
        bytes += if *left == 0 { found.len() } else { 0 };
    }
    bytes
}

/// The bytes that can still be written where `path` is, or will be.
pub fn free_space(path: &Path) -> io::Result<u64> {
    let existing = path.ancestors().find(|folder| folder.exists()).unwrap_or(path);
    let system = rustix::fs::statvfs(existing)?;
    // Some file systems report no size at all.
    Ok(if system.f_blocks == 0 {
        u64::MAX
    } else {
        system.f_bavail.saturating_mul(system.f_frsize)
    })
}

impl Timeline {
    /// Measures it. The size of a long one is from when it was last tidied, with all added since.
    pub fn usage(&self) -> io::Result<Usage> {
        let checkpoints = self.log().count()?;
        let tallied = self.last()?.filter(|_| checkpoints > MOST_MEASURED).map(|it| it.tally.bytes);
        let bytes = tallied.unwrap_or_else(|| size_of(&[self.folder()]));
        Ok(Usage { checkpoints, bytes, budget: self.budget_at(bytes)? })
    }

    /// The budget, going by the last tally.
    pub(crate) fn room(&self) -> io::Result<u64> {
        self.budget_at(self.last()?.map_or(0, |last| last.tally.bytes))
    }

    pub(crate) fn budget_at(&self, own_bytes: u64) -> io::Result<u64> {
        let share = free_space(&self.folder())?.saturating_add(own_bytes) / SHARE;
        Ok(self.budget.min(share.max(LEAST_BUDGET)))
    }
}
