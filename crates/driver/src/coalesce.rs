use leftoff_core::Lock;

use crate::capture::Occasion;
use crate::error::blocking;
use crate::pipeline::CancelOnDrop;
use crate::{Pipeline, Result};

impl Pipeline {
    /// A [`checkpoint`](Self::checkpoint) for callers that come in bursts. At most one waits for the
    /// one in progress, and takes in the changes of all that came meanwhile.
    /// The last of a session always scans, and so has a queue of its own.
    pub async fn checkpoint_coalesced(&self, is_last: bool) -> Result<()> {
        let (occasion, queue) =
            if is_last { (Occasion::Last, "last") } else { (Occasion::Usual, "waiting") };
        let place = self.workspace.lock_file(&format!("{}.{queue}", self.task.key()))?;
        let Some(waiting) = Lock::wait(place, || true)? else { return Ok(()) };
        let (turn, cancel) = (self.workspace.lock_file("checkpointing")?, CancelOnDrop::default());
        let flag = cancel.0.clone();
        let _turn = blocking(move || Ok(Lock::wait(turn, || flag.check().is_err())?)).await?;
        drop(waiting);
        self.checkpoint_with(occasion, async {}, |_| {}).await;
        Ok(())
    }
}
