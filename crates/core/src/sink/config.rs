use std::fmt::Debug;
use std::path::PathBuf;

use crate::{SinkError, SnapshotSink};

/// A sink's settings, tagged by `type`. Clients and credentials stay out of it.
///
/// Implement it under `#[typetag::serde(name = "...")]`, with `#[serde(deny_unknown_fields)]` on
/// the struct so that a misspelt key fails at load.
#[typetag::serde(tag = "type")]
pub trait SinkConfig: Debug + Send + Sync {
    /// Builds the sink. This makes no request and creates nothing.
    fn build(&self) -> Result<Box<dyn SnapshotSink>, SinkError>;

    /// The settings that are paths. In a config file, one that is relative starts at that file's
    /// folder, so that it means the same in every working folder.
    fn paths_to_anchor(&mut self) -> Vec<LocalPath<'_>> {
        Vec::new()
    }

    /// Learns where it will be used, before it is built.
    fn situate(&mut self, _surroundings: &Surroundings) {}
}

/// Where a sink is used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Surroundings {
    /// A folder in the workspace.
    pub folder: PathBuf,
    /// The parent for any [`Scratch`](crate::Scratch) of its own.
    pub scratch: PathBuf,
}

impl Surroundings {
    /// Both paths are absolute.
    pub fn new(folder: PathBuf, scratch: PathBuf) -> Self {
        Self { folder, scratch }
    }
}

/// A path on this machine, in a [`SinkConfig`].
#[derive(Debug)]
pub enum LocalPath<'a> {
    /// Where the snapshots go. One that reads as another machine or a git remote is refused.
    Store(&'a mut PathBuf),
    /// Any other, such as that of a token.
    Other(&'a mut PathBuf),
}
