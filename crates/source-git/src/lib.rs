//! The source for git repositories: the work tree, the index, refs, stashes and any operation in
//! progress.
//!
//! A repository travels as a patch that stock `git apply` takes, whole files where a patch will not
//! do, bundles of what its remote lacks, and a `state` blob that describes all the rest.
//! `capture` only reads. `restore` plans against a quarantine of objects, so that nothing reaches
//! the repository until the whole plan is known to be safe.

mod bundles;
mod cache;
mod capture;
mod lfs;
mod restore;
mod state;

use std::path::{Path, PathBuf};

use leftoff_core::{
    CaptureContext, Declaration, Plan, RestoreContext, SnapshotSource, SourceError, SourcePlugin,
    Survey, inventory,
};

/// Carries repositories, and those nested in them.
pub struct GitSource;

inventory::submit!(SourcePlugin(&GitSource));

impl SnapshotSource for GitSource {
    fn kind(&self) -> &'static str {
        Declaration::REPO
    }

    fn rank(&self) -> u32 {
        20
    }

    fn recognises(&self, folder: &Path) -> bool {
        leftoff_git::is_work_tree(folder)
    }

    fn survey(&self, paths: Vec<PathBuf>, context: &CaptureContext) -> Box<dyn Survey> {
        Box::new(capture::Repos::survey(paths, context))
    }

    fn plan(&self, context: &RestoreContext<'_>) -> Result<Plan, SourceError> {
        restore::plan(context)
    }
}
