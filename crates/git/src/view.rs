//! A commit's files, held as their difference from an index.

use std::ops::Range;

use bstr::{BStr, BString, ByteSlice};
use gix::index::extension::Tree as CachedTree;

use crate::extent::Extent;
use crate::objects::Child;
use crate::{Id, Index, Objects, Result, TreeEntry};

impl Index {
    /// A commit's files, or none, held as their difference from this index. Git's cached tree ids
    /// make this cost what the difference does.
    pub fn view(&self, objects: &Objects, commit: Option<Id>) -> Result<TreeView<'_>> {
        let tree = commit.map(|commit| objects.tree_of(commit)).transpose()?;
        let mut view =
            TreeView { index: self, differing: Differing::default(), extent: Extent::of(tree) };
        if !tree.is_some_and(|tree| self.is_known_as(tree)) {
            view.compare(
                objects,
                tree,
                b"".as_bstr(),
                0..self.len(),
                self.cached_tree().as_deref(),
            )?;
        }
        view.differing.sort();
        Ok(view)
    }
}

/// A commit's files; see [`Index::view`].
pub struct TreeView<'a> {
    index: &'a Index,
    differing: Differing,
    extent: Extent,
}

/// What a commit has at some paths. Against an empty index that is all of its files, so the paths
/// share one buffer.
#[derive(Default)]
struct Differing {
    paths: BString,
    entries: Vec<(Range<usize>, Option<TreeEntry>)>,
}

impl Differing {
    fn add(&mut self, path: &[u8], entry: Option<TreeEntry>) {
        let start = self.paths.len();
        self.paths.extend_from_slice(path);
        self.entries.push((start..self.paths.len(), entry));
    }

    fn sort(&mut self) {
        let path = |range: &Range<usize>| &self.paths[range.clone()];
        self.entries.sort_by_key(|(range, _)| path(range));
        self.entries.dedup_by(|later, first| {
            let is_same = path(&later.0) == path(&first.0);
            first.1 = later.1.filter(|_| is_same).or(first.1);
            is_same
        });
    }
}

impl TreeView<'_> {
    /// What the commit has at a path.
    pub fn get(&self, path: &BStr) -> Option<TreeEntry> {
        let Differing { paths, entries } = &self.differing;
        let at = entries.binary_search_by(|(range, _)| paths[range.clone()].cmp(path.as_bytes()));
        at.map_or_else(|_| self.index.staged(path), |at| entries[at].1)
    }

    /// The paths at which the index is not simply what the commit has, in order.
    pub fn differing(&self) -> impl Iterator<Item = &BStr> {
        let Differing { paths, entries } = &self.differing;
        entries.iter().map(|(range, _)| paths[range.clone()].as_bstr())
    }

    fn compare(
        &mut self,
        objects: &Objects,
        tree: Option<Id>,
        prefix: &BStr,
        range: Range<usize>,
        cached: Option<&CachedTree>,
    ) -> Result<()> {
        if cached.is_some_and(|cached| cached.num_entries.is_some() && tree == Some(Id(cached.id)))
        {
            return Ok(());
        }
        let index = self.index;
        let mut at = range.start;
        for Child { name, id, mode } in
            tree.map(|tree| objects.children(tree)).transpose()?.unwrap_or_default()
        {
            let path = BString::from([prefix.as_bytes(), &name].concat());
            while at < range.end && index.path(at) < path {
                self.differing.add(index.path(at), None);
                at += 1;
            }
            if let Some(mode) = mode {
                let committed = TreeEntry { mode, id };
                let staged = (at < range.end)
                    .then(|| index.entry(at))
                    .filter(|entry| entry.path == path && entry.is_staged());
                if staged.is_some_and(|staged| staged.entry == committed) {
                    at += 1;
                } else {
                    self.differing.add(&path, Some(committed));
                }
                continue;
            }
            let end = index.end_of(&path, at..range.end);
            if at == end {
                objects.walk(id, path.as_ref(), &mut self.extent, &mut |path, entry| {
                    self.differing.add(&path, Some(entry))
                })?;
            } else {
                let cached = cached.and_then(|cached| {
                    cached.children.iter().find(|child| child.name[..] == name[..name.len() - 1])
                });
                self.compare(objects, Some(id), path.as_ref(), at..end, cached)?;
            }
            at = end;
        }
        for at in at..range.end {
            self.differing.add(index.path(at), None);
        }
        Ok(())
    }
}
