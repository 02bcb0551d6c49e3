//! Tells a signal for the whole process group from one for this process alone.
//!
//! The kernel does not say which it was, yet an agent in our group has already had the first
//! kind. So an idle child stays in the group with every signal blocked, and is asked whether it
//! has the same one pending. Linux signals a group's newest members first.

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::sys::{self, Blocked};

/// The witness answers at once, unless someone has stopped it.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Witness {
    pid: Pid,
    socket: UnixStream,
}

impl Witness {
    #[allow(unsafe_code)]
    pub(super) fn start() -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let blocked = Blocked::all();
        // SAFETY: `answer` makes only system calls, on the socket that is kept.
        unsafe {
            match sys::fork()? {
                Some(pid) => Ok(Self { pid, socket }),
                None => sys::become_helper(c"signal-witness", &[theirs.as_fd()], || {
                    _ = answer(&theirs, &blocked);
                }),
            }
        }
    }

    /// Whether the group was sent this signal since the last time of asking.
    pub(super) fn saw(&mut self, signal: Signal) -> bool {
        let question = signal.as_raw() as u8;
        let mut answer = [0; 2];
        let mut exchange = self.socket.write_all(&[question]);
        // Late answers to earlier questions are passed over.
        while exchange.is_ok() && answer[0] != question {
            exchange = self.socket.read_exact(&mut answer);
        }
        answer == [question, 1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = kill_process(self.pid, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
    }
}

fn answer(mut socket: &UnixStream, blocked: &Blocked) -> io::Result<()> {
    let mut question = [0];
    loop {
        socket.read_exact(&mut question)?;
        let signal = Signal::from_named_raw(question[0].into());
        let saw = signal.is_some_and(|signal| {
            blocked.is_pending(signal) && blocked.take([signal]).is_some()
                // A later SIGCONT wipes out a pending stop.
                || signal == Signal::TSTP && blocked.is_pending(Signal::CONT)
        });
        socket.write_all(&[question[0], saw.into()])?;
    }
}
