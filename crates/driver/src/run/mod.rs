//! An agent's life cycle: bring the last snapshot, begin, checkpoint, end, hand off.

mod arrival;
mod events;
mod report;
mod save_point;
mod supervise;
mod viewer;
mod watch;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use leftoff_core::{Cancel, EditHook, HookReport};
use leftoff_runs::{About, RunId};
use leftoff_terminal::{Agent, Masker, Signals};
use tracing::warn;

use events::Events;
pub use events::RunEvent;
pub use report::{HandoffReport, HandoffStatus, RunReport};
pub(crate) use save_point::ask_for_save_point;
use supervise::Supervisor;

use crate::error::blocking;
use crate::pipeline::CancelOnDrop;
use crate::{Driver, Error, Options, RestoreOptions, Result};

/// The variables that an agent gets, besides its declarations file.
pub mod variables {
    /// The task.
    pub const TASK: &str = "LEFTOFF_TASK";
    /// The store's address, which the command line passes on.
    pub const STORE: &str = "LEFTOFF_STORE";
    /// The run's id.
    pub const RUN: &str = "LEFTOFF_RUN";
    /// The workspace's root.
    pub const WORKSPACE: &str = "LEFTOFF_WORKSPACE";
    /// The folder whose `handoff` holds the last snapshot's files, if any landed.
    pub const ATTACHMENTS: &str = "LEFTOFF_ATTACHMENTS";
    /// `off` if nothing is to be declared or uploaded.
    pub const HANDOFF: &str = "LEFTOFF_HANDOFF";
    /// The keys, which an agent does not get.
    pub const KEY: &str = leftoff_core::secrets::KEY_VARIABLE;
    /// Set in their place.
    pub const KEY_WITHHELD: &str = "LEFTOFF_KEY_WITHHELD";
}

/// One run of an agent.
#[non_exhaustive]
pub struct Run {
    /// The agent. Its standard streams are this process's.
    pub command: Command,
    /// Running an id again continues its record.
    pub id: RunId,
    /// By default, the command.
    pub title: Option<String>,
    /// Which harness the agent is. If that reports edits in its output, they are declared.
    pub harness: Option<&'static dyn EditHook>,
    /// Restore the task's last snapshot first. If that cannot be done, the agent is not started.
    pub restore: Option<RestoreOptions>,
    /// Declare and upload nothing.
    pub no_snapshot: bool,
    /// By default, what suits the store. Zero means never.
    pub checkpoint_interval: Option<Duration>,
    /// How long everything may take after a SIGTERM.
    pub grace: Duration,
    /// Who is told of each checkpoint, snapshot and failure.
    pub events: Option<std::sync::mpsc::Sender<RunEvent>>,
}

impl Run {
    /// A run with a new id and the defaults.
    pub fn new(command: Command) -> Self {
        Self {
            command,
            id: RunId::generate(),
            title: None,
            harness: None,
            restore: None,
            no_snapshot: false,
            checkpoint_interval: None,
            grace: DEFAULT_GRACE,
            events: None,
        }
    }

    fn about(&self) -> About {
        let words = [self.command.get_program()].into_iter().chain(self.command.get_args());
        let command: Vec<_> = words.map(|word| word.to_string_lossy().into_owned()).collect();
        About {
            title: self.title.clone().or_else(|| Some(command.join(" "))),
            harness: self.harness.map(|hook| hook.name().into()),
            command,
            cwd: self
                .command
                .get_current_dir()
                .map(Into::into)
                .or_else(|| std::env::current_dir().ok()),
            task: None,
            owner: Some(std::process::id()),
        }
    }
}

/// What fits a cloud's usual notice of 30 seconds before it takes a machine away.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(25);

impl Driver {
    /// Runs an agent to its end, with the record closed and the final snapshot taken. Signals to
    /// this process go to the agent meanwhile.
    ///
    /// An error means that the agent was not started: a restore that was asked for failed, or so
    /// did the command. Once it has started, leftoff's own failures are only warnings.
    pub async fn run(&self, mut run: Run) -> Result<RunReport> {
        let mut signals = Signals::catch()?;
        let driver =
            if run.no_snapshot { Self { pipeline: None, ..self.clone() } } else { self.clone() };
        let events = Events::new(run.events.take(), self, &run.id);
        let start = async {
            let restored = self.restore_first(run.restore.as_ref()).await?;
            let attachments = async {
                if run.restore.is_none() { self.attach_last_snapshot().await } else { None }
            };
            let (attachments, is_recorded) =
                tokio::join!(attachments, driver.begin_for(&run, &events));
            Result::<_>::Ok((restored, attachments, is_recorded))
        };
        let (restored, attachments, is_recorded) = tokio::select! {
            started = start => started?,
            signal = signals.next() => return Err(Error::Stopped(signal)),
        };

        self.set_environment(&mut run, attachments);
        let save_points = save_point::Listener::new(&self.workspace, &run.id);
        let (options, finish_reading) = driver.reading_output(&run);
        let agent = match Agent::spawn(run.command, &mut signals, options) {
            Ok(agent) => agent,
            Err(error) => {
                let cause = self.workspace.masker().mask(&error.to_string());
                let _ = driver.runs.end_unstarted(&run.id, cause, &Cancel::default());
                return Err(error.into());
            }
        };
        let interval = driver.checkpoint_interval(run.checkpoint_interval);
        let supervisor = Supervisor {
            driver,
            id: run.id,
            is_recorded,
            screen: agent.screen(),
            events,
            grace: run.grace,
            interval,
        };
        Ok(RunReport {
            restored,
            ..supervisor.see_through(agent, signals, save_points, finish_reading).await
        })
    }

    fn checkpoint_interval(&self, chosen: Option<Duration>) -> Duration {
        const LOCAL: Duration = Duration::from_secs(30);
        match chosen
            .or(self
                .pipeline
                .as_ref()
                .map(|pipeline| pipeline.sink.capabilities().checkpoint_interval))
            .unwrap_or(LOCAL)
        {
            Duration::ZERO => Duration::MAX,
            interval => interval,
        }
    }

    async fn begin_for(&self, run: &Run, events: &Events) -> bool {
        let (driver, id, about, cancel) =
            (self.clone(), run.id.clone(), run.about(), CancelOnDrop::default());
        let flag = cancel.0.clone();
        let mut begun = std::pin::pin!(blocking(move || driver.begin(&id, about, &flag)));
        // The agent must not be held up for ever. A cancelled capture leaves a record without changes.
        let patience =
            self.pipeline.as_ref().map_or(Options::default().upload_timeout, |pipeline| {
                pipeline.options.upload_timeout.max(DEFAULT_GRACE)
            });
        let begun = match tokio::time::timeout(patience, &mut begun).await {
            Ok(begun) => begun,
            Err(_) => {
                cancel.0.cancel();
                begun.await
            }
        };
        events.checkpoints(self, &run.id);
        let begun = begun.inspect_err(|error| events.failed(error));
        begun.inspect_err(|error| warn!("this run will have no record: {error}")).is_ok()
    }

    fn set_environment(&self, run: &mut Run, attachments: Option<PathBuf>) {
        let command = &mut run.command;
        crate::settings::withhold_keys(command);
        command
            .env(variables::RUN, run.id.as_str())
            .env(variables::WORKSPACE, self.workspace.root())
            .env_remove(variables::ATTACHMENTS);
        command.envs(attachments.map(|folder| (variables::ATTACHMENTS, OsString::from(folder))));
        command.envs(run.no_snapshot.then_some((variables::HANDOFF, "off")));
        let Some(pipeline) = &self.pipeline else { return };
        let declarer = pipeline.declarer();
        command
            .env(variables::TASK, pipeline.task.as_str())
            .env(Options::DECLARATIONS_VARIABLE, declarer.path());
        if let Some(Err(error)) = (!run.no_snapshot).then(|| declarer.file.prepare()) {
            warn!("{error}");
        }
    }

    /// How to wrap the agent, and what to call once its output has ended.
    fn reading_output(&self, run: &Run) -> (leftoff_terminal::Options, impl FnOnce() + use<>) {
        let reader = run
            .harness
            .and_then(EditHook::output_reader)
            .map(|reader| Arc::new(Mutex::new(reader)));
        let (driver, id) = (self.clone(), run.id.clone());
        let observe = move |report: HookReport| driver.observe(Some(&id), &report);
        let mut options = leftoff_terminal::Options::new(Masker::from_env());
        if let Some(reader) = reader.clone() {
            let observe = observe.clone();
            options = options.observe_stdout(move |bytes| {
                observe(reader.lock().unwrap_or_else(PoisonError::into_inner).feed(bytes))
            });
        }
        (options, move || {
            reader.iter().for_each(|reader| {
                observe(reader.lock().unwrap_or_else(PoisonError::into_inner).finish())
            })
        })
    }
}
