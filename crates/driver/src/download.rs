//! Reading a stored snapshot.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff_core::{
    Blob, Cancel, Deadline, Hash, Manifest, Scratch, SnapshotId, SnapshotSink, Stored, Transfer,
};
use schemars::JsonSchema;
use tracing::{info, warn};

use crate::error::{blocking, list};
use crate::pipeline::CancelOnDrop;
use crate::{Pipeline, Result, folder};

/// Reading has no timeout of its own. A sink ends each request that stalls.
pub(crate) fn patient() -> Deadline {
    Deadline::after(Duration::from_secs(6 * 3600))
}

/// What a download came to.
#[derive(Clone, Debug, serde::Serialize, JsonSchema)]
pub struct Downloaded {
    /// The snapshot's id.
    pub snapshot: Option<SnapshotId>,
    /// The folder that was asked for, if anything landed in it.
    #[serde(with = "leftoff_core::text")]
    #[schemars(with = "Option<String>")]
    pub attachments_dir: Option<PathBuf>,
    /// The files in its `handoff` folder.
    pub files: Vec<String>,
    /// Those that did not land, each with the cause.
    pub failed: Vec<(String, String)>,
    /// Why this may not be all of the work.
    pub doubts: Vec<String>,
}

/// Blobs that match the manifest, and the others' names with what went wrong.
pub(crate) type Fetched = (HashMap<String, Blob>, Vec<(String, String)>);

pub(crate) async fn fetch(
    sink: &dyn SnapshotSink,
    stored: &Stored,
    names: Vec<String>,
    transfer: &Transfer,
) -> Fetched {
    let results = sink
        .fetch(stored, &names, transfer)
        .await
        .into_iter()
        .map(|result| result.map_err(|error| error.to_string()));
    checked(
        &stored.manifest,
        names
            .into_iter()
            .zip(results.chain(std::iter::repeat(Err("the store gave no answer for it".into())))),
    )
}

pub(crate) fn checked(
    manifest: &Manifest,
    blobs: impl Iterator<Item = (String, Result<Blob, String>)>,
) -> Fetched {
    let (mut sound, mut failed) = Fetched::default();
    for (name, blob) in blobs {
        // Only a plain Oz snapshot has no hashes.
        let matches = |blob: &Blob| {
            manifest.blobs.get(&name).map_or(manifest.format == 0, |info| *info == blob.info())
        };
        match blob {
            Ok(blob) if matches(&blob) => _ = sound.insert(name, blob),
            Ok(_) => {
                failed.push((name, "it is damaged: its content does not match its hash".into()))
            }
            Err(cause) => failed.push((name, cause)),
        }
    }
    (sound, failed)
}

impl Pipeline {
    /// Writes a snapshot's files to `folder/handoff`. One that fails costs no other.
    pub async fn download(&self, folder: &Path, id: Option<&SnapshotId>) -> Result<Downloaded> {
        let choice = self.choose(id).await?;
        let doubts = if id.is_some() { Vec::new() } else { choice.doubts() };
        Ok(Downloaded { doubts, ..self.download_stored(choice.stored, folder).await? })
    }

    pub(crate) async fn download_stored(
        &self,
        stored: Stored,
        folder: &Path,
    ) -> Result<Downloaded> {
        let stored = self.whole(stored).await?;
        let (names, scratch) = (stored.manifest.blob_names(), self.workspace.state().scratch());
        let cancel = CancelOnDrop::default();
        let (blobs, mut failed) =
            self.fetch_named(&stored, names, HashMap::new(), &scratch, &cancel.0).await;
        let (snapshot, handoff) = (stored.manifest.id.clone(), folder.join("handoff"));
        let flag = cancel.0.clone();
        let (files, unwritten) =
            blocking(move || folder::write(&handoff, &stored.manifest, &blobs, &flag)).await?;
        failed.extend(unwritten);
        if failed.is_empty() {
            info!("downloaded {} files", files.len());
        } else {
            warn!(
                "downloaded {} of {} files; missing: {}",
                files.len(),
                files.len() + failed.len(),
                list(&failed)
            );
        }
        Ok(Downloaded {
            snapshot,
            attachments_dir: (!files.is_empty()).then(|| folder.to_owned()),
            files,
            failed,
            doubts: Vec::new(),
        })
    }

    /// Large files may be left in the store until they are written, unless `cancel` is set before.
    pub(crate) async fn fetch_named(
        &self,
        stored: &Stored,
        names: Vec<String>,
        older: HashMap<Hash, PathBuf>,
        scratch: &Scratch,
        cancel: &Cancel,
    ) -> Fetched {
        let sizes = names.iter().filter_map(|name| Some(stored.manifest.blobs.get(name)?.size));
        let total = sizes.fold(0, u64::saturating_add);
        let mut transfer = self.options.progress.transfer("Downloading", total, patient(), scratch);
        (transfer.defer_until, transfer.older) = (Some(cancel.clone()), older.into());
        fetch(self.sink.as_ref(), stored, names, &transfer).await
    }
}
