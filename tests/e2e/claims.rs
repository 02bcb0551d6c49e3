//! A snapshot claims only what its workspace took in, and a worse one displaces no better one.

use crate::world::{Machine, World, assert_same, hand_off};

const COMMIT: &str = "commit() { echo $1 > $1; git add $1; git commit -qm $1; }; commit";

/// For a target that has work of its own, or a task that has forked.
#[track_caller]
fn hand_over(source: &Machine, target: &Machine) {
    target.sh(&format!("leftoff restore --snapshot {}", source.snapshot("")));
}

#[test]
fn a_fresh_clone_at_the_old_path_deletes_nothing() {
    for wipe in ["cd ..; rm -rf project; mkdir project; cd project", "find . -mindepth 1 -delete"] {
        let world = World::new();
        let (laptop, cloud) = world.pair();
        laptop.sh("echo work | tee -a new a.txt; git branch side; git tag v1");
        hand_off(&laptop, &cloud);
        cloud.snapshot("echo more >> new");
        cloud.snapshot(&format!("{wipe}; git clone -q $ORIGIN .; echo other >> b.txt"));
        laptop.exits(3, "leftoff restore").says("forked");
        assert_eq!(
            laptop.sh("tail -qn1 new a.txt b.txt; git branch -l side; git tag"),
            "work\nwork\nother\n  side\nv1"
        );
    }
}

#[test]
fn a_half_restored_workspace_is_not_published() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 >> a.txt; git commit -qam 1; git branch side; echo 1 > new");
    // It fails after the files are in place, and before the refs are.
    target.exits(1, "touch -d '1 hour ago' .git/refs/heads/side.lock; leftoff restore");
    target.exits(3, "leftoff snapshot").says("half restored");
    target.sh("leftoff gc --older-than 0s");
    let third = world.clone("third");
    third.exits(3, "leftoff restore");
    assert_same(&source.state(), &third.state());

    target.sh("rm .git/refs/heads/side.lock; leftoff run --restore -- true");
    assert_same(&source.state(), &target.state());
    hand_off(&target, &world.clone("fourth"));
}

#[test]
fn a_failed_capture_displaces_no_whole_one() {
    for damage in [
        "echo damaged > .git/index",
        "git commit -qam 2; id=$(git rev-parse HEAD:a.txt); rm .git/objects/${id:0:2}/${id:2}",
        "chmod 0 new",
        "chmod 0 x.log",
        "echo damaged > tool/.git/index",
    ] {
        let world = World::new();
        let (source, target) = world.pair();
        source.snapshot("echo work | tee -a new a.txt x.log; leftoff declare x.log; git clone -q $ORIGIN tool; echo work > tool/new");
        let whole = source.state();
        source.sh(damage);
        for round in 0..2 {
            source.exits(
                3,
                &format!(
                    "echo {round} > more; git branch more-{round}; {} snapshot",
                    source.unprivileged()
                ),
            );
        }
        source.sh("leftoff gc --older-than 0s");
        target.exits(3, "leftoff restore").says("the last whole one");
        assert_same(&whole, &target.state());
    }
}

#[test]
fn a_broken_clone_of_another_machine_displaces_no_whole_snapshot() {
    let world = World::new();
    let (source, broken) = world.pair();
    source.snapshot("echo work > new");
    broken.exits(3, "echo damaged > .git/index; leftoff snapshot");
    assert_eq!(
        world
            .clone("third")
            .exits(3, "leftoff restore >&2 || { code=$?; cat new; exit $code; }")
            .stdout,
        "work\n"
    );
}

#[test]
fn a_folder_that_could_never_be_read_holds_no_work_back() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 > new");
    source.sh("mkdir data; echo 1 > data/f; chmod 0 data");
    for round in 2..4 {
        source.exits(3, &format!("echo {round} > new; {} snapshot", source.unprivileged()));
    }
    source.sh("chmod 755 data");
    target.exits(3, "leftoff restore").says("data");
    assert_eq!(target.read("new"), "3\n");
}

#[test]
fn what_a_failed_capture_lacked_is_not_deleted_by_a_machine_that_restored_it() {
    let world = World::new();
    let (source, holder) = world.pair();
    source.sh("echo work | tee -a new a.txt b.txt; git branch side");
    hand_off(&source, &holder);
    let failed = source.exits(3, "echo damaged > .git/index; leftoff snapshot --json").json();
    let relay = world.clone("relay");
    relay.exits(3, &format!("leftoff restore --snapshot {}", failed["id"]));
    relay.snapshot("echo other > other");
    // Through a machine that knows nothing of all this.
    let last = world.clone("last");
    hand_off(&relay, &last);
    last.snapshot("echo last >> a.txt");
    holder.exits(1, "leftoff restore").says("a.txt");
    holder.sh("git restore a.txt; leftoff restore");
    assert_eq!(
        holder.sh("tail -qn1 new b.txt other; git branch -l side"),
        "work\nwork\nother\n  side"
    );
}

#[test]
fn a_ref_that_cannot_be_read_is_not_deleted() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(&format!("git switch -qc side; {COMMIT} idea; git switch -q main"));
    hand_off(&source, &target);
    source.exits(3, ": > .git/refs/heads/side; leftoff snapshot");
    target.exits(3, "leftoff restore");
    assert_eq!(target.sh("git show side:idea"), "idea");
}

#[test]
fn a_file_that_never_arrived_is_not_replaced_from_afar() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo source > ~/plan; leftoff declare ~/plan");
    target.exits(3, "leftoff restore");
    target.snapshot("echo target > ~/plan; leftoff declare ~/plan");
    source.exits(1, "leftoff restore --outside").says("plan");
}

#[test]
fn a_file_outside_arrives_when_the_restore_is_repeated_with_permission() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 > ~/plan; leftoff declare ~/plan");
    target.sh("leftoff restore --outside; echo 2 >> ~/plan; leftoff snapshot");
    source.exits(3, "leftoff restore");
    assert_eq!(source.sh("leftoff restore --outside >&2; cat ~/plan"), "1\n2");
}

#[test]
fn a_branch_that_was_left_alone_stays_on_both_sides_however_the_work_comes_back() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    for (machine, name) in [(&laptop, "laptop"), (&cloud, "cloud")] {
        machine
            .sh(&format!("git switch -qc topic; {COMMIT} {name}; git tag v1; git switch -q main"));
    }
    let tips = || [&laptop, &cloud].map(|machine| machine.sh("git rev-parse topic v1"));
    let (before, third) = (tips(), world.clone("third"));
    for (source, target) in [
        (&laptop, &cloud),
        (&cloud, &third),
        (&third, &laptop),
        (&laptop, &cloud),
        (&cloud, &laptop),
    ] {
        source.snapshot("echo x >> a.txt");
        target.sh("leftoff restore");
        assert_eq!(tips(), before);
    }
    cloud.snapshot("git branch -qD topic; git tag -d v1");
    assert_eq!(laptop.sh("leftoff restore >&2; git rev-parse topic v1"), before[0]);
}

#[test]
fn a_forced_restore_that_was_taken_back_claims_nothing() {
    for between in ["", "echo 1 > later; leftoff snapshot"] {
        let world = World::new();
        let (laptop, cloud) = world.pair();
        laptop.sh("echo 0 > shared");
        hand_off(&laptop, &cloud);
        laptop.snapshot(&format!(
            "{COMMIT} one; git switch -qc topic; git tag v1; echo laptop | tee new shared"
        ));
        cloud.sh("echo cloud > new");
        let before = cloud.state();
        let printed = cloud.sh("leftoff restore --force");
        cloud.sh(&format!(":; {between}\n{}", printed.lines().last().unwrap()));
        assert_same(&before, &cloud.state());

        let own = laptop.sh("git for-each-ref refs/heads/main refs/heads/topic refs/tags");
        laptop.exits(1, &format!("leftoff restore --snapshot {}", cloud.snapshot(""))).says("new");
        cloud.sh("rm new");
        hand_over(&cloud, &laptop);
        assert_eq!(laptop.sh("git for-each-ref refs/heads/main refs/heads/topic refs/tags"), own);
        assert_eq!(laptop.sh("cat new shared"), "laptop\nlaptop");
    }
}

#[test]
fn a_file_or_branch_that_was_put_back_to_an_older_state_is_local_work() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.snapshot(&format!("git switch -qc topic; {COMMIT} one; git tag old; git switch -q main; echo 1 | tee ini x.log; leftoff declare x.log"));
    laptop.sh("git switch -q topic; git commit -q --amend -m two; git switch -q main; echo 2 | tee ini x.log");
    hand_off(&laptop, &cloud);
    cloud.snapshot("echo 3 | tee ini x.log");
    laptop.exits(1, "echo 1 | tee ini x.log; leftoff restore").says("ini").says("x.log");
    laptop.sh("echo 2 | tee ini x.log; git branch -f topic old; leftoff restore");
    assert_eq!(laptop.sh("git log -1 --format=%s topic"), "one");
}

#[test]
fn a_named_snapshot_is_forced_exactly_and_that_can_be_taken_back() {
    let world = World::new();
    let machine = world.clone("machine");
    let snapshot = machine.snapshot("echo 1 >> a.txt; git stash -q; git branch side; echo work > new; mkdir build; echo 1 | tee build/out x.log");
    let wanted = machine.state();
    machine.sh(&format!(
        "git stash pop -q; git branch -qD side; git switch -qc wreck; {COMMIT} one; git tag v1; git stash -q
        rm b.txt .gitignore new; echo garbage > src/lib.rs; git add src; mkdir junk; echo 1 > junk/f; git bisect start"
    ));
    let wrecked = machine.state();
    let printed = machine.sh(&format!("leftoff restore --snapshot {snapshot} --force"));
    assert_same(&wanted, &machine.state());
    machine.sh(printed.lines().last().unwrap());
    assert_same(&wrecked, &machine.state());
}

#[test]
fn a_forced_older_snapshot_spares_branches_that_were_never_the_tasks() {
    let world = World::new();
    let (source, target) = world.pair();
    let (old, wanted) = (source.snapshot("echo good > new"), source.state());
    source.sh(&format!("{COMMIT} bad; git tag v2; git branch later; echo bad | tee new junk"));
    hand_off(&source, &target);
    target.sh(&format!(
        "git branch own; leftoff restore --snapshot {old} --force; git branch -qD own"
    ));
    assert_same(&wanted, &target.state());
    // It had the later state, so the others follow.
    target.snapshot("");
    source.sh("leftoff restore");
    assert_eq!(source.sh("cat new; ls"), "good\na.txt\nb.txt\nnew\nsrc");
}

#[test]
fn a_plain_folder_is_forced_exactly() {
    let world = World::new();
    let machine = world.machine("machine");
    let (snapshot, wanted) =
        (machine.snapshot("mkdir d empty; echo 1 | tee d/f g"), machine.state());
    machine.sh(&format!(
        "rm -r d empty; echo 2 | tee g h; mkdir e; leftoff restore --snapshot {snapshot} --force"
    ));
    assert_same(&wanted, &machine.state());
}

#[test]
fn going_back_is_not_undone_by_the_next_run() {
    let world = World::new();
    let (source, target) = world.pair();
    let good = source.snapshot("echo good > new");
    source.snapshot("echo bad > new");
    target.sh(&format!("leftoff restore --snapshot {good}; leftoff run --restore -- true; leftoff run --restore -- true"));
    assert_eq!(target.read("new"), "good\n");
    // Only to look at it buries nothing.
    assert_eq!(world.clone("third").sh("leftoff restore >&2; cat new"), "bad");

    source.sh(&format!("leftoff restore --snapshot {good} --force; leftoff run --restore -- true"));
    assert_eq!(source.read("new"), "good\n");
    hand_off(&source, &world.clone("fourth"));
}

#[test]
fn a_link_in_place_of_a_folder_is_a_conflict() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 > src/new.rs");
    hand_off(&source, &target);
    source.snapshot("echo 2 >> src/new.rs");
    target
        .exits(1, "mv src ../elsewhere; ln -s ../elsewhere src; leftoff restore")
        .says("src has local changes");
    let (before, printed) = (target.state(), target.sh("leftoff restore --force"));
    assert_eq!(target.sh("cat src/new.rs ../elsewhere/new.rs"), "1\n2\n1");
    target.sh(printed.lines().last().unwrap());
    assert_same(&before, &target.state());
}

#[test]
fn the_index_never_gets_a_file_and_a_folder_of_one_name() {
    let (file, folder) =
        ("echo x > new; git add new", "mkdir -p new/in; echo y > new/in/x; git add new");
    for (theirs, ours) in
        [(file, folder), (folder, file), (&format!("{file}; git commit -qm 1"), folder)]
    {
        let world = World::new();
        let (source, target) = world.pair();
        source.snapshot(theirs);
        target.exits(1, &format!("{ours}; rm -r new; leftoff restore")).says("has staged changes");
        target.sh("leftoff restore --force");
        assert_eq!(target.sh("git write-tree"), source.sh("git write-tree"));
    }
}

#[test]
fn a_branch_or_stash_goes_from_where_it_was_made_only_if_its_changes_arrive() {
    for (fate, arrives) in [
        ("git branch -qD idea; git stash clear", false),
        ("git merge -q idea; git branch -qd idea; git stash pop -q", true),
        (
            "git merge -q --squash idea; git commit -qm s; git branch -qD idea; git stash pop -q; sed -i 1d a.txt",
            true,
        ),
        (
            "git commit -qm e --allow-empty; git cherry-pick idea; git branch -qD idea; git stash pop -q; git add -A; git commit -qm p",
            true,
        ),
    ] {
        let world = World::new();
        let (maker, other, third) =
            (world.clone("maker"), world.clone("other"), world.clone("third"));
        maker.sh(&format!("git switch -qc idea; {COMMIT} idea; git switch -q main; echo x | tee -a a.txt loose; git stash -qu"));
        hand_off(&maker, &other);
        hand_off(&other, &third);
        other.sh(&format!("{fate}; echo work > new"));
        hand_off(&other, &third);
        let ran = maker.exits(0, "leftoff restore");
        if arrives {
            assert_same(&other.state(), &maker.state());
        } else {
            ran.says("lacks idea, which stays").says("lacks the stash");
            assert_eq!(maker.sh("cat new; git show idea:idea stash^3:loose"), "work\nidea\nx");
        }
    }
}

#[test]
fn a_renamed_main_stays_gone_on_a_third_machine() {
    let world = World::new();
    let (first, second) = world.pair();
    first.sh("git branch -m topic");
    hand_off(&first, &second);
    second.snapshot("echo 1 >> a.txt");
    second.sh("echo 2 >> a.txt");
    hand_off(&second, &world.clone("third"));
}

#[test]
fn a_tag_of_the_targets_own_stays() {
    for tag in ["git tag v1", "git tag -am 'only here' v1"] {
        let world = World::new();
        let (source, target) = world.pair();
        source.snapshot(&format!("{COMMIT} one; git tag v1"));
        let own = target.sh(&format!("{tag}; git rev-parse v1"));
        target.exits(0, "leftoff restore").says("v1");
        assert_eq!(target.sh("git rev-parse v1"), own);
    }
}

#[test]
fn a_moved_tag_travels_and_is_not_moved_back() {
    for moved in
        ["git tag -f v1 HEAD~", "git tag -fam again v1", "git fetch -q; git tag -f v1 origin/other"]
    {
        let world = World::new();
        world.publish("echo 1 >> b.txt");
        world.author.sh("git tag -am release v1; git push -q $ORIGIN v1");
        let (source, target) = world.pair();
        world.author.sh(&format!("{COMMIT} other; git push -q $ORIGIN HEAD:refs/heads/other"));
        source.snapshot(moved);
        source.sh("echo 1 >> a.txt");
        let wanted = source.sh("git rev-parse v1");
        hand_off(&source, &target);
        target.sh("echo 2 >> a.txt");
        hand_off(&target, &source);
        assert_eq!(source.sh("git rev-parse v1"), wanted);
    }
}
