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
        let error = SinkError::from_storage(status, body);
        // A missing bucket is a mistake, where a missing object is an answer.
        let is_mistake = body.contains("NoSuchBucket") || body.contains("ContainerNotFound");
        return Some(if is_mistake { SinkError::permanent(error) } else { error });
    }
    let is_ours = cause.downcast_ref::<HttpError>()?.kind() == HttpErrorKind::InvalidRequest;
    let root = std::iter::successors(Some(cause), |&error| error.source()).last()?;
    let kind = if is_ours { ErrorKind::Permanent } else { ErrorKind::Transient };
    Some(SinkError::new(kind, format!("cannot reach the store: {root}")))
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
