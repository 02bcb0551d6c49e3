//! Packing the objects that the remote may lack.

use std::collections::BTreeSet;
use std::path::Path;

use bstr::ByteSlice;
use leftoff_core::{Blob, CaptureContext};
use leftoff_git::{Id, Mode, Repo, Result};

use super::cloned_tags::left_to_remote;
use crate::bundles::{Chain, Listing, Scope, format};
use crate::cache::Cache;
use crate::lfs::{self, Pointees};
use crate::state::{History, Ref, RepoState};

/// A repository's [`History`], before its blobs have names.
#[derive(Default)]
pub(super) struct Packed {
    pub(super) history: History,
    pub(super) bundles: Vec<Blob>,
    pub(super) refs_bundle: Option<Blob>,
    pub(super) staged_pack: Option<Blob>,
    pub(super) lfs: Vec<(Id, Blob)>,
}

/// Both parts are cached, so that a checkpoint with no new commit runs no git at all.
pub(super) fn pack(repo: &Repo, state: &RepoState, context: &CaptureContext) -> Result<Packed> {
    let history =
        History { shallow: repo.shallow(), filter: repo.partial_filter(), ..History::default() };
    let mut packed = Packed { history, ..Packed::default() };
    packed.add_commits(repo, state, context)?;
    packed.add_staged(repo, state, context)?;
    Ok(packed)
}

impl Packed {
    fn add_commits(
        &mut self,
        repo: &Repo,
        state: &RepoState,
        context: &CaptureContext,
    ) -> Result<()> {
        let (refs, history) = (&state.setup.refs, &mut self.history);
        let tips: BTreeSet<_> =
            refs.tips().chain(state.setup.operation.commits(repo.objects())).collect();
        let (scope, left) = scope(repo, state, &history.shallow, context)?;
        history.tag_bases = left.iter().map(|tag| tag.id).collect();
        if tips.is_subset(&scope.lasting) && scope.tags.is_empty() && scope.shallow.is_empty() {
            history.bases = tips.into_iter().collect();
            return Ok(());
        }
        let chain = Chain::new(&context.cache, &context.workspace, repo.root());
        // A checkout makes a partial clone fetch objects, so HEAD counts.
        let (found, bundles) = chain.cache.get(&(&tips, &scope, refs.head.commit), || {
            let listing = Listing::of(repo, &tips, &scope, &chain.cache)?;
            let bundles = chain.update(repo, &listing, &context.scratch)?;
            Ok(((listing.bases, listing.tag_bases, listing.depth, listing.lfs), bundles))
        })?;
        let (tag_bases, pointees): (Vec<Id>, Pointees);
        (history.bases, tag_bases, history.depth, pointees) = found;
        history.tag_bases.extend(tag_bases);
        if !bundles.is_empty() {
            let named = refs.refs.iter().filter(|found| !is_among(found, &left));
            let named = named.map(|found| (found.id, found.name.as_bstr()));
            let named = named.chain(refs.head.commit.map(|id| (id, "HEAD".into())));
            self.refs_bundle = Some(format::naming(repo.hash_kind(), &history.bases, named)?);
        }
        self.bundles = bundles;
        self.lfs.extend(pointees.blobs(repo));
        Ok(())
    }

    fn add_staged(
        &mut self,
        repo: &Repo,
        state: &RepoState,
        context: &CaptureContext,
    ) -> Result<()> {
        let staged = state.index.staged.iter().flat_map(|staged| &staged.slot.stages);
        let mut staged: BTreeSet<_> = staged
            .filter(|(_, entry)| entry.mode != Mode::Gitlink)
            .map(|(_, entry)| entry.id)
            .collect();
        // A partial clone may lack some, which are then the remote's to give.
        staged.retain(|&id| self.history.filter.is_none() || repo.objects().has(id));
        if staged.is_empty() {
            return Ok(());
        }
        let cache = Cache::new(&context.cache, &context.workspace, repo.root(), "staged");
        let (pointees, mut packs) = cache.get(&staged, || {
            let lines: String = staged.iter().map(|id| format!("{id}\n")).collect();
            let mut pointees = Pointees::default();
            pointees.add(repo, staged.iter().copied());
            pointees.look_again(repo);
            Ok((pointees, vec![cache.keep(|file| repo.write_pack(&lines, file))?]))
        })?;
        self.staged_pack = packs.pop();
        self.lfs.extend(pointees.blobs(repo));
        Ok(())
    }
}

fn is_among(found: &Ref, sorted: &[&Ref]) -> bool {
    sorted.binary_search_by_key(&&found.name, |other| &other.name).is_ok()
}

/// Also gives the tags that are left to the remote.
fn scope<'a>(
    repo: &Repo,
    state: &'a RepoState,
    shallow: &[Id],
    context: &CaptureContext,
) -> Result<(Scope, Vec<&'a Ref>)> {
    let refs = &state.setup.refs;
    let tags = refs.refs.iter().filter(|found| found.is_tag() && repo.objects().has(found.id));
    let mut tags: Vec<_> = tags.collect();
    // A remote inside the workspace is no more there at a restore than this repository is.
    let remote = state.setup.settings.remotes.first();
    let has_remote = remote.is_some_and(|remote| {
        let mut paths = remote.urls().map(|url| Path::new(url.trim_start_matches("file://")));
        !paths.any(|path| path.starts_with(&context.workspace))
    });
    let held = |ids: &[Id]| {
        let ids = ids.iter().chain(shallow).copied();
        ids.filter(|&id| has_remote && repo.objects().has(id)).collect()
    };
    let published = if tags.is_empty() { BTreeSet::new() } else { held(&refs.published) };
    let left = match remote.filter(|_| !published.is_empty() && shallow.is_empty()) {
        Some(remote) => {
            let cache = Cache::new(&context.cache, &context.workspace, repo.root(), "tags");
            left_to_remote(repo, remote, &tags, &published, &cache)?
        }
        None => Vec::new(),
    };
    tags.retain(|tag| !is_among(tag, &left));
    let scope = Scope {
        lasting: held(&refs.lasting),
        published,
        tags: tags.iter().map(|tag| tag.id).collect(),
        shallow: shallow.to_vec(),
        uses_lfs: lfs::is_used(repo),
    };
    Ok((scope, left))
}
