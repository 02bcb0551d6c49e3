//! What a file system needs and a bucket does not. All of it blocks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff_core::create_private_folder;

/// No write of one small file takes this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(10 * 60);

/// Creates the folders that are missing, so that they outlast a power cut.
pub(crate) fn create(folders: &[PathBuf]) -> io::Result<()> {
    let ancestors = folders.iter().flat_map(|folder| folder.ancestors());
    let mut parents: Vec<_> =
        ancestors.filter(|folder| !folder.exists()).filter_map(Path::parent).collect();
    parents.sort();
    parents.dedup();
    folders.iter().try_for_each(|folder| create_private_folder(folder))?;
    sync(&parents)
}

/// Puts on disk which entries these folders have, if they exist.
pub(crate) fn sync(folders: &[impl AsRef<Path>]) -> io::Result<()> {
    let mut present = folders.iter().filter(|folder| folder.as_ref().exists());
    present.try_for_each(|folder| File::open(folder)?.sync_all())
}

/// A file that a write had not yet moved to its place, named `<name>#<number>`.
pub(crate) struct Staged {
    pub(crate) path: PathBuf,
    pub(crate) size: u64,
    is_old: bool,
}

/// The staged files of a task that are litter unless someone holds a lease.
pub(crate) fn staged([chunks, heads, snapshots, writers]: &[PathBuf; 4]) -> Vec<Staged> {
    let leased = [chunks, heads, snapshots].into_iter().flat_map(|folder| staged_in(folder));
    // A lease cannot vouch for itself, and the task's own folder has a name that is used again.
    let others = writers.ancestors().take(2).flat_map(staged_in).filter(|file| file.is_old);
    leased.chain(others).collect()
}

fn staged_in(folder: &Path) -> impl Iterator<Item = Staged> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        entry.file_name().to_str()?.rsplit_once('#')?.1.parse::<u64>().ok()?;
        let metadata = entry.metadata().ok()?;
        let is_old = metadata.modified().ok()?.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
        Some(Staged { path: entry.path(), size: metadata.len(), is_old })
    })
}
