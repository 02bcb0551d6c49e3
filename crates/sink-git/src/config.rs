use leftoff_core::{SinkConfig, SinkError, SinkPlugin, SnapshotSink, Surroundings, inventory};
use serde::{Deserialize, Serialize};

use crate::GitSink;

const PREFIX: &str = "git+";

inventory::submit!(SinkPlugin {
    name: "git",
    schemes: &[PREFIX],
    configure: |address| {
        let remote = address.strip_prefix(PREFIX).unwrap_or(address).into();
        Ok(Box::new(GitConfig { remote, surroundings: None }))
    },
});

/// The settings of a git store, under `type = "git"`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GitConfig {
    /// The name of one of the workspace's remotes, or a URL.
    pub remote: String,
    #[serde(skip)]
    surroundings: Option<Surroundings>,
}

#[typetag::serde(name = "git")]
impl SinkConfig for GitConfig {
    fn build(&self) -> Result<Box<dyn SnapshotSink>, SinkError> {
        let unsituated = || SinkError::permanent("a git store must be situated before it is built");
        Ok(Box::new(GitSink::new(&self.remote, self.surroundings.clone().ok_or_else(unsituated)?)?))
    }

    fn situate(&mut self, surroundings: &Surroundings) {
        self.surroundings = Some(surroundings.clone());
    }
}
