//! Where commits come from, and which branches move.

use crate::world::{World, assert_same, hand_off};

const COMMIT: &str = "git commit -q --allow-empty -m";

#[test]
fn a_missing_base_is_fetched_from_a_remote_of_any_name() {
    let world = World::new();
    let target = world.clone("target");
    target.sh("git remote rename origin upstream");
    world.publish("echo 2 >> b.txt");
    let source = world.clone("source");
    source.snapshot("echo 1 >> a.txt");
    let before = target.bytes();
    target.exits(0, "leftoff restore --dry-run").says("write b.txt").says("move main");
    assert_same(&before, &target.bytes());
    target.sh("leftoff restore");
    assert_eq!(target.sh("git status -sb"), "## main...upstream/main\n M a.txt");
    assert_eq!(target.sh("git rev-parse HEAD"), source.sh("git rev-parse HEAD"));
}

#[test]
fn a_base_that_cannot_be_had_is_named_with_its_remote() {
    let world = World::new();
    let target = world.clone("target");
    world.publish("echo 2 >> b.txt");
    let source = world.clone("source");
    source.snapshot("rm -rf $ORIGIN");
    let before = target.bytes();
    for machine in [&target, &world.machine("empty")] {
        machine
            .exits(1, "leftoff restore")
            .says(&source.sh("git rev-parse HEAD"))
            .says("origin.git");
    }
    assert_same(&before, &target.bytes());
}

#[test]
fn a_pushed_topic_branch_may_vanish_but_the_default_branch_stays_out() {
    let world = World::new();
    world.publish("head -c 300000 /dev/urandom > big");
    let source = world.clone("source");
    source.snapshot(
        "git switch -qc topic; echo 1 >> a.txt; git commit -qam 1; git push -qu origin topic",
    );
    assert!(source.json("leftoff list --json")[0]["size"].as_u64().unwrap() < 20_000);
    source.sh("git -C $ORIGIN branch -D topic; git -C $ORIGIN gc -q --prune=now");
    hand_off(&source, &world.clone("target"));
}

#[test]
fn an_unrelated_repository_is_refused() {
    let world = World::new();
    let [target, loner] = ["target", "loner"].map(|name| world.machine(name));
    target.sh(&format!("git init -q; {COMMIT} other"));
    let before = target.bytes();
    world.clone("source").snapshot("echo 1 > new");
    target.exits(1, "leftoff restore --force").says("unrelated");
    loner
        .with("LEFTOFF_TASK", "alone")
        .snapshot(&format!("git init -q; {COMMIT} own; echo 1 > new"));
    target.exits(1, "leftoff restore --force --task alone").says("unrelated");
    assert_same(&before, &target.bytes());
}

#[test]
fn a_branch_follows_an_amend_and_a_rebase() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("git switch -qc topic; echo 1 > one; git add one; git commit -qm one");
    hand_off(&source, &target);
    source.sh("git commit -q --amend -m amended");
    hand_off(&source, &target);
    world.publish("echo 2 >> b.txt");
    source.sh("git pull -q --rebase origin main");
    hand_off(&source, &target);
    source.sh("git switch -q main; git branch -qD topic");
    hand_off(&source, &target);
}

#[test]
fn a_branch_that_moved_on_is_left_alone_and_the_work_arrives_beside_it() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(&format!("git branch other; {COMMIT} theirs; echo 1 >> a.txt"));
    let ours = target.sh(&format!(
        "echo 1 > own; git add own; {COMMIT} ours; git branch other; git rev-parse main other"
    ));
    target.exits(0, "leftoff restore").says("leftoff/task");
    assert_eq!(target.sh("git rev-parse main other"), ours);
    assert_eq!(
        target.sh("git status -sb; git log -1 --format=%s"),
        "## leftoff/task\n M a.txt\ntheirs"
    );

    source.snapshot("git commit -qam more");
    target.sh("leftoff restore");
    assert_eq!(target.sh("git status -sb; git log -1 --format=%s"), "## leftoff/task\nmore");
}

#[test]
fn commits_on_a_detached_head_and_own_stashes_are_kept() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 >> a.txt; git stash -qm theirs");
    let ours = target.sh(&format!("echo 1 >> b.txt; git stash -qm ours; git switch -q --detach; {COMMIT} ours; git rev-parse HEAD"));
    target.sh("leftoff restore");
    assert!(target.sh(&format!("git branch --contains {ours}")).contains("leftoff-detached"));
    assert_eq!(target.sh("git stash list --format=%gs"), "On main: theirs\nOn main: ours");
    target.exits(0, "leftoff snapshot").says("Stored");

    source.snapshot("git stash pop -q");
    target.sh(&format!("leftoff restore --snapshot {}", source.snapshot("")));
    assert_eq!(target.sh("git stash list --format=%gs"), "On main: ours");
}

#[test]
fn a_worktree_is_the_way_out_of_a_conflict() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(&format!("{COMMIT} theirs; echo theirs >> a.txt; echo n > new; git add new"));
    let ours = target.sh("echo ours >> a.txt; git status -sb; git rev-parse HEAD");
    target.exits(1, "leftoff restore").says("--worktree");
    target.exits(1, "leftoff restore --worktree src").says("not empty");
    target.sh("leftoff restore --worktree ../beside; leftoff restore --worktree ../beside");
    assert_eq!(target.sh("git status -sb; git rev-parse HEAD"), ours);
    let beside = target.within("../beside");
    assert_eq!(
        beside.sh(
            "git status -sb; git log -1 --format=%s; git worktree prune; git worktree list | wc -l"
        ),
        "## leftoff/task\n M a.txt\nA  new\ntheirs\n2"
    );
    assert_eq!(beside.without("LEFTOFF_TASK").sh("leftoff task"), "task");
}

#[test]
fn a_sparse_target_stays_sparse() {
    let world = World::new();
    world.publish("mkdir docs; echo 1 | tee docs/a docs/b");
    let (source, target) = world.pair();
    source.snapshot("echo 2 >> docs/a; git commit -qam docs; echo 2 >> src/lib.rs");
    target.sh("git sparse-checkout init --cone; git sparse-checkout set src; leftoff restore");
    assert_eq!(target.sh("git status -s; ls"), " M src/lib.rs\na.txt\nb.txt\nsrc");
}

#[test]
fn inherited_git_variables_are_ignored() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(&format!("{COMMIT} one; echo 1 >> a.txt; git add a.txt"));
    let (other, before) = (world.author.ws.join(".git"), world.author.bytes());
    for (machine, command) in [(&source, "leftoff snapshot"), (&target, "leftoff restore")] {
        let misled = machine
            .with("GIT_DIR", &other)
            .with("GIT_WORK_TREE", &world.author.ws)
            .with("GIT_INDEX_FILE", other.join("index"));
        misled
            .with("GIT_OBJECT_DIRECTORY", other.join("objects"))
            .with("GIT_COMMON_DIR", &other)
            .with("GIT_NAMESPACE", "x")
            .sh(command);
    }
    assert_same(&source.state(), &target.state());
    assert_same(&before, &world.author.bytes());
}

#[test]
fn another_name_for_a_branch_travels_and_replaces_none() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("for name in master taken; do git symbolic-ref refs/heads/$name refs/heads/main; done
        git symbolic-ref HEAD refs/heads/master; git commit -q --allow-empty -m 1; git branch alias-there");
    target.sh("git branch taken; git symbolic-ref refs/heads/alias-there refs/heads/taken");
    target.exits(0, "leftoff restore").says("taken cannot be another name for main");
    assert_eq!(target.sh("git rev-parse HEAD master"), source.sh("git rev-parse HEAD master"));
    assert_eq!(
        target.sh("git for-each-ref refs/heads --format='%(refname:short)=%(symref:short)'"),
        "alias-there=taken\nmain=\nmaster=main\ntaken="
    );
}

#[test]
fn commits_that_the_target_has_are_not_added_again() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.sh("echo 1 >> a.txt; git commit -qam 1; git tag -am v v; echo 1 >> b.txt; git stash -q");
    hand_off(&laptop, &cloud);
    let objects = laptop.sh("git count-objects -v");
    cloud.sh("echo 2 >> a.txt");
    hand_off(&cloud, &laptop);
    assert_eq!(laptop.sh("git count-objects -v"), objects);
}

#[test]
fn other_names_for_a_branch_follow_the_source() {
    let world = World::new();
    let (source, target) = world.pair();
    let alias = "alias() { git symbolic-ref refs/heads/$1 refs/heads/$2; }";
    let list =
        "git fsck --no-dangling; git for-each-ref refs/heads --format='%(refname)=%(symref)'";
    for change in [
        "git branch dev; alias cur dev; alias a cur; alias gone main",
        "alias cur main; git branch -qD dev; git symbolic-ref -d refs/heads/gone",
    ] {
        source.sh(&format!("{alias}; {change}"));
        hand_off(&source, &target);
        assert_eq!(target.sh(list), source.sh(list));
    }
}

#[test]
fn new_commits_of_a_branch_that_is_left_alone_arrive_beside_it() {
    let world = World::new();
    let (source, target) = world.pair();
    target.sh(&format!("git branch old; git switch -qc fix/it; {COMMIT} mine"));
    source
        .sh(&format!("git branch old; git switch -qc fix/it; {COMMIT} theirs; git switch -q main"));
    target.sh(&format!("git switch -q old; {COMMIT} ahead"));
    let branches =
        "git for-each-ref --format='%(refname:short):%(subject)' refs/heads/{fix,leftoff}";
    for subject in ["theirs", "amended"] {
        source.snapshot(&format!(
            "git switch -q fix/it; {COMMIT} {subject} --amend; git switch -q main"
        ));
        target.exits(0, "leftoff restore").says("fix/it arrives as leftoff/task-fix-it");
        assert_eq!(target.sh(branches), format!("fix/it:mine\nleftoff/task-fix-it:{subject}"));
    }
    target.sh("git switch -q fix/it; git merge -q --no-edit leftoff/task-fix-it; git branch -qd leftoff/task-fix-it");
    source.snapshot("echo more >> a.txt");
    target.sh("leftoff restore");
    assert_eq!(target.sh("git branch --list 'leftoff/*'"), "");
}
