//! The files that were open before a watcher could hear of it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::relative;

/// The paths under `root` that a visible process has open, or has mapped to share.
pub(super) fn files_in_use(root: &Path) -> Vec<Vec<u8>> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found = Vec::new();
    let mut note = |path: &Path| found.extend(relative(root, path).map(|path| path.to_vec()));
    for process in entries("/proc".into()).map(|entry| entry.path()) {
        // In this order, since a file is mapped before it is closed.
        entries(process.join("fd"))
            .flat_map(|fd| fs::read_link(fd.path()))
            .for_each(|it| note(&it));
        for line in fs::read(process.join("maps")).unwrap_or_default().lines() {
            if line.fields().nth(1).is_some_and(|access| access.ends_with(b"s"))
                && let Some(start) = line.find_byte(b'/')
            {
                note(OsStr::from_bytes(&line[start..].replace(r"\012", "\n")).as_ref());
            }
        }
    }
    found
}
