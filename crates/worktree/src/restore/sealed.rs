//! Writing into read-only folders, which their owner may open and close again.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use leftoff_core::Cancel;

use super::{Edit, write};

const OWNER_WRITES: u32 = 0o200;

/// Makes the edits, conflicts included. Folders that deletions leave empty are removed, except
/// `root` and those outside it.
pub fn apply(edits: &[Edit], root: &Path, cancel: &Cancel) -> io::Result<()> {
    let mut folders = HashSet::new();
    for edit in edits {
        let mut above = edit.existing_folder.ancestors().take_while(|path| path.starts_with(root));
        above.all(|folder| folders.insert(folder));
    }
    let open = |folder| {
        let mode = fs::symlink_metadata(folder).ok()?.permissions().mode();
        (mode & OWNER_WRITES == 0).then_some(())?;
        fs::set_permissions(folder, Permissions::from_mode(mode | OWNER_WRITES)).ok()?;
        Some((folder, mode))
    };
    let opened: Vec<_> = folders.into_iter().filter_map(open).collect();
    let applied = write::apply(edits, root, cancel);
    let has_new_mode = |folder: &Path| {
        let is_exact = |edit: &Edit| edit.wanted.as_ref().is_some_and(|(new, _)| !new.loose_mode);
        edits.iter().any(|edit| edit.path == folder && (is_exact(edit) || edit.is_leaf()))
    };
    for (folder, mode) in opened {
        let is_still_folder = fs::symlink_metadata(folder).is_ok_and(|found| found.is_dir());
        if is_still_folder && (applied.is_err() || !has_new_mode(folder)) {
            fs::set_permissions(folder, Permissions::from_mode(mode))?;
        }
    }
    applied
}
