//! Kills an agent together with what it started.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::ByteSlice;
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
        newcomers = processes()
            .filter(|pid| !family.contains(pid))
            .filter(|&pid| {
                parent(pid).is_some_and(|it| family.contains(&it)) || writes_to(pid, outputs)
            })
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

/// Nothing, if `/proc` is of another pid namespace, where the numbers mean other processes.
fn processes() -> impl Iterator<Item = Pid> {
    let number = |path: &Path| Pid::from_raw(path.file_name()?.to_str()?.parse().ok()?);
    let is_ours =
        fs::read_link("/proc/self").is_ok_and(|it| number(&it) == Some(process::getpid()));
    let entries = fs::read_dir("/proc").ok().filter(|_| is_ours).into_iter().flatten().flatten();
    entries.filter_map(move |entry| number(&entry.path()))
}

fn parent(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let (_name, fields) = stat.rsplit_once_str(")")?;
    Pid::from_raw(fields.fields().nth(1)?.to_str().ok()?.parse().ok()?)
}

fn writes_to(pid: Pid, outputs: &[FileId]) -> bool {
    let is_output = |fd| {
        fs::metadata(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|it| outputs.contains(&file_id(&it)))
    };
    is_output(1) || is_output(2)
}
