//! From the agent's start to leftoff's exit.

use std::time::Duration;

use futures::future::{Fuse, FusedFuture, FutureExt};
use leftoff_core::{Cancel, Deadline};
use leftoff_runs::{RunId, Status};
use leftoff_terminal::{Agent, Event, Exit, Masker, Screen, Signal, Signals, Still};
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::events::Events;
use super::save_point::Listener;
use super::{HandoffReport, RunReport};
use crate::capture::Occasion;
use crate::error::blocking;
use crate::pipeline::CancelOnDrop;
use crate::{Driver, Error, Handoff, Options, Result};

/// The part of the grace period that the agent has. The rest is for the final snapshot.
const AGENTS_SHARE: f64 = 0.6;
/// How often the known credential files are read again.
const SECRETS_EVERY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct Supervisor {
    pub(super) driver: Driver,
    pub(super) id: RunId,
    pub(super) is_recorded: bool,
    pub(super) screen: Screen,
    pub(super) events: Events,
    pub(super) grace: Duration,
    pub(super) interval: Duration,
}

/// Resolves at the deadline, if there is one.
async fn until(deadline: Option<Deadline>) {
    sleep(deadline.map_or(Duration::MAX, Deadline::remaining)).await;
}

impl Supervisor {
    pub(super) async fn see_through(
        self,
        mut agent: Agent,
        mut signals: Signals,
        mut save_points: Listener,
        finish_reading: impl FnOnce(),
    ) -> RunReport {
        let mut saving = Box::pin(Fuse::terminated());
        let (mut wanted, mut next) = (None, Deadline::after(self.interval));
        let (mut kill_at, mut end_by, mut signalled_at) = (None, None, None);
        let mut watcher = None;
        let mut following = std::pin::pin!(self.keep_up());
        let exit = loop {
            if saving.is_terminated()
                && let Some(occasion) = wanted.take()
            {
                // Not before, so that a short run pays nothing for it.
                watcher = watcher.or_else(|| self.driver.workspace.start_watcher());
                saving.set(self.following().checkpoint(occasion).fuse());
            }
            tokio::select! {
                event = agent.next_event() => match event {
                    Event::Exited(exit) => break exit,
                    Event::Signalled(signal) => {
                        signalled_at = Some(Instant::now());
                        if signal == Signal::Terminate && end_by.is_none() {
                            (kill_at, end_by) = (Some(Deadline::after(self.grace.mul_f64(AGENTS_SHARE))), Some(Deadline::after(self.grace)));
                            // One that began earlier may be long, and lacks the latest edits.
                            saving.set(self.following().checkpoint(Occasion::Last).fuse());
                        }
                    }
                },
                () = &mut saving, if !saving.is_terminated() => {}
                () = &mut following => {}
                () = save_points.next() => wanted = Some(Occasion::Turn),
                () = until(Some(next)) => {
                    next = Deadline::after(self.interval);
                    wanted.get_or_insert(Occasion::Usual);
                }
                () = until(kill_at) => {
                    kill_at = None;
                    agent.kill();
                }
            }
        };
        finish_reading();
        let status = status_of(
            exit,
            end_by.is_some() || signalled_at.is_some_and(|at| at.elapsed() < self.grace),
        );

        let options = self
            .driver
            .pipeline
            .as_ref()
            .map_or_else(Options::default, |pipeline| pipeline.options.clone());
        let usual = Deadline::after(
            options
                .upload_timeout
                .saturating_add(options.script.map_or(Duration::ZERO, |_| options.script_timeout)),
        );
        let end_by = end_by.map_or(usual, |end_by| end_by.min(usual));
        let finish = async {
            // What it has sent need not be sent again, but a stalled one must leave time for the last.
            if !saving.is_terminated() {
                let _ = tokio::time::timeout(end_by.remaining() / 4, &mut saving).await;
                saving.set(Fuse::terminated());
            }
            self.following().finish(status, exit, end_by).await
        };
        let (files_changed, handoff) = tokio::select! {
            finished = finish => finished,
            () = async { signals.next().await; sleep(self.grace).await } => (None, Some(Err(Error::TimedOut))),
        };
        handoff.iter().for_each(|handoff| self.events.handed_off(handoff));
        if let Some(Err(error)) = &handoff {
            warn!("the work was not handed off: {error}");
        }
        let task = self.driver.pipeline.as_ref().map(|pipeline| pipeline.task.clone());
        RunReport {
            run: self.id.clone(),
            task,
            status,
            exit_code: exit.code,
            files_changed,
            handoff: HandoffReport::from(handoff),
            restored: None,
        }
    }

    /// Saves the terminal, and then updates the record in some way, off the runtime.
    async fn record<T: Send + 'static>(
        &self,
        update: impl FnOnce(&Driver, &RunId, &Cancel) -> Result<T> + Send + 'static,
    ) -> Option<T> {
        let (this, cancel) = (self.is_recorded.then(|| self.clone())?, CancelOnDrop::default());
        let flag = cancel.0.clone();
        let updated = blocking(move || {
            let (shown, workspace) = (this.screen.still(), &this.driver.workspace);
            let before = workspace.masker();
            this.save_terminal(&shown, &before);
            let updated = update(&this.driver, &this.id, &flag);
            this.events.checkpoints(&this.driver, &this.id);
            // Its scan may have come across more credential files.
            let after = workspace.masker();
            if after != before {
                this.save_terminal(&shown, &after);
            }
            updated
        });
        let updated = updated.await.inspect_err(|error| self.events.failed(error));
        updated.inspect_err(|error| warn!("the run's record was not updated: {error}")).ok()
    }

    fn save_terminal(&self, shown: &Still, masker: &Masker) {
        // Every key is a string, so this cannot fail.
        let terminal = serde_json::to_vec(&shown.masked(masker)).unwrap_or_default();
        if let Err(error) = self.driver.runs.set_side_blob(&self.id, &terminal) {
            warn!("the terminal was not saved: {error}");
        }
    }

    /// Never ends. A secret may be shown and replaced again between two checkpoints.
    async fn keep_up(&self) {
        loop {
            self.driver.runs.note_alive(&self.id);
            sleep(SECRETS_EVERY).await;
            let workspace = self.driver.workspace.clone();
            let _ = blocking(move || Ok(workspace.masker())).await;
        }
    }

    fn following(&self) -> Self {
        Self { driver: self.driver.following(), ..self.clone() }
    }

    async fn checkpoint(self, occasion: Occasion) {
        let record =
            self.record(|driver, id, cancel| Ok(driver.runs.checkpoint(id, cancel)?)).map(drop);
        match &self.driver.pipeline {
            Some(pipeline) => {
                let (ready, sending) = pipeline.show_terminal(&self.id, record);
                let tell = |handoff: &_| self.events.handed_off(handoff);
                tokio::join!(pipeline.checkpoint_with(occasion, ready, tell), sending);
            }
            None => record.await,
        }
    }

    async fn finish(
        &self,
        status: Status,
        exit: Exit,
        end_by: Deadline,
    ) -> (Option<u64>, Option<Result<Handoff>>) {
        let end = self.record(move |driver, id, cancel| {
            Ok(driver.runs.clone().asking_watcher(false).end(
                id,
                status,
                Some(exit.code.into()),
                cancel,
            )?)
        });
        // Shared, so that the record is closed even if the snapshot fails before it asks for it.
        let end = end.map(|record| record?.summary.files_changed).shared();
        let snapshot = async {
            let pipeline = self.driver.pipeline.as_ref()?.ending_by(end_by);
            let (ready, sending) = pipeline.show_terminal(&self.id, end.clone().map(drop));
            let sending = tokio::time::timeout(end_by.remaining(), sending);
            Some(tokio::join!(pipeline.snapshot_with(Occasion::Last, ready), sending).0)
        };
        // The record is local. Without a SIGTERM, no timeout that was meant for a store cuts it short.
        let (files_changed, handoff) = tokio::join!(
            tokio::time::timeout(end_by.remaining().max(self.patience(status)), end.clone()),
            snapshot
        );
        (files_changed.ok().flatten(), handoff)
    }

    fn patience(&self, status: Status) -> Duration {
        if status == Status::Cancelled { Duration::ZERO } else { self.grace }
    }
}

fn status_of(exit: Exit, was_signalled: bool) -> Status {
    match exit.code {
        _ if was_signalled || exit.signal.is_some() => Status::Cancelled,
        0 => Status::Completed,
        _ => Status::Failed,
    }
}
