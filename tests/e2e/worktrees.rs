//! A handoff carries one work tree's branches and stashes, and no other's.

use crate::world::{Machine, World};

const REFS: &str =
    "git for-each-ref --format='%(refname:short)' refs/heads refs/tags; git stash list --format=%s";

/// A main work tree on `private`, and a linked one on `task`. Each has a commit, a tag and a stash.
fn two_trees(world: &World) -> (Machine, Machine) {
    let main = world.clone("laptop");
    main.sh("work() { echo $1 > $1.txt; git add .; git commit -qm $1; git tag $1-tag; echo $1 >> a.txt; git stash -qm parked; }
        git tag shared; git branch idle; git switch -qc private; work private
        git worktree add -q ../task -b task main; cd ../task; work task");
    (main.clone(), main.within("../task"))
}

#[test]
fn a_linked_work_tree_carries_only_its_own() {
    let world = World::new();
    let ((main, linked), cloud) = (two_trees(&world), world.clone("cloud"));
    let first = linked.snapshot("git switch -qc next");
    cloud.sh("leftoff restore");
    assert_eq!(cloud.sh(REFS), "main\nnext\ntask\nshared\ntask-tag\nOn task: parked");
    cloud.exits(1, &format!("git cat-file -e {}", main.sh("git rev-parse private")));

    main.sh("git commit -qm more --allow-empty; echo 1 >> a.txt; git stash -q");
    assert_eq!(linked.snapshot(""), first);
}

#[test]
fn taking_a_restore_back_in_a_linked_work_tree_removes_the_branches_that_it_made() {
    let world = World::new();
    let ((_, linked), cloud) = (two_trees(&world), world.clone("cloud"));
    cloud.snapshot("git branch never-visited; git switch -qc work; echo cloud >> b.txt");
    let (before, printed) = (linked.sh(REFS), linked.sh("leftoff restore --force"));
    assert!(linked.sh(REFS).contains("never-visited"));
    linked.sh(printed.lines().last().unwrap());
    assert_eq!(linked.sh(REFS), before);
}

#[test]
fn a_main_work_tree_leaves_out_what_a_linked_one_has() {
    let world = World::new();
    let ((main, _), cloud) = (two_trees(&world), world.clone("cloud"));
    main.snapshot("");
    cloud.sh("leftoff restore");
    assert_eq!(cloud.sh(REFS), "idle\nmain\nprivate\nprivate-tag\nshared\nOn private: parked");

    // A branch that moves into another work tree has not been deleted.
    main.snapshot("git worktree add -q ../idle idle");
    assert_eq!(cloud.sh("leftoff restore >&2; git branch -l idle"), "  idle");
}

#[test]
fn neither_side_deletes_what_the_linked_work_tree_does_not_carry() {
    let world = World::new();
    let ((main, linked), cloud) = (two_trees(&world), world.clone("cloud"));
    linked.snapshot("");
    cloud.sh("leftoff restore; git branch -qD main; git branch spare; git switch -qc aside; echo 1 >> b.txt; git stash -q; git switch -q task");
    cloud.snapshot("git commit -q --amend -m amended");
    let (on_laptop, on_cloud) = (main.sh(REFS), cloud.sh(REFS));
    linked.sh("leftoff restore");
    assert!(
        on_laptop
            .lines()
            .chain(["aside", "spare"])
            .all(|line| main.sh(REFS).lines().any(|it| it == line))
    );

    let third = world.clone("third");
    linked.snapshot("git commit -q --amend -m again");
    third.sh("leftoff restore; echo 1 > new; leftoff snapshot");
    cloud.sh("leftoff restore; git branch -qD main");
    assert_eq!(
        (cloud.sh(REFS), cloud.sh("git log -1 --format=%s task")),
        (on_cloud, "again".into())
    );
}
