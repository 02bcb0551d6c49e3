//! `leftoff hook`. A harness may show what a hook prints to the model, and may block the agent on
//! its exit code. So this prints nothing, and whatever goes wrong goes to a log file.

use std::ffi::OsString;
use std::io::{self, Read};

use clap::Parser;
use leftoff_core::{Payload, Registry};
use leftoff_driver::{Declarer, Options, State, Workspace};
use tracing::error;
use tracing::level_filters::LevelFilter;

use crate::args::{Cli, Command};
use crate::failure::{Failure, Result};
use crate::logging;
use crate::settings::{is_handoff_on, named_task};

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
    // All of it, whatever follows, so that the harness never writes to a closed pipe.
    let mut bytes = Vec::new();
    if !io::IsTerminal::is_terminal(&io::stdin()) {
        io::stdin().take(LARGEST_PAYLOAD).read_to_end(&mut bytes)?;
        if io::copy(&mut io::stdin(), &mut io::sink())? > 0 {
            return Err(Failure::new(format!(
                "the payload is over the limit of {} MiB",
                LARGEST_PAYLOAD >> 20
            )));
        }
    }
    let Cli { global, command: Command::Hook(args) } = Cli::try_parse_from(words)? else {
        return Ok(());
    };
    let report = Registry::hook(&args.harness)?
        .parse(Payload { bytes: &bytes, event: args.event.as_deref() })?;
    let workspace = match &global.workspace {
        Some(folder) => Workspace::at(folder, State::from_env()?)?,
        None => {
            Workspace::around(report.cwd.as_deref().unwrap_or(".".as_ref()), State::from_env()?)?
        }
    };
    if let Some(task) = named_task(&global)?
        .or_else(|| workspace.pinned_task())
        .filter(|_| is_handoff_on() && !args.no_snapshot)
    {
        Declarer::new(&workspace, Some(&task), &Options::from_env()).observe(&report);
    }
    Ok(())
}
