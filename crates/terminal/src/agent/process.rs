//! Starts the agent's process and reports when it stops or ends.
//!
//! On a pty the agent needs a session of its own, but must not lead it: the kernel ignores
//! Ctrl-Z for a leader's group, and hangs up that group's background processes when it exits.
//! So a monitor leads the session, as a shell would, and reports the agent's status on a pipe.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::signals::FORWARDED;
use super::sys::{self, Blocked, Disposition};

pub(super) struct Process {
    pub(super) pid: Pid,
    monitor: Option<(Child, PipeReader)>,
}

impl Process {
    /// Starts the command as our child, or on the controlling terminal `pty` if one is given.
    #[allow(unsafe_code)]
    pub(super) fn start(mut command: Command, pty: Option<OwnedFd>) -> io::Result<Self> {
        let Some(pty) = pty else {
            return Ok(Self { pid: Pid::from_child(&command.spawn()?), monitor: None });
        };
        let (mut reports, reporter) = io::pipe()?;
        let foreground = pty.try_clone()?;
        let wrapper = process::getpid();
        // SAFETY: the closure and `monitor` make only system calls, on descriptors that are kept.
        unsafe {
            command.pre_exec(move || {
                let blocked = Blocked::all();
                process::setsid()?;
                process::ioctl_tiocsctty(&pty)?;
                let Some(agent) = sys::fork()? else { return Ok(()) };
                sys::become_helper(c"agent-monitor", &[pty.as_fd(), reporter.as_fd()], || {
                    _ = monitor(agent, wrapper, &pty, &reporter, &blocked);
                })
            });
        }
        sys::lead_group(&mut command, Some(foreground));
        let monitor = command.spawn()?;
        drop(command);
        let pid = Pid::from_raw(read_number(&mut reports)?).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { pid, monitor: Some((monitor, reports)) })
    }

    /// Waits until the agent stops or ends.
    pub(super) fn wait(&mut self) -> io::Result<ExitStatus> {
        let Some((monitor, reports)) = &mut self.monitor else {
            let wait = || process::waitpid(Some(self.pid), WaitOptions::UNTRACED);
            let (_, status) = rustix::io::retry_on_intr(wait)?.ok_or(io::ErrorKind::NotFound)?;
            return Ok(ExitStatus::from_raw(status.as_raw()));
        };
        match read_number(reports).map(ExitStatus::from_raw) {
            Ok(status) if status.stopped_signal().is_some() => Ok(status),
            Ok(status) => monitor.wait().and(Ok(status)),
            // The monitor was killed, and the kernel has hung up on the agent.
            Err(_) => monitor.wait(),
        }
    }
}

fn read_number(reports: &mut PipeReader) -> io::Result<i32> {
    let mut bytes = [0; 4];
    reports.read_exact(&mut bytes)?;
    Ok(i32::from_ne_bytes(bytes))
}

fn monitor(
    agent: Pid,
    wrapper: Pid,
    pty: &OwnedFd,
    mut reporter: &PipeWriter,
    blocked: &Blocked,
) -> io::Result<()> {
    // macOS discards a signal that is ignored by default, even while it is blocked.
    Disposition::noticed().set(Signal::CHILD);
    reporter.write_all(&agent.as_raw_pid().to_ne_bytes())?;
    loop {
        let changes = WaitOptions::UNTRACED | WaitOptions::NOHANG;
        while let Some((_, status)) = process::waitpid(Some(agent), changes)? {
            reporter.write_all(&status.as_raw().to_ne_bytes())?;
            if !status.stopped() {
                // Only the foreground group is hung up when a session's leader exits.
                return Ok(tcsetpgrp(pty, process::getpid())?);
            }
        }
        match blocked.take(FORWARDED.into_iter().chain([Signal::CHILD])) {
            None | Some(Signal::CHILD) => {}
            // The wrapper has died and closed the pty. Exiting passes the hangup on.
            Some(_) if tcgetpgrp(pty).is_err() => return Ok(()),
            // What the agent sends to its parent is meant for the wrapper.
            Some(signal) => process::kill_process(wrapper, signal)?,
        }
    }
}
