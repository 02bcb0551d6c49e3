//! Run records, history and undo, through the command line.

use serde_json::json;

use crate::world::{World, assert_same, files_under};

#[test]
fn a_record_is_this_runs_alone_whatever_happens_to_git() {
    let world = World::new();
    let source = world.clone("source");
    source.sh("echo before | tee -a b.txt untracked");
    let before = files_under(&source.ws, false);
    source.sh("leftoff run --run r -- sh -c 'echo 1 | tee -a a.txt b.txt new x.log; rm -r src; git add -A; git commit -qm 1; git gc -q --prune=now; rm -rf .git'");
    let record = source.json("leftoff show r --json");
    assert_eq!(record["changed_files"], json!(["a.txt", "b.txt", "new", "src/lib.rs"]));
    assert_eq!(record["diff"].as_str().unwrap().trim_end(), source.sh("leftoff diff r"));
    assert_eq!(
        source.sh("cd ~; leftoff diff r -C ../project -- b.txt | grep '^[+-]'"),
        "--- a/b.txt\n+++ b/b.txt\n+1"
    );

    let after = files_under(&source.ws, false);
    source.exits(0, "leftoff undo r --dry-run").says("src/lib.rs");
    assert_same(&after, &files_under(&source.ws, false));
    let undo = source.json("leftoff undo r --json")["run"].as_str().unwrap().to_owned();
    source.sh("mv x.log ..");
    assert_same(&before, &files_under(&source.ws, false));
    source.sh(&format!("mv ../x.log .; leftoff undo {undo}"));
    assert_same(&after, &files_under(&source.ws, false));
}

#[test]
fn begin_and_end_span_processes_and_can_be_repeated() {
    let world = World::new();
    let (source, target) = world.pair();
    source
        .sh("leftoff begin r --title 'Fix it'; echo 1 >> a.txt; leftoff begin r; echo 1 >> b.txt");
    assert_eq!(source.sh("cd src; leftoff diff r ../b.txt | grep -c '^diff'"), "1");
    let record = source.json("leftoff end r --status undeliverable-question --json");
    assert_eq!(
        [&record["status"], &record["title"], &record["changed_files"]],
        [&json!("undeliverable_question"), &json!("Fix it"), &json!(["a.txt", "b.txt"])]
    );
    assert_eq!(source.json("echo 2 >> a.txt; leftoff end r --json"), record);
    assert!(!world.store().exists());

    let idle = source.json("leftoff begin idle; leftoff end idle --json");
    assert_eq!([&idle["changed_files"], &idle["diff"]], [&json!([]), &json!("")]);
    source.exits(1, "leftoff end unknown").says("no run");
    source.snapshot("");
    assert_eq!(target.json("leftoff show r --json"), record);
    assert_eq!(target.json("leftoff log --limit 1 --json")[0]["id"], "idle");
    target.exits(1, "leftoff undo r").says("another machine");
}

#[test]
fn eight_runs_at_once_keep_their_own_files() {
    let world = World::new();
    let source = world.clone("source");
    source.sh(r#"mkdir ../in ../out; wait_for() { echo "touch ../$1/$2; until [ \$(ls ../$1 | wc -l) = 8 ]; do sleep 0.05; done"; }
        for n in $(seq 8); do leftoff run --run r$n -- sh -c "$(wait_for in $n); echo $n > f$n; leftoff declare f$n; $(wait_for out $n)" & done; wait"#);
    let record = source.json("leftoff show r3 --json");
    assert_eq!(record["overlapping"].as_array().unwrap().len(), 7);
    let own: Vec<_> = record["files"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|file| file["attribution"] == "own")
        .map(|file| &file["path"])
        .collect();
    assert_eq!(own, ["f3"]);
    assert_eq!(source.sh("leftoff undo r3 >&2; cat f* | xargs"), "1 2 4 5 6 7 8");
    assert_eq!(world.clone("target").json("leftoff log --json").as_array().unwrap().len(), 8);
}

#[test]
fn undo_keeps_later_edits_or_changes_nothing() {
    let world = World::new();
    let source = world.clone("source");
    source.sh("leftoff run --run r -- sed -i 's/line 5$/five/' a.txt b.txt; echo later >> a.txt; git add a.txt; sed -i s/five/FIVE/ b.txt");
    let before = source.state();
    source.exits(1, "leftoff undo r").says("b.txt");
    assert_same(&before, &source.state());
    source.sh("sed -i s/FIVE/five/ b.txt; leftoff undo r");
    assert_eq!(
        source.sh("git diff HEAD | grep '^[+-][a-z]'; git diff --cached | grep -c five"),
        "+later\n1"
    );
}

#[test]
fn a_run_that_changed_nothing_travels_without_becoming_a_head() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.snapshot("echo 1 >> a.txt");
    cloud.sh("leftoff run --restore -- sh -c 'echo 2 >> a.txt'");
    laptop.sh("leftoff run --run idle -- true; leftoff snapshot");
    let third = world.clone("third");
    third.sh("leftoff restore; leftoff show idle");
    assert_same(&cloud.state(), &third.state());
}

#[test]
fn the_terminal_is_text_and_colour_with_secrets_masked() {
    let world = World::new();
    let (source, target) = world.pair();
    let agent = r#"printf "\033]52;c;eA==\007\033[31mred\033[0m $API_TOKEN\nwait\rdone\n""#;
    source.with("API_TOKEN", "s3cr3t-value-123").sh(&format!(
        r#"leftoff run --run r --title $'\e]0;t\a '$API_TOKEN -- sh -c '{agent}' $API_TOKEN"#
    ));
    let shown =
        target.exits(0, "leftoff show r --terminal; leftoff log; leftoff show r --json --terminal");
    shown.says("31mred").says("\ndone");
    assert!(
        !shown.stdout.contains("s3cr3t") && !shown.stdout.contains("\x1b]"),
        "{}",
        shown.stdout
    );

    target.with("LEFTOFF_HANDOFF", "off").exits(1, "leftoff show r --terminal");
    target
        .exits(3, "rm $LEFTOFF_STORE/tasks/task/chunks/*; leftoff show r --terminal")
        .says("completed")
        .says("could not be read");
}

#[test]
fn a_diff_is_coloured_and_paged_only_at_a_terminal() {
    let world = World::new();
    let source = world.clone("source");
    assert!(
        source
            .sh(r"leftoff run --run r -- sh -c 'printf \\033c >> a.txt'; leftoff diff r")
            .contains("+\x1bc")
    );
    let paged = source.sh(r"PAGER='sed s/^/paged/' script -qec 'leftoff diff r' /dev/null");
    assert!(paged.contains("paged\x1b[32m+\\u{1b}c"), "{paged:?}");
}

#[test]
fn gc_covers_local_records() {
    let world = World::new();
    let source = world.clone("source").without("LEFTOFF_TASK");
    source.sh("leftoff run --run old -- touch new; leftoff begin open; leftoff gc; leftoff gc --older-than 0s --dry-run; leftoff show old");
    assert_eq!(source.json("cd ~; leftoff gc --older-than 0s --json")["records"]["runs"], 1);
    assert_eq!(source.json("leftoff log --json")[0]["id"], "open");
    source.exits(1, "leftoff show old");
}
