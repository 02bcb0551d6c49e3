//! The parallel walk, which merges each folder with what the index has under it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::SystemTime;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{FileKind, Omission, Reason};
use leftoff_git::{Mode, is_dot_git, is_work_tree};
use rayon::prelude::*;
use rustix::fs::OFlags;

use super::anchor::Anchor;
use super::ignores::Ignores;
use super::listing::{Listing, Name};
use super::tracked::Tracked;
use super::{Scan, Tree, Untracked};
use crate::restore::is_staged_name;
use crate::spelling::{Names, decomposed, refuses};
use crate::watch::Suspects;
use crate::{Memory, Stamp, relative, under};

/// Fewer files than this are not worth another thread.
const FILES_PER_JOB: usize = 256;
/// With fewer tracked files under it, opening a folder costs more than naming it in each lookup.
const WORTH_OPENING: usize = 12;
/// The stack and the open folders grow with the depth.
pub(crate) const DEEPEST: usize = 200;
const OPEN_FOLDER: OFlags = NOT_TO_READ.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);
/// Most folders are never listed, and Linux opens one faster if it knows that.
#[cfg(target_os = "linux")]
const NOT_TO_READ: OFlags = OFlags::PATH;
#[cfg(not(target_os = "linux"))]
const NOT_TO_READ: OFlags = OFlags::RDONLY;

struct Walk<'a> {
    tree: &'a Tree<'a>,
    excluded: Vec<&'a BStr>,
    began: SystemTime,
    index_written: (i64, u32),
    suspects: Option<&'a Suspects>,
    untracked: Untracked,
}

/// A folder to visit, and the index entries under it.
struct Subfolder {
    path: BString,
    stamp: Stamp,
    tracked: Range<usize>,
    /// A watcher vouches for its tracked paths, other than the suspects.
    is_vouched: bool,
}

/// What was found among one folder's children.
#[derive(Default)]
struct Found {
    scan: Scan,
    subfolders: Vec<Subfolder>,
    /// How many of the tracked names exist, as anything.
    present: usize,
}

impl Found {
    fn merge(mut self, mut other: Self) -> Self {
        self.subfolders.append(&mut other.subfolders);
        Self {
            scan: self.scan.merge(other.scan),
            subfolders: self.subfolders,
            present: self.present + other.present,
        }
    }
}

pub(super) fn walk(
    tree: &Tree<'_>,
    suspects: Option<&Suspects>,
    untracked: Untracked,
) -> io::Result<Scan> {
    let excluded = tree.excluded.iter().filter_map(|path| relative(tree.root, path)).collect();
    let walk = Walk {
        tree,
        excluded,
        began: SystemTime::now(),
        index_written: tree.index.written_at(),
        suspects,
        untracked,
    };
    let root = rustix::fs::open(tree.root, OPEN_FOLDER, rustix::fs::Mode::empty())?;
    let stamp = rustix::fs::fstat(&root)?.into();
    walk.visit(
        Anchor { folder: root.as_fd(), skipped: 0 },
        &Subfolder {
            path: BString::default(),
            stamp,
            tracked: 0..tree.index.len(),
            is_vouched: suspects.is_some(),
        },
        None,
    )
}

impl Walk<'_> {
    fn visit(
        &self,
        anchor: Anchor<'_>,
        folder: &Subfolder,
        parent: Option<&Ignores<'_>>,
    ) -> io::Result<Scan> {
        self.tree.cancel.check()?;
        self.tree.trail.inspect(|trail| trail.passed(&folder.stamp));
        let is_root = parent.is_none();
        let prefix = if is_root { Vec::new() } else { [&folder.path[..], b"/"].concat() };
        let ignores = Ignores::new(self.tree.ignores, parent, anchor, &prefix);

        let suspects = self.suspects.filter(|_| folder.is_vouched).map(|it| it.names_in(&prefix));
        let look_at = |children: &[Tracked<'_>]| {
            let is_due = |child: &&Tracked<'_>| {
                suspects.as_ref().is_none_or(|names| names.contains(child.name))
            };
            let due: Vec<_> = children.iter().filter(is_due).collect();
            let mut found = Found { present: children.len() - due.len(), ..Found::default() };
            let stamps = anchor.stamps(&Vec::from_iter(due.iter().map(|child| child.path)));
            for (child, stamp) in due.into_iter().zip(stamps) {
                self.look_at_tracked(folder, child, stamp, &ignores, &mut found);
            }
            found
        };
        // Every untracked name is a suspect. So if those are all tracked and there, no other
        // name needs a thought.
        let only_tracked = |names: &BTreeSet<&[u8]>| {
            let named = |name| Tracked::named(self.tree.index, &prefix, name, &folder.tracked);
            let children = names.iter().copied().map(named).collect::<Option<Vec<_>>>()?;
            Some(in_parallel(&children, look_at)).filter(|found| found.present == children.len())
        };
        let is_usual = is_root || folder.stamp.has_usual_mode();
        let found = match suspects.as_ref().filter(|_| is_usual).and_then(only_tracked) {
            Some(found) => found,
            None => self.look_at_all(anchor, folder, &prefix, &ignores, look_at)?,
        };
        if found.subfolders.is_empty() {
            return Ok(found.scan);
        }
        let below =
            found.subfolders.par_iter().map(|subfolder| self.descend(anchor, subfolder, &ignores));
        Ok(found.scan.merge(below.reduce(Scan::default, Scan::merge)))
    }

    /// Accounts for each of a folder's names, in the index or on the disk.
    fn look_at_all(
        &self,
        anchor: Anchor<'_>,
        folder: &Subfolder,
        prefix: &[u8],
        ignores: &Ignores<'_>,
        look_at: impl Fn(&[Tracked<'_>]) -> Found + Copy + Send + Sync,
    ) -> io::Result<Found> {
        let is_root = prefix.is_empty();
        let mut tracked = Tracked::all(self.tree.index, prefix, folder.tracked.clone());
        let mut found = in_parallel(&tracked, look_at);
        let mut listing = self.listing(anchor, prefix, folder, &tracked, found.present)?;
        if !listing.adds_up(found.present) {
            let aliases = self.take_aliases(anchor, prefix, &mut tracked, &mut listing)?;
            if let Some(aliases) = aliases {
                found = in_parallel(&tracked, look_at).merge(aliases);
            }
            if !listing.adds_up(found.present) {
                self.stir();
            }
        }

        let has_dot_git = !is_root && listing.untracked.iter().any(|(name, _)| name == b".git");
        let has_repo = has_dot_git && self.is_repo(&folder.path);
        if has_dot_git && !has_repo {
            // A repository that has just moved must not pass for a plain folder.
            under(self.tree.root, &folder.path).join(".git").symlink_metadata()?;
        }
        if has_repo {
            found.scan.repos.push(folder.path.clone());
            // A folder in the index stays this repository's too, but only for its tracked files.
            found.subfolders.retain(|subfolder| !subfolder.tracked.is_empty());
        } else {
            let untracked = listing
                .untracked
                .iter()
                .filter(|(name, _)| !is_root || name != b".git")
                .collect::<Vec<_>>();
            let look = |names: &[_]| self.look_at_untracked(anchor, prefix, names, ignores);
            if !untracked.is_empty() {
                found = found.merge(in_parallel(&untracked, look));
            }
        }
        if !is_root && !has_repo && (listing.total == 0 || !folder.stamp.has_usual_mode()) {
            found.scan.folders.push((folder.path.clone(), folder.stamp));
        }
        Ok(found)
    }

    /// Where more names were found than the folder lists, the disk may have taken one spelling for
    /// another. This takes those out of `tracked`, and says what becomes of them, if there are any.
    fn take_aliases(
        &self,
        anchor: Anchor<'_>,
        prefix: &[u8],
        tracked: &mut Vec<Tracked<'_>>,
        listing: &mut Listing,
    ) -> io::Result<Option<Found>> {
        let all = Listing::read(anchor, prefix, &HashSet::new())?.0.untracked;
        let names = Names::new(all.into_iter().map(|(name, _)| name).collect());
        let is_folder: HashMap<_, _> = tracked.iter().map(|it| (it.name, it.is_folder)).collect();
        let (mut found, mut has_aliases) = (Found::default(), false);
        tracked.retain(|child| {
            let exists = || matches!(anchor.stamps(&[child.path])[..], [Ok(Some(_))]);
            let Some(real) = names.other(child.name).filter(|_| exists()) else { return true };
            has_aliases = true;
            match is_folder.get(real) {
                Some(true) if child.is_folder => {
                    found
                        .scan
                        .twin_folders
                        .push((child.path.into(), [prefix, real].concat().into()));
                    listing.total += 1;
                    return true;
                }
                Some(_) => found.scan.shadowed.extend(self.paths_of(child.entries.clone())),
                None if self.tree.folding.forms && decomposed(real) == decomposed(child.name) => {
                    listing.untracked.retain(|(name, _)| name != real);
                    return true;
                }
                None => self.mark_absent(child.entries.clone(), &mut found.scan),
            }
            false
        });
        Ok(has_aliases.then_some(found))
    }

    fn descend(&self, anchor: Anchor<'_>, folder: &Subfolder, ignores: &Ignores<'_>) -> Scan {
        let visit = || {
            if folder.path.find_iter("/").count() >= DEEPEST {
                return Err(io::Error::other(format!("it is more than {DEEPEST} folders deep")));
            }
            if (1..WORTH_OPENING).contains(&folder.tracked.len()) {
                return self.visit(anchor, folder, Some(ignores));
            }
            let opened = anchor.open(&folder.path, OPEN_FOLDER)?;
            let anchor = Anchor { folder: opened.as_fd(), skipped: folder.path.len() + 1 };
            self.visit(anchor, folder, Some(ignores))
        };
        visit().unwrap_or_else(|error| {
            let mut scan = Scan::default();
            match error.kind() {
                io::ErrorKind::NotFound => {
                    self.stir();
                    self.mark_absent(folder.tracked.clone(), &mut scan);
                }
                _ => scan
                    .omissions
                    .push(Omission::unreadable(under(self.tree.root, &folder.path), error)),
            }
            scan
        })
    }

    fn look_at_tracked(
        &self,
        folder: &Subfolder,
        child: &Tracked<'_>,
        stamp: io::Result<Option<Stamp>>,
        ignores: &Ignores<'_>,
        found: &mut Found,
    ) {
        let indexed = self.tree.index.entry(child.entries.start);
        let path = child.path.as_bstr();
        let stamp = match stamp {
            Ok(Some(stamp)) => stamp,
            Ok(None) | Err(_) if refuses(self.tree.root, child.name) => {
                return found.scan.shadowed.extend(self.paths_of(child.entries.clone()));
            }
            Ok(None) => return self.mark_absent(child.entries.clone(), &mut found.scan),
            Err(error) => {
                return found
                    .scan
                    .omissions
                    .push(Omission::unreadable(under(self.tree.root, path), error));
            }
        };
        found.present += 1;
        if self.excluded.contains(&path) {
            return;
        } else if !child.is_folder
            && stamp.is_as_indexed(&indexed, self.index_written)
            && stamp.has_usual_mode()
        {
            return found.scan.linked.extend(stamp.has_other_names.then(|| path.to_owned()));
        }
        let is_folder = stamp.kind() == Some(FileKind::Folder);
        if is_folder && child.is_folder {
            return found.subfolders.push(Subfolder {
                path: path.into(),
                stamp,
                tracked: child.entries.clone(),
                is_vouched: folder.is_vouched
                    && self.suspects.is_some_and(|suspects| !suspects.include(path)),
            });
        }
        if is_folder || child.is_folder {
            // A submodule, or one kind in place of the other.
            self.mark_absent(child.entries.clone(), &mut found.scan);
            let is_tracked_as_it_is = match is_folder {
                true => self.tree.index.has_folder(path),
                false => self.tree.index.stages(path).next().is_some(),
            };
            if is_tracked_as_it_is {
                // A conflict put both kinds in the index. The name is counted and seen as the other.
                found.present -= 1;
            } else if indexed.entry.mode == Mode::Gitlink && is_folder
                || !self.is_passed_over(path, is_folder, ignores, &mut found.scan)
            {
                self.add(path.into(), stamp, found);
            }
        } else {
            self.add(path.into(), stamp, found);
        }
    }

    fn look_at_untracked(
        &self,
        anchor: Anchor<'_>,
        prefix: &[u8],
        names: &[&Name],
        ignores: &Ignores<'_>,
    ) -> Found {
        let (mut found, mut due) = (Found::default(), Vec::new());
        let absolute = |path: &[u8]| under(self.tree.root, path);
        for (name, kind) in names {
            let is_folder = *kind == Some(FileKind::Folder);
            let path = BString::from([prefix, name].concat());
            if self.excluded.contains(&path.as_bstr())
                || is_staged_name(name)
                || self.is_passed_over(path.as_ref(), is_folder, ignores, &mut found.scan)
            {
                continue;
            } else if is_dot_git(name) {
                found.scan.omissions.push(Omission::new(absolute(&path), Reason::Reserved));
            } else if self.untracked == Untracked::Named && kind.is_some() && !is_folder {
                found.scan.named.push(path);
            } else {
                due.push(path);
            }
        }
        let stamps = anchor.stamps(&Vec::from_iter(due.iter().map(|path| path.as_bytes())));
        for (path, stamp) in due.into_iter().zip(stamps) {
            match stamp {
                Ok(Some(stamp)) => self.add(path, stamp, &mut found),
                Ok(None) => self.stir(),
                Err(error) => {
                    found.scan.omissions.push(Omission::unreadable(absolute(&path), error))
                }
            }
        }
        found
    }

    /// Whether the path is ignored. An ignored repository is still found.
    fn is_passed_over(
        &self,
        path: &BStr,
        is_folder: bool,
        ignores: &Ignores<'_>,
        scan: &mut Scan,
    ) -> bool {
        let is_ignored = ignores.ignores(path, is_folder);
        if is_ignored && is_folder && self.is_repo(path) {
            scan.repos.push(path.into());
        } else if is_ignored {
            scan.ignored.push(path.into());
        }
        is_ignored
    }

    fn add(&self, path: BString, stamp: Stamp, found: &mut Found) {
        match stamp.kind() {
            Some(FileKind::Folder) => {
                found.subfolders.push(Subfolder { path, stamp, tracked: 0..0, is_vouched: false })
            }
            Some(_) => found.scan.files.push((path, stamp)),
            None => found
                .scan
                .omissions
                .push(Omission::new(under(self.tree.root, &path), Reason::Special)),
        }
    }

    fn mark_absent(&self, entries: Range<usize>, scan: &mut Scan) {
        scan.absent.extend(self.paths_of(entries));
    }

    fn paths_of(&self, entries: Range<usize>) -> impl Iterator<Item = BString> {
        entries.map(|at| self.tree.index.path(at).to_owned())
    }

    /// Something is not as it was a moment ago.
    fn stir(&self) {
        self.tree.trail.inspect(|trail| trail.stir());
    }

    fn is_repo(&self, path: &[u8]) -> bool {
        is_work_tree(&under(self.tree.root, path))
    }

    fn listing(
        &self,
        anchor: Anchor<'_>,
        prefix: &[u8],
        folder: &Subfolder,
        tracked: &[Tracked<'_>],
        present: usize,
    ) -> io::Result<Listing> {
        let names = std::cell::LazyCell::new(|| {
            tracked.iter().map(|child| child.name).collect::<HashSet<_>>()
        });
        // Where any case is found, counting does not show that the index spells a name anew.
        let spelled = self.tree.folding.case.then(|| tracked.iter().map(|child| child.name));
        let spelled = bstr::join("/", spelled.into_iter().flatten());
        let key = Memory::key(&[b"listing", &folder.stamp.to_bytes(), &folder.path, &spelled]);
        let remembered = self.tree.memory.recall::<Listing>(&key);
        if let Some(listing) =
            remembered.and_then(|listing| listing.refit(present, |name| names.contains(name)))
        {
            return Ok(listing);
        }
        let (listing, stamp) = Listing::read(anchor, prefix, &names)?;
        if stamp != folder.stamp {
            self.stir();
        } else if listing.adds_up(present) && stamp.is_settled_at(self.began) {
            self.tree.memory.learn(key, &listing);
        }
        Ok(listing)
    }
}

fn in_parallel<T: Sync>(items: &[T], look: impl Fn(&[T]) -> Found + Send + Sync) -> Found {
    if items.len() <= FILES_PER_JOB {
        return look(items);
    }
    items.par_chunks(FILES_PER_JOB).map(look).reduce(Found::default, Found::merge)
}
