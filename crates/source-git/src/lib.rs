//! The source for git repositories: the work tree, the index, refs, stashes and any operation in
//! progress.
//!
//! A repository travels as a patch that stock `git apply` takes, whole files where a patch will not
//! do, bundles of what its remote lacks, and a `state` blob that describes all the rest.
//! In a checkpoint, a `pool` of objects stands in for the bundles, and there is no patch.
//! `capture` only reads. `restore` plans against a quarantine of objects, so that nothing reaches
//! the repository until the whole plan is known to be safe.

mod arrivals;
mod bundles;
mod cache;
mod capture;
mod checkouts;
mod lfs;
mod pool;
mod project;
mod restore;
mod state;
mod work_trees;

use std::io;
use std::path::{Path, PathBuf};

use leftoff_core::{
    Cancel, CaptureContext, Declaration, Digest, Files, Plan, Project, RestoreContext, Scratch,
    Snapshot, SnapshotSource, SourceError, SourcePlugin, Survey, inventory,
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

    fn takes_projects(&self) -> bool {
        true
    }

    fn remotes(&self, root: &Path) -> Vec<String> {
        let repo = leftoff_git::Repo::open(root, &Cancel::default());
        repo.map(|repo| repo.subsections("remote")).unwrap_or_default()
    }

    fn project(&self, root: &Path) -> Option<Project> {
        project::describe(root)
    }

    fn has_commit(&self, root: &Path, id: &str) -> bool {
        project::has_commit(root, id)
    }

    fn recall(&self, path: &Path, digest: Digest, most: u64) -> io::Result<Option<Vec<u8>>> {
        project::recall(path, digest, most)
    }

    fn work_trees(&self, root: &Path) -> Vec<PathBuf> {
        work_trees::of(root).unwrap_or_default()
    }

    fn survey(&self, paths: Vec<PathBuf>, context: &CaptureContext) -> Box<dyn Survey> {
        Box::new(capture::Repos::survey(paths, context))
    }

    fn plan(&self, context: &RestoreContext<'_>) -> Result<Plan, SourceError> {
        restore::plan(context)
    }

    fn files(
        &self,
        checkpoint: &Snapshot,
        scratch: &Scratch,
    ) -> io::Result<Option<Box<dyn Files>>> {
        Ok(Some(Box::new(checkouts::Checkouts::of(checkpoint, scratch)?)))
    }

    fn tidy(
        &self,
        kept: &Path,
        checkpoints: &mut dyn Iterator<Item = io::Result<Snapshot>>,
        cancel: &Cancel,
    ) -> io::Result<()> {
        pool::tidy(kept, checkpoints, cancel)
    }
}
