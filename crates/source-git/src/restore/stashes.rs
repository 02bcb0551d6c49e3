//! The snapshot's stashes go on top of the target's own.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use bstr::BString;
use leftoff_core::{Aim, Plan};
use leftoff_git::{Id, LogEntry, Repo};

use super::arrival::Arrival;
use super::{Recorded, Result};
use crate::state::{Scope, Stash, ref_path};

/// Who the log says added a stash that another workspace made.
const BRINGER: &str = "leftoff";

pub(super) struct StashPlan {
    added: Vec<LogEntry>,
    /// They are this workspace's own, and only come back.
    are_own: bool,
    /// Places in the list, oldest first, of those that the source popped or dropped.
    dropped: Vec<(usize, LogEntry)>,
    pub(super) has_own_work: bool,
}

pub(super) fn plan(arrival: &Arrival<'_>, scope: &Scope, plan: &mut Plan) -> StashPlan {
    let Arrival { target, sides, context, .. } = arrival;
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
    let (mut our_ids, wanted_ids) = (ids(ours), ids(wanted));
    // A stash can only be added on top, so those that were above a lost one are added again.
    let is_exact = context.aim == Aim::Rewind && state.linked_to.is_none();
    let is_here = |stash: &&Stash| {
        ours.iter()
            .any(|it| it.entry.id == stash.entry.id && (it.is_listed() || !stash.is_listed()))
    };
    let above = wanted.iter().skip_while(is_here);
    let again: HashSet<_> = above.filter(|_| is_exact).map(|stash| stash.entry.id).collect();
    our_ids.retain(|id| !again.contains(id));

    let (mut dropped, mut has_own_work) = (Vec::new(), false);
    for (at, stash @ Stash { entry, .. }) in ours.iter().enumerate() {
        if again.contains(&entry.id) {
            dropped.push((ours.len() - 1 - at, entry.clone()));
            continue;
        } else if state.linked_to.is_some()
            || wanted_ids.contains(&copy_of(entry.id))
            || !scope.has_stash(stash)
        {
            continue;
        }
        // By its very id: the original of a copy holds credentials that the source never saw.
        let is_in = |side: &Recorded<'_>| {
            side.state.setup.refs.stashes.iter().any(|had| had.entry.id == entry.id)
        };
        let was_dropped = sides.base.as_ref().is_some_and(is_in);
        if was_dropped
            && arrival.lets_go(is_in, || entry.email == BRINGER || arrival.has_stash(entry.id))
        {
            dropped.push((ours.len() - 1 - at, entry.clone()));
            continue;
        }
        has_own_work = true;
        let (id, message) = (entry.id, &entry.message);
        if is_exact {
            plan.notes.push(format!("the stash {id:.12} ({message}) was made since, and stays"));
        } else if was_dropped {
            plan.notes.push(format!(
                "the snapshot lacks the stash {id:.12} ({message}), which stays as it was made here"
            ));
        }
    }
    let foreign = wanted.iter().filter(|stash| !scope.has_stash(stash));
    plan.left_out.extend(foreign.map(|stash| ref_path(&target.root, &stash.name())));

    let added = wanted.iter().filter(|stash| !our_ids.contains(&stash.entry.id));
    StashPlan {
        added: added.map(|stash| stash.entry.clone()).collect(),
        are_own: matches!(context.aim, Aim::Return | Aim::Rewind),
        dropped,
        has_own_work,
    }
}

impl StashPlan {
    pub(super) fn touches(&self) -> impl Iterator<Item = BString> {
        let dropped: HashSet<_> = self.dropped.iter().map(|(_, stash)| stash.id).collect();
        let new = self.added.iter().filter(move |stash| !dropped.contains(&stash.id));
        new.map(|entry| Stash { entry: entry.clone(), original: None }.name())
    }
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
        for (place, entry) in &self.dropped {
            match *entry == Stash::unlisted(entry.id) {
                true => repo.git("update-ref").args(["-d", "refs/stash"]),
                false => repo.git("stash").args(["drop", "--quiet", &format!("stash@{{{place}}}")]),
            }
            .run()?;
        }
        for stash in &self.added {
            let message = if stash.message.is_empty() || stash.message.contains(&0) {
                b"stash"
            } else {
                &stash.message[..]
            };
            let mut update = repo.git("update-ref");
            if !self.are_own {
                update = update.env("GIT_COMMITTER_EMAIL", BRINGER);
            }
            let update = update.env(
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
