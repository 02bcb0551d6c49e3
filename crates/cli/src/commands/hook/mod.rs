//! `leftoff hook`. A harness may show what a hook prints to the model, and may block the agent on
//! its exit code. So this prints nothing, and whatever goes wrong goes to a log file.

mod ancestors;
mod detached;
mod session;
mod turn;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};

use clap::Parser;
use leftoff_core::{HookEvent, HookReport, Payload, Registry};
use leftoff_driver::runs::RunId;
use leftoff_driver::{Declarer, Options, State, Workspace, ask_for_save_point, observe};
use tracing::error;
use tracing::level_filters::LevelFilter;

use self::session::Session;
use self::turn::Turns;
use crate::args::{Cli, Command, Global};
use crate::failure::{Failure, Result};
use crate::logging;
use crate::settings::{enclosing_run, enclosing_workspace, is_handoff_on, named_task};

const LARGEST_PAYLOAD: u64 = 100 << 20;

pub(crate) fn run(words: &[OsString]) {
    logging::to(LevelFilter::WARN, |line| {
        State::from_env().iter().for_each(|state| state.log(line))
    });
    std::panic::set_hook(Box::new(|panic| error!("the hook panicked: {panic}")));
    if let Ok(Err(failure)) = std::panic::catch_unwind(|| handle(words)) {
        error!("the hook failed: {}", failure.message);
    }
}

fn handle(words: &[OsString]) -> Result<()> {
    // First, and all of it, so that the harness never writes to a closed pipe.
    let bytes = read_payload()?;
    let (global, args) = match Cli::try_parse_from(words) {
        Ok(Cli { global, command: Command::Hook(args) }) => (global, args),
        Err(error) if error.use_stderr() => return Err(error.into()),
        // Only a person asks for help at a terminal.
        Err(help) if io::stdout().is_terminal() => return Ok(help.print()?),
        _ => return Ok(()),
    };
    if args.watcher {
        return detached::watch(&global);
    } else if args.detached {
        return detached::save(&global, &args);
    }
    let report = Registry::hook(&args.harness)?
        .parse(Payload { bytes: &bytes, event: args.event.as_deref() })?;
    if report.events.is_empty() {
        return Ok(());
    }
    let (state, run) = (State::from_env()?, enclosing_run()?);
    let only_tools = report.events.iter().all(HookEvent::is_about_tool);
    let (mut session, lock) = session_of(&report, &args.harness, only_tools, &global, &state)?;
    let workspace = Workspace::at(&session.root, state)?;
    // A store or a declarations file with a relative path must not follow the agent around.
    let _ = std::env::set_current_dir(&session.folder);
    workspace.note_hook(&args.harness);

    let task = global
        .task
        .clone()
        .or(session.task.clone())
        .or(named_task(&global)?)
        .or_else(|| workspace.pinned_task());
    let hands_off = task.is_some() && is_handoff_on() && !args.no_snapshot;
    let declarer =
        hands_off.then(|| Declarer::new(&workspace, task.as_ref(), &Options::from_env()));
    observe(&workspace, declarer.as_ref(), run.as_ref().or(session.turn()), &report);
    if only_tools {
        return Ok(());
    }
    let turns = Turns {
        global: Global { workspace: Some(workspace.root().into()), task, ..global },
        harness: args.harness,
        hands_off,
    };
    match run {
        Some(run) => {
            drop(lock);
            join(&run, &report, &workspace, &turns)
        }
        None => turns.follow(&mut session, lock, &report.events),
    }
}

fn read_payload() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if !io::stdin().is_terminal() {
        io::stdin().take(LARGEST_PAYLOAD).read_to_end(&mut bytes)?;
        if io::copy(&mut io::stdin(), &mut io::sink())? > 0 {
            return Err(Failure::new(format!(
                "the payload is over the limit of {} MiB",
                LARGEST_PAYLOAD >> 20
            )));
        }
    }
    Ok(bytes)
}

/// The payload's session, bound here and now if it is new. It comes locked unless it is only read.
fn session_of(
    report: &HookReport,
    harness: &str,
    only_tools: bool,
    global: &Global,
    state: &State,
) -> Result<(Session, Option<std::fs::File>)> {
    let find = || Some(Session::find(state, harness, report.session.as_ref()?)?.following(state));
    if let Some(session) = find().filter(|_| only_tools) {
        return Ok((session, None));
    }
    let has_edited = report.events.iter().any(|event| matches!(event, HookEvent::FilesEdited(_)));
    let lock = (!only_tools || has_edited && report.session.is_some())
        .then(|| Session::lock(state))
        .transpose()?;
    // A resumed session starts again, but some harnesses report the first prompt before the start.
    let starts = report.events.contains(&HookEvent::SessionStarted);
    if let Some(session) = find().filter(|session| !starts || session.early_turn().is_some()) {
        return Ok((session, lock));
    }
    let workspace = match global.workspace.clone().or_else(enclosing_workspace) {
        Some(folder) => Workspace::at(&folder, state.clone())?,
        None => Workspace::around(
            report.cwd.as_deref().filter(|folder| folder.is_dir()).unwrap_or(".".as_ref()),
            state.clone(),
        )?,
    };
    let task = named_task(global)?.or_else(|| workspace.pinned_task());
    // Without an id, the workspace is all that tells sessions apart.
    let id =
        report.session.clone().unwrap_or_else(|| workspace.root().to_string_lossy().into_owned());
    let known = Session::find(state, harness, &id)
        .filter(|session| report.session.is_none() && session.turn().is_some());
    let session = known.unwrap_or_else(|| Session::bind(&workspace, harness, &id, task));
    if lock.is_some() {
        session.save()?;
    }
    Ok((session, lock))
}

/// Under a run that someone else began, a turn's end is only a save point.
fn join(run: &RunId, report: &HookReport, workspace: &Workspace, turns: &Turns) -> Result<()> {
    let has_ended = report
        .events
        .iter()
        .any(|event| matches!(event, HookEvent::TurnEnded | HookEvent::SessionEnded));
    if has_ended && !ask_for_save_point(workspace, run) { turns.hand_off() } else { Ok(()) }
}
