//! Tracked names that a disk finds only because it folds case or Unicode forms.

use std::collections::HashSet;

use bstr::{BString, ByteSlice};
use leftoff_git::{Index, Repo};

use super::Scan;
use crate::spelling::folded;

/// What git has noted about a work tree's disk.
#[derive(Clone, Copy, Debug, Default)]
pub struct Folding {
    /// It finds a name in any case.
    pub(super) case: bool,
    /// Git takes a name in any Unicode form for the one in the index.
    pub(super) forms: bool,
}

impl Folding {
    /// As a repository's settings have it.
    pub fn of(repo: &Repo) -> Self {
        let [case, forms] =
            ["core.ignoreCase", "core.precomposeUnicode"].map(|it| repo.is_enabled(it));
        Self { case, forms }
    }
}

impl Scan {
    /// One folder on disk was visited once for each spelling in the index, and each visit took the
    /// other's files for untracked.
    pub(super) fn merge_twin_folders(&mut self, index: &Index) {
        for (alias, real) in std::mem::take(&mut self.twin_folders) {
            let [alias, real] = [alias, real].map(|folder| [&folder[..], b"/"].concat());
            let paths_under = |folder| index.entries_under(folder).map(|indexed| indexed.path);
            let in_real: HashSet<_> = paths_under(&real).map(|path| folded(path)).collect();
            let (shadowed, own): (Vec<_>, Vec<_>) =
                paths_under(&alias).partition(|path| in_real.contains(&folded(path)));
            self.shadowed.extend(shadowed.into_iter().map(BString::from));

            let absent: HashSet<_> = self.absent.iter().map(|path| path.as_bstr()).collect();
            let present = own.into_iter().filter(|path| !absent.contains(path));
            let present: HashSet<_> = present.map(|path| folded(path)).collect();
            let is_real = |path: &BString| {
                index.stages(path.as_ref()).next().is_some()
                    || !path.starts_with(&alias) && !present.contains(&folded(path))
            };
            [&mut self.files, &mut self.folders]
                .into_iter()
                .for_each(|paths| paths.retain(|(path, _)| is_real(path)));
            [&mut self.named, &mut self.repos, &mut self.ignored]
                .into_iter()
                .for_each(|paths| paths.retain(is_real));
        }
    }
}
