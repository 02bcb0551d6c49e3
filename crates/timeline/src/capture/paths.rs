//! One spelling for each path.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use leftoff_core::Declaration;
use rayon::prelude::*;

/// The absolute path with links and `..` resolved, as far as it exists.
pub fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let existing = path
        .ancestors()
        .find_map(|start| Some((start.canonicalize().ok()?, path.strip_prefix(start).ok()?)));
    let Some((mut real, rest)) = existing else { return path };
    for name in rest {
        if name == ".." { _ = real.pop() } else { real.push(name) }
    }
    real
}

/// Gives each declaration its real path. An edit through a link changed the file behind it, so
/// that is declared too.
pub fn resolved(declared: &[Declaration]) -> Vec<Declaration> {
    let folders = declared.iter().filter_map(|it| it.path.parent().map(Path::as_os_str));
    let folders: BTreeSet<_> = folders.collect();
    let real_folders: HashMap<_, _> =
        folders.into_par_iter().map(|folder| (folder, real_path(folder.as_ref()))).collect();
    let spellings = declared.par_iter().flat_map_iter(|declared @ Declaration { kind, path }| {
        let (own, behind) = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if declared.is_file() => (
                real_folders[folder.as_os_str()].join(name),
                (path.is_symlink() && path.is_file()).then(|| real_path(path)),
            ),
            _ => (real_path(path), None),
        };
        [own].into_iter().chain(behind).map(|path| Declaration::new(kind, path))
    });
    spellings.collect()
}
