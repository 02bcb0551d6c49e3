//! How much of each path exists as real folders. Paths are normal ones, and compared as bytes,
//! which is many times faster than comparing their components.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use leftoff_core::FileKind;
use rayon::prelude::*;

use super::Unsafe;
use super::sealed::OWNER_WRITES;
use crate::Stamp;

/// How far down a path real folders go.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    /// The length of the deepest one's path.
    length: usize,
    /// Whether a file or link is in place of the next one, or has the path's name in another spelling.
    pub(super) is_blocked: bool,
    /// Whether one of them may be read-only.
    pub(super) is_sealed: bool,
}

impl Reach {
    /// That of a path whose folders are known to exist.
    pub(super) fn whole(path: &Path) -> Self {
        let length = folders_of(path).next().map_or(0, OsStr::len);
        Self { length, is_blocked: false, is_sealed: true }
    }

    /// The deepest of the path's folders that exists.
    pub(super) fn existing(self, path: &Path) -> &Path {
        OsStr::from_bytes(&path.as_os_str().as_bytes()[..self.length]).as_ref()
    }

    /// The outermost of the path's folders that is missing, or else the path.
    pub(super) fn top(self, path: &Path) -> &Path {
        let bytes = path.as_os_str().as_bytes();
        let slash = memchr::memchr_iter(b'/', bytes).find(|&slash| slash > self.length);
        OsStr::from_bytes(&bytes[..slash.unwrap_or(bytes.len())]).as_ref()
    }

    /// Whether all of the path's folders exist.
    pub(super) fn is_whole(self, path: &Path) -> bool {
        self.top(path).as_os_str() == path.as_os_str()
    }
}

/// The folders above an absolute path, deepest first.
pub(super) fn folders_of(path: &Path) -> impl Iterator<Item = &OsStr> {
    let bytes = path.as_os_str().as_bytes();
    let slashes = memchr::memrchr_iter(b'/', &bytes[..bytes.len().saturating_sub(1)]);
    slashes.map(|slash| OsStr::from_bytes(&bytes[..slash.max(1)]))
}

/// The reach of all that is in some folders.
pub(super) struct Reaches(HashMap<OsString, Reach>);

impl Reaches {
    /// Looks at each folder of these paths once. It is fastest if they are sorted.
    pub(super) fn new<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<Self, Unsafe> {
        let (mut folders, mut last) = (BTreeSet::new(), None);
        for path in paths {
            let parent = folders_of(path).next();
            if std::mem::replace(&mut last, parent) != parent {
                folders_of(path).all(|folder| folders.insert(folder));
            }
        }
        let looked: Vec<_> = Vec::from_iter(folders)
            .into_par_iter()
            .map(|folder| (Path::new(folder), Stamp::of(folder.as_ref())))
            .collect();
        let mut reaches = Self(HashMap::with_capacity(looked.len()));
        for (folder, stamp) in looked {
            let mut reach = reaches.of(folder);
            if reach.is_whole(folder) {
                match stamp.map_err(|error| Unsafe::Unreadable(folder.to_owned(), error))? {
                    Some(stamp) if stamp.kind() == Some(FileKind::Folder) => {
                        reach.length = folder.as_os_str().len();
                        reach.is_sealed |= stamp.permissions() & OWNER_WRITES == 0;
                    }
                    other => reach.is_blocked = other.is_some(),
                }
            }
            reaches.0.insert(folder.into(), reach);
        }
        Ok(reaches)
    }

    pub(super) fn of(&self, path: &Path) -> Reach {
        folders_of(path).next().and_then(|parent| self.0.get(parent)).copied().unwrap_or_default()
    }
}
