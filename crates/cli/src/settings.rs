//! What applies to a command: its options, then the environment, then the user's config file.
//! Nothing in a repository has a say.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcetera::BaseStrategy;
use leftoff_core::{LocalPath, Registry, SinkConfig, SnapshotSink, Task};
use leftoff_driver::runs::RunId;
use leftoff_driver::{Driver, Error, Options, Pipeline, State, Workspace, variables};
use serde::Deserialize;

use crate::address::check_folder;
use crate::args::{Global, Timeouts};
use crate::failure::{Failure, Result};

pub(crate) const STORE_VARIABLE: &str = "LEFTOFF_STORE";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct Config {
    /// An address, or a table that typetag reads.
    store: Option<toml::Value>,
    send: Vec<PathBuf>,
    #[serde(with = "humantime_serde")]
    snapshot_script_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    snapshot_upload_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub(crate) checkpoint_interval: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub(crate) keep_for: Option<Duration>,
}

pub(crate) struct Settings {
    pub(crate) global: Global,
    pub(crate) state: State,
    pub(crate) config: Config,
    pub(crate) config_path: PathBuf,
}

/// An empty variable counts as unset, as shells and CI systems often leave them.
pub(crate) fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

pub(crate) fn is_handoff_on() -> bool {
    !variable(variables::HANDOFF).is_some_and(|value| {
        ["off", "0", "false", "no"].iter().any(|off| value.trim().eq_ignore_ascii_case(off))
    })
}

/// The task that an option or the environment names.
pub(crate) fn named_task(global: &Global) -> Result<Option<Task>> {
    let from_variable =
        || variable(variables::TASK).or_else(|| variable("OZ_RUN_ID")).map(Task::try_from);
    Ok(global.task.clone().map(Ok).or_else(from_variable).transpose()?)
}

/// The workspace of the run that this process is part of, wherever the agent has gone since.
pub(crate) fn enclosing_workspace() -> Option<PathBuf> {
    // If it has been renamed, the working folder is the better guide.
    std::env::var_os(variables::WORKSPACE).map(PathBuf::from).filter(|root| root.exists())
}

/// The run that this process is part of.
pub(crate) fn enclosing_run() -> Result<Option<RunId>> {
    Ok(variable(variables::RUN).map(|id| id.parse()).transpose()?)
}

impl Settings {
    pub(crate) fn load(global: &Global) -> Result<Self> {
        let config_path =
            etcetera::base_strategy::Xdg::new()?.config_dir().join("leftoff/config.toml");
        let config = match std::fs::read_to_string(&config_path) {
            Ok(text) => toml::from_str(&text).map_err(|error| {
                let line =
                    error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
                bad_config(&config_path, format!("line {line}: {}", error.message()))
            })?,
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Config::default()
            }
            // A container's user often cannot enter the home that it was given.
            Err(_) if config_path.try_exists().is_err() => Config::default(),
            Err(error) => return Err(bad_config(&config_path, error)),
        };
        Ok(Self { global: global.clone(), state: State::from_env()?, config, config_path })
    }

    pub(crate) fn workspace(&self) -> Result<Workspace> {
        Ok(self.find_workspace()?)
    }

    /// None in a folder that is too broad to be one. A mistyped `-C` must not pass for that, since
    /// some commands then act on every workspace and task.
    pub(crate) fn workspace_if_any(&self) -> Result<Option<Workspace>> {
        match self.find_workspace() {
            Err(Error::TooBroad(_)) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    fn find_workspace(&self) -> leftoff_driver::Result<Workspace> {
        match &self.global.workspace {
            Some(folder) => Workspace::at(folder, self.state.clone()),
            None => Workspace::around(Path::new("."), self.state.clone()),
        }
    }

    pub(crate) fn task(&self) -> Result<Option<Task>> {
        match named_task(&self.global)? {
            None => Ok(self.workspace_if_any()?.and_then(|workspace| workspace.pinned_task())),
            named => Ok(named),
        }
    }

    pub(crate) fn required_task(&self) -> Result<Task> {
        self.task()?.ok_or_else(|| {
            Failure::new("no task is set").hint(
                "name one with `--task NAME` or LEFTOFF_TASK, or pin one with `leftoff task NAME`",
            )
        })
    }

    /// The address that an option or the environment gives, good in any working folder. One that
    /// is refused stays as it is, so that whoever inherits it refuses it too.
    pub(crate) fn named_store(&self) -> Option<String> {
        let address = self.given_store()?;
        Some(self.address(&address, &working_folder()).unwrap_or(address))
    }

    fn given_store(&self) -> Option<String> {
        let mut named = [self.global.store.clone(), variable(STORE_VARIABLE)].into_iter().flatten();
        named.find(|address| !address.trim().is_empty())
    }

    /// A store's URL, or its folder as seen from `folder`.
    fn address(&self, address: &str, folder: &Path) -> Result<String> {
        if address.contains("://") && !address.contains(char::REPLACEMENT_CHARACTER) {
            return Ok(address.trim().to_owned());
        }
        self.store_folder(address, folder)
    }

    fn store_folder(&self, path: &str, folder: &Path) -> Result<String> {
        let anchored = self.anchored(path, folder);
        let within = self.global.workspace.as_deref().unwrap_or(Path::new("."));
        check_folder(path.trim(), within)?;
        // The folder that it is seen from may have a name that is not text.
        check_folder(&anchored, within).map(|()| anchored)
    }

    fn anchored(&self, path: &str, folder: &Path) -> String {
        // A file of variables with CRLF line ends leaves a CR on each.
        folder.join(self.expanded(path.trim().as_ref())).to_string_lossy().into_owned()
    }

    fn expanded(&self, path: &Path) -> PathBuf {
        self.state
            .home
            .as_ref()
            .zip(path.strip_prefix("~").ok())
            .map_or_else(|| path.to_owned(), |(home, rest)| home.join(rest))
    }

    pub(crate) fn sink(&self) -> Result<Box<dyn SnapshotSink>> {
        let config_folder = self.config_path.parent().unwrap_or(&self.config_path);
        let sink_at = |address: &str, folder: &Path| -> Result<_> {
            Ok(Registry::sink_config(&self.address(address, folder)?)?)
        };
        let config: Box<dyn SinkConfig> = match (self.given_store(), self.config.store.clone()) {
            (Some(address), _) => sink_at(&address, &working_folder())?,
            (None, Some(toml::Value::String(address))) if address.trim().is_empty() => {
                return Err(bad_config(&self.config_path, "store: it is empty"));
            }
            (None, Some(toml::Value::String(address))) => sink_at(&address, config_folder)?,
            (None, Some(table)) => self.store_table(table, config_folder)?,
            (None, None) => sink_at(&self.state.default_store.to_string_lossy(), config_folder)?,
        };
        Ok(config.build()?)
    }

    /// Reads a store's table, so that it means the same in every working folder.
    fn store_table(&self, mut table: toml::Value, folder: &Path) -> Result<Box<dyn SinkConfig>> {
        // `~/` works even for a sink that does not say which of its settings are paths.
        for (_, value) in table.as_table_mut().into_iter().flatten() {
            if let Some(path) = value.as_str().filter(|text| text.starts_with("~/")) {
                *value = self.anchored(path, folder).into();
            }
        }
        let mut config: Box<dyn SinkConfig> =
            table.try_into().map_err(|error: toml::de::Error| {
                bad_config(&self.config_path, format!("store: {}", error.message()))
            })?;
        for path in config.paths_to_anchor() {
            match path {
                LocalPath::Store(path) | LocalPath::Other(path) if path.as_os_str().is_empty() => {}
                LocalPath::Store(path) => {
                    *path = self.store_folder(&path.to_string_lossy(), folder)?.into()
                }
                LocalPath::Other(path) => {
                    *path = self.anchored(&path.to_string_lossy(), folder).into()
                }
            }
        }
        Ok(config)
    }

    pub(crate) fn options(&self, timeouts: &Timeouts) -> Options {
        let mut options = Options::from_env();
        options.script_timeout = timeouts
            .snapshot_script_timeout
            .or(self.config.snapshot_script_timeout)
            .unwrap_or(options.script_timeout);
        options.upload_timeout = timeouts
            .snapshot_upload_timeout
            .or(self.config.snapshot_upload_timeout)
            .unwrap_or(options.upload_timeout);
        let named = self.global.send.iter().flat_map(std::path::absolute);
        options.send =
            named.chain(self.config.send.iter().map(|path| self.expanded(path))).collect();
        options
    }

    /// Records need no store. If that cannot be had, this gives a local driver and the reason.
    pub(crate) fn driver_or_local(&self, options: Options) -> Result<(Driver, Option<Failure>)> {
        let local = Driver::local(self.workspace()?);
        if !is_handoff_on() || self.task().is_ok_and(|task| task.is_none()) {
            return Ok((local, None));
        }
        Ok(self.pipeline(options).map_or_else(
            |failure| (local, Some(failure)),
            |pipeline| (Driver::new(pipeline), None),
        ))
    }

    pub(crate) fn driver(&self) -> Result<Driver> {
        let (driver, trouble) = self.driver_or_local(self.options(&Timeouts::default()))?;
        trouble
            .iter()
            .for_each(|failure| tracing::warn!("going on without the store: {}", failure.message));
        Ok(driver)
    }

    pub(crate) fn pipeline(&self, options: Options) -> Result<Pipeline> {
        Ok(Pipeline::new(self.workspace()?, self.required_task()?, self.sink()?)
            .with_options(options))
    }
}

fn working_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}

fn bad_config(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::new(format!("cannot read the config file {}: {cause}", path.display()))
}
