//! Removing old local state.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff_core::Cancel;
use leftoff_runs::{Freed, Runs};

use crate::{Result, State, Workspace};

impl Workspace {
    /// Removes this workspace's run records, and what its restores saved, once older than `keep_for`.
    pub fn collect(&self, keep_for: Duration, dry_run: bool) -> Result<Freed> {
        self.state().collect_in([self.private("")], keep_for, dry_run)
    }
}

impl State {
    /// The same for every workspace, be it still there or not.
    pub fn collect(&self, keep_for: Duration, dry_run: bool) -> Result<Freed> {
        let workspaces =
            fs::read_dir(self.folder.join("workspaces")).into_iter().flatten().flatten();
        self.collect_in(workspaces.map(|entry| entry.path()), keep_for, dry_run)
    }

    fn collect_in(
        &self,
        workspaces: impl IntoIterator<Item = PathBuf>,
        keep_for: Duration,
        dry_run: bool,
    ) -> Result<Freed> {
        if !dry_run {
            let _ = self.scratch().reclaim();
            // A session may be idle for a long time and still alive.
            remove_older(&self.sessions(), keep_for.max(Duration::from_secs(30 * 24 * 3600)));
        }
        let mut all = Freed::default();
        for folder in workspaces {
            let freed = self.collect_one(&folder, keep_for, dry_run)?;
            all = Freed { runs: all.runs + freed.runs, bytes: all.bytes + freed.bytes };
        }
        Ok(all)
    }

    fn collect_one(&self, folder: &Path, keep_for: Duration, dry_run: bool) -> Result<Freed> {
        if !dry_run {
            ["saved", "superseded", "attachments"]
                .iter()
                .for_each(|name| remove_older(&folder.join(name), keep_for));
        }
        if !folder.join("runs").exists() {
            return Ok(Freed::default());
        }
        // Removing runs never looks at their workspace.
        let runs = Runs::new(folder.join("runs"), folder.join("none"), Vec::new(), self.scratch());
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

fn remove_older(folder: &Path, age: Duration) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry
            .metadata()
            .and_then(|metadata| metadata.modified())
            .is_ok_and(|time| time.elapsed().is_ok_and(|elapsed| elapsed >= age))
        {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}
