//! Mount points, pid namespaces, and harnesses that strip their hooks' environment.

use std::io::Write;

use serde_json::json;

use crate::hooks::{event, prompt, runs};
use crate::run::wait_for_stored;
use crate::world::{Machine, Ran, World, eventually, skip};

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
    let key = source.sh("leftoff key new");
    source.with("LEFTOFF_KEY", &key).sh(&stripped_turn());
    let log = source.sh("cat ~/.local/state/leftoff/hooks.log");
    assert!(log.contains("keeps LEFTOFF_KEY from its hooks") && !log.contains(&key), "{log}");
    assert_eq!(runs(&source.without("LEFTOFF_TASK")), ["Turn completed 1"]);
    assert!(source.declarations().is_empty() && !world.store().exists());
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

/// Runs a script with each of these files bind-mounted from one of the same name in the home.
fn mounting(machine: &Machine, code: i32, mounts: &[(&str, &str)], script: &str) -> Ran {
    let mount = |(file, options): &(&str, &str)| {
        format!("cp '{file}' ~/; mount --bind -o {options} ~/\"$(basename '{file}')\" '{file}'; ")
    };
    let script = mounts.iter().map(mount).collect::<String>() + script;
    machine.with("SCRIPT", script).exits(code, r#"unshare --mount bash -euc "$SCRIPT""#)
}

#[test]
fn a_mounted_file_is_written_in_place_by_restore_rewind_and_undo() {
    let world = World::new();
    let (source, target) = world.pair();
    if !has_namespaces(&target) {
        return;
    }
    source.snapshot("echo short > a.txt; echo work >> b.txt");
    let script =
        "cp a.txt ~/first; leftoff restore; grep -x short ~/a.txt; tail -n1 b.txt | grep work
        leftoff rewind last; cmp ~/first ~/a.txt
        leftoff run --run r -- sh -c 'echo more >> a.txt'; leftoff undo r; cmp ~/first ~/a.txt";
    mounting(&target, 0, &[("a.txt", "rw")], script);
    assert_eq!(target.sh("ls -A"), ".git\n.gitignore\na.txt\nb.txt\nsrc");
}

#[test]
fn a_mounted_file_that_cannot_change_is_named_and_the_rest_arrives() {
    let world = World::new();
    world.publish("echo 1 > 'with space'");
    let (source, target) = world.pair();
    if !has_namespaces(&target) {
        return;
    }
    source.snapshot("echo work >> a.txt; rm 'with space'; echo work >> b.txt");
    mounting(&target, 3, &[("a.txt", "ro"), ("with space", "rw")], "leftoff restore")
        .says("a.txt: it is mounted read-only")
        .says("with space: it is a mount point");
    assert_eq!(target.read("b.txt"), source.read("b.txt"));
}

#[test]
fn settings_results_and_reports_may_be_mounted_files() {
    let world = World::new();
    let machine = world.clone("machine");
    if !has_namespaces(&machine) {
        return;
    }
    machine.sh("mkdir .claude; echo {} > .claude/settings.json; touch ../result ../page.html");
    let mounts = [".claude/settings.json", "../result", "../page.html"].map(|file| (file, "rw"));
    let script = "leftoff install claude; leftoff run --result-file ../result -- true; leftoff report --out ../page.html";
    mounting(&machine, 0, &mounts, script);
    machine.sh("cd; grep -q 'hook claude' settings.json; grep -q completed result; grep -q '</html>' page.html");
}
