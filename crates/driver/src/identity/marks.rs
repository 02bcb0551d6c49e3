//! What tells one folder from another, although leftoff writes no marker in it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use leftoff_worktree::birth;
use serde::{Deserialize, Serialize};

use super::Witness;

/// What a workspace's folder looked like.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Marks {
    root: Folder,
    /// Its `.git`, if that is a folder.
    git: Option<Folder>,
    /// Tells a copy of it from a new clone.
    anchor: Option<Witness>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Folder {
    inode: u64,
    born: Option<SystemTime>,
    /// On overlayfs, it is in both layers. Copying it up gave it a new birth time.
    is_copied_up: bool,
}

/// What a folder is to one that was seen earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kinship {
    Same,
    /// A copy of it, as from a backup or an image. It may be of any age.
    Copy,
    Other,
}

impl Marks {
    /// `None` if there is no such folder. It keeps the anchor of `earlier` while that holds.
    pub(super) fn of(root: &Path, earlier: Option<&Self>) -> Option<Self> {
        let git = Folder::at(&root.join(".git"));
        let kept = earlier.filter(|earlier| earlier.git.is_some() == git.is_some());
        let kept = kept.filter(|earlier| earlier.is_anchored_in(root));
        let anchor = kept.map_or_else(|| Witness::oldest(root), |kept| kept.anchor.clone());
        Some(Self { root: Folder::at(root)?, git, anchor })
    }

    /// What the folder at `root`, whose marks are `now`, is to this one.
    pub(super) fn kinship(&self, now: &Self, root: &Path) -> Kinship {
        // Where there are no birth times, a new clone may well get the old one's inodes.
        let without_births = || match (&self.anchor, self.git) {
            (Some(anchor), Some(_)) if anchor.name.starts_with(".git") => self.is_anchored_in(root),
            _ => self.root.inode == now.root.inode || self.is_anchored_in(root),
        };
        let is = |then: Folder, now: Folder| then.became(now).unwrap_or_else(without_births);
        // A folder that `git init` made a repository is still the same workspace.
        let keeps_git = self.git.is_none_or(|then| now.git.is_some_and(|now| is(then, now)));
        if keeps_git && is(self.root, now.root) {
            Kinship::Same
        } else if self.is_anchored_in(root) {
            Kinship::Copy
        } else {
            Kinship::Other
        }
    }

    /// Whether the folder at another path, `root`, is this very one. Birth times are too coarse to
    /// tell that alone.
    pub(super) fn is_renamed_to(&self, now: &Self, root: &Path) -> bool {
        let has_inode = self.root.inode == now.root.inode && self.root.born == now.root.born;
        let is_proven = self.root.born.is_some() || self.is_anchored_in(root);
        has_inode && is_proven && self.kinship(now, root) == Kinship::Same
    }

    /// Whether the folder at `root` was copied from this very one, and not from a template that
    /// this one is a copy of too.
    pub(super) fn is_copied_to(&self, root: &Path) -> bool {
        let is_own = |anchor: &Witness| self.root.born.is_some_and(|born| born <= anchor.modified);
        self.anchor.as_ref().is_some_and(is_own) && self.is_anchored_in(root)
    }

    pub(super) fn has_git(&self) -> bool {
        self.git.is_some()
    }

    fn is_anchored_in(&self, root: &Path) -> bool {
        self.anchor.as_ref().is_some_and(|anchor| anchor.is_unchanged_in(root))
    }

    /// Whether the folder or its `.git` is known to have been made after this time.
    pub(super) fn is_newer_than(&self, time: SystemTime) -> bool {
        let mut folders = [self.root].into_iter().chain(self.git);
        folders.any(|folder| !folder.is_copied_up && folder.born > Some(time))
    }
}

impl Folder {
    fn at(path: &Path) -> Option<Self> {
        let metadata = path.symlink_metadata().ok().filter(fs::Metadata::is_dir)?;
        Some(Self {
            inode: metadata.ino(),
            born: birth(path).filter(|born| *born > UNIX_EPOCH),
            is_copied_up: metadata.nlink() == 1 && is_on_overlay(path),
        })
    }

    /// `None` without birth times.
    fn became(self, now: Self) -> Option<bool> {
        Some(self.born? == now.born? || now.is_copied_up && !self.is_copied_up)
    }
}

#[cfg(target_os = "linux")]
fn is_on_overlay(path: &Path) -> bool {
    const OVERLAYFS: rustix::fs::FsWord = 0x794c_7630;
    rustix::fs::statfs(path).is_ok_and(|system| system.f_type == OVERLAYFS)
}

#[cfg(not(target_os = "linux"))]
fn is_on_overlay(_: &Path) -> bool {
    false
}
