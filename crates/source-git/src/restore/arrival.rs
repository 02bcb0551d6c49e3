//! Whether a branch or stash that the source deleted may go here too. What this workspace made may
//! be the only copy, so it goes only if its changes arrive in some other form.

use std::collections::HashMap;
use std::path::Path;

use bstr::BStr;
use leftoff_core::{Aim, FileKind, Operation, RestoreContext};
use leftoff_git::{Id, TreeChange, TreeView};
use leftoff_worktree::{LARGE, read_small, under};

use super::target::Target;
use super::{Recorded, Sides};

/// The work tree as the restore will leave it.
pub(super) struct Arrival<'a> {
    pub(super) target: &'a Target,
    pub(super) sides: &'a Sides<'a>,
    /// The snapshot's HEAD.
    pub(super) committed: &'a TreeView<'a>,
    pub(super) operations: &'a [Operation],
    pub(super) context: &'a RestoreContext<'a>,
}

impl Arrival<'_> {
    /// `is_in` says whether a snapshot had it, and `is_spare` whether no work would go with it.
    pub(super) fn lets_go(
        &self,
        is_in: impl Fn(&Recorded<'_>) -> bool,
        is_spare: impl FnOnce() -> bool,
    ) -> bool {
        match self.context.aim {
            Aim::Merge => is_spare(),
            Aim::Return | Aim::Rewind => true,
            _ => self.sides.earlier.iter().any(is_in),
        }
    }

    /// Whether a branch's changes are there, as after a squash or a rebase.
    pub(super) fn has_branch(&self, tip: Id) -> bool {
        let Some(head) = self.sides.wanted.state.setup.refs.head.commit else { return false };
        let base = self.target.repo.git("merge-base").args([head, tip].map(String::from)).id(b"");
        base.is_ok_and(|base| self.has_all(&[(Some(base), tip)]))
    }

    /// Whether a stash's changes are there. Its parents are its HEAD, its index and, if any, its
    /// untracked files.
    pub(super) fn has_stash(&self, stash: Id) -> bool {
        let parents = self.target.repo.objects().links(stash, "parent").unwrap_or_default();
        let [head, index, untracked @ ..] = &parents[..] else { return false };
        let untracked = untracked.iter().map(|&files| (None, files));
        self.has_all(&Vec::from_iter(
            untracked.chain([(Some(*head), stash), (Some(*head), *index)]),
        ))
    }

    /// For the changes between pairs of commits. In any doubt, no.
    fn has_all(&self, pairs: &[(Option<Id>, Id)]) -> bool {
        let changes = pairs.iter().map(|&(old, new)| self.target.repo.objects().changes(old, new));
        let changes = changes.collect::<Result<Vec<_>, _>>().unwrap_or_default().concat();
        let operations = self.operations.iter().map(|it| (it.path.as_path(), it)).collect();
        !changes.is_empty()
            && changes.iter().all(|change| self.has(change, &operations).unwrap_or(false))
    }

    fn has(
        &self,
        TreeChange { path, old, new }: &TreeChange,
        operations: &HashMap<&Path, &Operation>,
    ) -> Option<bool> {
        if self.committed.get(path.as_ref()) == *new {
            return Some(true);
        }
        let (Some(new), Some(after)) = (new, self.content(path.as_ref(), operations)?) else {
            return Some(new.is_none() && self.content(path.as_ref(), operations)?.is_none());
        };
        let old = old.map_or(Some(Vec::new()), |old| self.blob(old.id))?;
        let new = self.blob(new.id)?;
        Some(new == after || diffy::merge_bytes(&old, &after, &new).ok()? == after)
    }

    /// What will be at a path, if that can be told and is not large.
    fn content(
        &self,
        path: &BStr,
        operations: &HashMap<&Path, &Operation>,
    ) -> Option<Option<Vec<u8>>> {
        let absolute = under(&self.target.root, path);
        let Some(Operation { wanted, base, .. }) = operations.get(absolute.as_path()) else {
            return self.committed.get(path).map_or(Some(None), |it| self.blob(it.id).map(Some));
        };
        let Some((version, content)) =
            wanted.as_ref().filter(|(it, _)| it.kind != FileKind::Folder)
        else {
            return Some(None);
        };
        // Where the snapshot has not changed, a local edit stays.
        if base.is_some_and(|base| base.agrees_with(version)) {
            return read_small(&absolute, version.kind, self.context.cancel).ok()?.1.map(Some);
        }
        let mut room = std::io::Cursor::new(vec![0; LARGE as usize].into_boxed_slice());
        content.write_to(&mut room).ok()?;
        Some(Some(room.get_ref()[..room.position() as usize].to_vec()))
    }

    fn blob(&self, id: Id) -> Option<Vec<u8>> {
        self.target.repo.objects().small_blob(id, LARGE)
    }
}
