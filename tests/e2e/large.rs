//! Large files and patches, which stay in the store until a restore needs them.

use std::io::Read;
use std::sync::atomic::Ordering::SeqCst;

use crate::world::{World, assert_same, eventually, hand_off};

const LARGE_FILE: &str = "head -c 9000000 /dev/urandom > model.bin";
const LARGE_PATCH: &str = "mkdir many; seq 1300000 | split -l 100000 - many/; echo more >> a.txt";

fn largest_chunk(world: &World) -> String {
    world.author.sh(&format!("ls -S {}/tasks/*/chunks/* | head -1", world.store().display()))
}

#[test]
fn they_arrive_whole_in_a_restore_and_a_download() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(&format!("{LARGE_FILE}; {LARGE_PATCH}"));
    hand_off(&source, &target);
    let other = world.clone("other");
    other.sh("leftoff download --to ../got; leftoff restore --from ../got");
    assert_same(&source.state(), &other.state());
}

#[test]
fn damage_to_either_changes_nothing() {
    for work in [LARGE_FILE, LARGE_PATCH] {
        let world = World::new();
        let (source, target) = world.pair();
        source.snapshot(&format!("{work}; echo more >> b.txt"));
        let before = target.bytes();
        target.sh(&format!(
            "printf damage | dd of={} bs=1 seek=99 conv=notrunc",
            largest_chunk(&world)
        ));
        target
            .exits(1, "leftoff restore")
            .says("does not match its hash")
            .says("nothing was changed");
        assert_same(&before, &target.bytes());
        target.exits(3, "leftoff download --to ../got");
        assert_eq!(target.sh("find ../got -size +8M -o -name '.leftoff*'"), "");
    }
}

#[test]
fn nor_does_damage_to_one_that_replaces_a_repository() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("git clone -q $ORIGIN model.bin");
    hand_off(&source, &target);
    source.snapshot(&format!("rm -rf model.bin; {LARGE_FILE}; echo more >> a.txt"));
    let (before, chunk) = (target.bytes(), largest_chunk(&world));
    target.exits(1, &format!("mv {chunk} ../chunk; leftoff restore")).says("nothing was changed");
    assert_same(&before, &target.bytes());
    target.sh(&format!("mv ../chunk {chunk}; leftoff restore"));
    assert_same(&source.state(), &target.state());
}

#[test]
fn a_restore_that_never_got_past_its_download_gives_the_next_no_licence() {
    for stop in [
        "leftoff restore || :",
        "mkfifo $chunk; leftoff restore & until ls .leftoff*; do sleep 0.05; done; kill -9 $!; wait",
    ] {
        let world = World::new();
        let (source, target) = world.pair();
        source.snapshot(LARGE_FILE);
        let target = target.with("chunk", largest_chunk(&world));
        target.sh(&format!("mv $chunk ../chunk; {stop}; mv ../chunk $chunk"));
        target.sh("git switch -qc side; git commit -q --allow-empty -m side; git switch -q main; git merge --no-ff --no-commit side");
        target.exits(1, "leftoff restore").says("in progress");
        assert_eq!(
            target.sh("git merge --abort; leftoff restore >&2; git status -s"),
            "?? model.bin"
        );
    }
}

#[test]
fn a_large_file_that_is_in_place_is_not_read_from_the_store() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(LARGE_FILE);
    hand_off(&source, &target);
    source.snapshot("echo more >> a.txt");
    target.sh(&format!("rm {}; leftoff restore", largest_chunk(&world)));
    assert_same(&source.state(), &target.state());
}

#[test]
fn files_that_are_in_place_do_not_cross_the_network_again() {
    let world = World::stored_in("oz");
    let (source, target) = world.pair();
    source.sh("for name in same edited; do head -c 2000000 /dev/urandom > $name; done");
    hand_off(&source, &target);
    source.snapshot("chmod +x same; printf edit | dd of=edited conv=notrunc");
    world.served.link.bytes_down.store(0, SeqCst);
    target.sh("leftoff restore");
    assert!((2_000_000..3_000_000).contains(&world.served.link.bytes_down.load(SeqCst)));
    assert_same(&source.state(), &target.state());
}

#[test]
fn a_signal_during_a_download_leaves_nothing_staged() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(LARGE_FILE);
    // The store stalls on this chunk.
    let (before, chunk) = (target.bytes(), largest_chunk(&world));
    target.sh(&format!("mv {chunk} ../chunk; mkfifo {chunk}"));
    for command in ["restore", "download --to ../got"] {
        let running = target.command(&format!("exec leftoff {command}")).spawn().unwrap();
        eventually(|| !target.sh("find .. -name '.leftoff-staged*' || :").is_empty());
        target.sh(&format!("kill {}", running.id()));
        assert_eq!(running.wait_with_output().unwrap().status.code(), Some(143));
    }
    assert_same(&before, &target.bytes());
    assert_eq!(target.sh("find ../got -name '.leftoff*' -o -name snapshot_state.json"), "");
    target.sh(&format!("mv ../chunk {chunk}; leftoff restore"));
    assert_same(&source.state(), &target.state());
}

#[test]
fn a_patch_does_not_build_on_an_edit_of_the_same_size() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo more >> a.txt");
    target.sh("sed -i 's/line 7/edit 7/' a.txt; leftoff restore --force");
    assert_same(&source.state(), &target.state());
}

#[test]
fn output_that_nobody_reads_holds_up_no_signal() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("seq -f %0200g 1000 | xargs touch");
    let mut restore = target.command("exec leftoff restore --dry-run --json").spawn().unwrap();
    restore.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    target.sh(&format!("kill {}", restore.id()));
    eventually(|| restore.try_wait().unwrap().is_some());
    assert_eq!(restore.wait().unwrap().code(), Some(143));
}
