//! Mount points, pid namespaces, and harnesses that strip their hooks' environment.

use std::io::Write;

use serde_json::json;

use crate::hooks::{event, prompt, runs};
use crate::run::wait_for_stored;
use crate::world::{Machine, World, eventually, skip};

const OWN_PIDS: &str = "unshare --pid --fork --mount-proc";

fn has_namespaces(machine: &Machine) -> bool {
    let has = machine.feed(&format!("{OWN_PIDS} true"), b"").code == 0;
    if !has {
        skip("this user cannot make namespaces");
    }
    has
}

/// A hook as Gemini CLI starts it on GitHub.
fn stripped(hook: String) -> String {
    hook.replace("leftoff hook", r#"env -i PATH="$PATH" HOME="$HOME" leftoff hook"#)
}

fn stripped_turn() -> String {
    let stop = stripped(event("Stop", json!({})));
    format!("{}; echo work >> a.txt; {stop}; :", stripped(prompt("Turn")))
}

#[test]
fn a_hook_without_its_environment_finds_its_task_store_and_state() {
    let world = World::new();
    let (source, target) = world.pair();
    let source = source.with("XDG_STATE_HOME", source.root.join("state"));
    source.sh(&stripped_turn());
    assert_eq!(runs(&source), ["Turn completed 1"]);
    wait_for_stored(&target, "work");
    assert!(!source.home.join(".local/state").exists());
}

#[test]
fn a_hook_without_its_environment_joins_its_run() {
    let world = World::new();
    let (source, target) = world.pair();
    let source = source.without("LEFTOFF_TASK").without("LEFTOFF_STORE");
    let seen = "until leftoff download --to ~/seen && grep -q work ~/seen/handoff/*.patch; do sleep 0.05; done 2>&-";
    source.with("AGENT", format!("{}; {seen}", stripped_turn())).sh(&format!(
        r#"timeout 120 leftoff run --task task --store {} --checkpoint-interval 0s --title Run -- bash -c "$AGENT""#,
        world.store().display()
    ));
    assert_eq!(runs(&target), ["Run completed 1"]);
}

#[test]
fn a_hook_takes_back_no_credential_and_says_what_that_costs() {
    let world = World::new();
    let source = world.clone("source");
    let source = source.with("LEFTOFF_STORE", "presigned+http://me:x8Kq2vLp9Zr4@127.0.0.1:1/");
    source.sh(&stripped_turn());
    let log = source.sh("cat ~/.local/state/leftoff/hooks.log");
    assert!(log.contains("keeps LEFTOFF_STORE from its hooks") && !log.contains("x8Kq"), "{log}");
    assert_eq!(runs(&source.without("LEFTOFF_TASK")), ["Turn completed 1"]);
    assert!(!source.home.join(".local/share/leftoff").exists());
}

#[test]
fn a_turn_in_another_pid_namespace_runs_until_its_harness_dies() {
    let world = World::new();
    let machine = world.clone("machine").without("LEFTOFF_TASK");
    if !has_namespaces(&machine) {
        return;
    }
    let start = event("SessionStart", json!({}));
    let hooks = format!("{start}; {}; touch ~/begun; read -r _", prompt("Turn"));
    let machine = machine.with("HOOKS", hooks);
    let from_a_container = || {
        let log = machine.json(&format!("{OWN_PIDS} leftoff log --json"));
        log[0]["status"].as_str().unwrap().to_owned()
    };
    for place in ["", OWN_PIDS] {
        // `timeout` stands for the harness, which is no shell.
        let harness = format!(r#"{place} timeout 600 bash -c "$HOOKS""#);
        let mut harness = machine.command(&harness).spawn().unwrap();
        eventually(|| std::fs::remove_file(machine.home.join("begun")).is_ok());
        assert_eq!(from_a_container(), "running");
        assert_eq!(runs(&machine)[0], "Turn running null");
        harness.stdin.take().unwrap().write_all(b"\n").unwrap();
        harness.wait().unwrap();
        eventually(|| from_a_container() == "interrupted");
        machine.sh("rm -r ~/.local/state/leftoff/sessions");
    }
}
