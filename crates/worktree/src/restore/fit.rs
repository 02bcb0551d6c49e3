//! Fitting operations to a disk that cannot hold all that the source's could: it may refuse a name,
//! take two names for one, or have something mounted at a path. This only reads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{FileKind, Operation};
use rustix::fs::Access;
use rustix::io::Errno;

use super::decide::Decision;
use super::reach::{Reach, folders_of};
use super::{Edit, Replaces};
use crate::spelling::{Key, Spellings, is_unusual, key_in, refuses};
use crate::{Stamp, is_within};

/// Paths that stay as they are, each with the reason.
pub(super) type Unfit = Vec<(PathBuf, String)>;

/// What is at an operation's path, and what the operation comes to.
pub(super) struct Decided {
    pub(super) found: Option<Stamp>,
    pub(super) reach: Reach,
    pub(super) decision: Decision,
}

/// Takes out the operations with a name that the disk refuses.
pub(super) fn without_refused_names(operations: &mut Vec<Operation>) -> Unfit {
    let is_refused = |Operation { path, .. }: &mut Operation| {
        let bytes = path.as_os_str().as_bytes();
        let folder = is_unusual(bytes).then(|| path.ancestors().find(|it| it.is_dir())).flatten();
        folder.is_some_and(|folder| {
            let mut names = bytes[folder.as_os_str().len()..].split(|&byte| byte == b'/');
            names.any(|name| refuses(folder, name))
        })
    };
    let refused = operations.extract_if(.., is_refused).filter(|it| it.wanted.is_some());
    refused.map(|it| (it.path, "this disk cannot hold such a name".into())).collect()
}

/// Operations, sorted by path, on the disk that they are for.
pub(super) struct Fit<'a> {
    pub(super) operations: &'a [Operation],
    pub(super) spellings: &'a Spellings,
    pub(super) root: &'a Path,
}

fn kind_of(operation: &Operation) -> Option<FileKind> {
    operation.wanted.as_ref().map(|(version, _)| version.kind)
}

fn is_folder(stamp: &Option<Stamp>) -> bool {
    stamp.is_some_and(|stamp| stamp.kind() == Some(FileKind::Folder))
}

impl Fit<'_> {
    fn place_of(&self, path: &Path) -> Option<usize> {
        self.operations.binary_search_by(|it| it.path.as_os_str().cmp(path.as_os_str())).ok()
    }

    /// What the disk `found` at an operation's path, unless that is another path's. Then it blocks
    /// the path, as a file in place of a folder does.
    pub(super) fn own(
        &self,
        operation: &Operation,
        found: Option<Stamp>,
        reach: &mut Reach,
    ) -> Option<Stamp> {
        let is_merged = is_folder(&found) && operation.wanted.is_some();
        let knows = |other: &Path| self.place_of(other).is_some();
        if found.is_none() || is_merged || !self.spellings.finds_another(&operation.path, knows) {
            return found;
        }
        reach.is_blocked = true;
        None
    }

    /// Calls off what the disk cannot do.
    pub(super) fn call_off(&self, decided: &mut [Decided]) -> Unfit {
        let mut unfit = self.call_off_twins(decided);
        let mounts = leftoff_process::mount_points();
        for (operation, Decided { found, decision, .. }) in self.operations.iter().zip(decided) {
            let path = &operation.path;
            if !matches!(decision, Decision::Make(_)) || found.is_none() || !mounts.contains(path) {
                continue;
            }
            let is_read_only = || rustix::fs::access(path, Access::WRITE_OK) == Err(Errno::ROFS);
            let why = match (kind_of(operation), is_folder(found)) {
                (None, true) => continue,
                (Some(FileKind::File), false) | (Some(FileKind::Folder), true) => {
                    is_read_only().then_some("it is mounted read-only")
                }
                _ => Some("it is a mount point, which cannot be removed"),
            };
            if let Some(why) = why {
                *decision = Decision::CalledOff;
                unfit.push((path.clone(), why.into()));
            }
        }
        unfit
    }

    /// Of paths that are one on this disk, the one that is there stays, or else a committed one.
    fn call_off_twins(&self, decided: &mut [Decided]) -> Unfit {
        let (in_root, mut elsewhere) = (key_in(self.root), HashMap::new());
        let mut wanted: Vec<(usize, Key)> = Vec::new();
        for (at, operation) in self.operations.iter().enumerate() {
            let folder = decided[at].reach.existing(&operation.path);
            let key = match operation.wanted {
                None => None,
                _ if is_within(&operation.path, self.root) => in_root,
                _ => *elsewhere.entry(folder).or_insert_with(|| key_in(folder)),
            };
            wanted.extend(key.map(|key| (at, key)));
        }
        wanted.sort_by_cached_key(|&(at, _)| {
            let (operation, Decided { found, decision, .. }) = (&self.operations[at], &decided[at]);
            let is_there = found.is_some() && self.spellings.other(&operation.path).is_none();
            (!is_there, found.is_none() && matches!(decision, Decision::Keep), operation.is_work)
        });

        // Each name that is taken, with its spelling and whether it is a folder's.
        let (mut taken, mut unfit) = (HashMap::<_, (&OsStr, bool)>::new(), Vec::new());
        for (at, key) in wanted {
            let operation @ Operation { path, .. } = &self.operations[at];
            let own = (path.as_os_str(), kind_of(operation) == Some(FileKind::Folder));
            let names = [own].into_iter().chain(folders_of(path).map(|folder| (folder, true)));
            let names = names.map(|name| (key(name.0.as_bytes()), name));
            let names =
                Vec::from_iter(names.take_while(|(key, name)| taken.get(key) != Some(name)));
            let twin = names.iter().find_map(|(key, (name, is_folder))| {
                taken.get(key).filter(|other| other.0 != *name && !(other.1 && *is_folder))
            });
            if let Some((twin, _)) = twin {
                if let Decision::Make(_) = decided[at].decision {
                    let why = format!("this disk takes it for {}", twin.display());
                    unfit.push((path.clone(), why));
                }
                decided[at].decision = Decision::CalledOff;
                continue;
            }
            names.into_iter().for_each(|(key, name)| _ = taken.entry(key).or_insert(name));
            // It was never deleted here, but had no room until now.
            let twin = self.spellings.other(path).and_then(|other| self.place_of(&other));
            let goes = |at: usize| matches!(decided[at].decision, Decision::Make(_));
            if matches!(decided[at].decision, Decision::Keep) && twin.is_some_and(goes) {
                decided[at].decision = Decision::Make(Replaces::Nothing);
            }
        }
        unfit
    }

    /// The folders that the source renamed by spelling alone, each with its name on the disk. That
    /// shows as deletions under the old name, and nothing wanted there.
    pub(super) fn respelled(&self) -> BTreeMap<PathBuf, PathBuf> {
        let under = |folder: &Path| {
            let prefix = OsString::from_iter([folder.as_os_str(), "/".as_ref()]);
            let start = self.operations.partition_point(|it| it.path.as_os_str() < &*prefix);
            let below =
                self.operations[start..].iter().take_while(|it| is_within(&it.path, folder));
            Vec::from_iter(below.chain(self.place_of(folder).map(|at| &self.operations[at])))
        };
        let wanted = self.operations.iter().filter(|it| it.wanted.is_some());
        let misspelled = wanted.filter(|it| self.spellings.other(&it.path).is_some());
        let folders = misspelled.flat_map(|operation| {
            let is_leaf = kind_of(operation) != Some(FileKind::Folder);
            operation.path.ancestors().skip(is_leaf.into())
        });
        let respelled = HashSet::<_>::from_iter(folders).into_iter().filter_map(|folder| {
            let old = self.spellings.other(folder)?;
            let is_real = is_folder(&Stamp::of(&old).ok()?) && !crate::is_behind_link(&old);
            let there = (is_real && old.file_name() != folder.file_name()).then(|| under(&old))?;
            let is_left = !there.is_empty() && there.iter().all(|it| it.wanted.is_none());
            is_left.then(|| (folder.to_owned(), old))
        });
        respelled.collect()
    }
}

/// Adds the edits that give folders their new spelling.
pub(super) fn respell(edits: &mut Vec<Edit>, respelled: BTreeMap<PathBuf, PathBuf>) {
    for (path, old) in respelled {
        let at = edits.iter().position(|edit| edit.path == path).unwrap_or_else(|| {
            edits.push(Edit {
                wanted: Operation::folder(path.clone()).wanted,
                replaces: Replaces::Committed,
                found: Stamp::of(&path).ok().flatten(),
                reach: Reach::whole(&path),
                spelled: None,
                batches: Vec::new(),
                path,
            });
            edits.len() - 1
        });
        (edits[at].replaces, edits[at].spelled) = (Replaces::Committed, Some(old));
    }
}
