//! Finding where a work tree differs from an index.

mod aliases;
mod anchor;
mod differences;
mod ignores;
mod listing;
mod tracked;
mod walk;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use bstr::BString;
use leftoff_core::{Cancel, CaptureContext, Omission};
use leftoff_git::{IgnoreRules, Index};
use rayon::prelude::*;

pub use aliases::Folding;
pub use differences::Differences;
pub(crate) use walk::DEEPEST;

use crate::watch::{Advice, Client, Suspects};
use crate::{Memory, Stamp, Trail, WORTH_WATCHING, relative};

/// A work tree or plain folder, and what to compare it with.
#[derive(Clone, Copy)]
pub struct Tree<'a> {
    /// Absolute.
    pub root: &'a Path,
    /// What is expected there. It is empty for a plain folder.
    pub index: &'a Index,
    /// The rules besides each folder's `.gitignore`.
    pub ignores: &'a IgnoreRules,
    /// Which spellings of a name are one.
    pub folding: Folding,
    /// Absolute paths that are passed over, tracked or not.
    pub excluded: &'a [PathBuf],
    /// What earlier scans learned.
    pub memory: &'a Memory,
    /// The capture that it is part of, if that is to keep track of what moves.
    pub trail: Option<&'a Trail>,
    /// Stops the scan.
    pub cancel: &'a Cancel,
}

/// What `lstat` alone tells. Paths are relative to the root, and each list is sorted.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Scan {
    /// Files and links that are untracked and not ignored, or not provably as the index has them.
    pub files: Vec<(BString, Stamp)>,
    /// The untracked files and links, if they were only [named](Tree::list).
    pub named: Vec<BString>,
    /// Paths in the index with no file or link on disk.
    pub absent: Vec<BString>,
    /// Paths in the index that this disk cannot hold, as it refuses the name or takes it for
    /// another path in the index. Whatever else is said of them, nobody changed them.
    pub shadowed: Vec<BString>,
    /// Folders that are empty or have an unusual mode.
    pub folders: Vec<(BString, Stamp)>,
    /// The roots of other repositories. Their untracked files are theirs to scan.
    pub repos: Vec<BString>,
    /// The ignored files and outermost ignored folders that were passed over, except repositories.
    pub ignored: Vec<BString>,
    /// What could not be looked at. Nothing at or under these counts as absent.
    pub omissions: Vec<Omission>,
    /// Whether a watcher spared it from looking at everything.
    pub was_advised: bool,
    /// Unchanged files with hard links, which a watcher cannot vouch for.
    linked: Vec<BString>,
    /// Folders in the index that are one on disk: the other spelling, and the disk's.
    twin_folders: Vec<(BString, BString)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Untracked {
    Stamped,
    Named,
}

/// [Lists](Tree::list) a folder as if no repository had it.
pub fn list_plain(root: &Path, context: &CaptureContext) -> io::Result<Scan> {
    let (memory, trail) = (Memory::load(&context.cache, root), Trail::of(context));
    let tree = Tree {
        root,
        index: &Index::empty(Default::default()),
        ignores: &IgnoreRules::global(),
        folding: Folding::default(),
        excluded: &context.excluded,
        memory: &memory,
        trail: Some(&trail),
        cancel: &context.cancel,
    };
    tree.list().inspect(|_| memory.save())
}

impl Scan {
    /// The files and links that a listing against an empty index found.
    pub fn untracked(&self) -> impl Iterator<Item = &BString> {
        self.named.iter().chain(self.files.iter().map(|(path, _)| path))
    }
    /// Every path that was not simply as the index has it.
    fn findings<'a>(&'a self, root: &'a Path) -> impl Iterator<Item = &'a [u8]> {
        let stamped = self.files.iter().chain(&self.folders).map(|(path, _)| path);
        let named = [&self.named, &self.absent, &self.repos, &self.ignored, &self.linked]
            .into_iter()
            .flatten();
        let omitted = self.omissions.iter().filter_map(|omission| relative(root, &omission.path));
        stamped.chain(named).map(|path| &path[..]).chain(omitted.map(|path| &**path))
    }

    fn merge(mut self, mut other: Self) -> Self {
        // The order does not matter yet, and a long list is not to be copied at every level.
        if self.files.len() + self.named.len() < other.files.len() + other.named.len() {
            std::mem::swap(&mut self, &mut other);
        }
        self.files.append(&mut other.files);
        self.named.append(&mut other.named);
        self.absent.append(&mut other.absent);
        self.folders.append(&mut other.folders);
        self.repos.append(&mut other.repos);
        self.ignored.append(&mut other.ignored);
        self.linked.append(&mut other.linked);
        self.shadowed.append(&mut other.shadowed);
        self.twin_folders.append(&mut other.twin_folders);
        self.omissions.append(&mut other.omissions);
        self
    }
}

impl Tree<'_> {
    /// Walks the tree on all cores. It fails only if the root cannot be read, or when cancelled.
    ///
    /// No flag in the index stops a path from being looked at. An ignored folder is entered only
    /// for its tracked files.
    pub fn scan(&self) -> io::Result<Scan> {
        self.scan_with(Untracked::Stamped)
    }

    /// The same, except that untracked files are only named, for a caller that looks at them anyway.
    /// One that its folder's listing took for something else is still among [`Scan::files`].
    pub fn list(&self) -> io::Result<Scan> {
        self.scan_with(Untracked::Named)
    }

    fn scan_with(&self, untracked: Untracked) -> io::Result<Scan> {
        let watcher = self.watcher();
        let walk = |advice: &Advice| {
            let suspects = if let Advice::Only(suspects) = advice { Some(suspects) } else { None };
            let scan = walk::walk(self, suspects, untracked)?;
            io::Result::Ok(Scan { was_advised: suspects.is_some(), ..scan })
        };
        let ask = if self.memory.asks_watcher { Client::advice } else { Client::renew };
        let mut advice = watcher.as_ref().map_or(Advice::Scan, ask);
        let mut scan = walk(&advice)?;
        if let (Some(watcher), Advice::Only(suspects)) = (&watcher, &advice)
            && self.has_unheard_link(&scan, suspects)
        {
            advice = watcher.begin();
            scan = walk(&advice)?;
        }
        self.cancel.check()?;
        if let (Some(watcher), Advice::ScanAndReport(number)) = (watcher, advice) {
            watcher.report(number, scan.findings(self.root));
        }
        scan.linked.clear();
        scan.merge_twin_folders(self.index);
        scan.shadowed.sort_unstable();
        self.memory.keeps_all.fetch_or(scan.was_advised, Relaxed);
        scan.files.par_sort_unstable_by(|a, b| a.0.cmp(&b.0));
        scan.files.dedup_by(|a, b| a.0 == b.0);
        scan.named.par_sort_unstable();
        scan.folders.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        scan.absent.sort_unstable();
        scan.absent.dedup();
        scan.repos.sort_unstable();
        scan.ignored.sort_unstable();
        scan.omissions.sort_unstable();
        self.trail.inspect(|trail| trail.scanned(self, &scan, untracked == Untracked::Named));
        Ok(scan)
    }

    /// Whether a file that was found may be a new name of one that the watcher vouches for.
    fn has_unheard_link(&self, scan: &Scan, suspects: &Suspects) -> bool {
        let linked = scan.files.iter().filter(|(_, stamp)| stamp.has_other_names);
        let inodes: HashSet<_> = linked.map(|(_, stamp)| stamp.index_stat().ino).collect();
        !inodes.is_empty()
            && (self.index.entries()).any(|indexed| {
                inodes.contains(&indexed.stat.ino) && !suspects.include(indexed.path)
            })
    }

    fn watcher(&self) -> Option<Client<'_>> {
        // An event names a file as its writer spelled it.
        let may_ask = self.index.len() >= WORTH_WATCHING && !self.folding.case;
        let cache = self.memory.watchers_cache().filter(|_| may_ask)?;
        let excluded = self.excluded.iter().filter_map(|path| relative(self.root, path));
        Client::new(cache, self.root, self.index, excluded.map(|path| path.to_vec()).collect())
    }
}
