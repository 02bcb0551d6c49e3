use std::fmt;
use std::time::Duration;

use crate::ManifestError;

/// Why a store could not do something. The message reaches logs and manifests, so it must hold
/// no key and no signed URL.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct SinkError {
    /// What a caller can do about it.
    pub kind: ErrorKind,
    /// The cause, for people.
    pub message: String,
    /// How long the server asked to be left alone.
    pub retry_after: Option<Duration>,
}

/// The kinds of [`SinkError`] that callers tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Worth another attempt: 408, 429, 5xx, a timeout or a reset.
    Transient,
    /// Would fail again.
    Permanent,
    /// The store says that there is no such thing.
    NotFound,
    /// What is stored does not match its hash, or cannot be parsed.
    Damaged,
    /// This kind of store cannot do that.
    Unsupported,
    /// The deadline passed.
    TimedOut,
}

impl SinkError {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string(), retry_after: None }
    }

    /// The error for an HTTP status that is not a success.
    pub fn from_status(status: u16, message: impl fmt::Display) -> Self {
        let kind = match status {
            408 | 429 | 500..=599 => ErrorKind::Transient,
            404 => ErrorKind::NotFound,
            _ => ErrorKind::Permanent,
        };
        Self::new(kind, message)
    }

    /// The error for a storage host's refusal. Of the body it keeps only the XML `Code`, as the
    /// rest may repeat the request's signature and tokens.
    pub fn from_storage(status: u16, body: &str) -> Self {
        let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<'));
        let code =
            code.map(|(code, _)| code).filter(|code| code.chars().all(char::is_alphanumeric));
        let message = format!("the store answered HTTP {status} {}", code.unwrap_or_default());
        Self::from_status(status, message.trim_end())
    }

    /// An error that would come again.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Permanent, message)
    }

    /// This kind of store cannot do `what`.
    pub fn unsupported(what: &str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("this store cannot {what}"))
    }

    /// A fetch asked for a blob that the snapshot does not have.
    pub fn no_such_blob(name: &str) -> Self {
        Self::new(ErrorKind::NotFound, format!("the snapshot has no blob {name:?}"))
    }

    /// A commit's manifest lists a blob that the upload did not store.
    pub fn never_stored(name: &str) -> Self {
        Self::new(ErrorKind::Permanent, format!("the manifest lists {name:?}, which is not stored"))
    }

    /// Fetched content could not be kept on this machine.
    pub fn scratch(error: &std::io::Error) -> Self {
        Self::new(ErrorKind::Permanent, format!("cannot write a temporary file: {error}"))
    }

    /// The deadline passed.
    pub fn timed_out() -> Self {
        Self::new(ErrorKind::TimedOut, "timed out")
    }
}

impl From<ManifestError> for SinkError {
    fn from(error: ManifestError) -> Self {
        let too_new = matches!(error, ManifestError::TooNew(_));
        Self::new(if too_new { ErrorKind::Unsupported } else { ErrorKind::Damaged }, error)
    }
}
