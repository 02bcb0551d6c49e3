//! What a workspace remembers of one task's history. Both files are written under its lock.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use leftoff_core::{
    Blob, Content, Hash, Lineage, Manifest, Places, Snapshot, SnapshotId, Stored, Task, WorkHash,
    replace_file, replace_file_with, text,
};
use serde::{Deserialize, Serialize};

use crate::error::at;
use crate::{Result, Workspace};

/// The workspace's own line of snapshots. It reaches the disk before a snapshot reaches the store,
/// so that after a crash the next one still succeeds it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Line {
    pub(crate) last: Option<SnapshotId>,
    /// All that the line's snapshots superseded.
    pub(crate) superseded: Lineage,
}

impl Line {
    /// The next id. If the store knows of more on this line than the workspace does, a copy of this
    /// machine has gone on, and a new line makes that a fork and not a burial.
    pub(crate) fn next_id(&self, latest: &[Stored]) -> SnapshotId {
        let Some((last, next)) = self.last.as_ref().map(|last| (last, last.next())) else {
            return SnapshotId::first();
        };
        let is_twins = |id: &SnapshotId| {
            id.line() == last.line() && id.number() >= last.number() && id != last
        };
        let has_twin = latest.iter().any(|stored| {
            stored.manifest.id.as_ref().is_some_and(is_twins) || stored.manifest.supersedes(&next)
        });
        if has_twin { SnapshotId::first() } else { next }
    }
}

/// The snapshot that the workspace last captured or restored.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) id: Option<SnapshotId>,
    pub(crate) ancestors: Lineage,
    /// The other heads, where the user chose this one.
    pub(crate) chosen_over: Lineage,
    /// The workspace's fingerprint while it holds just that, if known.
    pub(crate) print: Option<Print>,
    /// Where the line stood. If it has moved since, a capture did not get as far as writing this.
    pub(crate) line_at: Option<SnapshotId>,
    /// See [`Workspace::born`].
    pub(crate) born: Vec<SystemTime>,
    /// The paths whose uncommitted content it has, or that were left behind here.
    #[serde(with = "text")]
    pub(crate) listed: Vec<PathBuf>,
    /// The paths that an ancestor had, and that were never written here.
    #[serde(with = "text")]
    pub(crate) never_arrived: Vec<PathBuf>,
}

/// All sources' fingerprints in one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Print {
    pub(crate) work: WorkHash,
    pub(crate) setup: Hash,
    /// Of the paths that could not be read.
    pub(crate) problems: Hash,
}

/// A hash that does not depend on the order.
pub(crate) fn combined(mut hashes: Vec<Hash>) -> Hash {
    hashes.sort_unstable();
    Hash::of(hashes.iter().map(|hash| hash.0).collect::<Vec<_>>().as_flattened())
}

impl Held {
    /// The held snapshot and its ancestors.
    pub(crate) fn lineage(&self) -> Lineage {
        let mut lineage = self.ancestors.clone();
        self.id.iter().for_each(|id| lineage.add(id));
        lineage
    }
}

/// The two files. `held` is a line of JSON, a line with the manifest, and then its outline blobs,
/// which a later restore needs even if the store has thinned that snapshot away.
#[derive(Clone)]
pub(crate) struct TaskFiles {
    line: PathBuf,
    held: PathBuf,
}

impl TaskFiles {
    pub(crate) fn new(workspace: &Workspace, task: Option<&Task>) -> Self {
        // No task's key starts with a dot.
        let folder = workspace.private("tasks").join(task.map_or(".none".into(), Task::key));
        Self { line: folder.join("line.json"), held: folder.join("held") }
    }

    /// A file that is missing or damaged is forgotten. That can make a fork, but buries nothing.
    pub(crate) fn line(&self) -> Line {
        fs::read(&self.line)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default()
    }

    pub(crate) fn held(&self) -> Held {
        let first_line =
            File::open(&self.held).ok().and_then(|file| BufReader::new(file).lines().next()?.ok());
        first_line.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default()
    }

    pub(crate) fn outline(&self, here: Places) -> Option<Snapshot> {
        let content = fs::read(&self.held).ok()?;
        let mut parts = content.splitn(3, |&byte| byte == b'\n').skip(1);
        let (manifest, mut rest) = (Manifest::parse(parts.next()?).ok()?, parts.next()?);
        let mut blobs = HashMap::new();
        for (name, info) in
            manifest.outline.iter().filter_map(|name| Some((name, manifest.blobs.get(name)?)))
        {
            let blob =
                Blob::from_bytes(rest.split_off(..usize::try_from(info.size).ok()?)?.to_vec());
            blobs.insert(name.clone(), Some(blob).filter(|blob| blob.info() == *info)?);
        }
        Some(Snapshot { manifest, blobs, here })
    }

    pub(crate) fn save_line(&self, line: &Line) -> Result<()> {
        replace_file(&self.line, &serde_json::to_vec(line).map_err(io::Error::from)?, true)
            .map_err(at(&self.line))
    }

    pub(crate) fn save_held(
        &self,
        held: &Held,
        manifest: &Manifest,
        blobs: &HashMap<String, Blob>,
    ) -> Result<()> {
        let write = |file: &mut File| {
            let mut out = BufWriter::with_capacity(1 << 16, file);
            serde_json::to_writer(&mut out, held)?;
            out.write_all(b"\n")?;
            serde_json::to_writer(&mut out, manifest)?;
            out.write_all(b"\n")?;
            let stored = manifest.outline.iter().filter(|name| manifest.blobs.contains_key(*name));
            stored
                .filter_map(|name| blobs.get(name))
                .try_for_each(|blob| blob.write_to(&mut out))?;
            out.flush()
        };
        replace_file_with(&self.held, false, write).map_err(at(&self.held))
    }
}
