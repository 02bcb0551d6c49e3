//! Crashes, full disks and races cost no work. `LEFTOFF_TEST_ROUNDS` is the number of kills in each test.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::rewind::{mark, rewind};
use crate::world::{Machine, World, assert_same, files_under, hand_off, rounds};

/// Work of every kind that a restore has a step for.
pub(crate) const WORK: &str = "git switch -qc side; echo s >> a.txt; git commit -qam side; git tag -am v v; git switch -q main
    echo parked >> b.txt; git stash -q; echo again >> b.txt; git stash -q
    echo m >> a.txt; git rm -qr src; git commit -qam main; git switch -q side; git rebase main || true
    mkdir -p many/deep; for n in $(seq 40); do echo $n > many/deep/$n; done; chmod 700 many; git add many/deep/1
    rm b.txt; mkdir b.txt; echo in > b.txt/in; ln -s a.txt link; seq 200000 > big
    echo kept > x.log; leftoff declare x.log
    git init -q tool; echo 1 > tool/f; git -C tool add f; git -C tool commit -qm one";
/// What becomes of [`WORK`] later.
const MORE_WORK: &str = "echo r > a.txt; git add a.txt; git stash drop -q; rm -r b.txt; git checkout -q b.txt; git rebase --continue
    git branch -qD main; git switch -qc main/next; rm -rf many tool x.log link; echo 1 >> big";

/// Kills commands at seeded points of their running time.
pub(crate) struct Killer {
    rng: Rng,
    /// How long the command took when it was last left to finish.
    span: Option<Duration>,
    kills: u64,
    may_fail: bool,
}

impl Killer {
    /// For one command, which takes about this long and may end in any way.
    pub(crate) fn once(seed: u64, span: Duration) -> Self {
        Self { rng: Rng::with_seed(seed), span: Some(span), kills: 0, may_fail: true }
    }

    /// Calls `round` until enough of its commands were killed while they ran.
    fn repeat(seed: u64, usual: u64, mut round: impl FnMut(&mut Self)) {
        let mut killer = Self { rng: Rng::with_seed(seed), span: None, kills: 0, may_fail: false };
        while killer.kills < rounds(usual) {
            round(&mut killer);
        }
    }

    /// Runs `leftoff`, and kills it alone or with all that it started. Says whether it was still running.
    pub(crate) fn interrupt(&mut self, machine: &Machine, arguments: &str) -> bool {
        let mut command = machine.command(&format!("exec leftoff {arguments}"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let start = Instant::now();
        let delay = self.span.map_or(Duration::MAX, |span| span.mul_f64(1.1 * self.rng.f64()));
        while start.elapsed() < delay {
            if let Some(status) = child.try_wait().unwrap() {
                assert!(
                    status.success() || self.may_fail,
                    "`leftoff {arguments}` ended with {status}"
                );
                self.span = Some(start.elapsed());
                return false;
            }
            std::thread::sleep(Duration::from_micros(300));
        }
        if self.rng.bool() {
            kill_children(Pid::from_child(&child));
        }
        child.kill().unwrap();
        let was_running = child.wait().unwrap().signal().is_some();
        self.kills += u64::from(was_running);
        was_running
    }
}

/// The parent is stopped first, so that it neither starts nor reaps any meanwhile.
fn kill_children(parent: Pid) {
    kill_process(parent, Signal::STOP).unwrap();
    for thread in fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten() {
        let children = fs::read_to_string(thread.path().join("children")).unwrap_or_default();
        for child in children.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?)) {
            let _ = kill_process_group(child, Signal::KILL);
            let _ = kill_process(child, Signal::KILL);
        }
    }
}

/// The machine of that name as it was before anything ran on it.
fn blank(world: &World, name: &str, is_clone: bool) -> Machine {
    let _ = fs::remove_dir_all(world.root.join(name));
    if is_clone { world.clone(name) } else { world.machine(name) }
}

#[track_caller]
fn assert_no_litter(machine: &Machine) {
    let litter = "leftoff gc >/dev/null; find .. -name '.leftoff-staged-*' -o -name staging.json -o -name restoring.json -o -path '*/scratch/*' \
        -o -path '*/.git/*' '(' -name '*.lock' -o -name '*.leftoff' -o -name 'tmp_*' ')'";
    assert_eq!(machine.sh(litter), "");
}

fn killed_restores(
    seed: u64,
    arguments: &str,
    prepare: impl Fn(&World, &str) -> Machine,
    more: &str,
) {
    let world = World::new();
    let source = world.clone("source");
    let first = source.snapshot(WORK);
    source.snapshot(more);
    let wanted = source.state();
    Killer::repeat(seed, 3, |killer| {
        let target = prepare(&world, &first);
        // The run that is to finish the job may be killed too.
        while killer.interrupt(&target, arguments) && killer.rng.bool() {}
        target.sh(&format!("leftoff {arguments}"));
        assert_same(&wanted, &target.state());
        target.exits(0, "leftoff snapshot").says("Nothing has changed");
        if arguments.contains("--force") {
            let checkpoints = target.json("leftoff timeline --json");
            let first = &checkpoints.as_array().unwrap().last().unwrap()["id"];
            assert_eq!(
                target.sh(&format!("leftoff rewind {first} >&2; cat a.txt big")),
                "precious\nprecious"
            );
        }
        assert_no_litter(&target);
    });
}

#[test]
fn a_killed_restore_into_a_clone_is_finished_by_the_next() {
    killed_restores(1, "restore", |world, _| blank(world, "target", true), "");
}

#[test]
fn a_killed_restore_into_an_empty_folder_is_finished_by_the_next() {
    killed_restores(2, "restore", |world, _| blank(world, "target", false), "");
}

#[test]
fn a_killed_forced_restore_has_saved_what_it_overwrote() {
    let prepare = |world: &World, _: &str| {
        let target = blank(world, "target", true);
        target.sh("echo precious | tee a.txt b.txt big; git add a.txt");
        target
    };
    killed_restores(3, "restore --force", prepare, "");
}

#[test]
fn a_killed_restore_of_the_next_checkpoint_is_finished_by_the_next() {
    let prepare = |world: &World, first: &str| {
        let target = blank(world, "target", true);
        target.sh(&format!("leftoff restore --snapshot {first}"));
        target
    };
    killed_restores(4, "restore", prepare, MORE_WORK);
}

/// What the store holds that no snapshot needs, once the leases of the dead have run out.
fn store_litter(machine: &Machine) -> String {
    machine.sh(
        "find $LEFTOFF_STORE -type f -exec touch -d '1 day ago' {} +; leftoff gc >/dev/null; leftoff verify >/dev/null
        find $LEFTOFF_STORE -name '*#*' -o -path '*/writers/*'",
    )
}

#[test]
fn a_killed_snapshot_leaves_the_last_good_one_or_the_new() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(WORK);
    hand_off(&source, &target);
    Killer::repeat(5, 4, |killer| {
        let old = source.state();
        source.sh(&format!(
            "seq {0} $(({0} + 200000)) > big; git -C tool commit -q --allow-empty -m more",
            killer.rng.u32(..)
        ));
        let (new, bytes) = (source.state(), source.bytes());
        killer.interrupt(&source, "snapshot");
        assert_same(&bytes, &source.bytes());
        target.sh("leftoff restore");
        if target.state() != new {
            assert_same(&old, &target.state());
        }
        source.sh("leftoff snapshot");
        target.sh("leftoff restore");
        assert_same(&new, &target.state());
    });
    assert_no_litter(&source);
    assert_eq!(store_litter(&source), "");
}

#[test]
fn a_killed_checkpoint_harms_no_other() {
    let world = World::new();
    Killer::repeat(7, 6, |killer| {
        let machine = blank(&world, "machine", true);
        let (first, id) = (machine.state(), mark(&machine));
        machine.sh(WORK);
        killer.interrupt(&machine, "checkpoint");
        let (second, next) = (machine.state(), mark(&machine));
        machine.sh("rm -rf $PWD");
        rewind(&machine, &next);
        assert_same(&second, &machine.state());
        machine.sh("rm -rf .git x.log");
        rewind(&machine, &id);
        assert_same(&first, &machine.state());
        assert_no_litter(&machine);
    });
}

#[test]
fn a_killed_rewind_is_finished_by_the_next_and_can_still_be_taken_back() {
    let world = World::new();
    for (seed, wreck) in [(8, MORE_WORK), (9, "rm -rf .git tool many")] {
        Killer::repeat(seed, 3, |killer| {
            let machine = blank(&world, "machine", true);
            machine.sh(WORK);
            let (before, id) = (machine.state(), mark(&machine));
            machine.sh(&format!("{wreck}; echo precious > precious"));
            let wrecked = machine.state();
            while killer.interrupt(&machine, &format!("rewind {id}")) && killer.rng.bool() {}
            rewind(&machine, &id);
            machine.sh("git branch -qD main/next 2>&1 && leftoff rewind $(leftoff timeline | tail -2 | head -c12) || true");
            assert_same(&before, &machine.state());
            assert_no_litter(&machine);
            let checkpoints = machine.json("leftoff timeline --json");
            let saved = checkpoints.as_array().unwrap().iter().rfind(|it| it["reason"] == "rewind");
            rewind(&machine, saved.unwrap()["id"].as_str().unwrap());
            let files = |mut state: std::collections::BTreeMap<_, _>| {
                state.remove("./.git").map(|_| ()).map_or(state.clone(), |()| state)
            };
            assert_same(&files(wrecked), &files(machine.state()));
        });
    }
}

#[test]
fn a_killed_undo_is_finished_by_the_next() {
    let world = World::new();
    Killer::repeat(6, 4, |killer| {
        let machine = blank(&world, "machine", true).without("LEFTOFF_TASK");
        machine.sh(
            "echo dirty >> b.txt; mkdir -m 700 old; for n in $(seq 40); do echo $n > old/$n; done",
        );
        machine.sh("echo later >> a.txt");
        let wanted = machine.state();
        machine.sh("sed -i '$d' a.txt; leftoff begin one; sed -i 1d a.txt; rm -r old src b.txt; echo f > src; mkdir -p b.txt new/deep
            for n in $(seq 40); do echo $n > new/deep/$n; done; echo in > b.txt/in; leftoff end one; echo later >> a.txt");
        if killer.interrupt(&machine, "undo one") {
            machine.sh("leftoff undo one");
        }
        assert_same(&wanted, &machine.state());
        assert_no_litter(&machine);
    });
}

const AS_IF_KILLED: &str = "(cd ~/.local/state/leftoff/workspaces/*/runs/runs/one; touch undoing)";

#[test]
fn a_second_undo_gives_a_folder_the_mode_that_the_first_did_not_get_to() {
    let world = World::new();
    let machine = world.clone("machine").without("LEFTOFF_TASK");
    machine.sh("mkdir -m 700 old; echo 1 > old/f");
    let wanted = machine.state();
    machine.sh("leftoff run --run one -- rm -r old; leftoff undo one; chmod 755 old");
    machine.sh(&format!("{AS_IF_KILLED}; leftoff undo one"));
    assert_same(&wanted, &machine.state());
}

#[test]
fn a_second_undo_or_restore_removes_the_folders_that_the_first_had_emptied() {
    let world = World::new();
    let (source, target) = world.pair();
    let machine = world.clone("machine").without("LEFTOFF_TASK");
    machine.sh("mkdir empty");
    let wanted = machine.state();
    machine.sh("leftoff begin one; mkdir -p new/deep; touch new/deep/f empty/f; leftoff end one");
    for left in ["mkdir -p new/deep", "mkdir new", "rmdir empty"] {
        machine.sh(&format!("leftoff undo one; {left}; {AS_IF_KILLED}; leftoff undo one"));
        assert_same(&wanted, &machine.state());
    }
    assert_eq!(
        machine.sh("rmdir empty; mkdir new; leftoff undo one > /dev/null; ls -d */"),
        "new/\nsrc/"
    );

    source.sh("mkdir -p new/deep; touch new/deep/f");
    hand_off(&source, &target);
    source.sh("rm -r new");
    target.sh("rm -r new/deep");
    hand_off(&source, &target);
}

#[test]
fn a_killed_gc_leaves_every_listed_snapshot_whole() {
    let world = World::new();
    let (source, target) = world.pair();
    Killer::repeat(7, 4, |killer| {
        source.sh(&format!(
            "for n in 1 2 3; do leftoff run -- sh -c \"seq {0}$n {0}999 > new\"; done",
            killer.rng.u32(1..100)
        ));
        killer.interrupt(&source, "gc --older-than 0s");
        source.sh("leftoff verify; leftoff log");
        target.sh("leftoff restore");
        assert_same(&source.state(), &target.state());
        source.sh("leftoff gc --older-than 0s");
    });
    assert_no_litter(&source);
    assert_eq!(store_litter(&source), "");
}

/// A write past this many KiB fails, as on a full disk.
pub(crate) fn with_room(kib: u32, arguments: &str) -> String {
    format!("trap '' XFSZ; ulimit -Sf {kib}; leftoff {arguments}")
}

#[test]
fn a_full_disk_costs_nothing() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 >> a.txt");
    hand_off(&source, &target);
    let old = target.state();

    source.sh("echo 2 >> a.txt; head -c 3000000 /dev/urandom > big");
    for kib in [0, 256] {
        let full = source.feed(&with_room(kib, "snapshot"), b"");
        assert!(matches!(full.says("too large").code, 1 | 3));
        assert!(matches!(target.feed("leftoff restore", b"").code, 0 | 3));
        assert_same(&old, &target.state());
    }
    source.sh("leftoff snapshot");
    for kib in [0, 256] {
        target.exits(1, &with_room(kib, "restore")).says("too large");
        assert_same(&old, &target.state());
    }
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
    assert_no_litter(&target);
    assert_eq!(source.exits(7, &with_room(0, "run -- sh -c 'echo out; exit 7'")).stdout, "out\n");
}

#[test]
fn a_read_only_home_stops_nothing() {
    let world = World::new();
    let (source, target) = world.pair();
    let leftoff = format!("TMPDIR=$HOME/.. {}", source.unprivileged());
    source.sh("chmod 555 ~");
    source.exits(7, &format!("{leftoff} run -- sh -c 'echo 1 >> a.txt; exit 7'"));
    target.sh(&format!("chmod 555 ~; {leftoff} restore"));
    assert_same(&source.state(), &target.state());
}

#[test]
fn six_machines_race_on_one_task_while_gc_runs() {
    let world = World::new();
    let machines: Vec<_> = (0..6).map(|number| world.clone(&format!("m{number}"))).collect();
    let is_over = AtomicBool::new(false);
    let last: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                world.author.sh("leftoff gc --older-than 0s");
            }
        });
        // They share content, so that each counts on chunks that a sweep may be after.
        let race = |machine: &Machine| {
            let work = |round| format!("seq {} 200000 > big; echo $HOME {round} > own", round % 2);
            (0..rounds(3)).fold(String::new(), |_, round| machine.snapshot(&work(round)))
        };
        let racers: Vec<_> = machines.iter().map(|one| scope.spawn(move || race(one))).collect();
        let last = racers.into_iter().map(|racer| racer.join()).collect();
        is_over.store(true, Relaxed);
        last
    });
    world.author.sh("leftoff verify");
    for (machine, id) in machines.iter().zip(last) {
        let target = blank(&world, "target", true);
        target.sh(&format!("leftoff restore --snapshot {}", id.unwrap()));
        assert_same(&machine.state(), &target.state());
    }
}

#[test]
fn a_file_that_changes_during_a_capture_is_stored_as_it_once_was_or_reported() {
    let world = World::new();
    let source = world.clone("source");
    let files = [("small", 1 << 10), ("large", 2 << 20)];
    for _ in 0..rounds(3) {
        let is_over = AtomicBool::new(false);
        let taken = std::thread::scope(|scope| {
            scope.spawn(|| {
                for letter in (b'a'..=b'z').cycle().take_while(|_| !is_over.load(Relaxed)) {
                    for (name, size) in files {
                        fs::write(source.ws.join("next"), vec![letter; size]).unwrap();
                        fs::rename(source.ws.join("next"), source.ws.join(name)).unwrap();
                    }
                    std::thread::sleep(Duration::from_millis(u64::from(letter % 8) * 10));
                }
            });
            crate::world::eventually(|| source.has("large"));
            let taken = source.feed("echo 1 >> a.txt; leftoff snapshot --json", b"");
            is_over.store(true, Relaxed);
            taken
        });
        assert!(matches!(taken.code, 0 | 3), "{}", taken.stderr);
        let target = blank(&world, "target", true);
        let id = taken.json()["id"].as_str().unwrap().to_owned();
        target.exits(taken.code, &format!("leftoff restore --snapshot {id}"));
        assert_eq!(target.read("a.txt"), source.read("a.txt"));
        for (name, size) in files {
            match fs::read(target.ws.join(name)) {
                Ok(bytes) => assert!(bytes == vec![bytes[0]; size], "{name} is torn"),
                Err(_) => assert_eq!(taken.says(name).code, 3),
            }
        }
    }
    hand_off(&source, &blank(&world, "target", true));
}

#[test]
fn read_only_folders_follow_their_source_for_a_user_who_is_not_root() {
    let world = World::new();
    let (source, target) = world.pair();
    for work in [
        "mkdir -p sealed/deep; echo 1 | tee sealed/deep/f src/lib.rs; chmod 444 sealed/deep/f; chmod 555 sealed sealed/deep src",
        "chmod -R u+w sealed src; echo 2 | tee sealed/deep/f sealed/new; mkdir src/more; rm src/lib.rs; chmod -R a-w sealed src",
        "chmod -R u+w sealed src; rm -r sealed; echo 3 > src/more/f",
    ] {
        source.snapshot(work);
        target.sh(&format!("{} restore", target.unprivileged()));
        assert_same(&files_under(&source.ws, false), &files_under(&target.ws, false));
    }
}
