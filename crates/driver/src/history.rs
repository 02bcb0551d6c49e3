//! Local and stored runs, together.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use leftoff_core::{Deadline, Manifest, Stored, Transfer};
use leftoff_runs::{Error as RunsError, FORMAT, Record, Status, Summary};
use leftoff_terminal::Snapshot as Terminal;
use tokio::sync::OnceCell;
use tracing::warn;

use crate::download::fetch;
use crate::error::{blocking, list};
use crate::records::StoredRun;
use crate::{Driver, Result};

/// History is for looking at, so a store that is down must not hold it up for long.
const PATIENCE: Duration = Duration::from_secs(30);

/// The runs of a workspace, and those that its task's snapshots carry. A store that cannot be read
/// is a warning.
pub struct History {
    driver: Driver,
    stored: OnceCell<HashMap<String, (StoredRun, Arc<Stored>)>>,
}

/// A run in a [`History`].
#[derive(Clone, Debug, serde::Serialize)]
pub struct Listed {
    /// What it was.
    #[serde(flatten)]
    pub summary: Summary,
    /// Whether it ran in this workspace, so that it can be undone here.
    pub local: bool,
}

/// All that is known of a run.
#[derive(Clone, Debug)]
pub struct RunView {
    /// What it changed. If that could not be fetched, it has no changes, and `error` says why.
    pub record: Record,
    /// What it printed, if that was recorded, or why it could not be read.
    pub terminal: Result<Option<Terminal>, String>,
    /// The last snapshot that carried it.
    pub manifest: Option<Manifest>,
}

impl Driver {
    /// Reads its history. The store is listed once, when it is first needed.
    pub fn history(&self) -> History {
        History { driver: self.clone(), stored: OnceCell::new() }
    }
}

impl History {
    async fn stored(&self) -> &HashMap<String, (StoredRun, Arc<Stored>)> {
        let read = async {
            let Some(pipeline) = &self.driver.pipeline else { return HashMap::new() };
            let listed = pipeline.sink.list(&pipeline.task, Deadline::after(PATIENCE)).await;
            let mut snapshots = listed
                .inspect_err(|error| warn!("stored runs are left out: {error}"))
                .unwrap_or_default();
            snapshots.sort_by(|a, b| a.order().cmp(&b.order()));
            let snapshots: Vec<_> = snapshots.into_iter().map(Arc::new).collect();
            let runs = snapshots.iter().flat_map(|stored| {
                StoredRun::all_in(&stored.manifest)
                    .map(|run| (run.summary.id.to_string(), (run, stored.clone())))
            });
            let mut runs: HashMap<_, _> = runs.collect();
            for (run, stored) in runs.values_mut().filter(|(run, _)| !run.has_ended()) {
                // On another machine, the only sign of its death is that the work went on without it.
                let went_on = || {
                    stored.manifest.id.as_ref().is_some_and(|id| {
                        snapshots.iter().any(|later| later.manifest.supersedes(id))
                    })
                };
                if run
                    .owner
                    .as_ref()
                    .and_then(|owner| owner.is_alive_here())
                    .map_or_else(went_on, |is_alive| !is_alive)
                {
                    (run.summary.status, run.summary.ended_at) =
                        (Status::Interrupted, stored.manifest.created_at);
                }
            }
            runs
        };
        self.stored.get_or_init(|| read).await
    }

    /// Up to `limit` runs, newest first.
    pub async fn list(&self, limit: usize) -> Result<Vec<Listed>> {
        let runs = self.driver.runs.clone();
        let (local, stored) = tokio::join!(blocking(move || Ok(runs.list(limit)?)), self.stored());
        let mut all: Vec<_> =
            local?.into_iter().map(|summary| Listed { summary, local: true }).collect();
        let known: HashSet<_> = all.iter().map(|listed| listed.summary.id.to_string()).collect();
        let elsewhere = stored.iter().filter(|(id, _)| !known.contains(*id));
        all.extend(
            elsewhere.map(|(_, (run, _))| Listed { summary: run.summary.clone(), local: false }),
        );
        all.sort_by_key(|listed| std::cmp::Reverse(listed.summary.started_at));
        all.truncate(limit);
        Ok(all)
    }

    /// The run with this id, or else the only one whose id starts with it.
    pub async fn find(&self, start: &str) -> Result<Listed> {
        let local = self
            .driver
            .runs
            .get(start)
            .map(|record| Listed { summary: record.summary, local: true });
        if local.as_ref().is_ok_and(|local| local.summary.id.as_str() == start) {
            return Ok(local?);
        }
        let stored = self.stored().await;
        let mut matching: Vec<_> = match stored.get(start) {
            Some(exact) => vec![&exact.0.summary],
            None if !matches!(local, Err(RunsError::NoSuchRun(_))) => return Ok(local?),
            None => stored
                .iter()
                .filter(|(id, _)| id.starts_with(start))
                .map(|(_, (run, _))| &run.summary)
                .collect(),
        };
        matching.sort_by_key(|summary| &summary.id);
        match matching[..] {
            [] => Ok(local?),
            [only] => Ok(Listed { summary: only.clone(), local: false }),
            _ => Err(RunsError::Ambiguous(
                start.to_owned(),
                matching.iter().map(|summary| summary.id.clone()).collect(),
            )
            .into()),
        }
    }

    /// A run's record. An open one in this workspace is compared with the disk now.
    pub async fn record(&self, listed: &Listed) -> Result<Record> {
        let (runs, id) = (self.driver.runs.clone(), listed.summary.id.clone());
        if listed.local {
            return blocking(move || Ok(runs.live(&id, &Default::default())?)).await;
        }
        let json = self.fetch(listed, |run| Some(&run.record_file)).await;
        let record = json.and_then(|json| {
            Record::parse(&json.unwrap_or_default()).map_err(|error| error.to_string())
        });
        let summary = listed.summary.clone();
        Ok(match record {
            Ok(record) => Record { summary, ..record },
            Err(cause) => Record {
                format: FORMAT,
                workspace: summary.cwd.clone(),
                summary,
                command: Vec::new(),
                changed_files: None,
                diff: None,
                error: Some(format!("the record could not be downloaded: {cause}")),
                files: Vec::new(),
                unreadable: Vec::new(),
                overlapping: Vec::new(),
            },
        })
    }

    /// What a run printed, if that was recorded, or why it cannot be read.
    pub async fn terminal(&self, listed: &Listed) -> Result<Option<Terminal>, String> {
        let json = match listed.local {
            true => {
                self.driver.runs.side_blob(&listed.summary.id).map_err(|error| error.to_string())?
            }
            false => self.fetch(listed, |run| run.terminal_file.as_ref()).await?,
        };
        json.map(|json| serde_json::from_slice(&json))
            .transpose()
            .map_err(|error| error.to_string())
    }

    /// The record, the terminal and the snapshot.
    pub async fn view(&self, listed: &Listed) -> Result<RunView> {
        let (record, terminal, stored) =
            tokio::join!(self.record(listed), self.terminal(listed), self.stored());
        Ok(RunView {
            record: record?,
            terminal,
            manifest: stored
                .get(listed.summary.id.as_str())
                .map(|(_, stored)| stored.manifest.clone()),
        })
    }

    async fn fetch(
        &self,
        listed: &Listed,
        name: fn(&StoredRun) -> Option<&String>,
    ) -> Result<Option<Vec<u8>>, String> {
        let Some(((run, stored), pipeline)) =
            self.stored().await.get(listed.summary.id.as_str()).zip(self.driver.pipeline.as_ref())
        else {
            return Ok(None);
        };
        let Some(name) = name(run) else { return Ok(None) };
        let transfer =
            Transfer::new(Deadline::after(PATIENCE), self.driver.workspace.state().scratch());
        let (blobs, failed) =
            fetch(pipeline.sink.as_ref(), stored, vec![name.clone()], &transfer).await;
        Ok(Some(
            blobs
                .get(name)
                .ok_or_else(|| list(&failed))?
                .read()
                .map_err(|error| error.to_string())?
                .into(),
        ))
    }
}
