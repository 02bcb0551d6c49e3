//! Writing leftoff's own state.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Creates a folder and its parents, readable by their owner alone.
pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Renames `from` to `to`. A file that is a mount point, as in a container, cannot be replaced, so
/// it is written in place, which is not one step.
pub fn rename_over(from: &Path, to: &Path) -> io::Result<()> {
    let is_file = |path: &Path| path.symlink_metadata().is_ok_and(|found| found.is_file());
    match fs::rename(from, to) {
        Err(error)
            if error.kind() == io::ErrorKind::ResourceBusy && is_file(from) && is_file(to) =>
        {
            let (mut new, mut old) = (File::open(from)?, File::options().write(true).open(to)?);
            let length = io::copy(&mut new, &mut old)?;
            old.set_len(length)?;
            // Only its owner may do that.
            let _ = old.set_permissions(new.metadata()?.permissions());
            old.sync_all().and_then(|()| fs::remove_file(from))
        }
        renamed => renamed,
    }
}

/// Replaces a small file of leftoff's own in one step, making its folder if need be. With `sync`,
/// the new content is on disk when this returns. The caller must be its only writer.
pub fn replace_file(path: &Path, content: &[u8], sync: bool) -> io::Result<()> {
    replace_file_with(path, sync, |file| file.write_all(content))
}

/// Like [`replace_file`], for content that need not be in memory at once.
pub fn replace_file_with(
    path: &Path,
    sync: bool,
    write: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let (folder, next) = (path.parent().unwrap_or(path), path.with_added_extension("new"));
    let mut file = File::create(&next)
        .or_else(|_| create_private_folder(folder).and_then(|()| File::create(&next)))?;
    write(&mut file)?;
    if sync {
        file.sync_data()?;
    }
    fs::rename(next, path)?;
    if sync { File::open(folder)?.sync_all() } else { Ok(()) }
}
