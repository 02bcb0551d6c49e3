//! Disks that take several spellings for one name, as a Mac's does: they keep a name as it was
//! given, and find it in any case and any Unicode form.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use bstr::{BStr, ByteSlice};
use rustix::io::Errno;
use unicode_normalization::UnicodeNormalization;

use crate::{Stamp, is_within, staged_beside};

/// Even its disks that tell cases apart fold Unicode forms, and none holds a name that is not UTF-8.
const IS_MAC: bool = cfg!(target_os = "macos");
/// In bytes. Some disks count letters instead, and so hold more.
const LONGEST_USUAL_NAME: usize = 255;

/// What all spellings of a name or a path have in common.
pub fn folded(name: &[u8]) -> Vec<u8> {
    if name.is_ascii() {
        return name.to_ascii_lowercase();
    }
    let text = decomposed(name);
    let chunks = text.utf8_chunks().map(|chunk| {
        let letters = chunk.valid().chars().flat_map(char::to_uppercase);
        let letters = String::from_iter(letters.flat_map(char::to_lowercase));
        [letters.as_bytes(), chunk.invalid()].concat()
    });
    chunks.flatten().collect()
}

/// What all Unicode forms of a name have in common.
pub(crate) fn decomposed(name: &[u8]) -> Vec<u8> {
    let chunks = name.utf8_chunks();
    chunks
        .flat_map(|it| [String::from_iter(it.valid().nfd()).as_bytes(), it.invalid()].concat())
        .collect()
}

/// Whether the disk of an existing folder can have nothing of this name.
pub(crate) fn refuses(folder: &Path, name: &[u8]) -> bool {
    let is_refused = || {
        let answer = rustix::fs::lstat(folder.join(OsStr::from_bytes(name)));
        matches!(answer, Err(Errno::ILSEQ | Errno::INVAL | Errno::NAMETOOLONG))
    };
    is_unusual(name) && (IS_MAC && !name.is_utf8() || is_refused())
}

/// Whether some disk [`refuses`] this name, or one in this path.
pub(crate) fn is_unusual(path: &[u8]) -> bool {
    !path.is_utf8() || path.len() > LONGEST_USUAL_NAME
}

/// `None` if nothing in the folder has a name to try it with.
fn finds_other_case(folder: &Path) -> Option<bool> {
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| {
        let name = entry.file_name();
        let mut others = [name.to_ascii_uppercase(), name.to_ascii_lowercase()].into_iter();
        let other = others.find(|other| *other != name)?;
        let inode = |name| folder.join(name).symlink_metadata().ok().map(|it| it.ino());
        Some(Some(inode(name)?) == inode(other))
    })
}

/// Whether names that differ in case are one at this path, which need not exist. On a disk with no
/// name on it at all, it makes a file for a moment.
pub fn folds_case(path: &Path) -> bool {
    let device = |folder: &Path| folder.metadata().ok().filter(|it| it.is_dir()).map(|it| it.dev());
    let Some(folder) = path.ancestors().find(|it| device(it).is_some()) else { return false };
    let mut on_its_disk = folder.ancestors().take_while(|it| device(it) == device(folder));
    let by_writing = || {
        let probe = staged_beside(&folder.join("probe"));
        fs::File::create_new(&probe).ok()?;
        let folds = finds_other_case(folder);
        fs::remove_file(probe).ok().and(folds)
    };
    on_its_disk.find_map(finds_other_case).or_else(by_writing).unwrap_or(IS_MAC)
}

/// Those `candidates` in which a name is another spelling of one in the `paths`.
pub fn twins_of<'a>(paths: &[&BStr], candidates: impl Iterator<Item = &'a BStr>) -> Vec<&'a BStr> {
    fn starts(path: &BStr) -> impl Iterator<Item = &[u8]> {
        path.find_iter("/").chain([path.len()]).map(|end| path[..end].as_bytes())
    }
    let mut spellings = HashMap::<_, HashSet<_>>::new();
    for start in paths.iter().flat_map(|path| starts(path)) {
        spellings.entry(folded(start)).or_default().insert(start);
    }
    let is_twin = |path: &&BStr| {
        let mut known = starts(path).map_while(|it| Some((it, spellings.get(&folded(it))?)));
        known.any(|(start, others)| others.iter().any(|other| *other != start))
    };
    candidates.filter(is_twin).collect()
}

/// The names in one folder.
pub(crate) struct Names {
    exact: HashSet<Vec<u8>>,
    by_fold: HashMap<Vec<u8>, Vec<u8>>,
}

impl Names {
    pub(crate) fn new(exact: HashSet<Vec<u8>>) -> Self {
        Self { by_fold: exact.iter().map(|name| (folded(name), name.clone())).collect(), exact }
    }

    /// The spelling that the folder has in place of this one.
    pub(crate) fn other(&self, name: &[u8]) -> Option<&[u8]> {
        (!self.exact.contains(name)).then(|| self.by_fold.get(&folded(name)))?.map(Vec::as_slice)
    }
}

/// How the disk spells paths. It reads each folder once, and none in a tree that does not fold.
pub struct Spellings {
    root: PathBuf,
    root_folds: OnceLock<bool>,
    folders: Mutex<HashMap<OsString, Option<Arc<Names>>>>,
}

impl Spellings {
    /// The spelling of `root` itself is taken as it is.
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), root_folds: OnceLock::new(), folders: Mutex::default() }
    }

    /// The path by which the disk knows this one, if that is another. What does not exist of it
    /// stays as it is.
    pub fn other(&self, path: &Path) -> Option<PathBuf> {
        let root_folds = || IS_MAC || finds_other_case(&self.root) == Some(true);
        if is_within(path, &self.root) && !self.root_folds.get_or_init(root_folds)
            || is_within(&self.root, path)
        {
            return None;
        }
        let (folder, name) = (path.parent()?, path.file_name()?);
        let (other_folder, names) = (self.other(folder), self.names_in(folder));
        let other_name = names.as_ref().and_then(|names| names.other(name.as_bytes()));
        match other_name.filter(|_| matches!(Stamp::of(path), Ok(Some(_)))) {
            Some(name) => Some(other_folder.unwrap_or(folder.into()).join(OsStr::from_bytes(name))),
            None => Some(other_folder?.join(name)),
        }
    }

    /// Whether what the disk finds at `path` is some other path's. If only its folders or its
    /// Unicode form differ, it is this one's, unless the caller `knows` that other path too.
    pub fn finds_another(&self, path: &Path, knows: impl FnOnce(&Path) -> bool) -> bool {
        let name = |path: &Path| decomposed(path.file_name().unwrap_or_default().as_bytes());
        self.other(path).is_some_and(|other| name(&other) != name(path) || knows(&other))
    }

    /// `None` if the folder tells all spellings apart.
    fn names_in(&self, folder: &Path) -> Option<Arc<Names>> {
        let folders = || self.folders.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = folders().get(folder.as_os_str()) {
            return known.clone();
        }
        let may_fold = IS_MAC || is_within(folder, &self.root) || finds_other_case(folder)?;
        let entries = may_fold.then(|| fs::read_dir(folder).ok()).flatten();
        let names = entries.map(|it| it.flatten().map(|it| it.file_name().into_encoded_bytes()));
        let names = names.map(|names| Arc::new(Names::new(names.collect())));
        folders().insert(folder.into(), names.clone());
        names
    }
}

/// What two paths in this folder have in common if they are one on its disk, or `None` if no two are.
pub(crate) fn key_in(folder: &Path) -> Option<Key> {
    if folds_case(folder) { Some(folded) } else { IS_MAC.then_some(decomposed) }
}

pub(crate) type Key = fn(&[u8]) -> Vec<u8>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cases_and_forms_fold_and_nothing_else_does() {
        for (one, other) in
            [("A/b", "a/B"), ("CAF\u{c9}", "cafe\u{301}"), ("stra\u{df}e", "STRASSE")]
        {
            assert_eq!(folded(one.as_bytes()), folded(other.as_bytes()), "{one}");
        }
        assert_ne!(folded("caf\u{e9}".as_bytes()), folded(b"cafe"));
        assert_eq!(folded(b"A\xe9B"), b"a\xe9b");
    }

    #[test]
    fn twins_differ_in_the_spelling_of_a_file_or_a_folder() {
        let paths = ["docs/new", "BUILD"].map(BStr::new);
        let candidates =
            ["Docs/a", "docs/b", "docs/NEW", "build/x", "BUILD", "other"].map(BStr::new);
        assert_eq!(twins_of(&paths, candidates.into_iter()), ["Docs/a", "docs/NEW", "build/x"]);
    }
}
