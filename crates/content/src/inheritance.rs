//! A snapshot in a [`Folder`](crate::Folder) may have most of its files from another.

use std::collections::HashMap;
use std::io;
use std::ops::Range;

use leftoff_core::{Blob, Manifest};
use serde::{Deserialize, Serialize};

/// Its key among the `sources` of the stored manifest.
const KEY: &str = "leftoff-inherited";

/// Some files of another snapshot, which has all of its own.
#[derive(Serialize, Deserialize)]
pub struct Inheritance {
    /// The other's name.
    pub from: String,
    places: Vec<Range<usize>>,
}

type Whole = (Manifest, HashMap<String, Blob>);

impl Inheritance {
    /// The files at these ascending places in the manifest of the snapshot with this name.
    pub fn new(from: &str, ascending: impl Iterator<Item = usize>) -> Self {
        let mut places = Vec::<Range<usize>>::new();
        for place in ascending {
            match places.last_mut().filter(|last| last.end == place) {
                Some(last) => last.end += 1,
                None => places.push(place..place + 1),
            }
        }
        Self { from: from.into(), places }
    }

    /// Notes it in the manifest of the snapshot that inherits.
    pub fn note_in(&self, manifest: &mut Manifest) {
        manifest.sources.extend(serde_json::to_value(self).map(|it| (KEY.into(), it)));
    }

    /// What a manifest notes.
    pub fn of(manifest: &Manifest) -> Option<Self> {
        Self::deserialize(manifest.sources.get(KEY)?).ok()
    }

    /// Whether the file at this place is among them.
    pub fn has(&self, place: usize) -> bool {
        let next = self.places.partition_point(|places| places.end <= place);
        self.places.get(next).is_some_and(|places| places.contains(&place))
    }

    /// Fails unless that many are all of them.
    pub fn check(&self, found: usize) -> io::Result<()> {
        if found == self.places.iter().map(Range::len).sum::<usize>() {
            return Ok(());
        }
        let cause = format!("{} lacks files that were inherited from it", self.from);
        Err(io::Error::new(io::ErrorKind::InvalidData, cause))
    }

    /// The heir with those files of the `base`.
    pub(crate) fn add_to(
        &self,
        (mut manifest, mut blobs): Whole,
        (base, mut base_blobs): Whole,
    ) -> io::Result<Whole> {
        manifest.sources.remove(KEY);
        let own = manifest.files.len();
        for (_, mut file) in base.files.into_iter().enumerate().filter(|(at, _)| self.has(*at)) {
            if let Some(name) = &mut file.snapshot_file
                && let Some(blob) = base_blobs.remove(name)
            {
                *name = format!("{}-{name}", self.from);
                manifest.blobs.insert(name.clone(), blob.info());
                blobs.insert(name.clone(), blob);
                manifest.files.push(file);
            }
        }
        self.check(manifest.files.len() - own).map(|()| (manifest, blobs))
    }
}
