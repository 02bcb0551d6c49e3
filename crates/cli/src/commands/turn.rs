//! What a hook does when a turn starts or ends.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use leftoff_core::{Cancel, HookEvent};
use leftoff_driver::runs::{About, RunId, Status};
use leftoff_driver::{Driver, Session};

use super::block_on;
use crate::args::{Global, Hook};
use crate::failure::Result;
use crate::settings::Settings;

/// Harnesses kill a hook after 10 seconds. A capture that is cancelled before then still leaves a record.
const PATIENCE: Duration = Duration::from_secs(8);
/// What stands between a harness and its hook.
const GO_BETWEENS: [&str; 9] =
    ["sh", "bash", "dash", "zsh", "fish", "ash", "env", "timeout", "xargs"];

pub(super) struct Turns {
    /// With the session's workspace and task.
    pub(super) global: Global,
    pub(super) harness: String,
    pub(super) hands_off: bool,
}

fn driver(global: &Global, hands_off: bool) -> Result<Driver> {
    let settings = Settings::load(global)?;
    if hands_off { settings.driver() } else { Ok(Driver::local(settings.workspace()?)) }
}

impl Turns {
    /// Changes the session under its lock, and does the slow work after dropping that.
    pub(super) fn follow(
        &self,
        session: &mut Session,
        lock: Option<File>,
        events: &[HookEvent],
    ) -> Result<()> {
        let (mut ended, mut begun, mut hands_off) = (None, None, false);
        for event in events {
            match event {
                HookEvent::TurnStarted { prompt } if !session.is_echo(prompt.as_deref()) => {
                    // A turn that the user broke off has no end of its own.
                    ended = session.close_turn().map(|run| (run, Status::Cancelled));
                    begun = Some((session.open_turn(prompt.as_deref()), prompt.clone()));
                }
                HookEvent::TurnEnded | HookEvent::SessionEnded => {
                    let status = if *event == HookEvent::TurnEnded {
                        Status::Completed
                    } else {
                        Status::Cancelled
                    };
                    (ended, hands_off) = (session.close_turn().map(|run| (run, status)), true);
                }
                _ => {}
            }
        }
        session.save()?;
        drop(lock);

        // First, so that the work is saved even if this hook is killed.
        if hands_off {
            self.detach(ended.as_ref())?;
        }
        if ended.is_none() && begun.is_none() {
            return Ok(());
        }
        let (driver, cancel) = (driver(&self.global, self.hands_off)?, Cancel::default());
        // The record is closed here too, before the next turn or the user can edit anything.
        let closed = ended.map(|(run, status)| driver.end(&run, status, None, &cancel));
        if let Some((run, title)) = begun {
            let flag = cancel.clone();
            std::thread::spawn(move || {
                std::thread::sleep(PATIENCE);
                flag.cancel();
            });
            driver.begin(
                &run,
                About {
                    title,
                    harness: Some(self.harness.clone()),
                    owner: harness_process(),
                    ..About::default()
                },
                &cancel,
            )?;
        }
        Ok(closed.transpose().map(drop)?)
    }

    /// Starts [`finish_detached`] in a process that outlives the harness.
    pub(super) fn detach(&self, ended: Option<&(RunId, Status)>) -> Result<()> {
        if !self.hands_off && ended.is_none() {
            return Ok(());
        }
        let Global { workspace, store, task, send, .. } = &self.global;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["hook", &self.harness, "--detached"])
            .args((!self.hands_off).then_some("--no-snapshot"));
        command.args(ended.iter().flat_map(|(run, status)| {
            [format!("--end={run}"), format!("--status={}", status.name())]
        }));
        command
            .args(task.iter().map(|task| format!("--task={task}")))
            .args(store.iter().map(|store| format!("--store={store}")));
        command.args(workspace.iter().flat_map(|root| ["-C".as_ref(), root.as_os_str()]));
        command.args(send.iter().flat_map(|path| ["--send".as_ref(), path.as_os_str()]));
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        // It says when it has left the process group, which the harness may kill once we exit.
        child.stdout.into_iter().try_for_each(|mut out| out.read(&mut [0]).map(drop))?;
        Ok(())
    }
}

pub(super) fn finish_detached(global: &Global, args: &Hook) -> Result<()> {
    let _ = rustix::process::setsid();
    let _ = io::stdout().write_all(b"\n");
    let driver = driver(global, !args.no_snapshot)?;
    let closed =
        args.end.as_ref().map(|run| driver.end(run, args.status, None, &Cancel::default()));
    if let Some(pipeline) = driver.pipeline() {
        block_on(async { Ok(pipeline.checkpoint_coalesced().await?) })?;
    }
    Ok(closed.transpose().map(drop)?)
}

/// The harness's process, so that a turn shows as interrupted if that dies. Only Linux tells.
fn harness_process() -> Option<u32> {
    let mut pid = std::os::unix::process::parent_id();
    loop {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(')')?;
        if !GO_BETWEENS.contains(&name) {
            return Some(pid);
        }
        pid = rest.split_whitespace().nth(1)?.parse().ok()?;
    }
}
