//! The token by which a sandbox platform vouches for the run.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::{SinkError, token};

pub(crate) const FILE: &str = "WARP_WORKLOAD_TOKEN_FILE";
pub(crate) const COMMAND: &str = "WARP_WORKLOAD_TOKEN_COMMAND";

/// A command does not say how long its token lasts. It is run again after half of this.
const ASSUMED_LIFE: Duration = Duration::from_secs(120);

pub(crate) enum WorkloadToken {
    Given(String),
    /// Read for each request, since the platform replaces it.
    File(PathBuf),
    /// A line for `sh`.
    Command(String, token::Cache<String>),
}

impl WorkloadToken {
    pub(crate) async fn get(&self) -> Result<String, SinkError> {
        match self {
            Self::Given(token) => Ok(token.clone()),
            Self::File(path) => token::read(path).await,
            Self::Command(line, cache) => cache.get(issue(line)).await,
        }
    }
}

async fn issue(line: &str) -> Result<(String, Timestamp), SinkError> {
    let unusable =
        |cause: &str| SinkError::permanent(format!("{COMMAND} {cause}; run it to see why"));
    let mut shell = Command::new("sh");
    shell.args(["-c", line]);
    let printed = token::printed_by(shell).await.map_err(|failed| unusable(&failed.cause))?;
    let token = token::parse(&printed).map_err(|_| unusable("did not print one word of ASCII"))?;
    Ok((token, Timestamp::now() + ASSUMED_LIFE))
}
