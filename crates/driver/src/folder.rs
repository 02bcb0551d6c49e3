//! A snapshot as a flat folder of files: what a download writes, and what a restore saves.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use leftoff_core::{
    Blob, Content, MANIFEST_NAME, Manifest, ManifestError, create_private_folder, open_regular,
};
use leftoff_worktree::{discard_staged, staged_beside};
use rayon::prelude::*;

use crate::Result;
use crate::download::{Fetched, checked};
use crate::error::at;

/// The names that landed, and those that did not with the cause.
type Written = (Vec<String>, Vec<(String, String)>);

/// Writes the blobs and then the manifest. No file is ever there in part, or from another snapshot.
pub(crate) fn write(
    folder: &Path,
    manifest: &Manifest,
    blobs: &HashMap<String, Blob>,
    sync: bool,
) -> Result<Written> {
    create_private_folder(folder).map_err(at(folder))?;
    discard_staged(&[folder.to_owned()]);
    let mut names = manifest.blob_names();
    names.push(MANIFEST_NAME.into());
    names.iter().for_each(|name| _ = fs::remove_file(folder.join(name)));

    let write_one = |at: usize, name: &String, blob: &Blob| {
        let (path, staged) = (
            folder.join(name),
            staged_beside(&folder.join(name)).with_added_extension(at.to_string()),
        );
        let written =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(&staged).and_then(
                |mut file| {
                    blob.write_to(&mut file)?;
                    if sync { file.sync_data() } else { Ok(()) }
                },
            );
        (
            name.clone(),
            written
                .and_then(|()| fs::rename(&staged, path))
                .inspect_err(|_| _ = fs::remove_file(&staged)),
        )
    };
    let mut results: Vec<_> = names
        .par_iter()
        .enumerate()
        .filter_map(|(at, name)| Some(write_one(at, name, blobs.get(name)?)))
        .collect();
    let json = serde_json::to_vec_pretty(manifest).map_err(io::Error::from)?;
    results.push(write_one(names.len(), &MANIFEST_NAME.into(), &Blob::from_bytes(json)));
    if sync {
        File::open(folder).and_then(|folder| folder.sync_all()).map_err(at(folder))?;
    }
    let (mut landed, mut failed) = Written::default();
    for (name, result) in results {
        match result {
            Ok(()) => landed.push(name),
            Err(error) => failed.push((name, error.to_string())),
        }
    }
    Ok((landed, failed))
}

/// Reads a `handoff` folder, or the folder around one.
pub(crate) fn read(folder: &Path) -> Result<(Manifest, Fetched)> {
    let nested = folder.join("handoff");
    let folder =
        if !folder.join(MANIFEST_NAME).exists() && nested.is_dir() { &nested } else { folder };
    let (path, mut json) = (folder.join(MANIFEST_NAME), Vec::new());
    let (file, largest) = (open_regular(&path).map_err(at(&path))?, Manifest::LARGEST as u64);
    if file.metadata()?.len() > largest {
        return Err(ManifestError::TooLarge.into());
    }
    file.take(largest + 1).read_to_end(&mut json).map_err(at(path))?;
    let manifest = Manifest::parse(&json)?;
    let blobs = manifest.blob_names().into_par_iter().map(|name| {
        let blob = Blob::from_file(folder.join(&name)).map_err(|error| error.to_string());
        (name, blob)
    });
    let fetched = checked(&manifest, blobs.collect::<Vec<_>>().into_iter());
    Ok((manifest, fetched))
}
