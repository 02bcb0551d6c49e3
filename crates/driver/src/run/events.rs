//! What a run tells its runner while it goes on.

use std::collections::HashSet;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use leftoff_core::SnapshotId;
use leftoff_runs::RunId;
use leftoff_timeline::{Checkpoint, CheckpointId, Trigger};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Driver, Error, FailureKind, Handoff, Result};

/// Something that happened during a run.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(tag = "event", rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunEvent {
    /// A checkpoint was taken on this machine.
    Checkpoint {
        /// When it was taken.
        #[schemars(with = "String")]
        time: Timestamp,
        /// What to give to `rewind`.
        id: CheckpointId,
        /// Why it was taken.
        reason: Trigger,
        /// The prompt or the shell command that was to follow.
        label: Option<String>,
    },
    /// A new snapshot is in the store.
    Stored {
        /// When it was stored.
        #[schemars(with = "String")]
        time: Timestamp,
        /// What to give to `restore`.
        snapshot: Option<SnapshotId>,
        /// False if something that should have travelled did not.
        complete: bool,
        /// What that is.
        problems: Vec<String>,
    },
    /// A snapshot or the run's record failed, or the agent was not started.
    Failed {
        /// When it failed.
        #[schemars(with = "String")]
        time: Timestamp,
        /// What went wrong.
        kind: FailureKind,
        /// The cause, for people.
        error: String,
    },
}

impl RunEvent {
    /// A failure that has just happened.
    pub fn failed(kind: FailureKind, error: impl ToString) -> Self {
        Self::Failed { time: Timestamp::now(), kind, error: error.to_string() }
    }
}

/// Sends a run's events, if anyone listens.
#[derive(Clone, Default)]
pub(crate) struct Events {
    listener: Option<Sender<RunEvent>>,
    told: Arc<Mutex<HashSet<CheckpointId>>>,
}

impl Events {
    /// A run that goes on under an old id has checkpoints already, and they are no news.
    pub(super) fn new(listener: Option<Sender<RunEvent>>, driver: &Driver, run: &RunId) -> Self {
        let events = Self { listener, ..Self::default() };
        events.untold(driver, run);
        events
    }

    fn send(&self, event: RunEvent) {
        self.listener.iter().for_each(|listener| _ = listener.send(event.clone()));
    }

    pub(super) fn failed(&self, error: &Error) {
        self.send(RunEvent::failed(error.kind(), error));
    }

    pub(super) fn handed_off(&self, result: &Result<Handoff>) {
        match result {
            Ok(Handoff::Stored(manifest)) => self.send(RunEvent::Stored {
                time: Timestamp::now(),
                snapshot: manifest.id.clone(),
                complete: manifest.complete,
                problems: manifest.problems(),
            }),
            Ok(_) => {}
            Err(error) => self.failed(error),
        }
    }

    /// The run's hooks take checkpoints too, in other processes, so the timeline is asked.
    pub(super) fn checkpoints(&self, driver: &Driver, run: &RunId) {
        for Checkpoint { id, time, moment, .. } in self.untold(driver, run).into_iter().rev() {
            self.send(RunEvent::Checkpoint {
                time,
                id,
                reason: moment.reason,
                label: moment.label,
            });
        }
    }

    /// Newest first. From now on they count as told.
    fn untold(&self, driver: &Driver, run: &RunId) -> Vec<Checkpoint> {
        if self.listener.is_none() {
            return Vec::new();
        }
        let mut own = driver.timeline().of_run(run.as_str()).unwrap_or_default();
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        own.retain(|checkpoint| told.insert(checkpoint.id.clone()));
        own
    }
}
