//! The runs that a task's snapshots carry. A snapshot never changes, so a workspace reads each one
//! once, and afterwards asks the store only which are still there.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use leftoff_core::{
    Deadline, Hash, Lineage, SinkError, SnapshotId, Stored, blocking, replace_file,
};
use leftoff_runs::Status;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tracing::debug;

use crate::Pipeline;
use crate::records::StoredRun;

/// So many unreadable snapshots are named, and the rest counted.
const MOST_NAMED: usize = 5;

#[derive(Default)]
pub(crate) struct StoredRuns {
    /// By the run's id.
    pub(crate) runs: HashMap<String, Carried>,
    /// What could not be read, and why.
    pub(crate) missing: Option<String>,
}

/// A run, and the last snapshot that carried it.
pub(crate) struct Carried {
    pub(crate) run: StoredRun,
    /// The run was still open when that snapshot was taken.
    pub(crate) was_open: bool,
    id: SnapshotId,
    snapshot: Arc<OnceCell<Stored>>,
}

impl Carried {
    pub(crate) async fn snapshot(&self, of: &Pipeline, by: Deadline) -> Result<&Stored, SinkError> {
        let gone = || SinkError::permanent(format!("the snapshot {} is gone", self.id));
        let get = || async { of.sink.get(&of.task, &self.id, by).await?.ok_or_else(gone) };
        self.snapshot.get_or_try_init(get).await
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Cache {
    snapshots: Vec<Noted>,
    superseded: Lineage,
}

#[derive(Serialize, Deserialize)]
struct Noted {
    id: SnapshotId,
    ordinal: u64,
    stored_at: Option<Timestamp>,
    created_at: Option<Timestamp>,
    runs: Vec<StoredRun>,
}

impl Cache {
    /// One that is missing or damaged is made again.
    fn read(path: &Path) -> Self {
        fs::read(path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default()
    }

    fn note(&mut self, Stored { manifest, stored_at, .. }: &Stored) {
        self.superseded.add_superseded_by(manifest);
        self.snapshots.extend(manifest.id.clone().map(|id| Noted {
            id,
            ordinal: manifest.ordinal,
            stored_at: *stored_at,
            created_at: manifest.created_at,
            runs: StoredRun::all_in(manifest).collect(),
        }));
    }

    fn runs(mut self, read: Vec<Stored>) -> HashMap<String, Carried> {
        let whole = read.into_iter().filter(|stored| !stored.is_abridged());
        let mut read: HashMap<_, _> = whole.map(|it| (it.manifest.id.clone(), it)).collect();
        self.snapshots
            .sort_by(|a, b| (b.ordinal, b.stored_at, &b.id).cmp(&(a.ordinal, a.stored_at, &a.id)));
        let mut all = HashMap::new();
        for Noted { id, created_at, runs, .. } in self.snapshots {
            let snapshot = Arc::new(OnceCell::new_with(read.remove(&Some(id.clone()))));
            for mut run in runs {
                all.entry(run.summary.id.to_string()).or_insert_with(|| {
                    // On another machine, the only sign of its death is that the work went on without it.
                    let has_died = || {
                        let is_alive = run.owner.as_ref().and_then(|owner| owner.is_alive_here());
                        is_alive.map_or(self.superseded.contains(&id), |is_alive| !is_alive)
                    };
                    let was_open = !run.has_ended();
                    if was_open && has_died() {
                        (run.summary.status, run.summary.ended_at) =
                            (Status::Interrupted, created_at);
                    }
                    Carried { run, was_open, id: id.clone(), snapshot: snapshot.clone() }
                });
            }
        }
        all
    }
}

impl Pipeline {
    pub(crate) async fn stored_runs(&self, by: Deadline) -> StoredRuns {
        let path = self.cache_path();
        let mut cache = blocking(move || Cache::read(&path)).await;
        let known: HashSet<_> = cache.snapshots.iter().map(|noted| noted.id.clone()).collect();
        let catalog = match self.sink.catalog(&self.task, &|id| !known.contains(id), by).await {
            Ok(catalog) => catalog,
            Err(error) => {
                let store = self.sink.capabilities().location;
                let missing = format!("the runs stored in {store} are left out: {error}");
                return StoredRuns { missing: Some(missing), ..StoredRuns::default() };
            }
        };
        let still_there: HashSet<_> = catalog.passed_over.iter().collect();
        cache.snapshots.retain(|noted| still_there.contains(&noted.id));
        catalog.read.iter().for_each(|stored| cache.note(stored));
        if (still_there.len() < known.len() || !catalog.read.is_empty())
            && let Err(error) = self.save(&cache)
        {
            debug!("the stored runs will be read again next time: {error}");
        }
        StoredRuns { runs: cache.runs(catalog.read), missing: describe(catalog.unreadable) }
    }

    fn cache_path(&self) -> PathBuf {
        let store = Hash::of(self.sink.capabilities().location.as_bytes());
        self.workspace.private("tasks").join(self.task.key()).join(format!("runs-{store:.16}.json"))
    }

    fn save(&self, cache: &Cache) -> crate::Result<()> {
        let only_writer = self.workspace.lock_file("stored-runs.lock")?;
        only_writer.try_lock().map_err(std::io::Error::from)?;
        let json = serde_json::to_vec(cache).map_err(std::io::Error::from)?;
        Ok(replace_file(&self.cache_path(), &json, false)?)
    }
}

fn describe(mut unreadable: Vec<(SnapshotId, SinkError)>) -> Option<String> {
    unreadable.sort_by(|a, b| a.0.cmp(&b.0));
    let (_, cause) = unreadable.first()?;
    let mut named: Vec<_> = unreadable.iter().take(MOST_NAMED).map(|it| it.0.to_string()).collect();
    if let more @ 1.. = unreadable.len() - named.len() {
        named.push(format!("and {more} more"));
    }
    Some(format!("the runs in the snapshots {} are left out: {cause}", named.join(", ")))
}
