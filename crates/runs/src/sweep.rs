//! Removing runs, and then the content that nothing refers to.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use leftoff_core::{Cancel, replace_file};
use serde::Serialize;

use crate::baseline::Baseline;
use crate::content::{Span, Store};
use crate::files::{names_in, optional, remove_folder};
use crate::lock::Lock;
use crate::loose::Loose;
use crate::pin::unused_copies;
use crate::saved::{Change, Side};
use crate::{Error, Result, RunId, Runs};

/// What [`Runs::remove`] freed, or would.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Freed {
    /// How many runs.
    pub runs: usize,
    /// The size of their files and of the content that no other run needs.
    pub bytes: u64,
}

impl Runs {
    /// Removes ended runs, and sweeps the content that no remaining run needs. With no ids it only
    /// sweeps. It waits for captures in progress, and removes nothing if a run is unknown or open.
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
        for id in &ids {
            let _lock = self.lock(id, cancel)?;
            check(id)?;
            freed.bytes += size_of_folder(&self.run_folder(id))?;
            if !dry_run {
                fs::remove_file(self.ended_file(id))?;
                remove_folder(&self.run_folder(id))?;
            }
        }

        let content = Store::folder_in(&self.folder);
        let _no_writers = Lock::exclusive(&content, cancel)?;
        let mut needed = HashSet::new();
        for id in self.all_ids()?.iter().filter(|id| !dry_run || !ids.contains(id)) {
            cancel.check().map_err(io::Error::from)?;
            self.note_needed(id, &mut needed)?;
            if !dry_run
                && let Some(_lock) = Lock::if_free(&self.run_folder(id))
                && !self.exists(id)
            {
                remove_folder(&self.run_folder(id))?;
            }
        }
        let (_no_pinning, mut garbage) = Loose::open(self, cancel)?.unused(self, None);
        garbage.extend(unused_copies(&self.copies())?);
        for name in names_in(&content)?.into_iter().filter(|name| !needed.contains(name)) {
            garbage.push((content.join(&name), content.join(name).metadata()?.len()));
        }
        freed.bytes += garbage.iter().map(|(_, size)| size).sum::<u64>();
        if !dry_run {
            garbage.iter().try_for_each(|(path, _)| optional(fs::remove_file(path)).map(drop))?;
            self.compact_order(cancel)?;
        }
        Ok(freed)
    }

    /// Damaged state needs nothing, since it cannot be used. Any other doubt stops the sweep.
    fn note_needed(&self, id: &RunId, needed: &mut HashSet<String>) -> Result<()> {
        fn usable<T>(result: Result<T>) -> Result<Option<T>> {
            match result {
                Err(Error::Damaged(_) | Error::NoSuchRun(_)) => Ok(None),
                Err(Error::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                result => result.map(Some),
            }
        }
        let name = |span: &Span| span.0.to_string();
        if let Some(baseline) = usable(Baseline::read(&self.open_folder(id)))? {
            needed.extend(baseline.dirty.values().flat_map(Side::spans).map(name));
            needed.extend(baseline.earlier.iter().flat_map(Change::spans).map(name));
        }
        if let Some(state) = usable(self.read(id, |file| file.state()))? {
            needed.extend(state.changes.iter().flat_map(Change::spans).map(name));
        }
        Ok(())
    }

    fn compact_order(&self, cancel: &Cancel) -> io::Result<()> {
        let _register = Lock::exclusive(&self.register(), cancel)?;
        let Some(order) = optional(fs::read(self.order()))? else { return Ok(()) };
        let keys: HashSet<_> = self.all_ids()?.iter().map(RunId::key).collect();
        let order = String::from_utf8_lossy(&order);
        let kept: Vec<_> = order.lines().filter(|key| keys.contains(*key)).collect();
        replace_file(&self.order(), kept.join("\n").as_bytes(), true)
    }
}

fn size_of_folder(folder: &Path) -> io::Result<u64> {
    let sizes = fs::read_dir(folder)?.map(|entry| {
        let entry = entry?;
        let metadata = entry.metadata()?;
        if metadata.is_dir() { size_of_folder(&entry.path()) } else { Ok(metadata.len()) }
    });
    sizes.sum()
}
