//! The earlier snapshots that tell superseded content from local work. One that cannot be read is
//! passed over, which can only make more conflicts.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use futures::future::join_all;
use leftoff_core::{Aim, Lineage, Proof, Snapshot, SnapshotId, Stored, Transfer, heads};
use leftoff_timeline::View;
use leftoff_worktree::Ignoring;

use super::Job;
use crate::download::{fetch, patient};
use crate::gaps::Gaps;
use crate::{Pipeline, Result};

/// How many are read to clear a conflict.
const MOST_READ: usize = 200;

#[derive(Clone, Debug, Default)]
pub(super) struct Ancestors {
    /// The last snapshot on which the workspace and the wanted one agreed.
    pub(super) base: Option<Snapshot>,
    pub(super) earlier: Vec<Snapshot>,
    /// The gaps of this workspace, and of the wanted snapshot's.
    gaps: [Gaps; 2],
    /// Where the base says nothing, so that what came before it counts.
    silent: Gaps,
    /// The projects that were made since, and stay as they are ignored.
    spared: HashSet<PathBuf>,
    /// In a rewind, the only refs that give way.
    touched: Option<HashSet<PathBuf>>,
}

impl Proof for Ancestors {
    fn holds(&self, ancestor: &Snapshot, path: &Path) -> bool {
        let Some(id) = &ancestor.manifest.id else {
            let is_ref = || path.iter().any(|name| name == ".git");
            return !self.spared.contains(path)
                && self.touched.as_ref().is_none_or(|touched| touched.contains(path) || !is_ref());
        };
        let is_hidden = |id: &SnapshotId| self.gaps.iter().any(|gaps| gaps.hide(id, path));
        // Content from before the base is there only if someone put it back, which is work.
        let is_outdated_by = |base: &Snapshot| {
            base.manifest.ancestors.contains(id)
                && !self.silent.cover(path)
                && !base.manifest.id.as_ref().is_some_and(is_hidden)
        };
        !is_hidden(id) && !self.base.as_ref().is_some_and(is_outdated_by)
    }
}

impl Ancestors {
    /// For a restore that replaces all of the `present`.
    pub(super) fn replacing(present: Snapshot, job: &Job) -> Result<Self> {
        let (touched, is_rewind) = (HashSet::from_iter(job.touched()), job.aim() == Aim::Rewind);
        let wanted = job.placed(job.snapshot.manifest.repos.iter().map(|repo| &repo.path));
        let (now, then) = (Ignoring::new(job.workspace.root()), View::ignored_in(&job.snapshot)?);
        let roots = present.manifest.repos.iter().map(|repo| repo.path.clone());
        let new = roots.filter(|root| !wanted.contains(root) && !touched.contains(root));
        let spared =
            new.filter(|root| now.hides(root) || then.iter().any(|it| root.starts_with(it)));
        Ok(Self {
            spared: spared.filter(|_| is_rewind).collect(),
            touched: is_rewind.then_some(touched),
            earlier: Vec::from_iter(
                job.files().outline(present.here.clone()).filter(|_| !is_rewind),
            ),
            base: Some(present),
            ..Self::default()
        })
    }

    /// What the workspace holds, if the wanted snapshot is that or descends from it.
    pub(super) fn held(job: &Job) -> Self {
        let wanted = job.snapshot.manifest.lineage();
        let held = job.files().outline(job.snapshot.here.clone());
        let gaps = [job.held.gaps.clone(), Gaps::of_source(&job.snapshot)];
        Self { gaps, ..Self::default() }
            .with_base(held.filter(|held| is_in(&wanted, &held.manifest.id)))
    }

    fn with_base(self, base: Option<Snapshot>) -> Self {
        Self { silent: base.as_ref().map(Gaps::of).unwrap_or_default(), base, ..self }
    }

    /// The same, or else the point at which the two forked, or else the wanted snapshot's parent.
    pub(super) async fn nearest(pipeline: &Pipeline, job: &Job) -> Self {
        let (mut ancestors, wanted) = (Self::held(job), &job.snapshot.manifest);
        // Going back has no base: all that came after would count as edits to keep.
        if ancestors.base.is_some()
            || !pipeline.sink.capabilities().keeps_history
            || job.goes_back()
        {
            return ancestors;
        }
        if !job.taken.is_empty() {
            let shared = stored_ancestors(pipeline, job, |id| job.taken.contains(id)).await;
            if let Some(fork_point) = heads(&shared).first() {
                return ancestors.with_base(outline(pipeline, job, (*fork_point).clone()).await);
            }
        }
        if let Some(parent) = &wanted.parent
            && let Ok(Some(parent)) = pipeline.sink.get(&pipeline.task, parent, patient()).await
        {
            ancestors.earlier.extend(outline(pipeline, job, parent).await);
        }
        ancestors
    }

    /// Adds all others that may count, and says whether there were any.
    pub(super) async fn add_more(&mut self, pipeline: &Pipeline, job: &Job) -> bool {
        let has_gaps = self.gaps.iter().chain([&self.silent]).any(|gaps| !gaps.is_empty());
        let may_count = |id: &SnapshotId| {
            let is_it = |known: &Snapshot| known.manifest.id.as_ref() == Some(id);
            let is_older = |base: &Snapshot| base.manifest.ancestors.contains(id);
            !self.base.iter().chain(&self.earlier).any(is_it)
                && self.base.as_ref().map_or(!job.goes_back(), |base| has_gaps || !is_older(base))
        };
        let mut more = stored_ancestors(pipeline, job, may_count).await;
        more.sort_by(|a, b| b.order().cmp(&a.order()));
        let read = more.into_iter().take(MOST_READ).map(|stored| outline(pipeline, job, stored));
        let known = self.earlier.len();
        self.earlier.extend(join_all(read).await.into_iter().flatten());
        self.earlier.len() > known
    }
}

fn is_in(lineage: &Lineage, id: &Option<SnapshotId>) -> bool {
    id.as_ref().is_some_and(|id| lineage.contains(id))
}

async fn stored_ancestors(
    pipeline: &Pipeline,
    job: &Job,
    is_wanted: impl Fn(&SnapshotId) -> bool + Sync,
) -> Vec<Stored> {
    let ancestors = &job.snapshot.manifest.ancestors;
    if ancestors.is_empty() {
        return Vec::new();
    }
    let pick = |id: &_| ancestors.contains(id) && is_wanted(id);
    let mut all =
        pipeline.sink.catalog(&pipeline.task, &pick, patient()).await.unwrap_or_default().read;
    all.retain(|stored| stored.manifest.id.as_ref().is_some_and(pick));
    all
}

async fn outline(pipeline: &Pipeline, job: &Job, stored: Stored) -> Option<Snapshot> {
    let stored = stored.whole(pipeline.sink.as_ref(), &pipeline.task, patient()).await.ok()?;
    let transfer = Transfer::new(patient(), job.timeline.scratch().clone());
    let (blobs, failed) =
        fetch(pipeline.sink.as_ref(), &stored, stored.manifest.outline.clone(), &transfer).await;
    failed.is_empty().then(|| Snapshot::new(stored.manifest, blobs, job.snapshot.here.clone()))
}
