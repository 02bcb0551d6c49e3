//! Looking at runs.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io::{self, Write};

use jiff::Timestamp;
use leftoff_driver::runs::{Attribution, ChangeKind, FileChange, Record, RunId, Summary};
use leftoff_driver::talk::Conversation;
use leftoff_driver::terminal::Snapshot;
use leftoff_driver::{Driver, Listed, Workspace};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use super::compare::Shown;
use super::conversation;
use crate::failure::{COMPLETE, PARTIAL, Result};
use crate::output::{Output, age, count, fitted};

use crate::settings::{Settings, variable};

/// A shorter word is not looked for in other workspaces, as it may well be a label or an age.
const SHORTEST_START: usize = 6;

/// A run's record.
#[derive(Serialize, JsonSchema)]
pub(super) struct ShownRun {
    #[serde(flatten)]
    record: Record,
    /// With `--terminal`, if one was recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    terminal: Option<Option<Snapshot>>,
    /// With `--terminal`, why it could not be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    terminal_error: Option<Option<String>>,
    /// With `--conversation`, if one is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<Option<Conversation>>,
}

fn duration(summary: &Summary) -> String {
    let taken = summary.ended_at.unwrap_or_else(Timestamp::now).duration_since(summary.started_at);
    format!("{:#}", indicatif::HumanDuration(taken.try_into().unwrap_or_default()))
}

fn totals(summary: &Summary) -> String {
    summary.files_changed.map_or("-".into(), |files| {
        format!(
            "{} +{} -{}",
            count(files as usize, "file"),
            summary.lines_added,
            summary.lines_removed
        )
    })
}

/// The settings of the workspace that has this run: this one, or else another work tree of its
/// repository, or else `any` on this machine.
pub(super) fn home_of(settings: Settings, run: &str, any: bool) -> Settings {
    let has_it = |it: &Workspace| Driver::local(it.clone()).runs().resolve(run).is_ok();
    let here = settings.workspace().ok().filter(|it| run.len() >= SHORTEST_START && !has_it(it));
    let is_moment = |it: &Workspace| Driver::local(it.clone()).has_moment(run);
    let home =
        here.filter(|it| !is_moment(it)).and_then(|it| it.others(any).into_iter().find(has_it));
    home.and_then(|home| settings.in_workspace(home.root()).ok()).unwrap_or(settings)
}

pub(super) async fn log(
    settings: &Settings,
    all: bool,
    limit: Option<usize>,
    output: Output,
) -> Result<u8> {
    let here = if all { settings.workspace_if_any()? } else { Some(settings.workspace()?) };
    let (limit, mut runs, mut is_whole) = (limit.unwrap_or(usize::MAX), Vec::new(), true);
    let others = here.as_ref().map_or_else(|| settings.state.workspaces(), |it| it.others(all));
    for other in others {
        runs.extend(Driver::local(other).history().list(limit).await?);
    }
    let has_others = !runs.is_empty();
    if here.is_some() {
        let history = settings.driver()?.history();
        let known: HashSet<_> = runs.iter().map(|it| it.summary.id.clone()).collect();
        runs.extend(
            history
                .list(limit)
                .await?
                .into_iter()
                .filter(|it| it.local || !known.contains(&it.summary.id)),
        );
        is_whole = history.missing().await.is_none();
    }
    runs.sort_by_key(|listed| Reverse(listed.summary.started_at));
    runs.truncate(limit);
    let rows = runs.iter().map(|Listed { summary, .. }| {
        let folder = summary.cwd.file_name().unwrap_or_default().to_string_lossy();
        [
            summary.id.to_string(),
            summary.status.name().into(),
            age(Some(summary.started_at)),
            duration(summary),
            totals(summary),
            summary.harness.clone().unwrap_or("-".into()),
            format!("{folder:.20}"),
            summary.title.clone().unwrap_or("-".into()),
        ]
    });
    let heading = ["RUN", "STATUS", "STARTED", "TOOK", "CHANGED", "HARNESS", "FOLDER", "TITLE"];
    let spare =
        if has_others { ["TOOK", "HARNESS", "CHANGED"] } else { ["FOLDER", "TOOK", "HARNESS"] };
    output.print(&runs, || {
        if runs.is_empty() && is_whole {
            vec!["No runs yet. `leftoff run -- CMD` records one.".into()]
        } else {
            fitted(heading, rows, &spare)
        }
    })?;
    Ok(if is_whole { COMPLETE } else { PARTIAL })
}

pub(super) async fn show_run(
    driver: &Driver,
    run: &RunId,
    with_terminal: bool,
    with_conversation: bool,
    output: Output,
) -> Result<u8> {
    let history = driver.history();
    let listed = history.find(run.as_str()).await?;
    let (record, terminal) = tokio::join!(history.record(&listed), async {
        if with_terminal { history.terminal(&listed).await } else { Ok(None) }
    });
    let record = record?;
    let talk =
        if with_conversation { conversation::of_run(&history, &listed).await? } else { None };
    let said: Vec<_> =
        talk.iter().filter(|_| !output.json).flat_map(conversation::describe).collect();
    let value = ShownRun {
        conversation: with_conversation.then_some(talk),
        record: record.clone(),
        terminal: with_terminal.then(|| terminal.clone().ok().flatten()),
        terminal_error: with_terminal.then(|| terminal.clone().err()),
    };
    output.print(&Shown::Run(value.into()), || [describe(&record), said].concat())?;
    match &terminal {
        Ok(Some(terminal)) if !output.json => {
            if terminal.lines_cut > 0 {
                warn!(
                    "the output was too long to keep: at least {} came before this",
                    count(terminal.lines_cut, "line")
                );
            }
            write!(
                io::stdout(),
                "\n{}",
                if variable("NO_COLOR").is_some() {
                    terminal.to_text()
                } else {
                    terminal.to_ansi()
                }
            )?;
        }
        Ok(None) if with_terminal && record.start_error.is_none() => {
            warn!("this run has no terminal snapshot: only `leftoff run` records one")
        }
        Err(cause) => warn!("the terminal snapshot could not be read: {cause}"),
        Ok(_) => {}
    }
    Ok(
        if terminal.is_err()
            || (!listed.local && record.diff.is_none() && listed.summary.files_changed.is_some())
        {
            PARTIAL
        } else {
            COMPLETE
        },
    )
}

fn describe(record: &Record) -> Vec<String> {
    let summary = &record.summary;
    let signal = summary.signal().map(|signal| format!(", {signal}")).unwrap_or_default();
    let exit =
        summary.exit_code.map(|code| format!(" (exit code {code}{signal})")).unwrap_or_default();
    let overlapping: Vec<_> = record.overlapping.iter().map(|run| run.as_str()).collect();
    let fields = [
        ("Run", Some(summary.id.to_string())),
        ("Title", summary.title.clone()),
        ("Harness", summary.harness.clone()),
        ("Task", summary.task.as_ref().map(ToString::to_string)),
        ("Status", Some(format!("{}{exit}", summary.status.name()))),
        ("Folder", Some(summary.cwd.display().to_string())),
        (
            "Started",
            Some(format!("{:.0} ({})", summary.started_at, age(Some(summary.started_at)),)),
        ),
        ("Took", summary.ended_at.map(|_| duration(summary))),
        ("Beside", (!overlapping.is_empty()).then(|| overlapping.join(", "))),
        ("Error", record.start_error.clone()),
        ("Error", record.error.clone()),
        ("Changed", Some(totals(summary))),
    ];
    let fields =
        fields.into_iter().filter_map(|(name, value)| Some(format!("{name:8} {}", value?)));
    let ignored = record.ignored_files.iter().map(|path| format!("  ! {path}  ignored or outside"));
    fields.chain(record.files.iter().map(file_line)).chain(ignored).collect()
}

pub(super) fn letter(kind: ChangeKind) -> char {
    match kind {
        ChangeKind::Added => 'A',
        ChangeKind::Modified => 'M',
        ChangeKind::Deleted => 'D',
        ChangeKind::TypeChanged => 'T',
    }
}

pub(super) fn file_line(file: &FileChange) -> String {
    let notes = [
        file.lines_added
            .zip(file.lines_removed)
            .map(|(added, removed)| format!("+{added} -{removed}")),
        file.binary.then(|| "binary".into()),
        file.withheld.then(|| "withheld".into()),
        file.masked.then(|| "masked".into()),
        (file.attribution == Attribution::Other).then(|| "another run's".into()),
        (file.attribution == Attribution::Unknown).then(|| "perhaps not the agent's".into()),
    ];
    format!(
        "  {} {}  {}",
        letter(file.kind),
        file.path,
        notes.into_iter().flatten().collect::<Vec<_>>().join(", ")
    )
}
