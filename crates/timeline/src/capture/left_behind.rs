//! A restore takes a path that an ancestor had, and the snapshot lacks, for deleted. So a snapshot
//! must name those that it lacks for another reason, and say if that makes it the worse one.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use leftoff_core::{Manifest, Omission, Reason};
use leftoff_worktree::{Spellings, Stamp, is_behind_link};

use super::Surveys;

/// Above this many, whole folders are named in place of their files.
const NAMED_ONE_BY_ONE: usize = 100;

fn may_exist(path: &Path) -> bool {
    !matches!(Stamp::of(path), Ok(None)) && !is_behind_link(path)
}

impl Surveys {
    /// Adds an omission for each of the paths that were `listed` before, and are here but no longer
    /// carried. Gives those to list next.
    pub fn note_left_behind(&mut self, before: &[PathBuf]) -> Vec<PathBuf> {
        let mut listed: Vec<_> =
            self.surveys.iter().flat_map(|(_, survey)| survey.listed()).collect();
        let is_carried = |path: &Path| self.surveys.iter().any(|(_, survey)| survey.carries(path));
        let now: HashSet<_> = listed.iter().map(|path| path.as_os_str()).collect();
        let is_dropped = |path: &&PathBuf| !now.contains(path.as_os_str()) && !is_carried(path);
        let spellings = Spellings::new(&self.context.workspace);
        // The disk still finds a path that was renamed by spelling alone.
        let is_renamed = |path: &Path| spellings.other(path).is_some_and(|it| !is_dropped(&&it));
        let dropped =
            before.iter().filter(is_dropped).filter(|it| may_exist(it) && !is_renamed(it));
        let mut still_here: BTreeSet<&Path> = dropped.map(PathBuf::as_path).collect();
        // A folder in a file's place means that the file was deleted, unless all of it is left behind.
        if !still_here.is_empty() {
            let in_use: HashSet<_> = listed.iter().flat_map(|path| path.ancestors()).collect();
            let root = &self.context.workspace;
            let is_idle = |folder: &&Path| {
                folder.starts_with(root)
                    && folder != root
                    && !in_use.contains(folder)
                    && !is_carried(folder)
            };
            still_here.retain(|path| !in_use.contains(path));
            if still_here.len() > NAMED_ONE_BY_ONE {
                still_here = still_here
                    .iter()
                    .map(|&path| {
                        path.ancestors().skip(1).take_while(is_idle).last().unwrap_or(path)
                    })
                    .collect();
            }
        }
        let still_here: Vec<_> = still_here.into_iter().map(Path::to_owned).collect();
        self.omissions
            .extend(still_here.iter().map(|path| Omission::new(path.clone(), Reason::LeftBehind)));
        listed.extend(still_here);
        listed
    }
}

/// What a capture failed at.
pub struct Failures<'a>(HashSet<&'a Path>);

impl<'a> Failures<'a> {
    /// Those that a manifest names.
    pub fn of(manifest: &'a Manifest) -> Self {
        let problems = manifest.lacking().filter(|(_, is_problem)| *is_problem);
        Self(problems.map(|(path, _)| path.as_path()).collect())
    }

    /// Whether a path is at or under one.
    pub fn cover(&self, path: &Path) -> bool {
        !self.0.is_empty() && path.ancestors().any(|path| self.0.contains(path))
    }

    /// Whether they cost the whole workspace, or work that was `listed` before. A folder that could
    /// never be read, such as a container's, must not keep all later work from being restored.
    pub fn cost_work(&self, root: &Path, before: &[PathBuf]) -> bool {
        self.cover(root) || before.iter().any(|path| self.cover(path))
    }

    /// Takes out of `listed` what no snapshot has, and adds what only earlier ones have.
    pub fn correct(&self, listed: &mut Vec<PathBuf>, before: &[PathBuf]) {
        listed.retain(|path| !self.cover(path));
        listed.extend(before.iter().filter(|path| self.cover(path)).cloned());
    }
}
