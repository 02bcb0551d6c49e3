//! Removing runs. Their content goes with their checkpoints.

use std::collections::HashSet;
use std::fs;
use std::io;

use leftoff_core::{Cancel, Lock, replace_file};
use leftoff_timeline::size_of;
use serde::Serialize;

use crate::files::{optional, remove_folder};
use crate::{Error, Result, RunId, Runs};

/// What [`Runs::remove`] freed, or would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Freed {
    /// How many runs.
    pub runs: usize,
    /// The size of their files.
    pub bytes: u64,
}

impl Runs {
    /// Removes ended runs, and nothing if one is unknown or open.
    pub fn remove(&self, ids: &[RunId], dry_run: bool, cancel: &Cancel) -> Result<Freed> {
        self.reap(None, cancel);
        let ids: HashSet<_> = ids.iter().collect();
        let check = |id: &RunId| match self.exists(id) {
            false => Err(Error::NoSuchRun(id.to_string())),
            true if self.is_open(id) => Err(Error::StillOpen(id.clone())),
            true => Ok(()),
        };
        ids.iter().try_for_each(|id| check(id))?;
        let mut freed = Freed { runs: ids.len(), bytes: 0 };
        for id in ids {
            let _lock = Lock::folder(&self.run_folder(id), cancel)?;
            check(id)?;
            freed.bytes += size_of(&[self.run_folder(id)]);
            if !dry_run {
                fs::remove_file(self.ended_file(id))?;
                remove_folder(&self.run_folder(id))?;
            }
        }
        if !dry_run {
            for id in self.all_ids()? {
                if let Some(_lock) = Lock::if_free(&self.run_folder(&id))
                    && !self.exists(&id)
                {
                    remove_folder(&self.run_folder(&id))?;
                }
            }
            self.compact_order(cancel)?;
            self.migrate(cancel)?;
        }
        Ok(freed)
    }

    fn compact_order(&self, cancel: &Cancel) -> io::Result<()> {
        let _register = Lock::folder(&self.register(), cancel)?;
        let Some(order) = optional(fs::read(self.order()))? else { return Ok(()) };
        let keys: HashSet<_> = self.all_ids()?.iter().map(RunId::key).collect();
        let order = String::from_utf8_lossy(&order);
        let kept: Vec<_> = order.lines().filter(|key| keys.contains(*key)).collect();
        replace_file(&self.order(), kept.join("\n").as_bytes(), true)
    }
}
