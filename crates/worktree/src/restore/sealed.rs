//! Writing into read-only folders, which their owner may open and close again.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use leftoff_core::{Cancel, FileKind};
use rayon::prelude::*;

use super::reach::folders_of;
use super::{Edit, Owner, flush, write};
use crate::is_behind_link;

pub(super) const OWNER_WRITES: u32 = 0o200;

/// Makes the edits, conflicts included. Folders that deletions leave empty are removed, except
/// `root` and those outside it. What root makes is given to the [`Owner`] of `root`, or else of the
/// folder that it is in. All is on disk when this returns.
pub fn apply(edits: &[Edit], root: &Path, cancel: &Cancel) -> io::Result<()> {
    let owner = Owner::of(root);
    unsealed(edits, root, || write::apply(edits, root, owner, cancel, || Ok(()), || Ok(())))
}

/// The same, except that no path changes until `first` and `last` have succeeded. `first` may scan
/// the tree, and finds it as it was; it mostly runs while staged content goes to the disk. `last`
/// runs once all is there and checked. The `owner` is in place of that of `root`, which may not
/// exist yet.
pub fn apply_after(
    first: impl FnOnce() -> io::Result<()>,
    last: impl FnOnce() -> io::Result<()>,
    edits: &[Edit],
    root: &Path,
    owner: Option<Owner>,
    cancel: &Cancel,
) -> io::Result<()> {
    let mut first = Some(first);
    let mut once = || first.take().map_or(Ok(()), |first| first());
    // Opening a folder changes its mode.
    if edits.iter().any(|edit| edit.reach.is_sealed) {
        once()?;
    }
    unsealed(edits, root, || write::apply(edits, root, owner, cancel, once, last))
}

fn unsealed(edits: &[Edit], root: &Path, write: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    let mut folders = HashSet::new();
    for edit in edits.iter().filter(|edit| edit.reach.is_sealed) {
        folders_of(edit.reach.top(&edit.path)).all(|folder| folders.insert(folder));
    }
    let open = |folder| {
        let folder = Some(Path::new(folder)).filter(|folder| folder.starts_with(root))?;
        let mode = fs::symlink_metadata(folder).ok()?.permissions().mode();
        (mode & OWNER_WRITES == 0).then_some(())?;
        fs::set_permissions(folder, Permissions::from_mode(mode | OWNER_WRITES)).ok()?;
        Some((folder, mode))
    };
    let opened: Vec<_> = folders.into_par_iter().filter_map(open).collect();
    let applied = write();
    let is_exact = |edit: &Edit| edit.wanted.as_ref().is_some_and(|(new, _)| !new.loose_mode);
    let changed =
        edits.iter().filter(|edit| edit.finds_folder() && (is_exact(edit) || edit.is_leaf()));
    let changed: HashSet<_> = changed.map(|edit| edit.path.as_path()).collect();
    for (folder, mode) in opened {
        let is_still_folder = fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir())
            && !is_behind_link(folder);
        if is_still_folder && (applied.is_err() || !changed.contains(folder)) {
            fs::set_permissions(folder, Permissions::from_mode(mode))?;
        }
    }
    applied.and_then(|()| flush(&changed_folders(edits)))
}

/// The folders in which the edits changed a name, and those whose mode they set.
fn changed_folders(edits: &[Edit]) -> Vec<&Path> {
    let edits = || edits.iter().filter(|edit| edit.wanted.is_none() || !edit.changes_nothing());
    let folders = edits().filter(|edit| edit.kind() == Some(FileKind::Folder));
    let folders = edits()
        .map(|edit| edit.reach.existing(&edit.path).as_os_str())
        .chain(folders.map(|edit| edit.path.as_os_str()));
    // One that deletions emptied is gone from the one above.
    let nearest = |folder| Path::new(folder).ancestors().find(|folder| folder.exists());
    HashSet::<_>::from_iter(folders).into_par_iter().filter_map(nearest).collect()
}
