use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::Deadline;

/// A flag that blocking work polls, so that a timeout really ends it. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub struct Cancel {
    is_set: Arc<AtomicBool>,
    due: Option<Deadline>,
}

/// The work was stopped through its [`Cancel`] flag.
#[derive(Debug, thiserror::Error)]
#[error("ran out of time")]
pub struct Cancelled;

impl Cancel {
    /// A flag that also sets itself, once this time has passed.
    pub fn after(time: Duration) -> Self {
        Self { due: Some(Deadline::after(time)), ..Self::default() }
    }

    /// Asks all work that holds this flag to stop.
    pub fn cancel(&self) {
        self.is_set.store(true, Ordering::Relaxed);
    }

    /// Fails once the work should stop.
    pub fn check(&self) -> Result<(), Cancelled> {
        let is_due = self.due.is_some_and(|due| due.remaining().is_zero());
        if is_due || self.is_set.load(Ordering::Relaxed) { Err(Cancelled) } else { Ok(()) }
    }
}

impl From<Cancelled> for io::Error {
    fn from(cancelled: Cancelled) -> Self {
        Self::new(io::ErrorKind::TimedOut, cancelled)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_with_a_time_is_set_by_that_or_by_hand() {
        assert!(Cancel::after(Duration::ZERO).check().is_err());
        let distant = Cancel::after(Duration::MAX);
        assert!(distant.check().is_ok());
        distant.clone().cancel();
        assert!(distant.check().is_err());
    }
}
