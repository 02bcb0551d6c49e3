//! Finding the harness among the processes above a hook, so that a turn shows as interrupted if
//! that dies. A wrong guess too near loses the turn's record; one too far only closes it later.

use std::iter::successors;
use std::time::Duration;

use leftoff_process::{Process, Status, ids_are_ours};

/// No harness is a shell, but one shell may well run several hooks and then exit.
const SHELLS: [&str; 7] = ["sh", "ash", "bash", "dash", "fish", "ksh", "zsh"];
/// A process that is older was not started just to call this hook.
const SETTLED: Duration = Duration::from_secs(5);
const MOST_ANCESTORS: usize = 64;

/// Nearest first.
fn all() -> impl Iterator<Item = (Process, Status)> {
    let look = |process: Process| Some((process, process.status()?));
    let parent = ids_are_ours().then(std::os::unix::process::parent_id).map(Process);
    successors(parent.and_then(look), move |(_, status)| look(status.parent?)).take(MOST_ANCESTORS)
}

fn is_shell(status: &Status) -> bool {
    SHELLS.contains(&&*status.name)
}

/// The shells above this process, and then the program that started them.
pub(super) fn up_to_harness() -> impl Iterator<Item = Process> {
    let mut goes_on = true;
    all().map_while(move |(it, status)| {
        std::mem::replace(&mut goes_on, is_shell(&status)).then_some(it)
    })
}

/// Nearest first, without the shells.
pub(super) struct Ancestors(Vec<(u32, Status)>);

impl Ancestors {
    pub(super) fn of_this_process() -> Self {
        Self(all().filter(|(_, it)| !is_shell(it)).map(|(id, status)| (id.0, status)).collect())
    }

    pub(super) fn ids(&self) -> Vec<u32> {
        self.0.iter().map(|(id, _)| *id).collect()
    }

    /// The nearest one that outlasts a hook: it was above the session's last hook too, or is old.
    pub(super) fn harness(&self, above_last_hook: &[u32]) -> Option<u32> {
        let lasts = |(id, it): &&(u32, Status)| above_last_hook.contains(id) || it.age >= SETTLED;
        self.0.iter().find(lasts).map(|(id, _)| *id)
    }
}
