use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use leftoff_process::{Process, boot, namespace};
use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

/// In an open run's folder. It is locked for as long as an owner that holds no lock itself lives.
const VIGIL: &str = "vigil";
/// Beside it. It is emptied again and again while the owner lives.
pub(crate) const ALIVE: &str = "alive";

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
        (self.place.is_some() && self.place == place()).then(|| self.is_running())
    }

    /// `open` is its run's folder. From another pid namespace, only the lock there tells.
    pub(crate) fn is_alive(&self, open: &Path) -> bool {
        if self.place.is_none() || self.place == place() {
            return self.is_running();
        }
        let vigil = File::open(open.join(VIGIL));
        vigil.is_ok_and(|file| matches!(file.try_lock_shared(), Err(fs::TryLockError::WouldBlock)))
    }

    /// Leaves a shell behind that holds a lock in `open` until this process has ended, or its run.
    pub(crate) fn keep_vigil(&self, open: &Path) -> io::Result<()> {
        if self.place.is_none() {
            return Ok(());
        }
        // An earlier owner's shell may still hold the old file.
        let _ = fs::remove_file(open.join(VIGIL));
        let vigil = File::create(open.join(VIGIL))?;
        vigil.lock()?;
        let script = format!(
            "while [ -e /proc/{} ] && [ -e {VIGIL} ] && : >{ALIVE} && sleep 1; do :; done &",
            self.pid
        );
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &script]).current_dir(open).process_group(0);
        let mut shell = shell.stdin(Stdio::null()).stdout(vigil).stderr(Stdio::null()).spawn()?;
        // An agent is waiting.
        std::thread::Builder::new().spawn(move || shell.wait()).map(drop)
    }

    fn is_running(&self) -> bool {
        let pid = i32::try_from(self.pid).ok().and_then(Pid::from_raw);
        pid.is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
            && start_of(self.pid) == self.started
    }
}

fn place() -> Option<String> {
    Some(format!("{} {}", boot()?, namespace()?))
}

/// The boot and the tick at which a living process started, where the system tells.
fn start_of(pid: u32) -> Option<String> {
    Some(format!("{} {}", boot().unwrap_or_default(), Process(pid).start_tick()?))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_stored_owner_keeps_its_spelling() {
        let script = r#"boot=$(cat /proc/sys/kernel/random/boot_id)
            printf '{"pid":%s,"started":"%s %s","place":"%s %s"}' $PPID \
                $boot $(cut -d' ' -f22 /proc/$PPID/stat) $boot $(readlink /proc/$PPID/ns/pid)"#;
        let stored = std::process::Command::new("sh").args(["-c", script]).output().unwrap().stdout;
        assert_eq!(serde_json::to_vec(&Owner::new(std::process::id())).unwrap(), stored);
        assert_eq!(serde_json::from_slice::<Owner>(&stored).unwrap().is_alive_here(), Some(true));
    }
}
