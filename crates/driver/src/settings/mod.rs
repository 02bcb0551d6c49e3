//! What applies to a piece of work, as the command line finds it: the caller's [`Choices`], then
//! the environment, then the user's config file. Nothing in a repository has a say.

mod address;
mod config;
mod environment;
mod keys;
mod store;

use std::io;
use std::path::{Path, PathBuf};

pub use config::Config;
pub use environment::{enclosing_run, enclosing_workspace, is_handoff_on, named_task, variable};
use etcetera::BaseStrategy;
pub use keys::withhold_keys;
use leftoff_core::{HookScope, Task};
use leftoff_install::Installer;

use crate::{Driver, Error, Options, Pipeline, Result, State, Store, Workspace};

/// What the caller has chosen. The default leaves everything open.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Choices {
    /// The workspace's root, in place of the repository around the working folder.
    pub workspace: Option<PathBuf>,
    /// The store's address.
    pub store: Option<String>,
    /// The task.
    pub task: Option<Task>,
    /// More for [`Options::send`], relative to the working folder.
    pub send: Vec<PathBuf>,
}

/// Finds the workspace, the task and the store, and builds what works on them.
#[non_exhaustive]
pub struct Settings {
    /// These come first.
    pub choices: Choices,
    /// Where leftoff keeps its own files.
    pub state: State,
    /// This comes last.
    pub config: Config,
    /// Where that is read from. There need be no file.
    pub config_path: PathBuf,
}

impl Settings {
    /// Reads the config file.
    pub fn load(choices: Choices) -> Result<Self> {
        let xdg = etcetera::base_strategy::Xdg::new().map_err(io::Error::other)?;
        let config_path = xdg.config_dir().join("leftoff/config.toml");
        let config = Config::read(&config_path)?;
        let mut state = State::from_env()?;
        state.timeline_budget =
            config.timeline_budget.map_or(state.timeline_budget, |it| it.as_u64());
        Ok(Self { choices, state, config, config_path })
    }

    /// The chosen workspace, or else the one around the working folder.
    pub fn workspace(&self) -> Result<Workspace> {
        match &self.choices.workspace {
            Some(folder) => Workspace::at(folder, self.state.clone()),
            // The shell still knows the name of a folder that was deleted under it.
            None if std::env::current_dir().is_err()
                && let Some(folder) = variable("PWD") =>
            {
                Workspace::around(folder.as_ref(), self.state.clone())
            }
            None => Workspace::around(Path::new("."), self.state.clone()),
        }
    }

    /// None in a folder that is too broad to be one. A mistyped choice must not pass for that,
    /// since some callers then act on every workspace and task.
    pub fn workspace_if_any(&self) -> Result<Option<Workspace>> {
        match self.workspace() {
            Err(Error::TooBroad(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// The task that is named, or else the one that the workspace has pinned.
    pub fn task(&self) -> Result<Option<Task>> {
        match named_task(&self.choices)? {
            None => Ok(self.workspace_if_any()?.and_then(|workspace| workspace.pinned_task())),
            named => Ok(named),
        }
    }

    /// The same, where there must be one.
    pub fn required_task(&self) -> Result<Task> {
        self.task()?.ok_or(Error::NoTask)
    }

    /// How snapshots are taken.
    pub fn options(&self) -> Options {
        let (mut options, config) = (Options::from_env(), &self.config);
        options.script_timeout = config.snapshot_script_timeout.unwrap_or(options.script_timeout);
        options.upload_timeout = config.snapshot_upload_timeout.unwrap_or(options.upload_timeout);
        options.conversations = config.conversations.unwrap_or(options.conversations);
        let named = self.choices.send.iter().flat_map(std::path::absolute);
        options.send = named.chain(config.send.iter().map(|path| self.expanded(path))).collect();
        options
    }

    /// Records need no store. If that cannot be had, this gives a local driver and the reason.
    pub fn driver_or_local(&self, options: Options) -> Result<(Driver, Option<Error>)> {
        let local = Driver::local(self.workspace()?);
        if !is_handoff_on() || self.task().is_ok_and(|task| task.is_none()) {
            return Ok((local, None));
        }
        Ok(self
            .pipeline(options)
            .map_or_else(|error| (local, Some(error)), |pipeline| (Driver::new(pipeline), None)))
    }

    /// The same with these settings' options, and the reason as a warning.
    pub fn driver(&self) -> Result<Driver> {
        let (driver, trouble) = self.driver_or_local(self.options())?;
        trouble.iter().for_each(|error| tracing::warn!("going on without the store: {error}"));
        Ok(driver)
    }

    /// The workspace, the task and the store, joined.
    pub fn pipeline(&self, options: Options) -> Result<Pipeline> {
        Ok(Pipeline::new(self.workspace()?, self.required_task()?, self.sink()?)
            .with_options(options))
    }

    /// The same for a restore. With no task set, it has the store's only one of this project.
    pub async fn pipeline_to_restore(&self, options: Options) -> Result<Pipeline> {
        let (workspace, sink) = (self.workspace()?, self.sink()?);
        let task = match self.task()? {
            Some(task) => task,
            None if !sink.capabilities().keeps_history => return Err(Error::NoTask),
            None => Store::new(self.sink()?).task_for(&workspace).await?,
        };
        Ok(Pipeline::new(workspace, task, sink).with_options(options))
    }

    /// The same for a snapshot. With no task set, it has a new one, which is not pinned yet.
    pub fn pipeline_to_store(&self, options: Options) -> Result<Pipeline> {
        let (workspace, sink) = (self.workspace()?, self.sink()?);
        let task = match self.task()? {
            Some(task) => task,
            None if !sink.capabilities().keeps_history => return Err(Error::NoTask),
            None => workspace.name_task()?,
        };
        Ok(Pipeline::new(workspace, task, sink).with_options(options))
    }

    /// The same settings in another workspace.
    pub fn in_workspace(&self, root: &Path) -> Result<Self> {
        Self::load(Choices { workspace: Some(root.into()), ..self.choices.clone() })
    }

    /// Hooks harnesses up to `program`, which answers to `hook HARNESS` as leftoff does. Only a
    /// project's settings need a workspace.
    pub fn installer(&self, program: PathBuf, scope: HookScope) -> Result<Installer> {
        let home = self.state.home.clone().unwrap_or_default();
        let project =
            if scope == HookScope::User { home.clone() } else { self.workspace()?.root().into() };
        let receipts = self.state.folder.join("receipts");
        Ok(Installer { program, project, home, receipts, variables: std::env::vars_os().collect() })
    }
}
