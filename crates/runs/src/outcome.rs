//! What became of a run's agent, beyond its status.

use leftoff_core::Cancel;

use crate::{Result, RunId, Runs, Status, Summary};

impl Runs {
    /// Ends a run as failed, because its agent could not be started.
    pub fn end_unstarted(&self, id: &RunId, cause: String, cancel: &Cancel) -> Result<()> {
        let noted = self.lock(id, cancel).and_then(|_lock| {
            let mut saved = self.read(id, |file| file.all())?;
            saved.record.start_error = Some(cause);
            Ok(saved.write(&self.open_file(id), false)?)
        });
        self.end(id, Status::Failed, None, cancel).and(noted)
    }
}

impl Summary {
    /// The signal that the exit code stands for, as a shell reports it. A record does not say on
    /// which system it was made, so this names both where Linux and macOS differ.
    pub fn signal(&self) -> Option<&'static str> {
        Some(match self.exit_code?.checked_sub(128)? {
            1 => "SIGHUP",
            2 => "SIGINT",
            3 => "SIGQUIT",
            4 => "SIGILL",
            5 => "SIGTRAP",
            6 => "SIGABRT",
            7 => "SIGBUS (SIGEMT on macOS)",
            8 => "SIGFPE",
            9 => "SIGKILL",
            10 => "SIGUSR1 (SIGBUS on macOS)",
            11 => "SIGSEGV",
            12 => "SIGUSR2 (SIGSYS on macOS)",
            13 => "SIGPIPE",
            14 => "SIGALRM",
            15 => "SIGTERM",
            24 => "SIGXCPU",
            25 => "SIGXFSZ",
            26 => "SIGVTALRM",
            27 => "SIGPROF",
            30 => "SIGPWR (SIGUSR1 on macOS)",
            31 => "SIGSYS (SIGUSR2 on macOS)",
            _ => return None,
        })
    }
}
