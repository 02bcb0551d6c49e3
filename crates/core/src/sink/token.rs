//! Tokens that a store is signed in to with: read from a file, or printed by a program.

use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::sync::Mutex;

use super::{ErrorKind, SinkError};
use crate::text::printable;

/// A token is renewed this long before it expires, or halfway through a shorter life.
const MARGIN: SignedDuration = SignedDuration::from_mins(5);
/// Requests come in bursts, and a refusal answers the whole burst.
const REFUSAL_LASTS: Duration = Duration::from_secs(5);
const LONGEST_COMPLAINT: usize = 400;

/// Keeps a token until it nears its end. Requests that come at once wait for one renewal.
pub struct Cache<T>(Mutex<Option<(Result<T, SinkError>, Timestamp)>>);

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> fmt::Debug for Cache<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Cache")
    }
}

impl<T: Clone> Cache<T> {
    /// The token. `renew` gives a new one and when it expires, and is awaited only if need be.
    pub async fn get(
        &self,
        renew: impl Future<Output = Result<(T, Timestamp), SinkError>>,
    ) -> Result<T, SinkError> {
        let mut kept = self.0.lock().await;
        // By the wall clock, which goes on while a laptop sleeps.
        if let Some((token, _)) = kept.as_ref().filter(|(_, until)| Timestamp::now() < *until) {
            return token.clone();
        }
        let (token, until) = match renew.await {
            Ok((token, expiry)) => {
                let life = expiry.duration_since(Timestamp::now());
                (Ok(token), expiry - (life / 2).clamp(SignedDuration::ZERO, MARGIN))
            }
            Err(error) if error.kind == ErrorKind::Transient => return Err(error),
            Err(error) => (Err(error), Timestamp::now() + REFUSAL_LASTS),
        };
        kept.insert((token, until)).0.clone()
    }
}

/// The token in a file.
pub async fn read(path: &Path) -> Result<String, SinkError> {
    let text = tokio::fs::read(path).await.map_err(|error| error.to_string());
    text.and_then(|text| parse(&text).map_err(Into::into)).map_err(|cause| {
        SinkError::permanent(format!("cannot use the token in {}: {cause}", path.display()))
    })
}

/// The token that is all of this text.
pub fn parse(text: &[u8]) -> Result<String, &'static str> {
    let token = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
    if token.is_empty() || !token.iter().all(u8::is_ascii_graphic) {
        return Err("it must be one word of ASCII");
    }
    Ok(String::from_utf8_lossy(token).into())
}

/// Why a program gave no token.
#[derive(Debug)]
pub struct Failed {
    /// That it could not be started, or how it ended.
    pub cause: String,
    /// The start of its standard error. Only a program that is known to keep secrets out of that
    /// may be quoted.
    pub complaint: String,
}

/// What a program prints. It gets no input, and is killed if the future is dropped.
pub async fn printed_by(program: Command) -> Result<Vec<u8>, Failed> {
    let mut program = tokio::process::Command::from(program);
    let ran = program.stdin(Stdio::null()).kill_on_drop(true).output().await;
    let output = ran.map_err(|error| Failed {
        cause: format!("cannot be started: {error}"),
        complaint: String::new(),
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let said = printable(&said.split_whitespace().collect::<Vec<_>>().join(" ")).into_owned();
    Err(Failed {
        cause: format!("failed ({})", output.status),
        complaint: format!("{said:.LONGEST_COMPLAINT$}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_token_is_kept_until_it_expires_and_a_passing_failure_is_not() {
        let cache = Cache::default();
        let get = |token, expiry| cache.get(async move { Ok((token, expiry)) });
        assert_eq!(get("expired", Timestamp::MIN).await.unwrap(), "expired");
        assert!(cache.get(async { Err(SinkError::from_status(503, "busy")) }).await.is_err());
        assert_eq!(get("lasting", Timestamp::MAX).await.unwrap(), "lasting");
        assert_eq!(get("needless", Timestamp::MAX).await.unwrap(), "lasting");
    }
}
