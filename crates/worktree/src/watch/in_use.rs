//! The files that were open before a watcher could hear of it.

use std::path::Path;

use leftoff_process::{Process, mount_points};

use crate::relative;

/// The paths under `root` that a visible process has open, or has mapped to share. A mounted file
/// counts too, as its folder hears nothing of it.
pub(super) fn files_in_use(root: &Path) -> Vec<Vec<u8>> {
    let files = Process::all().flat_map(Process::files_in_use).chain(mount_points());
    files.filter_map(|path| Some(relative(root, &path)?.to_vec())).collect()
}
