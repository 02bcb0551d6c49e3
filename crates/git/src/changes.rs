//! A commit's files: one at a time, or where they differ from another's.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use bstr::{BStr, BString, ByteSlice};

use crate::extent::Extent;
use crate::objects::Child;
use crate::{Id, Objects, Result, TreeEntry};

/// A path at which two commits differ.
#[derive(Clone, Debug)]
pub struct TreeChange {
    /// Relative to the work tree.
    pub path: BString,
    /// What the first has there.
    pub old: Option<TreeEntry>,
    /// What the second has there.
    pub new: Option<TreeEntry>,
}

/// Finds files in one commit, and reads each of its trees at most once.
pub struct CommitFiles {
    objects: Arc<Objects>,
    root: Id,
    trees: Mutex<HashMap<Id, Arc<Vec<Child>>>>,
}

impl Objects {
    /// What the commit `new` changes from `old`, or from no files at all.
    pub fn changes(&self, old: Option<Id>, new: Id) -> Result<Vec<TreeChange>> {
        let trees = [old.map(|old| self.tree_of(old)).transpose()?, Some(self.tree_of(new)?)];
        let mut changes = Vec::new();
        let mut pending = vec![(BString::default(), trees)];
        let mut extents = trees.map(Extent::of);
        while let Some((folder, trees)) = pending.pop() {
            crate::extent::check_folder(&folder)?;
            let mut pairs = BTreeMap::<BString, [Option<_>; 2]>::new();
            for (side, tree) in trees.into_iter().enumerate().filter(|_| trees[0] != trees[1]) {
                for Child { name, id, mode } in
                    tree.map_or(Ok(Vec::new()), |it| self.children(it))?
                {
                    let path = BString::from([&folder[..], &name].concat());
                    extents[side].add(self, &path)?;
                    pairs.entry(path).or_default()[side] = Some((id, mode));
                }
            }
            for (path, sides) in pairs.into_iter().filter(|(_, [old, new])| old != new) {
                if path.ends_with(b"/") {
                    pending.push((path, sides.map(|side| side.map(|(id, _)| id))));
                } else {
                    let entry = |(id, mode): (Id, Option<_>)| Some(TreeEntry { mode: mode?, id });
                    let [old, new] = sides.map(|side| side.and_then(entry));
                    changes.push(TreeChange { path, old, new });
                }
            }
        }
        changes.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(changes)
    }
}

impl CommitFiles {
    /// It reads only the commit.
    pub fn new(objects: Arc<Objects>, commit: Id) -> Result<Self> {
        Ok(Self { root: objects.tree_of(commit)?, objects, trees: Mutex::default() })
    }

    /// What the commit has at a path.
    pub fn get(&self, path: &BStr) -> Result<Option<TreeEntry>> {
        let mut tree = self.root;
        for name in path.split_inclusive(|&byte| byte == b'/') {
            let children = self.children(tree)?;
            let Ok(at) = children.binary_search_by(|child| child.name.as_bytes().cmp(name)) else {
                break;
            };
            match children[at] {
                Child { id, mode: Some(mode), .. } => return Ok(Some(TreeEntry { mode, id })),
                Child { id, .. } => tree = id,
            }
        }
        Ok(None)
    }

    fn children(&self, tree: Id) -> Result<Arc<Vec<Child>>> {
        let trees = || self.trees.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(children) = trees().get(&tree) {
            return Ok(children.clone());
        }
        let children = Arc::new(self.objects.children(tree)?);
        trees().insert(tree, children.clone());
        Ok(children)
    }
}
