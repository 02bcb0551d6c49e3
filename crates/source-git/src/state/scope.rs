//! Which of a repository's branches and stashes are one work tree's. All of its work trees share
//! them, and a handoff carries no other's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use leftoff_git::{Id, Repo, Result};
use leftoff_worktree::under;

use super::reflog::Reflog;
use super::{Setup, Stash};

pub(crate) struct Scope {
    repo: Repo,
    /// The branches that work trees outside the handoff have checked out.
    others: BTreeSet<BString>,
    /// A linked work tree without its main one has only what it has been on.
    visits: Option<Visits>,
}

#[derive(Default)]
struct Visits {
    branches: BTreeSet<BString>,
    commits: BTreeSet<Id>,
}

/// The path by which omissions and gaps name a ref.
pub(crate) fn ref_path(root: &Path, name: &[u8]) -> PathBuf {
    under(&root.join(".git"), name)
}

/// The branch that a configuration key is about.
pub(crate) fn branch_of_key(key: &str) -> Option<BString> {
    let (branch, _) = key.strip_prefix("branch.")?.rsplit_once('.')?;
    Some(format!("refs/heads/{branch}").into())
}

impl Stash {
    /// A name for [`ref_path`].
    pub(crate) fn name(&self) -> BString {
        format!("refs/stash/{}", self.entry.id).into()
    }

    /// The branch that it was made on, if its message says.
    fn branch(&self) -> Option<BString> {
        let message = &self.entry.message;
        let rest = message.strip_prefix(b"WIP on ").or_else(|| message.strip_prefix(b"On "))?;
        let (branch, _) =
            rest.split_once_str(":").filter(|(branch, _)| *branch != b"(no branch)")?;
        Some([b"refs/heads/", branch].concat().into())
    }
}

impl Scope {
    /// `together` are the roots of the work trees in the handoff. `is_apart` says that this is a
    /// linked one, and that its main one is not among them.
    pub(crate) fn of(
        repo: &Repo,
        setup: &Setup,
        together: &[PathBuf],
        is_apart: bool,
    ) -> Result<Self> {
        let mut others = BTreeSet::new();
        if repo.common_dir().join("worktrees").exists() {
            let trees = repo.checked_out()?.into_iter();
            let outside = trees.filter(|(root, _)| !together.contains(root) && root.exists());
            others.extend(outside.map(|(_, branch)| branch));
        }
        let mut scope = Self { repo: repo.clone(), others, visits: is_apart.then(Visits::default) };
        // One that is yet to be made has been nowhere.
        if let Some(visits) = scope.visits.as_mut().filter(|_| repo.is_linked()) {
            let log = Reflog::read(repo, "HEAD".into())?;
            *visits = Visits { branches: log.branches_left(), commits: log.ids().collect() };
        }
        setup.branch().into_iter().for_each(|branch| scope.enter(branch));
        Ok(scope)
    }

    /// Says that the work tree is on this branch.
    pub(crate) fn enter(&mut self, branch: BString) {
        self.others.remove(&branch);
        self.visits.iter_mut().for_each(|visits| _ = visits.branches.insert(branch.clone()));
    }

    /// Tags and notes are everyone's.
    pub(crate) fn has(&self, name: &BStr) -> bool {
        !name.starts_with(b"refs/heads/") || !self.others.contains(name) && self.has_visited(name)
    }

    fn has_visited(&self, branch: &BStr) -> bool {
        self.visits.as_ref().is_none_or(|visits| visits.branches.contains(branch))
    }

    pub(crate) fn has_stash(&self, stash: &Stash) -> bool {
        let was_made_here = |visits: &Visits| {
            let parents = self.repo.objects().links(stash.entry.id, "parent").unwrap_or_default();
            parents.first().is_some_and(|parent| visits.commits.contains(parent))
        };
        let otherwise = || self.visits.as_ref().is_none_or(was_made_here);
        stash.branch().map_or_else(otherwise, |branch| self.has(branch.as_ref()))
    }

    /// Takes what is another work tree's out of `setup`. Gives the names of those refs that an
    /// earlier snapshot may have carried.
    pub(crate) fn narrow(&self, setup: &mut Setup) -> Result<Vec<BString>> {
        let Setup { refs, settings, .. } = setup;
        let branches: Vec<_> =
            refs.refs.extract_if(.., |found| !self.has(found.name.as_ref())).collect();
        let stashes: Vec<_> = refs.stashes.extract_if(.., |stash| !self.has_stash(stash)).collect();
        if branches.is_empty() && stashes.is_empty() {
            return Ok(Vec::new());
        }
        refs.aliases.retain(|alias| self.has(alias.target.as_ref()));
        settings.config.retain(|key, _| branch_of_key(key).is_none_or(|it| self.has(it.as_ref())));
        let upstreams: BTreeSet<_> = settings.upstreams().collect();
        refs.tracking.retain(|tracking| upstreams.contains(&tracking.name));

        let mut names = Vec::new();
        // A tag would take the commits under it along.
        if refs.refs.iter().any(|found| found.is_tag()) {
            let (objects, theirs) = (self.repo.objects(), branches.iter().map(|found| found.id));
            let ours = refs.tips().chain(refs.published.iter().copied());
            let private = self.repo.rev_list(&["--ignore-missing"], theirs, ours)?;
            let private: BTreeSet<_> = private.lines().filter_map(Id::from_hex).collect();
            let is_private = |id| {
                !private.is_empty() && objects.peel(id).is_some_and(|id| private.contains(&id))
            };
            let tags = refs.refs.extract_if(.., |found| found.is_tag() && is_private(found.id));
            names.extend(tags.map(|tag| tag.name));
        }
        let was_ours =
            |stash: &&Stash| stash.branch().is_some_and(|it| self.has_visited(it.as_ref()));
        names.extend(stashes.iter().filter(was_ours).map(Stash::name));
        names.extend(
            branches.into_iter().map(|found| found.name).filter(|it| self.has_visited(it.as_ref())),
        );
        Ok(names)
    }
}
