//! The other folders in which a workspace's project is checked out. One that an agent has moved
//! into is captured with the workspace for as long as it is there.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use leftoff_core::{Declaration, Registry, replace_file, text};
use serde::{Deserialize, Serialize};

use crate::error::at;
use crate::identity::Identity;
use crate::workspace::{project_source, state_folder};
use crate::{Result, State, Workspace};

const ENTERED: &str = "entered.json";

#[derive(Default, Serialize, Deserialize)]
struct Entered(#[serde(with = "text")] Vec<PathBuf>);

impl State {
    /// Every workspace that has runs, be it still there or not.
    pub fn workspaces(&self) -> Vec<Workspace> {
        self.with_runs(self.workspace_folders().into_iter().filter_map(|it| Identity::root_in(&it)))
    }

    fn with_runs(&self, roots: impl IntoIterator<Item = PathBuf>) -> Vec<Workspace> {
        let mut roots = BTreeSet::from_iter(roots);
        roots.retain(|root| state_folder(root, self).join("runs").exists());
        roots.into_iter().flat_map(|root| Workspace::at(&root, self.clone())).collect()
    }
}

impl Workspace {
    /// The roots of its project's work trees, the main one first, or none if it is the only one.
    pub fn work_trees(&self) -> Vec<PathBuf> {
        let sources = Registry::sources().unwrap_or_default();
        sources.iter().flat_map(|source| source.work_trees(self.root())).collect()
    }

    /// The other workspaces that have runs: of its project, or else `all` on this machine.
    pub fn others(&self, all: bool) -> Vec<Self> {
        let (state, own) = (self.state(), self.work_trees());
        let mut others = if all { state.workspaces() } else { state.with_runs(own) };
        others.retain(|other| other.root() != self.root());
        others
    }

    /// The workspace of the main work tree, if this is a linked one inside it.
    pub(crate) fn main_around(&self) -> Option<Self> {
        let main = self.work_trees().into_iter().next()?;
        let is_around = main != self.root() && self.root().starts_with(&main);
        is_around.then(|| Self::at(&main, self.state().clone()).ok())?
    }

    /// Enters the linked work tree that `picks` finds among them, unless that is this workspace or
    /// has a task of its own.
    pub(crate) fn enter(&self, picks: impl Fn(&Path) -> bool) -> Result<Option<PathBuf>> {
        let picked = self.work_trees().into_iter().skip(1).filter(|root| picks(root)).max();
        let Some(root) = picked.filter(|root| root != self.root()) else { return Ok(None) };
        let mut entered = self.entered_roots();
        if !entered.contains(&root) {
            let theirs = Self::at(&root, self.state().clone())?.pinned_task();
            if theirs.is_some_and(|task| Some(task) != self.pinned_task()) {
                return Ok(None);
            }
            entered.push(root.clone());
            self.save_entered(entered)?;
        }
        Ok(Some(root))
    }

    /// Stops capturing the work trees at these paths, and says how many there were.
    pub(crate) fn leave(&self, paths: &[PathBuf]) -> Result<usize> {
        let mut entered = self.entered_roots();
        let left = entered.extract_if(.., |root| paths.contains(root)).count();
        if left > 0 { self.save_entered(entered).map(|()| left) } else { Ok(0) }
    }

    pub(crate) fn entered(&self) -> Vec<Declaration> {
        let declared = |root: PathBuf| Some(Declaration::new(project_source(&root)?.kind(), root));
        self.entered_roots().into_iter().filter_map(declared).collect()
    }

    fn entered_roots(&self) -> Vec<PathBuf> {
        let json = fs::read(self.private(ENTERED)).unwrap_or_default();
        let Entered(mut roots) = serde_json::from_slice(&json).unwrap_or_default();
        let there = if roots.is_empty() { Vec::new() } else { self.work_trees() };
        roots.retain(|root| there.contains(root));
        roots
    }

    fn save_entered(&self, roots: Vec<PathBuf>) -> Result<()> {
        let (file, json) = (self.private(ENTERED), serde_json::to_vec(&Entered(roots)));
        replace_file(&file, &json.map_err(io::Error::from)?, false).map_err(at(&file))
    }
}
