use std::sync::Arc;

use leftoff_core::{Deadline, SinkError, SnapshotSink, Stored, Task};

use crate::Key;
use crate::alias::alias;
use crate::cipher::TaskCipher;
use crate::covered::Covered;

/// A task as one key sees it, or as it is seen with none.
#[derive(Clone)]
pub(crate) struct View {
    /// It takes and gives plain snapshots.
    pub(crate) sink: Arc<dyn SnapshotSink>,
    /// What the store calls the task.
    pub(crate) task: Task,
    cipher: Option<Arc<TaskCipher>>,
}

impl View {
    pub(crate) fn plain(sink: &Arc<dyn SnapshotSink>, task: &Task) -> Self {
        Self { sink: sink.clone(), task: task.clone(), cipher: None }
    }

    pub(crate) fn keyed(
        sink: &Arc<dyn SnapshotSink>,
        key: &Key,
        name: &Task,
    ) -> Result<Self, SinkError> {
        let task = if sink.privacy().needs_task_names { name.clone() } else { alias(key, name)? };
        let cipher = TaskCipher::new(key, &task, (task != *name).then(|| name.clone()));
        let shared = Arc::new(cipher.clone());
        if let Some(sink) = sink.through(shared.clone()) {
            return Ok(Self { sink: sink.into(), task, cipher: Some(shared) });
        }
        let cipher = Arc::new(cipher.repeatable(key, &task));
        let covered =
            Covered { sink: sink.clone(), cipher: cipher.clone(), key_id: key.id().into() };
        Ok(Self { sink: Arc::new(covered), task, cipher: Some(cipher) })
    }

    /// Notes that these snapshots are to be fetched through this view.
    pub(crate) fn claim(&self, found: impl IntoIterator<Item = Stored>) -> Vec<Stored> {
        found.into_iter().map(|stored| stored.found_in(self.sink.clone())).collect()
    }

    /// The real name of a task that is known by its alias, or that alias if no document opens.
    pub(crate) async fn real_name(self, by: Deadline) -> Result<Task, SinkError> {
        let name = || self.cipher.as_ref().and_then(|cipher| cipher.name().cloned());
        if self.sink.latest(&self.task, by).await.is_err() || name().is_none() {
            self.sink.catalog(&self.task, &|_| true, by).await?;
        }
        Ok(name().unwrap_or_else(|| self.task.clone()))
    }
}
