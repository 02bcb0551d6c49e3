//! The steps of all repositories. Most of their time goes to waiting for git, so they run side by side.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use leftoff_core::{Hash, RestoreContext, Step};
use leftoff_worktree::file_clock;
use rayon::prelude::*;

use super::step::RepoStep;
use super::{Result, settle};

/// Work trees of one repository share its refs and settings, so theirs keep their order.
pub(super) struct Steps {
    families: Vec<Vec<RepoStep>>,
    by_common_dir: BTreeMap<PathBuf, usize>,
    /// When the restore began to plan, or a killed one that it finishes to write.
    began: SystemTime,
}

impl Steps {
    pub(super) fn new(context: &RestoreContext<'_>) -> Self {
        let began = context.interrupted.unwrap_or_else(file_clock);
        Self { families: Vec::new(), by_common_dir: BTreeMap::new(), began }
    }

    pub(super) fn add(&mut self, step: RepoStep) {
        let at = *self.by_common_dir.entry(step.common_dir.clone()).or_insert_with(|| {
            self.families.push(Vec::new());
            self.families.len() - 1
        });
        self.families[at].push(step);
    }
}

impl Step for Steps {
    fn describe(&self) -> Vec<String> {
        self.families.iter().flatten().flat_map(Step::describe).collect()
    }

    fn touches(&self) -> Vec<PathBuf> {
        self.families.iter().flatten().flat_map(Step::touches).collect()
    }

    fn keep_within(&mut self, paths: &[PathBuf]) -> bool {
        let is_within = |step: &RepoStep| paths.iter().any(|path| step.root.starts_with(path));
        self.families.iter_mut().for_each(|family| family.retain(is_within));
        true
    }

    fn apply(&mut self) -> Result<()> {
        let steps = self.families.iter().flatten();
        settle::before(&Vec::from_iter(steps.map(|step| (step.arriving(), &*step.root))))?;
        let families = self.families.par_iter_mut().with_max_len(1);
        let applied = families.try_for_each(|family| family.iter_mut().try_for_each(Step::apply));
        let roots: Vec<_> = self.families.iter().flatten().map(|step| &*step.root).collect();
        let settled = settle::after(&roots, self.began);
        applied.and(settled.map_err(Into::into))
    }

    fn setup(&self) -> Option<Vec<Hash>> {
        let setups = self.families.par_iter().flatten().map(Step::setup);
        Some(setups.collect::<Option<Vec<_>>>()?.concat())
    }
}
