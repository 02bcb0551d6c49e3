//! What a reflog proves: that this repository once had a commit, or was on a branch.

use std::collections::BTreeSet;

use bstr::{BStr, BString, ByteSlice};
use leftoff_git::{Id, LogEntry, Repo, Result};

/// So many former tips are kept.
const REMEMBERED: usize = 200;

/// How git's messages for a move to a descendant start.
const ADVANCES: [&str; 5] = ["commit: ", "commit (merge)", "cherry-pick", "revert: ", "am: "];

/// A ref's log, newest first.
pub(crate) struct Reflog(Vec<LogEntry>);

impl Reflog {
    pub(crate) fn read(repo: &Repo, name: &BStr) -> Result<Self> {
        repo.reflog(name, usize::MAX).map(Self)
    }

    /// Commits whose history has all that the ref was at. One that the next entry only built on
    /// is left out, or every commit would add to every later snapshot.
    pub(crate) fn tips(&self) -> Vec<Id> {
        let ended = self.0.windows(2).filter(|pair| !is_advance(&pair[0].message));
        let tips = self.0.first().into_iter().chain(ended.map(|pair| &pair[1]));
        Vec::from_iter(tips.map(|entry| entry.id).take(REMEMBERED).collect::<BTreeSet<_>>())
    }

    /// The branches that HEAD has moved from.
    pub(crate) fn branches_left(&self) -> BTreeSet<BString> {
        let left = self.0.iter().filter_map(|entry| {
            let from = ["checkout: moving from ", "Branch: renamed refs/heads/"]
                .iter()
                .find_map(|start| entry.message.strip_prefix(start.as_bytes()));
            from?.fields().next().filter(|name| Id::from_hex(name).is_none())
        });
        left.map(|name| [b"refs/heads/", name].concat().into()).collect()
    }
}

fn is_advance(message: &[u8]) -> bool {
    ADVANCES.iter().any(|start| message.starts_with(start.as_bytes()))
        || message.ends_with(b": Fast-forward")
        || (message.starts_with(b"merge ") || message.starts_with(b"pull"))
            && message.contains_str(": Merge made by")
}
