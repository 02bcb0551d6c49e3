//! Large files and patches, which stay in the store until a restore needs them.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use leftoff_core::conformance::noise;
use leftoff_core::{Cancel, Deadline, Scratch, SnapshotSink, Transfer};
use leftoff_sink_localfs::LocalFsSink;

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

/// Overwriting, insertion, deletion and appending. Each costs at most its own bytes, and the rest of
/// a chunk on either side.
const EDITS: [&str; 4] = [
    "head -c 1000000 /dev/urandom | dd of=model.bin bs=1M seek=3 conv=notrunc",
    "{ head -c 5000000 model.bin; head -c 300000 /dev/urandom; tail -c +5000001 model.bin; } > ../new; mv ../new model.bin",
    "tail -c +700000 model.bin > ../new; mv ../new model.bin",
    "head -c 1000000 /dev/urandom >> model.bin",
];

#[test]
fn only_what_changed_in_a_large_file_crosses_the_network() {
    for store in ["git_http", "oz_keyed"] {
        let world = World::stored_in(store);
        let (source, target) = world.pair();
        source.snapshot("head -c 14000000 /dev/urandom > model.bin");
        target.sh("leftoff restore");
        for edit in EDITS {
            source.snapshot(edit);
            world.served.link.bytes_down.store(0, SeqCst);
            target.sh("leftoff restore; cmp model.bin ../../source/project/model.bin");
            let fetched = world.served.link.bytes_down.load(SeqCst);
            assert!(fetched < 5_500_000, "{store}: {fetched} bytes for {edit}");
        }
    }
}

#[test]
fn no_chunk_that_the_file_in_place_has_is_read_from_the_store() {
    // The smaller file is read before the plan, and the larger as it is written.
    for (store, size) in [("folder", 6), ("folder", 14), ("folder_keyed", 14)] {
        let world = World::stored_in(store);
        let (source, target) = world.pair();
        fs::write(source.ws.join("model.bin"), noise(1, size << 20)).unwrap();
        hand_off(&source, &target);
        let old = source.sh("find $LEFTOFF_STORE -path '*/chunks/*' -size +100k | xargs");
        // What lies between these has moved, and is as far from neither end as it was.
        source.snapshot("{ echo first; cat model.bin; echo last; } > ../new; mv ../new model.bin");
        target.sh(&format!("rm {old}; leftoff restore"));
        assert_same(&source.state(), &target.state());
    }
}

#[test]
fn an_older_file_that_changes_while_it_is_read_costs_only_a_download() {
    let (world, content) = (World::stored_in("folder"), noise(2, 24 << 20));
    let source = world.clone("source");
    let path = source.ws.join("model.bin");
    fs::write(&path, &content).unwrap();
    source.snapshot(":");
    let (sink, by) = (LocalFsSink::new(world.store()), Deadline::after(Duration::from_secs(600)));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let stored = runtime.block_on(sink.list(&"task".parse().unwrap(), by)).unwrap().remove(0);
    let (name, info) = stored.manifest.blobs.iter().max_by_key(|(_, info)| info.size).unwrap();
    let mut transfer = Transfer::new(by, Scratch::in_memory());
    transfer.defer_until = Some(Cancel::default());
    transfer.older = HashMap::from([(info.hash, path.clone())]).into();
    let fetched = runtime.block_on(sink.fetch(&stored, std::slice::from_ref(name), &transfer));
    let blob = fetched[0].as_ref().unwrap();
    let (mut reader, mut read) = (blob.open().unwrap(), vec![0]);
    reader.read_exact(&mut read).unwrap();
    fs::write(&path, noise(3, 20 << 20)).unwrap();
    reader.read_to_end(&mut read).unwrap();
    assert!(read == content);
    fs::remove_file(&path).unwrap();
    assert!(blob.read().unwrap() == content);
}

/// 400 files in 40 folders, and some that need a look of their own.
const MANY_FILES: &str =
    "for n in $(seq 40); do mkdir -p deep/$n/er; seq $n $((n + 9)) | split -l 1 - deep/$n/er/; done
    chmod +x deep/1/er/aa; ln -s aa deep/2/er/link; touch deep/3/er/db{,-wal} deep/4/er/$'\\xe9'
    echo '*.crlf text eol=crlf' > deep/.gitattributes; echo line > deep/5/er/a.crlf";

#[test]
fn a_first_checkout_is_whole_is_listed_and_can_be_taken_back() {
    let world = World::new();
    world.publish(MANY_FILES);
    let (source, target) = (world.clone("source"), world.machine("target"));
    source.snapshot(
        "echo edit >> deep/6/er/aa; rm deep/7/er/aa; chmod 700 deep/8/er; echo new > deep/9/er/new
        echo declared > deep/10/er/a.log; leftoff declare deep/10/er/a.log
        rm deep/11/er/aa; git init -q deep/11/er/aa; git -C deep/11/er/aa commit -q --allow-empty -m x",
    );
    let planned = target.json("leftoff restore --dry-run --json");
    let restored = target.json("leftoff restore --json");
    assert_eq!(planned["written"], restored["written"]);
    let written = restored["written"].as_array().unwrap();
    let written = written.iter().filter(|it| it.as_str().unwrap().contains("/deep/20"));
    assert_eq!(written.count(), 10);
    // This command trusts the index's stats, and refreshes none.
    let differing = "git diff-files --name-only -- deep/{6,7,12,2?,3?,40}";
    assert_eq!(target.sh(differing), "deep/6/er/aa\ndeep/7/er/aa");
    assert_same(&source.state(), &target.state());
    target.sh(&format!("leftoff rewind {}", restored["saved"].as_str().unwrap()));
    assert_eq!(target.sh("find . -type f"), "");
}

#[test]
fn a_file_where_a_checkout_needs_a_folder_or_a_file_is_a_conflict() {
    let world = World::new();
    world.publish(MANY_FILES);
    world.clone("source").snapshot("echo more >> a.txt");
    for (name, own) in [
        ("file", "mkdir deep; echo own > deep/20"),
        ("link", "mkdir deep ../out; ln -s ../../out deep/20"),
        ("same", "mkdir -p deep/20/er; echo own > deep/20/er/aa"),
    ] {
        let target = world.machine(name);
        target.sh(own);
        let before = target.bytes();
        target.exits(1, "leftoff restore").says("deep/20");
        assert_same(&before, &target.bytes());
    }
}

#[test]
fn the_checkpoint_of_a_restore_has_nothing_of_what_it_staged() {
    let world = World::new();
    world.publish("echo build/ > .worktreeinclude");
    let (source, target) = world.pair();
    source.snapshot("mkdir empty build; echo new | tee empty/file build/file");
    target.sh("mkdir empty build");
    let before = target.state();
    let saved = target.json("leftoff restore --json")["saved"].as_str().unwrap().to_owned();
    assert!(!target.sh(&format!("leftoff diff {saved}")).contains("leftoff-staged"));
    target.sh(&format!("leftoff rewind {saved}; mkdir -p build"));
    assert_same(&before, &target.state());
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
