//! `show` and `diff`, for whatever an id names.

use std::path::Path;

use jiff::Timestamp;
use leftoff_core::text::encode;
use leftoff_core::{SnapshotId, Task};
use leftoff_driver::runs::{Changes, FileChange, Record};
use leftoff_driver::settings::Settings;
use leftoff_driver::{Driver, Error, FailureKind, Point};
use schemars::JsonSchema;
use serde::Serialize;

use super::history::{ShownRun, file_line, show_run};
use super::timeline::{ListedCheckpoint, absolute, find, occasion};
use crate::args::Diff;
use crate::failure::{COMPLETE, Failure, Result};
use crate::output::{Output, age, count};
use crate::pager;

/// A shorter word in second place is a path, unless it is all of a label or an id.
const SHORTEST_START: usize = 4;

/// A run and what it changed, or another moment and what has changed since.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum Shown {
    Run(Box<ShownRun>),
    Checkpoint(Since<ListedCheckpoint>),
    Snapshot(Since<Snapshot>),
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Snapshot {
    id: SnapshotId,
    #[schemars(with = "Option<String>")]
    time: Option<Timestamp>,
    task: Option<Task>,
    parent: Option<SnapshotId>,
}

/// A moment, and what has changed since.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Since{T}")]
pub(super) struct Since<T> {
    #[serde(flatten)]
    moment: T,
    changed_files: Vec<String>,
    files: Vec<FileChange>,
    diff: String,
}

impl<T> Since<T> {
    fn new(moment: T, Changes { files, diff, .. }: &Changes) -> Self {
        let changed_files = files.iter().map(|file| encode(&file.path).into()).collect();
        Self { moment, changed_files, files: files.clone(), diff: encode(diff).into() }
    }
}

/// What a run changed, or how two moments differ.
#[derive(Serialize, JsonSchema)]
pub(super) struct Difference {
    id: String,
    /// What it was compared with, if that was named.
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    diff: String,
}

fn id_of(point: &Point) -> String {
    match point {
        Point::Checkpoint(checkpoint) => checkpoint.id.to_string(),
        Point::Run(run) => run.to_string(),
        Point::Snapshot(snapshot) => snapshot.to_string(),
    }
}

pub(super) async fn show(
    settings: &Settings,
    id: &str,
    with_terminal: bool,
    with_conversation: bool,
    output: Output,
) -> Result<u8> {
    let driver = settings.driver()?;
    let mut point = find(&driver, id).await?;
    if with_conversation {
        point = Point::Run(super::conversation::run_of(&point)?);
    }
    let changes = || driver.changes(&point, None, Vec::new());
    let (value, fields, changes) = match &point {
        Point::Run(run) => {
            return show_run(&driver, run, with_terminal, with_conversation, output).await;
        }
        Point::Checkpoint(checkpoint) => {
            let (id, time, moment) = (&checkpoint.id, checkpoint.time, &checkpoint.moment);
            let taken = format!("{time:.0} ({}), {}", age(Some(time)), occasion(checkpoint));
            let fields = vec![
                ("Checkpoint", Some(id.to_string())),
                ("Taken", Some(taken)),
                ("Run", moment.run.clone()),
                ("Label", moment.label.clone()),
            ];
            let changes = changes().await?;
            (Shown::Checkpoint(Since::new(checkpoint.into(), &changes)), fields, changes)
        }
        Point::Snapshot(id) => {
            let manifest = driver.stored_manifest(id).await?;
            let taken = manifest.created_at.map(|time| format!("{time:.0} ({})", age(Some(time))));
            let fields = vec![
                ("Snapshot", Some(id.to_string())),
                ("Task", manifest.task.as_ref().map(ToString::to_string)),
                ("Taken", taken),
                ("Parent", manifest.parent.as_ref().map(ToString::to_string)),
            ];
            let (time, changes) = (manifest.created_at, changes().await?);
            let snapshot =
                Snapshot { id: id.clone(), time, task: manifest.task, parent: manifest.parent };
            (Shown::Snapshot(Since::new(snapshot, &changes)), fields, changes)
        }
    };
    let files = changes.files;
    let since = ("Since then", Some(format!("{} changed", count(files.len(), "file"))));
    let fields = fields.into_iter().chain([since]);
    let fields = fields.filter_map(|(name, value)| Some(format!("{name:10} {}", value?)));
    output.print(&value, || fields.chain(files.iter().map(file_line)).collect())?;
    Ok(COMPLETE)
}

pub(super) async fn diff(settings: &Settings, args: Diff, output: Output) -> Result<u8> {
    let driver = settings.driver()?;
    let (from, history) = (find(&driver, &args.from).await?, driver.history());
    let record = match &from {
        Point::Run(run) => Some(history.record(&history.find(run.as_str()).await?).await?),
        _ => None,
    };
    let mut paths = absolute(settings, &driver, &[&args.rest[..], &args.paths].concat());
    let to = match args.rest.first() {
        Some(word) => second(&driver, word, &paths[0], record.as_ref()).await?,
        None => None,
    };
    paths.drain(..usize::from(to.is_some()));
    let diff = match (record, &to) {
        (Some(record), None) => {
            let paths: Vec<_> =
                paths.iter().map(|path| driver.workspace().relative(path)).collect();
            let diff = if paths.is_empty() { record.diff.clone() } else { record.diff_of(&paths) };
            let cause = record.error.as_deref().unwrap_or("nothing is captured yet");
            diff.ok_or_else(|| {
                Failure::new(FailureKind::NotFound, format!("the run has no diff: {cause}"))
            })?
        }
        _ => driver.changes(&from, to.as_ref(), paths.clone()).await?.diff,
    };
    // Then it was more likely a mistyped id than a path.
    if let (Point::Checkpoint(_) | Point::Snapshot(_), None, Some(word)) =
        (&from, &to, args.rest.first())
        && diff.is_empty()
        && paths[0].symlink_metadata().is_err()
    {
        return Err(Error::NoSuchMoment(word.display().to_string()).into());
    }
    if output.json {
        let (id, to) = (id_of(&from), to.as_ref().map(id_of));
        output.print(&Difference { id, to, diff: encode(&diff).into() }, Vec::new)?;
    } else {
        pager::show_diff(&diff)?;
    }
    Ok(COMPLETE)
}

/// What the word after the first id names, unless it is a path.
async fn second(
    driver: &Driver,
    word: &Path,
    path: &Path,
    record: Option<&Record>,
) -> Result<Option<Point>> {
    let was_changed = |record: &Record| {
        record.diff_of(&[driver.workspace().relative(path)]).is_some_and(|diff| !diff.is_empty())
    };
    let is_path = path.symlink_metadata().is_ok() || record.is_some_and(was_changed);
    let Some(word) = word.to_str().filter(|_| !is_path) else { return Ok(None) };
    let is_start = |point: &Point| id_of(point) != word && id_of(point).starts_with(word);
    match driver.find(word).await {
        Ok(point) => Ok((word.len() >= SHORTEST_START || !is_start(&point)).then_some(point)),
        Err(Error::NoSuchMoment(_)) => Ok(None),
        Err(_) if word.len() < SHORTEST_START => Ok(None),
        Err(error) => Err(error.into()),
    }
}
