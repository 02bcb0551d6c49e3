use leftoff_core::{SnapshotId, Task};
use leftoff_runs::{RunId, Status};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Handoff, Restored, Result};

/// How a run and its handoff went.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RunReport {
    /// The run's id.
    pub run: RunId,
    /// The task that it was handed off under.
    pub task: Option<Task>,
    /// How it ended.
    pub status: Status,
    /// The agent's, as a shell gives it.
    pub exit_code: u8,
    /// How many files it changed, if that was captured.
    pub files_changed: Option<u64>,
    /// The final snapshot.
    pub handoff: HandoffReport,
    /// What was restored before it began.
    pub restored: Option<Restored>,
}

/// How a snapshot went.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct HandoffReport {
    /// In a word.
    pub status: HandoffStatus,
    /// The snapshot that holds the work.
    pub snapshot: Option<SnapshotId>,
    /// What should have travelled and did not.
    pub problems: Vec<String>,
    /// Why nothing was stored.
    pub error: Option<String>,
}

/// See [`HandoffReport`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum HandoffStatus {
    /// The store has all of the work.
    Complete,
    /// It has some.
    Partial,
    /// Nothing was stored.
    Failed,
    /// There is no task, handoff is off, or nothing was declared.
    Skipped,
}

impl From<Option<Result<Handoff>>> for HandoffReport {
    fn from(result: Option<Result<Handoff>>) -> Self {
        let nothing = |status, error| Self { status, snapshot: None, problems: Vec::new(), error };
        match result.as_ref().map(|result| result.as_ref().map(Handoff::manifest)) {
            None | Some(Ok(None)) => nothing(HandoffStatus::Skipped, None),
            Some(Err(error)) => nothing(HandoffStatus::Failed, Some(error.to_string())),
            Some(Ok(Some(manifest))) => Self {
                status: if manifest.complete {
                    HandoffStatus::Complete
                } else {
                    HandoffStatus::Partial
                },
                snapshot: manifest.id.clone(),
                problems: manifest.problems(),
                error: None,
            },
        }
    }
}
