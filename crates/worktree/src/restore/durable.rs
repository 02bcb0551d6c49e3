//! Making what was written survive a power cut.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use rayon::prelude::*;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::waiting_on_disk;

/// Syncing a whole file system also waits for all that other programs wrote, so up to this many
/// paths are synced one by one.
pub(super) const FEW: usize = 256;
/// The pause between syncs of a file system that is still being written.
const BETWEEN_SYNCS: Duration = Duration::from_millis(20);
/// Syncs that wait at the same time share one write of the file system's journal.
const SYNCS_PER_THREAD: usize = 2;

/// Returns once the content of these files, and the names in these folders, are on disk.
/// A path that is gone, or is a link, has only its folder to speak for it.
pub fn flush(paths: &[impl AsRef<Path> + Sync]) -> io::Result<()> {
    if cfg!(not(target_os = "linux")) || paths.len() <= FEW {
        let sync_each = || paths.par_iter().with_max_len(1).try_for_each(|it| sync(it.as_ref()));
        waiting_on_disk(paths.len() / SYNCS_PER_THREAD, sync_each)?;
        if cfg!(target_os = "linux") {
            return Ok(());
        }
    }
    let device = |path: &Path| Some(path.symlink_metadata().ok()?.dev());
    let devices: HashMap<_, _> =
        paths.iter().filter_map(|it| Some((device(it.as_ref())?, it.as_ref()))).collect();
    devices.into_values().try_for_each(sync_file_system)
}

/// The same for these paths and all that is under them.
pub fn flush_trees(tops: &[impl AsRef<Path>]) -> io::Result<()> {
    let mut paths: Vec<_> = tops.iter().map(|top| top.as_ref().to_owned()).collect();
    let enough = if cfg!(target_os = "linux") { FEW + 1 } else { usize::MAX };
    let more = enough.saturating_sub(paths.len());
    paths.extend(tops.iter().flat_map(|top| all_under(top.as_ref())).take(more));
    flush(&paths)
}

/// Gives `write` a [`flush_trees`] that goes on in the background, and waits for both. Until that
/// is called, the file system of a `busy` folder is synced as it is written, so that little is left.
pub(super) fn flushing<T>(
    busy: Option<&Path>,
    write: impl FnOnce(&dyn Fn(Vec<PathBuf>)) -> io::Result<T>,
) -> io::Result<T> {
    let (sender, written) = mpsc::channel::<Vec<PathBuf>>();
    let busy = busy.filter(|_| cfg!(target_os = "linux"));
    let sync = move || loop {
        match written.recv_timeout(BETWEEN_SYNCS) {
            Ok(tops) => return flush_trees(&tops),
            Err(RecvTimeoutError::Timeout) => busy.map_or(Ok(()), sync_file_system)?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    };
    thread::scope(move |scope| {
        let syncing = thread::Builder::new().spawn_scoped(scope, sync)?;
        let result = write(&move |tops| _ = sender.send(tops));
        let synced = syncing.join().unwrap_or_else(|panic| resume_unwind(panic));
        result.and_then(|value| synced.map(|()| value))
    })
}

/// What is under a path, if that is a folder. No link is followed.
pub(super) fn all_under(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_folder = top.symlink_metadata().is_ok_and(|found| found.is_dir());
    let mut open = Vec::from_iter(is_folder.then(|| fs::read_dir(top).ok()).flatten());
    std::iter::from_fn(move || {
        loop {
            let Some(Ok(entry)) = open.last_mut()?.next() else {
                open.pop();
                continue;
            };
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                open.extend(fs::read_dir(entry.path()));
            }
            return Some(entry.path());
        }
    })
}

fn open(path: &Path) -> rustix::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    rustix::fs::open(path, flags, Mode::empty()).map(File::from)
}

fn sync(path: &Path) -> io::Result<()> {
    match open(path).and_then(rustix::fs::fsync) {
        // The last two are from a file system that has no way to do it.
        Ok(()) | Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::INVAL | Errno::NOTSUP) => {
            Ok(())
        }
        Err(Errno::ACCESS) => sync_file_system(path),
        Err(error) => Err(error.into()),
    }
}

fn sync_file_system(path: &Path) -> io::Result<()> {
    let Some(file) = path.ancestors().find_map(|path| open(path).ok()) else { return Ok(()) };
    #[cfg(target_os = "linux")]
    return Ok(rustix::fs::syncfs(file)?);
    // On macOS this empties the drive's cache, which `fsync` does not. Not every file system can.
    #[cfg(not(target_os = "linux"))]
    return file.sync_all().or(Ok(()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_is_listed_whole_and_not_through_links() {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().join("top");
        fs::create_dir_all(top.join("a/b")).unwrap();
        fs::write(top.join("a/b/c"), "").unwrap();
        std::os::unix::fs::symlink(folder.path(), top.join("link")).unwrap();
        let mut found: Vec<_> = all_under(&top).collect();
        found.sort();
        assert_eq!(found, ["a", "a/b", "a/b/c", "link"].map(|path| top.join(path)));
        assert_eq!(all_under(&top.join("link")).count(), 0);
        flush_trees(&[top.join("gone"), top]).unwrap();
    }
}
