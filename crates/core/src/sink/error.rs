use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::ManifestError;

/// Why a store could not do something. The message reaches logs and manifests, so it must hold
/// no key and no signed URL.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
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
#[non_exhaustive]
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
    /// The key is missing or wrong, or there is one and the data is not encrypted.
    Key,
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
        let code = code
            .map(|(code, _)| code)
            .filter(|code| code.len() <= 64 && code.chars().all(char::is_alphanumeric));
        let message = format!("the store answered HTTP {status} {}", code.unwrap_or_default());
        let error = Self::from_status(status, message.trim_end());
        let kind = match code {
            // S3 says this of a stalled upload, with status 400.
            Some("RequestTimeout") => ErrorKind::Transient,
            // A missing bucket is a mistake, where a missing object is an answer.
            Some("NoSuchBucket" | "ContainerNotFound" | "NotImplemented") => ErrorKind::Permanent,
            _ => error.kind,
        };
        Self { kind, ..error }
    }

    /// The error for a request that got no answer. It keeps only the innermost cause, as the
    /// others may repeat the URL.
    pub fn unreachable(error: &(dyn Error + 'static)) -> Self {
        let root = std::iter::successors(Some(error), |&error| error.source()).last();
        Self::new(
            ErrorKind::Transient,
            format!("cannot reach the store: {}", root.unwrap_or(error)),
        )
    }

    /// How long a response asks its client to wait. `header` looks up a name in lower case.
    pub fn wait_asked<'a>(header: impl Fn(&str) -> Option<&'a str>) -> Option<Duration> {
        let standard = header("retry-after").and_then(|value| {
            value.parse().ok().map(Duration::from_secs).or_else(|| {
                let then = jiff::fmt::rfc2822::parse(value).ok()?.timestamp();
                then.duration_since(jiff::Timestamp::now()).try_into().ok()
            })
        });
        standard.or_else(|| header("x-amz-retry-after")?.parse().ok().map(Duration::from_millis))
    }

    /// The same error, with the wait that the server asked for.
    #[must_use]
    pub fn with_wait(self, retry_after: Option<Duration>) -> Self {
        Self { retry_after, ..self }
    }

    /// An error that would come again.
    pub fn permanent(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Permanent, message)
    }

    /// What is stored is not what it should be.
    pub fn damaged(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Damaged, message)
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

    /// For `or_else`: makes `None` of the store's word that there is no such thing.
    pub fn none_if_not_found<T>(self) -> Result<Option<T>, Self> {
        if self.kind == ErrorKind::NotFound { Ok(None) } else { Err(self) }
    }
}

impl From<ManifestError> for SinkError {
    fn from(error: ManifestError) -> Self {
        let too_new = matches!(error, ManifestError::TooNew(_));
        Self::new(if too_new { ErrorKind::Unsupported } else { ErrorKind::Damaged }, error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storage_hosts_code_outranks_its_status() {
        use ErrorKind::{NotFound, Permanent, Transient};
        for (status, code, kind) in [
            (400, "RequestTimeout", Transient),
            (400, "ExpiredToken", Permanent),
            (404, "NoSuchKey", NotFound),
            (404, "NoSuchBucket", Permanent),
            (501, "NotImplemented", Permanent),
            (503, "SlowDown", Transient),
        ] {
            let body = format!("<Error><Code>{code}</Code><Key>NoSuchBucket</Key></Error>");
            assert_eq!(SinkError::from_storage(status, &body).kind, kind, "{code}");
        }
    }

    #[test]
    fn a_wait_is_read_in_each_form() {
        let wait = |name, value: &str| SinkError::wait_asked(|it| (it == name).then_some(value));
        assert_eq!(wait("retry-after", "7"), Some(Duration::from_secs(7)));
        assert_eq!(wait("x-amz-retry-after", "1500"), Some(Duration::from_millis(1500)));
        assert!(wait("retry-after", "Fri, 01 Jan 2500 00:00:00 GMT").unwrap().as_secs() > 1 << 30);
        for value in ["Sun, 06 Nov 1994 08:49:37 GMT", "-1", "soon"] {
            assert_eq!(wait("retry-after", value), None);
        }
    }
}
