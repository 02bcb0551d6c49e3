//! The source that puts a [`Parcel`](crate::Parcel) in a snapshot.

use std::collections::HashMap;
use std::path::PathBuf;

use leftoff_core::{
    Blob, BlobInfo, BlobNames, Capture, CaptureContext, Fingerprint, Manifest, NamedBlob, Plan,
    RestoreContext, SnapshotSource, SourceError, SourcePlugin, Survey, inventory,
};

use crate::Version;
use crate::strand::Segments;

/// The kind of the declaration that names a parcel's folder.
pub const KIND: &str = "conversation";
/// Lists the sessions in a parcel's folder.
pub(crate) const CONTENTS: &str = "contents.json";

struct Conversations;

inventory::submit!(SourcePlugin(&Conversations));

/// The folders of parcels. They are filled while the workspace is being scanned.
struct Parcels(Vec<PathBuf>);

impl SnapshotSource for Conversations {
    fn kind(&self) -> &'static str {
        KIND
    }

    fn rank(&self) -> u32 {
        95
    }

    fn survey(&self, paths: Vec<PathBuf>, _: &CaptureContext) -> Box<dyn Survey> {
        Box::new(Parcels(paths))
    }

    /// Nothing is written in the workspace. The shelf [takes them in](crate::Shelf::receive).
    fn plan(&self, _: &RestoreContext<'_>) -> Result<Plan, SourceError> {
        Ok(Plan::default())
    }
}

impl Survey for Parcels {
    /// Talk is not work: alone, it must not make a task fork. A parcel says whether it has news.
    fn fingerprint(&self) -> Fingerprint {
        Fingerprint::default()
    }

    fn gather(self: Box<Self>, names: &mut BlobNames, _: &CaptureContext) -> Capture {
        let (mut capture, mut named, mut versions) =
            (Capture::default(), HashMap::new(), Vec::new());
        for folder in self.0 {
            let contents = std::fs::read(folder.join(CONTENTS)).unwrap_or_default();
            let segments = Segments(folder);
            let mut name = |info: &BlobInfo| {
                let name = named.entry(*info).or_insert_with(|| {
                    let name = names.allocate(format!("talk-{:.12}.jsonl", info.hash).as_bytes());
                    let blob = Blob::in_file(segments.path(info), *info);
                    let mime_type = "application/jsonl".into();
                    capture.blobs.push(NamedBlob { name: name.clone(), mime_type, blob });
                    name
                });
                Some(name.clone())
            };
            let packed: Vec<Version> = serde_json::from_slice(&contents).unwrap_or_default();
            versions.extend(packed.iter().filter_map(|version| version.map(&mut name)));
        }
        capture.data =
            (!versions.is_empty()).then(|| serde_json::to_value(versions).ok()).flatten();
        capture
    }
}

/// The names of a snapshot's blobs that hold conversations.
pub fn blob_names(manifest: &Manifest) -> std::collections::HashSet<String> {
    crate::Carried::by(manifest).versions.iter().flat_map(Version::contents).cloned().collect()
}
