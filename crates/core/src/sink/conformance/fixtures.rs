use std::collections::BTreeMap;
use std::time::Duration;

use crate::{
    Blob, Deadline, FORMAT, FileEntry, Manifest, NamedBlob, Outcome, PutOutcome, Scratch,
    SinkError, SnapshotId, SnapshotSink, Stored, Task, Transfer, Upload,
};

/// The task that the suite writes to.
pub fn task() -> Task {
    "0b5e7a52-6f0c-4d0e-9c39-5a1d2f3e4b6c".parse().unwrap()
}

/// A deadline that a working store meets.
pub fn soon() -> Deadline {
    Deadline::after(Duration::from_secs(120))
}

/// A transfer that ends [`soon`].
pub fn transfer() -> Transfer {
    let parent = format!("leftoff-conformance-{}", rustix::process::getuid().as_raw());
    Transfer::new(soon(), Scratch::new(std::env::temp_dir().join(parent)))
}

/// Bytes that do not compress, the same for the same seed.
pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

/// A blob in memory.
pub fn blob(name: &str, content: impl Into<Vec<u8>>) -> NamedBlob {
    let blob = Blob::from_bytes(content.into());
    NamedBlob { name: name.into(), mime_type: "application/octet-stream".into(), blob }
}

/// A manifest of one file for each blob, on a new line that descends from `parent`.
pub fn manifest(parent: Option<&Manifest>, blobs: &[NamedBlob]) -> Manifest {
    let entry = |named: &NamedBlob| FileEntry {
        path: format!("/workspace/{}", named.name).into(),
        snapshot_file: Some(named.name.clone()),
        outcome: Outcome::uploaded(),
        ..FileEntry::default()
    };
    let mut manifest = Manifest {
        format: FORMAT,
        id: Some(SnapshotId::first()),
        files: blobs.iter().map(entry).collect(),
        blobs: blobs.iter().map(|named| (named.name.clone(), named.blob.info())).collect(),
        ..Manifest::default()
    };
    if let Some(parent) = parent {
        manifest.parent = parent.id.clone();
        manifest.ordinal = parent.ordinal + 1;
        manifest.ancestors = parent.ancestors.clone();
        manifest.ancestors.add(&id(parent));
    }
    manifest
}

/// The id of a manifest that has one.
pub fn id(manifest: &Manifest) -> SnapshotId {
    manifest.id.clone().expect("the manifest has an id")
}

/// Puts blobs, and fails unless all are stored.
pub async fn put_all(upload: &mut dyn Upload, blobs: &[NamedBlob]) -> Result<(), SinkError> {
    let outcomes = upload.put(blobs, &transfer()).await;
    assert_eq!(outcomes.len(), blobs.len(), "each blob has an outcome");
    outcomes.into_iter().try_for_each(|outcome| match outcome {
        PutOutcome::Stored => Ok(()),
        PutOutcome::Failed(error) => Err(error),
        other => panic!("a readable blob within the limits was {other:?}"),
    })
}

/// Stores a snapshot of [`task`] with this manifest.
pub async fn try_save(
    sink: &dyn SnapshotSink,
    manifest: &Manifest,
    blobs: &[NamedBlob],
) -> Result<(), SinkError> {
    let mut upload = sink.open(&task(), soon()).await?;
    put_all(&mut *upload, blobs).await?;
    upload.commit(manifest).await
}

/// Stores a snapshot of [`task`] after `parent`.
pub async fn save(
    sink: &dyn SnapshotSink,
    parent: Option<&Manifest>,
    blobs: &[NamedBlob],
) -> Manifest {
    let manifest = manifest(parent, blobs);
    try_save(sink, &manifest, blobs).await.expect("the snapshot is stored");
    manifest
}

/// Reads every blob, and panics unless each is what the manifest says.
pub async fn assert_whole(sink: &dyn SnapshotSink, stored: &Stored) {
    let names = stored.manifest.blob_names();
    let fetched = sink.fetch(stored, &names, &transfer()).await;
    let found = names.into_iter().zip(fetched).map(|(name, blob)| {
        let blob = blob.unwrap_or_else(|error| panic!("{name}: {error}"));
        (name, Blob::from_bytes(blob.read().unwrap()).info())
    });
    assert_eq!(found.collect::<BTreeMap<_, _>>(), stored.manifest.blobs);
}

/// Panics unless this is the only head of [`task`], and is whole.
pub async fn assert_head(sink: &dyn SnapshotSink, expected: &Manifest) {
    let latest = sink.latest(&task(), soon()).await.expect("the latest snapshots are read");
    let heads = crate::heads(&latest);
    let ids: Vec<_> = heads.iter().map(|head| &head.manifest.id).collect();
    assert_eq!((ids, heads[0].size()), (vec![&expected.id], expected.size()));
    let head = heads[0].clone().whole(sink, &task(), soon()).await.expect("the head is read");
    assert_eq!(&head.manifest, expected);
    assert_whole(sink, &head).await;
}
