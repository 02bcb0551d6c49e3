use std::path::PathBuf;

use leftoff_core::{LocalPath, SinkConfig, SinkError, SinkPlugin, SnapshotSink, inventory};
use serde::{Deserialize, Serialize};

use crate::{HttpIssuer, OzSink, PresignedSink};

inventory::submit!(SinkPlugin {
    name: "presigned",
    schemes: &["presigned+https", "presigned+http"],
    configure: |address| Ok(Box::new(PresignedConfig { url: url_of(address), token_file: None })),
});

inventory::submit!(SinkPlugin {
    name: "oz",
    schemes: &["oz+https", "oz+http"],
    configure: |address| Ok(Box::new(OzConfig { url: url_of(address) })),
});

fn url_of(address: &str) -> String {
    address.split_once('+').map_or(address, |(_, url)| url).into()
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The settings of a store behind your own issuer, under `type = "presigned"`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PresignedConfig {
    /// The issuer's `https://` URL.
    pub url: String,
    /// The file with the bearer token. The default is `LEFTOFF_TOKEN_FILE`, and then no token.
    pub token_file: Option<PathBuf>,
}

#[typetag::serde(name = "presigned")]
impl SinkConfig for PresignedConfig {
    fn build(&self) -> Result<Box<dyn SnapshotSink>, SinkError> {
        let token_file = self.token_file.clone().or(variable("LEFTOFF_TOKEN_FILE").map(Into::into));
        let issuer = HttpIssuer::new(&self.url, token_file)?;
        Ok(Box::new(PresignedSink::new(issuer, format!("presigned+{}", self.url))))
    }

    fn paths_to_anchor(&mut self) -> Vec<LocalPath<'_>> {
        self.token_file.iter_mut().map(LocalPath::Other).collect()
    }
}

/// The settings of the Oz API, under `type = "oz"`. The key comes from `WARP_API_KEY`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OzConfig {
    /// The server's root, without `/api/v1`.
    pub url: String,
}

#[typetag::serde(name = "oz")]
impl SinkConfig for OzConfig {
    fn build(&self) -> Result<Box<dyn SnapshotSink>, SinkError> {
        let no_key = || SinkError::permanent("an Oz store needs a key in WARP_API_KEY");
        let key = variable("WARP_API_KEY").ok_or_else(no_key)?;
        Ok(Box::new(OzSink::new(&self.url, key, variable("WARP_WORKLOAD_TOKEN"))?))
    }
}
