//! Passes one of the agent's outputs to where it was going, and records it on the way.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use rustix::event::PollFlags;

use super::Observer;
use super::ready::{is_readable, is_transient, ready, write_all};
use crate::Screen;

/// How long the agent's children may go on writing after it, as `tee` in `> >(tee log)` does.
const LINGER: Duration = Duration::from_millis(100);
/// How long a slow reader may put off a suspension.
const FLUSH_PATIENCE: Duration = Duration::from_millis(500);
/// More than a pty holds, which cannot say how much that is.
const BUFFER: usize = 128 << 10;

pub(super) struct Relay {
    pub(super) source: File,
    /// `None` once a terminal has hung up. The agent's last words are still recorded.
    pub(super) destination: Option<File>,
    pub(super) screen: Screen,
    pub(super) observer: Option<Observer>,
    /// Whether these are a pipe's bare newlines on a screen that a pty writes to as well.
    pub(super) adds_returns: bool,
}

/// Controls a running relay. Dropping it tells the relay that the agent has ended.
pub(super) struct RelayControl(UnixStream);

impl RelayControl {
    /// Waits until what the agent has written so far has been passed on.
    pub(super) fn flush(&mut self) {
        let _ = self.0.write_all(&[0]).and_then(|()| self.0.read_exact(&mut [0]));
    }
}

impl Relay {
    pub(super) fn start(self, done: impl FnOnce() + Send + 'static) -> io::Result<RelayControl> {
        let (control, requests) = UnixStream::pair()?;
        control.set_read_timeout(Some(FLUSH_PATIENCE))?;
        thread::Builder::new().name("relay".into()).spawn(move || {
            let _ = catch_unwind(AssertUnwindSafe(|| self.run(requests)));
            done();
        })?;
        Ok(RelayControl(control))
    }

    /// Returning closes the source, so the agent finds a closed reader as it would unwrapped.
    fn run(mut self, mut requests: UnixStream) -> Option<()> {
        let mut buffer = vec![0; BUFFER];
        let is_terminal = self.source.is_terminal();
        loop {
            let reader = self.destination.as_ref().filter(|_| !is_terminal);
            let [has_request, has_output, has_no_reader] = ready(
                [
                    (requests.as_fd(), PollFlags::IN),
                    (self.source.as_fd(), PollFlags::IN),
                    (reader.map_or(requests.as_fd(), File::as_fd), PollFlags::empty()),
                ],
                None,
            );
            if has_request && requests.read_exact(&mut [0]).is_err() {
                self.catch_up(&mut buffer, LINGER)?;
                return self.hand_over();
            } else if has_request {
                self.catch_up(&mut buffer, Duration::ZERO)?;
                let _ = requests.write_all(&[0]);
            } else if has_output {
                self.pass(&mut buffer)?;
            } else if has_no_reader {
                return None;
            }
        }
    }

    /// Passes on all that is written already, however long that takes, and more for `linger`.
    fn catch_up(&mut self, buffer: &mut [u8], linger: Duration) -> Option<()> {
        let deadline = Instant::now() + linger;
        let mut owed = BUFFER.max(rustix::io::ioctl_fionread(&self.source).unwrap_or(0) as usize);
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if owed == 0 && left.is_zero() || !is_readable(&self.source, left) {
                return Some(());
            }
            owed = owed.saturating_sub(self.pass(buffer)?);
        }
    }

    /// Passes on one read and gives its length, or `None` when either side has closed.
    fn pass(&mut self, buffer: &mut [u8]) -> Option<usize> {
        let output = match self.source.read(buffer) {
            Ok(count @ 1..) => &buffer[..count],
            Err(error) if is_transient(&error) => return Some(0),
            _ => return None,
        };
        // Recorded first, so that a snapshot has all that anyone has seen.
        if self.adds_returns {
            self.screen.write(&output.replace("\n", "\r\n"));
        } else {
            self.screen.write(output);
        }
        let written = self.destination.as_ref().map_or(Ok(()), |to| write_all(to, output));
        self.observer
            .take_if(|observe| catch_unwind(AssertUnwindSafe(|| observe(output))).is_err());
        match written {
            Ok(()) => {}
            Err(_) if self.source.is_terminal() => self.destination = None,
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return None,
            Err(error) => {
                tracing::warn!("cannot write the agent's output: {error}");
                return None;
            }
        }
        Some(output.len())
    }

    /// A server that the agent left running would die of SIGPIPE when we exit, so `cat` takes
    /// over its log file. Not so for a pipe, whose reader would be kept waiting for its end.
    fn hand_over(self) -> Option<()> {
        let destination = self.destination.filter(|_| !self.source.is_terminal())?;
        let kind = destination.metadata().ok()?.file_type();
        if kind.is_file() || kind.is_char_device() {
            let mut cat = Command::new("cat");
            cat.stdin(self.source).stdout(destination).stderr(Stdio::null()).current_dir("/");
            let mut cat = cat.spawn().ok()?;
            thread::Builder::new().spawn(move || cat.wait()).ok()?;
        }
        Some(())
    }
}
