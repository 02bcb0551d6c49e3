//! The state folder of one workspace, and reading it. `docs/architecture.md` describes the layout.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::files::{append, names_in, optional};
use crate::saved::Reader;
use crate::{Error, Owner, Record, Result, RunId, Summary};
use leftoff_core::{Cancel, Lock, replace_file};
use leftoff_timeline::Timeline;

/// The runs of one workspace. Any number of threads and processes may use them at once, and clones
/// share what they hold in memory.
#[derive(Clone)]
pub struct Runs {
    pub(crate) folder: PathBuf,
    pub(crate) timeline: Timeline,
    /// The runs that this process owns. Each lock shows that it lives, even to a process that sees
    /// other process ids.
    owned: Arc<Mutex<HashMap<RunId, Lock>>>,
}

impl Runs {
    /// The runs of the timeline's workspace, which are kept beside it. This does no I/O.
    pub fn new(timeline: Timeline) -> Self {
        let runs = Self { folder: timeline.state().join("runs"), timeline, owned: Arc::default() };
        let this = runs.clone();
        let is_open = move |id: &str| id.parse().is_ok_and(|id| this.open_folder(&id).exists());
        Self { timeline: runs.timeline.sparing(is_open), ..runs }
    }

    /// Their timeline, which spares what an open run needs.
    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// Whether scans may take the word of a watcher.
    #[must_use]
    pub fn asking_watcher(self, asks_watcher: bool) -> Self {
        Self { timeline: self.timeline.asking_watcher(asks_watcher), ..self }
    }

    pub(crate) fn root(&self) -> &Path {
        self.timeline.root()
    }

    /// The run with this id, or else the only one whose id starts with it.
    pub fn resolve(&self, start: &str) -> Result<RunId> {
        self.reap(None, &Cancel::default());
        let exact: RunId = start.parse()?;
        if self.exists(&exact) {
            return Ok(exact);
        }
        let ids = self.all_ids()?.into_iter();
        let mut ids: Vec<_> =
            ids.filter(|id| id.as_str().starts_with(start) && self.exists(id)).collect();
        ids.sort();
        match ids.len() {
            0 | 1 => ids.pop().ok_or_else(|| Error::NoSuchRun(start.to_owned())),
            _ => Err(Error::Ambiguous(start.to_owned(), ids)),
        }
    }

    /// The stored record of the run that `start` [resolves](Self::resolve) to. For an open run that
    /// is its last checkpoint; see [`Runs::live`].
    pub fn get(&self, start: &str) -> Result<Record> {
        self.read(&self.resolve(start)?, |file| file.record())
    }

    /// Up to `limit` runs, newest first. Only those are read. A damaged one is a warning.
    pub fn list(&self, limit: usize) -> Result<Vec<Summary>> {
        self.reap(None, &Cancel::default());
        let order = optional(fs::read(self.order()))?.unwrap_or_default();
        let (order, mut seen) = (String::from_utf8_lossy(&order), HashSet::new());
        let ids = order.lines().rev().filter(|key| seen.insert(*key)).filter_map(RunId::from_key);
        let summaries = ids.filter_map(|id| match self.read(&id, |file| file.summary()) {
            Err(Error::NoSuchRun(_)) => None,
            result => {
                result.inspect_err(|error| tracing::warn!("cannot list the run {id}: {error}")).ok()
            }
        });
        Ok(summaries.take(limit).collect())
    }

    /// The process whose death would interrupt an open run.
    pub fn owner(&self, id: &RunId) -> Option<Owner> {
        self.is_open(id).then(|| self.read(id, |file| file.state()).ok()?.owner)?
    }

    /// Keeps some bytes with a run, in place of any earlier ones. They go when it is removed.
    pub fn set_side_blob(&self, id: &RunId, bytes: &[u8]) -> Result<()> {
        if !self.exists(id) {
            return Err(Error::NoSuchRun(id.to_string()));
        }
        // Its own lock, so that it never waits for a checkpoint.
        let folder = self.run_folder(id).join("side");
        let _only_writer = Lock::folder(&folder, &Cancel::default())?;
        Ok(replace_file(&folder.join("blob"), bytes, false)?)
    }

    /// The bytes last given to [`Runs::set_side_blob`].
    pub fn side_blob(&self, id: &RunId) -> Result<Option<Vec<u8>>> {
        Ok(optional(fs::read(self.run_folder(id).join("side/blob")))?)
    }

    /// Its lock is held by whoever changes the run.
    pub(crate) fn run_folder(&self, id: &RunId) -> PathBuf {
        self.folder.join("runs").join(id.key())
    }

    /// Its lock is held while a run is added, or the order rewritten.
    pub(crate) fn register(&self) -> PathBuf {
        self.folder.join("open")
    }

    pub(crate) fn open_folder(&self, id: &RunId) -> PathBuf {
        self.register().join(id.key())
    }

    pub(crate) fn open_file(&self, id: &RunId) -> PathBuf {
        self.open_folder(id).join("run")
    }

    /// Once this exists the run has ended, whatever else is left of it.
    pub(crate) fn ended_file(&self, id: &RunId) -> PathBuf {
        self.run_folder(id).join("run")
    }

    pub(crate) fn order(&self) -> PathBuf {
        self.folder.join("order")
    }

    pub(crate) fn exists(&self, id: &RunId) -> bool {
        self.ended_file(id).exists() || self.open_file(id).exists() || self.ended_file(id).exists()
    }

    pub(crate) fn is_open(&self, id: &RunId) -> bool {
        self.open_file(id).exists() && !self.ended_file(id).exists()
    }

    pub(crate) fn all_ids(&self) -> io::Result<Vec<RunId>> {
        Ok(names_in(&self.folder.join("runs"))?
            .iter()
            .filter_map(|key| RunId::from_key(key))
            .collect())
    }

    pub(crate) fn open_ids(&self) -> io::Result<Vec<RunId>> {
        Ok(names_in(&self.register())?.iter().filter_map(|key| RunId::from_key(key)).collect())
    }

    /// Puts a run last in the order. The line starts with its break, so a torn one harms no other.
    pub(crate) fn note_order(&self, id: &RunId) -> io::Result<()> {
        append(&self.order(), format!("\n{}", id.key()).as_bytes())
    }

    /// Takes no lock: a run that ends meanwhile is found by the second look at its ended file.
    pub(crate) fn read<T>(&self, id: &RunId, read: fn(Reader<'_>) -> Result<T>) -> Result<T> {
        let ended = self.ended_file(id);
        for path in [&ended, &self.open_file(id), &ended] {
            if let Some(file) = optional(File::open(path))? {
                return read(Reader(BufReader::new(file), path));
            }
        }
        Err(Error::NoSuchRun(id.to_string()))
    }

    /// Waits for an existing run's lock.
    pub(crate) fn lock(&self, id: &RunId, cancel: &Cancel) -> Result<Lock> {
        if !self.run_folder(id).exists() {
            return Err(Error::NoSuchRun(id.to_string()));
        }
        self.migrate(cancel)?;
        Ok(Lock::folder(&self.run_folder(id), cancel)?)
    }

    pub(crate) fn owned(&self) -> MutexGuard<'_, HashMap<RunId, Lock>> {
        self.owned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
