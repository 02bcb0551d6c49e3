//! What is told about a child, from its start to its end.

#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use leftoff_process::{Process, ids_are_ours};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

#[test]
fn a_child_with_an_awkward_name_is_known_until_it_ends() {
    let folder = tempfile::tempdir().unwrap();
    let [program, log] = ["a) Z (b", "log"].map(|name| folder.path().join(name));
    symlink("/bin/sh", &program).unwrap();
    let before = Instant::now();
    let mut child = Command::new(program)
        .args(["-c", "echo; read line"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(File::create(&log).unwrap())
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();

    let (this, process) = (Process(std::process::id()), Process(child.id()));
    assert!(ids_are_ours() && Process::all().any(|seen| seen == process));
    let status = process.status().unwrap();
    assert_eq!((&*status.name, status.parent), ("a) Z (b", Some(this)));
    // A start is rounded down to a tick.
    assert!(status.age <= before.elapsed() + Duration::from_secs(1));
    assert!(process.start_tick().unwrap() >= this.start_tick().unwrap());
    assert_eq!(process.descriptor(2).unwrap().ino(), log.metadata().unwrap().ino());
    assert!(process.files_in_use().contains(&log.canonicalize().unwrap()));

    child.kill().unwrap();
    waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        .unwrap();
    assert_eq!(process.start_tick(), None);
    child.wait().unwrap();
    assert_eq!(process.status(), None);
}
