//! What differs between releases of git, and settings of the user's that change what it does.
//! `scripts/gits.sh` runs these on the oldest and a recent release.

use crate::world::{Machine, World, assert_same, git_is_at_least, hand_off};

#[test]
fn a_branch_is_seen_in_a_linked_work_tree_whatever_its_path() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("git branch side; git switch -q side; git commit -qm more --allow-empty; git switch -qc topic");
    target.sh("git worktree add -q $'../two\\n\\nlines' -b side");
    target.exits(0, "leftoff restore").says("side is checked out elsewhere");
    assert_eq!(target.sh("git branch --show-current"), "topic");
}

#[test]
fn pushed_lfs_content_is_fetched_before_its_attributes_arrive() {
    let world = World::new();
    let (source, target) = world.pair();
    let set_up = "git lfs install >&2; git remote set-url origin file://$ORIGIN";
    source.sh(&format!(
        "{set_up}; git lfs track '*.bin'; seq 9999 > model.bin; git add .; git commit -qm model; git push -q"
    ));
    target.sh(set_up);
    hand_off(&source, &target);
}

#[test]
fn a_capture_of_a_partial_clone_fetches_nothing() {
    let world = World::new();
    world.publish("mkdir far; echo away > far/file");
    let source = world.machine("source");
    source.sh("git -C $ORIGIN config uploadpack.allowFilter true
        git clone -q --filter=blob:none --sparse file://$ORIGIN .
        git rm -q --sparse --cached far/file; git commit -qm gone; echo 1 >> a.txt");
    let before = source.bytes();
    source.sh("leftoff snapshot; leftoff checkpoint");
    assert_same(&before, &source.bytes());
}

#[test]
fn a_linked_work_tree_without_a_commit_arrives() {
    let world = World::new();
    let (source, target) = world.pair();
    // Without the empty tree as an object, git finds fault with such a work tree's index.
    source.sh("git mktree </dev/null; git worktree add -q --detach inner; cd inner; git switch -q --orphan fresh; echo 1 > new",
    );
    hand_off(&source, &target);
}

#[test]
fn a_new_work_tree_has_relative_links_if_the_user_wants_them() {
    if !git_is_at_least(48) {
        return;
    }
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("git switch -qc topic; echo work >> a.txt");
    target.sh(
        "git config --global worktree.useRelativePaths true; leftoff restore --worktree ../side",
    );
    let side = target.within("../side");
    assert_eq!(side.read(".git").trim(), "gitdir: ../project/.git/worktrees/side");
    let (before, then) = (side.state(), side.json("leftoff checkpoint --json")["id"].clone());
    side.sh(&format!("rm .git a.txt; leftoff rewind {then}"));
    assert_same(&before, &side.state());
    assert_eq!(target.sh("ls .git/worktrees"), "side");
}

#[test]
fn trust_may_be_given_through_the_environment() {
    if !rustix::process::geteuid().is_root() {
        return crate::world::skip("only root can give files away");
    }
    let world = World::new();
    let (source, target) = world.pair();
    let trusting = |name: &str| -> Machine {
        let machine =
            target.with("GIT_CONFIG_COUNT", "1").with("GIT_CONFIG_KEY_0", "safe.directory");
        machine.with("GIT_CONFIG_VALUE_0", name)
    };
    target.sh("chown -R 1234:1234 .");
    let (ws, above) = (target.ws.display().to_string(), format!("{}/*", target.root.display()));
    for name in ["*", &ws, &above] {
        source.snapshot("echo more >> a.txt; git commit -qam more");
        trusting("/elsewhere/*").exits(1, "leftoff restore").says("safe.directory");
        trusting(name).sh("leftoff restore");
        assert_eq!(target.read("a.txt"), source.read("a.txt"));
    }
}

#[test]
fn a_remote_that_a_rule_rewrites_is_reached_with_or_without_that_rule() {
    let world = World::new();
    let source = world.clone("source");
    for (number, short) in ["work:", "work/", "file:///nowhere/"].into_iter().enumerate() {
        let rule = format!("git config --global url.{}/.insteadOf {short}", world.root.display());
        source.snapshot(&format!(
            "{rule}; git remote set-url origin {short}origin.git; echo 1 >> a.txt"
        ));
        let [plain, ruled] = ["plain", "ruled"].map(|it| world.machine(&format!("{it}{number}")));
        ruled.sh(&rule);
        for target in [&plain, &ruled] {
            target.sh("leftoff restore; git fetch -q");
            assert_eq!(target.read("a.txt"), source.read("a.txt"));
        }
        if short.contains(':') {
            assert_eq!(ruled.sh("git config remote.origin.url"), format!("{short}origin.git"));
        }
    }
    // It is the same remote under another name.
    let clone = world.machine("clone");
    clone.sh("git clone -q -o upstream $ORIGIN .; git remote add origin /other; leftoff restore");
    assert_eq!(clone.sh("git config branch.main.remote"), "upstream");
}
