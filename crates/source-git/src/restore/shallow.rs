//! Giving a shallow clone enough history to merge and rebase what arrives.

use std::collections::{BTreeSet, HashSet};

use bstr::ByteSlice;
use leftoff_git::{Id, Repo};

use super::Result;
use super::fetch::{self, Wanted};
use super::objects::{connectivity, id_lines};
use super::target::Target;
use crate::state::RepoState;

/// Whether a commit is here. In a shallow clone, a restore that was killed may have left one that
/// has neither its parents nor a cut.
pub(super) fn has(repo: &Repo, commit: Id) -> bool {
    repo.objects().has(commit) && (repo.shallow().is_empty() || is_whole(repo, &[commit]))
}

fn is_whole(repo: &Repo, commits: &[Id]) -> bool {
    commits.iter().all(|&id| repo.objects().has(id))
        && connectivity(repo).feed(id_lines(commits)).is_ok()
}

fn parents(repo: &Repo, commit: Id) -> Vec<Id> {
    repo.objects().links(commit, "parent").unwrap_or_default()
}

/// Cuts history where it ends, of the present cuts and `more`, and nowhere else.
pub(super) fn recut(repo: &Repo, more: &[Id]) -> Result<()> {
    let ends_here = |&id: &Id| parents(repo, id).iter().any(|&parent| !repo.objects().has(parent));
    let mut cuts: BTreeSet<_> = repo.shallow().into_iter().collect();
    cuts.extend(more.iter().copied().filter(ends_here));
    // A remote would take a cut for a commit that is here.
    let mut cuts: Vec<_> = cuts.into_iter().filter(|&id| repo.objects().has(id)).collect();
    repo.set_shallow(&cuts)?;
    cuts.retain(|&id| {
        let parents = parents(repo, id);
        parents.is_empty() || !is_whole(repo, &parents)
    });
    Ok(repo.set_shallow(&cuts)?)
}

/// Deepens history until the snapshot's meets the target's, with no cut above where they do.
pub(super) fn connect(target: &Target, state: &RepoState) -> Result<()> {
    let repo = &target.repo;
    if repo.shallow().is_empty() || state.history.bases.is_empty() {
        return Ok(());
    }
    let meeting = meeting(target, state)?;
    let all: Vec<_> = meeting.iter().copied().chain(state.setup.refs.tips()).collect();
    let cuts_above = |floor: Vec<Id>| -> Result<Vec<Id>> {
        let history = history(repo, &all, &floor)?;
        let hides_more = |id: &Id| history.contains(id) && !parents(repo, *id).is_empty();
        Ok(repo.shallow().into_iter().filter(hides_more).collect())
    };
    fetch::all_of(target, state, Wanted::Commits { depth: 2 }, || {
        let ids = meeting.iter().map(Id::to_string);
        let common = repo.git("merge-base").args(["--octopus", "--all"]).args(ids).run();
        let common = common.unwrap_or_default().lines().filter_map(Id::from_hex).collect();
        // The cuts below go deeper too, or a branch that began under them would never end.
        if cuts_above(common)?.is_empty() { Ok(Vec::new()) } else { cuts_above(Vec::new()) }
    })
}

/// The commits that need a merge base: those that the snapshot builds on, and those that it will
/// be compared with.
fn meeting(target: &Target, state: &RepoState) -> Result<BTreeSet<Id>> {
    let (repo, ours, theirs) = (&target.repo, &target.setup.refs, &state.setup.refs);
    let (bases, here) = (&state.history.bases, repo.refs()?.direct);
    let mut compared: BTreeSet<_> = ours.lasting.iter().copied().chain(ours.head.commit).collect();
    for upstream in &theirs.tracking {
        match here.get(&upstream.name) {
            Some(&id) => _ = compared.insert(id),
            // A clone of one branch gets the others' names from the snapshot.
            None if fetch::commits(target, &[upstream.id], state).is_ok() => {
                compared.insert(upstream.id);
            }
            None => {}
        }
    }
    // What came in the bundles is as it was at the source, where it may have met nothing.
    let carried = history(repo, &theirs.tips().collect::<Vec<_>>(), bases)?;
    let of_head = history(repo, theirs.head.commit.as_slice(), &[])?;
    let cut_off = |id: &Id| state.history.shallow.contains(id) && !of_head.contains(id);
    compared.retain(|id| !carried.contains(id));
    compared.extend(bases);
    compared.retain(|id| !cut_off(id) || ours.lasting.contains(id));
    Ok(compared)
}

fn history(repo: &Repo, tips: &[Id], excluded: &[Id]) -> Result<HashSet<Id>> {
    let listed = repo.rev_list(&[], tips.iter().copied(), excluded.iter().copied())?;
    Ok(listed.lines().filter_map(Id::from_hex).collect())
}
