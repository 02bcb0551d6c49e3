//! From a store's address or table to its sink.

use std::path::{Path, PathBuf};

use leftoff_core::{LocalPath, Registry, SinkConfig, SnapshotSink, Surroundings};
use leftoff_encryption::protect;

use super::address::check_folder;
use super::config::bad_config;
use super::{Settings, variable};
use crate::{Error, Result, variables};

impl Settings {
    /// The address that the choices or the environment give, good in any working folder. One that
    /// is refused stays as it is, so that whoever inherits it refuses it too.
    pub fn named_store(&self) -> Option<String> {
        let address = self.given_store()?;
        Some(self.address(&address, &working_folder()).unwrap_or(address))
    }

    fn given_store(&self) -> Option<String> {
        let mut named =
            [self.choices.store.clone(), variable(variables::STORE)].into_iter().flatten();
        named.find(|address| !address.trim().is_empty())
    }

    /// A store's URL, or its folder as seen from `folder`.
    fn address(&self, address: &str, folder: &Path) -> Result<String> {
        if Registry::scheme(address.trim()).is_some()
            && !address.contains(char::REPLACEMENT_CHARACTER)
        {
            return Ok(address.trim().to_owned());
        }
        self.store_folder(address, folder)
    }

    fn store_folder(&self, path: &str, folder: &Path) -> Result<String> {
        let anchored = self.anchored(path, folder);
        let within = self.choices.workspace.as_deref().unwrap_or(Path::new("."));
        check_folder(path.trim(), within)?;
        // The folder that it is seen from may have a name that is not text.
        check_folder(&anchored, within).map(|()| anchored)
    }

    fn anchored(&self, path: &str, folder: &Path) -> String {
        // A file of variables with CRLF line ends leaves a CR on each.
        folder.join(self.expanded(path.trim().as_ref())).to_string_lossy().into_owned()
    }

    pub(super) fn expanded(&self, path: &Path) -> PathBuf {
        self.state
            .home
            .as_ref()
            .zip(path.strip_prefix("~").ok())
            .map_or_else(|| path.to_owned(), |(home, rest)| home.join(rest))
    }

    /// The store that is named, or else the config file's, or else the default folder. It is
    /// behind the [keys](Self::keys).
    pub fn sink(&self) -> Result<Box<dyn SnapshotSink>> {
        let config_folder = self.config_path.parent().unwrap_or(&self.config_path);
        let sink_at = |address: &str, folder: &Path| -> Result<_> {
            Ok(Registry::sink_config(&self.address(address, folder)?)?)
        };
        let mut config: Box<dyn SinkConfig> = match (self.given_store(), self.config.store.clone())
        {
            (Some(address), _) => sink_at(&address, &working_folder())?,
            (None, Some(toml::Value::String(address))) if address.trim().is_empty() => {
                return Err(bad_config(&self.config_path, "store: it is empty"));
            }
            (None, Some(toml::Value::String(address))) => sink_at(&address, config_folder)?,
            (None, Some(table)) => self.store_table(table, config_folder)?,
            (None, None) => sink_at(&self.state.default_store.to_string_lossy(), config_folder)?,
        };
        let folder = working_folder().join(self.choices.workspace.clone().unwrap_or_default());
        config.situate(&Surroundings::new(folder, self.state.scratch_parent()));
        Ok(protect(config.build().map_err(Error::SinkSettings)?, self.keys()?))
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
}

fn working_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_default()
}
