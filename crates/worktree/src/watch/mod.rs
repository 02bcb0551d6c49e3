//! Getting under one `lstat` for each file, with a process that hears of every change.
//!
//! The [`Watcher`] knows nothing of git. A full scan tells it which folders to watch before it
//! starts, and what it found when it ends. From then on the watcher can name the *suspects*: those
//! findings, every path that has changed since, and the files that are open. A later scan need
//! look at no other tracked path, but for those at which the index has changed.
//!
//! Whenever the watcher is in doubt it has no answer, and the scan is a full one.
//!
//! It misses a write through a hard link that was made after the full scan, unless a scan finds that
//! link. So answers expire, every full scan reports to it, and a small tree, which scans quickly, is
//! never asked about.

mod baseline;
mod client;
#[cfg(target_os = "linux")]
mod in_use;
#[cfg(target_os = "linux")]
mod root;
#[cfg(target_os = "linux")]
mod server;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub use baseline::read_index;
pub(crate) use client::{Advice, Client, Suspects};
#[cfg(target_os = "linux")]
pub use server::Watcher;

/// There is no watcher for this system, so every scan is a full one.
#[cfg(not(target_os = "linux"))]
pub struct Watcher(());

#[cfg(not(target_os = "linux"))]
impl Watcher {
    /// Gives none.
    pub fn start(_cache: &Path, _rescan: impl Fn() + Send + 'static) -> Option<Self> {
        None
    }

    /// How long ago it was last asked what has changed.
    pub fn idle_for(&self) -> std::time::Duration {
        std::time::Duration::MAX
    }
}

/// Below this many tracked files, a full scan takes about as long as asking.
pub const WORTH_WATCHING: usize = 5000;

/// Whether a folder is a repository large enough to gain from a watcher.
pub fn is_worth_watching(root: &Path) -> bool {
    let index = leftoff_git::Repo::open(root, &Default::default()).and_then(|repo| repo.index());
    index.is_ok_and(|index| index.len() >= WORTH_WATCHING)
}

/// Relative paths, each ended by a NUL.
type Paths = Vec<u8>;

#[derive(Serialize, Deserialize)]
struct Question {
    #[serde(with = "leftoff_core::text")]
    root: PathBuf,
    /// Covers all that a scan's findings depend on, besides the disk.
    baseline: [u8; 16],
    /// Tells the root from another folder at the same path.
    root_id: (u64, u64),
    request: Request,
}

#[derive(Serialize, Deserialize)]
enum Request {
    Suspects,
    /// It is answered with no suspects if the tree has watches.
    IsWatched,
    Begin {
        folders: Paths,
    },
    Found {
        scan: u64,
        paths: Paths,
    },
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Suspects(Paths),
    /// Names the scan, for [`Request::Found`].
    Begun(u64),
    /// A full scan would let it answer next time.
    Unknown,
    /// It cannot watch this tree.
    Never,
}

fn split(paths: &[u8]) -> impl Iterator<Item = &[u8]> {
    paths.split_inclusive(|&byte| byte == 0).map(|path| &path[..path.len() - 1])
}

fn joined<'a>(paths: impl Iterator<Item = &'a [u8]>) -> Paths {
    paths.flat_map(|path| path.iter().chain(&[0])).copied().collect()
}

fn id_of(root: &Path) -> io::Result<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    root.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

/// The socket in a private folder. A socket's path must be short, and this one always is.
fn socket_in(folder: &File) -> PathBuf {
    format!("/proc/self/fd/{}/watcher.sock", folder.as_raw_fd()).into()
}
