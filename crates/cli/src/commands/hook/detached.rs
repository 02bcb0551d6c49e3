//! The processes that a hook leaves behind: how it starts each, and what each does.

use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use leftoff_core::Cancel;
use leftoff_driver::runs::{RunId, Status};
use leftoff_driver::{Error, Workspace};

use super::turn::{Turns, driver};
use crate::args::{Global, Hook};
use crate::commands::block_on;
use crate::failure::Result;
use crate::settings::Settings;

/// A watcher that nobody has asked for this long exits.
const WATCHER_IDLE: Duration = Duration::from_secs(600);

impl Turns {
    fn this_program(&self, role: &str) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["hook", &self.harness, role]);
        command
            .args(self.global.workspace.iter().flat_map(|root| ["-C".as_ref(), root.as_os_str()]));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(command)
    }

    /// Starts [`watch`], if that would speed up the next scans.
    pub(super) fn leave_watcher(&self, workspace: &Workspace) -> Result<()> {
        if workspace.wants_watcher() {
            self.this_program("--watcher")?.current_dir("/").spawn()?;
        }
        Ok(())
    }

    /// Starts [`save`], and waits for it to write the record, so that the record has none of the
    /// next turn's edits or the user's. If time runs out, it goes on alone.
    pub(super) fn leave_saver(
        &self,
        turn: Option<(RunId, Status)>,
        is_last: bool,
        patience: Duration,
    ) -> Result<()> {
        if !self.hands_off && turn.is_none() {
            return Ok(());
        }
        let Global { store, task, send, .. } = &self.global;
        let mut command = self.this_program("--detached")?;
        command.args(is_last.then_some("--last"));
        command.args((!self.hands_off).then_some("--no-snapshot"));
        if let Some((run, status)) = turn {
            command.arg(format!("--turn={run}"));
            command
                .args((status != Status::Running).then(|| format!("--status={}", status.name())));
        }
        command.args(task.iter().map(|task| format!("--task={task}")));
        command.args(store.iter().map(|store| format!("--store={store}")));
        command.args(send.iter().flat_map(|path| ["--send".as_ref(), path.as_os_str()]));
        let child = command.stdout(Stdio::piped()).spawn()?;
        let (written, wait) = mpsc::channel();
        thread::spawn(move || written.send(child.stdout.map(|mut out| out.read(&mut [0]))));
        let _ = wait.recv_timeout(patience);
        Ok(())
    }
}

pub(super) fn save(global: &Global, args: &Hook) -> Result<()> {
    // The harness may kill the hook's process group once the hook has exited.
    let _ = rustix::process::setsid();
    let (driver, cancel) = (driver(global, !args.no_snapshot)?, Cancel::default());
    let recorded = args.turn.as_ref().map_or(Ok(()), |run| {
        // The task may have been set only during the turn.
        driver.send_later(run);
        match args.status {
            Some(status) => driver.end(run, status, None, &cancel).map(drop),
            None => driver.runs().checkpoint(run, &cancel).map(drop).map_err(Error::from),
        }
    });
    let _ = io::stdout().write_all(b"\n");
    if let Some(pipeline) = driver.pipeline() {
        block_on(async { Ok(pipeline.checkpoint_coalesced(args.last).await?) })?;
    }
    Ok(recorded?)
}

pub(super) fn watch(global: &Global) -> Result<()> {
    let _ = rustix::process::setsid();
    let workspace = Settings::load(global)?.workspace()?;
    let watcher = workspace.start_watcher();
    while workspace.root().exists()
        && watcher.as_ref().is_some_and(|watcher| watcher.idle_for() < WATCHER_IDLE)
    {
        thread::sleep(Duration::from_secs(1));
    }
    Ok(())
}
