//! Kills an agent together with what it started.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;

use leftoff_process::{Process, ids_are_ours};
use rustix::process::{self, Pid, Signal};

/// A file's device and inode.
pub(super) type FileId = (u64, u64);

pub(super) fn file_id(metadata: &fs::Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

/// Kills the agent and a group that it leads. Where there is a `/proc`, also its descendants and
/// the orphans that still write to one of its `outputs`.
pub(super) fn kill_all(agent: Option<Pid>, outputs: &[FileId]) {
    let mut family = HashSet::new();
    let mut newcomers = Vec::from_iter(agent);
    // Each is stopped first, so that none can fork or be orphaned while the rest are found.
    loop {
        for pid in newcomers {
            let _ = process::kill_process(pid, Signal::STOP);
            family.insert(pid);
        }
        let has_parent_here = |it: Process| {
            it.status().and_then(|it| pid_of(it.parent?)).is_some_and(|pid| family.contains(&pid))
        };
        newcomers = processes()
            .filter(|&it| has_parent_here(it) || writes_to(it, outputs))
            .filter_map(pid_of)
            .filter(|pid| !family.contains(pid))
            .collect();
        if newcomers.is_empty() {
            break;
        }
    }
    if let Some(agent) = agent {
        let _ = process::kill_process_group(agent, Signal::KILL);
    }
    family.into_iter().for_each(|pid| _ = process::kill_process(pid, Signal::KILL));
}

fn processes() -> impl Iterator<Item = Process> {
    ids_are_ours().then(Process::all).into_iter().flatten()
}

fn pid_of(process: Process) -> Option<Pid> {
    Pid::from_raw(process.0.try_into().ok()?)
}

fn writes_to(process: Process, outputs: &[FileId]) -> bool {
    let mut files = [1, 2].into_iter().filter_map(|number| process.descriptor(number));
    files.any(|file| outputs.contains(&file_id(&file)))
}
