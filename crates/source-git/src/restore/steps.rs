//! The steps of all repositories. Most of their time goes to waiting for git, so they run side by side.

use std::collections::BTreeMap;
use std::path::PathBuf;

use leftoff_core::{Hash, Step};
use rayon::prelude::*;

use super::Result;
use super::step::RepoStep;

/// Work trees of one repository share its refs and settings, so theirs keep their order.
#[derive(Default)]
pub(super) struct Steps {
    families: Vec<Vec<RepoStep>>,
    by_common_dir: BTreeMap<PathBuf, usize>,
}

impl Steps {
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

    fn apply(&mut self) -> Result<()> {
        let families = self.families.par_iter_mut().with_max_len(1);
        families.try_for_each(|family| family.iter_mut().try_for_each(Step::apply))
    }

    fn setup(&self) -> Option<Vec<Hash>> {
        let setups = self.families.par_iter().flatten().map(Step::setup);
        Some(setups.collect::<Option<Vec<_>>>()?.concat())
    }
}
