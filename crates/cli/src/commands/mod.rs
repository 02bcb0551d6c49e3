//! One module for each group of commands. Each command gives its exit code.

mod about;
mod declare;
pub(crate) mod hook;
mod restore;
mod snapshot;
mod upkeep;

use crate::args::{Command, Global};
use crate::failure::Result;
use crate::output::Output;
use crate::settings::Settings;

pub(crate) fn run(command: Command, global: &Global, output: Output) -> Result<u8> {
    let settings = || Settings::load(global);
    match command {
        Command::Snapshot(timeouts) => {
            block_on(snapshot::snapshot(&settings()?, &timeouts, output))
        }
        Command::Download { to, snapshot } => {
            block_on(snapshot::download(&settings()?, &to, snapshot.as_ref(), output))
        }
        Command::Restore(args) => block_on(restore::restore(&settings()?, args, output)),
        Command::Declare(args) => declare::declare(&settings()?, &args, output),
        Command::Task { name, clear } => declare::task(&settings()?, name, clear, output),
        Command::List { all } => block_on(upkeep::list(&settings()?, all, output)),
        Command::Verify { all, snapshot } => {
            block_on(upkeep::verify(&settings()?, all, snapshot.as_ref(), output))
        }
        Command::Gc(args) => block_on(upkeep::gc(&settings()?, args, output)),
        Command::Plugins => about::plugins(output),
        Command::Completions { shell } => about::completions(shell),
        Command::Man { out } => about::man(out.as_deref()),
        // `main` takes this one before anything is parsed.
        Command::Hook(_) => Ok(crate::failure::COMPLETE),
    }
}

fn block_on(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    // Work that ran out of time may be stuck in a system call, and must not hold up the exit.
    runtime.shutdown_background();
    result
}
