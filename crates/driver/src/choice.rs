//! Which of a task's snapshots to read.

use leftoff_core::{Manifest, SnapshotId, Stored, heads};

use crate::download::patient;
use crate::held::TaskFiles;
use crate::{Error, Pipeline, Result};

/// The snapshot to read, and what stands against it.
pub(crate) struct Choice {
    /// It may be abridged.
    pub(crate) stored: Stored,
    /// The other heads: those of a fork, and for a snapshot that was named, newer ones too.
    pub(crate) rivals: Vec<SnapshotId>,
    /// The newer snapshot that was passed over, and what it lacks.
    pub(crate) passed_over: Option<(SnapshotId, Vec<String>)>,
}

impl Choice {
    /// Why the choice leaves something undone, unless the user made it.
    pub(crate) fn doubts(&self) -> Vec<String> {
        let rivals: Vec<_> = self.rivals.iter().map(SnapshotId::to_string).collect();
        let this = self.stored.manifest.id.clone().map(String::from).unwrap_or_default();
        let fork = (!rivals.is_empty()).then(|| {
            format!(
                "the task has forked: this is {this}, and the other sides are {}",
                rivals.join(", ")
            )
        });
        let lost = self.passed_over.as_ref().map(|(newer, problems)| {
            format!(
                "the newer snapshot {newer} lacks work, so this is the last whole one: {}",
                problems.join("; ")
            )
        });
        fork.into_iter().chain(lost).collect()
    }
}

impl Pipeline {
    pub(crate) async fn whole(&self, stored: Stored) -> Result<Stored> {
        Ok(stored.whole(self.sink.as_ref(), &self.task, patient()).await?)
    }

    /// The snapshot with this id, or else the best head: of those that lack least, the one stored last.
    pub(crate) async fn choose(&self, id: Option<&SnapshotId>) -> Result<Choice> {
        let (sink, task, seen) = (self.sink.as_ref(), &self.task, self.seen());
        let named = async {
            let Some(id) = id else { return Ok(None) };
            let named = sink.get(task, id, patient()).await?;
            named.map(Some).ok_or_else(|| Error::UnknownSnapshot(id.clone()))
        };
        let (named, latest) =
            tokio::try_join!(named, async { Ok(sink.latest(task, patient()).await?) })?;
        self.check_key(&seen, &latest)?;
        let mut candidates = heads(&latest);
        let whole_history = self.check_not_rolled_back(&seen, &latest);
        // Naming one of its heads accepts the store as it is.
        let is_accepted = whole_history.is_err() && ids(&candidates).any(|head| Some(&head) == id);
        self.note_seen(candidates.iter().map(|head| &head.manifest), is_accepted);
        if id.is_none() {
            whole_history?;
        }
        if candidates.is_empty() && id.is_none() && sink.privacy().has_locked_tasks {
            return Err(Error::MaybeLocked(task.clone()));
        }
        if let (Some(stored), Some(id)) = (named, id) {
            let rivals = ids(&candidates).filter(|other| other != id).collect();
            return Ok(Choice { stored, rivals, passed_over: None });
        }

        // Only a fork is worth reading what the workspace remembers.
        if candidates.len() > 1 {
            let held = TaskFiles::new(&self.workspace, Some(task)).held();
            let is_closed = |id| held.chosen_over.contains(id) && held.id.as_ref() != Some(id);
            let open = candidates.iter().filter(|head| !head.manifest.id.iter().any(is_closed));
            let open: Vec<_> = open.copied().collect();
            if !open.is_empty() {
                candidates = open;
            }
        }
        candidates.sort_by_key(|head| (head.manifest.is_degraded(), !head.manifest.complete));
        let (head, rivals) = candidates.split_first().ok_or_else(|| Error::NoSnapshot {
            store: sink.capabilities().location,
            task: task.clone(),
        })?;
        let older = last_that(head, &latest, |it| !it.is_degraded())
            .filter(|it| it.manifest.id != head.manifest.id);
        Ok(Choice {
            passed_over: older
                .and(head.manifest.id.clone())
                .map(|id| (id, head.manifest.problems())),
            rivals: ids(rivals).collect(),
            stored: older.unwrap_or(head).clone(),
        })
    }
}

fn ids(snapshots: &[&Stored]) -> impl Iterator<Item = SnapshotId> {
    snapshots.iter().filter_map(|stored| stored.manifest.id.clone())
}

/// `head`, or else its newest ancestor among `all`, that `is_good`.
pub(crate) fn last_that<'a>(
    head: &'a Stored,
    all: &'a [Stored],
    is_good: fn(&Manifest) -> bool,
) -> Option<&'a Stored> {
    let ancestors = all.iter().filter(|stored| {
        stored.manifest.id.as_ref().is_some_and(|id| head.manifest.ancestors.contains(id))
    });
    heads(ancestors.chain([head]).filter(|stored| is_good(&stored.manifest))).first().copied()
}
