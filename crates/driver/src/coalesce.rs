use std::time::Duration;

use leftoff_core::Deadline;

use crate::capture::Occasion;
use crate::{Pipeline, Result};

impl Pipeline {
    /// A [`checkpoint`](Self::checkpoint) for callers that come in bursts. At most one waits for the
    /// one in progress, and takes in the changes of all that came meanwhile.
    /// The last of a session always scans, and so has a queue of its own.
    pub async fn checkpoint_coalesced(&self, is_last: bool) -> Result<()> {
        let (occasion, queue) =
            if is_last { (Occasion::Last, "last") } else { (Occasion::Usual, "waiting") };
        let waiting = self.workspace.lock_file(&format!("{}.{queue}", self.task.key()))?;
        if waiting.try_lock().is_err() {
            return Ok(());
        }
        let _turn =
            self.workspace.lock_named("checkpointing", Deadline::after(Duration::MAX)).await?;
        drop(waiting);
        self.checkpoint_with(occasion, async {}).await;
        Ok(())
    }
}
