//! A workspace stays itself wherever it moves, and another one at its path inherits nothing.

use serde_json::{Value, json};

use crate::hooks::{event, prompt};
use crate::world::{Machine, World, assert_same, eventually, hand_off};

/// With a pinned task that no other test has, a run, a declared file and a snapshot.
fn in_use(world: &World, machine: &Machine) -> (Machine, Value) {
    let machine = machine.without("LEFTOFF_TASK").without("OZ_SNAPSHOT_DECLARATIONS_FILE");
    let machine = machine.with("TASK", world.own_task());
    machine.sh("leftoff task $TASK; echo 1 > x.log; leftoff declare x.log; leftoff run --run r -- sh -c 'echo 1 > new'");
    let last = machine.json("leftoff snapshot --json");
    (machine, last)
}

#[track_caller]
fn assert_is_itself(machine: &Machine, last: &Value) {
    let next = machine.json("leftoff undo r >&2; leftoff snapshot --json");
    assert_eq!((&next["parent"], &next["task"]), (&last["id"], &last["task"]));
    let declared = next["files"]
        .as_array()
        .unwrap()
        .iter()
        .find(|file| file["path"] == json!(machine.ws.join("x.log")));
    assert_eq!(declared.unwrap()["status"], "uploaded");
    assert!(!machine.has("new"));
}

#[test]
fn a_renamed_folder_keeps_its_task_runs_declarations_and_place_in_history() {
    let world = World::new();
    for machine in [world.clone("clone"), world.machine("plain")] {
        let (machine, last) = in_use(&world, &machine);
        let moved = machine.renamed("once");
        moved.sh("leftoff log");
        assert_is_itself(&moved.renamed("far/twice"), &last);
    }
}

#[test]
fn a_move_by_copying_keeps_them_too() {
    let world = World::new();
    let (machine, last) = in_use(&world, &world.clone("machine"));
    machine.sh("sleep 0.02; cp -a . ../copy");
    let copy = machine.within(machine.root.join("copy"));
    machine.sh("rm -rf $PWD");
    assert_is_itself(&copy, &last);
}

#[test]
fn so_does_an_archive_of_the_latest_state_that_is_unpacked_in_its_place() {
    let world = World::new();
    let (machine, last) = in_use(&world, &world.clone("machine"));
    machine.sh("cd ..; tar cf saved.tar project; rm -rf project; sleep 0.02; tar xf saved.tar");
    assert_is_itself(&machine, &last);
}

#[test]
fn a_new_clone_at_the_old_path_takes_nothing_from_the_renamed_one() {
    let world = World::new();
    let (machine, last) = in_use(&world, &world.clone("machine"));
    let old = machine.renamed("project.old");
    old.sh("git clone -q $ORIGIN ../project");
    assert!(machine.json("leftoff task --json")["task"].is_null());
    assert_is_itself(&old, &last);
}

#[test]
fn a_new_clone_has_the_runs_of_the_deleted_one_and_nothing_else() {
    let world = World::new();
    let (machine, _) = in_use(&world, &world.clone("machine"));
    machine.sh("cd ..; rm -rf project; git clone -q $ORIGIN project; echo other > project/x.log");
    machine.exits(0, "leftoff task").says("no task");
    machine.exits(0, "leftoff diff r").says("+1");
    let first = machine.json("leftoff snapshot --task $TASK --json");
    assert_eq!((&first["ancestors"], &first["files"]), (&json!({}), &json!([])));
}

#[test]
fn neither_a_backup_nor_a_copy_of_a_template_claims_later_work() {
    for arrival in ["mv backup project; cd project", "cd backup", "cp -a backup other; cd other"] {
        let world = World::new();
        let machine = world.clone("machine");
        machine.sh(
            "leftoff snapshot; cp -a . ../backup; sleep 0.02; echo work > new; leftoff snapshot",
        );
        let manifest = machine.json(&format!(
            "cd ..; rm -rf project; {}; echo 1 >> a.txt; leftoff snapshot --json",
            arrival
        ));
        assert_eq!(manifest["ancestors"], json!({}), "{arrival}");
    }
}

#[test]
fn a_folder_may_be_renamed_while_an_agent_runs_in_it() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("leftoff run --run r -- sh -c 'echo 1 > one; mv $PWD ../wrapped; echo 2 > two'");
    let source = source.within(source.root.join("wrapped"));
    assert_eq!(source.json("leftoff show r --json")["changed_files"], json!(["one", "two"]));
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());

    source.sh(&format!(
        "{}; mv $PWD ../hooked; echo 3 > three; {}",
        prompt("Go"),
        event("Stop", json!({}))
    ));
    eventually(|| target.feed("leftoff restore", b"").code == 0 && target.has("three"));
}

#[test]
fn a_folder_that_is_gone_is_not_stored_as_empty() {
    let world = World::new();
    let machine = world.machine("machine");
    let last = machine.snapshot("echo 1 > notes");
    machine.exits(0, "leftoff run -- sh -c 'rm -r $PWD'").says("not handed off");
    assert_eq!(world.machine("other").json("leftoff restore --json")["snapshot"], *last);
}

/// Runs a script in a new container, whose files are those of the machine's workspace.
fn in_container(machine: &Machine, script: &str) -> String {
    let mount = "layers=$(mktemp -d -p $HOME); mkdir -p $layers/{upper,work} ~/merged
        mount -t overlay overlay -o lowerdir=$PWD,upperdir=$layers/upper,workdir=$layers/work,userxattr ~/merged; cd ~/merged/app";
    machine.with("SCRIPT", format!("{mount}\n{script}")).sh(r#"unshare -rm bash -euc "$SCRIPT""#)
}

#[test]
fn copying_up_changes_no_identity_but_a_new_container_does() {
    let world = World::new();
    let machine = world.machine("machine");
    machine.sh("git clone -q $ORIGIN app; echo old > app/draft");
    let script = "leftoff snapshot >&2; sleep 0.02; rm draft; git branch side; leftoff run --restore -- sh -c 'echo work > new'
        leftoff list --json | grep -c '\"head\": true'; ls";
    assert_eq!(in_container(&machine, script), "1\na.txt\nb.txt\nnew\nsrc");
    let script = "touch . .git; leftoff run --restore -- cat new";
    assert_eq!(in_container(&machine, script), "work");
}

#[test]
fn two_projects_with_one_task_name_share_no_declarations() {
    let world = World::new();
    let (first, _) = in_use(&world, &world.clone("machine"));
    // Another program's lines name no workspace.
    first.sh(r#"echo 1 | tee ~/mine ~/anyones y.log; leftoff declare ~/mine; git init -q ../other
        printf '{"version":1,"kind":"file","path":"%s"}\n' $PWD/y.log ~/anyones >> /tmp/oz/$TASK/snapshot-declarations.jsonl"#);
    let carried = |machine: &Machine| {
        machine.sh(r#"leftoff snapshot --task $TASK --json | sed -n 's/.*"snapshot_file": "\(.*\)".*/\1/p' | sort"#)
    };
    assert_eq!(carried(&first.within("../other")), "anyones");
    assert_eq!(carried(&first), "anyones\nmine\nx.log\ny.log");
}

#[test]
fn a_declared_file_is_not_deleted_elsewhere_when_its_folder_is_renamed() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 > x.log; leftoff declare x.log");
    hand_off(&source, &target);
    let source = source.renamed("renamed");
    source.sh("echo 2 >> x.log");
    hand_off(&source, &target);
}

#[test]
fn a_git_folder_that_is_taken_away_and_put_back_costs_no_task_run_or_checkpoint() {
    let world = World::new();
    let machine = world.clone("machine").without("LEFTOFF_TASK");
    machine.sh("leftoff task task; leftoff run --run one -- touch new");
    machine.sh("mv .git ../away; leftoff log; mv ../away .git");
    assert_eq!(machine.json("leftoff task --json")["task"], "task");
    machine.sh("leftoff rewind one; test ! -e new");
}
