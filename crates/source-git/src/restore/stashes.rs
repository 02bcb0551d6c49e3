//! The snapshot's stashes go on top of the target's own.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use leftoff_git::{Id, LogEntry, Repo};

use super::target::Target;
use super::{Result, Sides};
use crate::state::Stash;

pub(super) struct StashPlan {
    added: Vec<LogEntry>,
    /// Places in the list, oldest first, of those that the source popped or dropped.
    dropped: Vec<(usize, LogEntry)>,
    pub(super) has_own_work: bool,
}

pub(super) fn plan(target: &Target, sides: &Sides<'_>) -> StashPlan {
    let state = &sides.wanted.state;
    let (ours, wanted) = (&target.setup.refs.stashes, &state.setup.refs.stashes);
    let base = sides.base.as_ref().map_or(&[][..], |base| &base.state.setup.refs.stashes);
    // A stash that left without its credentials comes back under the id of its copy.
    let copy_of = |id: Id| {
        base.iter()
            .chain(wanted)
            .find(|stash| stash.original == Some(id))
            .map_or(id, |stash| stash.entry.id)
    };
    let ids = |stashes: &[Stash]| {
        stashes.iter().map(|stash| copy_of(stash.entry.id)).collect::<HashSet<_>>()
    };
    let (our_ids, wanted_ids) = (ids(ours), ids(wanted));

    let is_shared = state.linked_to.is_none();
    let extra = ours
        .iter()
        .enumerate()
        .filter(|(_, stash)| is_shared && !wanted_ids.contains(&copy_of(stash.entry.id)));
    // By its very id: the original of a copy holds credentials that the source never saw.
    let (dropped, kept): (Vec<_>, Vec<_>) =
        extra.partition(|(_, stash)| base.iter().any(|had| had.entry.id == stash.entry.id));
    StashPlan {
        added: wanted
            .iter()
            .filter(|stash| !our_ids.contains(&stash.entry.id))
            .map(|stash| stash.entry.clone())
            .collect(),
        dropped: dropped
            .into_iter()
            .map(|(at, stash)| (ours.len() - 1 - at, stash.entry.clone()))
            .collect(),
        has_own_work: !kept.is_empty(),
    }
}

impl StashPlan {
    pub(super) fn describe(&self) -> Vec<String> {
        let dropped = self
            .dropped
            .iter()
            .map(|(_, stash)| format!("drop the stash {:.12} ({})", stash.id, stash.message));
        dropped
            .chain(
                self.added
                    .iter()
                    .map(|stash| format!("add the stash {:.12} ({})", stash.id, stash.message)),
            )
            .collect()
    }

    pub(super) fn apply(&self, repo: &Repo) -> Result<()> {
        for (place, _) in &self.dropped {
            repo.git("stash").args(["drop", "--quiet", &format!("stash@{{{place}}}")]).run()?;
        }
        for stash in &self.added {
            let message = if stash.message.is_empty() || stash.message.contains(&0) {
                b"stash"
            } else {
                &stash.message[..]
            };
            let update = repo.git("update-ref").env(
                "GIT_COMMITTER_DATE",
                format!("@{} +0000", stash.time.clamp(0, u32::MAX.into())),
            );
            update
                .args(["--create-reflog", "-m"])
                .arg(OsStr::from_bytes(message))
                .args(["refs/stash", &stash.id.to_string()])
                .run()?;
        }
        Ok(())
    }
}
