//! Plumbing for the state folder: locks, appends and checksummed lines.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;
use leftoff_core::{Cancel, Hash, create_private_folder};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Takes a missing file for no value.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// The names in a folder, which may be missing.
pub(crate) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = optional(fs::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// One write, so that appends from several processes do not mix.
pub(crate) fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    OpenOptions::new().append(true).create(true).open(path)?.write_all(bytes)
}

pub(crate) fn remove_folder(folder: &Path) -> io::Result<()> {
    optional(fs::remove_dir_all(folder)).map(drop)
}

/// A lock on a folder. The system releases it when its process dies.
pub(crate) struct Lock(File);

impl Lock {
    pub(crate) fn exclusive(folder: &Path, cancel: &Cancel) -> io::Result<Self> {
        Self::wait(folder, File::try_lock, cancel)
    }

    pub(crate) fn shared(folder: &Path, cancel: &Cancel) -> io::Result<Self> {
        Self::wait(folder, File::try_lock_shared, cancel)
    }

    pub(crate) fn if_free(folder: &Path) -> Option<Self> {
        File::open(folder).ok().filter(|file| file.try_lock().is_ok()).map(Self)
    }

    fn wait(
        folder: &Path,
        attempt: fn(&File) -> Result<(), TryLockError>,
        cancel: &Cancel,
    ) -> io::Result<Self> {
        let mut pause = Duration::from_micros(200);
        loop {
            let Some(file) = optional(File::open(folder))? else {
                create_private_folder(folder)?;
                continue;
            };
            match attempt(&file) {
                // Whoever held it last may have removed it.
                Ok(()) if !is_at(&file, folder) => continue,
                Ok(()) => return Ok(Self(file)),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => cancel.check()?,
            }
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(20));
        }
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    file.metadata().map(|file| file.ino()).ok() == path.metadata().map(|file| file.ino()).ok()
}

impl Drop for Lock {
    /// Closing is not enough while a child that is being spawned shares the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// A value as one line: a checksum, a space and JSON.
pub(crate) fn seal(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let json = serde_json::to_vec(value)?;
    Ok([Hash::of(&json).to_string().as_bytes(), b" ", &json, b"\n"].concat())
}

/// The JSON in a line from [`seal`], which was read from `path`.
pub(crate) fn verified<'a>(line: &'a [u8], path: &Path) -> Result<&'a [u8]> {
    let parts = line.trim_ascii_end().split_once_str(" ");
    let intact = parts.filter(|(sum, json)| *sum == Hash::of(json).to_string().as_bytes());
    let damaged = || Error::Damaged(format!("{} fails its checksum", path.display()));
    intact.map(|(_, json)| json).ok_or_else(damaged)
}

/// The inverse of [`seal`].
pub(crate) fn unseal<T: DeserializeOwned>(line: &[u8], path: &Path) -> Result<T> {
    serde_json::from_slice(verified(line, path)?).map_err(|error| {
        Error::Malformed(format!("{} is from another version of leftoff: {error}", path.display()))
    })
}
