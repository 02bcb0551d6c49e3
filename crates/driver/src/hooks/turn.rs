//! What is done when a turn starts or ends.

use leftoff_core::Cancel;
use leftoff_runs::{About, RunId, Status};

use super::Tools;
use crate::{Driver, Result};

/// A turn that has only just begun is among this many of the newest runs.
const RECENT_RUNS: usize = 16;

/// What must be in the records before the agent may go on.
pub(super) enum Change {
    /// Opens a record.
    Begin { run: RunId, title: Option<String> },
    /// Tells a record, if it is still open, whose process it belongs to.
    Adopt(RunId),
}

impl Change {
    /// A capture that is cancelled still leaves a record.
    pub(super) fn make(
        self,
        driver: &Driver,
        harness: &str,
        owner: Option<u32>,
        tools: &Tools<'_>,
    ) -> Result<()> {
        let (about, cancel) = (About { owner, ..About::default() }, tools.cancel);
        match self {
            Self::Begin { run, title } => {
                driver.begin(
                    &run,
                    About { title, harness: Some(harness.into()), ..about },
                    cancel,
                )?;
                tools.vouch(&run, harness);
                Ok(())
            }
            Self::Adopt(run) => {
                let runs = driver.runs().list(RECENT_RUNS)?;
                let is_open = runs.iter().any(|it| it.id == run && it.status == Status::Running);
                if is_open { driver.begin(&run, about, cancel) } else { Ok(()) }
            }
        }
    }
}

/// What the end of a turn or a session leaves to do: first [`record`](Self::record), which the
/// next turn should wait for, and then [`send`](Self::send), which nothing need wait for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Save {
    /// The open turn's run and the status that it gets, which is `Running` if it goes on.
    pub turn: Option<(RunId, Status)>,
    /// Whether the session has ended.
    pub is_last: bool,
}

impl Save {
    /// In a workspace so large that its record takes much longer than a checkpoint, takes the one
    /// that ends the turn, and gives true. The next turn then need not wait for the record.
    pub(super) fn stop(&self, tools: &Tools<'_>) -> bool {
        let runs = tools.runs();
        let ends = self.turn.as_ref().filter(|(_, status)| *status != Status::Running);
        let is_large = || tools.workspace.has_watcher() || runs.timeline().inherits();
        ends.filter(|_| !self.is_last && is_large())
            .is_some_and(|(run, status)| runs.stop(run, *status, tools.cancel).is_ok())
    }

    /// Writes the turn's record. This blocks, and is local.
    pub fn record(&self, driver: &Driver, cancel: &Cancel) -> Result<()> {
        let Some((run, status)) = &self.turn else { return Ok(()) };
        // The task may have been set only during the turn.
        driver.send_later(run);
        match status {
            Status::Running => _ = driver.runs().checkpoint(run, cancel)?,
            ended => _ = driver.end(run, *ended, None, cancel)?,
        }
        Ok(())
    }

    /// Takes a snapshot, if the driver hands off. That the store fails is only a warning.
    pub async fn send(&self, driver: &Driver) -> Result<()> {
        let Some(pipeline) = driver.pipeline() else { return Ok(()) };
        pipeline.checkpoint_coalesced(self.is_last).await
    }
}
