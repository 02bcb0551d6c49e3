use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::{InstallError, SettingsError};

/// A file's text, or none if there is no file.
pub(crate) fn read(file: &Path) -> Result<Option<String>, InstallError> {
    match fs::metadata(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Ok(found) if !found.is_file() => {
            return Err(InstallError::refused(file, SettingsError::NotAFile));
        }
        _ => {}
    }
    let bytes = fs::read(file).map_err(InstallError::io("read", file))?;
    String::from_utf8(bytes)
        .map(Some)
        .map_err(|_| InstallError::refused(file, SettingsError::Encoding))
}

/// Where a path leads through links, even if the end of it does not exist yet.
pub(crate) fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            match fs::read_link(path) {
                Ok(target) => resolve(&parent.join(target)),
                Err(_) => Ok(resolve(parent)?.join(name)),
            }
        }
        (resolved, ..) => resolved,
    }
}

/// Writes a file in one step, making its folders. One that exists keeps its mode and its owner;
/// a new one gets `mode` less the umask.
pub(crate) fn write(file: &Path, text: &str, mode: u32) -> Result<(), InstallError> {
    let attempt = || {
        let folder = file.parent().ok_or(ErrorKind::InvalidInput)?;
        fs::create_dir_all(folder)?;
        let old = fs::metadata(file).ok();
        let permissions = Permissions::from_mode(if old.is_some() { 0o600 } else { mode });
        let mut new = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        if let Some(old) = old {
            // Only root may give a file away, and only root would otherwise take one over.
            let _ = fchown(&new, Some(old.uid()), Some(old.gid()));
            new.as_file().set_permissions(old.permissions())?;
        }
        new.write_all(text.as_bytes())?;
        new.as_file().sync_all()?;
        leftoff_core::rename_over(new.path(), file)
    };
    attempt().map_err(InstallError::io("write", file))
}
