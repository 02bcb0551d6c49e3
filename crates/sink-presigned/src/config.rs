use std::path::PathBuf;

use leftoff_core::{LocalPath, SinkConfig, SinkError, SinkPlugin, SnapshotSink, inventory};
use serde::{Deserialize, Serialize};

use crate::{HttpIssuer, PresignedSink};

inventory::submit!(SinkPlugin {
    name: "presigned",
    schemes: &["presigned+https", "presigned+http"],
    configure: |address| {
        let url = address.trim_start_matches("presigned+").into();
        Ok(Box::new(PresignedConfig { url, token_file: None }))
    },
});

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
        let named = std::env::var("LEFTOFF_TOKEN_FILE").unwrap_or_default();
        let named = Some(named.trim()).filter(|path| !path.is_empty());
        let token_file = self.token_file.clone().or(named.map(Into::into));
        let issuer = HttpIssuer::new(&self.url, token_file)?;
        Ok(Box::new(PresignedSink::new(issuer, format!("presigned+{}", self.url))))
    }

    fn paths_to_anchor(&mut self) -> Vec<LocalPath<'_>> {
        self.token_file.iter_mut().map(LocalPath::Other).collect()
    }
}
