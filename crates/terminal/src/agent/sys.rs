//! The calls that have no safe form: signal dispositions and masks, process groups, and `fork`.
//!
//! Everything here but [`catch`] is async-signal-safe, and so may be used in a forked child.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::mem::zeroed;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::Arc;

use rustix::process::{Pid, Signal};
use signal_hook_registry::SigId;

/// Writes the signal's number to `pipe`, which must not block, whenever it arrives.
pub(super) fn catch(signal: Signal, pipe: Arc<OwnedFd>) -> io::Result<SigId> {
    let report = move || _ = rustix::io::write(&*pipe, &[signal.as_raw() as u8]);
    // SAFETY: the action is one `write`.
    unsafe { signal_hook_registry::register(signal.as_raw(), report) }
}

/// What a signal does when it arrives.
pub(super) struct Disposition(libc::sigaction);

impl Disposition {
    pub(super) fn default() -> Self {
        // SAFETY: all zeroes is SIG_DFL with no flags.
        Self(unsafe { zeroed() })
    }

    pub(super) fn ignored() -> Self {
        Self(libc::sigaction { sa_sigaction: libc::SIG_IGN, ..Self::default().0 })
    }

    /// A handler that does nothing.
    pub(super) fn noticed() -> Self {
        extern "C" fn nothing(_: libc::c_int) {}
        let sa_sigaction = nothing as extern "C" fn(_) as libc::sighandler_t;
        Self(libc::sigaction { sa_sigaction, ..Self::default().0 })
    }

    pub(super) fn of(signal: Signal) -> Self {
        let mut current = Self::default();
        // SAFETY: this only reads, into a valid struct.
        unsafe { libc::sigaction(signal.as_raw(), null(), &mut current.0) };
        current
    }

    pub(super) fn is_ignored(&self) -> bool {
        self.0.sa_sigaction == libc::SIG_IGN
    }

    pub(super) fn set(&self, signal: Signal) {
        // SAFETY: a value holds no handler, an empty one, or one that was installed before.
        unsafe { libc::sigaction(signal.as_raw(), &self.0, null_mut()) };
    }
}

/// Sends a signal to this thread, so that it has taken effect on return.
pub(super) fn raise(signal: Signal) {
    // SAFETY: no memory is involved.
    unsafe { libc::raise(signal.as_raw()) };
}

/// A process's group, or ours for `None`. It is 0 if it is led from outside the pid namespace,
/// which rustix's `Pid` cannot hold.
pub(super) fn group_of(process: Option<Pid>) -> i32 {
    // SAFETY: no memory is involved.
    unsafe { libc::getpgid(Pid::as_raw(process)) }
}

/// The terminal's foreground group, if it is our controlling terminal.
pub(super) fn foreground_group(terminal: impl AsFd) -> Option<i32> {
    // SAFETY: no memory is involved.
    Some(unsafe { libc::tcgetpgrp(terminal.as_fd().as_raw_fd()) }).filter(|&group| group >= 0)
}

/// Keeps every signal from this thread until it is dropped.
pub(super) struct Blocked(libc::sigset_t);

impl Blocked {
    pub(super) fn all() -> Self {
        // SAFETY: both sets are valid, and are initialised by the calls.
        unsafe {
            let (mut all, mut before) = (zeroed(), zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
            Self(before)
        }
    }

    pub(super) fn is_pending(&self, signal: Signal) -> bool {
        // SAFETY: the set is valid, and is initialised before it is read.
        unsafe {
            let mut pending = zeroed();
            libc::sigpending(&mut pending);
            libc::sigismember(&pending, signal.as_raw()) == 1
        }
    }

    /// Takes one of these signals, waiting until there is one.
    pub(super) fn take(&self, signals: impl IntoIterator<Item = Signal>) -> Option<Signal> {
        let mut taken = 0;
        // SAFETY: the set is valid, and is initialised before it is read.
        unsafe {
            let mut set = zeroed();
            libc::sigemptyset(&mut set);
            signals.into_iter().for_each(|signal| _ = libc::sigaddset(&mut set, signal.as_raw()));
            libc::sigwait(&set, &mut taken);
        }
        Signal::from_named_raw(taken)
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        // SAFETY: the set came from the same call.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}

/// Forks. The parent gets the child's id, and the child `None`.
///
/// # Safety
/// Until it execs or exits, the child may make async-signal-safe calls only.
pub(super) unsafe fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: passed on to the caller.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

/// Turns a forked child into a helper that holds no file but `kept`, so no lock or pipe stays
/// open through it. It gets a name of its own, so that `pkill` does not take it for its parent.
///
/// # Safety
/// `serve` may make async-signal-safe calls only, and use no descriptor but `kept`.
pub(super) unsafe fn become_helper(
    name: &CStr,
    kept: &[BorrowedFd<'_>],
    serve: impl FnOnce(),
) -> ! {
    let above_kept = kept.iter().map(|fd| fd.as_raw_fd() + 1).max().unwrap_or(0);
    // SAFETY: this never returns, so the owners of the descriptors never use them again.
    unsafe {
        #[cfg(target_os = "linux")]
        let closed = libc::syscall(libc::SYS_close_range, above_kept, u32::MAX, 0) == 0;
        #[cfg(not(target_os = "linux"))]
        let closed = false;
        let end = if closed { above_kept } else { libc::getdtablesize().min(1 << 16) };
        for fd in (0..end).filter(|&fd| kept.iter().all(|kept| kept.as_raw_fd() != fd)) {
            libc::close(fd);
        }
        rename(name);
        serve();
        libc::_exit(0)
    }
}

/// Replaces the name and the command line that `ps` and `pkill -f` see.
///
/// # Safety
/// The process must never read its arguments again.
#[cfg(target_os = "linux")]
unsafe fn rename(name: &CStr) -> Option<()> {
    use rustix::fs::{Mode, OFlags};
    /// Where `arg_start` is among the fields that follow the name. `arg_end` is next.
    const ARGUMENTS_FIELD: usize = 45;

    rustix::thread::set_name(name).ok()?;
    let mut stat = [0; 2048];
    let file = rustix::fs::open(c"/proc/self/stat", OFlags::RDONLY, Mode::empty()).ok()?;
    let length = rustix::io::read(file, &mut stat).ok()?;
    let (_name, fields) = str::from_utf8(&stat[..length]).ok()?.rsplit_once(") ")?;
    let mut bounds = fields.split(' ').skip(ARGUMENTS_FIELD).map(str::parse::<usize>);
    let (start, end) = (bounds.next()?.ok()?, bounds.next()?.ok()?);
    let room = end.checked_sub(start).filter(|&room| start > 0 && room > 0)?;
    // SAFETY: the kernel says that this is the arguments' memory, which is on the first stack.
    let arguments = unsafe { std::slice::from_raw_parts_mut(start as *mut u8, room) };
    arguments.fill(0);
    arguments[..room - 1].iter_mut().zip(name.to_bytes()).for_each(|(to, from)| *to = *from);
    Some(())
}

#[cfg(not(target_os = "linux"))]
unsafe fn rename(_: &CStr) -> Option<()> {
    None
}

/// Makes the command's process a group of its own, in the foreground of `terminal` if given.
pub(super) fn lead_group(command: &mut Command, terminal: Option<OwnedFd>) {
    let lead = move || {
        let _blocked = Blocked::all();
        rustix::process::setpgid(None, None)?;
        if let Some(terminal) = &terminal {
            rustix::termios::tcsetpgrp(terminal, rustix::process::getpid())?;
        }
        Ok(())
    };
    // SAFETY: the closure makes system calls only.
    unsafe { command.pre_exec(lead) };
}
