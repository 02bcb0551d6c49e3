//! Plumbing for the state folder: appends and checksummed lines.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind::{InvalidData, NotADirectory, NotFound};
use std::io::{self, Write};
use std::path::Path;

use bstr::ByteSlice;
use leftoff_core::Hash;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Takes a missing file for no value.
pub(crate) fn optional<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == NotFound => Ok(None),
        result => result.map(Some),
    }
}

/// Whether another attempt may succeed. What is gone or damaged stays so.
pub(crate) fn may_pass(error: &io::Error) -> bool {
    !matches!(error.kind(), NotFound | NotADirectory | InvalidData)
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
