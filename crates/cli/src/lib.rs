//! The `leftoff` command line, as a library. To add plugins, link them in a program of your own
//! and call [`main`]:
//!
//! ```no_run
//! // use my_plugin as _;
//! fn main() -> std::process::ExitCode {
//!     leftoff::main()
//! }
//! ```

mod args;
mod commands;
mod events;
mod failure;
mod help;
mod logging;
mod output;
mod pager;
mod progress;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use leftoff_driver::settings;
// The linker drops a crate that nothing names, and its plugins with it.
use {
    leftoff_hook_claude as _, leftoff_hook_codex as _, leftoff_hook_copilot as _,
    leftoff_hook_cursor as _, leftoff_hook_droid as _, leftoff_hook_gemini as _,
    leftoff_hook_opencode as _, leftoff_hook_oz as _, leftoff_hook_pi as _, leftoff_sink_git as _,
    leftoff_sink_localfs as _, leftoff_sink_object_store as _, leftoff_sink_oz as _,
    leftoff_sink_presigned as _, leftoff_source_file as _, leftoff_source_git as _,
};

use args::{Cli, Command, Resume};

/// The command line's grammar, for a program that checks or documents command lines.
pub fn grammar() -> clap::Command {
    help::grouped(Cli::command())
}

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    if args::is_hook(&words) {
        commands::hook::run(&words);
        return ExitCode::SUCCESS;
    }
    let parsed = grammar().try_get_matches_from(&words).and_then(|it| Cli::from_arg_matches(&it));
    let Cli { global, command } = match parsed {
        Ok(cli) => cli,
        Err(error) => {
            let json = words.iter().take_while(|word| *word != "--").any(|word| word == "--json");
            return failure::report_usage(&error, output::Output { json }).into();
        }
    };
    logging::to_stderr(global.verbose);
    if matches!(command, Command::Run(_) | Command::Resume(_) | Command::Watch { .. })
        && let Ok(Some(exit)) = leftoff_driver::terminal::serve_as_init()
    {
        return exit.code.into();
    }
    // Under `run`, standard output is the agent's alone.
    let wraps = matches!(command, Command::Run(_) | Command::Resume(Resume { print: false, .. }));
    let output = output::Output { json: global.json && !wraps };
    ExitCode::from(
        commands::run(command, &global, output).unwrap_or_else(|failure| failure.report(output)),
    )
}
