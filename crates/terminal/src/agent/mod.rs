//! The wrapped process.

mod descendants;
mod init;
mod keyboard;
mod process;
mod pty;
mod ready;
mod relay;
mod signals;
mod supervisor;
mod sys;
mod wiring;
mod witness;

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use crate::{Masker, Screen};
pub use init::serve_as_init;
use keyboard::Keyboard;
use process::Process;
pub use signals::{Signal, Signals};
use supervisor::{Inbox, Message, Supervisor};
use wiring::Wiring;
use witness::Witness;

type Observer = Box<dyn FnMut(&[u8]) + Send>;

/// The wait status that stands in when the real one is lost: exit code 125.
const STATUS_LOST: i32 = 125 << 8;

/// How an agent's output is recorded.
pub struct Options {
    masker: Masker,
    observer: Option<Observer>,
}

impl Options {
    /// Masks every snapshot with `masker`.
    pub fn new(masker: Masker) -> Self {
        Self { masker, observer: None }
    }

    /// Shows stdout's bytes to `observer` as they pass, unmasked and cut anywhere.
    ///
    /// They include stderr's where both go to the same place, and a terminal's lines end in CRLF.
    /// It runs on the thread that passes output on, so it must be quick. It is dropped before
    /// [`Event::Exited`], unless a killed agent's reader has stopped reading.
    #[must_use]
    pub fn observe_stdout(self, observer: impl FnMut(&[u8]) + Send + 'static) -> Self {
        Self { observer: Some(Box::new(observer)), ..self }
    }
}

/// Why an agent did not start.
#[derive(Debug, thiserror::Error)]
pub enum SpawnError {
    /// The program is missing, or cannot be run.
    #[error("cannot start {program:?}: {cause}")]
    Start {
        /// The program as it was named.
        program: OsString,
        /// What the system said.
        cause: io::Error,
    },
    /// The system has no descriptor, thread or process to spare.
    #[error("cannot prepare to run the agent: {0}")]
    Setup(#[from] io::Error),
}

/// What happens to an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// This process was asked to end, and the agent has had the same signal.
    ///
    /// At a terminal Ctrl-C is the agent's own key, and shows only in [`Exit::signal`].
    Signalled(Signal),
    /// The agent has ended, its output is passed on, and the terminal is put back.
    Exited(Exit),
}

/// How an agent ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// As a shell reports it: the exit code, or 128 plus the number of the fatal signal.
    pub code: u8,
    /// The request to end of which it died, if it did.
    pub signal: Option<Signal>,
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        Self { code: code as u8, signal: status.signal().and_then(Signal::from_number) }
    }
}

/// A running command on this process's stdin, stdout and stderr. There is one at a time.
///
/// A terminal that it has is raw until [`Event::Exited`], so a line that this process prints there
/// must end in CRLF. Dropping it, as a panic does, puts the terminal back and leaves the command
/// running.
pub struct Agent {
    screen: Screen,
    supervisor: mpsc::Sender<Message>,
    events: UnboundedReceiver<Event>,
    exit: Option<Exit>,
    keyboard: Option<Arc<Keyboard>>,
}

impl Agent {
    /// Starts the command, whose three streams must be left unset. It needs no runtime.
    ///
    /// Until the agent has ended, signals go to it and to [`next_event`](Self::next_event), not
    /// to [`Signals::next`]. So do earlier ones that nobody has taken.
    pub fn spawn(
        mut command: Command,
        signals: &mut Signals,
        options: Options,
    ) -> Result<Self, SpawnError> {
        // Forked first, so that it never holds one of the agent's pipes open.
        let witness = Witness::start()?;
        let Wiring { screen, relays, ptys, keyboard, controlling, outputs } =
            Wiring::connect(&mut command, options)?;
        let (sender, inbox) = Inbox::open(signals);
        let (event_sender, events) = unbounded_channel();
        let agent = Self { screen, supervisor: sender.clone(), events, exit: None, keyboard };

        let program = command.get_program().to_owned();
        let process = Process::start(command, controlling)
            .map_err(|cause| SpawnError::Start { program, cause })?;
        // Only now, so that what was typed ahead is not lost to a command that does not start.
        if let Some(keyboard) = &agent.keyboard {
            keyboard.pass_early_lines();
            keyboard.take();
            keyboard.listen()?;
        }
        let relays = relays.into_iter().map(|relay| {
            let sender = sender.clone();
            relay.start(move || _ = sender.send(Message::RelayEnded))
        });
        let relays = relays.collect::<io::Result<_>>()?;

        let supervisor = Supervisor {
            agent: process.pid,
            inbox,
            events: event_sender,
            relays,
            ptys,
            keyboard: agent.keyboard.clone(),
            outputs,
            screen: agent.screen(),
        };
        thread::Builder::new().name("supervisor".into()).spawn(|| supervisor.run(witness))?;
        thread::Builder::new().name("waiter".into()).spawn(move || wait(process, &sender))?;
        Ok(agent)
    }

    /// A handle for taking snapshots, at any time and from any thread.
    pub fn screen(&self) -> Screen {
        self.screen.clone()
    }

    /// Waits for the next event. Cancel-safe. [`Event::Exited`] is the last, and is repeated.
    pub async fn next_event(&mut self) -> Event {
        let event = match self.exit {
            Some(exit) => Some(Event::Exited(exit)),
            None => self.events.recv().await,
        };
        let event = event.unwrap_or(Event::Exited(ExitStatus::from_raw(STATUS_LOST).into()));
        if let Event::Exited(exit) = event {
            self.exit = Some(exit);
        }
        event
    }

    /// Kills the agent and its descendants. [`Event::Exited`] follows soon, even if nobody reads
    /// the output. After that event it does nothing.
    pub fn kill(&self) {
        let _ = self.supervisor.send(Message::Kill);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(keyboard) = &self.keyboard {
            keyboard.close();
            keyboard.put_back();
        }
    }
}

fn wait(mut process: Process, supervisor: &mpsc::Sender<Message>) {
    loop {
        let status = process.wait().unwrap_or_else(|error| {
            tracing::warn!("cannot learn how the agent ended: {error}");
            ExitStatus::from_raw(STATUS_LOST)
        });
        if supervisor.send(Message::Changed(status)).is_err() || status.stopped_signal().is_none() {
            return;
        }
    }
}
