//! A workspace's timeline, as the driver uses it.

mod changes;
mod host;
mod limit;
mod point;
mod saved;

use leftoff_core::Cancel;
use leftoff_timeline::{Checkpoint, Moment, Timeline, Trigger};

pub use point::Point;

use crate::{Driver, Result};

impl Driver {
    /// The workspace's checkpoints.
    pub fn timeline(&self) -> &Timeline {
        self.runs.timeline()
    }

    /// Takes a checkpoint now, with any secret in its label masked. This blocks, and is local.
    pub fn checkpoint(&self, label: Option<&str>, cancel: &Cancel) -> Result<Checkpoint> {
        self.workspace.check_exists()?;
        let moment = Moment::new(Trigger::Manual).labelled(label.map(Into::into));
        Ok(self.timeline().clone().asking_watcher(false).take(moment, cancel)?)
    }

    /// Up to `limit` checkpoints, newest first.
    pub fn checkpoints(&self, limit: usize) -> Result<Vec<Checkpoint>> {
        self.import_saved();
        Ok(self.timeline().list(limit, |_| true)?)
    }
}
