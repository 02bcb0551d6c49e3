//! The user's config file.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use crate::{Error, Result};

/// What the user's config file says.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Config {
    /// An address, or a table that typetag reads.
    pub(super) store: Option<toml::Value>,
    pub(super) key_file: Option<PathBuf>,
    pub(super) send: Vec<PathBuf>,
    pub(super) conversations: Option<bool>,
    #[serde(with = "humantime_serde")]
    pub(super) snapshot_script_timeout: Option<Duration>,
    #[serde(with = "humantime_serde")]
    pub(super) snapshot_upload_timeout: Option<Duration>,
    /// The time between checkpoints.
    #[serde(with = "humantime_serde")]
    pub checkpoint_interval: Option<Duration>,
    pub(super) timeline_budget: Option<bytesize::ByteSize>,
    /// How long `gc` keeps old snapshots, checkpoints and records.
    #[serde(with = "humantime_serde")]
    pub keep_for: Option<Duration>,
}

impl Config {
    pub(super) fn read(path: &Path) -> Result<Self> {
        match std::fs::read_to_string(path) {
            Ok(text) => toml::from_str(&text).map_err(|error| {
                let line =
                    error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
                bad_config(path, format!("line {line}: {}", error.message()))
            }),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(Self::default()),
            // A container's user often cannot enter the home that it was given.
            Err(_) if path.try_exists().is_err() => Ok(Self::default()),
            Err(error) => Err(bad_config(path, error)),
        }
    }
}

pub(super) fn bad_config(path: &Path, cause: impl ToString) -> Error {
    // A key that is in the wrong place must not be repeated.
    Error::Config(path.into(), leftoff_terminal::Masker::from_env().mask(&cause.to_string()))
}
