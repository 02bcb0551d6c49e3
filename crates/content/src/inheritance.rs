//! A snapshot in a [`Folder`](crate::Folder) may have most of its files from another.

use std::collections::HashMap;
use std::ops::Range;

use leftoff_core::{Blob, Manifest};
use serde::{Deserialize, Serialize};

/// Its key among the `sources` of the stored manifest.
const KEY: &str = "leftoff-inherited";

/// Some files of another snapshot, which has all of its own.
#[derive(Serialize, Deserialize)]
pub struct Inheritance {
    pub(crate) from: String,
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

    pub(crate) fn of(manifest: &Manifest) -> Option<Self> {
        Self::deserialize(manifest.sources.get(KEY)?).ok()
    }

    /// The heir with those files of the `base`, unless that has too few.
    pub(crate) fn add_to(
        &self,
        (mut manifest, mut blobs): Whole,
        mut base: Whole,
    ) -> Option<Whole> {
        manifest.sources.remove(KEY);
        for places in &self.places {
            for mut file in base.0.files.get_mut(places.clone())?.iter_mut().map(std::mem::take) {
                let name = file.snapshot_file.as_mut()?;
                let blob = base.1.remove(name)?;
                *name = format!("{}-{name}", self.from);
                manifest.blobs.insert(name.clone(), blob.info());
                blobs.insert(name.clone(), blob);
                manifest.files.push(file);
            }
        }
        Some((manifest, blobs))
    }
}
