//! A restore never costs work.

use crate::world::{World, assert_same, files_under, hand_off};

#[test]
fn a_conflict_names_every_path_and_changes_nothing() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("git commit -q --allow-empty -m 1; echo 1 | tee -a a.txt new fine folder x.log src/lib.rs; rm b.txt; mkdir d; echo 1 > d/f; leftoff declare x.log");
    target.sh("mkdir folder; echo 2 | tee -a a.txt b.txt new folder/inner x.log d; rm src/lib.rs");
    let before = target.bytes();
    let refused = target.exits(1, "leftoff restore --json").json();
    let named: Vec<_> = refused["conflicts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| found["path"].as_str().unwrap().split("project/").nth(1).unwrap())
        .collect();
    assert_eq!(named, ["a.txt", "b.txt", "d", "folder/inner", "new", "src/lib.rs", "x.log"]);
    assert_same(&before, &target.bytes());
}

#[test]
fn staged_work_and_an_operation_in_progress_are_conflicts() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 >> a.txt; git add a.txt");
    target
        .exits(1, "echo 2 >> a.txt; git add a.txt; git show HEAD:a.txt > a.txt; leftoff restore")
        .says("a.txt has staged changes");
    target.exits(1, "git reset -q --hard; git bisect start; leftoff restore").says("in progress");
}

#[test]
fn unrelated_edits_and_ignored_files_stay() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 >> src/lib.rs; git commit -qam 1; echo 1 >> a.txt");
    target.sh("echo 2 | tee -a b.txt own staged x.log; git add staged; leftoff restore");
    assert_eq!(
        target.sh("git status -s --ignored"),
        " M a.txt\n M b.txt\nA  staged\n?? own\n!! x.log"
    );
    target.exits(0, "leftoff snapshot").says("Stored");
}

#[test]
fn force_prints_the_command_that_brings_everything_back() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 >> b.txt; git commit -qam 1; echo 1 | tee -a a.txt added folder x.log; git add a.txt; leftoff declare x.log");
    target.sh("mkdir folder; echo 2 | tee -a a.txt folder/inner x.log; git add a.txt; echo 3 >> a.txt; chmod 600 a.txt; rm b.txt");
    let before = target.state();
    let printed = target.sh("leftoff restore --force");
    assert_same(&source.state(), &target.state());
    target.sh(printed.lines().last().unwrap());
    assert_same(&before, &target.state());
}

#[test]
fn work_goes_there_and_back_again() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.sh("mkdir old; echo 1 | tee -a a.txt b.txt old/draft kept x.log y.log; git add b.txt; chmod 600 src/lib.rs; leftoff declare x.log y.log");
    hand_off(&laptop, &cloud);
    cloud.sh("echo 2 | tee -a a.txt x.log; git commit -qm 2; rm -r old y.log; chmod 644 src/lib.rs; echo 2 > new");
    hand_off(&cloud, &laptop);
    laptop.sh("git add -A; git commit -qm 3; git mv a.txt z.txt");
    hand_off(&laptop, &cloud);
}

#[test]
fn a_repository_that_the_source_deleted_goes_unless_it_has_own_commits() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("git worktree add -q trees/side; git init -q build/x/hidden; for r in tool own; do git clone -q $ORIGIN $r; echo 1 > $r/new; done
        echo 1 > build/x/hidden/f; leftoff declare build/x/hidden/f");
    hand_off(&source, &target);
    source.snapshot(
        "git worktree remove trees/side; rm -rf trees tool own; : > ../declarations.jsonl",
    );
    target
        .exits(0, "git -C own commit -q --allow-empty -m own; leftoff restore")
        .says("commits of its own");
    assert_eq!(target.sh("ls -d */ build/x/*/f"), "build/\nbuild/x/hidden/f\nown/\nsrc/");
}

#[test]
fn edits_since_the_handoff_survive_the_way_back() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.sh("echo 1 | tee -a a.txt b.txt");
    hand_off(&laptop, &cloud);
    cloud.snapshot("echo cloud >> a.txt");
    laptop.exits(0, "echo laptop >> b.txt; leftoff restore").says("keep your edit of b.txt");
    assert_eq!(laptop.sh("tail -qn1 a.txt b.txt"), "cloud\nlaptop");
}

#[test]
fn what_any_ancestor_held_is_no_conflict_even_if_this_machine_forgot() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.sh("echo 1 | tee -a a.txt draft");
    hand_off(&laptop, &cloud);
    laptop.sh("rm -r ~/.local");
    cloud.snapshot("echo 2 >> a.txt; rm draft");
    cloud.snapshot("echo 3 >> a.txt");
    cloud.sh("echo 4 >> a.txt");
    hand_off(&cloud, &laptop);
}

#[test]
fn a_workspace_that_was_reset_or_cloned_anew_is_restored_again() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("git branch extra; echo 1 | tee -a a.txt new; rm b.txt");
    hand_off(&source, &target);
    target.sh("git reset -q --hard; git clean -qfd");
    hand_off(&source, &target);
    target.sh("find . -mindepth 1 -delete; git clone -q $ORIGIN .");
    hand_off(&source, &target);
}

#[test]
fn a_file_that_is_no_longer_carried_is_not_deleted() {
    let world = World::new();
    let (source, target) = world.pair();
    let relay = world.clone("relay");
    source.sh("mkdir deps locked; for n in $(seq 120); do echo $n > deps/$n; done; echo 1 | tee locked/f gone");
    hand_off(&source, &target);
    let work = "echo deps >> .gitignore; rm gone; chmod 0 locked";
    let partial =
        source.exits(3, &format!("{work}; {} snapshot --json", source.unprivileged())).json();
    source.sh("chmod 755 locked");
    relay.exits(3, &format!("leftoff restore --snapshot {}", partial["id"])).says("locked");
    relay.snapshot("echo 1 >> a.txt");
    target.sh("leftoff restore");
    assert_eq!(target.sh("ls deps | wc -l; cat locked/f"), "120\n1");
    assert!(!target.has("gone"));
}

#[test]
fn files_outside_need_permission_and_move_with_the_home() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(
        "mkdir ~/plans; echo 1 | tee -a ~/plans/p.md a.txt; leftoff declare ~/plans/p.md",
    );
    target.exits(3, "leftoff restore").says("--outside").says("p.md");
    assert_eq!(target.sh("git status -s; ls ~"), " M a.txt");
    target.exits(0, "leftoff snapshot").says("Nothing has changed");

    target.snapshot("echo 2 >> a.txt");
    source.sh("leftoff restore --outside; test -f ~/plans/p.md");
    source.snapshot("echo 3 >> a.txt");
    target.sh("leftoff restore --outside");
    assert_same(
        &files_under(&source.home.join("plans"), false),
        &files_under(&target.home.join("plans"), false),
    );
}

#[test]
fn a_restore_pins_the_task_and_its_loose_files_travel_on() {
    let world = World::new();
    let (source, middle) = world.pair();
    source.sh("echo 1 > x.log; git init -q build/x/dep; echo 1 > build/x/dep/f; leftoff declare x.log build/x/dep/f");
    hand_off(&source, &middle);
    middle.sh("echo 2 >> a.txt");
    hand_off(&middle.without("LEFTOFF_TASK"), &world.clone("last"));
}

#[test]
fn an_edit_that_keeps_size_and_time_is_a_conflict() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 | tee -a a.txt b.txt");
    target.sh(
        "sleep 0.05; git status -s; git update-index --assume-unchanged a.txt; cp -p a.txt ../a
        printf X | dd of=a.txt conv=notrunc status=none; touch -r ../a a.txt",
    );
    let refused = target.exits(1, "leftoff restore --json").json();
    assert_eq!(refused["conflicts"].as_array().unwrap().len(), 1);
    assert!(refused["conflicts"][0]["path"].as_str().unwrap().ends_with("a.txt"));
}

#[test]
fn a_kept_edit_is_not_hidden_from_git_by_the_new_index() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("git mv a.txt moved; git commit -qm 1; git update-index --chmod=+x b.txt");
    target.sh("printf X | dd of=b.txt conv=notrunc status=none; sleep 0.05; leftoff restore");
    assert_eq!(target.sh("git status -s; git diff --numstat"), "MM b.txt\n1\t1\tb.txt");
}

#[test]
fn content_that_a_filter_hides_from_git_is_a_conflict() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 >> a.txt");
    target.sh(
        "git config filter.strip.clean 'grep -v ^OUT'; echo 'a.txt filter=strip' > .gitattributes
        echo OUT >> a.txt; sleep 0.05; git add a.txt; rm .gitattributes",
    );
    target.exits(1, "leftoff restore").says("a.txt has local changes");
}

#[test]
fn a_folder_that_becomes_a_link_changes_nothing_behind_it() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("mkdir -p d/sub d/ro; touch d/sub/x d/ro/x; git add d; git commit -qm d");
    hand_off(&source, &target);
    source.snapshot("rm -r d; ln -s ../out d");
    target.sh("mkdir -p ../out/sub ../out/ro; touch ../out/ro/own; chmod 750 ../out/*; chmod 555 d/ro; leftoff restore");
    assert_eq!(target.sh("stat -c '%n %a' d/*"), "d/ro 750\nd/sub 750");
}

#[test]
fn a_file_that_git_would_convert_is_as_modified_as_at_the_source() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(
        "printf 'a\\r\\n' > f; git add f; git commit -qm f
        echo 'f text' > .gitattributes; git add .gitattributes; git commit -qm rule; touch f",
    );
    target.sh("printf 'a\\r\\n' > f; sleep 0.05; leftoff restore");
    assert_eq!(target.sh("git status -s"), " M f");
}
