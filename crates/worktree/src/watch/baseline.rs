//! The index of the last full scan. Git writes a new one at each `add`, `commit` and `status`, and
//! with the old one at hand, only the entries that differ need a look.

use std::cmp::Ordering;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use leftoff_core::{Hash, replace_file_with};
use leftoff_git::{HashKind, Index, Repo};

/// A repository's index. While that is as the last full scan found it, the copy is quicker to open.
pub fn read_index(repo: &Repo, cache: &Path) -> leftoff_git::Result<Index> {
    let copy = Baseline::new(cache, repo.root()).read(repo.hash_kind());
    copy.filter(|copy| copy.is_still(&repo.git_dir().join("index")))
        .map_or_else(|| repo.index(), Ok)
}

/// Where the copy for one work tree is.
pub(super) struct Baseline(PathBuf);

impl Baseline {
    pub(super) fn new(cache: &Path, root: &Path) -> Self {
        Self(cache.join(format!("{:.32}.index", Hash::of(root.as_os_str().as_encoded_bytes()))))
    }

    pub(super) fn keep(&self, index: &Index) {
        let is_kept = || self.read(index.kind()).is_some_and(|kept| kept.has_origin_of(index));
        if index.has_origin_of(index) && !is_kept() {
            // Synced, as nothing checks it when it is opened.
            let _ = replace_file_with(&self.0, true, |file| index.write_copy(file));
        }
    }

    pub(super) fn read(&self, kind: HashKind) -> Option<Index> {
        Index::open_copy(&self.0, kind)
    }
}

/// The paths whose entries differ, and the outermost folders that only `new` has, as those have no
/// watch.
pub(super) fn differences(old: &Index, new: &Index) -> Vec<BString> {
    let (mut at_old, mut at_new, mut paths) = (0, 0, Vec::new());
    while at_old < old.len() || at_new < new.len() {
        let order = match (at_old < old.len(), at_new < new.len()) {
            (true, true) if old.agrees_at(at_old, new, at_new) => {
                (at_old, at_new) = (at_old + 1, at_new + 1);
                continue;
            }
            (true, true) => old.path(at_old).cmp(new.path(at_new)),
            (true, false) => Ordering::Less,
            _ => Ordering::Greater,
        };
        match order {
            Ordering::Equal | Ordering::Less => paths.push(old.path(at_old).to_owned()),
            Ordering::Greater => {
                let path = new.path(at_new);
                let mut folders = path.find_iter("/").map(|end| path[..end].as_bstr());
                paths.push(folders.find(|it| !old.has_folder(it)).unwrap_or(path).to_owned());
            }
        }
        (at_old, at_new) =
            (at_old + usize::from(order.is_le()), at_new + usize::from(order.is_ge()));
    }
    paths
}
