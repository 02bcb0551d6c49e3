use std::path::PathBuf;

use leftoff_core::{LocalPath, SinkConfig, SinkError, SinkPlugin, SnapshotSink, inventory};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::LocalFsSink;

inventory::submit!(SinkPlugin { name: "localfs", schemes: &["file"], configure });

/// The settings of a folder store, under `type = "localfs"`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LocalFsConfig {
    /// The folder, which need not exist yet.
    #[serde(with = "leftoff_core::text")]
    pub path: PathBuf,
}

#[typetag::serde(name = "localfs")]
impl SinkConfig for LocalFsConfig {
    fn build(&self) -> Result<Box<dyn SnapshotSink>, SinkError> {
        let path = std::path::absolute(&self.path).map_err(|error| {
            SinkError::permanent(format!("{:?} cannot be a store's folder: {error}", self.path))
        })?;
        Ok(Box::new(LocalFsSink::new(path)))
    }

    fn paths_to_anchor(&mut self) -> Vec<LocalPath<'_>> {
        vec![LocalPath::Store(&mut self.path)]
    }
}

fn configure(address: &str) -> Result<Box<dyn SinkConfig>, SinkError> {
    if !address.starts_with("file://") {
        return Ok(Box::new(LocalFsConfig { path: address.into() }));
    }
    let url = Url::parse(address).ok().filter(|url| url.query().or(url.fragment()).is_none());
    let path = url.and_then(|url| url.to_file_path().ok()).ok_or_else(|| {
        SinkError::permanent(format!("{address:?} is not of the form file:///absolute/path"))
    })?;
    Ok(Box::new(LocalFsConfig { path }))
}
