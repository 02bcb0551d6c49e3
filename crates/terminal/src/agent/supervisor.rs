//! The thread that follows the agent from start to end, and answers signals on its behalf.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use rustix::process::{self, Pid, Signal as Raw};
use tokio::sync::mpsc::UnboundedSender;

use super::descendants::{self, FileId};
use super::keyboard::Keyboard;
use super::pty::Pty;
use super::relay::RelayControl;
use super::signals::{self, Route, Signals};
use super::witness::Witness;
use super::{Event, Exit, Signal, sys};
use crate::Screen;

/// After a kill, a reader that has stopped reading is waited for this long.
const DRAIN_AFTER_KILL: Duration = Duration::from_millis(300);
/// With no SIGCONT this soon after a suspension has returned, it never took place.
const CONTINUE_PATIENCE: Duration = Duration::from_millis(100);

pub(super) enum Message {
    Caught(Raw),
    /// The agent stopped or ended.
    Changed(ExitStatus),
    RelayEnded,
    Kill,
}

/// The supervisor's messages, which include every signal for as long as it exists.
pub(super) struct Inbox {
    messages: Receiver<Message>,
    route: Arc<Route>,
}

impl Inbox {
    pub(super) fn open(signals: &mut Signals) -> (Sender<Message>, Self) {
        let (sender, messages) = mpsc::channel();
        let signal_sender = sender.clone();
        let route = signals.claim(move |signal| _ = signal_sender.send(Message::Caught(signal)));
        (sender, Self { messages, route })
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.route.release();
        for message in self.messages.try_iter() {
            if let Message::Caught(signal) = message {
                self.route.deliver(signal);
            }
        }
    }
}

/// Where we stand in job control.
#[derive(Clone, Copy, PartialEq)]
enum Job {
    Running,
    /// We have had SIGTSTP, and stop if the agent does.
    AskedToStop,
    /// The group's SIGTSTP has stopped the agent, and ours is still on its way. Were we to stop
    /// now, it would arrive after `fg` and stop the job again.
    AwaitingOwnStop,
    /// We have stopped, and have not yet seen the SIGCONT.
    Suspended,
}

pub(super) struct Supervisor {
    pub(super) agent: Pid,
    pub(super) inbox: Inbox,
    pub(super) events: UnboundedSender<Event>,
    pub(super) relays: Vec<RelayControl>,
    pub(super) ptys: Vec<Pty>,
    pub(super) keyboard: Option<Arc<Keyboard>>,
    pub(super) outputs: Vec<FileId>,
    pub(super) screen: Screen,
}

impl Supervisor {
    pub(super) fn run(mut self, witness: Witness) {
        let mut open_relays = self.relays.len();
        let (status, was_killed) = self.follow(witness, &mut open_relays);
        self.drain(open_relays, was_killed);
        self.keyboard.iter().for_each(|keyboard| keyboard.put_back());
        drop(self.inbox);
        let _ = self.events.send(Event::Exited(Exit::from(status)));
    }

    /// Returns how the agent ended, and whether we killed it.
    fn follow(&mut self, mut witness: Witness, open_relays: &mut usize) -> (ExitStatus, bool) {
        let (mut was_killed, mut job) = (false, Job::Running);
        loop {
            let patience = if job == Job::Suspended { CONTINUE_PATIENCE } else { Duration::MAX };
            match self.inbox.messages.recv_timeout(patience) {
                Ok(Message::Caught(Raw::TSTP)) if job == Job::AwaitingOwnStop => {
                    job = self.suspend(&mut witness, job);
                }
                Ok(Message::Caught(signal)) => {
                    job = match signal {
                        Raw::TSTP => Job::AskedToStop,
                        Raw::CONT => Job::Running,
                        _ => job,
                    };
                    self.forward(signal, witness.saw(signal));
                    self.report(signal);
                }
                Ok(Message::Changed(status)) => match status.stopped_signal() {
                    Some(stop) if was_killed || !self.is_job_control(stop, job) => {}
                    Some(_) if job == Job::Running && witness.saw(Raw::TSTP) => {
                        job = Job::AwaitingOwnStop;
                    }
                    Some(_) => job = self.suspend(&mut witness, job),
                    None => {
                        self.keyboard.iter().for_each(|keyboard| keyboard.close());
                        self.relays.clear();
                        return (status, was_killed);
                    }
                },
                Ok(Message::RelayEnded) => *open_relays -= 1,
                Ok(Message::Kill) => {
                    was_killed = true;
                    descendants::kill_all(Some(self.agent), &self.outputs);
                }
                // Unwrapped, the agent would not have been stopped where no shell can continue it.
                Err(_) => {
                    job = Job::Running;
                    self.forward(Raw::CONT, !self.shares_our_group());
                }
            }
        }
    }

    fn drain(&self, mut open_relays: usize, was_killed: bool) {
        let mut killed = was_killed.then(Instant::now);
        while open_relays > 0 {
            let left = |killed: Instant| DRAIN_AFTER_KILL.saturating_sub(killed.elapsed());
            match self.inbox.messages.recv_timeout(killed.map_or(Duration::MAX, left)) {
                Ok(Message::RelayEnded) => open_relays -= 1,
                Ok(Message::Caught(Raw::TSTP)) => {
                    self.keyboard.iter().for_each(|keyboard| keyboard.put_back());
                    signals::suspend();
                }
                Ok(Message::Caught(signal)) => self.report(signal),
                Ok(Message::Kill) => {
                    killed.get_or_insert_with(Instant::now);
                    descendants::kill_all(None, &self.outputs);
                }
                Ok(Message::Changed(_)) => {}
                Err(_) => return,
            }
        }
    }

    fn report(&self, signal: Raw) {
        if let Some(signal) = Signal::from_number(signal.as_raw()) {
            let _ = self.events.send(Event::Signalled(signal));
        }
    }

    /// Sends the signal to whoever would have had it unwrapped, unless they have had it.
    fn forward(&self, signal: Raw, was_for_group: bool) {
        if signal == Raw::CONT {
            self.keyboard.iter().for_each(|keyboard| keyboard.take());
        }
        // A resize in the background brings no SIGWINCH.
        if matches!(signal, Raw::WINCH | Raw::CONT) && self.follow_size() && signal == Raw::WINCH {
            return;
        }
        let _ = match Pid::from_raw(sys::group_of(Some(self.agent)).max(0)) {
            _ if !was_for_group => process::kill_process(self.agent, signal),
            Some(group) if !self.shares_our_group() => process::kill_process_group(group, signal),
            _ => Ok(()),
        };
    }

    fn shares_our_group(&self) -> bool {
        sys::group_of(Some(self.agent)) == sys::group_of(None)
    }

    /// Whether the size had changed. If so, the agent has been told.
    fn follow_size(&self) -> bool {
        let resize = |pty: &&Pty| pty.follow_size(|size| self.screen.resize(size));
        let has_changed = self.ptys.iter().filter(resize).count() > 0;
        // The kernel tells the agent only of a change to its controlling terminal.
        if has_changed && self.keyboard.is_none() {
            let _ = process::kill_process(self.agent, Raw::WINCH);
        }
        has_changed
    }

    /// A bare SIGSTOP away from a terminal is a debugger's or a throttler's, who will continue
    /// the agent alone. SIGTTIN and SIGTTOU have stopped our whole group already.
    fn is_job_control(&self, stop: i32, job: Job) -> bool {
        stop == Raw::TSTP.as_raw()
            || stop == Raw::STOP.as_raw() && (job == Job::AskedToStop || self.keyboard.is_some())
    }

    /// Stops with the agent, so that the shell sees the job stop.
    fn suspend(&mut self, witness: &mut Witness, job: Job) -> Job {
        self.relays.iter_mut().for_each(RelayControl::flush);
        if let Some(keyboard) = &self.keyboard {
            keyboard.put_back();
            // Ctrl-Z went to the pty alone, but a script that runs us is part of the job.
            if job == Job::Running {
                signals::suspend_rest_of_group();
                witness.saw(Raw::TSTP);
            }
        }
        signals::suspend();
        Job::Suspended
    }
}
