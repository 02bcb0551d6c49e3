//! Catches signals for the life of a run, with or without an agent to pass them to.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::{fmt, thread};

use rustix::process::Signal as Raw;
use signal_hook_registry::SigId;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::sys::{self, Disposition};
use crate::lock;

/// Every signal that is passed on to an agent.
pub(super) const FORWARDED: [Raw; 10] = [
    Raw::HUP,
    Raw::INT,
    Raw::QUIT,
    Raw::TERM,
    Raw::USR1,
    Raw::USR2,
    Raw::ALARM,
    Raw::WINCH,
    Raw::TSTP,
    Raw::CONT,
];

/// A signal that asks a program to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// SIGHUP.
    Hangup,
    /// SIGINT.
    Interrupt,
    /// SIGQUIT.
    Quit,
    /// SIGTERM.
    Terminate,
}

impl Signal {
    /// The code that a shell reports for a program that this signal ended.
    pub fn exit_code(self) -> u8 {
        128 + self.raw().as_raw() as u8
    }

    pub(super) fn from_number(number: i32) -> Option<Self> {
        let all = [Self::Hangup, Self::Interrupt, Self::Quit, Self::Terminate];
        all.into_iter().find(|signal| signal.raw().as_raw() == number)
    }

    pub(super) fn raw(self) -> Raw {
        match self {
            Self::Hangup => Raw::HUP,
            Self::Interrupt => Raw::INT,
            Self::Quit => Raw::QUIT,
            Self::Terminate => Raw::TERM,
        }
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Hangup => "SIGHUP",
            Self::Interrupt => "SIGINT",
            Self::Quit => "SIGQUIT",
            Self::Terminate => "SIGTERM",
        })
    }
}

/// The process's signal listener. Create one, first of all, and keep it until the process ends:
/// as with tokio's, dropping it does not bring the signals' default actions back.
///
/// A signal that was ignored on entry, as under `nohup`, is left ignored.
pub struct Signals {
    unclaimed: UnboundedReceiver<Signal>,
    route: Arc<Route>,
    handlers: Vec<SigId>,
}

/// Where a caught signal goes.
pub(super) struct Route {
    claimant: Mutex<Option<Claimant>>,
    unclaimed: UnboundedSender<Signal>,
}

type Claimant = Box<dyn Fn(Raw) + Send>;

impl Signals {
    /// Starts to catch signals. It needs no runtime.
    pub fn catch() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&writer, true)?;
        let writer = Arc::new(OwnedFd::from(writer));
        let (sender, unclaimed) = unbounded_channel();
        let route = Arc::new(Route { claimant: Mutex::default(), unclaimed: sender });
        let mut signals = Self { unclaimed, route: route.clone(), handlers: Vec::new() };

        thread::Builder::new().name("signals".into()).spawn(move || {
            let numbers = io::BufReader::new(reader).bytes().map_while(Result::ok);
            let caught = numbers.filter_map(|number| Raw::from_named_raw(number.into()));
            caught.for_each(|signal| route.deliver(signal));
        })?;
        for signal in FORWARDED.into_iter().filter(|&it| !Disposition::of(it).is_ignored()) {
            signals.handlers.push(sys::catch(signal, writer.clone())?);
        }
        // While this is ignored, the kernel throws every child's exit status away.
        if Disposition::of(Raw::CHILD).is_ignored() {
            Disposition::default().set(Raw::CHILD);
        }
        Ok(signals)
    }

    /// The next request to end that arrived while no agent was running. Cancel-safe.
    pub async fn next(&mut self) -> Signal {
        self.unclaimed.recv().await.expect("the route holds a sender")
    }

    /// Sends every signal to `claimant`, those that nobody has taken first, until it is released.
    pub(super) fn claim(&mut self, claimant: impl Fn(Raw) + Send + 'static) -> Arc<Route> {
        let route = self.route.clone();
        let mut place = lock(&route.claimant);
        while let Ok(signal) = self.unclaimed.try_recv() {
            claimant(signal.raw());
        }
        *place = Some(Box::new(claimant));
        self.route.clone()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.handlers.drain(..).for_each(|handler| _ = signal_hook_registry::unregister(handler));
    }
}

impl Route {
    pub(super) fn release(&self) {
        *lock(&self.claimant) = None;
    }

    pub(super) fn deliver(&self, signal: Raw) {
        match (&*lock(&self.claimant), Signal::from_number(signal.as_raw())) {
            (Some(claimant), _) => claimant(signal),
            (None, Some(request)) => _ = self.unclaimed.send(request),
            (None, None) if signal == Raw::TSTP => suspend(),
            (None, None) => {}
        }
    }
}

/// Stops this process as Ctrl-Z would. It returns on being continued, or at once where no shell
/// could continue it.
pub(super) fn suspend() {
    while_suspension_is(&Disposition::default(), || sys::raise(Raw::TSTP));
}

/// Stops the other members of this process group.
pub(super) fn suspend_rest_of_group() {
    let stop = || _ = rustix::process::kill_current_process_group(Raw::TSTP);
    while_suspension_is(&Disposition::ignored(), stop);
}

fn while_suspension_is(disposition: &Disposition, act: impl FnOnce()) {
    let before = Disposition::of(Raw::TSTP);
    disposition.set(Raw::TSTP);
    act();
    before.set(Raw::TSTP);
}
