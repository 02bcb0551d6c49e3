use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use leftoff_core::{Deadline, Scratch, Transfer};

/// How snapshots are taken.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// In place of the task's own declarations file.
    pub declarations_file: Option<PathBuf>,
    /// The operator's program that writes declarations, in place of built-in discovery.
    pub script: Option<PathBuf>,
    /// Where built-in discovery looks for repositories. If empty, the workspace.
    pub scan_roots: Vec<PathBuf>,
    /// How long the script may run.
    pub script_timeout: Duration,
    /// How long capturing and uploading may take.
    pub upload_timeout: Duration,
    /// Files or folders that are sent even if they look like credentials. A relative one is in
    /// the workspace.
    pub send: Vec<PathBuf>,
    /// Whether agents' conversations travel too.
    pub conversations: bool,
    /// Where progress is noted.
    pub progress: Arc<Progress>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            declarations_file: None,
            script: None,
            scan_roots: Vec::new(),
            script_timeout: Duration::from_secs(60),
            upload_timeout: Duration::from_secs(120),
            send: Vec::new(),
            conversations: true,
            progress: Arc::default(),
        }
    }
}

impl Options {
    /// The variable that overrides the declarations file, for leftoff and for what it starts.
    pub(crate) const DECLARATIONS_VARIABLE: &str = "OZ_SNAPSHOT_DECLARATIONS_FILE";

    /// The defaults, with the `OZ_SNAPSHOT_*` variables applied.
    pub fn from_env() -> Self {
        let path = |name| std::path::absolute(std::env::var_os(name)?).ok();
        let roots = std::env::var_os("OZ_SNAPSHOT_SCAN_ROOTS").unwrap_or_default();
        Self {
            declarations_file: path(Self::DECLARATIONS_VARIABLE),
            script: path("OZ_SNAPSHOT_DECLARATIONS_SCRIPT"),
            scan_roots: std::env::split_paths(&roots)
                .filter(|root| !root.as_os_str().is_empty())
                .collect(),
            ..Self::default()
        }
    }
}

/// What the driver is doing, for another thread to show.
#[derive(Debug, Default)]
pub struct Progress {
    stage: Mutex<(&'static str, u64)>,
    done: Arc<AtomicU64>,
}

impl Progress {
    /// The stage's name, and its bytes done and in all. The total is 0 where it is not known.
    pub fn read(&self) -> (&'static str, u64, u64) {
        let (stage, total) = *self.stage.lock().unwrap_or_else(PoisonError::into_inner);
        (stage, self.done.load(Relaxed).min(total), total)
    }

    pub(crate) fn enter(&self, stage: &'static str, total: u64) {
        *self.stage.lock().unwrap_or_else(PoisonError::into_inner) = (stage, total);
        self.done.store(0, Relaxed);
    }

    pub(crate) fn transfer(
        &self,
        stage: &'static str,
        total: u64,
        deadline: Deadline,
        scratch: &Scratch,
    ) -> Transfer {
        self.enter(stage, total);
        let mut transfer = Transfer::new(deadline, scratch.clone());
        transfer.done = self.done.clone();
        transfer
    }
}
