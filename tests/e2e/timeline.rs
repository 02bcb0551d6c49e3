//! Taking, finding and comparing checkpoints, and the room that they take.

use serde_json::json;

use crate::hooks::{bash, event, prompt};
use crate::rewind::{local, mark, rewind};
use crate::world::{Machine, World, assert_same, eventually};

/// The bytes that the state folder alone holds.
fn used(machine: &Machine) -> u64 {
    let sizes = machine.sh("find ~/.local/state -type f -links 1 -printf '%s\n'");
    sizes.lines().map(|size| size.parse::<u64>().unwrap()).sum()
}

fn with_budget(world: &World, budget: &str) -> Machine {
    let machine = local(world);
    machine.sh(&format!("mkdir -p ~/.config/leftoff; echo 'timeline-budget = \"{budget}\"' > ~/.config/leftoff/config.toml"));
    machine
}

#[test]
fn a_checkpoint_only_reads_and_one_that_equals_the_last_costs_nothing() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("head -c 300K /dev/urandom > new; git stash -uq; git stash apply -q; sleep 0.03");
    let (before, id, size) = (machine.bytes(), mark(&machine), used(&machine));
    assert_eq!((mark(&machine), used(&machine)), (id, size));
    machine.sh("leftoff checkpoint -m label; echo 1 > small; leftoff checkpoint; rm small");
    assert!(used(&machine) < size + 10_000);
    assert_same(&before, &machine.bytes());
}

#[test]
fn a_moment_goes_by_an_id_a_label_an_age_a_run_or_last() {
    let world = World::new();
    let machine = local(&world);
    machine.exits(1, "leftoff rewind last").says("no earlier state");
    let stop = event("Stop", json!({}));
    machine.sh("echo 1 > n; leftoff checkpoint -m 'tests pass'; echo 2 > n; leftoff run --run job -- sh -c 'echo 3 > n'");
    machine.sh(&format!("echo 4 > n; {}; {}; {stop}", prompt("Change"), bash("echo 5 > n")));
    machine.sh(&format!("echo 6 > n; {}; {}; {stop}; echo 7 > n", prompt("Only look"), bash("ls")));
    for (when, content) in
        [("0s", "6"), ("last", "4"), ("'tests pass'", "1"), ("jo", "2"), ("'echo 5 > n'", "4")]
    {
        assert_eq!(machine.sh(&format!("leftoff rewind {when} >&2; cat n")), content, "{when}");
    }
    // One that was given by hand comes before a later command of the same words.
    let label = r#"echo "é\\" > n"#;
    machine.sh(&format!("echo 8 > n; leftoff checkpoint -m '{label}'; echo 9 > n"));
    machine.sh(&format!("{}; {}; {stop}", prompt("Quote"), bash(label)));
    assert_eq!(machine.sh(&format!("leftoff rewind '{label}' >&2; cat n")), "8");
    for when in ["1h", "nothing", "''"] {
        machine.exits(1, &format!("leftoff rewind {when}")).says("names no checkpoint");
    }
}

#[test]
fn any_two_moments_have_a_diff_that_git_applies() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("echo 1 >> a.txt; echo 1 > new; cp -a . ../copy");
    let first = mark(&machine);
    machine.sh("git add -A; git commit -qm one; echo 2 >> b.txt; chmod +x a.txt; leftoff run --run job -- rm -r src");
    let second = mark(&machine);
    machine.sh(&format!("leftoff diff {first} {second} | git -C ../copy apply; diff -r -x .git . ../copy; echo 3 > later; rm -rf .git"));
    let headers = |words: &str| {
        machine.sh(&format!("leftoff diff {words} | sed -n 's|^diff --git a/.* b/||p' | xargs"))
    };
    assert_eq!(headers(&first), "a.txt b.txt later src/lib.rs");
    assert_eq!(headers(&format!("{first} job")), "a.txt b.txt src/lib.rs");
    assert_eq!(headers(&format!("{first} {} -- src", &second[..5])), "src/lib.rs");
    assert_eq!(headers(&format!("{first} b.txt src")), "b.txt src/lib.rs");
    assert_eq!(headers("job src"), "src/lib.rs");
    machine.exits(1, &format!("leftoff diff {first} zzzzzzzz")).says("names no checkpoint");
    let shown = machine.json(&format!("leftoff show {second} --json"));
    assert_eq!((&shown["id"], &shown["changed_files"]), (&json!(second), &json!(["later"])));
}

#[test]
fn a_command_is_masked_and_stays_text() {
    let world = World::new();
    let machine = local(&world).with("API_TOKEN", "opensesame42");
    let tool = json!({"tool_name": "Bash", "tool_input": {"command": "login opensesame42 \u{1b}[2J\nnext"}});
    machine.sh(&event("PreToolUse", tool));
    let listed = machine.sh("leftoff timeline");
    assert!(listed.contains("login [masked]") && !listed.contains('\u{1b}'), "{listed}");
    machine.exits(1, "grep -r opensesame42 ~");
}

#[test]
fn the_oldest_go_first_and_an_open_runs_start_stays() {
    let world = World::new();
    let machine = with_budget(&world, "8 MB");
    machine.sh("echo mine > notes; leftoff begin long; rm notes");
    let mut ids = Vec::new();
    for _ in 0..20 {
        machine.sh("head -c 1000000 /dev/urandom > data");
        ids.push(mark(&machine));
        assert!(used(&machine) <= 8_000_000);
    }
    machine.exits(1, &format!("leftoff show {}", ids[0]));
    machine.sh(&format!(
        "leftoff rewind {}; leftoff end long; leftoff undo long; test -f notes",
        ids[17]
    ));
}

#[test]
fn a_file_that_does_not_fit_is_named_and_never_deleted_or_lost() {
    let world = World::new();
    let machine = with_budget(&world, "8 MB");
    let empty = mark(&machine);
    machine.sh("head -c 9000000 /dev/urandom > data; cp data ../data");
    let taken = machine.exits(0, "leftoff checkpoint --json");
    let id = taken.says("no room for 1 of the largest files").json()["id"].take();
    assert!(used(&machine) < 100_000);
    machine.exits(3, &format!("echo junk > junk; leftoff rewind {id}")).says("budget");
    machine.sh("cmp data ../data; test ! -e junk");
    let saved = rewind(&machine, &empty)["saved"].take();
    machine.sh(&format!("test ! -e data; leftoff rewind {saved}; cmp data ../data"));
}

#[test]
fn ten_repacks_leave_at_most_one_extra_copy_and_gc_frees_that() {
    let world = World::new();
    world.publish("head -c 2000000 /dev/urandom > large");
    let machine = local(&world);
    let (before, id) = (machine.state(), mark(&machine));
    for round in 0..10 {
        machine.sh(&format!(
            "echo {round} >> a.txt; git commit -qam {round}; git repack -qadf; leftoff checkpoint"
        ));
    }
    assert!((2_000_000..2_200_000).contains(&used(&machine)));
    machine.sh("git commit -q --amend -m gone; leftoff checkpoint -m gone; git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now; leftoff gc");
    assert!(used(&machine) < 200_000);
    assert_eq!(
        machine.sh("rm -rf .git; leftoff rewind gone >&2; git fsck >&2; git log -1 --format=%s"),
        "gone"
    );
    rewind(&machine, &id);
    assert_same(&before, &machine.state());
}

#[test]
fn old_checkpoints_are_thinned_but_not_those_of_runs_or_with_a_label() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("echo 0 > n; leftoff checkpoint -m kept; leftoff run -- true; for n in 1 2 3; do echo $n > n; leftoff checkpoint; done");
    machine.sh(r#"sed -i "s/\"time\":\"[^T]*T..:../\"time\":\"$(date -d '3 days ago' +%F)T01:00/" ~/.local/state/leftoff/workspaces/*/timeline/log; leftoff gc"#);
    let timeline = machine.json("leftoff timeline --json");
    let reasons = timeline.as_array().unwrap().iter().map(|it| it["reason"].as_str().unwrap());
    assert_eq!(Vec::from_iter(reasons), ["manual", "run_end", "run_start", "manual"]);
    machine.sh("leftoff gc --older-than 1d");
    assert_eq!(machine.json("leftoff timeline --json"), json!([]));
}

#[test]
fn the_timelines_of_deleted_workspaces_share_one_budget() {
    let world = World::new();
    let machine = with_budget(&world, "4 MB");
    for number in 0..12 {
        let work = "head -c 1900000 /dev/urandom > data; rm -f ~/.local/state/leftoff/measured; leftoff checkpoint";
        machine.sh(&format!("mkdir ../{number}; cd ../{number}; {work}; rm -rf $PWD"));
    }
    assert!(used(&machine) <= 16_000_000);
    machine.sh("leftoff -C ../11 rewind last; leftoff -C ../10 rewind last; test -f ../10/data");
    machine.exits(1, "leftoff -C ../0 rewind last");
}

#[test]
fn a_store_in_the_workspace_is_neither_kept_nor_rewound() {
    let world = World::new();
    let machine = local(&world);
    let id = mark(&machine);
    machine.sh("echo 1 >> a.txt; leftoff snapshot --task task --store ./store");
    assert_eq!(
        machine.json(&format!("leftoff show {id} --json"))["changed_files"],
        json!(["a.txt"])
    );
    machine.sh(&format!("leftoff rewind {id}; leftoff verify --store ./store | grep 'Checked 1'"));
}

#[test]
fn watch_needs_no_task() {
    let world = World::new();
    let machine = local(&world);
    let mut watch = machine
        .command("echo 1 > new; exec leftoff watch --checkpoint-interval 50ms")
        .spawn()
        .unwrap();
    let count = || machine.json("leftoff timeline --json").as_array().unwrap().len();
    eventually(|| count() == 1);
    machine.sh("rm new");
    eventually(|| count() == 2);
    watch.kill().and_then(|()| watch.wait()).unwrap();
    assert_eq!(machine.sh("leftoff rewind last >&2; cat new"), "1");
}
