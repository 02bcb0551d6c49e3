//! A source for logs that are too long to travel. The end of `NAME` arrives as `NAME.tail`.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{
    Blob, BlobNames, Capture, CaptureContext, Digest, FileKind, Fingerprint, NamedBlob, Omission,
    Operation, Plan, Reason, RestoreContext, Snapshot, SnapshotSource, SourceError, SourcePlugin,
    Survey, Version, inventory, open_regular, text,
};
use serde::{Deserialize, Serialize};

const KIND: &str = "tail";
const TAIL_BYTES: u64 = 4096;

/// Carries the end of each declared log.
pub struct TailSource;

inventory::submit!(SourcePlugin(&TailSource));

/// What the manifest keeps of each log, under `sources.tail`.
#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(with = "text")]
    path: PathBuf,
    blob: String,
}

#[derive(Default)]
struct Tails {
    read: Vec<(PathBuf, Blob)>,
    omitted: Vec<Omission>,
}

impl SnapshotSource for TailSource {
    fn kind(&self) -> &'static str {
        KIND
    }

    fn survey(&self, paths: Vec<PathBuf>, context: &CaptureContext) -> Box<dyn Survey> {
        let mut tails = Tails::default();
        for path in paths {
            if context.credentials.withholds(&path, || open_regular(&path).ok()) {
                tails.omitted.push(Omission::new(path, Reason::Credential));
                continue;
            }
            match tail_of(&path) {
                Ok(blob) => tails.read.push((path, blob)),
                Err(error) => tails.omitted.push(Omission::unreadable(path, error)),
            }
        }
        Box::new(tails)
    }

    fn plan(&self, context: &RestoreContext<'_>) -> Result<Plan, SourceError> {
        let (snapshot, mut plan) = (context.snapshot, Plan::default());
        let ancestors = context.base.into_iter().chain(context.earlier);
        let past = ancestors.map(|ancestor| Ok((ancestor, entries(ancestor)?)));
        let past = past.collect::<Result<Vec<_>, SourceError>>()?;
        for (recorded, (name, version)) in entries(snapshot)? {
            let place = snapshot.place(&recorded.with_added_extension(KIND))?;
            match snapshot.blob(Some(&name)) {
                _ if place.outside && !context.outside => plan.outside.push(place.path),
                None => plan.missing.push((place.path, "its content did not arrive".into())),
                Some(blob) => plan.operations.push(Operation {
                    // What an earlier snapshot put there may be replaced. A local edit may not.
                    earlier: past
                        .iter()
                        .filter(|(ancestor, _)| context.proof.holds(ancestor, &place.path))
                        .filter_map(|(_, old)| Some(Some(old.get(&recorded)?.1)))
                        .collect(),
                    ..Operation::new(place.path, Some((version, Arc::new(blob.clone()))))
                }),
            }
        }
        Ok(plan)
    }
}

impl Survey for Tails {
    fn fingerprint(&self) -> Fingerprint {
        let work = self.read.iter().map(|(path, blob)| (path.clone(), blob.info().hash));
        Fingerprint { work: work.collect(), setup: Vec::new() }
    }

    fn problems(&self) -> Vec<PathBuf> {
        let problems = self.omitted.iter().filter(|omission| omission.reason.is_problem());
        problems.map(|omission| omission.path.clone()).collect()
    }

    fn gather(self: Box<Self>, names: &mut BlobNames, _: &CaptureContext) -> Capture {
        let mut capture = Capture { omissions: self.omitted, ..Capture::default() };
        let mut entries = Vec::new();
        for (path, blob) in self.read {
            let name = names.allocate(b"tail.log");
            entries.push(Entry { path, blob: name.clone() });
            capture.blobs.push(NamedBlob { name, mime_type: "text/plain".into(), blob });
        }
        capture.data = serde_json::to_value(&entries).ok().filter(|_| !entries.is_empty());
        capture
    }
}

fn tail_of(path: &Path) -> io::Result<Blob> {
    let (mut file, mut bytes) = (open_regular(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    Ok(Blob::from_bytes(bytes))
}

/// Each stored tail's blob name and version, by the log's recorded path.
fn entries(snapshot: &Snapshot) -> Result<BTreeMap<PathBuf, (String, Version)>, SourceError> {
    let Some(data) = snapshot.manifest.sources.get(KIND) else { return Ok(BTreeMap::new()) };
    let entries = Vec::<Entry>::deserialize(data)
        .map_err(|error| SourceError::Refused(format!("its list of tails is damaged: {error}")))?;
    let stored = entries.into_iter().filter_map(|Entry { path, blob }| {
        let digest = Digest::Blake3(snapshot.manifest.blobs.get(&blob)?.hash);
        Some((path, (blob, Version::new(FileKind::File, 0o600, digest))))
    });
    Ok(stored.collect())
}
