//! A lease tells sweeps that someone is changing a task. It blocks no writer.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use leftoff_core::{ErrorKind, SinkError};

use crate::objects::{Entry, Objects, WRITERS};

/// How long a lease outlasts its holder's deadline, for requests still on their way.
const GRACE: Duration = Duration::from_secs(5 * 60);

pub(crate) struct Lease {
    /// Unique to the holder.
    pub(crate) id: String,
    pub(crate) key: String,
    taken: Timestamp,
    term: Duration,
}

impl Lease {
    /// Takes a lease for as long as `objects` may be used.
    pub(crate) async fn take(objects: &Objects) -> Result<Self, SinkError> {
        let term = objects.deadline.remaining();
        Self::put(objects, term, term + GRACE).await
    }

    async fn put(objects: &Objects, term: Duration, life: Duration) -> Result<Self, SinkError> {
        let taken = Timestamp::now();
        let id = format!("{:016x}", RandomState::new().hash_one(taken));
        let key = format!("{WRITERS}/{id}-{}", life.as_secs());
        // A power cut that loses it has ended its holder too.
        objects.unsynced().put(&key, Bytes::new()).await?;
        Ok(Self { id, key, taken, term })
    }

    /// Fails if the lease may have run out. A deadline does not notice that a laptop slept.
    pub(crate) fn check(&self) -> Result<(), SinkError> {
        if is_over(self.taken, self.term + GRACE / 2, Timestamp::now()) {
            let message = "the upload was paused for so long that its content may be gone";
            return Err(SinkError::new(ErrorKind::TimedOut, message));
        }
        Ok(())
    }

    /// A lease that cannot be deleted runs out by itself.
    pub(crate) async fn release(self, objects: &Objects) {
        if let Err(error) = objects.delete(&self.key).await {
            tracing::debug!("a lease is left to run out: {error}");
        }
    }
}

fn is_over(start: Timestamp, length: Duration, now: Timestamp) -> bool {
    start.checked_add(length).is_ok_and(|end| end <= now)
}

/// Whose clock judges leases.
pub(crate) enum Clock {
    /// Reading it takes a write.
    Store,
    /// Good enough when nothing will be deleted.
    Local,
}

/// The keys of the leases that have run out, or `None` if one has not.
pub(crate) async fn all_expired(
    objects: &Objects,
    clock: Clock,
) -> Result<Option<Vec<String>>, SinkError> {
    let with_life = |entry: Entry| {
        let seconds = entry.name.split_once('-')?.1.parse().ok()?;
        Some((entry, Duration::from_secs(seconds)))
    };
    let leases: Vec<_> = objects.list(WRITERS).await?.into_iter().filter_map(with_life).collect();
    let now = match clock {
        Clock::Store if !leases.is_empty() => store_time(objects).await?,
        _ => Timestamp::now(),
    };
    let expired = |(entry, life): &(Entry, Duration)| {
        is_over(entry.modified, *life, now).then(|| format!("{WRITERS}/{}", entry.name))
    };
    Ok(leases.iter().map(expired).collect())
}

async fn store_time(objects: &Objects) -> Result<Timestamp, SinkError> {
    let probe = Lease::put(objects, Duration::ZERO, Duration::ZERO).await?;
    let entry = objects.stat(&probe.key).await;
    probe.release(objects).await;
    // If another sweep took the probe, the earliest time is the safe guess.
    Ok(entry?.map_or(Timestamp::MIN, |entry| entry.modified))
}
