//! What a [`Trail`] knows. It is noted in the cheapest form, and sorted out only for a search.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use leftoff_core::Omission;
use leftoff_git::Index;

use super::Trail;
use super::database::StandIn;
use super::search::{Found, search};
use crate::stamp::Identity;
use crate::{Scan, Stamp, Tree, is_within, under};

#[derive(Default)]
pub(super) struct Notes {
    /// Each scanned tree's root, and the paths in it that the scan did not answer for, with NULs between.
    trees: Vec<(PathBuf, Vec<u8>)>,
    omitted: Vec<PathBuf>,
    indexes: Vec<Index>,
    /// The inodes of those of their entries that were not clean.
    pub(super) doubted: Vec<u32>,
    /// Those of other files that are known to be unchanged.
    pub(super) vouched: Vec<u32>,
    pub(super) seen: HashMap<OsString, Identity>,
    pub(super) missed: HashSet<OsString>,
    pub(super) stand_ins: HashMap<OsString, StandIn>,
    /// How many searches there were, and what the last one found.
    searches: usize,
    names: HashMap<Identity, Vec<PathBuf>>,
    gone: HashSet<Identity>,
}

impl Notes {
    /// A scan that `hands_on` its files leaves them to another source, which may not want them.
    pub(super) fn add_scan(&mut self, tree: &Tree<'_>, scan: &Scan, hands_on: bool) {
        let files = || scan.files.iter().map(|(path, _)| path);
        let others = [&scan.ignored, &scan.repos, &scan.named].into_iter().flatten();
        let others = others.chain(files().filter(|_| hands_on));
        self.trees.push((tree.root.to_owned(), bstr::join("\0", others)));
        let omitted = scan.omissions.iter().map(|omission| &omission.path);
        self.omitted.extend(omitted.chain(tree.excluded).cloned());
        self.indexes.push(tree.index.clone());
        let unclean = files().chain(&scan.absent).flat_map(|path| tree.index.stages(path.as_ref()));
        self.doubted.extend(unclean.map(|indexed| indexed.stat.ino));
    }

    /// Gives the stamp of what stands in for the file, if anything does.
    pub(super) fn saw(&mut self, path: &Path, stamp: &Stamp) -> Option<Stamp> {
        self.seen.entry(path.into()).or_insert(stamp.identity());
        self.stand_ins.get(path.as_os_str())?.stamp()
    }

    /// The outermost scanned tree around a path.
    pub(super) fn root_of(&self, path: &Path) -> Option<&Path> {
        self.trees.iter().map(|(root, _)| root.as_path()).filter(|it| is_within(path, it)).min()
    }

    /// Searches, and also gives the paths that the capture never meant to hold.
    fn search(&mut self, trail: &Trail) -> (Found, HashSet<OsString>) {
        let roots: BTreeSet<_> = self.trees.iter().map(|(root, _)| root.as_path()).collect();
        let others = self.trees.iter().flat_map(|(root, paths)| {
            paths.split_str("\0").filter(|path| !path.is_empty()).map(|path| under(root, path))
        });
        let mut passed_over: HashSet<OsString> =
            others.chain(self.omitted.iter().cloned()).map(Into::into).collect();
        let wanted = self.seen.keys().chain(&self.missed).map(OsString::as_os_str);
        wanted
            .chain(roots.iter().map(|it| it.as_os_str()))
            .for_each(|it| _ = passed_over.remove(it));
        passed_over.extend(self.stand_ins.keys().cloned());
        (search(&roots, &passed_over, trail), passed_over)
    }

    /// If a file that is older than the capture has escaped it: each outermost folder that it may
    /// have left or entered.
    pub(super) fn restless(&mut self, trail: &Trail) -> Vec<Omission> {
        let (Found { names, stirred }, passed_over) = self.search(trail);
        // What seemed gone may have been in a tree that was not scanned yet.
        let seen: HashSet<_> = self.seen.values().filter(|it| !self.gone.contains(it)).collect();
        let mut clean = HashMap::<u32, isize>::new();
        let indexed = self.indexes.iter().flat_map(Index::entries).map(|it| it.stat.ino);
        let indexed = indexed.chain(self.vouched.iter().copied()).map(|inode| (inode, 1));
        for (inode, count) in indexed.chain(self.doubted.iter().map(|&inode| (inode, -1))) {
            *clean.entry(inode).or_default() += count;
        }
        let is_held = |file: &Identity| {
            seen.contains(file) || clean.get(&(file.inode as u32)).is_some_and(|&count| count > 0)
        };
        let escaped = names.iter().filter(|(file, _)| !is_held(file)).flat_map(|(_, names)| names);
        let Some(example) = escaped.filter(|it| !passed_over.contains(it.as_os_str())).min() else {
            return Vec::new();
        };
        let mut folders = Vec::from_iter(stirred);
        folders.dedup_by(|inner, outer| inner.starts_with(outer));
        let why = format!("files kept moving, such as {}", example.display());
        folders.into_iter().map(|folder| Omission::unreadable(folder, &why)).collect()
    }

    /// Where a file that is not at its `path` was sighted, or `None` if it is gone. One search
    /// serves all files, so there is a new one only if the caller has `used` the last.
    pub(super) fn names_of(
        &mut self,
        path: &Path,
        file: Identity,
        used: &mut usize,
        trail: &Trail,
    ) -> io::Result<Option<Vec<PathBuf>>> {
        if self.root_of(path).is_some_and(|root| !root.exists()) {
            return Err(io::Error::other("its folder moved while it was read"));
        }
        let is_news = self.searches > *used && self.names.contains_key(&file);
        if !is_news && !self.gone.contains(&file) {
            let away = self
                .seen
                .iter()
                .filter(|(path, _)| !matches!(Stamp::of(path.as_ref()), Ok(Some(_))));
            let away: Vec<_> = away.map(|(_, &file)| file).chain([file]).collect();
            (self.names, self.searches) = (self.search(trail).0.names, self.searches + 1);
            trail.stir();
            trail.cancel.check()?;
            self.gone.extend(away.into_iter().filter(|file| !self.names.contains_key(file)));
        }
        *used = self.searches;
        let names = self.names.get(&file).cloned();
        // What is made of one of them is followed from there.
        self.seen.extend(names.iter().flatten().map(|name| (name.into(), file)));
        Ok(names)
    }
}
