//! Listing and taking checkpoints, and going back to one.

use std::path::PathBuf;

use jiff::Timestamp;
use leftoff_core::{Cancel, blocking};
use leftoff_driver::checkpoints::{Checkpoint, CheckpointId, Moment, Trigger};
use leftoff_driver::settings::Settings;
use leftoff_driver::{Driver, Error, Point, Restored, RewindOptions};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use super::conversation::{self, Forked};
use super::restore::describe;
use crate::args::Rewind;
use crate::failure::{COMPLETE, Failure, PARTIAL, Result};
use crate::output::{Output, age, count, quoted, size, table};

/// So many checkpoints are listed for people, unless they ask for more.
const SHOWN: usize = 30;
const LONGEST_LABEL: usize = 72;

/// A checkpoint, and why it was taken.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Checkpoint")]
pub(super) struct ListedCheckpoint {
    id: CheckpointId,
    #[schemars(with = "String")]
    time: Timestamp,
    #[serde(flatten)]
    moment: Moment,
}

impl From<&Checkpoint> for ListedCheckpoint {
    fn from(Checkpoint { id, time, moment, .. }: &Checkpoint) -> Self {
        Self { id: id.clone(), time: *time, moment: moment.clone() }
    }
}

/// The checkpoint that was taken.
#[derive(Serialize, JsonSchema)]
pub(super) struct Taken {
    id: CheckpointId,
}

/// What a rewind did. Rewinding to `saved` takes it back.
#[derive(Serialize, JsonSchema)]
pub(super) struct Rewound {
    /// The checkpoint or snapshot that it went to.
    to: String,
    #[serde(flatten)]
    restored: Restored,
    /// With `--conversation`.
    #[serde(flatten)]
    forked: Option<Forked>,
}

/// What was about to happen, or had.
pub(super) fn occasion(checkpoint: &Checkpoint) -> &'static str {
    match checkpoint.moment.reason {
        Trigger::RunStart => "before run",
        Trigger::RunEnd => "after run",
        Trigger::Command => "before command",
        Trigger::CommandEnd => "after command",
        Trigger::Edit => "before edit",
        Trigger::Timer => "timer",
        Trigger::Manual => "by hand",
        _ => "before leftoff",
    }
}

pub(super) fn list(settings: &Settings, limit: Option<usize>, output: Output) -> Result<u8> {
    let driver = Driver::local(settings.workspace()?);
    let checkpoints =
        driver.checkpoints(limit.unwrap_or(if output.json { usize::MAX } else { SHOWN }))?;
    let usage = (!output.json).then(|| driver.timeline().usage()).transpose()?;
    let rows = checkpoints.iter().enumerate().map(|(at, checkpoint)| {
        let changed =
            at.checked_sub(1).is_some_and(|next| checkpoints[next].state != checkpoint.state);
        let label = checkpoint.moment.label.as_deref().unwrap_or_default();
        let label = label.split_whitespace().collect::<Vec<_>>().join(" ");
        let more = if label.chars().count() > LONGEST_LABEL { "…" } else { "" };
        [
            format!("{}{}", checkpoint.id, if changed { " *" } else { "" }),
            age(Some(checkpoint.time)),
            occasion(checkpoint).into(),
            format!("{label:.LONGEST_LABEL$}{more}"),
        ]
    });
    output.print(&Vec::from_iter(checkpoints.iter().map(ListedCheckpoint::from)), || match usage {
        Some(usage) if usage.checkpoints > 0 => {
            let mut lines = table(["CHECKPOINT", "AGE", "TAKEN", "LABEL"], rows);
            let all = count(usage.checkpoints, "checkpoint");
            let (bytes, budget) = (size(usage.bytes), size(usage.budget));
            lines.push(format!("{all} in {bytes}, of a budget of {budget}. * marks those after which something changed."));
            lines.extend((usage.checkpoints > checkpoints.len() && limit.is_none()).then(|| "`--limit N` lists more.".into()));
            lines
        }
        _ => vec![
            "No checkpoints yet. `leftoff checkpoint` takes one, and after `leftoff install HARNESS` an agent does.".into(),
        ]
        .into_iter()
        .chain(elsewhere(&driver))
        .collect(),
    })?;
    Ok(COMPLETE)
}

/// Without its `.git`, a workspace is not found from a folder in it.
fn elsewhere(driver: &Driver) -> Option<String> {
    let root = driver.workspace().enclosing()?;
    Some(format!("A folder above this one has a timeline: `leftoff -C {} timeline`", quoted(root)))
}

pub(super) fn checkpoint(settings: &Settings, label: Option<&str>, output: Output) -> Result<u8> {
    let Checkpoint { id, .. } = settings.driver()?.checkpoint(label, &Cancel::default())?;
    let line = || vec![format!("Checkpoint {id}. `leftoff rewind {id}` comes back to it.")];
    output.print(&Taken { id: id.clone() }, line)?;
    Ok(COMPLETE)
}

pub(super) async fn find(driver: &Driver, text: &str) -> Result<Point> {
    driver.find(text).await.map_err(|error| {
        if matches!(error, Error::NoSuchMoment(_) | Error::NothingChanged) {
            elsewhere(driver).iter().for_each(|line| warn!("{line}"));
        }
        Failure::from(error)
    })
}

/// As in git, a path starts from the current folder, or from the one that `-C` names.
pub(super) fn absolute(settings: &Settings, driver: &Driver, paths: &[PathBuf]) -> Vec<PathBuf> {
    let (workspace, root) = (driver.workspace(), driver.workspace().root());
    let is_here = settings.choices.workspace.is_none() && std::env::current_dir().is_ok();
    let here = if is_here { ".".as_ref() } else { root };
    paths
        .iter()
        .map(|path| PathBuf::from_iter(&root.join(workspace.relative(&here.join(path)))))
        .collect()
}

pub(super) async fn rewind(settings: &Settings, args: Rewind, output: Output) -> Result<u8> {
    let (driver, mut how) = (settings.driver()?, RewindOptions::default());
    (how.dry_run, how.paths) = (args.dry_run, absolute(settings, &driver, &args.paths));
    let point = find(&driver, &args.when).await?;
    let fork = if args.conversation { Some(driver.plan_fork(&point).await?) } else { None };
    let restored = driver.rewind(&point, &how).await?;
    let forked = match fork {
        Some(fork) => Some(conversation::fork(&driver, fork, args.dry_run).await),
        None => None,
    };
    let unforked = forked.as_ref().and_then(|forked| forked.as_ref().err());
    let is_forked =
        unforked.inspect(|it| warn!("the session was not forked: {}", it.message)).is_none();
    let forked = forked.and_then(Result::ok);
    let to = restored.checkpoint.as_ref().map(ToString::to_string);
    let to = to.or(restored.snapshot.clone().map(String::from)).unwrap_or_default();
    let when = match &point {
        Point::Checkpoint(checkpoint) => {
            let label = checkpoint.moment.label.iter().flat_map(|label| label.lines().next());
            let label: String = label.map(|label| format!(": {label:.LONGEST_LABEL$}")).collect();
            format!(" ({}, {}{label})", age(Some(checkpoint.time)), occasion(checkpoint))
        }
        Point::Run(run) => format!(" (before the run {run})"),
        _ => String::new(),
    };
    // Off the runtime, so that a full pipe does not hold up a signal.
    blocking(move || {
        restored.gaps().iter().for_each(|gap| warn!("{gap}"));
        let talk = forked.as_ref().map(|forked| forked.lines.clone()).unwrap_or_default();
        let value = Rewound { to: to.clone(), restored: restored.clone(), forked };
        let verb = if restored.dry_run { "Would rewind" } else { "Rewound" };
        let heading = format!("{verb} {} to {to}{when}", restored.workspace.display());
        output.print(&value, || [describe(&heading, &restored), talk].concat())?;
        Ok(if restored.is_complete() && is_forked { COMPLETE } else { PARTIAL })
    })
    .await
}
