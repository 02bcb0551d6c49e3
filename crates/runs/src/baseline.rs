//! The workspace as it was when a run began: each repository's pinned index, and the content of
//! whatever differed from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{Blob, BlobInfo, Cancel, Digest, Reason, Version, create_private_folder, text};
use leftoff_git::{
    HashKind, IgnoreRules, Index, IndexEntry, Objects, Repo, is_attributes_file, is_work_tree,
};
use leftoff_worktree::{
    Algorithm, LARGE, Memory, Observed, Scan, Stamp, Tree, read_small, relative, under,
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::content::Store;
use crate::disk::{FileTime, changed_at};
use crate::files::{remove_folder, seal, unseal};
use crate::pin::{Pins, index_in, unused_copies};
use crate::saved::{Change, Folder, Held, Side};
use crate::{Result, Runs};

/// Files are read, packed and compared in batches of about this many bytes.
const BATCH: u64 = 8 << 20;
/// How often a large file that changes while it is stored is tried again.
const ATTEMPTS: usize = 3;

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
pub(crate) fn within<'a>(root: &[u8], path: &'a [u8]) -> Option<&'a BStr> {
    let rest = if root.is_empty() { path } else { path.strip_prefix(root)?.strip_prefix(b"/")? };
    Some(rest.as_bstr())
}

/// Splits work so that no part holds more than a batch of small files in memory.
pub(crate) fn batches<T>(mut items: &mut [T], size: impl Fn(&T) -> u64) -> Vec<&mut [T]> {
    let mut batches = Vec::new();
    while !items.is_empty() {
        let mut total = 0;
        let fitting = items.iter().take_while(|item| {
            total += size(item).min(2 * LARGE);
            total <= BATCH
        });
        let (count, batch);
        count = fitting.count();
        (batch, items) = items.split_at_mut(count);
        batches.push(batch);
    }
    batches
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

    /// Completes `self`, and saves it in the run's folder `open`.
    pub(crate) fn capture(
        mut self,
        runs: &Runs,
        open: &Path,
        store: &Store,
        cancel: &Cancel,
    ) -> io::Result<Self> {
        let (mut roots, mut dirty) = (vec![BString::default()], BTreeMap::new());
        while let Some(root) = roots.pop() {
            let pins = Pins {
                folder: open.join(self.trees.len().to_string()),
                copies: &runs.copies(),
                cancel,
            };
            let Surveyed { tree, scan, differences, verified } = survey(runs, root, &pins)?;
            let key = |path: &[u8]| Key(join(&tree.root, path));
            roots.extend(scan.repos.iter().map(|path| key(path).0));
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
            self.roots.push((Key(tree.root.clone()), tree.objects.kind()));
            self.trees.push(tree);
        }
        for (path, _) in unused_copies(&runs.copies())? {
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
                    Err(error) => match error.kind() {
                        io::ErrorKind::StorageFull | io::ErrorKind::TimedOut => Err(error),
                        _ => Ok((Side::Unknown, None)),
                    },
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

    /// The entry for a path in the innermost index that has one.
    pub(crate) fn indexed<'a>(&'a self, path: &'a [u8]) -> Option<(&'a Pinned, IndexEntry<'a>)> {
        self.trees.iter().rev().find_map(|tree| {
            Some((tree, tree.index.stages(within(&tree.root, path)?).find(IndexEntry::is_staged)?))
        })
    }
}

/// Reads a file that the store may lack. A large one is stored, and a small one's bytes are given
/// for [`keep`]. If the file has changed since it was `seen`, the result is what it holds now.
pub(crate) fn take_in(
    path: &Path,
    seen: &Observed,
    store: &Store,
    cancel: &Cancel,
) -> io::Result<(Held, Option<Vec<u8>>)> {
    let (mut seen, mut attempts) = (*seen, 0);
    loop {
        let (version, size) = (seen.version, seen.stamp.size);
        if let Some(spans) = store.find(version.digest) {
            return Ok((Held { version, size, spans: Some(spans) }, None));
        }
        let error = match version.digest {
            Digest::Blake3(hash) if size > LARGE => {
                let blob = Blob::in_file(path.to_owned(), BlobInfo { size, hash });
                match store.put_large(version.digest, &blob) {
                    Ok(spans) => return Ok((Held { version, size, spans: Some(spans) }, None)),
                    Err(error) => error,
                }
            }
            digest => match read_small(path, version.kind, cancel)? {
                (stamp, Some(bytes)) => {
                    let is_same = seen.is_settled && stamp == seen.stamp;
                    let digest =
                        if is_same { digest } else { Algorithm::of(digest).digest(&bytes)? };
                    let version = Version::new(version.kind, stamp.permissions(), digest);
                    return Ok((Held { version, size: stamp.size, spans: None }, Some(bytes)));
                }
                (_, None) => io::ErrorKind::InvalidData.into(),
            },
        };
        attempts += 1;
        if error.kind() != io::ErrorKind::InvalidData || attempts == ATTEMPTS {
            return Err(error);
        }
        let stamp = Stamp::of(path)?.ok_or(io::ErrorKind::NotFound)?;
        seen = Observed::new(path, stamp, Algorithm::Blake3, &Memory::default(), cancel)?;
    }
}

/// Packs the small contents that are not stored yet, and notes in each side where its content is.
pub(crate) fn keep<'a>(
    store: &Store,
    sides: impl Iterator<Item = (&'a mut Side, Option<&'a [u8]>)>,
) -> io::Result<()> {
    let new = sides.filter_map(|pair| match pair {
        (Side::File(held), Some(bytes)) if held.spans.is_none() => Some((held, bytes)),
        _ => None,
    });
    let new: Vec<_> = new.collect();
    store.put_small(&Vec::from_iter(
        new.iter().map(|(held, bytes)| (held.version.digest, *bytes)),
    ))?;
    new.into_iter().for_each(|(held, _)| held.spans = store.find(held.version.digest));
    Ok(())
}

struct Surveyed {
    tree: Pinned,
    scan: Scan,
    differences: leftoff_worktree::Differences,
    verified: Vec<BString>,
}

fn survey(runs: &Runs, root: BString, pins: &Pins<'_>) -> io::Result<Surveyed> {
    let (path, cancel) = (under(&runs.workspace, &root), pins.cancel);
    let open = || -> io::Result<_> {
        let repo = Repo::open(&path, cancel)?;
        Ok((pins.index(&repo)?, repo))
    };
    let (opened, memory) =
        rayon::join(|| is_work_tree(&path).then(open).transpose(), || runs.memory(&path));
    cancel.check()?;
    let opened = opened.unwrap_or_else(|error| {
        tracing::warn!(
            "recording {path:?} as a plain folder, as git's files are unusable: {error}"
        );
        None
    });
    let (index, repo) = opened.unzip();
    if repo.is_none() {
        remove_folder(&pins.folder)?;
        create_private_folder(&pins.folder)?;
    }
    let kind = repo.as_ref().map(Repo::hash_kind).unwrap_or_default();
    let index = index.unwrap_or_else(|| Index::empty(kind));
    let ignores = repo.as_ref().map_or_else(IgnoreRules::global, Repo::ignore_rules);
    let tree = Tree {
        root: &path,
        index: &index,
        ignores: &ignores,
        excluded: &runs.excluded,
        memory: &memory,
        cancel,
    };
    let pin = || -> io::Result<Vec<_>> {
        repo.iter().try_for_each(|repo| pins.objects(repo, &index))?;
        Ok(index.attribute_files().collect())
    };
    let (attributes, scan) = rayon::join(pin, || tree.scan());
    let (attributes, mut scan) = (attributes?, scan?);

    let suspects = scan.files.iter().map(|(path, _)| path.as_bstr());
    let attributes = attributes.into_iter().chain(suspects.filter(|path| is_attributes_file(path)));
    let conversions = repo.as_ref().map(|repo| repo.conversions(&index, attributes)).transpose()?;
    let resized = scan.files.iter().filter(|(path, stamp)| {
        index.stages(path.as_ref()).any(|indexed| indexed.stat.size != stamp.size as u32)
    });
    let mut verified: Vec<_> = resized.map(|(path, _)| path.clone()).collect();
    let objects = Objects::at(&pins.folder, kind)?;
    let differences = tree.differences(&mut scan, &objects, conversions.flatten().as_ref())?;
    verified.retain(|path| !differences.contains_key(path));
    memory.save();
    let tree = Pinned { root, index, pins: pins.folder.clone(), objects };
    Ok(Surveyed { tree, scan, differences, verified })
}

impl Runs {
    pub(crate) fn memory(&self, root: &Path) -> Memory {
        Memory::load(&self.cache, root).asking_watcher(self.asks_watcher)
    }

    /// The relative paths that a scan left out for this reason.
    pub(crate) fn omitted(&self, scan: &Scan, reason: Reason) -> impl Iterator<Item = BString> {
        let omissions = scan.omissions.iter().filter(move |omission| omission.reason == reason);
        omissions.filter_map(|omission| Some(relative(&self.workspace, &omission.path)?.to_owned()))
    }
}
