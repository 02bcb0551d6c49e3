use std::io;

use leftoff_core::SourceError;

use crate::Id;

/// Why a repository could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The `git` program failed.
    #[error("git {command} failed: {message}")]
    Command {
        /// The subcommand.
        command: String,
        /// What it printed, without secrets.
        message: String,
    },
    /// The repository's own files are not as they should be.
    #[error("{0}")]
    Corrupt(String),
    /// An object that is needed is not there.
    #[error("the object {0} is missing")]
    Missing(Id),
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// This crate's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Keeps gix's whole chain of causes, since the last one is usually the useful one.
pub(crate) fn corrupt(error: impl std::error::Error) -> Error {
    let causes = std::iter::successors(error.source(), |cause| cause.source());
    Error::Corrupt(causes.fold(error.to_string(), |message, cause| format!("{message}: {cause}")))
}

impl From<leftoff_core::Cancelled> for Error {
    fn from(cancelled: leftoff_core::Cancelled) -> Self {
        Self::Io(cancelled.into())
    }
}

impl From<Error> for SourceError {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Io(error) => error,
            other => Self::other(other),
        }
    }
}
