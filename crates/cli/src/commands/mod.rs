//! One module for each group of commands. Each command gives its exit code.

mod about;
mod compare;
mod conversation;
mod declare;
mod doctor;
mod grammar;
mod harness;
mod history;
pub(crate) mod hook;
mod key;
mod record;
mod report;
mod restore;
mod run;
mod schema;
mod snapshot;
mod status;
mod timeline;
mod undo;
mod upkeep;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use leftoff_driver::FailureKind;
use leftoff_driver::terminal::Signals;

use crate::args::{Command, Global};
use crate::failure::{Failure, Result};
use crate::logging::holding_notices;
use crate::output::Output;
use crate::settings::Settings;

const CLEARING_UP: Duration = Duration::from_secs(2);

pub(crate) fn run(command: Command, global: &Global, output: Output) -> Result<u8> {
    let settings = || Settings::load(global.choices());
    match command {
        Command::Snapshot { dry_run: true, timeouts } => {
            block_on(snapshot::preview(&settings()?, &timeouts, output))
        }
        Command::Snapshot { timeouts, .. } => {
            block_on(snapshot::snapshot(&settings()?, &timeouts, output))
        }
        Command::Status => block_on(status::status(&settings()?, output)),
        Command::Tasks => block_on(status::tasks(&settings()?, output)),
        Command::Download { to, snapshot } => {
            block_on(or_signal(snapshot::download(&settings()?, &to, snapshot.as_deref(), output)))
        }
        Command::Restore(args) => block_on(or_signal(restore::restore(&settings()?, args, output))),
        Command::Resume(args) => conversation::resume(global, args, output),
        Command::Declare(args) => declare::declare(&settings()?, &args, output),
        Command::Task { name, clear } => declare::task(&settings()?, name, clear, output),
        Command::Run(args) => run::run(global, args),
        Command::Begin(args) => record::begin(&settings()?, args, output),
        Command::End { run, status, exit_code } => {
            record::end(&settings()?, &run, status, exit_code, output)
        }
        Command::Watch { pace, timeouts } => {
            holding_notices(|| block_on(run::watch(&settings()?, &timeouts, &pace)))
        }
        Command::Log { all, limit } => block_on(history::log(&settings()?, all, limit, output)),
        Command::Timeline { limit } => timeline::list(&settings()?, limit, output),
        Command::Checkpoint { label } => {
            timeline::checkpoint(&settings()?, label.as_deref(), output)
        }
        Command::Rewind(args) => block_on(or_signal(timeline::rewind(&settings()?, args, output))),
        Command::Show { id, terminal, conversation } => block_on(compare::show(
            &history::home_of(settings()?, &id, true),
            &id,
            terminal,
            conversation,
            output,
        )),
        Command::Diff(args) => {
            block_on(compare::diff(&history::home_of(settings()?, &args.from, true), args, output))
        }
        Command::Undo(args) => {
            let settings =
                args.run.iter().fold(settings()?, |it, run| history::home_of(it, run, false));
            block_on(undo::undo(&settings, args, output))
        }
        Command::Report(args) => block_on(report::report(&settings()?, args, output)),
        Command::Install(args) => harness::install(&settings()?, &args, true, output),
        Command::Uninstall(args) => harness::install(&settings()?, &args, false, output),
        Command::Doctor => block_on(doctor::doctor(&settings()?, output)),
        Command::List { all } => block_on(upkeep::list(&settings()?, all, output)),
        Command::Verify { all, snapshot } => {
            block_on(upkeep::verify(&settings()?, all, snapshot.as_deref(), output))
        }
        Command::Gc(args) => block_on(upkeep::gc(&settings()?, args, output)),
        Command::Key(crate::args::KeyCommand::New) => key::new(output),
        Command::Plugins => about::plugins(output),
        Command::Schema { commands } => schema::schema(commands),
        Command::Completions { shell } => about::completions(shell),
        Command::Man { out } => about::man(out.as_deref()),
        // `main` takes this one before anything is parsed.
        Command::Hook(_) => Ok(crate::failure::COMPLETE),
    }
}

/// Ends a command that writes files by dropping it, and not the process.
async fn or_signal<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let mut signals = Signals::catch()?;
    tokio::select! {
        code = command => code,
        signal = signals.next() => {
            let failure = Failure::new(FailureKind::Interrupted, format!("stopped by {signal}"));
            Err(failure.hint("run it again to finish").with_code(signal.exit_code()))
        }
    }
}

fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(command);
    if result.as_ref().is_err_and(Failure::is_signal) {
        // Dropping it ends the downloads, and then waits for the work that takes back their files.
        let (done, cleared) = mpsc::channel::<()>();
        thread::Builder::new().spawn(move || drop((runtime, done)))?;
        let _ = cleared.recv_timeout(CLEARING_UP);
    } else {
        // Work that ran out of time may be stuck in a system call, and must not hold up the exit.
        runtime.shutdown_background();
    }
    result
}
