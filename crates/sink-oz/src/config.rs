use leftoff_core::{SinkConfig, SinkError, SinkPlugin, SnapshotSink, inventory};
use serde::{Deserialize, Serialize};

use crate::OzSink;
use crate::workload::{COMMAND, FILE, WorkloadToken};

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
        let token = (variable(FILE).map(|path| WorkloadToken::File(path.into())))
            .or(variable(COMMAND).map(|line| WorkloadToken::Command(line, Default::default())))
            .or(variable("WARP_WORKLOAD_TOKEN").map(WorkloadToken::Given));
        Ok(Box::new(OzSink::vouched_for(&self.url, key, token)?))
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
