//! How a hook tells the driver that wraps its harness that a turn has ended: it adds a byte to a
//! file that the driver keeps locked and looks at. That works from any sandbox that can see the file.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use leftoff_runs::RunId;

use crate::Workspace;

const LOOK_EVERY: Duration = Duration::from_millis(100);

fn name(id: &RunId) -> String {
    format!("{}.turns", id.key())
}

/// Says whether a driver is there to hear it.
pub(crate) fn ask_for_save_point(workspace: &Workspace, run: &RunId) -> bool {
    let Ok(mut file) = OpenOptions::new().append(true).open(workspace.private(&name(run))) else {
        return false;
    };
    matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) && file.write_all(b".").is_ok()
}

pub(super) struct Listener {
    file: Option<File>,
    path: PathBuf,
    heard: u64,
}

impl Listener {
    pub(super) fn new(workspace: &Workspace, run: &RunId) -> Self {
        let file = workspace.lock_file(&name(run)).ok().filter(|file| file.try_lock().is_ok());
        Self { file, path: workspace.private(&name(run)), heard: 0 }
    }

    /// Requests that come close together count as one.
    pub(super) async fn next(&mut self) {
        loop {
            match self.file.as_ref().and_then(|file| file.metadata().ok()) {
                Some(file) if file.len() > self.heard => return self.heard = file.len(),
                _ => tokio::time::sleep(LOOK_EVERY).await,
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.file.iter().for_each(|_| _ = fs::remove_file(&self.path));
    }
}
