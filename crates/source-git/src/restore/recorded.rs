//! A repository as snapshots recorded it, read as untrusted input.

use std::collections::HashMap;
use std::path::Path;

use bstr::{BStr, ByteSlice};
use leftoff_core::{
    Blob, Declaration, Proof, RepoEntry, RestoreContext, Snapshot, SourceError, Version,
};
use leftoff_worktree::{relative, under};

use super::{Result, check_path};
use crate::state::{Change, Origin, RepoState, branch_of_key, ref_path};

/// A repository as one snapshot recorded it.
pub(crate) struct Recorded<'a> {
    pub(super) snapshot: &'a Snapshot,
    pub(super) entry: &'a RepoEntry,
    pub(crate) state: RepoState,
    /// The content of each file that travelled whole.
    pub(crate) whole: HashMap<&'a BStr, Option<&'a Blob>>,
}

/// The repository to reproduce, and what its ancestors had.
pub(super) struct Sides<'a> {
    pub(super) wanted: Recorded<'a>,
    pub(super) base: Option<Recorded<'a>>,
    pub(super) earlier: Vec<Recorded<'a>>,
}

impl<'a> Sides<'a> {
    /// The base's and the earlier ones' repository at `root`.
    pub(super) fn past(
        root: &Path,
        context: &RestoreContext<'a>,
    ) -> (Option<Recorded<'a>>, Vec<Recorded<'a>>) {
        let read = |ancestor| Recorded::of_ancestor(ancestor, root, context.proof);
        let base = context.base.filter(|base| context.proof.holds(base, root));
        (base.and_then(read), context.earlier.iter().filter_map(read).collect())
    }
    pub(super) fn ancestors(&self) -> impl Iterator<Item = &Recorded<'a>> {
        self.base.iter().chain(&self.earlier)
    }
}

impl<'a> Recorded<'a> {
    /// `None` if the snapshot has no state for it, as a plain Oz snapshot does not.
    pub(crate) fn read(snapshot: &'a Snapshot, entry: &'a RepoEntry) -> Result<Option<Self>> {
        let Some(blob) = snapshot.blob(entry.state_file.as_ref()) else { return Ok(None) };
        let damaged = |error| {
            SourceError::Refused(format!("the state of {:?} is damaged: {error}", entry.path))
        };
        let mut state: RepoState = serde_json::from_slice(&blob.read()?).map_err(damaged)?;
        let paths = state
            .files
            .iter()
            .map(|change| &change.path)
            .chain(state.index.staged.iter().map(|staged| &staged.path));
        paths.into_iter().try_for_each(|path| check_path(path.as_ref()))?;
        state.files.sort_by(|a, b| a.path.cmp(&b.path));
        state.index.staged.sort_by(|a, b| a.path.cmp(&b.path));
        state.setup.refs.refs.sort_by(|a, b| a.name.cmp(&b.name));
        if snapshot.kept.is_none() {
            (state.setup.operation, state.local) = (state.setup.operation.made_harmless(), None);
        }

        let own = snapshot
            .manifest
            .files
            .iter()
            .filter(|file| file.source.as_deref() == Some(Declaration::REPO));
        let files: HashMap<_, _> =
            own.filter_map(|file| Some((relative(&entry.path, &file.path)?, file))).collect();
        // The manifest has the last word on these, since an upload may fail or read a file anew.
        state.files.retain_mut(|change| {
            if change.from != Origin::File {
                return true;
            }
            let file = files.get(change.path.as_bstr());
            change.version = file.and_then(|file| snapshot.version_of(file));
            change.version.is_some() || file.is_some_and(|file| file.outcome.missing)
        });
        let whole = files
            .into_iter()
            .map(|(path, file)| (path, snapshot.blob(file.snapshot_file.as_ref())))
            .collect();
        Ok(Some(Self { snapshot, entry, state, whole }))
    }

    /// The repository that an ancestor had at `root`, without what it proves nothing about.
    pub(super) fn of_ancestor(
        ancestor: &'a Snapshot,
        root: &Path,
        proof: &dyn Proof,
    ) -> Option<Self> {
        let is_here =
            |entry: &&RepoEntry| ancestor.place(&entry.path).is_ok_and(|it| it.path == root);
        let mut recorded =
            Self::read(ancestor, ancestor.manifest.repos.iter().find(is_here)?).ok()??;
        let RepoState { setup, index, files, .. } = &mut recorded.state;
        files.retain(|change| proof.holds(ancestor, &under(root, &change.path)));
        index.staged.retain(|staged| proof.holds(ancestor, &under(root, &staged.path)));

        let holds = |name: &[u8]| proof.holds(ancestor, &ref_path(root, name));
        setup.refs.refs.retain(|found| holds(&found.name));
        setup.refs.aliases.retain(|alias| holds(&alias.name));
        setup.refs.stashes.retain(|stash| holds(&stash.name()));
        setup.settings.config.retain(|key, _| branch_of_key(key).is_none_or(|name| holds(&name)));
        if !proof.holds(ancestor, root) {
            (setup.refs.head, setup.operation) = Default::default();
        }
        Some(recorded)
    }

    pub(super) fn change(&self, path: &BStr) -> Option<&Change> {
        self.state.change(path)
    }

    /// What it had on disk, unless that was a plain checkout.
    pub(super) fn listed(&self, path: &BStr) -> Option<Option<Version>> {
        let skipped =
            || crate::state::covers(&self.state.index.skip_worktree, path).then_some(None);
        self.change(path).map(|change| change.version).or_else(skipped)
    }
}
