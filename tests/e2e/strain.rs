//! Work survives a full disk, a busy agent, a database in use, a power cut and root.

use serde_json::json;

use crate::faults::with_room;
use crate::hooks::{event, prompt};
use crate::world::{World, assert_same, hand_off};

/// It overwrites the only copy of `notes`, and its record needs room.
const AGENT: &str = "echo agent > notes; rm b.txt; head -c 300K /dev/urandom > new";

#[test]
fn a_run_that_ends_on_a_full_disk_can_be_undone_once_there_is_room() {
    let world = World::new();
    world.publish("head -c 50M /dev/zero > large");
    let machine = world.clone("machine").without("LEFTOFF_TASK");
    machine.sh("echo 'my only copy' > notes");
    let before = machine.state();
    let (start, stop) = (prompt("Go"), event("Stop", json!({})));
    for run in [
        format!("leftoff begin 1 --pid $$; {AGENT}; ! ({})", with_room(0, "end 1")),
        format!("leftoff begin 2; {AGENT}; ! ({}); leftoff end 2", with_room(64, "end 2")),
        // Only the large file's earlier content, which is too much for memory, does not fit.
        format!("leftoff begin 3; {AGENT}; : > large; ! ({})", with_room(4096, "end 3")),
        with_room(64, &format!("run -- bash -c 'ulimit -Sf unlimited; {AGENT}'")),
        format!("{start}; {AGENT}; trap '' XFSZ; ulimit -f 0; {stop}; exit"),
    ] {
        machine.sh(&run);
        machine.sh("leftoff gc");
        let run = &machine.json("leftoff log --json")[0];
        let id = run["id"].as_str().unwrap();
        assert_eq!(run["status"], "completed");
        machine.exits(0, &format!("leftoff diff {id}")).says("-my only copy");
        machine.sh(&format!("leftoff undo {id}"));
        assert_same(&before, &machine.state());
    }
}

#[test]
fn what_changes_after_an_end_that_was_put_off_is_not_undone() {
    let world = World::new();
    let machine = world.clone("machine").without("LEFTOFF_TASK");
    machine.sh(&format!("echo mine > notes; leftoff begin one; {AGENT}"));
    machine.exits(1, &with_room(0, "end one --status failed")).says("keeps its before-state");
    machine.sh("sleep 0.03; echo later > a.txt; echo later > later");
    assert_eq!(machine.json("leftoff end one --json")["status"], "failed");
    machine.exits(3, "leftoff undo one").says("later is left alone");
    assert_eq!(machine.sh("cat notes a.txt later; head -1 b.txt"), "mine\nlater\nlater\nb.txt");
    assert!(!machine.has("new"));
}

#[test]
fn gc_counts_and_names_all_the_local_state_that_it_removes() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 > new; git init -q tool; git -C tool commit -q --allow-empty -m one");
    hand_off(&source, &target);
    source.snapshot("echo 2 > new; rm -rf tool");
    target.sh("leftoff run --no-snapshot -- true; leftoff restore");
    source.snapshot("echo 3 > new");
    target.sh("head -c 3000000 /dev/urandom > new; leftoff restore --force
        cd ~/.local/state/leftoff; mkdir -p sessions scratch/crashed; echo 1 | tee sessions/idle scratch/crashed/f
        touch -d '40 days ago' sessions/idle");
    let used = || -> u64 {
        let sizes = target.sh("find ~/.local/state -type f ! -name order -printf '%s\n'");
        sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum()
    };
    let (before, gc) = (used(), "leftoff gc --older-than 0s");
    let said = target.exits(0, &format!("{gc} --dry-run"));
    said.says("local work that --force saved, 2.8");
    let planned = target.json(&format!("{gc} --dry-run --json"))["records"].take();
    assert_eq!(used(), before);
    assert_eq!(target.json(&format!("{gc} --json"))["records"], planned);
    assert_eq!(planned["bytes"], before - used());
    let removed = planned["removed"].as_array().unwrap();
    removed.iter().for_each(|it| _ = said.says(it["path"].as_str().unwrap()));
    assert_eq!(
        Vec::from_iter(removed.iter().map(|it| it["kind"].as_str().unwrap())),
        ["removed_repositories", "saved", "superseded", "attachments", "session", "scratch"]
    );
}
