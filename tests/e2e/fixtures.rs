//! What an earlier version wrote still opens, and what a later one wrote is refused.

use std::fs;
use std::path::{Path, PathBuf};

use leftoff_core::conformance::{blob, put_all, soon};
use leftoff_core::{MANIFEST_NAME, Manifest, SnapshotSink};
use leftoff_driver::{Pipeline, RestoreOptions, State, Workspace};
use leftoff_encryption::{Key, protect};
use leftoff_sink_localfs::LocalFsSink;
use serde_json::json;

use crate::encryption::Outside;
use crate::world::{Machine, World, assert_same};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

fn machine_with_store(world: &World, name: &str) -> Machine {
    let machine = world.machine("target").with("FIXTURE", fixture(name));
    machine.sh(r#"cp -r "$FIXTURE/store" $LEFTOFF_STORE"#);
    machine
}

#[track_caller]
fn assert_shows_the_run(machine: &Machine) {
    let run = machine.json("leftoff show one --json");
    assert_eq!(run["title"], "Edit three files");
    assert_eq!(run["changed_files"], json!(["a.txt", "gone.txt", "new.txt"]));
    machine.exits(0, "leftoff diff one").says("\n+edited\n");
    machine.exits(0, "leftoff show one --terminal").says("\x1b[32mdone");
}

#[track_caller]
fn assert_restores_the_work(machine: &Machine) {
    machine.sh("leftoff verify; leftoff restore; git fsck");
    assert_eq!(
        machine.sh("git status --short --branch --ignored"),
        "## main\n M a.txt\nM  b.txt\n D gone.txt\n?? data.bin\n?? link\n?? new.txt\n!! notes.log"
    );
    assert_eq!(
        machine.sh("git log --format=%s v1; git stash list"),
        "first\nstash@{0}: On main: parked"
    );
    assert_eq!(
        machine.sh("tail -qn1 link b.txt notes.log data.bin"),
        "edited\nstaged\nprivate\n\0binary"
    );
    assert!(machine.state()["notes.log"].starts_with("100600"));
    assert_shows_the_run(machine);
}

#[test]
fn a_store_in_format_1_restores() {
    assert_restores_the_work(&machine_with_store(&World::new(), "format-1"));
}

#[test]
fn a_store_in_format_2_restores_its_chain_of_bundles_and_resumes_its_conversation() {
    let world = World::new();
    let machine = machine_with_store(&world, "format-2");
    assert_restores_the_work(&machine);
    assert_eq!(
        machine.sh("git log --format=%s; git show HEAD~:turns.txt"),
        "turn 3\nturn 2\nturn 1\nfirst\n1\n2"
    );
    assert_eq!(machine.json("leftoff resume --print --json")["session"], "s");
    assert_eq!(
        machine.sh(r#"grep -o '"text":"[^"]*' ~/.claude/projects/*/s.jsonl | cut -c9- | xargs"#),
        "user 1 assistant 1 user 2 assistant 2 user 3 assistant 3"
    );
}

#[test]
fn a_store_in_layout_2_restores() {
    let world = World::new();
    let machine = world.machine("target");
    machine.with("FIXTURE", fixture("layout-2")).sh(r#"cp -r "$FIXTURE" $LEFTOFF_STORE"#);
    machine.sh("leftoff verify; leftoff restore");
    assert_eq!(machine.sh("ls | wc -l; cat 7 1200"), "1200\nedited\n0");
}

#[test]
fn stores_in_encryption_1_restore() {
    let world = World::new();
    for (name, store) in [
        ("folder", r#"cp -r "$FIXTURE/store" $LEFTOFF_STORE"#),
        (
            "git",
            r#"git init -q --bare ../git; git -C ../git fetch -q "$FIXTURE/git.bundle" 'refs/*:refs/*'
            LEFTOFF_STORE=git+file://$PWD/../git"#,
        ),
    ] {
        let machine = world.machine(name).with("FIXTURE", fixture("encrypted-1"));
        let listed = machine.json(&format!(
            r#"{store}; export LEFTOFF_KEY=LEFTOFF-SECRET-KEY-1$(cat "$FIXTURE/digits")
            leftoff verify >&2; leftoff restore >&2; leftoff list --all --json"#
        ));
        assert_eq!((&listed[0]["task"], &listed[1]["head"]), (&json!("task"), &json!(false)));
        assert_eq!(machine.sh("ls | wc -l; cat 7 1200"), "1200\nedited\n0");
    }
}

#[test]
fn what_an_outside_sink_was_given_in_envelope_1_restores() {
    let world = World::new();
    let (machine, store) = (world.machine("target"), LocalFsSink::new(world.store()));
    let read = |name: &str| fs::read(fixture("enveloped-1").join(name)).unwrap();
    let text = |name: &str| String::from_utf8(read(name)).unwrap().trim().to_owned();
    let stored = |name: &str| read(&format!("snapshot/{name}"));
    let manifest = Manifest::parse(&stored(MANIFEST_NAME)).unwrap();
    let blobs: Vec<_> = manifest.blob_names().iter().map(|name| blob(name, stored(name))).collect();
    world.served.runtime.block_on(async {
        let mut upload = store.open(&text("alias").parse().unwrap(), soon()).await.unwrap();
        put_all(&mut *upload, &blobs).await.unwrap();
        upload.commit(&manifest).await.unwrap();
    });

    let keys = Key::parse_all(&format!("LEFTOFF-SECRET-KEY-1{}", text("digits"))).unwrap();
    let workspace = Workspace::at(&machine.ws, State::at(&machine.home)).unwrap();
    let sink = protect(Box::new(Outside(store)), keys);
    let pipeline = Pipeline::new(workspace, "task".parse().unwrap(), sink);
    world.served.runtime.block_on(pipeline.restore(&RestoreOptions::default())).unwrap();
    assert_eq!(machine.sh("seq 1000 | cmp - numbers; cat note.txt"), "secret");
}

#[test]
fn a_run_record_in_format_1_can_be_undone() {
    let world = World::new();
    let machine = machine_with_store(&world, "format-1");
    machine.sh(r#"leftoff restore; rm -r $LEFTOFF_STORE; cd ~/.local/state/leftoff/workspaces/*; rm -rf runs; cp -r "$FIXTURE/runs" ."#);
    assert_shows_the_run(&machine);
    machine.sh("leftoff undo one");
    assert_eq!(machine.sh("git status --short"), "M  b.txt\n?? data.bin\n?? link");
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    for field in ["layout", "format", "version"] {
        let world = World::new();
        let machine = machine_with_store(&world, "format-1");
        machine.sh(&format!(
            r#"sed -i 's/"{field}":1/"{field}":9/' $LEFTOFF_STORE/tasks/task/*/*.json"#
        ));
        let stored = || machine.within(world.store()).bytes();
        let before = stored();
        machine.exits(1, "leftoff restore").says("upgrade leftoff");
        assert!(machine.bytes().is_empty());
        machine.feed("leftoff gc --older-than 0s", b"").says("upgrade leftoff");
        let mut after = stored();
        after.retain(|path, _| before.contains_key(path));
        assert_same(&before, &after);
    }
}

/// A workspace with the fixture's work, and the state folder that format 1 had for it.
fn machine_with_state(world: &World) -> Machine {
    let machine =
        world.machine("target").without("LEFTOFF_TASK").with("FIXTURE", fixture("state-1"));
    machine.sh(r#"cp -r "$FIXTURE/store" $LEFTOFF_STORE; leftoff restore --task task
        state=$(echo ~/.local/state/leftoff/workspaces/*); rm -r $state; cp -r "$FIXTURE/workspace" $state"#);
    machine
}

#[test]
fn a_state_folder_of_format_1_keeps_its_pin_and_its_place_in_history() {
    let world = World::new();
    let machine = machine_with_state(&world);
    let head = machine.json("leftoff list --json")[0]["id"].clone();
    assert_eq!(head, *machine.snapshot(""));

    let next = machine.renamed("renamed").json("rm more.txt; leftoff snapshot --json");
    assert_eq!((&next["parent"], &next["task"]), (&head, &json!("task")));
    let line = |id: &serde_json::Value| id.as_str().unwrap().split('-').next().unwrap().to_owned();
    assert_eq!(line(&next["id"]), line(&head));
}

#[test]
fn a_clone_that_is_younger_than_a_state_folder_of_format_1_has_no_place_in_history() {
    let world = World::new();
    let machine = machine_with_state(&world);
    machine.sh("touch -d '1 hour ago' ~/.local/state/leftoff/workspaces/*/tasks/task/held");
    assert!(machine.json("rm more.txt; leftoff snapshot --json")["parent"].is_null());
}

#[test]
fn what_a_forced_restore_saved_in_format_1_comes_back() {
    let world = World::new();
    let machine = machine_with_state(&world);
    machine.sh("leftoff restore --from ~/.local/state/leftoff/workspaces/*/saved/* --force");
    assert_eq!(machine.sh("git status -s; tail -n1 a.txt"), " M a.txt\nmine");
}

#[test]
fn what_a_forced_restore_saved_in_format_1_is_on_the_timeline() {
    let world = World::new();
    let machine = machine_with_state(&world);
    let timeline = machine.json("leftoff timeline --json");
    assert_eq!(timeline, machine.json("leftoff timeline --json"));
    machine.exits(0, &format!("leftoff diff {}", timeline[0]["id"])).says("-mine");
    machine.sh(&format!("leftoff rewind {}", timeline[0]["id"]));
    assert_eq!(machine.sh("git status -s; tail -n1 a.txt"), " M a.txt\nmine");
}

#[test]
fn a_run_that_was_open_in_format_1_ends_and_its_content_moves_to_the_timeline() {
    let world = World::new();
    let machine =
        world.machine("machine").without("LEFTOFF_TASK").with("FIXTURE", fixture("open-run-1"));
    machine.sh(r#"git init -q; seq 9 > a.txt; echo clean > b.txt; git add -A; git commit -qm first; sed -i 1d a.txt
        leftoff log; runs=$(echo ~/.local/state/leftoff/workspaces/*)/runs; cp -r "$FIXTURE" $runs; mkdir $runs/runs/open; echo agent | tee b.txt new"#);
    assert_eq!(
        machine.json("leftoff end open --json")["changed_files"],
        json!(["b.txt", "new", "notes"])
    );
    assert_eq!(
        machine.sh("ls ~/.local/state/leftoff/workspaces/*/runs | xargs"),
        "open order runs"
    );
    assert_eq!(machine.sh("leftoff undo open >&2; cat b.txt notes; test ! -e new"), "clean\nmine");
    machine.sh("echo later >> a.txt; leftoff undo ended; (seq 9; echo later) | cmp - a.txt; test ! -e notes");
    machine.exits(1, "leftoff rewind open").says("no checkpoint from before");
}

/// An empty workspace with the fixture's state. Old checkpoints around commands are thinned at the
/// first write, so a test can go back to one only in its first step.
fn machine_with_timeline(world: &World) -> Machine {
    let machine =
        world.machine("target").without("LEFTOFF_TASK").with("FIXTURE", fixture("timeline-1"));
    machine.sh(r#"leftoff checkpoint; state=$(echo ~/.local/state/leftoff/workspaces/*)
        rm -r $state; cp -r "$FIXTURE" $state"#);
    machine
}

/// To the latest checkpoint that was taken for this reason.
fn rewind(machine: &Machine, reason: &str) {
    let timeline = machine.json("leftoff timeline --json");
    let found = timeline.as_array().unwrap().iter().find(|it| it["reason"] == reason);
    machine.sh(&format!("leftoff rewind {}; git fsck", found.unwrap()["id"]));
}

#[test]
fn a_timeline_in_format_1_brings_back_a_repository_and_what_a_restore_overwrote() {
    let world = World::new();
    let machine = machine_with_timeline(&world);
    machine.sh("leftoff rewind labelled; git fsck; seq 9 | cmp - a.txt");
    assert_eq!(
        machine.sh("git status -s; git branch; git stash list; git stash show -p | tail -n1"),
        "A  theirs.txt\n* main\n  side\nstash@{0}: On main: parked\n+parked"
    );
    machine.sh("leftoff rewind last");
    assert_eq!(machine.read("theirs.txt").trim(), "theirs");
    rewind(&machine, "restore");
    assert_eq!(machine.read("theirs.txt").trim(), "mine");
}

#[test]
fn hooked_turns_in_timeline_format_1_are_undone_without_the_users_edits() {
    let world = World::new();
    let machine = machine_with_timeline(&world);
    rewind(&machine, "command_end");
    // What the open turn did after its last checkpoint.
    machine.sh("echo 'user, before open.txt' >> a.txt; echo agent > open.txt");
    let log = machine.json("leftoff log --json");
    assert_eq!([&log[0]["status"], &log[1]["status"]], ["interrupted", "completed"]);

    let facts = "leftoff undo >&2; ls | xargs; xargs < a.txt";
    let own = "4 5 6 7 8 9 user, before ended.txt user, before open.txt";
    assert_eq!(machine.sh(facts), format!("a.txt ended.txt theirs.txt\n2 3 {own}"));
    assert_eq!(machine.sh(facts), format!("a.txt theirs.txt\n1 2 3 {own}"));
}
