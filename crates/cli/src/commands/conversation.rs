//! Going on with a conversation, and printing one.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};

use leftoff_core::text::printable;
use leftoff_driver::runs::RunId;
use leftoff_driver::talk::{Conversation, Entry, Fork, Kind, Placed, client};
use leftoff_driver::{Driver, FailureKind, History, Listed, Point, Restored};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use super::{block_on, or_signal, restore, run};
use crate::args::{self, Global};
use crate::failure::{COMPLETE, Failure, PARTIAL, Result};
use crate::output::{Output, quoted};
use crate::settings::Settings;

/// A session that its client can resume.
#[derive(Serialize, JsonSchema)]
pub(super) struct Resumable {
    harness: String,
    /// The id by which the client's own resume command finds it.
    session: String,
    /// That command, to be run in the workspace.
    argv: Vec<String>,
}

impl Resumable {
    fn new(placed: &Placed, command: &[OsString]) -> Self {
        let argv = command.iter().map(|word| word.to_string_lossy().into()).collect();
        Self { harness: placed.client.name().into(), session: placed.session.clone(), argv }
    }

    /// For a shell, indented.
    fn command(&self, driver: &Driver) -> String {
        let words: Vec<_> = self.argv.iter().map(|word| quoted(word.as_ref())).collect();
        format!("  cd {} && {}", quoted(driver.workspace().root()), words.join(" "))
    }
}

/// The session that a rewind forked.
#[derive(Serialize, JsonSchema)]
pub(super) struct Forked {
    harness: String,
    /// Null in a dry run, and if nothing had been said by then.
    session: Option<String>,
    /// The command that resumes it, or else starts a new one.
    argv: Vec<String>,
    #[serde(skip)]
    pub(super) lines: Vec<String>,
}

pub(super) async fn fork(driver: &Driver, fork: Fork, dry_run: bool) -> Result<Forked> {
    let harness = fork.harness.clone();
    let placed = if dry_run { None } else { driver.fork(fork).await? };
    let Some(placed) = placed else {
        let line = match dry_run {
            true => format!("Would fork the {harness} session at that turn"),
            false => format!("Nothing had been said by then, so start a new session: {harness}"),
        };
        return Ok(Forked {
            argv: vec![harness.clone()],
            harness,
            session: None,
            lines: vec![line],
        });
    };
    let fork = Resumable::new(&placed, &placed.command(&[], false));
    let lines =
        vec!["The conversation is forked at that turn. To go on:".into(), fork.command(driver)];
    Ok(Forked { harness, session: Some(fork.session), argv: fork.argv, lines })
}

/// What `resume --print` did.
#[derive(Serialize, JsonSchema)]
pub(super) struct Resumed {
    #[serde(flatten)]
    session: Resumable,
    /// What could not be carried, and what else the user should know.
    notes: Vec<String>,
    /// Null if no store has a snapshot, and the conversation is this workspace's own.
    restored: Option<Restored>,
}

pub(super) fn resume(global: &Global, args: args::Resume, output: Output) -> Result<u8> {
    let (with, settings) =
        (args.with.as_deref().map(client).transpose()?, Settings::load(global.choices())?);
    if args.restore.dry_run {
        return block_on(or_signal(restore::restore(&settings, args.restore, output)));
    }
    let mut global = global.clone();
    let (driver, placed, restored) = block_on(or_signal(async {
        let restored = match restore::carry_out(&settings, args.restore, true).await {
            // There may still be a conversation here, to go on with in another client.
            Err(none) if matches!(none.kind, FailureKind::NoTask | FailureKind::NoSnapshot) => {
                Err(none)
            }
            restored => Ok(restored?),
        };
        let root = restored.as_ref().map(|restored| restored.workspace.clone());
        global.workspace = Some(root.or_else(|_| settings.workspace().map(|it| it.root().into()))?);
        let driver = Settings::load(global.choices())?.driver()?;
        if let Ok(restored) = &restored {
            restore::warn_of_gaps(restored);
        }
        match (driver.resume(args.session, with).await, restored) {
            (Ok(placed), restored) => Ok((driver, placed, restored.ok())),
            (Err(error), Ok(restored)) => {
                tell(restore::summary(&restored));
                Err(error.into())
            }
            (Err(error), Err(none)) => Err(if is_lack(&error) { none } else { error.into() }),
        }
    }))?;

    let is_headless = !args.arguments.is_empty() && !io::stdin().is_terminal();
    let command = placed.command(&args.arguments, is_headless);
    let resumed = Resumed {
        session: Resumable::new(&placed, &command),
        notes: placed.notes.clone(),
        restored,
    };
    let mut lines: Vec<_> = resumed.restored.iter().flat_map(restore::summary).collect();
    lines.extend(placed.notes.iter().map(|note| format!("Note: {note}")));
    if args.print {
        lines.extend(["To go on:".into(), resumed.session.command(&driver)]);
        output.print(&resumed, || lines)?;
        return Ok(if resumed.restored.iter().all(Restored::is_complete) {
            COMPLETE
        } else {
            PARTIAL
        });
    }
    lines.push(format!("Resuming the {} session {}", placed.client.name(), placed.session));
    tell(lines);
    start(&global, &driver, &placed, command)
}

fn is_lack(error: &leftoff_driver::Error) -> bool {
    matches!(
        error,
        leftoff_driver::Error::Conversation(leftoff_driver::talk::Error::NoConversation)
    )
}

/// Standard output is the client's.
fn tell(lines: Vec<String>) {
    lines.iter().for_each(|line| _ = writeln!(io::stderr(), "{}", printable(line)));
}

fn start(global: &Global, driver: &Driver, placed: &Placed, command: Vec<OsString>) -> Result<u8> {
    let (id, harness) = (RunId::generate(), Some(placed.client.name().into()));
    driver.workspace().note_resumed(placed, &id);
    run::run(global, args::Run { run: Some(id), harness, command, ..args::Run::default() })
}

/// The lines for people. Each entry has a heading, and its text is indented, so none can pass for another.
pub(super) fn describe(conversation: &Conversation) -> Vec<String> {
    let mut lines = vec![
        String::new(),
        format!("Session {} of {}", conversation.session, conversation.harness),
    ];
    for Entry { kind, text, tool, .. } in &conversation.entries {
        let heading = match kind {
            Kind::Prompt => "User".into(),
            Kind::Reply => "Agent".into(),
            Kind::Call => format!("Call of {}", tool.as_deref().unwrap_or("a tool")),
            Kind::Result => "Result".into(),
            Kind::Failure => "Error".into(),
            Kind::Summary => "Summary".into(),
            Kind::Note => "Note".to_owned(),
        };
        lines.extend([String::new(), heading]);
        lines.extend(text.lines().map(|line| format!("  {}", line.replace('\t', "    "))));
    }
    lines
}

/// What was said in a run, with a warning for what is not there.
pub(super) async fn of_run(history: &History, listed: &Listed) -> Result<Option<Conversation>> {
    let conversation = history.conversation(listed).await?;
    match &conversation {
        Some(conversation) => conversation.notes.iter().for_each(|note| warn!("{note}")),
        None => warn!(
            "no conversation is known for this run; `leftoff plugins` lists the clients that have one"
        ),
    }
    Ok(conversation)
}

/// The run that a moment is part of.
pub(super) fn run_of(point: &Point) -> Result<RunId> {
    let run = match point {
        Point::Run(run) => Some(run.clone()),
        Point::Checkpoint(checkpoint) => {
            checkpoint.moment.run.as_ref().and_then(|run| run.parse().ok())
        }
        Point::Snapshot(_) => None,
    };
    let none = || {
        Failure::new(FailureKind::NotFound, "that is no part of a run, so it has no conversation")
    };
    run.ok_or_else(|| none().hint("`leftoff log` lists the runs"))
}
