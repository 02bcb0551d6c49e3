//! Checkpointing a workspace, around an agent or with none.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use leftoff_core::{Registry, SnapshotId, Task};
use leftoff_driver::{
    DEFAULT_GRACE, Error, FailureKind, HandoffReport, RestoreOptions, Run, RunEvent, RunReport,
    variables,
};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use super::{block_on, harness};
use crate::args::{self, Global, Timeouts};
use crate::events::EventsFile;
use crate::failure::{COMPLETE, Failure, PARTIAL, Result};
use crate::logging::holding_notices;
use crate::output::{count, quoted, tell};
use crate::settings::Settings;

/// As `env` and `timeout` have it.
const NOT_STARTED: u8 = 125;

/// What `--result-file` holds.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum RunResult {
    Wrapped(Box<RunReport>),
    NotWrapped(NotWrapped),
}

/// The agent was not started, or runs with no record and no handoff.
#[derive(Serialize, JsonSchema)]
pub(super) struct NotWrapped {
    /// Null if the agent runs all the same.
    exit_code: Option<u8>,
    kind: FailureKind,
    error: String,
    handoff: HandoffReport,
}

pub(super) fn run(global: &Global, args: args::Run) -> Result<u8> {
    let result_file = args.result_file.clone();
    let mut events = args.events_file.clone().map(EventsFile::open);
    let result = holding_notices(|| wrap(global, args, &mut events));
    result.iter().for_each(|report| tell(|| summary(report)));
    result.as_ref().err().iter().for_each(|failure| log_event(&events, failure));
    events.into_iter().for_each(EventsFile::close);
    let value = result.as_ref().map_or_else(
        |failure| not_wrapped(failure, Some(failure.code)),
        |report| RunResult::Wrapped(report.clone().into()),
    );
    result_file.iter().for_each(|path| write_result(path, &value));
    result.map(|report| report.exit_code)
}

fn summary(RunReport { run, task, files_changed, handoff, .. }: &RunReport) -> String {
    let (files, run) =
        (count(files_changed.unwrap_or(0) as usize, "file"), quoted(run.as_str().as_ref()));
    match task.as_ref().zip(handoff.snapshot.as_ref()) {
        Some((task, id)) => format!("leftoff: {run} changed {files}. {}", stored(id, task)),
        None => format!("leftoff: {run} changed {files}. `leftoff show {run}` has its record."),
    }
}

fn stored(id: &SnapshotId, task: &Task) -> String {
    format!("Stored {id}; `leftoff restore --task {}` gets it.", quoted(task.as_str().as_ref()))
}

fn log_event(events: &Option<EventsFile>, failure: &Failure) {
    let event = RunEvent::failed(failure.kind, &failure.message);
    events.iter().for_each(|file| _ = file.sender.send(event.clone()));
}

fn not_wrapped(Failure { kind, message, .. }: &Failure, exit_code: Option<u8>) -> RunResult {
    let (error, handoff) = (message.clone(), failed_handoff(message));
    RunResult::NotWrapped(NotWrapped { exit_code, kind: *kind, error, handoff })
}

fn failed_handoff(cause: &str) -> HandoffReport {
    Some(Err(Error::Io(std::io::Error::other(cause)))).into()
}

fn wrap(global: &Global, args: args::Run, events: &mut Option<EventsFile>) -> Result<RunReport> {
    let not_started = |failure: Failure| failure.with_code(NOT_STARTED);
    let harness = args
        .harness
        .as_deref()
        .map(Registry::hook)
        .transpose()
        .map_err(|error| not_started(error.into()))?;
    let command_of = |words: &[std::ffi::OsString]| {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]);
        crate::settings::withhold_keys(&mut command);
        if let Some(folder) = &global.workspace {
            command.current_dir(folder).env("PWD", folder.canonicalize().unwrap_or_default());
        }
        command
    };
    let set_up = || -> Result<_> {
        let settings = Settings::load(global.choices())?;
        let (driver, trouble) = settings.driver_or_local(args.timeouts.over(settings.options()))?;
        Ok((settings, driver, trouble.map(Failure::from)))
    };
    let (settings, driver, trouble) = match set_up() {
        Ok((.., Some(failure))) | Err(failure) if args.restore => return Err(not_started(failure)),
        Ok(set_up) => set_up,
        // Nothing of leftoff's may stand in the agent's way.
        Err(failure) => {
            warn!("running with no record and no handoff: {}", failure.message);
            args.result_file
                .iter()
                .for_each(|path| write_result(path, &not_wrapped(&failure, None)));
            log_event(events, &failure);
            events.take().into_iter().for_each(EventsFile::close);
            return Err(not_started(Failure::new(
                FailureKind::NotStarted,
                format!("cannot start {:?}: {}", args.command[0], command_of(&args.command).exec()),
            )));
        }
    };
    trouble.iter().for_each(|failure| warn!("running with no handoff: {}", failure.message));

    trouble.iter().filter(|_| !args.no_snapshot).for_each(|failure| log_event(events, failure));

    let scratch = settings.state.scratch();
    let wired = harness.and_then(|hook| harness::wire(&settings, hook, &args.command, &scratch));
    let mut run =
        Run::new(command_of(wired.as_ref().map_or(&args.command, |wired| &wired.command)));
    run.command.envs(wired.iter().flat_map(|wired| wired.variables.clone()));
    run.command.envs(settings.named_store().map(|address| (variables::STORE, address)));
    run.command
        .envs(settings.task().ok().flatten().map(|task| (variables::TASK, task.to_string())));
    run.id = args.run.unwrap_or(run.id);
    run.events = events.as_ref().map(|file| file.sender.clone());
    let mut how = RestoreOptions::default();
    how.outside = args.outside;
    (run.title, run.harness, run.restore, run.no_snapshot) =
        (args.title, harness, args.restore.then_some(how), args.no_snapshot);
    (run.checkpoint_interval, run.grace) = (
        args.pace.checkpoint_interval.or(settings.config.checkpoint_interval),
        args.pace.grace.unwrap_or(DEFAULT_GRACE),
    );

    let mut report = block_on(async {
        driver.run(run).await.map_err(|error| {
            let code =
                if let Error::Stopped(signal) = &error { signal.exit_code() } else { NOT_STARTED };
            Failure::from(error).with_code(code)
        })
    })?;
    if let Some(failure) = trouble.filter(|_| !args.no_snapshot) {
        report.handoff = failed_handoff(&failure.message);
    }
    Ok(report)
}

/// In one step, since a runner may be waiting for the file to appear.
fn write_result(path: &Path, result: &RunResult) {
    let write = || {
        let json = serde_json::to_string_pretty(result)? + "\n";
        if path.exists() && !path.is_file() {
            return std::fs::write(path, &json);
        }
        let mut file =
            tempfile::NamedTempFile::new_in(std::path::absolute(path)?.parent().unwrap_or(path))?;
        file.write_all(json.as_bytes())?;
        file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
        leftoff_core::rename_over(file.path(), path)
    };
    if let Err(error) = write() {
        warn!("cannot write the result file {}: {error}", path.display());
    }
}

pub(super) async fn watch(
    settings: &Settings,
    timeouts: &Timeouts,
    pace: &args::Pace,
) -> Result<u8> {
    let (driver, trouble) = settings.driver_or_local(timeouts.over(settings.options()))?;
    trouble.map_or(Ok(()), Err)?;
    tell(|| format!("Watching {} until Ctrl-C.", driver.workspace().root().display()));
    let last = driver
        .watch(
            pace.checkpoint_interval.or(settings.config.checkpoint_interval),
            pace.grace.unwrap_or(DEFAULT_GRACE),
        )
        .await?;
    let manifest = last.as_ref().and_then(|last| last.manifest());
    tell(|| match manifest.and_then(|it| it.id.as_ref().zip(it.task.as_ref())) {
        Some((id, task)) => stored(id, task),
        None => "Nothing has left this machine. `leftoff timeline` lists the checkpoints.".into(),
    });
    Ok(if manifest.is_none_or(|manifest| manifest.complete) { COMPLETE } else { PARTIAL })
}
