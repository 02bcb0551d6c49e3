//! What lets the next write clear up after a crash, and go on. The journal is `staging.json` until
//! the first path is about to change. A write of the whole workspace then replaces it with
//! `restoring.json`, until after the last.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use leftoff_core::{replace_file, text};
use leftoff_worktree::{discard_staged, flush};
use serde::{Deserialize, Serialize};

use crate::{CheckpointId, Timeline};

/// A write that has begun.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unfinished {
    /// When its first attempt began.
    pub began: SystemTime,
    /// What was saved before that. A later attempt can no longer see that state.
    #[serde(default)]
    pub checkpoint: Option<CheckpointId>,
    /// Where staged content may lie.
    #[serde(with = "text")]
    pub(super) folders: Vec<PathBuf>,
}

pub(super) struct Journal {
    staging: PathBuf,
    restoring: PathBuf,
}

fn read(path: &Path) -> Option<Unfinished> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl Timeline {
    /// A write of the whole workspace that may have changed paths, and never finished.
    pub fn interrupted(&self) -> Option<Unfinished> {
        read(&self.journal().restoring)
    }

    /// Whether a write that never finished may have left anything in the workspace.
    pub fn may_have_staged(&self) -> bool {
        self.journal().unfinished().next().is_some()
    }

    /// Removes what a killed write had staged, unless it is still at work.
    pub fn clear_up(&self) {
        let journal = self.journal();
        if journal.staging.exists()
            && let Some(_locked) = self.lock_if_free()
        {
            journal.discard_staged();
            journal.give_up();
        }
    }

    pub(super) fn journal(&self) -> Journal {
        let [staging, restoring] = ["staging.json", "restoring.json"].map(|it| self.state.join(it));
        Journal { staging, restoring }
    }
}

impl Journal {
    fn unfinished(&self) -> impl Iterator<Item = Unfinished> {
        [&self.staging, &self.restoring].into_iter().filter_map(|path| read(path))
    }

    /// Also syncs what a killed write had moved in, which the next will find done.
    pub(super) fn discard_staged(&self) {
        for entry in self.unfinished() {
            discard_staged(&entry.folders);
            let _ = flush(&entry.folders);
        }
    }

    pub(super) fn begin(&self, entry: &Unfinished) -> io::Result<()> {
        replace_file(&self.staging, &serde_json::to_vec(entry)?, false)?;
        flush(&Vec::from_iter(self.staging.ancestors().take(3)))
    }

    pub(super) fn switch(&self, entry: &Unfinished) -> io::Result<()> {
        replace_file(&self.restoring, &serde_json::to_vec(entry)?, true)?;
        self.give_up();
        Ok(())
    }

    /// For a write that has nothing staged any more.
    pub(super) fn give_up(&self) {
        let _ = fs::remove_file(&self.staging);
    }

    pub(super) fn finish(&self) -> io::Result<()> {
        // Whoever saw the workspace get a new `.git` may have set it aside.
        if self.restoring.exists() {
            fs::remove_file(&self.restoring)?;
        }
        flush(self.restoring.parent().as_slice())
    }
}
