//! Removing checkpoints: thinning them as they age, and keeping to the budget.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::Registry;
use tracing::warn;

use crate::log::{Entry, Tally};
use crate::{Locked, Trigger, size_of};

const HOUR: Duration = Duration::from_secs(3600);
/// Up to each age, one is kept for each span of time. A span of zero keeps all.
const THINNING: [(Duration, Duration); 3] = [
    (HOUR.saturating_mul(2), Duration::ZERO),
    (HOUR.saturating_mul(48), HOUR),
    (Duration::MAX, HOUR.saturating_mul(24)),
];
/// The timeline is measured after this many new states, and after an hour.
const MEASURED_EVERY: u32 = 50;
/// Thinning reads every state, so it waits until one entry in this many can go.
const WORTH_THINNING: usize = 10;

/// What was removed from a timeline, or in a dry run would be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Freed {
    /// How many checkpoints.
    pub checkpoints: usize,
    /// The size of what only they needed.
    pub bytes: u64,
}

fn age(time: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(time).try_into().unwrap_or_default()
}

/// Of the checkpoints or snapshots with one slot, only the newest is kept. Young ones have none.
pub fn thinning_slot(time: Timestamp, now: Timestamp) -> Option<(u64, u64)> {
    let (_, span) = THINNING.iter().find(|(up_to, _)| age(time, now) <= *up_to)?;
    Some((span.as_secs(), time.as_second().cast_unsigned().checked_div(span.as_secs())?))
}

/// The entries that outlast thinning, of those that are given oldest first.
fn thinned(entries: &[Entry], now: Timestamp, is_open: &dyn Fn(&str) -> bool) -> Vec<Entry> {
    let (mut slots, mut runs) = (HashSet::new(), HashSet::new());
    let stays = |entry: &&Entry| {
        let moment = &entry.checkpoint.moment;
        let is_routine = match moment.reason {
            // An open run's record tells by these who changed what.
            _ if moment.is_around_tool() => {
                entry.first_kept.is_empty() && !moment.run.as_deref().is_some_and(is_open)
            }
            Trigger::Timer => true,
            Trigger::Manual => moment.label.is_none(),
            _ => false,
        };
        // If the run never ends, its record is made from this one.
        let is_last_of_run = moment.run.as_ref().is_some_and(|run| runs.insert(run.clone()));
        let has_slot = thinning_slot(entry.checkpoint.time, now).is_none_or(|it| slots.insert(it));
        !is_routine || is_last_of_run || has_slot
    };
    let mut kept: Vec<_> = entries.iter().rev().filter(stays).cloned().collect();
    kept.reverse();
    kept
}

impl Locked {
    /// Removes the checkpoints that are at least this old, thins the others, and frees all that it
    /// can. The start of an open run stays.
    pub fn collect(&self, older_than: Duration, dry_run: bool) -> io::Result<Freed> {
        let (all, now) = (self.entries()?, Timestamp::now());
        let mut kept = thinned(&all, now, &*self.timeline.is_open);
        kept.retain(|it| age(it.checkpoint.time, now) < older_than || self.starts_open_run(it));
        let listed = |entries: &[Entry]| entries.iter().filter(|entry| entry.is_listed()).count();
        let checkpoints = listed(&all) - listed(&kept);
        if dry_run {
            return Ok(Freed { checkpoints, bytes: size_of(&self.garbage(&kept)?) });
        }
        let before = self.size();
        self.keep_only(&mut kept, true)?;
        Ok(Freed { checkpoints, bytes: before.saturating_sub(self.size()) })
    }

    /// A failure is a warning, since the checkpoint or the write before it has succeeded.
    pub(crate) fn tidy_if_due(&self, last: &Entry) {
        let Tally { bytes, measured_at, states_since } = last.tally;
        let is_stale = states_since >= MEASURED_EVERY || age(measured_at, Timestamp::now()) > HOUR;
        let tidy = || {
            let is_due = is_stale && !self.is_hurried && !last.checkpoint.moment.blocks_agent();
            if is_due || bytes > self.timeline.budget_at(bytes)? { self.tidy() } else { Ok(()) }
        };
        if let Err(error) = tidy() {
            warn!("old checkpoints were not removed: {error}");
        }
    }

    fn tidy(&self) -> io::Result<()> {
        let all = self.entries()?;
        let mut kept = thinned(&all, Timestamp::now(), &*self.timeline.is_open);
        if (all.len() - kept.len()) * WORTH_THINNING >= all.len() {
            self.keep_only(&mut kept, false)?;
        } else {
            kept = all;
        }
        let mut size = self.size();
        let budget = self.timeline.budget_at(size)?;
        if size > budget {
            self.keep_only(&mut kept, true)?;
            // Well under it, or the next checkpoint would do all of this again.
            while self.size() > budget / 4 * 3 && self.drop_oldest(&mut kept) {
                self.keep_only(&mut kept, true)?;
            }
            // What cannot be removed must not make every checkpoint try again.
            size = self.size().min(budget / 4 * 3);
        }
        self.write(&mut kept, size)?;
        self.timeline.host.grew();
        Ok(())
    }

    /// Drops a quarter of the states, but never the newest. Says whether there was any to drop.
    fn drop_oldest(&self, entries: &mut Vec<Entry>) -> bool {
        let state = |entry: &Entry| entry.checkpoint.state.clone();
        let needed = entries.iter().filter(|it| self.starts_open_run(it)).chain(entries.last());
        let mut seen: HashSet<_> = needed.map(state).collect();
        let spare: Vec<_> =
            entries.iter().map(state).filter(|it| seen.insert(it.clone())).collect();
        let dropped: HashSet<_> = spare[..spare.len().div_ceil(4)].iter().collect();
        entries.retain(|entry| !dropped.contains(&entry.checkpoint.state));
        !dropped.is_empty()
    }

    fn starts_open_run(&self, entry: &Entry) -> bool {
        let moment = &entry.checkpoint.moment;
        matches!(moment.reason, Trigger::RunStart | Trigger::Record)
            && moment.run.as_ref().is_some_and(|run| (self.timeline.is_open)(run))
    }

    /// Removes what a checkpoint that failed had stored. One that was only stopped leaves it, so
    /// that the next gets further.
    pub(crate) fn sweep_failed(&self) {
        if self.cancel.check().is_ok() {
            let _ = self.entries().and_then(|all| self.sweep(&all));
        }
    }

    /// References go before content. The sources' turn is slow, so it is not always taken.
    fn keep_only(&self, entries: &mut [Entry], with_sources: bool) -> io::Result<()> {
        let bytes = entries.last().map_or(0, |last| last.tally.bytes);
        // On a full disk, there is no room for a new list until some content has gone.
        self.write(entries, bytes)
            .or_else(|_| self.sweep(entries).and(self.write(entries, bytes)))?;
        self.sweep(entries)?;
        let states: BTreeSet<_> = entries.iter().map(|entry| &entry.checkpoint.state).collect();
        for source in Registry::sources().map_err(io::Error::other)?.iter().filter(|_| with_sources)
        {
            let mut checkpoints = states.iter().map(|state| self.timeline.stored(state));
            source.tidy(&self.timeline.kept(), &mut checkpoints, &self.cancel)?;
        }
        Ok(())
    }

    fn sweep(&self, entries: &[Entry]) -> io::Result<()> {
        let remove = |path: &PathBuf| fs::remove_file(path).or_else(|_| fs::remove_dir_all(path));
        self.garbage(entries)?.iter().try_for_each(remove)
    }

    fn garbage(&self, entries: &[Entry]) -> io::Result<Vec<PathBuf>> {
        let inside = |folder| fs::read_dir(folder).into_iter().flatten().flatten();
        let Some(oldest) = entries.first().map(|entry| entry.checkpoint.time) else {
            return Ok(inside(self.timeline.folder()).map(|entry| entry.path()).collect());
        };
        let states: HashSet<_> = entries.iter().map(|it| it.checkpoint.state.as_str()).collect();
        let mut garbage = self.timeline.store.garbage(states.into_iter())?;
        // File times lag the clock by a tick.
        let is_outlived = |attic: &fs::DirEntry| {
            let made = attic.metadata().and_then(|it| it.modified()).map(Timestamp::try_from);
            matches!(made, Ok(Ok(made)) if age(made, oldest) > Duration::from_secs(2))
        };
        garbage.extend(inside(self.timeline.path("attic")).filter(is_outlived).map(|it| it.path()));
        Ok(garbage)
    }

    fn write(&self, entries: &mut [Entry], bytes: u64) -> io::Result<()> {
        if let Some(last) = entries.last_mut() {
            last.tally = Tally { bytes, measured_at: Timestamp::now(), states_since: 0 };
        }
        self.timeline.log().replace(entries)
    }

    /// Oldest first.
    pub(crate) fn entries(&self) -> io::Result<Vec<Entry>> {
        let mut entries = self.timeline.log().search("", |entries| Vec::from_iter(entries))?;
        entries.reverse();
        Ok(entries)
    }

    fn size(&self) -> u64 {
        size_of(&[self.timeline.folder()])
    }
}
