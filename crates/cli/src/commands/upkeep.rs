//! Looking after the store.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::{Catalog, SnapshotId, Stored, Task, heads};
use leftoff_driver::{Collected, Error, Removed, Retention, StateKind, Store, Tidied};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::{error, warn};

use crate::args::Gc;
use crate::failure::{COMPLETE, FAILED, PARTIAL, Result};
use crate::output::{Output, age, count, size, table};
use crate::settings::Settings;

const KEEP_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// The task that is set, or else every one.
async fn tasks(settings: &Settings, store: &Store, all: bool) -> Result<Vec<Task>> {
    match settings.task()?.filter(|_| !all) {
        Some(task) => Ok(vec![task]),
        None => Ok(store.tasks().await?),
    }
}

/// A snapshot that was read whole.
#[derive(Serialize, JsonSchema)]
pub(super) struct Checked {
    task: Task,
    id: Option<SnapshotId>,
    /// Each blob that is damaged, with the cause.
    damaged: Vec<(String, String)>,
}

/// What `gc` removed, or would.
#[derive(Serialize, JsonSchema)]
pub(super) struct Cleaned {
    dry_run: bool,
    /// From the store, by task.
    tasks: BTreeMap<String, Collected>,
    /// From this machine.
    records: Tidied,
}

/// A stored snapshot.
#[derive(Serialize, JsonSchema)]
pub(super) struct ListedSnapshot {
    task: Task,
    id: Option<SnapshotId>,
    parent: Option<SnapshotId>,
    #[schemars(with = "Option<String>")]
    stored_at: Option<Timestamp>,
    size: u64,
    complete: bool,
    lost_an_upload: bool,
    degraded: bool,
    head: bool,
    runs: Vec<String>,
}

pub(super) async fn list(settings: &Settings, all: bool, output: Output) -> Result<u8> {
    let (store, mut listed) = (Store::new(settings.sink()?), Vec::new());
    let mut code = COMPLETE;
    for task in tasks(settings, &store, all).await? {
        let Catalog { read: snapshots, unreadable, .. } = store.snapshots(&task).await?;
        for (id, cause) in unreadable {
            warn!("{id} of {task} is left out: {cause}");
            code = PARTIAL;
        }
        let heads = heads(&snapshots);
        listed.extend(snapshots.iter().map(|stored @ Stored { manifest, stored_at, .. }| {
            ListedSnapshot {
                task: task.clone(),
                id: manifest.id.clone(),
                parent: manifest.parent.clone(),
                stored_at: stored_at.or(manifest.created_at),
                size: stored.size(),
                complete: manifest.problems().is_empty(),
                lost_an_upload: manifest.lost_an_upload(),
                degraded: manifest.is_degraded(),
                head: heads.iter().any(|head| head.manifest.id == manifest.id),
                runs: manifest
                    .runs
                    .iter()
                    .filter_map(|run| Some(run["id"].as_str()?.into()))
                    .collect(),
            }
        }));
    }
    let rows = listed.iter().map(|row| {
        let state = if row.lost_an_upload {
            "lost an upload"
        } else if row.degraded {
            "degraded"
        } else if row.complete {
            "complete"
        } else {
            "incomplete"
        };
        let id = row.id.clone().map_or("-".into(), String::from);
        [
            row.task.to_string(),
            id,
            age(row.stored_at),
            size(row.size),
            format!("{state}{}", if row.head { ", head" } else { "" }),
        ]
    });
    let of =
        settings.task()?.filter(|_| !all).map(|task| format!(" of {task}")).unwrap_or_default();
    let nothing = || vec![format!("No snapshots{of} in {}", store.sink().capabilities().location)];
    output.print(&listed, || {
        if listed.is_empty() {
            nothing()
        } else {
            table(["TASK", "SNAPSHOT", "AGE", "SIZE", "STATE"], rows)
        }
    })?;
    Ok(code)
}

pub(super) async fn verify(
    settings: &Settings,
    all: bool,
    start: Option<&str>,
    output: Output,
) -> Result<u8> {
    let (store, scratch, mut results) =
        (Store::new(settings.sink()?), settings.state.scratch(), Vec::new());
    for task in tasks(settings, &store, all).await? {
        let only = match start {
            Some(start) if let Some(id) = store.find(&task, start).await? => Some(id),
            Some(_) => continue,
            None => None,
        };
        for verified in store.verify(&task, only.as_ref(), &scratch).await? {
            let id = verified.snapshot.clone().map(String::from).unwrap_or_default();
            verified
                .damaged
                .iter()
                .for_each(|(blob, cause)| error!("{id} of {task}: {blob}: {cause}"));
            let (id, damaged) = (verified.snapshot, verified.damaged);
            results.push(Checked { task: task.clone(), id, damaged });
        }
    }
    if let (Some(start), []) = (start, &results[..]) {
        return Err(start
            .parse()
            .map_or(Error::NoSuchMoment(start.into()), Error::UnknownSnapshot)
            .into());
    }
    let damaged = results.iter().filter(|checked| !checked.damaged.is_empty()).count();
    output.print(&results, || {
        vec![format!("Checked {}: {damaged} damaged", count(results.len(), "snapshot"))]
    })?;
    Ok(if damaged == 0 { COMPLETE } else { FAILED })
}

fn describe(removed: &Removed) -> String {
    let what = match removed.kind {
        StateKind::Saved => "local work that --force saved",
        StateKind::Superseded => "superseded files",
        StateKind::RemovedRepositories => "removed repositories",
        StateKind::Attachments => "attachments",
        StateKind::Session => "an idle session",
        _ => "temporary data",
    };
    format!("  {what}, {}: {}", size(removed.bytes), removed.path.display())
}

pub(super) async fn gc(settings: &Settings, args: Gc, output: Output) -> Result<u8> {
    let store = Store::new(settings.sink()?);
    let keep_for = args.older_than.or(settings.config.keep_for).unwrap_or(KEEP_FOR);
    let drops_task = args.drop_task.is_some();
    let records = match settings.workspace_if_any()? {
        _ if drops_task => Default::default(),
        Some(workspace) if !args.all => workspace.collect(keep_for, args.dry_run)?,
        _ => settings.state.collect(keep_for, args.dry_run)?,
    };
    let mut due = BTreeMap::new();
    if let Some(task) = args.drop_task {
        let catalog = store.snapshots(&task).await?;
        // An upload that was cut off leaves content with no snapshot.
        let is_unused = catalog.read.is_empty() && catalog.unreadable.is_empty();
        if is_unused && store.collect(&task, Retention::DropTask, true).await?.freed.bytes == 0 {
            return Err(
                Error::NoSnapshot { store: store.sink().capabilities().location, task }.into()
            );
        }
        due.insert(task, Retention::DropTask);
    } else if store.sink().capabilities().can_remove {
        let tasks = tasks(settings, &store, args.all).await?;
        due.extend(tasks.into_iter().map(|task| (task, Retention::Within(keep_for))));
        if let Some(idle) = args.drop_idle {
            let since = Timestamp::now().saturating_sub(idle).unwrap_or(Timestamp::MIN);
            let all = store.describe_tasks().await?.into_iter();
            let idle = all.filter(|it| it.time.is_some_and(|time| time <= since));
            due.extend(idle.map(|it| (it.task, Retention::DropTask)));
        }
    }
    let (mut collected, mut lines, mut code) = (BTreeMap::new(), Vec::new(), COMPLETE);
    let verb = if args.dry_run { "would remove" } else { "removed" };
    for (task, retention) in due {
        match store.collect(&task, retention, args.dry_run).await {
            Ok(done) => {
                let later = if done.freed.deferred {
                    "; an upload is open, so a later gc frees the rest"
                } else {
                    ""
                };
                lines.push(format!(
                    "{task}: {verb} {} and {}, keeping {}{later}",
                    count(done.removed.len(), "snapshot"),
                    size(done.freed.bytes),
                    done.kept
                ));
                collected.insert(task.to_string(), done);
            }
            Err(cause) => {
                error!("{task} was not cleaned: {cause}");
                code = PARTIAL;
            }
        }
    }
    if !store.sink().capabilities().can_remove {
        lines.push("This store cannot remove snapshots".into());
    }
    if !drops_task {
        let (runs, bytes) = (count(records.runs, "run"), size(records.bytes));
        let runs = format!("{runs}, {}", count(records.checkpoints, "checkpoint"));
        lines.push(match records.removed.len() {
            0 => format!("Local state: {verb} {runs} and {bytes}"),
            more => format!(
                "Local state: {verb} {runs} and {}, {bytes} in all:",
                count(more, "other item")
            ),
        });
        lines.extend(records.removed.iter().map(describe));
    }
    output.print(&Cleaned { dry_run: args.dry_run, tasks: collected, records }, || lines)?;
    Ok(code)
}
