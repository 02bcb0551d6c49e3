//! Checkpoints, with or without an agent.

use std::time::Duration;

use leftoff_core::Deadline;
use leftoff_terminal::Signals;
use leftoff_timeline::{Moment, Trigger};
use tracing::warn;

use crate::capture::Occasion;
use crate::error::blocking;
use crate::pipeline::CancelOnDrop;
use crate::{Driver, Handoff, Pipeline, Result, Retention};

/// Old checkpoints are thinned once in this many.
const THIN_EVERY: u64 = 50;

impl Driver {
    /// The same driver, wherever its workspace has been moved to.
    pub(super) fn following(&self) -> Self {
        match (self.workspace.moved(), self.pipeline.clone()) {
            (None, _) => self.clone(),
            (Some(workspace), None) => Self::local(workspace),
            (Some(workspace), Some(pipeline)) => Self::new(Pipeline { workspace, ..pipeline }),
        }
    }

    /// Checkpoints at once and then at each interval, until a signal. Then it takes a last snapshot
    /// within `grace`, and gives that. Without a pipeline, they all stay on the timeline.
    pub async fn watch(
        &self,
        interval: Option<Duration>,
        grace: Duration,
    ) -> Result<Option<Handoff>> {
        let (mut signals, interval) = (Signals::catch()?, self.checkpoint_interval(interval));
        let mut watcher = None;
        let checkpoints = async {
            loop {
                watcher = watcher.take().or_else(|| self.workspace.start_watcher());
                let next = Deadline::after(interval);
                let driver = self.following();
                driver.checkpoint_on_timer().await;
                if let Some(pipeline) = &driver.pipeline {
                    pipeline.checkpoint().await;
                }
                tokio::time::sleep(next.remaining()).await;
            }
        };
        tokio::select! {
            () = checkpoints => {}
            _ = signals.next() => {}
        }
        let (driver, by) = (self.following(), Deadline::after(grace));
        let last = async {
            let pipeline = driver.pipeline.as_ref()?.ending_by(by);
            Some(pipeline.snapshot_with(Occasion::Last, async {}).await)
        };
        tokio::join!(last, tokio::time::timeout(grace, driver.checkpoint_on_timer())).0.transpose()
    }

    async fn checkpoint_on_timer(&self) {
        let (driver, cancel) = (self.clone(), CancelOnDrop::default());
        let flag = cancel.0.clone();
        let taken = blocking(move || {
            driver.workspace.check_exists()?;
            Ok(driver.timeline().take(Moment::new(Trigger::Timer), &flag)?)
        });
        if let Err(error) = taken.await {
            warn!("the timeline got no checkpoint: {error}");
        }
    }
}

impl Pipeline {
    /// A [`snapshot`](Self::snapshot) whose failure is only a warning. Now and then it also thins
    /// out old checkpoints.
    pub async fn checkpoint(&self) {
        self.checkpoint_with(Occasion::Usual, async {}, |_| {}).await;
    }

    pub(crate) async fn checkpoint_with(
        &self,
        occasion: Occasion,
        record: impl Future<Output = ()>,
        tell: impl FnOnce(&Result<Handoff>),
    ) {
        // The record goes on even if the store fails first.
        let record = futures::FutureExt::shared(record);
        let snapshot =
            futures::FutureExt::inspect(self.snapshot_with(occasion, record.clone()), tell);
        match tokio::join!(snapshot, record).0 {
            Ok(Handoff::Stored(manifest))
                if self.sink.capabilities().can_remove
                    && manifest
                        .id
                        .as_ref()
                        .is_some_and(|id| id.number().is_multiple_of(THIN_EVERY)) =>
            {
                if let Err(error) = self.store().collect(&self.task, Retention::Thin, false).await {
                    warn!("old checkpoints were not thinned: {error}");
                }
            }
            Ok(_) => {}
            Err(error) => warn!("a checkpoint failed: {error}"),
        }
    }

    /// The same with its two timeouts cut to end by the deadline.
    pub(super) fn ending_by(&self, deadline: Deadline) -> Self {
        let (mut options, left) = (self.options.clone(), deadline.remaining());
        let script_timeout =
            options.script.as_ref().map_or(Duration::ZERO, |_| options.script_timeout);
        if script_timeout.saturating_add(options.upload_timeout) > left {
            options.script_timeout =
                script_timeout.min(left.saturating_sub(options.upload_timeout).max(left / 3));
            options.upload_timeout = options.upload_timeout.min(left - options.script_timeout);
        }
        self.clone().with_options(options)
    }
}
