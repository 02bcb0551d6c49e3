//! Files that are here already need not cross the network again.

use std::collections::HashMap;
use std::path::PathBuf;

use leftoff_core::{Blob, BlobInfo, Cancel, Digest, FileEntry, FileKind};
use leftoff_worktree::{Algorithm, Memory, Observed, Stamp};
use rayon::prelude::*;

use super::Job;
use crate::Result;
use crate::error::blocking;

impl Job {
    /// The blobs, by name, of the snapshot's files that are in their places with the right bytes.
    pub(super) async fn present_blobs(&self, cancel: &Cancel) -> Result<HashMap<String, Blob>> {
        let manifest = &self.snapshot.manifest;
        let placed = |file: &FileEntry| {
            let (name, info) = manifest.blobs.get_key_value(file.snapshot_file.as_ref()?)?;
            let place = self.snapshot.place(&file.path).ok()?;
            (self.how.outside || !place.outside).then(|| (name.clone(), place.path, *info))
        };
        let (files, cancel): (Vec<_>, _) =
            (manifest.files.iter().filter_map(placed).collect(), cancel.clone());
        let look = move |(name, path, info)| Some((name, holding(path, info, &cancel)?));
        blocking(move || Ok(files.into_par_iter().filter_map(look).collect())).await
    }
}

fn holding(path: PathBuf, info: BlobInfo, cancel: &Cancel) -> Option<Blob> {
    let may_match = |stamp: &Stamp| stamp.size == info.size && stamp.kind() == Some(FileKind::File);
    let stamp = Stamp::of(&path).ok()?.filter(may_match)?;
    let found = Observed::new(&path, stamp, Algorithm::Blake3, &Memory::default(), cancel).ok()?;
    (found.version.digest == Digest::Blake3(info.hash)).then(|| Blob::in_file(path, info))
}
