use std::sync::Arc;

use leftoff_core::{Cancel, SnapshotSink, Task};

use crate::{Declarer, Options, Workspace};

/// Hands one workspace's work off under one task. Cloning is cheap.
///
/// ```no_run
/// # async fn example(sink: Box<dyn leftoff_core::SnapshotSink>) -> Result<(), Box<dyn std::error::Error>> {
/// use leftoff_driver::{Pipeline, State, Workspace};
///
/// let workspace = Workspace::around(".".as_ref(), State::from_env()?)?;
/// Pipeline::new(workspace, "fix-login".parse()?, sink).snapshot().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Pipeline {
    pub(crate) workspace: Workspace,
    pub(crate) task: Task,
    pub(crate) sink: Arc<dyn SnapshotSink>,
    pub(crate) options: Options,
}

impl Pipeline {
    /// A pipeline with every registered source and the default options.
    pub fn new(workspace: Workspace, task: Task, sink: Box<dyn SnapshotSink>) -> Self {
        Self { workspace, task, sink: sink.into(), options: Options::default() }
    }

    /// The same with other options.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Its task.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// Writes to its declarations file.
    pub fn declarer(&self) -> Declarer {
        Declarer::new(&self.workspace, Some(&self.task), &self.options)
    }
}

/// Stops blocking work when the future that started it is dropped.
#[derive(Default)]
pub(crate) struct CancelOnDrop(pub(crate) Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}
