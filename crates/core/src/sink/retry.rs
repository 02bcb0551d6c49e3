use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::time::Instant;

use super::{ErrorKind, SinkError};

const ATTEMPTS: usize = 3;
const FIRST_WAIT: Duration = Duration::from_millis(500);
const JITTER: f32 = 0.3;

/// The moment by which some work must have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Instant);

impl Deadline {
    /// `time` from now.
    pub fn after(time: Duration) -> Self {
        const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
        Self(Instant::now() + time.min(TEN_YEARS))
    }

    /// The time left.
    pub fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Instant::now())
    }

    /// Drops `work` if it has not ended in time.
    pub async fn bound<T>(
        self,
        work: impl Future<Output = Result<T, SinkError>>,
    ) -> Result<T, SinkError> {
        tokio::time::timeout_at(self.0, work).await.map_err(|_| SinkError::timed_out())?
    }

    /// Fails once the moment has passed, so that no more work is begun.
    pub fn check(self) -> Result<(), SinkError> {
        if self.remaining().is_zero() { Err(SinkError::timed_out()) } else { Ok(()) }
    }
}

/// Makes one request under the retry policy: three attempts for transient errors, with growing
/// waits and jitter, and one for all others. It honours `Retry-After` and ends by the deadline.
///
/// This is the only retry layer. A sink calls it around each request and turns off its client's own.
pub async fn retry<T, F>(deadline: Deadline, request: impl FnMut() -> F) -> Result<T, SinkError>
where
    F: Future<Output = Result<T, SinkError>>,
{
    deadline.check()?;
    let waits = ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_times(ATTEMPTS - 1);
    let attempts = request.retry(waits).when(|error| error.kind == ErrorKind::Transient).adjust(
        |error, planned| {
            let wait = planned?
                .mul_f32(1.0 + JITTER * fastrand::f32())
                .max(error.retry_after.unwrap_or_default());
            // Giving up now reports the real error, where waiting would report only a timeout.
            (wait < deadline.remaining()).then_some(wait)
        },
    );
    deadline.bound(attempts).await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When each attempt began, in virtual time, and how it all ended.
    async fn attempts(error: SinkError, seconds: u64) -> (Vec<Duration>, ErrorKind) {
        let (start, mut began) = (Instant::now(), Vec::new());
        let result = retry::<(), _>(Deadline::after(Duration::from_secs(seconds)), || {
            began.push(start.elapsed());
            std::future::ready(Err(error.clone()))
        });
        let kind = result.await.unwrap_err().kind;
        (began, kind)
    }

    #[tokio::test(start_paused = true)]
    async fn transient_errors_get_three_attempts_and_others_one() {
        for (status, count) in
            [(408, 3), (429, 3), (500, 3), (503, 3), (400, 1), (403, 1), (404, 1)]
        {
            assert_eq!(
                attempts(SinkError::from_status(status, "no"), 60).await.0.len(),
                count,
                "{status}"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn waits_grow() {
        let (began, _) = attempts(SinkError::from_status(503, "no"), 60).await;
        assert!((500..=651).contains(&began[1].as_millis()));
        assert!((1000..=1301).contains(&(began[2] - began[1]).as_millis()));
    }

    #[tokio::test(start_paused = true)]
    async fn retry_after_holds_within_the_deadline() {
        let busy = SinkError {
            retry_after: Some(Duration::from_secs(7)),
            ..SinkError::from_status(429, "busy")
        };
        assert_eq!(
            attempts(busy, 10).await,
            (vec![Duration::ZERO, Duration::from_secs(7)], ErrorKind::Transient)
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_request_ends() {
        let stalled = retry::<(), _>(Deadline::after(Duration::from_secs(5)), std::future::pending);
        assert_eq!(stalled.await.unwrap_err().kind, ErrorKind::TimedOut);
    }
}
