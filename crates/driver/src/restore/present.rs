//! Files that are here already, in whole or in part, need not cross the network again.

use std::collections::HashMap;
use std::path::PathBuf;

use leftoff_core::{Blob, BlobInfo, Cancel, Digest, FileKind, Hash};
use leftoff_worktree::{Algorithm, LARGE, Memory, Observed, Stamp, is_behind_link};
use rayon::prelude::*;

use super::Job;
use crate::Result;
use crate::error::blocking;

impl Job {
    /// The name, place and content of each blob that is a file's, if it is `wanted`.
    fn placed_blobs(
        &self,
        is_wanted: fn(&BlobInfo) -> bool,
    ) -> impl Iterator<Item = (String, PathBuf, BlobInfo)> {
        let manifest = &self.snapshot.manifest;
        manifest.files.iter().filter_map(move |file| {
            let (name, info) = manifest.blobs.get_key_value(file.snapshot_file.as_ref()?)?;
            let place = is_wanted(info).then(|| self.snapshot.place(&file.path))?.ok()?;
            (self.how.outside || !place.outside).then(|| (name.clone(), place.path, *info))
        })
    }

    /// By the hash of each large file, its place if a file is there now.
    pub(super) fn older_files(&self) -> HashMap<Hash, PathBuf> {
        let large = self.placed_blobs(|info| info.size > LARGE);
        let there = large.filter(|(_, path, _)| path.is_file() && !is_behind_link(path));
        there.map(|(_, path, info)| (info.hash, path)).collect()
    }

    /// The blobs, by name, of the snapshot's files that are in their places with the right bytes.
    pub(super) async fn present_blobs(&self, cancel: &Cancel) -> Result<HashMap<String, Blob>> {
        let (files, cancel) = (Vec::from_iter(self.placed_blobs(|_| true)), cancel.clone());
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
