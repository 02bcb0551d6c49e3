//! An agent runner: it brings the task's last work into the current folder, runs the agent with
//! checkpoints, and hands the work off again.
//!
//! usage: `example-runner STORE TASK COMMAND...`

use std::error::Error;
use std::io::{Write, stderr};
use std::process::{Command, ExitCode};

use leftoff_core::Registry;
use leftoff_driver::{Driver, HandoffStatus, Pipeline, RestoreOptions, Run, State, Workspace};
// The driver names no plugin, so the program links those that it wants.
use {leftoff_sink_localfs as _, leftoff_source_file as _, leftoff_source_git as _};

#[tokio::main]
async fn main() -> Result<ExitCode, Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [store, task, program, arguments @ ..] = &words[..] else {
        return Err("usage: example-runner STORE TASK COMMAND...".into());
    };
    let workspace = Workspace::around(".".as_ref(), State::from_env()?)?;
    let sink = Registry::sink_config(store)?.build()?;
    let driver = Driver::new(Pipeline::new(workspace, task.parse()?, sink));

    let mut run = Run::new(Command::new(program));
    run.command.args(arguments);
    run.restore = Some(RestoreOptions::default());
    let report = driver.run(run).await?;

    if let Some(count) = report.files_changed {
        writeln!(stderr(), "files changed: {count}")?;
    }
    if report.handoff.status != HandoffStatus::Complete {
        writeln!(stderr(), "the work was not all handed off: {:?}", report.handoff)?;
    }
    Ok(report.exit_code.into())
}
