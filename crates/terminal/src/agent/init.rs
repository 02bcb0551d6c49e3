//! A container's first process, which must reap every orphan.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use rustix::process::{self, Pid, Signal, WaitOptions};

use super::{Exit, Signals, sys};

/// Call this first in `main`. In any process but PID 1 it returns `None` at once.
///
/// PID 1 cannot tell an orphan from a child whose status other code is waiting for. So it runs
/// this program again as its only child, passes signals on, reaps whatever ends, and returns how
/// that child ended, for `main` to exit with.
pub fn serve_as_init() -> io::Result<Option<Exit>> {
    if !process::getpid().is_init() {
        return Ok(None);
    }
    let mut signals = Signals::catch()?;
    let mut arguments = std::env::args_os();
    let name = arguments.next().unwrap_or_default();
    let mut command = Command::new(std::env::current_exe().unwrap_or_else(|_| (&name).into()));
    command.arg0(name).args(arguments);

    // In a group of its own, the child gets each signal from us or the keyboard, never both.
    let terminal = std::fs::File::open("/dev/tty").ok();
    let terminal = terminal.filter(|it| sys::foreground_group(it) == Some(sys::group_of(None)));
    sys::lead_group(&mut command, terminal.map(Into::into));
    let child = Pid::from_child(&command.spawn()?);
    signals.claim(move |signal| _ = process::kill_process(child, signal));

    loop {
        match rustix::io::retry_on_intr(|| process::wait(WaitOptions::UNTRACED))? {
            Some((pid, status)) if pid == child && !status.stopped() => {
                return Ok(Some(ExitStatus::from_raw(status.as_raw()).into()));
            }
            // No shell is there to continue it after Ctrl-Z.
            Some((pid, status))
                if pid == child && status.stopping_signal() == Some(Signal::TSTP.as_raw()) =>
            {
                process::kill_process_group(child, Signal::CONT)?;
            }
            _ => {}
        }
    }
}
