//! A store that keeps each snapshot as plain files, in `FOLDER/TASK/ID`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff_core::{
    Blob, Capabilities, Deadline, MANIFEST_NAME, Manifest, NamedBlob, PutOutcome, SinkConfig,
    SinkError, SinkPlugin, SnapshotSink, Stored, Task, Transfer, Upload, async_trait, blocking,
    create_private_folder, inventory,
};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempDir};

/// Marks the folder of an upload that is not committed yet.
const DRAFT: &str = ".draft-";

/// `plain:///FOLDER`, or `type = "plain"` in the config file. It has no client and no key, so it
/// can be its own settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlainSink {
    /// Where the snapshots go.
    pub folder: PathBuf,
}

inventory::submit!(SinkPlugin {
    name: "plain",
    schemes: &["plain"],
    configure: |address| {
        Ok(Box::new(PlainSink { folder: address.trim_start_matches("plain://").into() }))
    },
});

#[typetag::serde(name = "plain")]
impl SinkConfig for PlainSink {
    fn build(&self) -> Result<Box<dyn SnapshotSink>, SinkError> {
        if self.folder.is_relative() {
            return Err(SinkError::permanent(format!("{:?} is not an absolute path", self.folder)));
        }
        Ok(Box::new(self.clone()))
    }
}

/// Runs file system calls off the runtime, and stops waiting at the deadline.
async fn on_disk<T: Send + 'static>(
    deadline: Deadline,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, SinkError> {
    deadline.bound(async { blocking(work).await.map_err(SinkError::permanent) }).await
}

#[async_trait]
impl SnapshotSink for PlainSink {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            location: self.folder.display().to_string(),
            folder: Some(self.folder.clone()),
            leaves_machine: false,
            keeps_history: true,
            can_remove: false,
            checkpoint_interval: Duration::from_secs(300),
        }
    }

    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        let (latest, folder) = (self.latest(task, deadline).await?, self.folder.join(task.key()));
        let draft = on_disk(deadline, move || {
            create_private_folder(&folder)?;
            TempDir::with_prefix_in(DRAFT, folder)
        });
        Ok(Box::new(PlainUpload { draft: draft.await?, latest, deadline }))
    }

    async fn list(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        let folder = self.folder.join(task.key());
        let found = on_disk(deadline, move || manifests_in(&folder)).await?;
        let parse = |(folder, json): (PathBuf, Vec<u8>)| {
            Ok(Stored::new(Manifest::parse(&json)?, None, folder))
        };
        found.into_iter().map(parse).collect()
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        let fetch = async |name: &String| {
            if !snapshot.manifest.blobs.contains_key(name) {
                return Err(SinkError::no_such_blob(name));
            }
            let file = snapshot.locator::<PathBuf>()?.join(name);
            on_disk(transfer.deadline, move || Blob::from_file(file)).await
        };
        let mut blobs = Vec::new();
        for name in names {
            blobs.push(fetch(name).await);
        }
        blobs
    }
}

/// Each committed snapshot's folder and manifest.
fn manifests_in(folder: &Path) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut found = Vec::new();
    if !folder.try_exists()? {
        return Ok(found);
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with(DRAFT) {
            found.push((entry.path(), fs::read(entry.path().join(MANIFEST_NAME))?));
        }
    }
    Ok(found)
}

struct PlainUpload {
    draft: TempDir,
    latest: Vec<Stored>,
    deadline: Deadline,
}

#[async_trait]
impl Upload for PlainUpload {
    fn latest(&self) -> &[Stored] {
        &self.latest
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        let mut outcomes = Vec::new();
        for NamedBlob { name, blob, .. } in blobs {
            let (name, blob) = (name.clone(), blob.clone());
            let (folder, size) = (self.draft.path().to_owned(), blob.size());
            let copied = on_disk(transfer.deadline, move || match blob.open() {
                Ok(content) => write(&folder, &name, content),
                Err(error) => Ok(PutOutcome::Unreadable(error.to_string())),
            });
            outcomes.push(copied.await.unwrap_or_else(PutOutcome::Failed));
            transfer.advance(size);
        }
        outcomes
    }

    async fn commit(self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        let id = manifest.id.as_ref().ok_or(SinkError::permanent("the manifest has no id"))?;
        let (draft, json, names) = (self.draft, manifest.to_json(), manifest.blob_names());
        let folder = draft.path().with_file_name(id.to_string());
        on_disk(self.deadline, move || {
            if let Some(name) = names.iter().find(|name| !draft.path().join(name).exists()) {
                return Err(io::Error::other(SinkError::never_stored(name)));
            }
            write(draft.path(), MANIFEST_NAME, &json[..])?;
            File::open(draft.path())?.sync_all()?;
            // The snapshot appears whole, in one step.
            fs::rename(draft.path(), &folder)?;
            File::open(folder.join(".."))?.sync_all()
        })
        .await
    }
}

fn write(folder: &Path, name: &str, mut content: impl Read) -> io::Result<PutOutcome> {
    let mut file = NamedTempFile::new_in(folder)?;
    match io::copy(&mut content, &mut file) {
        // The blob's file has changed since it was hashed, which is not the store's fault.
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {
            return Ok(PutOutcome::Unreadable(error.to_string()));
        }
        copied => copied?,
    };
    file.as_file().sync_all()?;
    file.persist(folder.join(name))?;
    Ok(PutOutcome::Stored)
}
