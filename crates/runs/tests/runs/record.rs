use std::fs;
use std::os::unix::fs::MetadataExt;

use bstr::ByteSlice;
use leftoff_runs::{About, Attribution, ChangeKind, Error, Status};

use crate::world::*;

#[test]
fn a_record_holds_this_run_alone_and_git_applies_its_diff() {
    let world = World::repo("echo dirty >> a; echo loose > loose; cp -a . ../copy");
    let script = format!(
        "echo more >> a; mv b moved; chmod +x dir/c; : > empty; printf x > 'sp ace'; {COMMIT}
         rm loose; ln -s a loose; printf 'caf\\351\\n' > \"$(printf 'n\\351')\""
    );
    let record = world.run("r", &script);
    let kinds: Vec<_> = record.files.iter().map(|file| file.kind).collect();
    use ChangeKind::*;
    assert_eq!(kinds, [Modified, Deleted, Modified, Added, TypeChanged, Added, Added, Added]);
    assert_eq!((record.summary.lines_added, record.summary.lines_removed), (5, 2));
    fs::write(world.home.path().join("diff"), record.diff.unwrap()).unwrap();
    world.sh("cd ../copy; git apply ../diff");
    assert_eq!(files_in(&world.home.path().join("copy")), world.files());
}

#[test]
fn no_change_is_empty_and_a_failed_capture_is_null() {
    let world = World::repo("echo dirty >> a");
    let record = world.run("same", &format!("touch a b; cp b x; mv x b; {COMMIT}; touch excluded"));
    assert_eq!((record.changed_files, record.diff), (Some(vec![]), Some("".into())));
    let record = world.run("gone", "rm -rf ../ws");
    assert_eq!((&record.changed_files, &record.diff), (&None, &None));
    assert!(record.error.unwrap().contains("could not be captured"));
    assert!(matches!(world.undo("gone"), Err(Error::NotCaptured(_))));
}

#[test]
fn the_repository_is_only_read_and_nothing_clean_is_stored() {
    let world = World::repo(&format!(
        "head -c 90000 /dev/urandom > d; {COMMIT}; git gc -q; echo e > e; git add e"
    ));
    let git = files_in(&world.workspace.join(".git"));
    world.begin("r");
    assert!(size_of(&world.state.join("timeline/chunks")) < 2000);
    world.sh("echo more >> a");
    world.end("r");
    world.undo("r").unwrap();
    assert_eq!(files_in(&world.workspace.join(".git")), git);
    assert_eq!(world.sh("ls ../state/runs/open"), "");
}

#[test]
fn objects_last_while_an_open_run_may_need_them() {
    let world = World::repo("");
    world.begin("long");
    world.sh(&format!("rm -rf .git b dir; git init -q; {COMMIT}"));
    world.run("short", "true");
    world.collect();
    assert!(world.end("long").diff.unwrap().contains_str("\n-b\n"));
    world.collect();
    assert_eq!(world.sh("find .git -type f -links +1; ls ../state/timeline"), "");
}

const DESTROY: &str = "git reset -q --hard HEAD~; git reflog expire --expire=now --all
    git gc -q --prune=now; echo new > a; rm -rf .git ../origin";
const HISTORIES: [&str; 6] = [
    "",
    "git gc -q",
    "git update-index --split-index; git update-index --index-version 4",
    "git gc -q; mv .git ../origin; git clone -qsn ../origin t; mv t/.git .; rmdir t; git reset -q",
    "mv .git ../origin; git --git-dir ../origin config core.bare true; rm -r ./*; git -C ../origin worktree add -q ../ws",
    "git sparse-checkout set --sparse-index nothing",
];

fn survives_the_repository(state: Option<&std::path::Path>) {
    for (at, history) in HISTORIES.iter().enumerate() {
        let mut world = World::repo(&format!("echo later > b; echo d > d; {COMMIT}\n{history}"));
        world.state = state.map_or(world.state, |state| state.join(at.to_string()));
        world.round_trip(DESTROY, &["a", "b", "d"]);
    }
}

#[test]
fn a_record_survives_the_loss_of_the_repository() {
    survives_the_repository(None);
}

#[test]
fn state_on_another_file_system_copies_once() {
    let Ok(other) = tempfile::tempdir_in("/dev/shm") else { return };
    survives_the_repository(Some(other.path()));
    let mut world = World::repo("git gc -q");
    world.state = other.path().join("shared");
    if other.path().metadata().unwrap().dev() != world.workspace.metadata().unwrap().dev() {
        let packs = ["one", "two"].map(|run| {
            world.begin(run);
            let packs = world.state.join("timeline/sources/repo/*/objects/pack/*.pack");
            let pack = world.sh(&format!("stat -c %i {}", packs.display()));
            world.end(run);
            pack
        });
        assert_eq!(packs[0], packs[1]);
    }
}

#[test]
fn history_that_is_too_large_is_not_copied_to_another_file_system() {
    let Ok(other) = tempfile::tempdir_in("/dev/shm") else { return };
    let history = format!(
        "head -c 5000000 /dev/urandom > old; {COMMIT}; rm old; {COMMIT}; git gc -q; git update-ref refs/remotes/origin/main HEAD"
    );
    let mut world = World::repo(&history);
    (world.state, world.budget) = (other.path().join("state"), 4 << 20);
    let git = files_in(&world.workspace.join(".git"));
    world.round_trip("echo 1 >> a", &["a"]);
    assert_eq!(files_in(&world.workspace.join(".git")), git);
    let first = files_in(&world.state);
    world.sh(&format!("echo 2 >> b; {COMMIT}"));
    world.round_trip("rm -rf .git b dir", &["b", "dir/c"]);
    let (now, mut copies) = (files_in(&world.state), first.keys());
    assert!(copies.all(|path| path.extension() != Some("pack".as_ref()) || now.contains_key(path)));
    assert!(size_of(&world.state) < 100_000);
}

#[test]
fn a_fifo_is_no_file() {
    let world = World::repo("rm a; mkfifo a");
    assert_eq!(changed(&world.run("r", "rm b; mkfifo b new")), ["b"]);
}

#[test]
fn a_change_of_ignore_rules_adds_and_deletes_nothing() {
    let world = World::repo(
        "printf 'build/\\n*.log\\n' > .gitignore; echo hidden > .git/info/exclude; mkdir build
         echo 1 | tee build/old x.log y.log hidden notes",
    );
    let script = "git add -f y.log; git commit -qm y; echo 2 > z.log; echo 2 >> build/old";
    assert_eq!(changed(&world.run("ignored", script)), [""; 0]);
    world.round_trip("echo notes > .gitignore; : > .git/info/exclude", &[".gitignore"]);
    world.round_trip("echo notes >> .git/info/exclude; echo 2 >> notes", &["notes"]);
    world.round_trip("echo 2 >> y.log", &["y.log"]);

    let record = world.run("seen", "rm .gitignore; echo 3 >> x.log; echo 3 > build/new");
    assert_eq!(changed(&record), [".gitignore", "build/new", "x.log"]);
    assert!(record.files[2].cut_short && record.files[2].kind == ChangeKind::Modified);
    assert_eq!(world.undo("seen").unwrap().spared.len(), 2);
    assert_eq!(world.sh("cat x.log"), "1\n3\n");
}

#[test]
fn converted_files_come_back_as_they_were_on_disk() {
    let world = World::repo(&format!(
        "git config filter.up.clean 'tr a-z A-Z'; git config filter.up.smudge 'tr A-Z a-z'
         printf '* text=auto\\n*.up filter=up\\n' > .gitattributes
         printf 'one\\r\\n' > crlf; echo lower > x.up; {COMMIT}"
    ));
    world.begin("stored");

    assert_eq!(changed(&world.end("stored")), [""; 0]);
    world.round_trip(
        "echo two | tee -a crlf x.up a; rm .gitattributes",
        &[".gitattributes", "a", "crlf", "x.up"],
    );
}

#[test]
fn a_blob_that_was_not_on_disk_is_never_taken_for_the_earlier_content() {
    let world = World::repo(
        "printf 'one\\r\\n' > crlf; git -c core.autocrlf=input add crlf; git -c core.autocrlf=input commit -qm c",
    );
    let record = world.run("r", "echo two >> crlf");
    assert!(record.files[0].cut_short);
    assert_eq!(world.undo("r").unwrap().spared.len(), 1);
}

#[test]
fn nested_repositories_come_and_go() {
    let world = World::repo(&format!(
        "git init -q --object-format=sha256 in; (cd in; echo 1 > f; echo 2 > g; {COMMIT}; echo 3 > h)
         git clone -q . ../up; git -c protocol.file.allow=always submodule -q add \"$HOME/up\" sub"
    ));
    world.round_trip("echo x | tee -a in/f in/h sub/b", &["in/f", "in/h", "sub/b"]);
    world.round_trip("git init -q dir; echo x > dir/new", &["dir/new"]);
    world.round_trip("git clone -q ../up new", &["new/a", "new/b", "new/dir/c"]);
    world.round_trip("rm -rf sub/.git; echo x >> sub/a", &["sub/a"]);
    world.round_trip("mv in ../away; ln -s ../away in", &["in", "in/f", "in/g", "in/h"]);
}

#[test]
fn a_plain_folder_works_and_its_own_state_is_not_listed() {
    let mut world = World::plain("echo 1 > a; echo 2 > b; echo skip > .gitignore");
    world
        .round_trip(&format!("git init -q; echo 3 >> a; rm b; {COMMIT}; rm -rf .git"), &["a", "b"]);
    world.state = world.workspace.join("state");
    assert_eq!(changed(&world.run("r", "touch skip new")), ["new"]);
}

#[test]
fn large_and_binary_files_get_a_note_and_can_be_undone() {
    let setup = format!("seq 900000 > big; printf 'a\\0' > bin; {COMMIT}; echo 1 >> big; {COMMIT}");
    // Loose, and then as a delta.
    for pack in ["", "git gc -q --aggressive; git checkout -q HEAD~"] {
        let world = World::repo(&format!("{setup}\n{pack}"));
        assert_eq!(changed(&world.run("touched", "touch big")), [""; 0]);
        let record = world.round_trip("echo x | tee -a big bin", &["big", "bin"]);
        let flags: Vec<_> = record.files.iter().map(|file| (file.binary, file.cut_short)).collect();
        assert_eq!(flags, [(false, true), (true, true)]);
        assert!(record.diff.unwrap().len() < 300);
        world.round_trip("chmod +x big", &["big"]);
    }
}

#[test]
fn the_diff_is_bounded() {
    let world = World::plain("");
    let record = world.run("r", "for n in $(seq 11); do seq -f \"$n %0999g\" 1000 > $n; done");
    assert!(record.diff.unwrap().len() <= 8 << 20);
    assert_eq!(record.files.iter().filter(|file| file.cut_short).count(), 3);
    assert_eq!(record.summary.lines_added, 11_000);
}

#[test]
fn a_run_that_is_begun_again_keeps_its_first_state() {
    let world = World::repo("");
    world.begin("r");
    world.sh("echo 1 >> a; echo 1 >> b");
    let first = world.run("r", "echo 2 >> a");
    assert_eq!((changed(&first), first.summary.lines_added), (vec!["a".into(), "b".into()], 3));
    world.sh("echo user >> b");
    assert_eq!(world.runs().end(&id("r"), Status::Failed, None, &go()).unwrap(), first);

    let second = world.run("r", "echo 3 >> a; touch new");
    assert_eq!(changed(&second), ["a", "b", "new"]);
    assert_eq!(second.summary.started_at, first.summary.started_at);
    assert_eq!(second.files[1].attribution, Attribution::Unknown);
    world.undo("r").unwrap();
    assert_eq!(world.sh("git status -s"), " M b\n");
    assert_eq!(world.runs().list(10).unwrap().len(), 2);
}

#[test]
fn a_checkpoint_says_what_is_new_and_a_live_view_stores_none() {
    let (world, run) = (World::repo(""), id("r"));
    let runs = world.runs();
    runs.begin(&run, About::default(), &go()).unwrap();
    assert!(!runs.checkpoint(&run, &go()).unwrap());
    world.sh("echo 1 > b");
    assert_eq!(changed(&world.runs().live(&run, &go()).unwrap()), ["b"]);
    assert_eq!(changed(&runs.get("r").unwrap()), [""; 0]);
    assert!(runs.checkpoint(&run, &go()).unwrap());
    assert!(!runs.checkpoint(&run, &go()).unwrap());
    world.sh("echo 2 > b");
    assert!(runs.checkpoint(&run, &go()).unwrap());
    let stopped = go();
    stopped.cancel();
    assert!(runs.checkpoint(&run, &stopped).is_err());
    assert_eq!(changed(&runs.get("r").unwrap()), ["b"]);
}
