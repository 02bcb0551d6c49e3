//! The index of the last full scan. Git writes a new one at each `add`, `commit` and `status`, and
//! with the old one at hand, only the entries that differ need a look.

use std::cmp::Ordering;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use bstr::{BString, ByteSlice};
use leftoff_core::{Hash, replace_file_with};
use leftoff_git::Index;

/// Where the copy for one work tree is.
pub(super) struct Baseline(PathBuf);

impl Baseline {
    pub(super) fn new(cache: &Path, root: &Path) -> Self {
        Self(cache.join(format!("{:.32}.index", Hash::of(root.as_os_str().as_encoded_bytes()))))
    }

    /// The copy has the original's time, by which a watcher knows it.
    pub(super) fn keep(&self, index: &Index) {
        let Some(bytes) = index.as_written() else { return };
        let (seconds, rest) = index.written_at();
        let time = UNIX_EPOCH + Duration::new(seconds.unsigned_abs(), rest);
        let _ =
            replace_file_with(&self.0, false, |it| it.write_all(bytes).and(it.set_modified(time)));
    }

    pub(super) fn read(&self, like: &Index) -> Option<Index> {
        like.read_alike(&self.0)
    }
}

/// The paths whose entries differ, and the outermost folders that only `new` has, as those have no
/// watch.
pub(super) fn differences(old: &Index, new: &Index) -> Vec<BString> {
    let (mut at_old, mut at_new, mut paths) = (0, 0, Vec::new());
    while at_old < old.len() || at_new < new.len() {
        let order = match (at_old < old.len(), at_new < new.len()) {
            (true, true) => old.path(at_old).cmp(new.path(at_new)),
            (true, false) => Ordering::Less,
            _ => Ordering::Greater,
        };
        match order {
            Ordering::Equal if old.entry(at_old) == new.entry(at_new) => {}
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
