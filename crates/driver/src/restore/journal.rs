//! What lets the next restore clear up after a crash, and go on. The journal is `staging.json` until
//! the first path is about to change, and then `restoring.json` until after the last.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use leftoff_core::{replace_file, text};
use leftoff_worktree::{discard_staged, flush};
use serde::{Deserialize, Serialize};

use crate::error::at;
use crate::{Result, Workspace};

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub(super) began: SystemTime,
    /// Where staged content may lie.
    #[serde(with = "text")]
    pub(super) folders: Vec<PathBuf>,
    /// What was overwritten by force. A second run can no longer see that, so it must not forget where it is.
    #[serde(with = "text")]
    pub(super) saved: Option<PathBuf>,
}

pub(super) struct Journal {
    staging: PathBuf,
    restoring: PathBuf,
}

fn read(path: &Path) -> Option<Entry> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

impl Journal {
    pub(super) fn of(workspace: &Workspace) -> Self {
        Self {
            staging: workspace.private("staging.json"),
            restoring: workspace.private("restoring.json"),
        }
    }

    /// A restore that may have changed paths, and never finished.
    pub(super) fn interrupted(&self) -> Option<Entry> {
        read(&self.restoring)
    }

    fn unfinished(&self) -> impl Iterator<Item = Entry> {
        [&self.staging, &self.restoring].into_iter().filter_map(|path| read(path))
    }

    pub(super) fn may_have_staged(&self) -> bool {
        self.unfinished().next().is_some()
    }

    /// Also syncs what a killed restore had moved in, which the next will find done.
    pub(super) fn discard_staged(&self) {
        for entry in self.unfinished() {
            discard_staged(&entry.folders);
            let _ = flush(&entry.folders);
        }
    }

    /// That is enough for a kill. A power cut needs [`sync`](Self::sync) too.
    pub(super) fn begin(&self, entry: &Entry) -> Result<()> {
        let json = serde_json::to_vec(entry).map_err(io::Error::from)?;
        replace_file(&self.staging, &json, false).map_err(at(&self.staging))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        flush(&Vec::from_iter(self.staging.ancestors().take(3)))
    }

    pub(super) fn switch(&self) -> io::Result<()> {
        fs::rename(&self.staging, &self.restoring).and_then(|()| self.sync_folder())
    }

    /// For a restore that failed, and has taken back what it staged.
    pub(super) fn give_up(&self) {
        let _ = fs::remove_file(&self.staging);
    }

    pub(super) fn finish(&self) -> Result<()> {
        let removed = fs::remove_file(&self.restoring);
        removed.and_then(|()| self.sync_folder()).map_err(at(&self.restoring))
    }

    fn sync_folder(&self) -> io::Result<()> {
        flush(self.restoring.parent().as_slice())
    }
}
