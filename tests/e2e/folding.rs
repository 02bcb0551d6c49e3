//! A disk like a Mac's, which folds case and Unicode forms and holds only UTF-8 names.

use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::world::{Machine, World, assert_same, eventually, files_under, rounds, skip};

/// Names a Python that has fusepy.
const PYTHON_VARIABLE: &str = "LEFTOFF_TEST_PYTHON";
const FORMS: &str = r"nfc=$'caf\xc3\xa9' nfd=$'cafe\xcc\x81'";
/// Such a disk may ignore a rename that changes only the spelling.
const RESPELL: &str = r#"respell() { mv "$1" moving; mv moving "$2"; }"#;

/// A machine whose workspace is an empty folder on such a disk.
struct Mac {
    machine: Machine,
    disk: PathBuf,
    server: Child,
}

impl Mac {
    fn empty(world: &World) -> Option<Self> {
        let machine = world.machine("mac");
        let [disk, backing] = ["disk", "backing"].map(|name| machine.root.join(name));
        machine.sh("mkdir -p ../disk ../backing/project");
        let server = Command::new(std::env::var_os(PYTHON_VARIABLE).unwrap_or("python3".into()))
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/folding_fs.py"))
            .args([&backing, &disk])
            .stderr(Stdio::null())
            .spawn();
        let is_mounted = || disk.metadata().unwrap().dev() != backing.metadata().unwrap().dev();
        let server = server.ok().and_then(|mut server| {
            eventually(|| is_mounted() || server.try_wait().unwrap().is_some());
            is_mounted().then_some(server)
        });
        if server.is_none() {
            skip("it needs FUSE, libfuse 2, and a Python with fusepy");
        }
        Some(Self { machine: machine.at(&disk.join("project")), disk, server: server? })
    }

    fn clone(world: &World) -> Option<Self> {
        Self::empty(world).inspect(|mac| _ = mac.sh("git clone -q --no-local $ORIGIN . 2>&-"))
    }
}

impl Deref for Mac {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}

impl Drop for Mac {
    fn drop(&mut self) {
        let unmount = r#"fusermount -uz "$0" || umount --lazy "$0""#;
        let _ = Command::new("sh").args(["-c", unmount]).arg(&self.disk).output();
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}

fn files(machine: &Machine) -> std::collections::BTreeMap<String, String> {
    files_under(&machine.ws, false)
}

/// Does some work, and checks that just its result arrives.
#[track_caller]
fn carry(source: &Machine, target: &Machine, work: &str) {
    source.snapshot(&format!("{FORMS}; {RESPELL}; {work}"));
    target.sh("leftoff restore");
    assert_same(&files(source), &files(target));
}

const RESPELLINGS: [&str; 10] = [
    "respell a.txt A.txt",
    "git add -A; git mv b.txt B.TXT; echo work >> B.TXT",
    "respell src SRC; echo new > SRC/new.rs",
    "git add -A; git commit -qm work; respell A.txt a.txt",
    "echo one > $nfc; mkdir Empty",
    "respell $nfc $nfd; respell Empty empty",
    "rm B.TXT; mkdir b.txt; echo inner > b.txt/file",
    "rm -r b.txt; echo again > B.txt",
    "mkdir -p deep/er; echo 1 > deep/er/x; ln -s a.txt link",
    "respell deep/er deep/Er; respell deep Deep; respell link LINK",
];

#[test]
fn renames_by_spelling_alone_arrive_on_a_mac() {
    let world = World::new();
    let (linux, Some(mac)) = (world.clone("linux"), Mac::clone(&world)) else { return };
    RESPELLINGS.iter().for_each(|work| carry(&linux, &mac, work));
}

#[test]
fn renames_by_spelling_alone_leave_a_mac() {
    let world = World::new();
    let (linux, Some(mac)) = (world.clone("linux"), Mac::clone(&world)) else { return };
    RESPELLINGS.iter().for_each(|work| carry(&mac, &linux, work));
}

#[test]
fn renames_by_spelling_alone_travel_in_a_plain_folder() {
    let world = World::new();
    let (linux, Some(mac)) = (world.machine("linux"), Mac::empty(&world)) else { return };
    carry(&linux, &mac, "mkdir src; echo 1 > src/lib.rs; echo 2 > a.txt");
    carry(&mac, &linux, "respell a.txt A.txt; respell src Src");
    carry(&linux, &mac, "respell A.txt a.TXT; respell Src SRC; echo 3 >> SRC/lib.rs");
}

#[test]
fn renames_by_spelling_alone_are_rewound_and_undone() {
    let world = World::new();
    let Some(mac) = Mac::clone(&world) else { return };
    let mac = &mac.without("LEFTOFF_TASK");
    for (number, work) in RESPELLINGS.iter().enumerate() {
        let (before, then) = (files(mac), mac.json("leftoff checkpoint --json")["id"].clone());
        let mac = &mac.with("WORK", format!("{FORMS}; {RESPELL}; {work}"));
        mac.sh(&format!(r#"leftoff run --run r{number} -- bash -ec "$WORK""#));
        let (after, now) = (files(mac), mac.json("leftoff checkpoint --json")["id"].clone());
        // It takes birth times to tell who made an empty folder, and this disk has none.
        if !work.contains("Empty") {
            mac.sh(&format!("leftoff undo r{number}"));
            assert_same(&before, &files(mac));
        }
        for (checkpoint, wanted) in [(&now, &after), (&then, &before), (&now, &after)] {
            mac.sh(&format!("leftoff rewind {checkpoint}"));
            assert_same(wanted, &files(mac));
        }
    }
}

#[test]
fn random_work_goes_back_and_forth() {
    for seed in 0..rounds(1) {
        let world = World::new();
        let (linux, Some(mac)) = (world.clone("linux"), Mac::clone(&world)) else { return };
        let (mut random, machines) = (fastrand::Rng::with_seed(seed), [&linux, &*mac]);
        for _ in 0..8 {
            let mut work = String::from(":");
            for _ in 0..3 {
                let (folder, name) =
                    (["", "src/", "lib/"][random.usize(..3)], random.char('a'..='c'));
                let other = if random.bool() { "^" } else { "," };
                // Whatever its spelling is by now, so that Linux never has two.
                work += &format!(
                    "; d=$(find . -maxdepth 1 -iname '{}' | cut -c3-); d=${{d:-./{folder}}}; mkdir -p $d
                    f=$(find $d -maxdepth 1 -iname {name}.txt -printf %f); ",
                    folder.trim_end_matches('/')
                );
                work += &match random.u8(..6) {
                    0 | 1 => format!("echo {} >> $d/${{f:-{name}.txt}}", random.u32(..)),
                    2 => format!("[ -z $f ] || respell $d/$f $d/${{f{other}}}"),
                    3 => format!("[[ $d = .* ]] || respell $d ${{d{other}}}"),
                    4 => "[ -z $f ] || rm $d/$f".into(),
                    _ => "git rm -rqf --cached .; git add -A; git commit -qm work --allow-empty"
                        .into(),
                };
            }
            let from = random.usize(..2);
            carry(machines[from], machines[1 - from], &work);
        }
    }
}

#[test]
fn a_folder_is_spelled_anew_with_the_ignored_files_in_it() {
    let world = World::new();
    let (linux, Some(mac)) = (world.clone("linux"), Mac::clone(&world)) else { return };
    linux.snapshot("git mv src Src; git commit -qm rename");
    assert_eq!(
        mac.sh("echo 1 > src/own.log; leftoff restore >&2; echo S*/*"),
        "Src/lib.rs Src/own.log"
    );
}

#[test]
fn of_two_names_that_are_one_the_second_is_named_and_survives_the_way_back() {
    let world = World::new();
    let (linux, Some(mac)) = (world.clone("linux"), Mac::clone(&world)) else { return };
    linux.snapshot(&format!(
        "{FORMS}; for name in Notes.md notes.md A.txt SRC $nfc $nfd $'caf\\xe9' z.txt; do echo $name > $name; done
        git add notes.md Notes.md; mkdir new; echo 1 > new/x; echo 2 > new/X; ln -s .. New"
    ));
    let before = files(&linux);
    let restored = mac.exits(3, "leftoff restore");
    for name in ["notes.md: this disk takes it for", "A.txt: ", "SRC: ", "cannot hold such a name"]
    {
        restored.says(name);
    }
    for (name, content) in files(&mac) {
        assert_eq!(before.get(&name), Some(&content), "{name}");
    }
    assert!(mac.has("z.txt") && mac.read("a.txt").starts_with("a.txt"));

    mac.snapshot("echo more > more.txt");
    linux.sh("leftoff restore; rm more.txt");
    assert_same(&before, &files(&linux));
}

#[test]
fn committed_twins_are_no_work_of_a_macs() {
    let world = World::new();
    world.publish(&format!(
        "{FORMS}; mkdir Docs docs; for name in Twin twin Docs/a docs/b Docs/c docs/c $'caf\\xe9' $nfc; do echo same > $name; done"
    ));
    let (linux, Some(mac)) = (world.clone("linux"), Mac::empty(&world)) else { return };
    linux.snapshot("echo work >> a.txt");
    mac.exits(3, "leftoff restore").says("twin: this disk takes it for");
    assert_eq!(mac.sh("git config core.ignoreCase"), "true");

    let mut wanted = files(&linux);
    mac.snapshot(&format!(
        "{FORMS}; {RESPELL}; git config core.precomposeUnicode true; respell $nfc $nfd; echo edit >> docs/b"
    ));
    linux.sh("leftoff restore");
    assert_eq!(linux.sh("git status --short"), " M a.txt\n M docs/b");
    wanted.insert("docs/b".into(), files(&linux)["docs/b"].clone());
    assert_same(&wanted, &files(&linux));

    linux.snapshot("echo again >> docs/b");
    assert_eq!(mac.sh("leftoff restore >&2; cat docs/b"), "same\nedit\nagain");
}

#[test]
fn a_local_file_of_another_spelling_is_a_conflict() {
    let world = World::new();
    let (linux, Some(mac)) = (world.clone("linux"), Mac::clone(&world)) else { return };
    linux.snapshot("echo theirs > Notes.md");
    mac.exits(1, "echo ours > notes.md; leftoff restore").says("notes.md");
    let saved = mac.json("leftoff restore --force --json")["saved"].clone();
    assert_same(&files(&linux), &files(&mac));
    assert_eq!(
        mac.sh(&format!("leftoff rewind {saved} >&2; grep -r ours *.md -H")),
        "notes.md:ours"
    );
}

#[test]
fn a_file_that_is_declared_in_another_spelling_travels_once() {
    let world = World::new();
    let (linux, Some(mac)) = (world.clone("linux"), Mac::clone(&world)) else { return };
    carry(&mac, &linux, "echo 1 >> A.TXT; echo 2 > Run.log; leftoff declare A.TXT run.log RUN.log");
}

#[test]
fn branches_that_differ_in_case_alone_do_not_stop_a_restore() {
    let world = World::new();
    let (linux, Some(mac)) = (world.clone("linux"), Mac::clone(&world)) else { return };
    linux.snapshot(
        "git branch Fix; git commit -qm more --allow-empty; git branch fix; echo 1 >> a.txt",
    );
    mac.exits(0, "leftoff restore").says("fix differs only in case");
    assert_eq!(mac.sh("git rev-parse Fix main"), linux.sh("git rev-parse Fix main"));
}
