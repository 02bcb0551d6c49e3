//! What the driver tells a workspace's timeline.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use leftoff_core::{Declaration, replace_file, text};
use leftoff_timeline::{Host, Surveys, Timeline};
use leftoff_worktree::birth;
use serde::{Deserialize, Serialize};

use crate::{Declarer, Options, Workspace};

/// The longest label that is kept, in characters.
const LONGEST_LABEL: usize = 1000;
/// Lists the files of leftoff's own that lie in the workspace, such as a store.
const OWN_FILES: &str = "own-files.json";

/// It is leftoff's for as long as this very file or folder is there.
#[derive(PartialEq, Serialize, Deserialize)]
struct OwnFile(#[serde(with = "text")] PathBuf, Option<SystemTime>);

struct Surroundings {
    workspace: Workspace,
    declarer: Option<Declarer>,
}

impl Host for Surroundings {
    /// A file that cannot be used is for a snapshot to report.
    fn declared(&self) -> Vec<Declaration> {
        let Self { workspace, declarer } = self;
        let pinned = || {
            Some(Declarer::new(workspace, Some(&workspace.pinned_task()?), &Options::from_env()))
        };
        let declared = declarer.clone().or_else(pinned).and_then(|it| it.read(|_| true).ok());
        declared.into_iter().flatten().chain(workspace.entered()).collect()
    }

    fn identity(&self) -> Option<String> {
        Some(self.workspace.identity().ok()??.id)
    }

    /// It is cut short only once it is masked, or part of a secret could be left.
    fn label(&self, text: &str) -> String {
        format!("{:.LONGEST_LABEL$}", self.workspace.masker().mask(text.trim()))
    }

    fn surveyed(&self, surveys: &Surveys) {
        self.workspace.learn_from(surveys);
    }

    fn grew(&self) {
        self.workspace.state().limit_timelines(&self.workspace.private(""));
    }
}

impl Workspace {
    /// It also captures what `declarer` has, or else what is declared for the pinned task.
    pub(crate) fn timeline(&self, declarer: Option<Declarer>) -> Timeline {
        let noted =
            self.noted_own_files().into_iter().map(|OwnFile(path, _)| self.root().join(path));
        Timeline::new(self.private(""), self.places(), self.state().scratch())
            .excluding(self.own_files().into_iter().chain(noted))
            .within(self.state().timeline_budget)
            .asking_watcher(true)
            .hosted_by(Surroundings { workspace: self.clone(), declarer })
    }

    /// Keeps these out of checkpoints that are taken by a process which knows of no store.
    pub(crate) fn note_own_files(&self, paths: &[PathBuf]) {
        let there = paths.iter().filter(|path| path.exists() && *path != self.root());
        let inside = there
            .filter_map(|it| Some(OwnFile(it.strip_prefix(self.root()).ok()?.into(), birth(it))));
        let mut new: Vec<_> = inside.collect();
        let known = if new.is_empty() { Vec::new() } else { self.noted_own_files() };
        new.retain(|file| !known.contains(file));
        if !new.is_empty() {
            new.extend(known);
            let _ = serde_json::to_vec(&new)
                .map(|it| replace_file(&self.private(OWN_FILES), &it, false));
        }
    }

    fn noted_own_files(&self) -> Vec<OwnFile> {
        let json = fs::read(self.private(OWN_FILES)).unwrap_or_default();
        let mut noted: Vec<OwnFile> = serde_json::from_slice(&json).unwrap_or_default();
        noted.retain(|OwnFile(path, born)| birth(&self.root().join(path)) == *born);
        noted
    }
}
