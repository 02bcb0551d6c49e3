//! Removing old local state.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff_core::{Cancel, Places, text};
use leftoff_runs::{Freed, Runs};
use leftoff_timeline::{Timeline, size_of};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use crate::{Result, State, Workspace};

/// A session may be idle for a long time and still alive.
const SESSIONS_KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// The local state that was removed, or in a dry run would be.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Tidied {
    /// How many run records.
    pub runs: usize,
    /// How many checkpoints.
    pub checkpoints: usize,
    /// The size of those and of all the rest.
    pub bytes: u64,
    /// All but the run records and checkpoints.
    pub removed: Vec<Removed>,
}

/// One file or folder of local state.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Removed {
    /// What it held.
    pub kind: StateKind,
    /// Where it was.
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub path: PathBuf,
    /// The size of its files.
    pub bytes: u64,
}

/// What some local state holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StateKind {
    /// Local work that a forced restore overwrote, in state format 1 as the next two are.
    Saved,
    /// Files that a restore replaced with their successors.
    Superseded,
    /// The `.git` of each repository that a restore removed.
    RemovedRepositories,
    /// A snapshot that was downloaded for an agent.
    Attachments,
    /// What the hooks knew of a harness's session.
    Session,
    /// Temporary data that a crash left.
    Scratch,
}

impl Workspace {
    /// Removes this workspace's run records and checkpoints once older than `keep_for`.
    pub fn collect(&self, keep_for: Duration, dry_run: bool) -> Result<Tidied> {
        self.state().collect_in([self.private("")], keep_for, dry_run)
    }
}

impl State {
    /// The same for every workspace, be it still there or not.
    pub fn collect(&self, keep_for: Duration, dry_run: bool) -> Result<Tidied> {
        self.collect_in(self.workspace_folders(), keep_for, dry_run)
    }

    fn collect_in(
        &self,
        workspaces: impl IntoIterator<Item = PathBuf>,
        keep_for: Duration,
        dry_run: bool,
    ) -> Result<Tidied> {
        let (mut tidied, mut due) = (Tidied::default(), Vec::new());
        for folder in workspaces {
            let freed = self.collect_runs(&folder, keep_for, dry_run)?;
            (tidied.runs, tidied.bytes) = (tidied.runs + freed.runs, tidied.bytes + freed.bytes);
            if Timeline::folder_in(&folder).exists() {
                let freed = self
                    .timeline_in(&folder)
                    .lock(&Cancel::default())?
                    .collect(keep_for, dry_run)?;
                tidied.checkpoints += freed.checkpoints;
                tidied.bytes += freed.bytes;
            }
            for (name, kind) in [
                ("saved", StateKind::Saved),
                ("superseded", StateKind::Superseded),
                ("attachments", StateKind::Attachments),
            ] {
                due.extend(older(&folder.join(name), keep_for).map(|path| {
                    let is_attic = path.to_string_lossy().ends_with("-removed");
                    (if is_attic { StateKind::RemovedRepositories } else { kind }, path)
                }));
            }
        }
        let sessions = older(&self.sessions(), keep_for.max(SESSIONS_KEPT_FOR));
        due.extend(sessions.map(|path| (StateKind::Session, path)));
        let abandoned = self.scratch().abandoned().unwrap_or_default();
        due.extend(abandoned.into_iter().map(|path| (StateKind::Scratch, path)));

        // Last, so that no error comes between removing something and naming it.
        for (kind, path) in due {
            let bytes = size_of(std::slice::from_ref(&path));
            if !dry_run
                && let Err(error) = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))
            {
                warn!("cannot remove all of {}: {error}", path.display());
                continue;
            }
            tidied.bytes += bytes;
            tidied.removed.push(Removed { kind, path, bytes });
        }
        Ok(tidied)
    }

    fn collect_runs(&self, folder: &Path, keep_for: Duration, dry_run: bool) -> Result<Freed> {
        if !folder.join("runs").exists() {
            return Ok(Freed::default());
        }
        // Removing runs never looks at their workspace.
        let places = Places { workspace: folder.join("none"), home: None };
        let runs = Runs::new(Timeline::new(folder.into(), places, self.scratch()));
        let is_old = |ended| {
            jiff::Timestamp::now()
                .duration_since(ended)
                .try_into()
                .is_ok_and(|age: Duration| age >= keep_for)
        };
        let old: Vec<_> = runs
            .list(usize::MAX)?
            .into_iter()
            .filter(|run| run.ended_at.is_some_and(is_old))
            .map(|run| run.id)
            .collect();
        Ok(runs.remove(&old, dry_run, &Cancel::default())?)
    }
}

pub(crate) fn paths_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn older(folder: &Path, age: Duration) -> impl Iterator<Item = PathBuf> + use<> {
    paths_in(folder).into_iter().filter(move |path| {
        let modified = path.symlink_metadata().and_then(|found| found.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
    })
}
