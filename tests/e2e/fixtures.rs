//! What an earlier version wrote still opens, and what a later one wrote is refused.

use serde_json::json;

use crate::world::{Machine, World, assert_same};

fn machine_with_fixtures(world: &World) -> Machine {
    let machine = world
        .machine("target")
        .with("FIXTURES", concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/format-1"));
    machine.sh(r#"cp -r "$FIXTURES/store" $LEFTOFF_STORE"#);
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

#[test]
fn a_store_in_format_1_restores() {
    let world = World::new();
    let machine = machine_with_fixtures(&world);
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
    assert_shows_the_run(&machine);
}

#[test]
fn a_store_in_layout_2_restores() {
    let world = World::new();
    let machine = world.machine("target");
    let store = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/layout-2");
    machine.with("FIXTURE", store).sh(r#"cp -r "$FIXTURE" $LEFTOFF_STORE"#);
    machine.sh("leftoff verify; leftoff restore");
    assert_eq!(machine.sh("ls | wc -l; cat 7 1200"), "1200\nedited\n0");
}

#[test]
fn stores_in_encryption_1_restore() {
    let world = World::new();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/encrypted-1");
    for (name, store) in [
        ("folder", r#"cp -r "$FIXTURE/store" $LEFTOFF_STORE"#),
        (
            "git",
            r#"git init -q --bare ../git; git -C ../git fetch -q "$FIXTURE/git.bundle" 'refs/*:refs/*'
            LEFTOFF_STORE=git+file://$PWD/../git"#,
        ),
    ] {
        let machine = world.machine(name).with("FIXTURE", fixture);
        let listed = machine.json(&format!(
            r#"{store}; export LEFTOFF_KEY=LEFTOFF-SECRET-KEY-1$(cat "$FIXTURE/digits")
            leftoff verify >&2; leftoff restore >&2; leftoff list --all --json"#
        ));
        assert_eq!((&listed[0]["task"], &listed[1]["head"]), (&json!("task"), &json!(false)));
        assert_eq!(machine.sh("ls | wc -l; cat 7 1200"), "1200\nedited\n0");
    }
}

#[test]
fn a_run_record_in_format_1_can_be_undone() {
    let world = World::new();
    let machine = machine_with_fixtures(&world);
    machine.sh(r#"leftoff restore; rm -r $LEFTOFF_STORE; cd ~/.local/state/leftoff/workspaces/*; rm -rf runs; cp -r "$FIXTURES/runs" ."#);
    assert_shows_the_run(&machine);
    machine.sh("leftoff undo one");
    assert_eq!(machine.sh("git status --short"), "M  b.txt\n?? data.bin\n?? link");
}

#[test]
fn a_newer_format_is_refused_and_left_alone() {
    for field in ["layout", "format", "version"] {
        let world = World::new();
        let machine = machine_with_fixtures(&world);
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
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/state-1");
    let machine = world.machine("target").without("LEFTOFF_TASK").with("FIXTURE", fixture);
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
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/open-run-1");
    let machine = world.machine("machine").without("LEFTOFF_TASK").with("FIXTURE", fixture);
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
