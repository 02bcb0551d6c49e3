//! A file that travels whole, as an entry of the manifest's `files`.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{
    Blob, BlobInfo, BlobNames, Cancel, Capture, Digest, FileEntry, FileKind, NamedBlob, Outcome,
    Status,
};

use crate::{Observed, read_small};

/// Adds an entry and its blob to `capture`, and gives the entry.
pub fn capture_file<'a>(
    path: PathBuf,
    observed: io::Result<Observed>,
    names: &mut BlobNames,
    capture: &'a mut Capture,
) -> &'a mut FileEntry {
    let mut entry = FileEntry { path, ..FileEntry::default() };
    match observed.and_then(|observed| Ok((blob_of(&entry.path, &observed)?, observed.version))) {
        Ok((blob, version)) => {
            let name = names.allocate(entry.path.file_name().unwrap_or_default().as_bytes());
            let mime_type = match version.kind {
                FileKind::Link => "inode/symlink".to_owned(),
                _ => mime_guess::from_path(&entry.path).first_or_octet_stream().to_string(),
            };
            (entry.kind, entry.mode, entry.outcome) =
                (version.kind, Some(version.mode), Outcome::uploaded());
            (entry.snapshot_file, entry.mime_type) = (Some(name.clone()), Some(mime_type.clone()));
            capture.blobs.push(NamedBlob { name, mime_type, blob });
        }
        Err(error) => {
            let missing = error.kind() == io::ErrorKind::NotFound;
            entry.outcome = Outcome { missing, ..Outcome::not_stored(Status::ReadFailed, error) };
        }
    }
    capture.files.push_mut(entry)
}

fn blob_of(path: &Path, observed: &Observed) -> io::Result<Blob> {
    match (observed.version.kind, observed.version.digest) {
        (FileKind::Link, _) => Ok(Blob::from_bytes(
            read_small(path, FileKind::Link, &Cancel::default())?.1.unwrap_or_default(),
        )),
        (_, Digest::Blake3(hash)) => {
            Ok(Blob::in_file(path.to_owned(), BlobInfo { size: observed.stamp.size, hash }))
        }
        _ => Blob::from_file(path.to_owned()),
    }
}
