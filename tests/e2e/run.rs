//! `leftoff run` and `leftoff watch`.

use std::process::Child;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::json;

use crate::world::{Machine, World, assert_same, eventually};

/// Starts a script in a process group of its own.
fn start(machine: &Machine, script: &str) -> Child {
    std::os::unix::process::CommandExt::process_group(&mut machine.command(script), 0)
        .spawn()
        .unwrap()
}

fn stop(mut child: Child, signal: Signal) -> Option<i32> {
    kill_process(Pid::from_child(&child), signal).unwrap();
    child.wait().unwrap().code()
}

fn snapshots(machine: &Machine) -> usize {
    machine.json("leftoff list --json").as_array().unwrap().len()
}

/// Waits until the store's last snapshot has this text in its patch.
pub(crate) fn wait_for_stored(machine: &Machine, text: &str) {
    eventually(|| {
        machine
            .feed(
                &format!(
                    "leftoff download --to ../seen && grep -rq '{text}' ../seen/handoff/*.patch"
                ),
                b"",
            )
            .code
            == 0
    });
}

#[test]
fn the_agent_cannot_tell_that_it_is_wrapped() {
    let world = World::new();
    let source = world.clone("source");
    let ran = source.feed(r"leftoff run --json -- sh -c 'cat; printf e >&2; exit 42' | od -An -tx1; exit ${PIPESTATUS[0]}", b"\0\xff\r\n");
    assert_eq!((ran.code, ran.stdout.trim(), ran.stderr.as_str()), (42, "00 ff 0d 0a", "e"));
    let seen = source.without("LEFTOFF_TASK").sh("cd src; leftoff run --task t --run r -- sh -c 'echo $LEFTOFF_TASK $LEFTOFF_RUN $OZ_SNAPSHOT_DECLARATIONS_FILE $PWD'");
    assert_eq!(
        seen,
        format!("t r {}/declarations.jsonl {}/src", source.root.display(), source.ws.display())
    );
    source
        .exits(125, "leftoff run --result-file ../result -- /no/such/agent")
        .says("/no/such/agent");
    assert_eq!(source.json("cat ../result")["exit_code"], 125);
}

#[test]
fn no_failure_of_leftoffs_touches_the_run() {
    let world = World::new();
    let source = world.clone("source");
    for (set_up, cause) in [
        ("export LEFTOFF_STORE=$PWD/a.txt/store", "not handed off"),
        ("export LEFTOFF_STORE=nonsense://x", "nonsense"),
        ("cd ~", "too broad"),
        ("mkdir -p ~/.config/leftoff; echo = > ~/.config/leftoff/config.toml", "config.toml"),
    ] {
        let ran = source.exits(
            7,
            &format!("{set_up}; leftoff run --result-file ~/result -- sh -c 'echo out; exit 7'"),
        );
        assert_eq!(ran.says("WARN").says(cause).stdout, "out\n");
        assert_eq!(source.json("cat ~/result; rm ~/result")["handoff"]["status"], "failed");
    }
}

#[test]
fn every_ending_closes_the_record_and_hands_off() {
    for (signal, ending, code, status) in [
        (None, "exit 0", 0, "completed"),
        (None, "exit 3", 3, "failed"),
        (Some(Signal::INT), "exec sleep 600", 130, "cancelled"),
        (Some(Signal::HUP), "exec sleep 600", 129, "cancelled"),
        (Some(Signal::TERM), "while sleep 0.05; do :; done", 0, "cancelled"),
    ] {
        let world = World::new();
        let (source, target) = world.pair();
        let agent = format!(
            "trap \"echo last >> a.txt; exit 0\" TERM; echo 1 >> a.txt; touch ../ready; {ending}"
        );
        let mut run = start(
            &source,
            &format!(
                "exec env --default-signal leftoff run --run r --result-file ../result -- sh -c '{agent}'"
            ),
        );
        eventually(|| source.has("../ready"));
        signal.into_iter().for_each(|signal| kill_process(Pid::from_child(&run), signal).unwrap());
        assert_eq!(run.wait().unwrap().code(), Some(code));

        let result = source.json("cat ../result");
        assert_eq!([&result["status"], &result["handoff"]["status"]], [status, "complete"]);
        target.sh("leftoff restore");
        assert_same(&source.state(), &target.state());
        let record = target.json("leftoff show r --json");
        assert_eq!(
            [&record["status"], &record["changed_files"]],
            [&json!(status), &json!(["a.txt"])]
        );
    }
}

#[test]
fn a_sigterm_checkpoints_at_once_and_the_grace_period_ends_the_agent() {
    let world = World::new();
    let source = world.clone("source");
    let deaf = |grace| {
        format!(
            r#"exec leftoff run --grace {grace} -- sh -c 'trap "" TERM; echo {grace} >> a.txt; touch ../{grace}; sleep 600'"#
        )
    };
    let mut patient = start(&source, &deaf("1h"));
    eventually(|| source.has("../1h"));
    kill_process(Pid::from_child(&patient), Signal::TERM).unwrap();
    wait_for_stored(&source, "+1h");
    assert!(patient.try_wait().unwrap().is_none());
    kill_process_group(Pid::from_child(&patient), Signal::KILL).unwrap();
    patient.wait().unwrap();

    let hurried = start(&source, &deaf("3s"));
    eventually(|| source.has("../3s"));
    assert_eq!(stop(hurried, Signal::TERM), Some(137));
    wait_for_stored(&source, "+3s");
}

#[test]
fn the_three_gates_keep_a_local_record_and_nothing_else() {
    let world = World::new();
    let source = world.clone("source");
    for (machine, flag) in [
        (source.with("LEFTOFF_HANDOFF", "off"), ""),
        (source.without("LEFTOFF_TASK").without("OZ_SNAPSHOT_DECLARATIONS_FILE"), ""),
        (source.clone(), "--no-snapshot"),
    ] {
        machine.sh(&format!("leftoff run {flag} --result-file ../result -- sh -c 'echo 1 >> a.txt; leftoff declare x.log'"));
        assert_eq!(source.json("cat ../result")["handoff"]["status"], "skipped");
        assert!(!world.store().exists() && source.declarations().is_empty());
    }
    assert_eq!(source.json("leftoff log --json").as_array().unwrap().len(), 3);
    source.snapshot("");
    assert_eq!(world.clone("target").json("leftoff log --json"), json!([]));
}

#[test]
fn a_later_execution_gets_attachments_or_a_restore() {
    let world = World::new();
    let (source, target) = world.pair();
    let attached = "leftoff run --no-snapshot -- sh -c 'test -z \"$LEFTOFF_ATTACHMENTS\" || ls $LEFTOFF_ATTACHMENTS/handoff/*.patch'";
    assert_eq!(source.with("LEFTOFF_ATTACHMENTS", "/stale").sh(attached), "");
    source.sh("leftoff run --restore -- sh -c 'echo 1 >> a.txt'");
    assert_eq!(source.sh(attached), "");
    assert!(target.sh(attached).starts_with(target.home.to_str().unwrap()));
    assert_eq!(target.with("LEFTOFF_HANDOFF", "off").sh(attached), "");

    let resumed = "leftoff run --restore --run again -- tail -n1 a.txt";
    target.exits(125, &format!("echo own >> a.txt; {resumed}")).says("a.txt has local changes");
    assert_eq!(
        target.with("LEFTOFF_STORE", target.ws.join("a.txt/store")).exits(125, resumed).stdout,
        ""
    );
    assert_eq!(target.sh(&format!("git checkout -q .; {resumed}")), "1");
    assert_eq!(target.json("leftoff show again --json")["changed_files"], json!([]));
    // What it holds is not restored over later work, unless it has been cloned anew.
    assert_eq!(target.sh(&format!("echo 2 >> a.txt; git commit -qam 2; {resumed}")), "2");
    assert_eq!(
        target.sh(&format!("find . -mindepth 1 -delete; git clone -q $ORIGIN .; {resumed}")),
        "2"
    );
}

#[test]
fn a_killed_run_shows_as_interrupted_with_its_last_checkpoint() {
    let world = World::new();
    let (source, target) = world.pair();
    let mut run = start(
        &source,
        "exec leftoff run --run r --checkpoint-interval 100ms -- sh -c 'echo printed; echo saved >> a.txt; sleep 600'",
    );
    wait_for_stored(&source, "+saved");
    eventually(|| target.json("leftoff show r --json")["changed_files"] == json!(["a.txt"]));
    assert_eq!(target.json("leftoff show r --json")["status"], "running");
    let stored = snapshots(&source);
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(snapshots(&source), stored);

    kill_process_group(Pid::from_child(&run), Signal::KILL).unwrap();
    run.wait().unwrap();
    for machine in [&source, &target] {
        let record = machine.json("leftoff show r --json");
        assert_eq!(
            [&record["status"], &record["changed_files"]],
            [&json!("interrupted"), &json!(["a.txt"])]
        );
        machine.exits(0, "leftoff show r --terminal").says("printed");
    }
}

#[test]
fn checkpoints_of_a_large_file_store_only_what_is_new() {
    let world = World::new();
    let source = world.clone("source");
    source.sh(r#"head -c 12000000 /dev/urandom > big; leftoff begin r
        for n in 1 2 3 4; do echo $n | dd of=big bs=1 seek=7000000 conv=notrunc status=none; leftoff snapshot; leftoff diff r; done; leftoff end r"#);
    for folder in ["$LEFTOFF_STORE", "~/.local"] {
        assert!(
            source.sh(&format!("du -sm {folder} | cut -f1")).parse::<u64>().unwrap() < 30,
            "{folder}"
        );
    }
}

#[test]
fn watch_checkpoints_until_it_is_stopped() {
    let world = World::new();
    let (source, target) = world.pair();
    let watch = start(&source, "exec leftoff watch --checkpoint-interval 100ms");
    source.sh("echo first >> a.txt");
    wait_for_stored(&source, "+first");
    source.sh("echo last >> a.txt");
    assert_eq!(stop(watch, Signal::TERM), Some(0));
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
}

#[test]
fn it_reads_ozs_stream_as_it_passes() {
    let world = World::new();
    let (source, target) = world.pair();
    let path = source.ws.join("x.log").display().to_string();
    let line = json!({"type": "tool_result", "tool": "edit_files", "diff": format!("--- {path}\n+++ {path}\n@@ -0,0 +1 @@\n+1\n")}).to_string();
    assert_eq!(
        source
            .feed("leftoff run --harness oz -- sh -c 'echo 1 > x.log; cat'", line.as_bytes())
            .stdout,
        line
    );
    assert_eq!(target.sh("leftoff restore >&2; cat x.log"), "1");
}
