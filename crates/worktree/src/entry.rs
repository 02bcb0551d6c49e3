//! A file that travels whole, as an entry of the manifest's `files`.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{
    Blob, BlobInfo, BlobNames, Capture, CaptureContext, Digest, FileEntry, FileKind, NamedBlob,
    Outcome, Status, Version,
};

use crate::{Observed, Trail, read_small};

/// A file's content, ready to be stored.
pub struct Whole {
    blob: Blob,
    version: Version,
}

/// Adds an entry and its blob to `capture`, and gives the entry.
pub fn capture_file<'a>(
    path: PathBuf,
    whole: io::Result<Whole>,
    names: &mut BlobNames,
    capture: &'a mut Capture,
) -> &'a mut FileEntry {
    let mut entry = FileEntry { path, ..FileEntry::default() };
    match whole {
        Ok(Whole { blob, version }) => {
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

impl Whole {
    /// That of a file as it was observed at `path`.
    pub fn new(path: &Path, observed: &Observed, context: &CaptureContext) -> io::Result<Self> {
        let (trail, version) = (Trail::of(context), observed.version);
        let is_copied = trail.is_copied(path);
        let blob = match (version.kind, version.digest) {
            (FileKind::Link, _) => {
                let read = |at: &Path| read_small(at, FileKind::Link, &context.cancel);
                Blob::from_bytes(trail.follow(path, read)?.1.unwrap_or_default())
            }
            (_, Digest::Blake3(hash)) if !is_copied => {
                Blob::in_file(path.to_owned(), BlobInfo { size: observed.stamp.size, hash })
            }
            _ => trail.follow(path, |at| Blob::from_file(at.to_owned()))?,
        };
        Ok(Self { blob: if is_copied { context.scratch.adopt(blob) } else { blob }, version })
    }
}
