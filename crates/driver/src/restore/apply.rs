//! Carrying out a plan, under a journal that lets the next restore clean up after a crash.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use leftoff_core::{Cancel, WorkHash, replace_file, text};
use leftoff_worktree::{Edit, apply, apply_after, discard_staged, staging_folders};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::{Job, Planned, Restored};
use crate::error::at;
use crate::held::{Held, Print, combined};
use crate::{Declarer, Result};

/// Exists from before the first write until after the last.
#[derive(Serialize, Deserialize)]
pub(super) struct Journal {
    pub(super) began: SystemTime,
    /// Where staged content may lie.
    #[serde(with = "text")]
    folders: Vec<PathBuf>,
    /// What was overwritten by force. A second run can no longer see that, so it must not forget where it is.
    #[serde(with = "text")]
    saved: Option<PathBuf>,
}

impl Job {
    fn journal_path(&self) -> PathBuf {
        self.workspace.private("restoring.json")
    }

    /// The journal of a restore that never finished.
    pub(super) fn interrupted(&self) -> Option<Journal> {
        serde_json::from_slice(&fs::read(self.journal_path()).ok()?).ok()
    }

    pub(super) fn apply(&self, mut planned: Planned, cancel: &Cancel) -> Result<Restored> {
        let (path, interrupted) = (self.journal_path(), self.interrupted());
        interrupted.iter().for_each(|journal| discard_staged(&journal.folders));
        let (saved_now, saved_before) = (
            self.save(&planned, cancel)?,
            interrupted.as_ref().and_then(|journal| journal.saved.clone()),
        );
        planned.restored.notes.extend(
            saved_before
                .as_ref()
                .and(saved_now.as_ref())
                .map(|also| format!("more of what was overwritten is saved in {}", also.display())),
        );
        planned.restored.was_forced = saved_before.is_some() || planned.overwrites_work();
        planned.restored.saved = saved_before.or(saved_now);

        let began = interrupted.map_or_else(SystemTime::now, |journal| journal.began);
        let journal = Journal {
            began,
            folders: staging_folders(&planned.edits),
            saved: planned.restored.saved.clone().filter(|_| planned.restored.was_forced),
        };
        // That is enough for a kill. It reaches the disk before any path changes.
        replace_file(&path, &serde_json::to_vec(&journal).map_err(io::Error::from)?, false)
            .map_err(at(&path))?;
        let sync = || path.ancestors().take(2).try_for_each(|path| File::open(path)?.sync_all());

        let vacated: Vec<_> = planned.steps.iter().filter_map(|step| step.vacates()).collect();
        let waits = |edit: &mut Edit| {
            edit.is_leaf() && vacated.iter().any(|path| path.starts_with(&edit.path))
        };
        let waiting: Vec<_> = planned.edits.extract_if(.., waits).collect();
        let (root, (vacating, others)) = (
            self.workspace.root(),
            planned.steps.iter_mut().partition::<Vec<_>, _>(|step| step.vacates().is_some()),
        );
        apply_after(sync, &std::mem::take(&mut planned.edits), root, cancel)?;
        vacating.into_iter().try_for_each(|step| step.apply())?;
        apply(&waiting, root, cancel)?;
        others.into_iter().try_for_each(|step| step.apply())?;
        self.remember(&mut planned)?;
        fs::remove_file(&path).map_err(at(path))?;
        Ok(planned.restored)
    }

    fn remember(&self, planned: &mut Planned) -> Result<()> {
        let (manifest, files) = (&self.snapshot.manifest, self.files());
        let work = manifest
            .fingerprint
            .map(|work| WorkHash { outside: work.outside.filter(|_| self.how.outside), ..work });
        let setup: Option<Vec<_>> = planned.steps.iter().map(|step| step.setup()).collect();
        let mut chosen_over = files.held().chosen_over;
        chosen_over.merge(&self.chosen_over);
        // A snapshot that was stored for a run's record stands for its parent.
        let id = if manifest.unchanged { manifest.parent.clone() } else { manifest.id.clone() };
        let held = Held {
            // One that has no id, such as what a restore saved, is no part of the task's history.
            ancestors: if id.is_some() { manifest.ancestors.clone() } else { Default::default() },
            id,
            chosen_over,
            print: work.zip(setup).map(|(work, setup)| Print {
                work,
                setup: combined(setup.concat()),
                problems: combined(Vec::new()),
            }),
            line_at: files.line().last,
            born: self.workspace.born(),
            listed: std::mem::take(&mut planned.listed),
            never_arrived: std::mem::take(&mut planned.never_arrived),
        };
        files.save_held(&held, manifest, &self.snapshot.blobs)?;
        if let Some(task) = &self.task {
            self.workspace.pin(Some(task))?;
        }
        if (self.task.is_some() || self.options.declarations_file.is_some())
            && let Err(error) = Declarer::new(&self.workspace, self.task.as_ref(), &self.options)
                .file
                .append(&planned.declare)
        {
            warn!("the restored files may not survive the next handoff: {error}");
        }
        Ok(())
    }
}
