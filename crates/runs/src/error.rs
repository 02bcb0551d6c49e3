use std::io;

use leftoff_core::Conflict;

use crate::{FORMAT, RunId};

/// Why a run could not be recorded, read or undone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not one short line.
    #[error("{0:?} cannot name a run: it must be one short line of text")]
    InvalidId(String),
    /// This workspace has no such run.
    #[error("there is no run {0:?} in this workspace")]
    NoSuchRun(String),
    /// Several ids start with the text.
    #[error("{:?} is the start of {} runs, such as {} and {}", .0, .1.len(), .1[0], .1[1])]
    Ambiguous(String, Vec<RunId>),
    /// The run has to end first.
    #[error("the run {0} has not ended")]
    StillOpen(RunId),
    /// The run keeps its before-state, and is closed once the cause has passed.
    #[error("the run {0} cannot be closed yet, and keeps its before-state until it can: {1}")]
    EndPutOff(RunId, io::Error),
    /// The run has no list of changes.
    #[error("the changes of the run {0} were not captured")]
    NotCaptured(RunId),
    /// The run's edits cannot be told from later ones. Nothing was changed.
    #[error("later edits are in the way, so nothing was changed:{}", list(.0))]
    Conflicts(Vec<Conflict>),
    /// The record has a later format than this program knows.
    #[error("the run record has format {0}, and this leftoff reads up to {FORMAT}")]
    Newer(u64),
    /// The bytes are not a record.
    #[error("not a run record: {0}")]
    Malformed(String),
    /// Saved state is missing or fails its hash.
    #[error("the saved state is damaged: {0}")]
    Damaged(String),
    /// An undo could not be carried out.
    #[error(transparent)]
    Write(#[from] leftoff_timeline::WriteError),
    /// A path may not be written.
    #[error(transparent)]
    Unsafe(#[from] leftoff_worktree::Unsafe),
    /// The system refused, or the work was cancelled.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// This crate's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

fn list(conflicts: &[Conflict]) -> String {
    conflicts.iter().map(|Conflict { path, reason }| format!("\n  {path:?}: {reason}")).collect()
}
