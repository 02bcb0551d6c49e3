use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use leftoff_core::{Scratch, create_private_folder};
use leftoff_timeline::{DEFAULT_BUDGET, real_path};
use rustix::fs::Access;

use crate::Result;
use crate::error::at;

/// Where leftoff keeps its own files. Nothing is created until it is needed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct State {
    /// For timelines, records and caches.
    pub folder: PathBuf,
    /// The store that is used when none is named.
    pub default_store: PathBuf,
    /// The user's home.
    pub home: Option<PathBuf>,
    /// The most bytes that one workspace's timeline takes.
    pub timeline_budget: u64,
}

impl State {
    /// The user's XDG folders. If the state folder cannot be written, as in a container with a
    /// read-only home, a private temporary one stands in.
    pub fn from_env() -> Result<Self> {
        let xdg = etcetera::base_strategy::Xdg::new().map_err(io::Error::other)?;
        let folder = real_path(&xdg.state_dir().unwrap_or_else(|| xdg.data_dir()).join("leftoff"));
        let is_writable = folder.ancestors().find(|folder| folder.exists()).is_some_and(|folder| {
            folder.is_dir() && rustix::fs::access(folder, Access::WRITE_OK).is_ok()
        });
        Ok(Self {
            folder: if is_writable { folder } else { temporary_folder()? },
            default_store: xdg.data_dir().join("leftoff/store"),
            home: Some(real_path(xdg.home_dir())),
            timeline_budget: DEFAULT_BUDGET,
        })
    }

    /// Everything under one folder, with no home: for tests, and for runners with their own layout.
    pub fn at(folder: &Path) -> Self {
        let folder = real_path(folder);
        Self {
            default_store: folder.join("store"),
            folder,
            home: None,
            timeline_budget: DEFAULT_BUDGET,
        }
    }

    /// The log of what failed where nobody could be told, as in a hook.
    pub fn log_path(&self) -> PathBuf {
        self.folder.join("hooks.log")
    }

    /// Adds a line to that log. It and one older file never pass 256 KiB each by much.
    pub fn log(&self, line: &str) {
        const LARGEST_LOG: u64 = 256 << 10;
        let path = self.log_path();
        if path.metadata().is_ok_and(|log| log.len() > LARGEST_LOG) {
            let _ = std::fs::rename(&path, path.with_added_extension("old"));
        }
        let open = |()| std::fs::OpenOptions::new().append(true).create(true).open(&path);
        let line = format!("{:.0} {line:.2000}\n", jiff::Timestamp::now());
        let _ = create_private_folder(&self.folder)
            .and_then(open)
            .and_then(|mut log| log.write_all(line.as_bytes()));
    }

    /// Where hooks keep what they know of each session. [`collect`](Self::collect) removes old ones.
    pub(crate) fn sessions(&self) -> PathBuf {
        self.folder.join("sessions")
    }

    /// The private folder of each workspace, be it still there or not.
    pub(crate) fn workspace_folders(&self) -> Vec<PathBuf> {
        crate::tidy::paths_in(&self.folder.join("workspaces"))
    }

    /// New temporary space.
    pub fn scratch(&self) -> Scratch {
        Scratch::new(self.scratch_parent())
    }

    pub(crate) fn scratch_parent(&self) -> PathBuf {
        self.folder.join("scratch")
    }
}

fn temporary_folder() -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let folder = real_path(&std::env::temp_dir()).join(format!("leftoff-state-{user}"));
    let metadata = create_private_folder(&folder)
        .and_then(|()| folder.symlink_metadata())
        .map_err(at(&folder))?;
    if metadata.is_dir() && metadata.uid() == user {
        Ok(folder)
    } else {
        Err(at(folder)(io::Error::other("another user owns it")))
    }
}

/// A new folder's name that sorts by time.
pub(crate) fn name_by_time() -> String {
    jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.6f").to_string()
}
