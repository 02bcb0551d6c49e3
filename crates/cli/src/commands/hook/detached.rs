//! The processes that a hook leaves behind: how it starts each, and what each does.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;

use leftoff_core::{Cancel, Deadline};
use leftoff_driver::hooks::{Background, HookCall, Save};
use leftoff_driver::runs::Status;
use leftoff_driver::settings::Choices;

use crate::args::Hook;
use crate::commands::block_on;
use crate::failure::Result;

/// Starts this program again, to watch or to [`save`].
pub(super) struct Detached;

impl Background for Detached {
    fn watch(&self, call: &HookCall) -> io::Result<()> {
        this_program(call, "--watcher")?.current_dir("/").spawn().map(drop)
    }

    fn save(
        &self,
        call: &HookCall,
        save: &Save,
        stop: &dyn Fn() -> bool,
        deadline: Deadline,
    ) -> io::Result<()> {
        let Choices { store, task, send, .. } = &call.choices;
        let mut command = this_program(call, "--detached")?;
        command.args(save.is_last.then_some("--last"));
        command.args(call.no_snapshot.then_some("--no-snapshot"));
        if let Some((run, status)) = &save.turn {
            command.arg(format!("--turn={run}"));
            command
                .args((*status != Status::Running).then(|| format!("--status={}", status.name())));
        }
        command.args(task.iter().map(|task| format!("--task={task}")));
        command.args(store.iter().map(|store| format!("--store={store}")));
        command.args(send.iter().flat_map(|path| ["--send".as_ref(), path.as_os_str()]));
        let Child { stdin, stdout, .. } =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        // It writes one byte when it is out of the harness's reach, and one after the record.
        let mut awaited = vec![0; if stop() { 1 } else { 2 }];
        drop(stdin);
        let (written, wait) = mpsc::channel();
        thread::spawn(move || written.send(stdout.map(|mut out| out.read_exact(&mut awaited))));
        let _ = wait.recv_timeout(deadline.remaining());
        Ok(())
    }
}

fn this_program(call: &HookCall, role: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["hook", &call.harness, role]);
    command.args(call.choices.workspace.iter().flat_map(|root| ["-C".as_ref(), root.as_os_str()]));
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

/// The harness may kill the hook's process group once the hook has exited.
pub(super) fn leave_hook() {
    let _ = rustix::process::setsid();
    tell_hook();
}

fn tell_hook() {
    let _ = io::stdout().write_all(b"\n");
}

pub(super) fn save(call: &HookCall, args: Hook) -> Result<()> {
    let turn = args.turn.map(|run| (run, args.status.unwrap_or(Status::Running)));
    let (save, driver) = (Save { turn, is_last: args.last }, call.driver()?);
    let recorded = save.record(&driver, &Cancel::default());
    tell_hook();
    block_on(async { Ok(save.send(&driver).await?) })?;
    Ok(recorded?)
}
