//! Finding the harness among the processes above a hook, so that a turn shows as interrupted if
//! that dies. A wrong guess too near loses the turn's record; one too far only closes it later.

use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// No harness is a shell, but one shell may well run several hooks and then exit.
const SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "fish", "ksh", "zsh"];
/// A process that is older was not started just to call this hook.
const SETTLED_SECONDS: u64 = 5;
const MOST_ANCESTORS: usize = 64;

/// Nearest first, without the shells.
pub(super) struct Ancestors(Vec<Ancestor>);

struct Ancestor {
    id: u32,
    seconds: u64,
}

impl Ancestors {
    pub(super) fn of_this_process() -> Self {
        let mut found = Vec::new();
        let Ok(mut system) = System::new() else { return Self(found) };
        let mut next = Some(Pid::from_u32(std::os::unix::process::parent_id()));
        for _ in 0..MOST_ANCESTORS {
            let Some(id) = next else { break };
            let basics = ProcessRefreshKind::nothing().without_tasks();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(&[id]), false, basics);
            let Some(process) = system.process(id) else { break };
            if !SHELLS.iter().any(|shell| process.name() == *shell) {
                found.push(Ancestor { id: id.as_u32(), seconds: process.run_time() });
            }
            next = process.parent();
        }
        Self(found)
    }

    pub(super) fn ids(&self) -> Vec<u32> {
        self.0.iter().map(|ancestor| ancestor.id).collect()
    }

    /// The nearest one that outlasts a hook: it was above the session's last hook too, or is old.
    pub(super) fn harness(&self, above_last_hook: &[u32]) -> Option<u32> {
        let lasts = |ancestor: &&Ancestor| {
            above_last_hook.contains(&ancestor.id) || ancestor.seconds >= SETTLED_SECONDS
        };
        self.0.iter().find(lasts).map(|ancestor| ancestor.id)
    }
}
