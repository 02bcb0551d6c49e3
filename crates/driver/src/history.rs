//! Local and stored runs, together.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use leftoff_core::{Deadline, Manifest, Transfer};
use leftoff_runs::{Delivery, Error as RunsError, FORMAT, Record, Summary};
use leftoff_terminal::Snapshot as Terminal;
use schemars::JsonSchema;
use tokio::sync::OnceCell;
use tracing::warn;

use crate::download::fetch;
use crate::error::{blocking, list};
use crate::records::{Outbox, StoredRun};
use crate::stored_runs::{Carried, StoredRuns};
use crate::{Driver, Pipeline, Result};

/// History is for looking at, so a store that is down must not hold it up for long.
const PATIENCE: Duration = Duration::from_secs(30);

/// The runs of a workspace, and those that its task's snapshots carry. A store that cannot be read
/// is a warning, and [`missing`](Self::missing) says what that cost.
pub struct History {
    pub(crate) driver: Driver,
    stored: OnceCell<StoredRuns>,
}

/// A run in a [`History`].
#[derive(Clone, Debug, serde::Serialize, JsonSchema)]
#[schemars(rename = "ListedRun")]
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
    /// Whether that snapshot has its final work.
    pub delivery: Delivery,
}

impl Driver {
    /// Reads its history. The store is listed once, when it is first needed.
    pub fn history(&self) -> History {
        History { driver: self.clone(), stored: OnceCell::new() }
    }
}

impl History {
    async fn read_store(&self) -> &StoredRuns {
        let read = async {
            let Some(pipeline) = &self.driver.pipeline else { return StoredRuns::default() };
            let stored = pipeline.stored_runs(Deadline::after(PATIENCE)).await;
            stored.missing.iter().for_each(|missing| warn!("{missing}"));
            stored
        };
        self.stored.get_or_init(|| read).await
    }

    async fn stored(&self) -> &HashMap<String, Carried> {
        &self.read_store().await.runs
    }

    /// Which stored runs could not be read, and why. Those that were are not read again, so a
    /// later history gets further in a store that was too slow.
    pub async fn missing(&self) -> Option<&str> {
        self.read_store().await.missing.as_deref()
    }

    pub(crate) async fn carried(&self, listed: &Listed) -> Option<(&Carried, &Pipeline)> {
        self.stored().await.get(listed.summary.id.as_str()).zip(self.driver.pipeline.as_ref())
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
            elsewhere.map(|(_, it)| Listed { summary: it.run.summary.clone(), local: false }),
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
            Some(exact) => vec![&exact.run.summary],
            None if !matches!(local, Err(RunsError::NoSuchRun(_))) => return Ok(local?),
            None => stored
                .iter()
                .filter(|(id, _)| id.starts_with(start))
                .map(|(_, carried)| &carried.run.summary)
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
                start_error: None,
                files: Vec::new(),
                ignored_files: Vec::new(),
                unreadable: Vec::new(),
                overlapping: Vec::new(),
            },
        })
    }

    /// What a run printed, if that was recorded, or why it cannot be read.
    pub async fn terminal(&self, listed: &Listed) -> Result<Option<Terminal>, String> {
        let parse = |json: Option<Vec<u8>>| {
            let terminal = json.map(|json| serde_json::from_slice(&json));
            terminal.transpose().map_err(|error| error.to_string())
        };
        if listed.local {
            let json = self.driver.runs.side_blob(&listed.summary.id);
            return parse(json.map_err(|error| error.to_string())?);
        }
        // A viewer gets every save point, so until a run has ended its copy may be the newer one.
        let is_open =
            self.carried(listed).await.is_some_and(|(it, _)| it.run.summary.exit_code.is_none());
        if is_open && let Some(terminal) = self.viewers_copy(listed).await {
            return Ok(Some(terminal));
        }
        match self.fetch(listed, |run| run.terminal_file.as_ref()).await.and_then(parse) {
            Err(cause) if !is_open => self.viewers_copy(listed).await.map(Some).ok_or(cause),
            exact => exact,
        }
    }

    /// The terminal as the store's own viewer has it.
    async fn viewers_copy(&self, listed: &Listed) -> Option<Terminal> {
        let (carried, Pipeline { sink, task, .. }) = self.carried(listed).await?;
        let reference = carried.run.terminal_block.as_ref()?;
        let output = sink.viewer()?.output(task, reference, Deadline::after(PATIENCE)).await;
        let output =
            output.inspect_err(|error| warn!("the store's own viewer could not be read: {error}"));
        Some(Terminal::from_ansi(&output.ok()??, &self.driver.workspace.masker()))
    }

    /// The record, the terminal and the snapshot.
    pub async fn view(&self, listed: &Listed) -> Result<RunView> {
        let (record, terminal, (delivery, manifest)) =
            tokio::join!(self.record(listed), self.terminal(listed), self.delivery(listed));
        Ok(RunView { record: record?, terminal, manifest, delivery })
    }

    async fn delivery(&self, listed: &Listed) -> (Delivery, Option<Manifest>) {
        let summary = &listed.summary;
        let Some(pipeline) = &self.driver.pipeline else {
            let unread = summary.task.as_ref().map(|_| "no store was read".into());
            return (unread.map_or(Delivery::Absent, Delivery::Unknown), None);
        };
        // Another workspace may have had a run with the same id.
        let carried = self.stored().await.get(summary.id.as_str());
        let carried = carried.filter(|it| it.run.summary.started_at == summary.started_at);
        let Some(carried) = carried else {
            let delivery = match self.missing().await {
                _ if Outbox::new(&pipeline.workspace, &pipeline.task).holds(&summary.id) => {
                    Delivery::Waiting
                }
                Some(cause) if summary.task.is_some() => Delivery::Unknown(cause.into()),
                _ => Delivery::Absent,
            };
            return (delivery, None);
        };
        let delivery = match carried.run.files_written_since {
            // A run that is begun again has a later end.
            _ if carried.was_open || carried.run.summary.ended_at != summary.ended_at => {
                Delivery::Early
            }
            Some(files) => Delivery::Overtaken(files.get()),
            None => Delivery::Final,
        };
        match carried.snapshot(pipeline, Deadline::after(PATIENCE)).await {
            Ok(stored) => (delivery, Some(stored.manifest.clone())),
            Err(error) => (Delivery::Unknown(error.to_string()), None),
        }
    }

    async fn fetch(
        &self,
        listed: &Listed,
        name: fn(&StoredRun) -> Option<&String>,
    ) -> Result<Option<Vec<u8>>, String> {
        let Some((carried, pipeline)) = self.carried(listed).await else { return Ok(None) };
        let Some(name) = name(&carried.run) else { return Ok(None) };
        let stored = carried.snapshot(pipeline, Deadline::after(PATIENCE)).await;
        let stored = stored.map_err(|error| error.to_string())?;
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
