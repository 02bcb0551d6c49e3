//! What a hook does when a turn starts or ends.

use std::fs::File;
use std::io::{self, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use leftoff_core::{Cancel, HookEvent};
use leftoff_driver::runs::{About, RunId, Status};
use leftoff_driver::{Driver, Error, Session, Workspace};

use super::block_on;
use crate::ancestors::Ancestors;
use crate::args::{Global, Hook};
use crate::failure::Result;
use crate::settings::Settings;

/// Harnesses kill a hook after 10 seconds, and some kill its descendants with it.
const PATIENCE: Duration = Duration::from_secs(8);
/// At a session's end, some allow only 3 seconds.
const LAST_PATIENCE: Duration = Duration::from_millis(2500);
/// A watcher that nobody has asked for this long exits.
const WATCHER_IDLE: Duration = Duration::from_secs(600);
/// A turn that has only just begun is among this many of the newest runs.
const RECENT_RUNS: usize = 16;

pub(super) struct Turns {
    /// With the session's workspace and task.
    pub(super) global: Global,
    pub(super) harness: String,
    pub(super) hands_off: bool,
}

enum Work {
    /// Opens a record.
    Begin { run: RunId, title: Option<String> },
    /// Tells a record, if it is still open, whose process it belongs to.
    Adopt(RunId),
    /// Closes the record of a turn that the user broke off, which has no end of its own.
    BreakOff(RunId),
    /// Closes a record, if one is open, and takes a snapshot.
    Finish { ended: Option<(RunId, Status)>, is_last: bool },
}

fn driver(global: &Global, hands_off: bool) -> Result<Driver> {
    let settings = Settings::load(global)?;
    if hands_off { settings.driver() } else { Ok(Driver::local(settings.workspace()?)) }
}

/// Applies one event to the session, and says what that leaves to do.
fn advance(session: &mut Session, event: &HookEvent) -> Vec<Work> {
    let mut finish = |status, is_last| {
        vec![Work::Finish { ended: session.close_turn().map(|run| (run, status)), is_last }]
    };
    match event {
        HookEvent::TurnEnded => finish(Status::Completed, false),
        HookEvent::SessionEnded => finish(Status::Cancelled, true),
        HookEvent::TurnStarted { prompt } if !session.is_echo(prompt.as_deref()) => {
            let broken_off = session.close_turn().map(Work::BreakOff);
            let run = session.open_turn(prompt.as_deref());
            broken_off.into_iter().chain([Work::Begin { run, title: prompt.clone() }]).collect()
        }
        // Where the first prompt comes before the start, only now is the harness known for sure.
        HookEvent::SessionStarted => Vec::from_iter(session.early_turn().cloned().map(Work::Adopt)),
        _ => Vec::new(),
    }
}

impl Turns {
    /// Changes the session under its lock, and does the slow work after dropping that.
    pub(super) fn follow(
        &self,
        session: &mut Session,
        lock: Option<File>,
        events: &[HookEvent],
    ) -> Result<()> {
        let (start, ancestors) = (Instant::now(), Ancestors::of_this_process());
        let owner = ancestors.harness(&session.note_ancestors(ancestors.ids()));
        let work: Vec<_> = events.iter().flat_map(|event| advance(session, event)).collect();
        session.save()?;
        drop(lock);

        // A capture that is cancelled still leaves a record.
        let cancel = Cancel::default();
        let flag = cancel.clone();
        thread::spawn(move || {
            thread::sleep(PATIENCE);
            flag.cancel();
        });
        let carry_out = |work| match work {
            Work::Begin { run, title } => {
                let harness = Some(self.harness.clone());
                let about = About { title, harness, owner, ..About::default() };
                let driver = driver(&self.global, self.hands_off)?;
                driver.begin(&run, about, &cancel)?;
                self.leave_watcher(driver.workspace())
            }
            Work::Adopt(run) => {
                let driver = driver(&self.global, false)?;
                let runs = driver.runs().list(RECENT_RUNS).map_err(Error::from)?;
                if runs.iter().any(|open| open.id == run && open.status == Status::Running) {
                    driver.begin(&run, About { owner, ..About::default() }, &cancel)?;
                }
                Ok(())
            }
            Work::BreakOff(run) => {
                let driver = driver(&self.global, self.hands_off)?;
                Ok(driver.end(&run, Status::Cancelled, None, &cancel).map(drop)?)
            }
            Work::Finish { ended, is_last } => {
                let patience = if is_last { LAST_PATIENCE } else { PATIENCE };
                self.detach(ended, is_last, patience.saturating_sub(start.elapsed()))
            }
        };
        // One failure does not stop the rest.
        work.into_iter().map(carry_out).collect::<Vec<_>>().into_iter().collect()
    }

    /// Starts [`watch_detached`], if that would speed up the next scans.
    fn leave_watcher(&self, workspace: &Workspace) -> Result<()> {
        if workspace.wants_watcher() {
            let mut command = Command::new(std::env::current_exe()?);
            command
                .args(["hook", &self.harness, "--watcher", "-C"])
                .arg(workspace.root())
                .current_dir("/");
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        }
        Ok(())
    }

    /// Takes a snapshot in a process that outlives the harness.
    pub(super) fn hand_off(&self) -> Result<()> {
        self.detach(None, false, LAST_PATIENCE)
    }

    /// Starts [`finish_detached`], and waits for it to close the record, so that the record has
    /// none of the next turn's edits or the user's. If time runs out, it goes on alone.
    fn detach(
        &self,
        ended: Option<(RunId, Status)>,
        is_last: bool,
        patience: Duration,
    ) -> Result<()> {
        if !self.hands_off && ended.is_none() {
            return Ok(());
        }
        let Global { workspace, store, task, send, .. } = &self.global;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(["hook", &self.harness, "--detached"])
            .args(is_last.then_some("--last"))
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
        let (closed, wait) = mpsc::channel();
        thread::spawn(move || closed.send(child.stdout.map(|mut out| out.read(&mut [0]))));
        let _ = wait.recv_timeout(patience);
        Ok(())
    }
}

pub(super) fn finish_detached(global: &Global, args: &Hook) -> Result<()> {
    // The harness may kill the hook's process group once the hook has exited.
    let _ = rustix::process::setsid();
    let driver = driver(global, !args.no_snapshot)?;
    let closed = args.end.as_ref().map(|run| {
        // The task may have been set only during the turn.
        driver.send_later(run);
        driver.end(run, args.status, None, &Cancel::default())
    });
    let _ = io::stdout().write_all(b"\n");
    if let Some(pipeline) = driver.pipeline() {
        block_on(async { Ok(pipeline.checkpoint_coalesced(args.last).await?) })?;
    }
    Ok(closed.transpose().map(drop)?)
}

pub(super) fn watch_detached(global: &Global) -> Result<()> {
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
