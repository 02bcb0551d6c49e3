//! Run records on their way to the store. A run joins its task's outbox when it begins, travels
//! with every snapshot, and leaves the outbox once one has carried it ended.

use std::cell::LazyCell;
use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use leftoff_core::{Blob, Credentials, Manifest, NamedBlob, Task, replace_file};
use leftoff_runs::{Error as RunsError, Owner, RunId, Runs, Status, Summary};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::Workspace;
use crate::secrets::{masked_terminal, shareable};

/// More wait for the next snapshot.
const MOST_AT_ONCE: usize = 50;

/// An entry of the manifest's `runs`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredRun {
    #[serde(flatten)]
    pub(crate) summary: Summary,
    pub(crate) record_file: String,
    pub(crate) terminal_file: Option<String>,
    /// The reference of the terminal in the store's own viewer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) terminal_block: Option<String>,
    /// The process that is to end it, while it is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) owner: Option<Owner>,
    /// How many of its files had been written again between its end and this snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) files_written_since: Option<NonZeroUsize>,
}

impl StoredRun {
    pub(crate) fn all_in(manifest: &Manifest) -> impl Iterator<Item = Self> {
        manifest.runs.iter().filter_map(|run| Self::deserialize(run).ok())
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.summary.status != Status::Running
    }
}

/// Records, ready to travel.
#[derive(Default)]
pub(crate) struct Parcel {
    pub(crate) runs: Vec<StoredRun>,
    pub(crate) blobs: Vec<NamedBlob>,
}

#[derive(Clone)]
pub(crate) struct Outbox(PathBuf);

impl Outbox {
    pub(crate) fn new(workspace: &Workspace, task: &Task) -> Self {
        Self(workspace.private("tasks").join(task.key()).join("outbox"))
    }

    fn entry(&self, id: &RunId) -> PathBuf {
        self.0.join(id.key()).with_added_extension("run")
    }

    pub(crate) fn add(&self, id: &RunId) {
        if let Err(error) = replace_file(&self.entry(id), b"", false) {
            warn!("the record of {id} will not travel: {error}");
        }
    }

    pub(crate) fn holds(&self, id: &RunId) -> bool {
        self.entry(id).exists()
    }

    fn block_entry(&self, id: &RunId) -> PathBuf {
        self.0.join(id.key()).with_added_extension("block")
    }

    /// See [`StoredRun::terminal_block`].
    pub(crate) fn block(&self, id: &RunId) -> Option<String> {
        fs::read_to_string(self.block_entry(id)).ok()
    }

    pub(crate) fn set_block(&self, id: &RunId, reference: &str) -> std::io::Result<()> {
        replace_file(&self.block_entry(id), reference.as_bytes(), false)
    }

    fn forget(&self, id: &RunId) {
        [self.entry(id), self.block_entry(id)].iter().for_each(|file| _ = fs::remove_file(file));
    }

    pub(crate) fn pack(
        &self,
        workspace: &Workspace,
        runs: &Runs,
        credentials: &Credentials,
    ) -> Parcel {
        let masker = LazyCell::new(|| workspace.masker());
        let names =
            fs::read_dir(&self.0).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut parcel = Parcel::default();
        for id in names
            .filter_map(|name| RunId::from_key(name.to_str()?.strip_suffix(".run")?))
            .take(MOST_AT_ONCE)
        {
            let record = match runs.get(id.as_str()) {
                Ok(record) if record.summary.id == id => shareable(&record, credentials, &masker),
                // The next snapshot tries again.
                Err(RunsError::Io(error)) => {
                    warn!("the record of {id} does not travel yet: {error}");
                    continue;
                }
                gone_or_damaged => {
                    if let Err(error @ (RunsError::Damaged(_) | RunsError::Malformed(_))) =
                        gone_or_damaged
                    {
                        warn!("the record of {id} will not travel: {error}");
                    }
                    self.forget(&id);
                    continue;
                }
            };
            let mut add = |kind: &str, json: Vec<u8>| {
                let name = format!("leftoff-{kind}-{}.json", parcel.runs.len() + 1);
                parcel.blobs.push(NamedBlob {
                    name: name.clone(),
                    mime_type: "application/json".into(),
                    blob: Blob::from_bytes(json),
                });
                name
            };
            let record_file = add("run", record.to_json());
            let terminal_file = runs
                .side_blob(&id)
                .ok()
                .flatten()
                .map(|json| add("terminal", masked_terminal(json, &masker)));
            parcel.runs.push(StoredRun {
                files_written_since: NonZeroUsize::new(
                    record.files_written_since(workspace.root()),
                ),
                summary: record.summary,
                record_file,
                terminal_file,
                terminal_block: self.block(&id),
                owner: runs.owner(&id),
            });
        }
        parcel
    }

    /// Forgets the ended runs that a stored snapshot carries whole.
    pub(crate) fn clear(&self, manifest: &Manifest) {
        let is_whole = |run: &StoredRun| {
            run.terminal_file
                .iter()
                .chain([&run.record_file])
                .all(|name| manifest.blobs.contains_key(name))
        };
        for run in StoredRun::all_in(manifest).filter(|run| run.has_ended() && is_whole(run)) {
            self.forget(&run.summary.id);
        }
    }
}
