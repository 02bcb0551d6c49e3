use leftoff_core::{SinkConfig, SinkError, SinkPlugin, SnapshotSink, inventory};
use serde::{Deserialize, Serialize};

use crate::OzSink;

inventory::submit!(SinkPlugin {
    name: "oz",
    schemes: &["oz+https", "oz+http"],
    configure: |address| Ok(Box::new(OzConfig { url: address.trim_start_matches("oz+").into() })),
});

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

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
