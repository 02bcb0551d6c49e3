//! A run's terminal, for a store that has a viewer of its own. It never costs the snapshot.

use std::error::Error;
use std::time::Duration;

use futures::FutureExt;
use leftoff_core::{Deadline, ShownRun, blocking};
use leftoff_runs::{Record, RunId, Runs};
use leftoff_terminal::Masker;
use tracing::warn;

use crate::Pipeline;
use crate::records::Outbox;

const PATIENCE: Duration = Duration::from_secs(10);
/// How long a snapshot waits for the viewer's reference, so that its manifest can name it.
const HEAD_START: Duration = Duration::from_secs(2);

type Failure = Box<dyn Error + Send + Sync>;

impl Pipeline {
    /// Sends the terminal once `recorded` has saved it. Gives what a snapshot should wait for, and
    /// the sending, which goes on beside that snapshot.
    pub(super) fn show_terminal(
        &self,
        id: &RunId,
        recorded: impl Future<Output = ()>,
    ) -> (impl Future<Output = ()>, impl Future<Output = ()>) {
        let (recorded, time) = (recorded.shared(), self.options.upload_timeout);
        let by = Deadline::after(time);
        let sending = recorded.clone().then(move |()| async move {
            if let Err(error) = self.show(id, by.min(Deadline::after(PATIENCE))).await {
                warn!("the store's own viewer will not show this terminal: {error}");
            }
        });
        let sending = sending.shared();
        let sent = sending.clone();
        let ready = async move {
            recorded.await;
            let _ = tokio::time::timeout(HEAD_START.min(time / 10), sent).await;
        };
        (ready, sending)
    }

    async fn show(&self, id: &RunId, by: Deadline) -> Result<(), Failure> {
        let Some(viewer) = self.sink.viewer() else { return Ok(()) };
        let (runs, run, workspace) = (self.runs(), id.clone(), self.workspace.clone());
        let Some(run) = blocking(move || shown(&runs, &run, &workspace.masker())).await? else {
            return Ok(());
        };
        let outbox = Outbox::new(&self.workspace, &self.task);
        let earlier = outbox.block(id);
        if let Some(reference) = viewer.show(&self.task, &run, earlier.as_deref(), by).await? {
            outbox.set_block(id, &reference)?;
        }
        Ok(())
    }
}

/// The run, masked, if it has a terminal.
fn shown(runs: &Runs, id: &RunId, masker: &Masker) -> Result<Option<ShownRun>, Failure> {
    let Some(terminal) = runs.side_blob(id)? else { return Ok(None) };
    let Record { summary, command, .. } = runs.get(id.as_str())?;
    let mut run = ShownRun::default();
    run.id = id.to_string();
    run.harness = summary.harness;
    run.command = masker.mask(&command.join(" "));
    run.output = masker.mask_snapshot(&serde_json::from_slice(&terminal)?).to_ansi();
    run.cwd = summary.cwd;
    run.exit_code = summary.exit_code;
    run.started_at = summary.started_at;
    run.ended_at = summary.ended_at;
    Ok(Some(run))
}
