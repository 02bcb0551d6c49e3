//! The folders in which one repository is checked out.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The main one first. This opens no repository, since a hook asks at each tool call.
pub(crate) fn of(root: &Path) -> Option<Vec<PathBuf>> {
    let own = root.join(".git");
    let common = match named_in(&own, b"gitdir: ") {
        Some(git_dir) => named_in(&git_dir.join("commondir"), b"").unwrap_or(git_dir),
        None => own,
    };
    let entries = fs::read_dir(common.join("worktrees")).ok()?.flatten();
    let linked = entries.filter_map(|entry| named_in(&entry.path().join("gitdir"), b""));
    let mut linked: Vec<_> = linked.filter_map(|it| Some(it.parent()?.to_owned())).collect();
    linked.sort();
    let main = common.parent().filter(|_| common.ends_with(".git")).unwrap_or(&common);
    Some([vec![main.to_owned()], linked].concat())
}

/// The real path that a file of git's holds, which may be relative to its folder.
fn named_in(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let text = file.is_file().then(|| fs::read(file))?.ok()?;
    let path = OsStr::from_bytes(text.strip_prefix(prefix)?.trim_ascii_end());
    file.parent()?.join(path).canonicalize().ok()
}
