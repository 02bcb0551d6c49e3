use std::path::PathBuf;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::{Deadline, SinkError, Task};

/// Shows runs in a store's own interface, beside the snapshots that carry their records.
///
/// It is given the run at each save point. A failure is a warning, and never costs a snapshot.
#[async_trait]
pub trait Viewer: Send + Sync {
    /// Shows a run, in place of an `earlier` showing of it. Gives the reference to find it by, or
    /// `None` if it does not show such runs.
    async fn show(
        &self,
        task: &Task,
        run: &ShownRun,
        earlier: Option<&str>,
        deadline: Deadline,
    ) -> Result<Option<String>, SinkError>;

    /// The output under a reference, if there is any, as bytes for a terminal. The caller treats
    /// them as untrusted.
    async fn output(
        &self,
        task: &Task,
        reference: &str,
        deadline: Deadline,
    ) -> Result<Option<Vec<u8>>, SinkError>;
}

/// A run as a [`Viewer`] gets it. The secrets in its command and output are masked.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ShownRun {
    /// The run's id.
    pub id: String,
    /// The name of its harness's hook.
    pub harness: Option<String>,
    /// The command line, as plain text.
    pub command: String,
    /// What its terminal shows: lines of text, with SGR sequences and no others.
    pub output: String,
    /// The folder in which it began.
    pub cwd: PathBuf,
    /// Its exit code, once it has one.
    pub exit_code: Option<i32>,
    /// When it began.
    pub started_at: Timestamp,
    /// When it ended, if it has.
    pub ended_at: Option<Timestamp>,
}
