//! What a source says of a project, for people and for finding its tasks.

use std::path::PathBuf;

/// See [`SnapshotSource::project`](crate::SnapshotSource::project).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Project {
    /// Where it is published, the main place first: a host and a path such as
    /// `example.com/team/api`, or a folder's absolute path.
    pub addresses: Vec<String>,
    /// The line of work that it is on.
    pub branch: Option<String>,
}

/// One thing that a new copy of a project would lack. See [`Survey::work`](crate::Survey::work).
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Work {
    /// The file, or the project's root.
    pub path: PathBuf,
    /// In a few words, unless it is simply that file's content.
    pub what: Option<String>,
}

impl Work {
    /// A file's content.
    pub fn file(path: PathBuf) -> Self {
        Self { path, what: None }
    }

    /// Anything else.
    pub fn other(path: PathBuf, what: impl Into<String>) -> Self {
        Self { path, what: Some(what.into()) }
    }
}
