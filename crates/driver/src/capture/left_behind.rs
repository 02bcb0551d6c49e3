//! A restore takes a path that an ancestor had, and the snapshot lacks, for deleted. So a snapshot
//! must name those that it lacks for another reason: they are ignored now, or never arrived.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use leftoff_core::{Omission, Reason};

use leftoff_worktree::{Stamp, is_behind_link};

use super::survey::Surveyed;
use crate::held::Held;

/// Above this many, whole folders are named in place of their files.
const NAMED_ONE_BY_ONE: usize = 100;

fn may_exist(path: &Path) -> bool {
    !matches!(Stamp::of(path), Ok(None)) && !is_behind_link(path)
}

impl Surveyed {
    /// Adds those omissions, and gives the `listed` and `never_arrived` to remember next.
    pub(super) fn note_left_behind(&mut self, held: &Held) -> (Vec<PathBuf>, Vec<PathBuf>) {
        let mut listed: Vec<_> =
            self.surveys.iter().flat_map(|(_, survey)| survey.listed()).collect();
        let is_carried = |path: &Path| self.surveys.iter().any(|(_, survey)| survey.carries(path));
        let now: HashSet<_> = listed.iter().map(|path| path.as_os_str()).collect();
        let is_dropped = |path: &&PathBuf| !now.contains(path.as_os_str()) && !is_carried(path);
        let never_arrived: Vec<_> = held.never_arrived.iter().filter(is_dropped).cloned().collect();
        let dropped = held.listed.iter().filter(is_dropped).filter(|path| may_exist(path));
        let mut still_here: BTreeSet<&Path> = dropped.map(PathBuf::as_path).collect();

        // A folder in a file's place means that the file was deleted, unless all of it is left behind.
        if !still_here.is_empty() {
            let in_use: HashSet<_> = listed.iter().flat_map(|path| path.ancestors()).collect();
            let root = &self.context().workspace;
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
        self.omissions.extend(
            still_here
                .iter()
                .chain(&never_arrived)
                .map(|path| Omission::new(path.clone(), Reason::LeftBehind)),
        );
        listed.extend(still_here);
        (listed, never_arrived)
    }
}
