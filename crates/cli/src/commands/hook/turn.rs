//! What a hook does when a turn starts or ends.

use std::fs::File;
use std::thread;
use std::time::{Duration, Instant};

use leftoff_core::{Cancel, HookEvent};
use leftoff_driver::runs::{About, Status};
use leftoff_driver::{Driver, Error};

use super::ancestors::Ancestors;
use super::session::{Session, Work};
use crate::args::Global;
use crate::failure::Result;
use crate::settings::Settings;

/// Harnesses kill a hook after 10 seconds, and some kill its descendants with it.
const PATIENCE: Duration = Duration::from_secs(8);
/// At a session's end, some allow only 3 seconds.
const LAST_PATIENCE: Duration = Duration::from_millis(2500);
/// A turn that has only just begun is among this many of the newest runs.
const RECENT_RUNS: usize = 16;

pub(super) struct Turns {
    /// With the session's workspace and task.
    pub(super) global: Global,
    pub(super) harness: String,
    pub(super) hands_off: bool,
}

pub(super) fn driver(global: &Global, hands_off: bool) -> Result<Driver> {
    let settings = Settings::load(global)?;
    if hands_off { settings.driver() } else { Ok(Driver::local(settings.workspace()?)) }
}

impl Turns {
    /// Changes the session under its lock, and does the slow work after dropping that.
    pub(super) fn follow(
        &self,
        session: &mut Session,
        lock: Option<File>,
        events: &[HookEvent],
    ) -> Result<()> {
        let (start, ancestors) = (Instant::now(), Ancestors::of_this_process());
        let owner = ancestors.harness(&session.ancestors);
        session.ancestors = ancestors.ids();
        let work = session.advance(events);
        // On a full disk too, a turn must be told to end.
        let saved = session.save();
        drop(lock);

        // A capture that is cancelled still leaves a record.
        let cancel = Cancel::default();
        let flag = cancel.clone();
        thread::spawn(move || {
            thread::sleep(PATIENCE);
            flag.cancel();
        });
        let carry_out = |work| match work {
            Work::Begin { run, title } => {
                let harness = Some(self.harness.clone());
                let about = About { title, harness, owner, ..About::default() };
                let driver = driver(&self.global, self.hands_off)?;
                driver.begin(&run, about, &cancel)?;
                self.leave_watcher(driver.workspace())
            }
            Work::Adopt(run) => {
                let driver = driver(&self.global, false)?;
                let runs = driver.runs().list(RECENT_RUNS).map_err(Error::from)?;
                if runs.iter().any(|open| open.id == run && open.status == Status::Running) {
                    driver.begin(&run, About { owner, ..About::default() }, &cancel)?;
                }
                Ok(())
            }
            Work::CutOff((run, status)) => {
                let driver = driver(&self.global, self.hands_off)?;
                Ok(driver.end(&run, status, None, &cancel).map(drop)?)
            }
            Work::Save { turn, is_last } => {
                let patience = if is_last { LAST_PATIENCE } else { PATIENCE };
                self.leave_saver(turn, is_last, patience.saturating_sub(start.elapsed()))
            }
        };
        // One failure does not stop the rest.
        work.into_iter().map(carry_out).fold(saved, Result::and)
    }

    /// Takes a snapshot in a process that outlives the harness.
    pub(super) fn hand_off(&self) -> Result<()> {
        self.leave_saver(None, false, LAST_PATIENCE)
    }
}
