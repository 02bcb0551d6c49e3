//! `leftoff hook`. A harness may show what a hook prints to the model, and may block the agent on
//! its exit code. So this prints nothing, and whatever goes wrong goes to a log file.

mod detached;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::process::CommandExt;

use clap::{Parser, Subcommand};
use leftoff_core::{Payload, Registry};
use leftoff_driver::hooks::{HookCall, stripped_settings};
use leftoff_driver::{FailureKind, State};
use tracing::error;
use tracing::level_filters::LevelFilter;

use self::detached::Detached;
use crate::args::{Cli, Global, Hook};
use crate::failure::{Failure, Result};
use crate::logging;

const LARGEST_PAYLOAD: u64 = 100 << 20;

/// The part of the grammar that a hook needs. An agent would wait while the rest was built.
#[derive(Parser)]
#[command(name = "leftoff")]
struct HookLine {
    #[command(subcommand)]
    only: Only,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Only {
    Hook(Hook),
}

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
    let parsed = HookLine::try_parse_from(words);
    match &parsed {
        Ok(HookLine { only: Only::Hook(it), .. }) if it.watcher || it.detached => {
            detached::leave_hook()
        }
        Ok(_) => take_back_settings(words),
        Err(_) => {}
    }
    // All of it, before anything can fail, so that the harness never writes to a closed pipe. A detached
    // save waits here until its hook lets it begin.
    let bytes = read_payload()?;
    let (global, args) = match parsed {
        Ok(HookLine { global, only: Only::Hook(args) }) => (global, args),
        Err(error) if error.use_stderr() => return Err(error.into()),
        // Only a person asks for help at a terminal.
        Err(_) if io::stdout().is_terminal() => {
            return Ok(Cli::try_parse_from(words)
                .err()
                .iter()
                .try_for_each(|help| help.print())?);
        }
        Err(_) => return Ok(()),
    };
    let mut call = HookCall::new(args.harness.clone(), global.choices());
    call.no_snapshot = args.no_snapshot;
    if args.watcher {
        return Ok(call.watch()?);
    } else if args.detached {
        return detached::save(&call, args);
    }
    let payload = Payload { bytes: &bytes, event: args.event.as_deref() };
    let report = Registry::hook(&args.harness)?.parse(payload)?;
    let client = leftoff_driver::talk::client(&args.harness).ok();
    call.hint = client.filter(|_| !report.is_about_tools()).and_then(|client| client.hint(&bytes));
    Ok(call.handle(&report, &Detached)?)
}

/// Starts over with the settings that the harness did not pass on, if there are any.
fn take_back_settings(words: &[OsString]) {
    let settings = stripped_settings();
    if !settings.is_empty() {
        let again = |it| std::process::Command::new(it).args(&words[1..]).envs(settings).exec();
        let cause = std::env::current_exe().map_or_else(|error| error, again);
        error!("the hook goes on without its harness's settings: {cause}");
    }
}

fn read_payload() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if !io::stdin().is_terminal() {
        io::stdin().take(LARGEST_PAYLOAD).read_to_end(&mut bytes)?;
        if io::copy(&mut io::stdin(), &mut io::sink())? > 0 {
            return Err(Failure::new(
                FailureKind::Refused,
                format!("the payload is over the limit of {} MiB", LARGEST_PAYLOAD >> 20),
            ));
        }
    }
    Ok(bytes)
}
