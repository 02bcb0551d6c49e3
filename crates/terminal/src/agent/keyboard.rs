//! Keeps the user's terminal raw while we are its foreground job, and passes keys to the pty.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use super::ready::{is_broken, is_readable, is_transient, ready, write_all};
use super::sys;
use crate::lock;

/// A shell sends no signal when it brings a running job to the foreground.
const FOREGROUND_CHECK: Duration = Duration::from_millis(50);

pub(super) struct Keyboard {
    terminal: File,
    pty: File,
    state: Mutex<State>,
    /// Makes the listening thread look at the state again.
    alarm: (PipeReader, PipeWriter),
}

struct State {
    is_wanted: bool,
    /// The agent has ended, so later keys are the shell's.
    is_closed: bool,
    /// The user's modes and ours, while ours are set.
    held: Option<(Termios, Termios)>,
    /// The pty's first modes. If they were copied in the background, they are a line editor's.
    provisional: Option<Termios>,
}

impl Keyboard {
    pub(super) fn new(terminal: File, pty: File) -> io::Result<Arc<Self>> {
        let provisional = Some(termios::tcgetattr(&pty)?);
        let state =
            Mutex::new(State { is_wanted: false, is_closed: false, held: None, provisional });
        Ok(Arc::new(Self { terminal, pty, state, alarm: io::pipe()? }))
    }

    /// Starts to pass keys on.
    pub(super) fn listen(self: &Arc<Self>) -> io::Result<()> {
        let keyboard = self.clone();
        thread::Builder::new().name("keyboard".into()).spawn(move || keyboard.pass_keys())?;
        Ok(())
    }

    /// Makes the terminal raw, now or as soon as we are in the foreground.
    pub(super) fn take(&self) {
        // After a SIGSTOP, the shell has set its own modes behind our back.
        self.put_back();
        let mut state = lock(&self.state);
        state.is_wanted = true;
        self.hold(&mut state);
        self.wake();
    }

    /// Restores the user's modes, unless someone else has set theirs since.
    pub(super) fn put_back(&self) {
        let mut state = lock(&self.state);
        state.is_wanted = false;
        if let Some((users, ours)) = state.held.take()
            && self.is_foreground()
            && has_modes(&self.terminal, &ours)
        {
            let _ = termios::tcsetattr(&self.terminal, OptionalActions::Now, &users);
        }
    }

    /// Reads no more keys, for good.
    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
        self.wake();
    }

    fn wake(&self) {
        let _ = (&self.alarm.1).write(&[0]);
    }

    fn is_closed(&self) -> bool {
        lock(&self.state).is_closed
    }

    /// A terminal that is not our controlling one has no job control.
    fn is_foreground(&self) -> bool {
        sys::foreground_group(&self.terminal).is_none_or(|group| group == sys::group_of(None))
    }

    fn hold(&self, state: &mut State) -> bool {
        if !state.is_wanted || state.is_closed || !self.is_foreground() {
            return false;
        }
        if state.held.is_none() {
            state.held = self.make_raw(state.provisional.take()).ok();
        }
        state.held.is_some()
    }

    fn make_raw(&self, provisional: Option<Termios>) -> io::Result<(Termios, Termios)> {
        let users = termios::tcgetattr(&self.terminal)?;
        if provisional.is_some_and(|modes| has_modes(&self.pty, &modes)) {
            termios::tcsetattr(&self.pty, OptionalActions::Now, &users)?;
        }
        let mut ours = users.clone();
        ours.make_raw();
        termios::tcsetattr(&self.terminal, OptionalActions::Now, &ours)?;
        Ok((users, ours))
    }

    fn pass_keys(&self) {
        let mut keys = [0; 4096];
        while !self.is_closed() && !is_broken(&self.terminal) {
            if !self.hold(&mut lock(&self.state)) {
                thread::sleep(FOREGROUND_CHECK);
                continue;
            }
            let wanted =
                [self.terminal.as_fd(), self.alarm.0.as_fd()].map(|fd| (fd, PollFlags::IN));
            let [has_keys, was_woken] = ready(wanted, None);
            if was_woken {
                let _ = (&self.alarm.0).read(&mut keys);
            }
            if !has_keys || !self.hold(&mut lock(&self.state)) {
                continue;
            }
            match (&self.terminal).read(&mut keys) {
                Ok(count @ 1..) => _ = write_all(&self.pty, &keys[..count]),
                Err(error) if is_transient(&error) => {}
                _ => break,
            }
        }
        if !self.is_closed() {
            self.send_end_of_input();
        }
    }

    /// Passes on whole lines that were typed early. Raw mode would garble a Ctrl-D among them.
    pub(super) fn pass_early_lines(&self) {
        let is_canonical = termios::tcgetattr(&self.terminal)
            .is_ok_and(|modes| modes.local_modes.contains(LocalModes::ICANON));
        let mut line = [0; 4096];
        let mut room = line.len();
        while is_canonical && self.is_foreground() && is_readable(&self.terminal, Duration::ZERO) {
            match (&self.terminal).read(&mut line[..room]) {
                Ok(0) if room > 0 => return self.send_end_of_input(),
                Ok(count @ 1..) if write_all(&self.pty, &line[..count]).is_ok() => room -= count,
                _ => return,
            }
        }
    }

    fn send_end_of_input(&self) {
        if let Ok(modes) = termios::tcgetattr(&self.pty) {
            let _ = write_all(&self.pty, &[modes.special_codes[SpecialCodeIndex::VEOF]]);
        }
    }
}

fn has_modes(terminal: &File, modes: &Termios) -> bool {
    let flags = |modes: &Termios| (modes.input_modes, modes.output_modes, modes.local_modes);
    termios::tcgetattr(terminal).is_ok_and(|current| flags(&current) == flags(modes))
}
