//! The workspace as it was when a run began: each repository's pinned index, and the content of
//! whatever differed from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{Cancel, Reason, text};
use leftoff_git::{HashKind, Index, IndexEntry, Objects};
use leftoff_worktree::{Observed, under};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::content::Store;
use crate::disk::{FileTime, changed_at};
use crate::files::{lacks_room, seal, unseal};
use crate::intake::{batches, keep, take_in};
use crate::loose::Loose;
use crate::pin::{Pins, index_in, unused_copies};
use crate::saved::{Change, Folder, Side};
use crate::survey::{Surveyed, survey};
use crate::{Result, RunId, Runs};

/// A relative path as a key in JSON.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Key(#[serde(with = "text")] pub(crate) BString);

impl std::borrow::Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        &self.0
    }
}

/// All paths are relative to the workspace.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Baseline {
    pub(crate) began: FileTime,
    /// Each tree's root and hash function, outer ones first. The pins of the nth are in `n`.
    roots: Vec<(Key, HashKind)>,
    pub(crate) dirty: BTreeMap<Key, Side>,
    /// Clean files whose size is not the one in the index.
    pub(crate) verified: BTreeSet<Key>,
    pub(crate) ignored: BTreeSet<Key>,
    pub(crate) unreadable: BTreeSet<Key>,
    pub(crate) folders: Vec<Folder>,
    /// What the run changed before it was begun again.
    pub(crate) earlier: Vec<Change>,
    /// When this process wrote it.
    #[serde(skip)]
    pub(crate) saved_at: FileTime,
    #[serde(skip)]
    pub(crate) trees: Vec<Pinned>,
}

/// A repository as it was, or a plain folder, whose index is empty.
pub(crate) struct Pinned {
    pub(crate) root: BString,
    pub(crate) index: Index,
    pub(crate) pins: PathBuf,
    pub(crate) objects: Objects,
}

impl Pinned {
    fn read(root: BString, pins: PathBuf, kind: HashKind) -> io::Result<Self> {
        let objects = Objects::at(&pins, kind)?;
        let index = Index::read(&index_in(&pins), &objects)?;
        Ok(Self { root, index, pins, objects })
    }
}

/// A tree's path as one of the workspace.
pub(crate) fn join(root: &[u8], path: &[u8]) -> BString {
    if root.is_empty() { path.into() } else { [root, b"/", path].concat().into() }
}

/// The inverse of [`join`].
fn within<'a>(root: &[u8], path: &'a [u8]) -> Option<&'a BStr> {
    let rest = if root.is_empty() { path } else { path.strip_prefix(root)?.strip_prefix(b"/")? };
    Some(rest.as_bstr())
}

impl Baseline {
    pub(crate) fn file_in(open: &Path) -> PathBuf {
        open.join("before")
    }

    /// All but the trees.
    pub(crate) fn read(open: &Path) -> Result<Self> {
        let path = Self::file_in(open);
        unseal(&fs::read(&path)?, &path)
    }

    pub(crate) fn load(open: &Path) -> Result<Self> {
        let mut baseline = Self::read(open)?;
        for (at, (Key(root), kind)) in baseline.roots.iter().enumerate() {
            baseline.trees.push(Pinned::read(root.clone(), open.join(at.to_string()), *kind)?);
        }
        Ok(baseline)
    }

    /// Completes `self`, and saves it in the run's open folder.
    pub(crate) fn capture(
        mut self,
        runs: &Runs,
        id: &RunId,
        store: &Store,
        cancel: &Cancel,
    ) -> io::Result<Self> {
        let (open, copies, loose) =
            (&runs.open_folder(id), &runs.copies(), Loose::open(runs, cancel)?);
        let (mut roots, mut dirty) = (vec![BString::default()], BTreeMap::new());
        while !roots.is_empty() {
            let level = std::mem::take(&mut roots).into_par_iter().enumerate().map(|(at, root)| {
                let folder = open.join((self.trees.len() + at).to_string());
                survey(runs, root, &Pins { folder, copies, loose: &loose, cancel })
            });
            for surveyed in level.collect::<io::Result<Vec<_>>>()? {
                roots.extend(self.add(runs, surveyed, &mut dirty));
            }
        }
        loose.remove_unused(runs, Some(id));
        for (path, _) in unused_copies(copies)? {
            let _ = fs::remove_file(path);
        }

        let mut dirty = Vec::from_iter(dirty);
        for batch in batches(&mut dirty, |(_, seen)| seen.map_or(0, |seen| seen.stamp.size)) {
            let read = |(Key(path), seen): &(Key, Option<Observed>)| match seen {
                None => Ok((Side::Absent, None)),
                Some(seen) => match take_in(&under(&runs.workspace, path), seen, store, cancel) {
                    Ok((held, bytes)) => Ok((Side::File(held), bytes)),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {
                        Ok((Side::Absent, None))
                    }
                    Err(error) if lacks_room(&error) || cancel.check().is_err() => Err(error),
                    Err(_) => Ok((Side::Unknown, None)),
                },
            };
            let (mut sides, contents): (Vec<_>, Vec<_>) =
                batch.par_iter().map(read).collect::<io::Result<Vec<_>>>()?.into_iter().unzip();
            keep(store, sides.iter_mut().zip(contents.iter().map(Option::as_deref)))?;
            self.dirty.extend(batch.iter().map(|(key, _)| key.clone()).zip(sides));
        }
        store.save_hints();
        fs::write(Self::file_in(open), seal(&self)?)?;
        self.saved_at = changed_at(&Self::file_in(open).metadata()?);
        Ok(self)
    }

    /// Takes in one tree, and gives the repositories in it.
    fn add(
        &mut self,
        runs: &Runs,
        Surveyed { tree, scan, differences, verified }: Surveyed,
        dirty: &mut BTreeMap<Key, Option<Observed>>,
    ) -> Vec<BString> {
        let key = |path: &[u8]| Key(join(&tree.root, path));
        // A file that an outer repository tracks too is the inner one's only if that sees it.
        for (path, observed) in differences {
            let known = dirty.entry(key(&path)).or_insert(None);
            *known = observed.or(*known);
        }
        dirty.extend(runs.omitted(&scan, Reason::Special).map(|path| (Key(path), None)));
        self.verified.extend(verified.iter().map(|path| key(path)));
        self.ignored.extend(scan.ignored.iter().map(|path| key(path)));
        self.unreadable.extend(runs.omitted(&scan, Reason::Unreadable).map(Key));
        self.folders.extend(scan.folders.iter().map(|(path, stamp)| Folder {
            path: key(path).0,
            version: stamp.folder_version(),
            is_gone: false,
        }));
        let repos = scan.repos.iter().map(|path| key(path).0).collect();
        self.roots.push((Key(tree.root.clone()), tree.objects.kind()));
        self.trees.push(tree);
        repos
    }

    /// The entry for a path in the innermost index that has one.
    pub(crate) fn indexed<'a>(&'a self, path: &'a [u8]) -> Option<(&'a Pinned, IndexEntry<'a>)> {
        self.trees.iter().rev().find_map(|tree| {
            Some((tree, tree.index.stages(within(&tree.root, path)?).find(IndexEntry::is_staged)?))
        })
    }
}
