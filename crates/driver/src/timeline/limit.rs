//! The budget of all timelines together. A workspace that is deleted leaves its timeline behind,
//! and nothing in that workspace will ever tidy it.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff_core::{Places, replace_file};
use leftoff_runs::Runs;
use leftoff_timeline::{Timeline, free_space, size_of};
use tracing::warn;

use crate::State;
use crate::identity::Identity;

/// All timelines together take no more than this many budgets, or half of the space that they could.
const BUDGETS: u64 = 4;
const MEASURED_EVERY: Duration = Duration::from_secs(3600);
/// They are measured sooner once one part in this many of the free space has gone.
const NOTABLE_LOSS: u64 = 20;

impl State {
    /// The timeline in a workspace's private folder, be that workspace still there or not.
    pub(crate) fn timeline_in(&self, folder: &Path) -> Timeline {
        let workspace = Identity::root_in(folder).unwrap_or_else(|| folder.join("none"));
        let places = Places { workspace, home: self.home.clone() };
        Runs::new(Timeline::new(folder.into(), places, self.scratch())).timeline().clone()
    }

    /// Empties the timelines that have been idle longest, but not the one `in_use`.
    pub(super) fn limit_timelines(&self, in_use: &Path) {
        let (note, Ok(free)) = (self.folder.join("measured"), free_space(&self.folder)) else {
            return;
        };
        let age = note.metadata().and_then(|it| it.modified()).map(|it| it.elapsed());
        let was_free = fs::read_to_string(&note).ok().and_then(|it| it.parse::<u64>().ok());
        if matches!(age, Ok(Ok(age)) if age < MEASURED_EVERY)
            && was_free.is_some_and(|was| was.saturating_sub(free) < was / NOTABLE_LOSS)
        {
            return;
        }
        let _ = replace_file(&note, free.to_string().as_bytes(), false);
        let mut idle = self.workspace_folders();
        let timelines: Vec<_> = idle.iter().map(|folder| Timeline::folder_in(folder)).collect();
        idle.retain(|folder| folder != in_use);
        let mut size = if idle.is_empty() { 0 } else { size_of(&timelines) };
        let limit = self.timeline_budget.saturating_mul(BUDGETS).min(free.saturating_add(size) / 2);
        let last_used = |folder: &PathBuf| {
            let newest = self.timeline_in(folder).list(1, |_| true).unwrap_or_default();
            newest.first().map(|checkpoint| checkpoint.time)
        };
        if size > limit {
            idle.sort_by_cached_key(last_used);
        }
        for folder in idle {
            if size > limit
                && let Some(locked) = self.timeline_in(&folder).lock_if_free()
            {
                if let Err(error) = locked.collect(Duration::ZERO, false) {
                    warn!("the timeline in {} was not emptied: {error}", folder.display());
                }
                size = size_of(&timelines);
            }
        }
    }
}
