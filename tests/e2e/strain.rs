//! Work survives a full disk, a busy agent, a database in use, a power cut and root.

use serde_json::json;

use crate::faults::with_room;
use crate::hooks::{event, prompt};
use crate::world::{Machine, World, assert_same, hand_off};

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

/// Work for each kind of write that a restore makes, in `.git` too.
const VARIED: &str = "git switch -qc topic/one; echo s >> a.txt; git commit -qam side; git tag -am v v; git switch -q main
    echo parked >> b.txt; git stash -q; echo m >> a.txt; git commit -qam main; git merge topic/one || true
    mkdir -p new/deep empty; echo 1 > new/deep/f; git add new; rm -r src; ln -s /etc/passwd link; seq 300000 > big
    git init -q tool; echo 1 > tool/f; git -C tool add f; git -C tool commit -qm one; git worktree add -q linked -b linked";

/// A machine on a file system of its own, which writes only what it is told to sync.
struct OwnDisk(Machine);

impl OwnDisk {
    /// `None` where the tests may not mount one.
    fn new(world: &World) -> Option<Self> {
        let mount = "cd ../..; truncate -s 64M disk; mkfs.ext4 -q disk; mkdir own; mount -o loop,commit=600,noauto_da_alloc disk own";
        (world.author.feed(mount, b"").code == 0).then(|| Self(world.clone("own")))
    }

    /// Runs a script, and then loses all that has not reached the disk.
    fn cut_power_after(&self, script: &str) {
        self.0.sh(&format!("sync -f .; {script}"));
        let cut = "cd ../..; cp disk cut; umount -l own; mv cut disk; mount -o loop,commit=600,noauto_da_alloc disk own";
        self.0.sh(cut);
    }
}

impl Drop for OwnDisk {
    fn drop(&mut self) {
        self.0.feed("cd ../..; umount -l own", b"");
    }
}

#[test]
fn what_a_restore_or_an_undo_wrote_survives_a_power_cut() {
    let world = World::new();
    let Some(disk) = OwnDisk::new(&world) else { return };
    let (source, target) = (world.clone("source"), &disk.0);
    for work in
        ["echo 1 >> a.txt; echo 1 > new.txt", VARIED, "mkdir many; seq 400 | split -l1 - many/"]
    {
        source.snapshot(work);
        disk.cut_power_after("leftoff restore");
        assert_same(&source.state(), &target.state());
        target.exits(0, "leftoff snapshot").says("Nothing has changed");
    }

    source.snapshot("echo 2 > new.txt");
    disk.cut_power_after("echo precious > new.txt; leftoff restore --force");
    target.sh("grep -rq precious ~/.local/state/leftoff/workspaces/*/saved");

    target.sh("leftoff begin one; echo agent > new.txt; rm -r new; leftoff end one");
    disk.cut_power_after("leftoff undo one");
    assert_same(&source.state(), &target.state());
    target.sh("leftoff undo $(leftoff log --json | grep -m1 '\"id\"' | cut -d'\"' -f4)");
    assert_eq!(target.read("new.txt"), "agent\n");
}

#[test]
fn what_root_writes_in_another_users_workspace_is_that_users() {
    if !rustix::process::geteuid().is_root() {
        return;
    }
    let world = World::new();
    let (source, plain) =
        (world.clone("source"), world.machine("plain").with("LEFTOFF_TASK", "plain"));
    source.snapshot(VARIED);
    plain.snapshot("mkdir -p a/b empty; echo 1 > a/b/c; ln -s /etc/passwd link");
    let in_plain = world.machine("folder").with("LEFTOFF_TASK", "plain");
    let others = "find . ! -user 1234 -o ! -group 5678";
    let (clone, empty) = (world.clone("clone"), world.machine("empty"));
    for (source, target) in [(&source, &clone), (&source, &empty), (&plain, &in_plain)] {
        target.sh("git config --global safe.directory '*'; chown -R 1234:5678 .; leftoff restore");
        assert_eq!(target.sh(others), "");
        assert_same(&source.state(), &target.state());
        target.sh("leftoff begin one; rm -rf link new a empty; leftoff end one; leftoff undo one");
        assert_eq!(target.sh(others), "");
    }
    assert_eq!(clone.sh("stat -c %u /etc/passwd"), "0");

    // What was root's before stays so, even if it is written to.
    clone.sh("chown 0 .git/logs/HEAD .git/refs; touch .git/own own");
    source.snapshot("git add -u; git commit -qm merged; git stash drop -q");
    clone.sh("leftoff restore");
    assert_eq!(
        clone.sh(&format!("{others} | sort | xargs")),
        "./.git/logs/HEAD ./.git/own ./.git/refs ./own"
    );

    let second = world.clone("second");
    plain.sh(
        "git clone -q $ORIGIN ../other; cd ../other; echo 1 > new; leftoff snapshot --task other",
    );
    second.sh("git config --global safe.directory '*'; chown -R 1234:5678 .; leftoff restore --task other --worktree ../beside");
    assert_eq!(second.sh(&format!("{others}; cd ../beside; {others}; cat new")), "1");
}
