//! The credentials policy, applied to each place where a repository holds uncommitted content.

use std::collections::BTreeSet;
use std::io::Cursor;

use bstr::{BStr, ByteSlice};
use leftoff_core::{CaptureContext, Credentials, Omission, Reason, open_regular};
use leftoff_git::{Id, Mode, Repo, Result, TreeChange, TreeEntry, TreeView};
use leftoff_worktree::{LARGE, Trail, under};

use super::survey::RepoSurvey;
use crate::state::Setup;

fn content(repo: &Repo, blob: Option<Id>) -> Option<Vec<u8>> {
    repo.objects().small_blob(blob?, LARGE)
}

fn withholds_blob(
    repo: &Repo,
    path: &BStr,
    (blob, committed): (Id, Option<Id>),
    credentials: &Credentials,
) -> bool {
    let open = || content(repo, Some(blob)).map(Cursor::new);
    credentials.withholds_change(&under(repo.root(), path), open, || content(repo, committed))
}

fn omission(repo: &Repo, path: &BStr, place: Option<&str>) -> Omission {
    Omission {
        path: under(repo.root(), path),
        reason: Reason::Credential,
        detail: place.map(Into::into),
    }
}

pub(super) fn from_files_and_index(
    surveyed: &mut RepoSurvey,
    head: &TreeView<'_>,
    context: &CaptureContext,
) {
    let (credentials, trail) = (&context.credentials, Trail::of(context));
    if !credentials.is_active() {
        return;
    }
    let RepoSurvey { repo, changed, state, omissions, .. } = surveyed;
    let files = changed.extract_if(.., |changed| {
        let path = under(repo.root(), &changed.path);
        let is_uncommitted = changed.disk.is_some_and(|disk| {
            changed.head.is_none_or(|head| head.id.digest() != disk.version.digest)
        });
        let committed = || content(repo, changed.head.map(|head| head.id));
        let open = || trail.follow(&path, open_regular).ok();
        is_uncommitted && credentials.withholds_change(&path, open, committed)
    });
    let withheld: BTreeSet<_> = files.map(|changed| changed.path).collect();
    let staged = state.index.staged.extract_if(.., |staged| {
        let committed = head.get(staged.path.as_ref()).map(|committed| committed.id);
        let is_secret = |entry: &TreeEntry| {
            Some(entry.id) != committed
                && withholds_blob(repo, staged.path.as_ref(), (entry.id, committed), credentials)
        };
        staged.slot.stages.iter().any(|(_, entry)| entry.mode != Mode::Gitlink && is_secret(entry))
    });
    let only_staged = staged.filter(|staged| !withheld.contains(&staged.path));
    omissions.extend(
        only_staged.map(|staged| omission(repo, staged.path.as_ref(), Some("in the index"))),
    );
    omissions.extend(withheld.iter().map(|path| omission(repo, path.as_ref(), None)));
}

/// Puts a copy without credentials in place of each stash that has some. The copies' objects are
/// in the repository that is returned, and never in the user's.
pub(super) fn from_stashes(
    repo: &Repo,
    setup: &mut Setup,
    omissions: &mut Vec<Omission>,
    context: &CaptureContext,
) -> Result<Repo> {
    let autostashes = setup.operation.autostashes();
    if !context.credentials.is_active() || (setup.refs.stashes.is_empty() && autostashes.is_empty())
    {
        return Ok(repo.clone());
    }
    let repo = repo.quarantined(&context.scratch.folder()?)?;
    let mut copier = StashCopier { repo: &repo, credentials: &context.credentials, omissions };
    for stash in &mut setup.refs.stashes {
        let copy = copier.copy(stash.entry.id)?;
        stash.original =
            Some(std::mem::replace(&mut stash.entry.id, copy)).filter(|&original| original != copy);
    }
    for (file, id) in autostashes {
        setup.operation.set(&file, format!("{}\n", copier.copy(id)?));
    }
    Ok(repo)
}

struct StashCopier<'a> {
    repo: &'a Repo,
    credentials: &'a Credentials,
    omissions: &'a mut Vec<Omission>,
}

impl StashCopier<'_> {
    /// A stash's parents are its HEAD, its index and, if any, its untracked files.
    fn copy(&mut self, stash: Id) -> Result<Id> {
        let parents = self.repo.objects().links(stash, "parent")?;
        let mut replaced = Vec::new();
        for (at, &parent) in parents.iter().enumerate().skip(1) {
            replaced.push((
                parent,
                self.copy_commit(parent, (at == 1).then_some(parents[0]), Vec::new())?,
            ));
        }
        self.copy_commit(stash, parents.first().copied(), replaced)
    }

    /// The commit with each credential put back as `base` has it, and with these ids replaced.
    fn copy_commit(
        &mut self,
        commit: Id,
        base: Option<Id>,
        mut replaced: Vec<(Id, Id)>,
    ) -> Result<Id> {
        let (repo, kind) = (self.repo, self.repo.hash_kind());
        let mut reverts = Vec::new();
        for TreeChange { path, old, new } in repo.objects().changes(base, commit)? {
            let (path, old_id) = (path.as_bstr(), old.map(|old| old.id));
            let is_secret = |id| {
                Some(id) != old_id && withholds_blob(repo, path, (id, old_id), self.credentials)
            };
            if new.is_some_and(|new| is_secret(new.id)) {
                let (mode, id) =
                    (old.map_or(0, |old| old.mode.bits()), old_id.unwrap_or(kind.null()));
                reverts.extend([format!("{mode:o} {id}\t").as_bytes(), path, b"\0"].concat());
                self.omissions.push(omission(repo, path, Some("in a stash")));
            }
        }
        if !reverts.is_empty() {
            let index = repo.objects().folder().join("stash-index");
            let git = |subcommand| {
                repo.git(subcommand)
                    .env("GIT_INDEX_FILE", &index)
                    .setting("core.splitIndex", "false")
            };
            git("read-tree").arg(commit.to_string()).run()?;
            git("update-index").args(["-z", "--index-info"]).feed(reverts)?;
            replaced.push((repo.objects().tree_of(commit)?, git("write-tree").id(b"")?));
        }
        if replaced.iter().all(|(old, new)| old == new) {
            return Ok(commit);
        }
        let copy = replaced.iter().fold(repo.objects().read(commit)?, |copy, (old, new)| {
            copy.replacen(old.to_string(), new.to_string(), 1)
        });
        repo.git("hash-object").args(["-t", "commit", "-w", "--stdin"]).id(copy)
    }
}
