//! Measures each store through the program; `docs/performance.md` has the figures.
//!
//! `scripts/peers.sh -- cargo bench -p leftoff-tests --bench stores [-- latency|memory|files|log [STORE]]`
#![allow(clippy::print_stdout, reason = "a benchmark reports")]
#![allow(dead_code, reason = "the tests use the rest of the harness")]

#[path = "../e2e/stores.rs"]
mod stores;
#[path = "../e2e/world.rs"]
mod world;

use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use world::{Machine, World};

fn latency(store: &str) {
    for files in [10, 90, 1000] {
        let world = World::stored_in(store);
        let ((source, target), link) = (world.pair(), &world.served.link);
        // Half travel in the patch, and half as files of their own.
        source.sh(&format!(
            "mkdir build; for n in $(seq {}); do seq $n $((n + 200)) | tee src/$n > build/$n; done
            leftoff declare build/*",
            files / 2
        ));
        link.delay_ms.store(50, SeqCst);
        let trips = |machine: &Machine, script: &str| {
            link.round_trips.store(0, SeqCst);
            let start = Instant::now();
            machine.sh(script);
            format!("{} ({} ms)", link.round_trips.load(SeqCst), start.elapsed().as_millis())
        };
        println!(
            "{store}, {files} files: round trips of the first snapshot {}, the next {}, a restore {}",
            trips(&source, "leftoff snapshot"),
            trips(&source, "echo more >> a.txt; leftoff snapshot"),
            trips(&target, "leftoff restore"),
        );
    }
}

/// Needs GNU time, which reports `getrusage`.
fn memory(store: &str) {
    let world = World::stored_in(store);
    let (source, target) = world.pair();
    source.sh("head -c 700000000 /dev/urandom > large");
    let patient = "--snapshot-upload-timeout 20m";
    for (machine, command) in [
        (&source, format!("snapshot {patient}")),
        (&target, "download --to ../download".into()),
        (&target, "restore".into()),
        (&source, format!("run {patient} -- sh -c 'echo more >> large'")),
    ] {
        let peak = machine.sh(&format!(
            "env time -o ../peak -f '%M KiB, %e s' leftoff {command} >&2; cat ../peak; rm -rf ../download"
        ));
        println!("{store}, 700 MB, {}: {peak}", command.split(' ').next().unwrap());
    }
}

/// A workspace with no repository, so that each file has an entry in the manifest.
fn files() {
    let world = World::stored_in("folder");
    let (source, target) = (world.machine("source"), world.machine("target"));
    for folder in 0..500 {
        fs::create_dir(source.ws.join(format!("part-{folder}"))).unwrap();
        for file in 0..100 {
            let path = source.ws.join(format!("part-{folder}/file-{file}.txt"));
            fs::write(path, format!("{folder} {file}\n")).unwrap();
        }
    }
    let stored = || {
        let sizes =
            source.sh("mkdir -p $LEFTOFF_STORE; find $LEFTOFF_STORE -type f -printf '%s\\n'");
        sizes.lines().map(|size| size.parse::<i64>().unwrap()).sum::<i64>()
    };
    for (what, machine, work, command) in [
        ("first snapshot", &source, "", "snapshot"),
        ("one edit", &source, "echo more >> part-250/file-5.txt", "snapshot"),
        ("one new file whose name others have", &source, "echo new > file-5.txt", "snapshot"),
        ("no change", &source, "", "snapshot"),
        ("list", &target, "", "list"),
        ("restore", &target, "", "restore"),
    ] {
        machine.sh(work);
        let before = stored();
        let cost = machine.sh(&format!(
            "env time -o ../peak -f '%M KiB, %e s, %U s user' leftoff {command} >&2; cat ../peak"
        ));
        println!("50,000 loose files, {what}: {cost}, {} bytes stored", stored() - before);
    }
}

/// Copies one real run, and the snapshot that carries it, under new ids.
fn log() {
    let world = World::stored_in("folder");
    let (source, target) = world.pair();
    source.sh("leftoff run --run run-00000 -- sh -c 'echo more >> a.txt'");
    let id = source.json("leftoff list --json")[0]["id"].as_str().unwrap().to_owned();
    let snapshots = world.store().join("tasks/task/snapshots");
    let document = fs::read_to_string(snapshots.join(format!("{id}.json"))).unwrap();
    let order = source.sh("find $HOME -name order");
    let runs = std::path::Path::new(&order).with_file_name("runs");
    let record = fs::read_to_string(runs.join("run-00000/run")).unwrap();
    let names: Vec<_> = (0..10_000).map(|n| format!("run-{n:05}")).collect();
    for (n, run) in names.iter().enumerate().skip(1) {
        let copy = document.replace(&id, &format!("copy-{n}-x")).replace("run-00000", run);
        fs::write(snapshots.join(format!("copy-{n}-x.json")), copy).unwrap();
        fs::create_dir(runs.join(run)).unwrap();
        let reseal = |line: &str| {
            let json = line.split_once(' ').unwrap().1.replace("run-00000", run);
            format!("{} {json}\n", leftoff_core::Hash::of(json.as_bytes()))
        };
        let record: String = record.lines().map(reseal).collect();
        fs::write(runs.join(run).join("run"), record).unwrap();
    }
    fs::write(order, names.join("\n")).unwrap();
    for (what, machine) in [
        ("local", &source.without("LEFTOFF_TASK")),
        ("stored, the first time", &target),
        ("stored", &target),
        ("both, the first time", &source),
        ("both", &source),
    ] {
        let ran =
            machine.exits(0, "env time -f '%e s, of which %U s user and %S s system' leftoff log");
        print!("log of {} runs, {what}: {}", ran.stdout.lines().count() - 1, ran.stderr);
    }
}

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |at: usize, word: &str| words.get(at).is_none_or(|given| given == word);
    let stores = ["folder", "oz"].into_iter().chain(stores::PEERS);
    for store in stores.filter(|store| is_wanted(1, store)) {
        if is_wanted(0, "latency") && store != "folder" {
            latency(store);
        }
        if is_wanted(0, "memory") {
            memory(store);
        }
    }
    if is_wanted(0, "files") {
        files();
    }
    if is_wanted(0, "log") {
        log();
    }
}
