//! Conversations on their way from a store. No failure here undoes a restore.

use std::collections::{BTreeMap, HashMap};

use leftoff_conversations::{Arrival, KIND, Origin};
use leftoff_core::{Blob, Manifest, SnapshotId, Stored, Task, Transfer};

use crate::download::{fetch, patient};
use crate::{Pipeline, Result, Workspace};

impl Pipeline {
    /// Takes in the conversations of a snapshot that `workspace` has restored. With `and_beside`,
    /// also those of the snapshots that it does not descend from. Gives what went wrong.
    pub(crate) async fn receive(
        &self,
        workspace: &Workspace,
        restored: &Stored,
        and_beside: bool,
    ) -> Vec<String> {
        let mut problems = Vec::new();
        let receive = async {
            let beside = if and_beside {
                self.beside(workspace, &restored.manifest).await?
            } else {
                Vec::new()
            };
            let is_later =
                |it: &&Stored| it.manifest.unchanged && it.manifest.parent == restored.manifest.id;
            let (later, aside): (Vec<_>, Vec<_>) = beside.iter().partition(is_later);
            let followed = [restored].into_iter().chain(later).map(|it| (it, Origin::Followed));
            for (stored, origin) in aside.into_iter().map(|it| (it, Origin::Aside)).chain(followed)
            {
                problems.extend(self.receive_one(workspace, stored, origin).await?);
            }
            Result::<_>::Ok(())
        };
        let failure = receive.await.err();
        problems.extend(failure.map(|error| format!("a conversation may be missing: {error}")));
        problems
    }

    /// The last snapshot of each other line, oldest first: the other sides of a fork, and talk
    /// that changed no file.
    async fn beside(&self, workspace: &Workspace, restored: &Manifest) -> Result<Vec<Stored>> {
        let (task, mut known) = (self.task.clone(), restored.lineage());
        known.merge(&workspace.at_shelf(move |shelf, _| Ok(shelf.seen(&task))).await?);
        let is_new = |id: &SnapshotId| !known.contains(id);
        let mut read = self.sink.catalog(&self.task, &is_new, patient()).await?.read;
        read.retain(|it| {
            it.manifest.id.as_ref().is_some_and(is_new) && it.manifest.sources.contains_key(KIND)
        });
        read.sort_by_key(|it| it.manifest.id.as_ref().map(SnapshotId::number));
        let line = |it: &Stored| it.manifest.id.as_ref().map(|id| id.line().to_owned());
        let last: BTreeMap<_, _> = read.into_iter().map(|it| (line(&it), it)).collect();
        let mut last: Vec<_> = last.into_values().collect();
        last.sort_by(|a, b| a.order().cmp(&b.order()));
        Ok(last)
    }

    async fn receive_one(
        &self,
        workspace: &Workspace,
        stored: &Stored,
        origin: Origin,
    ) -> Result<Vec<String>> {
        if !stored.manifest.sources.contains_key(KIND) {
            return Ok(Vec::new());
        }
        let (manifest, task) = (stored.manifest.abridged(), self.task.clone());
        let asked = manifest.clone();
        let names = workspace.at_shelf(move |shelf, _| Ok(shelf.lacks(&asked))).await?;
        let transfer = Transfer::new(patient(), workspace.state().scratch());
        let (blobs, _) = fetch(self.sink.as_ref(), stored, names, &transfer).await;
        let arrival = Arrival { manifest, blobs, origin };
        workspace.at_shelf(move |shelf, _| Ok(shelf.receive(Some(&task), &arrival))).await
    }
}

/// Takes in the conversations of a snapshot whose blobs are here, and gives what went wrong.
pub(crate) async fn receive_in_hand(
    workspace: &Workspace,
    task: Option<Task>,
    (manifest, blobs): (Manifest, HashMap<String, Blob>),
) -> Vec<String> {
    let arrival = Arrival { manifest, blobs, origin: Origin::Followed };
    let received = workspace.at_shelf(move |shelf, _| Ok(shelf.receive(task.as_ref(), &arrival)));
    received.await.unwrap_or_else(|error| vec![format!("a conversation may be missing: {error}")])
}
