use std::error::Error;
use std::io;

use leftoff_core::{ErrorKind, SinkError};

/// Sorts a client's error into the kinds that the retry policy tells apart.
pub(crate) fn classify(error: object_store::Error) -> SinkError {
    #[cfg(feature = "cloud")]
    if let Some(error) = causes(&error).find_map(from_network) {
        return error;
    }
    let kind = match &error {
        object_store::Error::NotFound { .. } => ErrorKind::NotFound,
        _ if causes(&error).any(is_passing) => ErrorKind::Transient,
        _ => ErrorKind::Permanent,
    };
    SinkError::new(kind, error)
}

/// The client's own text is not used, as it holds URLs and whole response bodies.
#[cfg(feature = "cloud")]
fn from_network(cause: &(dyn Error + 'static)) -> Option<SinkError> {
    use object_store::client::{HttpError, HttpErrorKind};
    if let Some(refusal) = cause.downcast_ref::<object_store::RetryError>() {
        let (status, body) = (refusal.status()?.as_u16(), refusal.body().unwrap_or_default());
        return Some(SinkError::from_storage(status, body));
    }
    let failure = cause.downcast_ref::<HttpError>()?;
    if let Some(busy) = failure.source().and_then(|it| it.downcast_ref::<SinkError>()) {
        return Some(busy.clone());
    }
    let error = SinkError::unreachable(cause);
    let is_ours = failure.kind() == HttpErrorKind::InvalidRequest;
    Some(if is_ours { SinkError::permanent(error) } else { error })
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
