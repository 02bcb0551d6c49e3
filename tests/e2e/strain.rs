//! Work survives a full disk, a busy agent, a database in use, a power cut and root.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};

use crate::faults::with_room;
use crate::hooks::{event, prompt};
use crate::world::{Machine, World, assert_same, hand_off, rounds};

/// It overwrites the only copy of `notes`, and its record needs room.
const AGENT: &str = "echo agent > notes; rm b.txt; head -c 300K /dev/urandom > new";

#[test]
fn a_run_that_ends_on_a_full_disk_can_be_undone_once_there_is_room() {
    let world = World::new();

    let machine = world.clone("machine").without("LEFTOFF_TASK");
    machine.sh("echo 'my only copy' > notes");
    let before = machine.state();
    let (start, stop) = (prompt("Go"), event("Stop", json!({})));
    let tool = |name| event(name, json!({"tool_name": "Bash", "tool_input": {"command": "work"}}));
    let work = format!("{}; {AGENT}; {}", tool("PreToolUse"), tool("PostToolUse"));
    for run in [
        format!("leftoff begin 1 --pid $$; {AGENT}; ! ({})", with_room(0, "end 1")),
        format!("leftoff begin 2; {AGENT}; ! ({}); leftoff end 2", with_room(64, "end 2")),
        with_room(64, &format!("run -- bash -c 'ulimit -Sf unlimited; {AGENT}'")),
        format!("{start}; {work}; trap '' XFSZ; ulimit -f 0; {stop}; exit"),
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
        // A file that has another name in `.git` takes no room of its own.
        let sizes = target.sh("find ~/.local/state -type f -links 1 ! -name order -printf '%s\n'");
        sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum()
    };
    let (before, gc) = (used(), "leftoff gc --older-than 0s");
    let said = target.exits(0, &format!("{gc} --dry-run"));
    said.says("1 run, 5 checkpoints and 3 other items, 2.9");
    let planned = target.json(&format!("{gc} --dry-run --json"))["records"].take();
    assert_eq!(used(), before);
    assert_eq!(target.json(&format!("{gc} --json"))["records"], planned);
    assert!(planned["bytes"].as_u64().unwrap().abs_diff(before - used()) < 1000);
    let removed = planned["removed"].as_array().unwrap();
    removed.iter().for_each(|it| _ = said.says(it["path"].as_str().unwrap()));
    assert_eq!(
        Vec::from_iter(removed.iter().map(|it| it["kind"].as_str().unwrap())),
        ["attachments", "session", "scratch"]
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
    target.exits(0, "leftoff diff 0s").says("-precious");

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

/// Calls `work` while another thread repeats `step`.
fn meanwhile<T>(step: impl Fn(u32) + Sync, work: impl FnOnce() -> T) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(|_| !is_over.load(Relaxed)).for_each(&step));
        let _stop = Stop(&is_over);
        work()
    })
}

const FOLDERS: &str = "for d in $(seq 20); do mkdir m$d; seq 20 | split -l1 - m$d/; done";

#[test]
fn a_file_that_keeps_moving_is_stored_under_some_name_or_reported() {
    let world = World::new();
    world.publish(&format!(
        "{FOLDERS}; mkdir -p tracked/deep; echo 1 | tee tracked/deep/f tracked/g"
    ));
    let untracked = "mkdir -p p/deep; echo precious > p/deep/f";
    let nested = format!("{untracked}; git init -q p; git -C p commit -q --allow-empty -m one");
    for (number, (is_clone, work, here, there)) in [
        (true, untracked, "p", "q"),
        (true, untracked, "p/deep/f", "m1/f"),
        (true, "echo precious >> tracked/deep/f", "tracked", "m9/tracked"),
        (true, "echo precious >> tracked/g; git add -u", "tracked/g", "g"),
        (true, "mkdir p; { echo precious; seq 200000; } > p/large", "p", "m1/p"),
        (true, &nested, "p", "q"),
        (true, &nested, "p/deep", "m1/deep"),
        (false, &format!("{FOLDERS}; {untracked}"), "p", "m1/p"),
        (false, &nested, "p/deep/f", "f"),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("machine{number}");
        let source = if is_clone { world.clone(&name) } else { world.machine(&name) };
        source.sh(work);
        let [here, there] = [here, there].map(|path| source.ws.join(path));
        let step = |count: u32| {
            for (from, to) in [(&here, &there), (&there, &here)] {
                fs::rename(from, to).unwrap();
                std::thread::sleep(Duration::from_micros(u64::from(count % 5).pow(2) * 500));
            }
        };
        meanwhile(step, || {
            for round in 0..rounds(4) {
                let source = source.with("LEFTOFF_TASK", format!("{name}-{round}"));
                match source.feed("leftoff snapshot", b"") {
                    taken if taken.code == 3 => _ = taken.says("incomplete"),
                    taken => {
                        assert_eq!(taken.code, 0, "{}", taken.stderr);
                        source.sh(
                            "rm -rf ../got; leftoff download --to ../got; grep -rq precious ../got",
                        );
                    }
                }
            }
        });
    }
}

#[test]
fn nothing_is_deleted_in_a_folder_where_files_kept_moving() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 > src/new");
    hand_off(&source, &target);
    source.snapshot("rm src/new src/lib.rs b.txt; echo 2 > src/other");
    source.sh("leftoff download --to ../got");
    let file = source.root.join("got/handoff/snapshot_state.json");
    let mut manifest: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    manifest["omissions"] = json!([{"path": source.ws.join("src"), "reason": "unreadable"}]);
    fs::write(&file, manifest.to_string()).unwrap();
    target.exits(3, "leftoff restore --from ../../source/got");
    assert_eq!(target.sh("echo *.txt src/*"), "a.txt src/lib.rs src/new src/other");
}

#[test]
fn temporary_files_make_no_snapshot_incomplete() {
    let world = World::new();
    world.publish(FOLDERS);
    for (name, source) in [("clone", world.clone("clone")), ("plain", world.machine("plain"))] {
        let source = source.with("LEFTOFF_TASK", name);
        source.sh("mkdir -p m1 m2; echo work > m1/work; touch m1/old.log");
        let folder = |count: u32| source.ws.join(format!("m{}/tmp{count}", 1 + count % 2));
        let step = |count: u32| {
            fs::create_dir(folder(count)).unwrap();
            fs::write(folder(count).join("part"), count.to_string()).unwrap();
            fs::rename(folder(count).join("part"), folder(count).with_extension("o")).unwrap();
            if let Some(old) = count.checked_sub(20) {
                fs::remove_dir(folder(old)).unwrap();
                fs::remove_file(folder(old).with_extension("o")).unwrap();
            }
            std::thread::sleep(Duration::from_micros(500));
        };
        meanwhile(step, || (0..rounds(6)).for_each(|_| _ = source.sh("leftoff snapshot")));
    }
}

/// Runs statements on a database, and ends as a crash does, which leaves its log.
fn sql(database: &str, statements: &str) -> String {
    let python = "import os, sqlite3, sys; c = sqlite3.connect(sys.argv[1], isolation_level=None); \
        [c.execute(it) for it in sys.argv[2].split(\";\")]; os._exit(0)";
    format!("python3 -c '{python}' {database} '{statements}'")
}

/// The sum of the rows, in a sound copy of the database.
fn rows(machine: &Machine, database: &str) -> u64 {
    let python = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); \
        assert c.execute(\"pragma integrity_check\").fetchall() == [(\"ok\",)]; \
        print(c.execute(\"select total(x) from t\").fetchone()[0].__int__())";
    let copy = format!("rm -rf ../copy; mkdir ../copy; cp {database}* ../copy");
    machine
        .sh(&format!("{copy}; python3 -c '{python}' ../copy/$(basename {database})"))
        .parse()
        .unwrap()
}

const IGNORE_LOGS: &str = r"printf '*-wal\n*-shm\n*-journal\n' >> .gitignore";
const CREATE: &str = "create table t(x, y); insert into t values (1, 0); pragma journal_mode=wal";
const INSERT: &str = "insert into t values (10, 0)";

#[test]
fn a_database_arrives_with_its_log_wherever_it_travels() {
    let world = World::new();
    let large =
        format!("create table pad(x); insert into pad values (randomblob(2000000)); {CREATE}");
    world.publish(&format!(
        "{IGNORE_LOGS}; {}; {}; {}",
        sql("clean.db", CREATE),
        sql("changed.db", CREATE),
        sql("clean-large", &large)
    ));
    let (source, target) = world.pair();
    source.sh("mkdir build; leftoff declare build/declared; echo text | tee notes notes-wal");
    source.sh(&sql("changed.db", "create table more(x); pragma wal_checkpoint"));
    source
        .sh(&[sql("src/new", CREATE), sql("large", &large), sql("build/declared", CREATE)]
            .join(";"));
    let logged = ["clean.db", "changed.db", "clean-large", "src/new", "large", "build/declared"];
    logged.iter().for_each(|database| _ = source.sh(&sql(database, INSERT)));
    let spilled = "create table t(x, y); insert into t values (11, randomblob(99999)); pragma cache_size=1; \
        begin; update t set x = 5, y = randomblob(999999)";
    source.sh(&sql("hot", spilled));

    let before = source.bytes();
    source.sh("leftoff snapshot");
    assert_same(&before, &source.bytes());
    target.sh("leftoff restore");
    for database in logged.iter().chain(&["hot"]) {
        assert_eq!(rows(&target, database), 11, "{database}");
    }
    assert!(target.has("hot-journal") && !target.has("notes-wal") && !target.has("large-shm"));
    target.exits(0, "leftoff snapshot").says("Nothing has changed");

    let [plain, other] =
        ["plain", "other"].map(|it| world.machine(it).with("LEFTOFF_TASK", "plain"));
    plain.snapshot(&[IGNORE_LOGS, &sql("db", CREATE), &sql("db", INSERT)].join(";"));
    other.sh("leftoff restore");
    assert_eq!(rows(&other, "db"), 11);
}

#[test]
fn a_log_at_the_target_neither_corrupts_what_arrives_nor_is_lost() {
    let world = World::new();
    world.publish(&format!("{IGNORE_LOGS}; {}", sql("tracked", CREATE)));
    let checkpoint = "pragma wal_checkpoint(truncate)";
    for (number, (database, at_source, at_target)) in [
        ("tracked", INSERT, "insert into t values (100, 0)"),
        (
            "tracked",
            &format!("{INSERT}; pragma journal_mode=delete"),
            "insert into t values (100, 0)",
        ),
        ("tracked", INSERT, &format!("insert into t values (100, 0); {checkpoint}")),
        ("new", &format!("{INSERT}; pragma journal_mode=delete"), "insert into t values (100, 0)"),
    ]
    .into_iter()
    .enumerate()
    {
        let [source, target] = ["source", "target"].map(|it| {
            world.clone(&format!("{it}{number}")).with("LEFTOFF_TASK", number.to_string())
        });
        source.snapshot(&sql("new", CREATE));
        target.sh("leftoff restore");
        source.snapshot(&sql(database, at_source));
        target.sh(&sql(database, at_target));
        let before = target.bytes();
        target.exits(1, "leftoff restore").says(database);
        assert_same(&before, &target.bytes());
        let saved = target.json("leftoff restore --force --json")["saved"].take();
        assert!(!target.has(&format!("{database}-shm")));
        assert_eq!(rows(&target, database), 11, "case {number}");
        target.sh(&format!("leftoff rewind {saved}"));
        assert_eq!(rows(&target, database), 101, "case {number}");
    }

    // A log without a database holds nothing of use, and one that came here is only superseded.
    let (source, target) = world.pair();
    target.sh(&format!(
        "{}; {}; rm db",
        sql("db", CREATE),
        sql("db", "insert into t values (100, 0)")
    ));
    let plainly = "pragma journal_mode=delete";
    for (work, sum) in [
        (format!("{CREATE}; {plainly}"), 1),
        (format!("pragma journal_mode=wal; {INSERT}"), 11),
        (format!("{INSERT}; {plainly}"), 21),
    ] {
        source.snapshot(&sql("db", &work));
        target.sh("leftoff restore");
        assert_eq!((rows(&target, "db"), target.has("db-wal")), (sum, source.has("db-wal")));
    }
}

#[test]
fn a_log_whose_database_stays_behind_is_not_put_beside_another() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(&format!("{}; {}", sql("data.log", CREATE), sql("data.log", INSERT)));
    target.sh(&sql("data.log", "create table t(x); insert into t values (7)"));
    target.exits(0, "leftoff restore").says("data.log-wal is not written");
    assert_eq!(rows(&target, "data.log"), 7);
}

/// Commits transactions that keep the sum of the rows, and fails on any lock.
struct Writer(Child);

impl Writer {
    fn start(machine: &Machine, mode: &str) -> Self {
        let python = format!(
            r#"import random, sqlite3, time
c = sqlite3.connect("db", isolation_level=None, timeout=0)
c.executescript("pragma journal_mode={mode}; pragma synchronous=off; pragma wal_autocheckpoint=100; create table t(x, y)")
c.executemany("insert into t values (1, randomblob(3000))", [()] * 500)
print(flush=True)
while True:
    c.execute("begin")
    for change in (1, -1) * 5:
        c.execute("update t set x = x + ?, y = randomblob(3000) where rowid = ?", (change, random.randint(1, 500)))
    c.execute("commit")
    time.sleep(random.random() / 200)"#
        );
        let mut command = machine.command(&format!("exec python3 -c '{python}'"));
        let mut child = command.stderr(Stdio::inherit()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        Self(child)
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

#[test]
fn a_database_with_a_writer_at_work_arrives_as_it_was_at_one_moment() {
    let world = World::new();
    world.publish(IGNORE_LOGS);
    for mode in ["wal", "delete", "persist"] {
        let [source, target] = ["source", "target"]
            .map(|it| world.clone(&format!("{it}-{mode}")).with("LEFTOFF_TASK", mode));
        let mut writer = Writer::start(&source, mode);
        for _ in 0..rounds(3) {
            source.sh("leftoff snapshot");
            target.sh("leftoff restore");
            assert_eq!(rows(&target, "db"), 500, "{mode}");
        }
        assert!(writer.0.try_wait().unwrap().is_none());
    }
}
