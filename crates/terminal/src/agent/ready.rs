//! Waiting on descriptors that may or may not block.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// Waits until one of the descriptors is ready, failed or hung up, and says which are.
pub(super) fn ready<const N: usize>(
    wanted: [(BorrowedFd<'_>, PollFlags); N],
    timeout: Option<Duration>,
) -> [bool; N] {
    let mut fds = wanted.map(|(fd, events)| PollFd::from_borrowed_fd(fd, events));
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    let _ = rustix::io::retry_on_intr(|| poll(&mut fds, timeout.as_ref()));
    fds.map(|fd| !fd.revents().is_empty())
}

pub(super) fn is_readable(fd: impl AsFd, within: Duration) -> bool {
    ready([(fd.as_fd(), PollFlags::IN)], Some(within)) == [true]
}

/// Whether nothing can be written any more, as to a pipe that has no reader.
pub(super) fn is_broken(fd: impl AsFd) -> bool {
    ready([(fd.as_fd(), PollFlags::empty())], Some(Duration::ZERO)) == [true]
}

/// As `write_all`, for a file that someone may have made non-blocking.
pub(super) fn write_all(mut file: &File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(error) if is_transient(&error) && !is_broken(file) => {
                ready([(file.as_fd(), PollFlags::OUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub(super) fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
