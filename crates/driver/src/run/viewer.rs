//! A run's terminal, for a store that has a viewer of its own. It never costs the snapshot.

use std::error::Error;
use std::time::Duration;

use futures::FutureExt;
use leftoff_core::{Deadline, blocking};
use leftoff_runs::{RunId, Runs};
use leftoff_terminal::{Block, Masker};
use tracing::warn;

use crate::Pipeline;
use crate::records::Outbox;

const PATIENCE: Duration = Duration::from_secs(10);
/// How long a snapshot waits for the block's reference, so that its manifest can name it.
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
            if let Err(error) = self.send_block(id, by.min(Deadline::after(PATIENCE))).await {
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

    async fn send_block(&self, id: &RunId, by: Deadline) -> Result<(), Failure> {
        if self.sink.terminal_harnesses().is_empty() {
            return Ok(());
        }
        let (runs, run, shown) = (self.runs(), id.clone(), self.sink.terminal_harnesses());
        let workspace = self.workspace.clone();
        let block = blocking(move || block(&runs, &run, shown, &workspace.masker()));
        let Some((harness, json)) = block.await? else {
            return Ok(());
        };
        let outbox = Outbox::new(&self.workspace, &self.task);
        let earlier = outbox.block(id);
        let sent =
            self.sink.put_terminal(&self.task, &harness, earlier.as_deref(), json.into(), by);
        Ok(outbox.set_block(id, &sent.await?)?)
    }
}

/// The run's harness and its block, if it has a terminal and the harness is among those `shown`.
fn block(
    runs: &Runs,
    id: &RunId,
    shown: &[&str],
    masker: &Masker,
) -> Result<Option<(String, Vec<u8>)>, Failure> {
    let Some(terminal) = runs.side_blob(id)? else { return Ok(None) };
    let record = runs.get(id.as_str())?;
    let summary = record.summary;
    let Some(harness) = summary.harness.filter(|name| shown.contains(&name.as_str())) else {
        return Ok(None);
    };
    let block = Block {
        id: id.to_string(),
        command: record.command.join(" "),
        output: masker.mask_snapshot(&serde_json::from_slice(&terminal)?),
        pwd: Some(summary.cwd.display().to_string()),
        exit_code: summary.exit_code.unwrap_or(0),
        started: Some(summary.started_at),
        completed: summary.ended_at,
    };
    Ok(Some((harness, block.to_json(masker)?)))
}
