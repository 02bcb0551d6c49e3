use bstr::{BStr, BString, ByteSlice};
use leftoff_core::text;
use leftoff_git::{Flags, Index, TreeEntry, TreeView};
use serde::{Deserialize, Serialize};

/// An index, as its difference from HEAD.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct IndexState {
    /// Sorted by path.
    pub(crate) staged: Vec<Staged>,
    /// Sorted paths, and folders with a final `/` for all that is under them.
    #[serde(with = "text")]
    pub(crate) skip_worktree: Vec<BString>,
    /// In the same form.
    #[serde(with = "text")]
    pub(crate) assume_unchanged: Vec<BString>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Staged {
    #[serde(with = "text")]
    pub(crate) path: BString,
    pub(crate) slot: Slot,
}

/// All that an index has at one path.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Slot {
    pub(crate) stages: Vec<(u8, TreeEntry)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) intent_to_add: bool,
}

impl Slot {
    pub(crate) fn read(index: &Index, path: &BStr) -> Self {
        Self {
            stages: index.stages(path).map(|indexed| (indexed.stage, indexed.entry)).collect(),
            intent_to_add: index.stages(path).any(|indexed| indexed.flags.intent_to_add),
        }
    }

    /// The slot of a path that is just as a commit has it.
    pub(crate) fn of(committed: Option<TreeEntry>) -> Self {
        Self {
            stages: committed.map(|entry| (0, entry)).into_iter().collect(),
            intent_to_add: false,
        }
    }
}

impl IndexState {
    pub(crate) fn read(index: &Index, head: &TreeView<'_>) -> Self {
        Self {
            staged: head
                .differing()
                .map(|path| Staged { path: path.to_owned(), slot: Slot::read(index, path) })
                .collect(),
            skip_worktree: cover(index, |flags| flags.skip_worktree),
            assume_unchanged: cover(index, |flags| flags.assume_unchanged),
        }
    }

    pub(crate) fn slot(&self, path: &BStr) -> Option<&Slot> {
        self.staged
            .binary_search_by(|staged| staged.path.as_bstr().cmp(path))
            .ok()
            .map(|at| &self.staged[at].slot)
    }
}

/// The flagged paths in few words, since a sparse checkout flags most of a large tree.
fn cover(index: &Index, is_set: impl Fn(Flags) -> bool) -> Vec<BString> {
    let mut cover: Vec<BString> = Vec::new();
    let entries = index.entries().take_while(|_| index.may_have_flags());
    for (at, indexed) in entries.enumerate().filter(|(_, indexed)| is_set(indexed.flags)) {
        if cover.last().is_some_and(|last| is_within(indexed.path, last)) {
            continue;
        }
        let is_all_flagged = |folder: &&[u8]| {
            (at == 0 || !index.path(at - 1).starts_with(folder))
                && (at..index.end_of(folder, at..index.len()))
                    .all(|at| is_set(index.entry(at).flags))
        };
        let mut folders =
            indexed.path.find_iter("/").map(|slash| &indexed.path.as_bytes()[..=slash]);
        cover.push(folders.find(is_all_flagged).unwrap_or(indexed.path).into());
    }
    cover
}

fn is_within(path: &BStr, covering: &BString) -> bool {
    if covering.ends_with(b"/") { path.starts_with(covering) } else { path == covering }
}

/// Whether a list such as [`IndexState::skip_worktree`] includes the path.
pub(crate) fn covers(cover: &[BString], path: &BStr) -> bool {
    cover[..cover.partition_point(|covering| covering.as_bstr() <= path)]
        .last()
        .is_some_and(|covering| is_within(path, covering))
}
