//! Finding which paths differ from a baseline. Scans only name candidates. Each is then compared
//! with what the baseline has for it, so it does not matter which repository a path is in by now,
//! or whether it is ignored by now.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;

use bstr::BString;
use leftoff_core::{Cancel, Reason};
use leftoff_git::{HashKind, Id, IgnoreRules, Index, Repo};
use leftoff_worktree::{Algorithm, LARGE, Memory, Observed, Scan, Stamp, Tree, is_within, under};
use rayon::prelude::*;

use crate::Runs;
use crate::baseline::{Baseline, Key, Pinned, join};
use crate::disk::{Disk, at_and_above, folders_of};
use crate::files::optional;
use crate::saved::{Change, Folder, Held, Side};

pub(crate) struct Compared {
    /// Sorted by path. Content is not stored yet.
    pub(crate) changes: Vec<Found>,
    pub(crate) folders: Vec<Folder>,
    pub(crate) new_folders: Vec<BString>,
    pub(crate) unreadable: Vec<BString>,
}

pub(crate) struct Found {
    pub(crate) change: Change,
    /// The file that is the change's `after`.
    pub(crate) seen: Option<Observed>,
}

enum Scanned {
    Whole(Box<(Scan, Memory)>),
    Gone,
    Unreadable,
}

struct Comparison<'a> {
    runs: &'a Runs,
    baseline: &'a Baseline,
    cancel: &'a Cancel,
    disk: Disk<'a>,
    /// By the root of each tree.
    scanned: HashMap<BString, (HashKind, Memory)>,
    /// With a stamp if a scan saw a file there.
    candidates: BTreeMap<BString, Option<Stamp>>,
    /// Those that are empty or have an unusual mode.
    folders: BTreeSet<BString>,
    unreadable: BTreeSet<BString>,
}

pub(crate) fn compare(runs: &Runs, baseline: &Baseline, cancel: &Cancel) -> io::Result<Compared> {
    let known = baseline.dirty.keys().map(|Key(path)| path);
    let known = known.chain(baseline.earlier.iter().map(|change| &change.path));
    let mut comparison = Comparison {
        runs,
        baseline,
        cancel,
        disk: Disk::new(&runs.workspace),
        scanned: HashMap::new(),
        folders: BTreeSet::new(),
        candidates: known.map(|path| (path.clone(), None)).collect(),
        unreadable: baseline.unreadable.iter().map(|Key(path)| path.clone()).collect(),
    };
    let pinned: HashMap<_, _> = baseline.trees.iter().map(|tree| (&tree.root, tree)).collect();
    let mut known: BTreeSet<_> = baseline.trees.iter().map(|tree| tree.root.clone()).collect();
    let mut roots = Vec::from_iter(known.clone());
    while !roots.is_empty() {
        let scans = std::mem::take(&mut roots).into_par_iter().map(|root| {
            let pinned = pinned.get(&root).copied();
            Ok((comparison.scan(&root, pinned)?, root, pinned))
        });
        for (scanned, root, pinned) in scans.collect::<io::Result<Vec<_>>>()? {
            let repos = comparison.add(root, pinned, scanned).into_iter();
            roots.extend(repos.filter(|repo| known.insert(repo.clone())));
        }
    }

    let candidates = Vec::from_iter(std::mem::take(&mut comparison.candidates));
    let results: Vec<_> = (candidates.into_par_iter())
        .map(|(path, stamp)| (comparison.compare(&path, stamp), path))
        .collect();
    cancel.check()?;
    comparison.scanned.par_iter().for_each(|(_, (_, memory))| memory.save());
    let mut changes = Vec::new();
    for (result, path) in results {
        match result {
            Ok(found) => changes.extend(found),
            Err(_) => _ = comparison.unreadable.insert(path),
        }
    }

    baseline.folders.iter().for_each(|folder| _ = comparison.folders.remove(&folder.path));
    let is_new = |path: &BString| comparison.disk.birth(path) >= Some(baseline.began);
    let new_folders: Vec<_> = comparison.folders.into_iter().filter(is_new).collect();
    let paths = changes.iter().map(|found| &found.change.path).chain(&new_folders);
    let touched: HashSet<_> = paths.flat_map(|path| folders_of(path)).collect();
    let folders = baseline.folders.iter().filter_map(|folder| {
        let is_gone = !comparison.disk.is_folder(&folder.path).unwrap_or(true);
        (is_gone || touched.contains(&folder.path[..]))
            .then(|| Folder { is_gone, ..folder.clone() })
    });
    let folders = folders.collect();
    Ok(Compared {
        changes,
        folders,
        new_folders,
        unreadable: comparison.unreadable.into_iter().collect(),
    })
}

impl Comparison<'_> {
    fn scan(&self, root: &[u8], pinned: Option<&Pinned>) -> io::Result<Scanned> {
        if !root.is_empty() && !self.disk.is_folder(root).unwrap_or(true) {
            return Ok(Scanned::Gone);
        }
        let (path, empty) = (under(&self.runs.workspace, root), Index::empty(HashKind::default()));
        let index = pinned.map_or(&empty, |tree| &tree.index);
        let rules = || {
            Repo::open(&path, self.cancel)
                .map_or_else(|_| IgnoreRules::global(), |repo| repo.ignore_rules())
        };
        let (ignores, memory) = rayon::join(rules, || self.runs.memory(&path));
        let (excluded, cancel) = (&self.runs.excluded, self.cancel);
        let tree = Tree {
            root: &path,
            index,
            ignores: &ignores,
            excluded,
            memory: &memory,
            trail: None,
            cancel,
        };
        match tree.scan().inspect(|scan| (self.runs.on_scan)(&tree, scan)) {
            Err(_) if !root.is_empty() && cancel.check().is_ok() => Ok(Scanned::Unreadable),
            scan => Ok(Scanned::Whole(Box::new((scan?, memory)))),
        }
    }

    /// Adds one tree's candidates, and gives the repositories in it.
    fn add(&mut self, root: BString, pinned: Option<&Pinned>, scanned: Scanned) -> Vec<BString> {
        let (scan, memory) = match scanned {
            Scanned::Whole(whole) => *whole,
            Scanned::Gone => {
                for indexed in pinned.iter().flat_map(|tree| tree.index.entries()) {
                    self.candidates.entry(join(&root, indexed.path)).or_default();
                }
                return Vec::new();
            }
            Scanned::Unreadable => {
                self.unreadable.insert(root);
                return Vec::new();
            }
        };
        let absent = scan.absent.iter().map(|path| join(&root, path));
        for gone in absent.chain(self.runs.omitted(&scan, Reason::Special)) {
            self.candidates.entry(gone).or_default();
        }
        let files = scan.files.iter().map(|(path, stamp)| (join(&root, path), Some(*stamp)));
        self.candidates.extend(files);
        self.folders.extend(scan.folders.iter().map(|(path, _)| join(&root, path)));
        self.unreadable.extend(self.runs.omitted(&scan, Reason::Unreadable));
        let repos = scan.repos.iter().map(|repo| join(&root, repo)).collect();
        let kind = pinned.map(|tree| tree.objects.kind()).unwrap_or_default();
        self.scanned.insert(root, (kind, memory));
        repos
    }

    fn compare(&self, path: &BString, stamp: Option<Stamp>) -> io::Result<Option<Found>> {
        self.cancel.check()?;
        let absolute = under(&self.runs.workspace, path);
        if self.runs.excluded.iter().any(|excluded| is_within(&absolute, excluded))
            || at_and_above(path).any(|path| self.unreadable.contains(path))
        {
            return Ok(None);
        }
        let stamp = stamp.map_or_else(|| self.disk.file(path), |stamp| Ok(Some(stamp)))?;
        let earlier = self.baseline.earlier.binary_search_by(|change| change.path.cmp(path));
        let earlier = earlier.ok().map(|at| &self.baseline.earlier[at]);
        let resumed = self.before(path, stamp.is_some());
        let Some(before) = earlier.map(|change| change.before.clone()).or(resumed.clone()) else {
            return Ok(None);
        };
        let seen = stamp.map(|stamp| self.observe(path, stamp, &before));
        let seen = optional(seen.transpose())?.flatten();
        let after = Side::seen(seen);
        // A clean file's exact mode is not known, only that it was a usual one.
        let is_chmodded = before.version().is_some_and(|version| version.loose_mode)
            && seen.is_some_and(|seen| !seen.stamp.has_usual_mode());
        if before.agrees_with(&after) && !is_chmodded {
            return Ok(None);
        }
        let mixed = earlier.is_some_and(|earlier| {
            earlier.mixed || resumed.is_some_and(|resumed| !resumed.agrees_with(&earlier.after))
        });
        Ok(Some(Found {
            change: Change { mixed, ..Change::new(path.clone(), before, after) },
            seen,
        }))
    }

    /// `None` if the path was out of sight, and nothing says that it has changed.
    fn before(&self, path: &[u8], exists: bool) -> Option<Side> {
        let baseline = self.baseline;
        let is_since = |time: Option<_>| time.is_some_and(|time| time > baseline.began);
        let is_touched = || !exists || is_since(self.disk.last_change(path));
        match baseline.dirty.get(path) {
            Some(Side::Unknown) => return is_touched().then_some(Side::Unknown),
            Some(side) => return Some(side.clone()),
            None => {}
        }
        if let Some((_, indexed)) = baseline.indexed(path) {
            let size = indexed.stat.size.into();
            let held = indexed.entry.version().map(|version| Held { version, size, spans: None });
            return Some(held.map_or(Side::Absent, Side::File));
        }
        match at_and_above(path).position(|path| baseline.ignored.contains(path)) {
            None => Some(Side::Absent),
            Some(_) if !exists || !is_touched() => None,
            Some(1..) if is_since(self.disk.birth(path)) => Some(Side::Unseen),
            Some(_) => Some(Side::Unknown),
        }
    }

    /// Hashes a file so that it can be compared with `before`.
    fn observe(&self, path: &[u8], stamp: Stamp, before: &Side) -> io::Result<Observed> {
        let innermost = folders_of(path).chain([&b""[..]]).find_map(|root| self.scanned.get(root));
        let (kind, memory) = innermost.ok_or(io::ErrorKind::NotFound)?;
        let absolute = under(&self.runs.workspace, path);
        let hash = |algorithm| Observed::new(&absolute, stamp, algorithm, memory, self.cancel);
        let usual = if stamp.size > LARGE { Algorithm::Blake3 } else { Algorithm::Git(*kind) };
        let Some(held) = before.held() else { return hash(usual) };
        let digest = held.version.digest;
        let blob_size = || {
            let (tree, _) = self.baseline.indexed(path)?;
            Some(tree.objects.header(Id::from_digest(digest)?)?.1)
        };
        if Algorithm::of(digest) != usual
            && (held.size == stamp.size || blob_size() == Some(stamp.size))
        {
            let comparable = hash(Algorithm::of(digest))?;
            if comparable.version.digest == digest {
                return Ok(comparable);
            }
        }
        hash(usual)
    }
}
