use std::io;
use std::path::{Path, PathBuf};

/// Why a harness could not be hooked up or unhooked.
#[derive(Debug, thiserror::Error)]
pub enum InstallError {
    /// The hook describes no installation.
    #[error("{0} has no settings for hooks")]
    Unsupported(&'static str),
    /// The program's path cannot stand in a settings file.
    #[error("the program's path {0:?} must be absolute and valid UTF-8")]
    Program(PathBuf),
    /// The settings file was left as it is.
    #[error("{file:?} was left unchanged: {problem}")]
    Refused {
        /// The file.
        file: PathBuf,
        /// What is wrong with it.
        problem: SettingsError,
    },
    /// The file system refused.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
}

impl InstallError {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.to_owned(), cause }
    }

    pub(crate) fn refused(file: &Path, problem: SettingsError) -> Self {
        Self::Refused { file: file.to_owned(), problem }
    }
}

/// What is wrong with a settings file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SettingsError {
    /// A folder, a FIFO or a device.
    #[error("it is not a regular file")]
    NotAFile,
    /// UTF-16, for example.
    #[error("it is not UTF-8 text")]
    Encoding,
    /// With the parser's message, which has the line and column.
    #[error("it is not valid JSON: {0}")]
    Syntax(String),
    /// A value has the wrong type.
    #[error("{place} must be {expected}")]
    Shape {
        /// Which value.
        place: String,
        /// What it should be.
        expected: &'static str,
    },
    /// Programs disagree about which of two equal keys counts.
    #[error("it has the key {0:?} twice")]
    Repeated(String),
    /// The file has the name that the hook needs for itself.
    #[error("leftoff did not write it")]
    Foreign,
}
