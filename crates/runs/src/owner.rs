use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

/// The process whose death interrupts a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Owner {
    pid: u32,
    /// Tells it from a later process with the same id.
    started: Option<String>,
    /// The boot and the namespace in which the id has a meaning.
    place: Option<String>,
}

impl Owner {
    pub(crate) fn new(pid: u32) -> Self {
        Self { pid, started: start_of(pid), place: place() }
    }

    /// Whether it still runs, if that can be seen from this process.
    pub fn is_alive_here(&self) -> Option<bool> {
        (self.place.is_some() && self.place == place()).then(|| self.is_alive())
    }

    pub(crate) fn is_alive(&self) -> bool {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        pid.is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
            && start_of(self.pid) == self.started
    }
}

fn place() -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid").ok()?.display()))
}

/// The boot and the tick at which a living process started, where the system tells.
fn start_of(pid: u32) -> Option<String> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    Some(format!("{} {}", boot.trim(), fields.nth(18)?))
}
