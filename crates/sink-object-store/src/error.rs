use std::error::Error;
use std::io;

use leftoff_core::{ErrorKind, SinkError};

/// Sorts a client's error into the kinds that the retry policy tells apart.
pub(crate) fn classify(error: object_store::Error) -> SinkError {
    let kind = match &error {
        object_store::Error::NotFound { .. } => ErrorKind::NotFound,
        _ if causes(&error).any(is_passing) => ErrorKind::Transient,
        _ => ErrorKind::Permanent,
    };
    SinkError::new(kind, error)
}

fn causes<'a>(error: &'a object_store::Error) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(error.source(), |&error| error.source())
}

fn is_passing(cause: &(dyn Error + 'static)) -> bool {
    use io::ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted, TimedOut};
    cause.downcast_ref::<io::Error>().is_some_and(|error| {
        matches!(error.kind(), ConnectionAborted | ConnectionReset | Interrupted | TimedOut)
    })
}
