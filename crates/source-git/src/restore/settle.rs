//! What a restore puts in a `.git` must be on disk, and belong to the repository's owner. Git does
//! much of the writing and says nothing of it, so that is found by its times.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use leftoff_core::Cancel;
use leftoff_git::Repo;
use leftoff_worktree::{Owner, Stamp, birth, flush, flush_trees};
use rayon::prelude::*;

/// Readies each scratch folder of objects, or of a whole repository, for its move to a root.
pub(super) fn before(arriving: &[(Option<&Path>, &Path)]) -> io::Result<()> {
    let mut tops = Vec::new();
    for (folder, root) in arriving {
        let Some(folder) = folder else { continue };
        let names = fs::read_dir(folder)?.flatten().filter(|entry| entry.file_name() != "info");
        let is_empty = |path: &Path| fs::read_dir(path).is_ok_and(|mut it| it.next().is_none());
        for top in names.map(|entry| entry.path()).filter(|path| !is_empty(path)) {
            Owner::of(root).iter().try_for_each(|owner| owner.give_tree(&top))?;
            tops.push(top);
        }
    }
    flush_trees(&tops)
}

/// Sees to all that has changed in these repositories `since`.
pub(super) fn after(roots: &[&Path], since: SystemTime) -> io::Result<()> {
    let changed = roots.par_iter().map(|root| {
        let mut changed = vec![root.join(".git")];
        // One that a failure kept from being made has nothing more.
        if let Ok(repo) = Repo::open(root, &Cancel::default()) {
            find_changed(repo.common_dir(), repo.common_dir(), since, &mut changed);
        }
        if let Some(owner) = Owner::of(root) {
            let mut made = changed.iter().rev().filter(|path| is_made_by_root(path, since));
            made.try_for_each(|path| owner.give(path))?;
        }
        changed.retain(|path| has_changed(path, since));
        changed.extend(changed.contains(&root.join(".git")).then(|| root.to_path_buf()));
        Ok(changed)
    });
    let changed = changed.collect::<io::Result<Vec<_>>>()?.into_iter().flatten();
    flush(&Vec::from_iter(BTreeSet::from_iter(changed)))
}

fn has_changed(path: &Path, since: SystemTime) -> bool {
    matches!(Stamp::of(path), Ok(Some(stamp)) if stamp.has_changed_since(since))
}

/// A file with another name may be anyone's.
fn is_made_by_root(path: &Path, since: SystemTime) -> bool {
    let is_roots = |found: fs::Metadata| found.uid() == 0 && (found.is_dir() || found.nlink() == 1);
    path.symlink_metadata().is_ok_and(is_roots)
        && birth(path).map_or_else(|| has_changed(path, since), |born| born >= since)
}

fn find_changed(path: &Path, git_dir: &Path, since: SystemTime, changed: &mut Vec<PathBuf>) {
    let is_changed = has_changed(path, since);
    changed.extend(is_changed.then(|| path.to_owned()));
    // An object is never written in place, and a submodule has its own turn.
    let is_passed_over = path == git_dir.join("modules")
        || !is_changed && path.parent() == Some(&git_dir.join("objects"));
    if !is_passed_over && path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        for entry in fs::read_dir(path).into_iter().flatten().flatten() {
            find_changed(&entry.path(), git_dir, since, changed);
        }
    }
}
