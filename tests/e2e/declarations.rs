//! The declarations file, discovery, and the Oz hook.

use serde_json::{Value, json};

use crate::world::{Machine, World, eventually};

fn with_script(machine: &Machine, body: &str) -> Machine {
    machine.feed("cat > ../script; chmod +x ../script", format!("#!/bin/sh\n{body}\n").as_bytes());
    machine.with("OZ_SNAPSHOT_DECLARATIONS_SCRIPT", machine.root.join("script"))
}

fn names(entries: &Value) -> Vec<&str> {
    entries
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["path"].as_str().unwrap().rsplit('/').next().unwrap())
        .collect()
}

fn oz_success(updated: &[&str]) -> Vec<u8> {
    let updated: Vec<_> =
        updated.iter().map(|path| json!({"file_context": {"file_name": path}})).collect();
    json!({"Success": {"diff": "", "updated_files": updated, "deleted_files": ["deleted.log"], "lines_added": 1, "lines_removed": 0}}).to_string().into_bytes()
}

#[test]
fn malformed_lines_are_skipped_with_a_warning() {
    let world = World::new();
    let ran = world.clone("source").exits(0, r#"echo 1 | tee a.log b.log >&2; line='{"version":1,"kind":"file","path":"%s"}\r\n'
        { printf '\xef\xbb\xbf'; printf "$line" $PWD/a.log $PWD/a.log relative $'/caf\xe9'; printf '\nnonsense\n'; printf "$line" $PWD/b.log; } > ../declarations.jsonl
        leftoff snapshot --json"#);
    assert_eq!(names(&ran.json()["files"]), ["a.log", "b.log"]);
    assert_eq!(ran.says("line 3").says("line 4").says("line 6").stderr.matches("WARN").count(), 3);
}

#[test]
fn sixty_processes_write_each_path_once() {
    let world = World::new();
    let source = world.clone("source");
    source.sh("for n in $(seq 60); do leftoff declare shared.log own$n.log ./src/../shared.log & done; wait");
    let lines: Vec<Value> =
        source.declarations().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len(), 61);
    assert_eq!(
        lines[0],
        json!({"version": 1, "kind": "file", "path": source.ws.join("shared.log")})
    );
}

#[test]
fn each_task_has_its_own_file_which_survives_a_reboot() {
    let world = World::new();
    let task = world.own_task();
    let source =
        world.clone("source").without("OZ_SNAPSHOT_DECLARATIONS_FILE").with("LEFTOFF_TASK", &task);
    let manifest = source.json("echo 1 > a.log; leftoff declare a.log; rm /tmp/oz/$LEFTOFF_TASK/snapshot-declarations.jsonl; leftoff snapshot --json");
    assert_eq!(names(&manifest["files"]), ["a.log"]);
    assert!(
        names(&source.json("leftoff snapshot --json --task $LEFTOFF_TASK-2")["files"]).is_empty()
    );
}

#[test]
fn a_file_that_another_user_owns_is_refused() {
    let world = World::new();
    let mut source = world.clone("source");
    source.sh("echo 1 > a.log; leftoff declare a.log");
    if rustix::process::geteuid().is_root() {
        source.sh("chown 12345 ../declarations.jsonl");
    } else {
        source = source.with("OZ_SNAPSHOT_DECLARATIONS_FILE", "/etc/passwd");
    }
    source.exits(1, "leftoff declare b.log").says("another user");
    assert!(
        names(&source.exits(3, "leftoff snapshot --json").says("another user").json()["files"])
            .is_empty()
    );
}

#[test]
fn the_script_runs_in_the_workspace_in_place_of_discovery() {
    let world = World::new();
    let source = world.machine("source");
    source.sh("git init -q one; git init -q two; mkdir sub");
    let scripted = with_script(
        &source,
        r#"echo chatter; printf '{"version":1,"kind":"repo","path":"%s/two"}\n' "$PWD" >> "$OZ_SNAPSHOT_DECLARATIONS_FILE""#,
    );
    assert_eq!(names(&scripted.json("cd sub; leftoff snapshot -C .. --json")["repos"]), ["two"]);
}

#[test]
fn nothing_declared_is_a_warning_and_a_skip() {
    let world = World::new();
    with_script(&world.clone("source"), "")
        .exits(0, "leftoff snapshot")
        .says("WARN")
        .says("missing or empty");
    assert_eq!(world.author.json("leftoff list --json"), json!([]));
}

#[test]
fn a_failed_script_is_an_error_and_what_was_declared_is_used() {
    let world = World::new();
    let source = world.clone("source");
    source.sh("leftoff declare --scan");
    let missing = source.with("OZ_SNAPSHOT_DECLARATIONS_SCRIPT", "/no/such/script");
    for (machine, cause) in
        [(missing, "No such file"), (with_script(&source, "echo broke >&2; exit 7"), "7 broke")]
    {
        assert_eq!(
            names(
                &machine.exits(0, "leftoff snapshot --json").says("ERROR").says(cause).json()["repos"]
            ),
            ["project"]
        );
    }
    with_script(&source, "sleep 600 & echo $! > ../child; wait")
        .exits(0, "leftoff snapshot --snapshot-script-timeout 1s")
        .says("ERROR")
        .says("timed out");
    eventually(|| source.feed("grep -q sleeping /proc/$(cat ../child)/status", b"").code != 0);
}

#[test]
fn a_scan_adds_each_repository_once_and_honours_the_roots() {
    let world = World::new();
    let source = world.machine("source");
    source.sh("git init -q a/one; git init -q b/two; git init -q ../far/three; echo 1 | tee loose ../far/loose");
    let rooted = source.with("OZ_SNAPSHOT_SCAN_ROOTS", format!("a:{}/far", source.root.display()));
    let manifest = rooted.json("leftoff snapshot --json");
    assert_eq!(
        (names(&manifest["repos"]), names(&manifest["files"])),
        (vec!["three", "one"], vec!["loose"])
    );

    source.sh("leftoff declare --scan; git init -q a/one/inner; leftoff declare --scan");
    assert_eq!(source.declarations().matches(r#""kind":"repo""#).count(), 3);
    source
        .without("OZ_SNAPSHOT_DECLARATIONS_FILE")
        .without("LEFTOFF_TASK")
        .exits(1, "leftoff declare --scan");
}

#[test]
fn the_oz_hook_declares_successful_edits() {
    let world = World::new();
    let source = world.clone("source");
    for payload in
        [oz_success(&["x.log", "/outside/y"]), oz_success(&["./x.log"]), br#""Cancelled""#.to_vec()]
    {
        let ran = source.feed("leftoff hook oz", &payload);
        assert_eq!((ran.code, ran.stdout + &ran.stderr), (0, String::new()));
    }
    let paths: Vec<_> = source
        .declarations()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["path"].clone())
        .collect();
    assert_eq!(paths, [json!(source.ws.join("x.log")), json!("/outside/y")]);
}

#[test]
fn the_oz_hook_is_inert_under_each_gate_and_absorbs_failures() {
    let world = World::new();
    let source = world.clone("source");
    for (machine, command) in [
        (source.with("LEFTOFF_HANDOFF", "off"), "leftoff hook oz"),
        (source.without("LEFTOFF_TASK"), "leftoff hook oz"),
        (source.clone(), "leftoff hook oz --no-snapshot"),
        (
            source.with("OZ_SNAPSHOT_DECLARATIONS_FILE", source.ws.join("a.txt/file")),
            "leftoff hook oz",
        ),
    ] {
        let ran = machine.feed(command, &oz_success(&["x.log"]));
        assert_eq!(
            (ran.code, ran.stdout + &ran.stderr, source.declarations()),
            (0, String::new(), String::new())
        );
    }
    assert!(
        source.sh("cat ~/.local/state/leftoff/hooks.log").contains("WARN edits were not declared")
    );
}
