//! Whether a run's final work has reached a store.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jiff::Timestamp;
use leftoff_worktree::under;

use crate::{ChangeKind, FileChange, Record};

/// How the last snapshot that carried a run stands to the run's end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// It was taken after the end, and none of the run's files had been written again.
    Final,
    /// It was taken after the end, but this many of the run's files had been written again.
    Overtaken(usize),
    /// It was taken before the end.
    Early,
    /// There is none yet. The run goes with its task's next snapshot.
    Waiting,
    /// There is none: the run had no task or went to another store, or the snapshot was removed.
    Absent,
    /// The store was not read, for this reason.
    Unknown(String),
}

impl Record {
    /// How many of an ended run's files have been written or deleted since, in the workspace
    /// that it ran in, which is now at `root`.
    pub fn files_written_since(&self, root: &Path) -> usize {
        let Some(end) = self.summary.ended_at else { return 0 };
        let is_written = |file: &&FileChange| {
            let found = under(root, &file.path).symlink_metadata();
            match (found.ok().filter(|found| !found.is_dir()), file.kind) {
                (found, ChangeKind::Deleted) => found.is_some(),
                (found, _) => found.is_none_or(|found| {
                    Timestamp::new(found.ctime(), found.ctime_nsec() as i32)
                        .is_ok_and(|at| at > end)
                }),
            }
        };
        self.files.iter().filter(is_written).count()
    }
}
