//! What a workspace remembers of one task's history. Both files are written under its lock.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use leftoff_core::{
    Blob, Content, Lineage, Manifest, Places, Snapshot, SnapshotId, Stored, Task, replace_file,
    replace_file_with, text,
};
use leftoff_timeline::Print;
use serde::{Deserialize, Serialize};

use crate::error::at;
use crate::gaps::Gaps;
use crate::identity::{Identity, Witness};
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
    /// All else that it has taken in, but for its `gaps`.
    pub(crate) ancestors: Lineage,
    #[serde(default)]
    pub(crate) gaps: Gaps,
    /// The other heads, where the user chose this one.
    pub(crate) chosen_over: Lineage,
    /// The workspace's fingerprint while it holds just that, if known.
    pub(crate) print: Option<Print>,
    /// Where the line stood. If it has moved since, a capture did not get as far as writing this.
    pub(crate) line_at: Option<SnapshotId>,

    /// The paths whose uncommitted content it has, or that were left behind here.
    #[serde(with = "text")]
    pub(crate) listed: Vec<PathBuf>,
    /// The newest of those.
    #[serde(default)]
    pub(crate) witnesses: Vec<Witness>,
    /// How format 1 noted gaps. It is only read.
    #[serde(default, with = "text", skip_serializing)]
    pub(crate) never_arrived: Vec<PathBuf>,
}

impl Held {
    /// The held snapshot and its ancestors.
    pub(crate) fn lineage(&self) -> Lineage {
        let mut lineage = self.ancestors.clone();
        self.id.iter().for_each(|id| lineage.add(id));
        lineage
    }

    /// Those, and the workspace's own line: the ancestors of its next snapshot.
    pub(crate) fn taken(&self, line: &Line) -> Lineage {
        let mut taken = self.lineage();
        line.last.iter().for_each(|last| taken.add(last));
        taken
    }
}

/// The two files. `held` is a line of JSON, a line with the manifest, and then its outline blobs,
/// which a later restore needs even if the store has thinned that snapshot away.
#[derive(Clone)]
pub(crate) struct TaskFiles {
    line: PathBuf,
    held: PathBuf,
    identity: Option<Identity>,
}

impl TaskFiles {
    pub(crate) fn new(workspace: &Workspace, task: Option<&Task>) -> Self {
        // No task's key starts with a dot.
        let folder = workspace.private("tasks").join(task.map_or(".none".into(), Task::key));
        Self { identity: workspace.identity().ok().flatten(), ..Self::in_folder(&folder) }
    }

    /// Those of each task in a workspace's state folder.
    pub(crate) fn all_in(state: &Path) -> impl Iterator<Item = Self> {
        let tasks = fs::read_dir(state.join("tasks")).into_iter().flatten().flatten();
        tasks.map(|task| Self::in_folder(&task.path()))
    }

    fn in_folder(folder: &Path) -> Self {
        Self { line: folder.join("line.json"), held: folder.join("held"), identity: None }
    }

    /// When the workspace last captured or restored.
    pub(crate) fn written_at(&self) -> Option<SystemTime> {
        self.held.metadata().ok()?.modified().ok()
    }

    /// The workspace's next snapshot then descends from none.
    pub(crate) fn forget(&self) -> io::Result<()> {
        [&self.line, &self.held]
            .into_iter()
            .filter(|file| file.exists())
            .try_for_each(fs::remove_file)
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
        let mut held: Held =
            first_line.and_then(|json| serde_json::from_str(&json).ok()).unwrap_or_default();
        let lineage = held.lineage();
        held.gaps.add(held.never_arrived.drain(..), &lineage);
        if let Some(identity) = self.identity.as_ref().filter(|identity| identity.has_moved()) {
            held.gaps = held.gaps.moved(|path| Some(identity.relocated(path)));
            held.listed = held.listed.into_iter().map(|path| identity.relocated(path)).collect();
        }
        held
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
        Some(Snapshot::new(manifest, blobs, here))
    }

    pub(crate) fn save_line(&self, line: &Line) -> Result<()> {
        replace_file(&self.line, &serde_json::to_vec(line).map_err(io::Error::from)?, true)
            .map_err(at(&self.line))
    }

    /// Returns once what is held, and the task's folder, would survive a power cut.
    pub(crate) fn sync_held(&self) -> Result<()> {
        leftoff_worktree::flush(&Vec::from_iter(self.held.ancestors().take(4)))
            .map_err(at(&self.held))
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
