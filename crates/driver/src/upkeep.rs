//! Looking after a store: listing, verifying and removing snapshots.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::{
    Catalog, Damage, MANIFEST_NAME, Manifest, Scratch, SnapshotId, SnapshotSink, Stored, Swept,
    Task, Transfer, heads,
};
use leftoff_timeline::thinning_slot;
use schemars::JsonSchema;
use serde::Serialize;

use crate::choice::last_that;
use crate::download::patient;
use crate::records::StoredRun;
use crate::{Error, Pipeline, Result};

/// A store, apart from any workspace.
#[derive(Clone)]
pub struct Store(Arc<dyn SnapshotSink>);

/// Which snapshots to keep. Every head stays, with its last ancestor that is not degraded and
/// its last complete one.
#[derive(Clone, Copy, Debug)]
pub enum Retention {
    /// Thin out checkpoints as they age, and keep those with a finished run's record.
    Thin,
    /// The same, and remove all that are older than this.
    Within(Duration),
    /// Keep nothing, not even heads.
    DropTask,
}

/// What checking one snapshot found.
#[derive(Clone, Debug, Serialize)]
pub struct Verified {
    /// Its id.
    pub snapshot: Option<SnapshotId>,
    /// The blobs that are missing or damaged, each with the cause.
    pub damaged: Vec<(String, String)>,
}

/// What was removed from one task, or in a dry run would be.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Collected {
    /// The snapshots.
    pub removed: Vec<SnapshotId>,
    /// How many stay.
    pub kept: usize,
    /// The content.
    pub freed: Swept,
}

impl Pipeline {
    /// Its store.
    pub fn store(&self) -> Store {
        Store(self.sink.clone())
    }

    /// The snapshot that a user has named by its id or the start of that, if they have.
    pub async fn named(&self, start: Option<&str>) -> Result<Option<SnapshotId>> {
        let Some(start) = start else { return Ok(None) };
        let found = self.store().find(&self.task, start).await?;
        found.or(start.parse().ok()).map(Some).ok_or_else(|| Error::NoSuchMoment(start.into()))
    }
}

impl Store {
    /// The store behind this sink.
    pub fn new(sink: Box<dyn SnapshotSink>) -> Self {
        Self(sink.into())
    }

    /// The sink.
    pub fn sink(&self) -> &dyn SnapshotSink {
        self.0.as_ref()
    }

    /// The tasks that have snapshots, sorted.
    pub async fn tasks(&self) -> Result<Vec<Task>> {
        let mut tasks = self.0.tasks(patient()).await?;
        tasks.sort();
        Ok(tasks)
    }

    /// A task's snapshots, the one stored last first. One that cannot be read hides no other, and
    /// a long one is [abridged](Stored::is_abridged).
    pub async fn snapshots(&self, task: &Task) -> Result<Catalog> {
        self.catalog(task, None).await
    }

    /// The id of the task's only snapshot whose id starts with `start`, if there is any.
    pub async fn find(&self, task: &Task, start: &str) -> Result<Option<SnapshotId>> {
        let Catalog { read, passed_over, .. } = self.0.catalog(task, &|_| false, patient()).await?;
        let all = read.into_iter().filter_map(|it| it.manifest.id).chain(passed_over);
        let fits = |id: &SnapshotId| !start.is_empty() && id.to_string().starts_with(start);
        let mut found = Vec::from_iter(BTreeSet::from_iter(all.filter(fits)));
        match found.len() {
            0 | 1 => Ok(found.pop()),
            _ => Err(Error::Ambiguous(start.into(), found.into_iter().map(Into::into).collect())),
        }
    }

    async fn catalog(&self, task: &Task, only: Option<&SnapshotId>) -> Result<Catalog> {
        let pick = |id: &SnapshotId| only.is_none_or(|only| only == id);
        let mut catalog = self.0.catalog(task, &pick, patient()).await?;
        catalog.read.retain(|stored| only.is_none() || stored.manifest.id.is_some());
        catalog.read.sort_by(|a, b| b.order().cmp(&a.order()));
        Ok(catalog)
    }

    /// Checks every blob of a task's snapshots, or of one, against its hash. Damaged content is
    /// set aside, so that the next snapshot stores it again.
    pub async fn verify(
        &self,
        task: &Task,
        only: Option<&SnapshotId>,
        scratch: &Scratch,
    ) -> Result<Vec<Verified>> {
        let Catalog { read, unreadable, .. } = self.catalog(task, only).await?;
        let damage = self.0.verify(&read, &Transfer::new(patient(), scratch.clone())).await;
        let unreadable = unreadable
            .into_iter()
            .map(|(id, error)| (Some(id), vec![(MANIFEST_NAME.into(), error)]));
        let found = read.into_iter().map(|stored| stored.manifest.id).zip(damage).chain(unreadable);
        let verified = |(snapshot, damage): (_, Damage)| Verified {
            snapshot,
            damaged: damage.into_iter().map(|(blob, error)| (blob, error.message)).collect(),
        };
        Ok(found.map(verified).collect())
    }

    /// Removes what `retention` does not keep: manifests first, and then the content that only
    /// they needed. It is safe while others write.
    pub async fn collect(
        &self,
        task: &Task,
        retention: Retention,
        dry_run: bool,
    ) -> Result<Collected> {
        let mut catalog = self.snapshots(task).await?;
        // Nobody can tell what an unreadable snapshot needs, so it goes only with its task.
        let mut removed = Vec::new();
        if matches!(retention, Retention::DropTask) {
            removed.extend(catalog.unreadable.drain(..).map(|(id, _)| id));
        }
        let count = catalog.read.len() + removed.len();
        removed.extend(expired(&catalog.all()?, retention, Timestamp::now()));
        if !dry_run && !removed.is_empty() {
            self.0.remove(task, &removed, patient()).await?;
        }
        let freed = self.0.sweep(task, dry_run.then_some(&removed), patient()).await?;
        Ok(Collected { kept: count - removed.len(), removed, freed })
    }
}

/// `snapshots` are newest first, so the last one of each span is the one that stays.
fn expired(snapshots: &[Stored], retention: Retention, now: Timestamp) -> Vec<SnapshotId> {
    let limit = match retention {
        Retention::DropTask => {
            return snapshots.iter().filter_map(|stored| stored.manifest.id.clone()).collect();
        }
        Retention::Within(limit) => limit,
        Retention::Thin => Duration::MAX,
    };
    let kinds: [fn(&Manifest) -> bool; 3] = [|_| true, |it| !it.is_degraded(), |it| it.complete];
    let needed = heads(snapshots)
        .into_iter()
        .flat_map(|head| kinds.map(|kind| last_that(head, snapshots, kind)));
    let needed: HashSet<_> = needed.flatten().map(|stored| &stored.manifest.id).collect();
    let mut spans = HashSet::new();
    let is_expired = |stored: &&Stored| {
        let Some((id, time)) =
            stored.manifest.id.as_ref().zip(stored.stored_at.or(stored.manifest.created_at))
        else {
            return false;
        };
        let age = now.duration_since(time).try_into().unwrap_or(Duration::ZERO);

        let ends_a_run = StoredRun::all_in(&stored.manifest).any(|run| run.has_ended());
        let is_thinned = !ends_a_run
            && thinning_slot(time, now).is_some_and(|slot| {
                !spans.insert((id.line().to_owned(), stored.manifest.is_degraded(), slot))
            });
        !needed.contains(&stored.manifest.id) && (age >= limit || is_thinned)
    };
    snapshots.iter().filter(is_expired).filter_map(|stored| stored.manifest.id.clone()).collect()
}

#[cfg(test)]
mod tests {

    use super::*;

    const NOW: Timestamp = Timestamp::constant(100 * 86_400, 0);

    /// One line of snapshots with these ages in minutes, newest first.
    fn line(ages: &[i64]) -> Vec<Stored> {
        let stored = |(at, age): (usize, &i64)| {
            let number = ages.len() - at;
            let mut manifest = Manifest {
                id: Some(format!("a-{number}-x").parse().unwrap()),
                ordinal: number as u64,
                ..Manifest::default()
            };
            manifest.ancestors.add(&format!("a-{}-x", number - 1).parse().unwrap());
            Stored::new(manifest, Some(NOW - jiff::SignedDuration::from_mins(*age)), ())
        };
        ages.iter().enumerate().map(stored).collect()
    }

    fn removed(snapshots: &[Stored], retention: Retention) -> Vec<u64> {
        expired(snapshots, retention, NOW).iter().map(SnapshotId::number).collect()
    }

    #[test]
    fn two_hours_stay_whole_and_older_ones_are_thinned() {
        assert_eq!(
            removed(&line(&[1, 2, 61, 119, 190, 200, 250, 5000, 5100]), Retention::Thin),
            [4, 1]
        );
    }

    #[test]
    fn a_head_and_its_last_whole_ancestor_outlast_any_limit() {
        let mut snapshots = line(&[9000, 9001, 9002, 9003]);
        snapshots[..2]
            .iter_mut()
            .for_each(|stored| _ = stored.manifest.lost.insert("patch".into(), "503".into()));
        assert_eq!(removed(&snapshots, Retention::Within(Duration::ZERO)), [3, 1]);
        assert_eq!(removed(&snapshots, Retention::DropTask), [4, 3, 2, 1]);
    }
}
