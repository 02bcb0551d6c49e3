//! Which objects the remote may lack.

use std::collections::{BTreeSet, HashSet};
use std::mem::take;

use bstr::ByteSlice;
use leftoff_git::{Id, ObjectKind, Repo, Result};
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::lfs::Pointees;

/// Enough for an amend, a popped stash or a short rebase.
const MOST_STEPS: usize = 16;

/// All that a [`Listing`] depends on, besides its tips.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Scope {
    /// History that need not travel.
    pub(crate) lasting: BTreeSet<Id>,
    pub(crate) tags: BTreeSet<Id>,
    /// History that need not travel for a tag's sake.
    pub(crate) published: BTreeSet<Id>,
    pub(crate) shallow: Vec<Id>,
    pub(crate) uses_lfs: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Listing {
    /// The tips that it has had of late, each with how many objects it had then.
    steps: Vec<(BTreeSet<Id>, usize)>,
    scope: Scope,
    /// Oldest first, with each commit before what it brings.
    pub(super) objects: Vec<Object>,
    pub(crate) bases: Vec<Id>,
    pub(crate) tag_bases: Vec<Id>,
    pub(crate) depth: Option<usize>,
    pub(crate) lfs: Pointees,
}

/// An object, and the path that it was found at unless it is a commit.
#[derive(Serialize, Deserialize)]
pub(super) struct Object(pub(super) Id, pub(super) Option<String>);

impl Listing {
    /// If history has grown from what it was at a recent listing, only what is new is walked.
    pub(crate) fn of(
        repo: &Repo,
        tips: &BTreeSet<Id>,
        scope: &Scope,
        cache: &Cache,
    ) -> Result<Self> {
        // A partial clone may have fetched more of its old commits since.
        let last = cache
            .read::<Self>("listing")
            .filter(|last| last.scope == *scope && repo.partial_filter().is_none());
        let mut listing = match last.and_then(|last| last.grown(repo, tips)) {
            Some(listing) => listing,
            None => Self::whole(repo, tips, scope)?,
        };
        listing.steps.push((tips.clone(), listing.objects.len()));
        listing.steps.drain(..listing.steps.len().saturating_sub(MOST_STEPS));
        listing.lfs.look_again(repo);
        cache.write("listing", &listing)?;
        Ok(listing)
    }

    pub(super) fn forget(cache: &Cache) {
        cache.forget("listing");
    }

    fn grown(mut self, repo: &Repo, tips: &BTreeSet<Id>) -> Option<Self> {
        let held = &self.steps.last()?.0 | &self.scope.lasting;
        let (objects, bases) = unpublished(repo, tips, &held).ok()?;
        // No tip of that step is lost, and nothing new rests on other history.
        let at = self.steps.iter().rposition(|(tips, _)| tips.iter().eq(&bases))?;
        let count = self.steps[at].1;
        self.steps.truncate(at + 1);
        if count < self.objects.len() {
            let kept = take(&mut self.objects).into_iter().take(count).collect();
            self.lfs = Pointees::default();
            self.add(repo, kept);
        }
        self.add(repo, objects);
        Some(self)
    }

    fn whole(repo: &Repo, tips: &BTreeSet<Id>, scope: &Scope) -> Result<Self> {
        let (mut objects, bases) = unpublished(repo, tips, &scope.lasting)?;
        let (tagged, mut tag_bases) = unpublished(repo, &scope.tags, &(&scope.published | tips))?;
        let carried: HashSet<_> = objects.iter().map(|&Object(id, _)| id).collect();
        tag_bases.retain(|id| !carried.contains(id));
        objects.extend(tagged);
        let depth = (!scope.shallow.is_empty() && !bases.is_empty())
            .then(|| repo.rev_list(&[], bases.iter().copied(), []))
            .transpose()?;
        let mut listing = Self {
            steps: Vec::new(),
            scope: scope.clone(),
            objects: Vec::new(),
            bases,
            tag_bases,
            depth: depth.map(|commits| commits.lines().count()),
            lfs: Pointees::default(),
        };
        listing.add(repo, objects);
        Ok(listing)
    }

    fn add(&mut self, repo: &Repo, objects: Vec<Object>) {
        self.lfs.add(repo, objects.iter().map(|&Object(id, _)| id));
        self.objects.extend(objects);
    }
}

/// The objects of `tips` that `held` lacks, and the commits that they rest on, sorted.
fn unpublished(
    repo: &Repo,
    tips: &BTreeSet<Id>,
    held: &BTreeSet<Id>,
) -> Result<(Vec<Object>, Vec<Id>)> {
    let mut options = vec!["--objects", "--boundary", "--reverse", "--in-commit-order"];
    options.extend(repo.partial_filter().map(|_| "--missing=allow-promisor"));
    let listed = if tips.is_subset(held) {
        Vec::new()
    } else {
        repo.rev_list(&options, tips.iter().copied(), held.iter().copied())?
    };
    let mut bases: BTreeSet<_> = tips.iter().filter_map(|&tip| repo.objects().peel(tip)).collect();
    let mut objects = Vec::new();
    for line in listed.lines() {
        let mut fields = line.splitn_str(2, " ");
        let (id, path) = (fields.next().unwrap_or_default(), fields.next());
        if let Some(boundary) = id.strip_prefix(b"-") {
            bases.extend(Id::from_hex(boundary));
        } else if let Some(id) = Id::from_hex(id) {
            bases.remove(&id);
            objects.push(Object(id, path.map(|path| path.to_str_lossy().into_owned())));
        }
    }
    bases.retain(|&id| matches!(repo.objects().header(id), Some((ObjectKind::Commit, _))));
    Ok((objects, bases.into_iter().collect()))
}
