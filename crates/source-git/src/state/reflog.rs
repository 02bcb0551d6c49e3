//! What a reflog proves: that this repository once had a commit, or was on a branch.

use std::collections::BTreeSet;

use bstr::{BStr, BString, ByteSlice};
use leftoff_git::{Id, LogEntry, Repo, Result};

/// So many former tips are kept.
const REMEMBERED: usize = 200;

/// How git's messages for a move to a descendant start.
const ADVANCES: [&str; 5] = ["commit: ", "commit (merge)", "cherry-pick", "revert: ", "am: "];

/// The message of a restore that takes in another workspace's work.
pub(crate) const RESTORE: &str = "leftoff: restore";
/// The same, where it only builds on what was there.
pub(crate) const RESTORE_FORWARD: &str = "leftoff: restore: Fast-forward";
/// The message of one that returns to what this workspace had.
pub(crate) const RETURN: &str = "leftoff: take back";
/// How git's message for a change of branch starts.
pub(crate) const SWITCH: &str = "checkout: moving from ";

/// A ref's log, newest first, without what has been taken back.
pub(crate) struct Reflog(Vec<LogEntry>);

impl Reflog {
    pub(crate) fn read(repo: &Repo, name: &BStr) -> Result<Self> {
        let (mut log, mut returned_to) = (repo.reflog(name, usize::MAX)?, None);
        log.retain(|entry| {
            let counts = returned_to.is_none_or(|id| id == entry.id);
            if counts {
                returned_to = (entry.message == RETURN).then_some(entry.id);
            }
            counts
        });
        Ok(Self(log))
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = Id> {
        self.0.iter().map(|entry| entry.id)
    }

    /// Whether nothing but restores has made and moved the ref.
    pub(crate) fn is_brought(&self) -> bool {
        !self.0.is_empty()
            && self.0.iter().all(|entry| entry.message.starts_with(RESTORE.as_bytes()))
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
            let from = [SWITCH, "Branch: renamed refs/heads/"]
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
