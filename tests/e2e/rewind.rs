//! An agent wrecks the workspace, and a rewind brings it back. There is no task and no store.

use serde_json::{Value, json};

use crate::faults::WORK;
use crate::hooks::{bash, edit, event, prompt};
use crate::world::{Machine, World, assert_same};

/// What a handoff leaves to the target, and a rewind must bring back too.
const OWN: &str = "git config --local --list | sort; git for-each-ref refs/remotes --format='%(refname) %(objectname) %(symref)'
    git log --all --format=%H | sort; cat .git/hooks/pre-push; stat -c %a .git/hooks/pre-push; git fsck --no-dangling";

pub(crate) fn local(world: &World) -> Machine {
    world.clone("machine").without("LEFTOFF_TASK").without("OZ_SNAPSHOT_DECLARATIONS_FILE")
}

fn busy(world: &World) -> Machine {
    let machine = local(world);
    machine.sh(&WORK.replace("echo kept > x.log; leftoff declare x.log", ""));
    machine.sh("git config user.email me@example.com; git remote add fork https://me:token@example.com/fork.git
        echo 'exit 0' > .git/hooks/pre-push; chmod 750 .git/hooks/pre-push; echo /private >> .git/info/exclude");
    machine
}

#[track_caller]
pub(crate) fn mark(machine: &Machine) -> String {
    machine.json("leftoff checkpoint --json")["id"].as_str().unwrap().to_owned()
}

/// From outside, since the folder may be gone.
#[track_caller]
pub(crate) fn rewind(machine: &Machine, arguments: &str) -> Value {
    let outside = machine.at(&machine.root);
    outside.json(&format!("leftoff -C '{}' --json rewind {arguments}", machine.ws.display()))
}

/// Checks that a rewind brings the workspace back once it is deleted.
#[track_caller]
pub(crate) fn comes_back(machine: &Machine) {
    let (before, id) = (machine.state(), mark(machine));
    machine.sh("rm -rf $PWD");
    rewind(machine, &id);
    assert_same(&before, &machine.state());
}

#[test]
fn the_timeline_names_the_command_that_did_it_and_one_rewind_undoes_that() {
    let world = World::new();
    let machine = local(&world);
    machine.sh(&[
        prompt("Write it"),
        edit("a.txt", "an hour"),
        bash("ls"),
        edit("new.txt", "of work"),
    ]
    .join("\n"));
    let before = machine.state();
    machine.sh(&[bash("git checkout . && git clean -fd"), event("Stop", json!({}))].join("\n"));

    let timeline = machine.json("leftoff timeline --json");
    let rows =
        timeline.as_array().unwrap().iter().map(|it| format!("{} {}", it["reason"], it["label"]));
    let expected = r#""run_end" null,"command" "git checkout . && git clean -fd","command" "ls","run_start" "Write it""#;
    assert_eq!(Vec::from_iter(rows).join(","), expected);
    assert_eq!(timeline[1]["run"], machine.json("leftoff log --json")[0]["id"]);
    assert_eq!(machine.json("leftoff timeline --limit 1 --json"), json!([timeline[0]]));
    let id = timeline[1]["id"].as_str().unwrap();
    machine.exits(0, "leftoff timeline").says(&format!("{id} *")).says("of a budget of");

    let wrecked = machine.bytes();
    machine.exits(0, &format!("leftoff rewind {id} --dry-run")).says("write new.txt");
    assert_same(&wrecked, &machine.bytes());
    assert_eq!(rewind(&machine, &id[..6])["to"], id);
    assert_same(&before, &machine.state());
}

#[test]
fn whatever_is_done_to_the_repository_comes_back_and_can_be_taken_back() {
    for wreck in [
        "rm -rf .git",
        "rm -rf $PWD",
        "find . -mindepth 1 -delete",
        "rm -rf .git/objects",
        "rm -rf .git/objects/pack/* .git/objects/??",
        "echo garbage > .git/index",
        "rm -rf .git/refs .git/HEAD",
        "git rebase --abort; git reset --hard origin/main; git clean -ffdx; git stash clear; git tag -d v; git branch -D main; git reflog expire --expire=now --all; git gc --prune=now",
    ] {
        let world = World::new();
        let machine = busy(&world);
        let (before, own) = (machine.state(), machine.sh(OWN));
        machine.sh(&format!(
            "{}; {}",
            prompt("Go"),
            bash(&wreck.replace("rebase --abort", "rebase --quit"))
        ));
        let is_sound =
            wreck.starts_with("git") || wreck == "rm -rf .git" || wreck.starts_with("find");
        let wrecked = is_sound.then(|| machine.state());

        let saved = rewind(&machine, "last")["saved"].take();
        assert_same(&before, &machine.state());
        if !wreck.starts_with("git") {
            assert_eq!(machine.sh(OWN), own, "{wreck}");
        }
        // A `.git` that was broken is not broken again.
        let code = if is_sound || wreck == "rm -rf $PWD" { 0 } else { 3 };
        let again =
            machine.exits(code, &format!("leftoff rewind {saved} --json")).json()["saved"].take();
        wrecked.iter().for_each(|wrecked| assert_same(wrecked, &machine.state()));
        rewind(&machine, again.as_str().unwrap());
        assert_same(&before, &machine.state());
    }
}

#[test]
fn history_comes_back_into_a_repository_that_was_started_anew() {
    let world = World::new();
    let machine = busy(&world);
    let (before, id) = (machine.state(), mark(&machine));
    machine.sh("rm -rf .git tool; git init -q; git add -A; git commit -qm fresh");
    // It is another branch than the one that was in use, so it stays.
    assert_eq!(rewind(&machine, &id)["notes"], json!(["main has moved since, and is left alone"]));
    machine.sh("git branch -qD main");
    rewind(&machine, &id);
    assert_same(&before, &machine.state());
    assert_eq!(
        machine.sh("git remote; git rev-parse --abbrev-ref origin/HEAD"),
        "fork\norigin\norigin/main"
    );
}

#[test]
fn a_half_resolved_rebase_that_was_aborted_can_be_continued() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("git switch -qc side; echo s | tee -a a.txt b.txt; git commit -qam side; git switch -q main
        echo m | tee -a a.txt b.txt; git commit -qam main; git switch -q side
        git rebase main --exec 'touch ran' || true; echo resolved > a.txt; git add a.txt; echo half >> b.txt");
    let before = machine.state();
    machine.sh(&format!(
        "{}; {}; git reflog expire --expire=now --all; git gc -q --prune=now",
        prompt("Go"),
        bash("git rebase --abort")
    ));
    machine.sh("leftoff rewind last");
    assert_same(&before, &machine.state());
    machine.sh("echo resolved > b.txt; git add b.txt; git rebase --continue; test -f ran");
    assert_eq!(
        machine.sh("git log --format=%s; git branch --show-current"),
        "side\nmain\nupstream\nside"
    );
}

#[test]
fn deleted_refs_come_back_and_others_stay_and_are_named() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("git branch moved; git branch gone; git tag v1; for n in 1 2 3; do echo $n >> a.txt; git stash -qm $n; done");
    let id = mark(&machine);
    machine.sh("git commit -q --allow-empty -m later; git branch -f moved; git branch -qD gone; git tag -d v1; git tag v2
        git stash drop -q 1; echo 4 >> a.txt; git stash -qm 4; git switch -qc made");
    let later =
        machine.sh("git for-each-ref refs/heads refs/tags; git stash list --format=%gs | sort");
    let said = machine.exits(0, &format!("leftoff rewind {id}"));
    said.says("moved has moved since")
        .says("made was made since")
        .says("v2 was made since")
        .says("(On main: 4) was made since");
    let refs = machine
        .sh("git for-each-ref refs/heads refs/tags --format='%(HEAD)%(refname:short) %(subject)'");
    assert_eq!(
        refs,
        " gone upstream\n made later\n*main upstream\n moved later\n v1 upstream\n v2 later"
    );
    assert_eq!(machine.sh("git stash list --format=%gs | cut -c10- | xargs"), "3 2 4 1");

    machine.sh(&format!("git branch mine; {}", said.stdout.lines().last().unwrap()));
    machine.sh("git branch -qD mine");
    assert_eq!(
        machine.sh("git for-each-ref refs/heads refs/tags; git stash list --format=%gs | sort"),
        later
    );
}

#[test]
fn stashes_whose_log_was_expired_are_listed_again() {
    let world = World::new();
    let machine = local(&world);
    for _ in 0..2 {
        machine.sh("date +%N >> a.txt; git stash -q");
        let (before, id) = (machine.state(), mark(&machine));
        machine.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
        rewind(&machine, &id);
        assert_same(&before, &machine.state());
    }
}

#[test]
fn what_was_made_since_goes_unless_it_is_or_was_ignored() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("mkdir -p build venv; echo '*' > venv/.gitignore; echo mine | tee old.log build/old venv/python; echo /private >> .git/info/exclude");
    let id = mark(&machine);
    machine.sh("git add -f old.log; git commit -qm oops; echo now > .gitignore; : > .git/info/exclude; rm venv/.gitignore
        mkdir -p junk/empty now; touch junk/f new.log build/new private now/f; git init -q nested; git init -q now/repo; rm b.txt; mkfifo b.txt");
    rewind(&machine, &id);
    let files = machine
        .sh("find . -name .git -prune -o -mindepth 1 -printf '%P\n' | LC_ALL=C sort | xargs");
    let stay = ".gitignore a.txt b.txt build build/new build/old new.log now now/f now/repo old.log private src src/lib.rs venv venv/python";
    assert_eq!(files, stay);
    machine.sh("git diff --quiet; test -d now/repo/.git");
}

#[test]
fn an_ignored_or_outside_file_that_a_tool_edits_comes_back() {
    let world = World::new();
    let machine = local(&world);
    let outside = machine.home.join("notes").display().to_string();
    machine
        .sh("mkdir build; echo mine | tee build/local.conf ~/notes ~/behind; ln -s ~/behind link");
    let edits =
        ["build/local.conf", &outside, "link", "build/new"].map(|path| edit(path, "ruined"));
    machine.sh(&format!("{}; {}; {}", prompt("Go"), edits.join("; "), event("Stop", json!({}))));
    let saved = rewind(&machine, "last")["saved"].take();
    assert_eq!(
        machine.sh("cat build/local.conf ~/notes ~/behind build/new | xargs"),
        "mine mine mine ruined"
    );
    rewind(&machine, saved.as_str().unwrap());
    assert_eq!(machine.sh("cat build/local.conf ~/notes | xargs"), "ruined ruined");
}

#[test]
fn a_rewind_of_paths_changes_nothing_else() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("echo mine > src/new; git init -q tool; echo 1 > tool/f; git -C tool add f; git -C tool commit -qm one");
    let id = mark(&machine);
    machine.sh("rm -rf src tool; echo later | tee a.txt b.txt; git commit -qam later; mkdir src; touch src/junk");
    machine.sh(&format!("cd src; leftoff rewind {id} -- . ../a.txt ../tool"));
    let status = machine.sh(
        "git status --short; git log -1 --format=%s; git -C tool log --format=%s; ls src | xargs",
    );
    assert_eq!(status, " M a.txt\n?? src/\n?? tool/\nlater\none\nlib.rs new");
    machine.exits(1, &format!("leftoff rewind {id} -- nowhere")).says("nothing at");
}

#[test]
fn a_linked_worktree_comes_back_after_it_or_its_main_one_was_deleted() {
    for wreck in [
        "git worktree remove --force ../tree; git branch -qD side",
        "rm -rf ../tree",
        "rm -rf .git/worktrees",
        "rm -rf $PWD",
    ] {
        let world = World::new();
        let main = local(&world);
        main.sh("git worktree add -q ../tree -b side");
        let tree = main.at(&main.root.join("tree"));
        tree.sh(
            "echo 1 >> a.txt; git commit -qam side; echo 2 >> a.txt; git add a.txt; echo 3 > new",
        );
        let (before, id) = (tree.state(), mark(&tree));
        main.sh(wreck);
        rewind(&tree, &id);
        assert_same(&before, &tree.state());
        if main.ws.exists() {
            assert_eq!(main.sh("git worktree prune; git worktree list | wc -l"), "2", "{wreck}");
        }
    }
}

#[test]
fn a_restore_and_an_undo_are_taken_back_by_the_command_that_they_print() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(WORK);
    target.sh("echo mine > mine; git branch own");
    let before = target.state();
    let printed = target.sh("leftoff restore");
    target.sh(printed.lines().last().unwrap());
    assert_same(&before, &target.state());

    target.sh("leftoff run -- sh -c 'rm mine; echo agent >> a.txt'");
    let after = target.state();
    let printed = target.sh("leftoff undo $(leftoff log | tail -1 | cut -c-12)");
    assert_same(&before, &target.state());
    target.sh(printed.lines().last().unwrap().split('`').nth(1).unwrap());
    assert_same(&after, &target.state());
}

#[test]
fn other_machines_follow_a_rewind() {
    for wreck in [
        "git commit -qam bad; echo bad > bad; leftoff snapshot",
        "rm -rf .git; leftoff log",
        "rm -rf $PWD",
    ] {
        let world = World::new();
        let (source, target) = world.pair();
        let source = source.without("LEFTOFF_TASK");
        let first = source
            .snapshot("leftoff task task; echo good | tee -a a.txt x.log; leftoff declare x.log");
        let id = mark(&source);
        source.sh(wreck);
        target.sh("leftoff restore");
        rewind(&source, &id);
        let next = source.json("echo more > more; leftoff snapshot --json");
        assert!(next["ancestors"].get(first.split('-').next().unwrap()).is_some(), "{wreck}");
        target.sh("leftoff restore");
        assert_same(&source.state(), &target.state());
    }
}

#[test]
fn a_snapshot_can_be_shown_and_rewound_to() {
    let world = World::new();
    let machine = world.clone("machine");
    let id =
        machine.snapshot("echo 1 >> a.txt; git commit -qam one; echo 2 >> a.txt; seq 300000 > big");
    let before = machine.state();
    machine.sh("git reset -q --hard HEAD~; rm big; echo junk > junk; git branch made");
    let start = &id[..id.len() - 2];
    assert_eq!(
        machine.json(&format!("leftoff show {start} --json"))["changed_files"],
        json!(["a.txt", "big", "junk"])
    );
    machine.exits(0, &format!("leftoff diff {id} a.txt")).says("-1\n-2\n");
    assert_eq!(rewind(&machine, start)["to"], id);
    machine.sh("git branch -qD made");
    assert_same(&before, &machine.state());
}

#[test]
fn a_renamed_workspace_keeps_its_timeline() {
    let world = World::new();
    let machine = busy(&world);
    let (before, id) = (machine.state(), mark(&machine));
    let machine = machine.renamed("elsewhere/renamed");
    machine.sh("leftoff checkpoint; rm -rf .git tool many");
    rewind(&machine, &id);
    assert_same(&before, &machine.state());
}

#[test]
fn state_on_another_file_system_brings_back_what_fits() {
    let Ok(other) = tempfile::tempdir_in("/dev/shm") else { return };
    for (budget, commits) in [("1 GiB", "4"), ("4 MiB", "2")] {
        let world = World::new();
        world.publish("head -c 5M /dev/urandom > old");
        world.publish("rm old");
        let machine = local(&world).with("XDG_STATE_HOME", other.path().join(budget));
        machine.sh(&format!("mkdir -p ~/.config/leftoff; echo 'timeline-budget = \"{budget}\"' > ~/.config/leftoff/config.toml"));
        machine.sh("echo 1 >> a.txt; git commit -qam unpushed; echo 2 >> a.txt; git stash -q; echo 3 > new");
        let (before, id) = (machine.state(), mark(&machine));
        machine.sh("rm -rf $PWD");
        rewind(&machine, &id);
        assert_same(&before, &machine.state());
        assert_eq!(machine.sh("git rev-list --count HEAD"), commits);
    }
}
