//! Files whose times a copy keeps, and a new clone does not.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use leftoff_core::text;
use leftoff_worktree::is_staged_name;
use serde::{Deserialize, Serialize};

/// What git writes when it makes a repository or a linked work tree, and then leaves alone.
const WRITTEN_ONCE: [&str; 2] = [".git/description", ".git"];
/// What it writes with each commit.
const WRITTEN_LAST: &str = ".git/logs/HEAD";
const MOST_TRIED: usize = 256;
const MOST_KEPT: usize = 8;

/// A file in a workspace, and when it was last written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Witness {
    #[serde(with = "text")]
    pub(super) name: PathBuf,
    pub(super) modified: SystemTime,
}

impl Witness {
    /// One that will probably stay as it is.
    pub(super) fn oldest(root: &Path) -> Option<Self> {
        WRITTEN_ONCE.iter().find_map(|name| Self::at(root, name.as_ref())).or_else(|| {
            let names = fs::read_dir(root).ok()?.flatten().take(MOST_TRIED);
            let names = names.filter(|it| !is_staged_name(it.file_name().as_encoded_bytes()));
            let files = names.filter_map(|entry| Self::at(root, entry.file_name().as_ref()));
            files.min_by_key(|witness| witness.modified)
        })
    }

    /// The latest of some work, which an older copy of the workspace lacks.
    pub(crate) fn newest(root: &Path, work: &[PathBuf]) -> Vec<Self> {
        let spread = work.iter().step_by(work.len().div_ceil(MOST_TRIED).max(1));
        let names = spread.flat_map(|path| path.strip_prefix(root)).chain([WRITTEN_LAST.as_ref()]);
        let mut files: Vec<_> = names.filter_map(|name| Self::at(root, name)).collect();
        files.sort_by_key(|witness| Reverse(witness.modified));
        files.truncate(MOST_KEPT);
        files
    }

    pub(super) fn is_unchanged_in(&self, root: &Path) -> bool {
        Self::at(root, &self.name).is_some_and(|now| now.modified == self.as_precise_as(&now))
    }

    /// Whether the file is there as it was, or newer.
    pub(crate) fn is_in(&self, root: &Path) -> bool {
        Self::at(root, &self.name).is_some_and(|now| now.modified >= self.as_precise_as(&now))
    }

    /// An archive or a container's layer keeps only whole seconds.
    fn as_precise_as(&self, other: &Self) -> SystemTime {
        let fraction =
            |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        let lost = if fraction(other.modified) == 0 { fraction(self.modified) } else { 0 };
        self.modified - std::time::Duration::from_nanos(lost.into())
    }

    fn at(root: &Path, name: &Path) -> Option<Self> {
        let metadata = root.join(name).symlink_metadata().ok().filter(fs::Metadata::is_file)?;
        Some(Self { name: name.to_owned(), modified: metadata.modified().ok()? })
    }
}
