//! The earlier snapshots that tell superseded content from local work. One that cannot be read is
//! passed over, which can only make more conflicts.

use futures::future::join_all;
use leftoff_core::{Snapshot, Stored, Transfer, heads};

use super::Job;
use crate::Pipeline;
use crate::download::{fetch, patient};

/// How many are read to clear a conflict.
const MOST_READ: usize = 200;

#[derive(Clone, Default)]
pub(super) struct Ancestors {
    /// The last snapshot on which the workspace and the wanted one agreed.
    pub(super) base: Option<Snapshot>,
    pub(super) earlier: Vec<Snapshot>,
}

impl Ancestors {
    /// What the workspace holds, if the wanted snapshot is that or descends from it.
    pub(super) fn held(job: &Job) -> Self {
        let wanted = &job.snapshot.manifest;
        let is_base = |held: &Snapshot| {
            held.manifest
                .id
                .as_ref()
                .is_some_and(|id| wanted.id.as_ref() == Some(id) || wanted.ancestors.contains(id))
        };
        Self {
            base: job.files().outline(job.snapshot.here.clone()).filter(is_base),
            earlier: Vec::new(),
        }
    }

    /// The same, or else the point at which the two forked, or else the wanted snapshot's parent.
    pub(super) async fn nearest(pipeline: &Pipeline, job: &Job) -> Self {
        let (mut ancestors, wanted) = (Self::held(job), &job.snapshot.manifest);
        if ancestors.base.is_some() || !pipeline.sink.capabilities().keeps_history {
            return ancestors;
        }
        let ours = job.files().held().lineage();
        // Going back to an older snapshot has no base: all that came after would count as local edits.
        if !ours.is_empty() && !wanted.id.as_ref().is_some_and(|id| ours.contains(id)) {
            let all = stored_ancestors(pipeline, job).await;
            let shared = all
                .iter()
                .filter(|stored| stored.manifest.id.as_ref().is_some_and(|id| ours.contains(id)));
            if let Some(fork_point) = heads(shared).first() {
                ancestors.base = outline(pipeline, job, (*fork_point).clone()).await;
            }
        } else if let Some(parent) = &wanted.parent
            && let Ok(Some(parent)) = pipeline.sink.get(&pipeline.task, parent, patient()).await
        {
            ancestors.earlier.extend(outline(pipeline, job, parent).await);
        }
        ancestors
    }

    /// Says whether that added any.
    pub(super) async fn add_older(&mut self, pipeline: &Pipeline, job: &Job) -> bool {
        let mut older = stored_ancestors(pipeline, job).await;
        older.retain(|stored| {
            !self
                .base
                .iter()
                .chain(&self.earlier)
                .any(|known| known.manifest.id == stored.manifest.id)
        });
        older.sort_by(|a, b| b.order().cmp(&a.order()));
        let known = self.earlier.len();
        self.earlier.extend(
            join_all(
                older.into_iter().take(MOST_READ).map(|stored| outline(pipeline, job, stored)),
            )
            .await
            .into_iter()
            .flatten(),
        );
        self.earlier.len() > known
    }
}

async fn stored_ancestors(pipeline: &Pipeline, job: &Job) -> Vec<Stored> {
    let ancestors = &job.snapshot.manifest.ancestors;
    let mut all = if ancestors.is_empty() {
        Vec::new()
    } else {
        let pick = |id: &_| ancestors.contains(id);
        pipeline.sink.catalog(&pipeline.task, &pick, patient()).await.unwrap_or_default().read
    };
    all.retain(|stored| stored.manifest.id.as_ref().is_some_and(|id| ancestors.contains(id)));
    all
}

async fn outline(pipeline: &Pipeline, job: &Job, stored: Stored) -> Option<Snapshot> {
    let stored = stored.whole(pipeline.sink.as_ref(), &pipeline.task, patient()).await.ok()?;
    let transfer = Transfer::new(patient(), job.scratch.clone());
    let (blobs, failed) =
        fetch(pipeline.sink.as_ref(), &stored, stored.manifest.outline.clone(), &transfer).await;
    failed.is_empty().then(|| Snapshot {
        manifest: stored.manifest,
        blobs,
        here: job.snapshot.here.clone(),
    })
}
