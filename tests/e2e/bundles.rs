//! Unpushed history is stored about once, holds nothing that was thrown away, and joins the
//! history of a shallow clone.

use std::collections::BTreeSet;

use crate::world::{Machine, World, assert_same, hand_off, rounds};

/// `work NAME` commits 20 kB that no store can compress. `many N` makes that many small commits.
const TOOLS: &str = r#"work() { head -c 20000 /dev/urandom > $1; git add $1; git commit -qm $1; }
    many() { for n in $(seq $1); do echo $n >> ${2:-many}; git add -A; git commit -qm $n; done; }
"#;
const WORK: u64 = 20_000;

/// How the docs say to use a downloaded snapshot's history.
const UNBUNDLE: &str =
    r#"for bundle in ../handoff/1_project*.bundle; do git bundle unbundle "$bundle"; done"#;

fn work(machine: &Machine, script: &str) {
    machine.sh(&format!("{TOOLS}{script}"));
}

fn number(machine: &Machine, script: &str) -> u64 {
    machine.sh(script).trim().parse().unwrap()
}

fn store_size(machine: &Machine) -> u64 {
    number(machine, "find $LEFTOFF_STORE -type f -exec cat {} + | wc -c")
}

/// What a snapshot after this work adds to the store.
fn cost(machine: &Machine, script: &str) -> u64 {
    let before = store_size(machine);
    work(machine, &format!("{script}\nleftoff snapshot"));
    store_size(machine) - before
}

/// Every object in the latest snapshot's bundles.
fn travelling(machine: &Machine) -> BTreeSet<String> {
    let objects = machine.sh(
        "rm -rf ../handoff ../bare; leftoff download --to .. >&2; git init -q --bare ../bare; cd ../bare
        for bundle in ../handoff/*.0*.bundle; do git bundle unbundle $bundle; done
        git cat-file --batch-all-objects --batch-check='%(objectname)'",
    );
    objects.lines().map(Into::into).collect()
}

#[track_caller]
fn assert_only_unpushed_objects_travel(machine: &Machine) {
    let unpushed = machine.sh(
        "git rev-list --objects --no-object-names HEAD --branches --tags $(git stash list --format=%H) ^origin/main",
    );
    assert_eq!(travelling(machine), unpushed.lines().map(Into::into).collect());
}

#[test]
fn each_commit_is_stored_a_few_times_at_most() {
    let world = World::new();
    let (source, target) = world.pair();
    work(&source, "for n in $(seq 48); do work f$n; leftoff snapshot; done");
    // All history in each snapshot would be 24 times.
    assert!(store_size(&source) < 5 * 48 * WORK, "{}", store_size(&source));
    assert_only_unpushed_objects_travel(&source);
    assert!(number(&source, "ls ../handoff/*.bundle | wc -l") <= 12);
    source.sh("leftoff gc --older-than 0s; leftoff verify");
    assert!(store_size(&source) < 3 * 48 * WORK / 2);
    hand_off(&source, &target);
}

#[test]
fn a_small_change_to_history_costs_little() {
    let world = World::new();
    let (source, target) = world.pair();
    work(&source, "for n in $(seq 40); do work f$n; done; leftoff snapshot");
    for change in [
        "git commit -q --amend -m other",
        "echo 1 >> f40; git commit -qa --amend -m again",
        "echo 1 >> a.txt; git stash -q",
        "git tag -am one v1; git tag light HEAD~9",
        "git switch -qc side HEAD~20; work side; git switch -q main",
        "git gc -q --prune=now; many 1",
        "git push -q origin main:topic; many 1",
        "git stash drop -q",
        "git branch -qD side; git tag -d v1",
        "git reset -q --hard HEAD~3",
        "cd ../../author/project; many 1 up; git push -q $ORIGIN main; cd -; git fetch -q; many 1",
        "git merge -q --no-edit origin/main",
    ] {
        let cost = cost(&source, change);
        assert!(cost < 6 * WORK, "`{change}` cost {cost}");
        assert_only_unpushed_objects_travel(&source);
    }
    hand_off(&source, &target);
    source.sh("git push -q origin main; git tag -d light; leftoff snapshot; rm -r ../handoff; leftoff download --to ..");
    source.exits(2, "ls ../handoff/*.bundle");
}

#[test]
fn files_that_outlast_a_rebase_are_not_stored_at_the_next() {
    let world = World::new();
    let (source, target) = world.pair();
    work(&source, "for n in $(seq 30); do work f$n; done; leftoff snapshot");
    let costs = [1, 2, 3].map(|n| {
        world.publish(&format!("echo {n} >> b.txt"));
        cost(&source, "git pull -q --rebase")
    });
    assert!(costs[1] + costs[2] < 10 * WORK, "{costs:?}");
    assert_only_unpushed_objects_travel(&source);
    hand_off(&source, &target);
}

#[test]
fn an_edit_to_a_large_file_is_stored_as_a_delta() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(
        "mkdir -p d/e; head -c 2000000 /dev/urandom > d/e/big; git add d; git commit -qm big",
    );
    let cost = cost(&source, "for n in $(seq 8); do many 1 d/e/big; leftoff snapshot; done");
    assert!(cost < 100_000, "{cost}");
    hand_off(&source, &target);
}

#[test]
fn a_machine_goes_on_from_the_bundles_that_it_restored() {
    let world = World::new();
    let (mut here, other) = world.pair();
    // No other machine would pack this history to the same bytes.
    work(
        &here,
        "for n in $(seq 20); do work f$n; git config core.compression $((n % 9)); git repack -qd; done; leftoff snapshot",
    );
    let first = here.clone();
    let fresh = ["third", "fourth"].map(|name| world.clone(name));
    for (turn, next) in [&other, &first, &other, &fresh[0], &fresh[1], &first].iter().enumerate() {
        hand_off(&here, next);
        here = (*next).clone();
        let cost = cost(&here, &format!("many 1 turn{turn}"));
        assert!(cost < 2 * WORK, "turn {turn} cost {cost}");
    }
    assert_only_unpushed_objects_travel(&here);
}

#[test]
fn restores_leave_few_packs() {
    let world = World::new();
    let (source, target) = world.pair();
    let packs = || number(&target, "ls .git/objects/pack/*.pack | wc -l");
    work(&source, "for n in $(seq 6); do many 8; leftoff snapshot; done");
    target.sh("leftoff restore");
    assert_eq!(packs(), 2);
    for _ in 0..5 {
        work(&source, "many 1; echo staged >> a.txt; git add a.txt");
        hand_off(&source, &target);
    }
    let objects = target.sh("git count-objects -v");
    target.sh("rm -r ~/.local/state/leftoff/workspaces/*/cache; leftoff restore");
    assert_eq!(target.sh("git count-objects -v"), objects);
    assert!(packs() == 2 && objects.contains("prune-packable: 0"), "{objects}");
}

#[test]
fn what_was_thrown_away_stops_travelling() {
    for (make, discard) in [
        (
            "git add secret; git commit -qm oops",
            "git rm -q secret; git commit -q --amend --allow-empty -m fine",
        ),
        ("git stash -qu", "git stash drop -q"),
        (
            "git switch -qc idea; git add secret; git commit -qm idea; git switch -q main",
            "git branch -qD idea",
        ),
        ("git tag note $(git hash-object -w secret); rm secret", "git tag -d note"),
    ] {
        for prune in ["", "git reflog expire --expire=now --all; git gc -q --prune=now"] {
            let world = World::new();
            let (source, target) = world.pair();
            let secret = source.sh("seq 500 > secret; git hash-object secret");
            // Enough snapshots follow for its bundle to be merged with others.
            work(
                &source,
                &format!(
                    "{make}; leftoff snapshot; git switch -qc later origin/main
                for n in $(seq 9); do many 2; leftoff snapshot; done; git switch -q main"
                ),
            );
            assert!(travelling(&source).contains(&secret));
            hand_off(&source, &target);
            for machine in [&target, &source.with("LEFTOFF_TASK", "unforked")] {
                machine.snapshot(&format!("{discard}; {prune}"));
                assert_only_unpushed_objects_travel(machine);
                assert!(!travelling(machine).contains(&secret), "{discard}");
            }
        }
    }
}

#[test]
fn going_back_a_few_steps_leaves_nothing_behind() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("mkdir .git/lfs");
    for change in [
        "many 1",
        "many 1 other",
        r#"oid=$(echo content | sha256sum | cut -c-64); folder=.git/lfs/objects/${oid:0:2}/${oid:2:2}
        mkdir -p $folder; echo content > $folder/$oid; echo 1 > kept
        printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\n' $oid > pointer; many 1"#,
        "git commit -q --amend -m other; leftoff snapshot; leftoff download --to ../with; ls ../with/*/*.lfs",
        "git rm -q pointer; git commit -q --amend -m other",
        "echo 1 >> a.txt; git stash -q",
        "git stash pop -q; git commit -qam popped",
        "git reset -q --hard HEAD~2",
    ] {
        work(&source, &format!("{change}\nleftoff snapshot"));
        assert_only_unpushed_objects_travel(&source);
    }
    source.exits(2, "ls ../handoff/*.lfs");
    hand_off(&source, &target);
}

#[test]
fn a_damaged_cache_makes_no_wrong_snapshot() {
    let flip = "printf Z | dd bs=1 seek=99 conv=notrunc status=none of=";
    for damage in [
        "rm -r $PWD".to_owned(),
        "rm $(ls | grep -v record | head -2)".to_owned(),
        "for f in *; do truncate -s 70 $f; done".to_owned(),
        format!("for f in $(ls | grep -v record); do {flip}$f; done"),
        format!("for f in *.record; do {flip}$f; done"),
        "cp ~/old/chain.record .".to_owned(),
        "cp ~/old/{listing,last}.record .".to_owned(),
    ] {
        let world = World::new();
        let (source, target) = world.pair();
        let cache = "cd ~/.local/state/leftoff/workspaces/*/cache/*.bundles";
        work(&source, &format!("head -c 1100000 /dev/urandom > big; many 2; leftoff snapshot; ({cache}; cp -r . ~/old)
            git commit -q --amend -m other; for n in 1 2 3; do many 1; leftoff snapshot; done"));
        for more in ["echo 1 >> a.txt", "many 1"] {
            // A new store has to be sent every byte.
            work(
                &source,
                &format!("({cache}; {damage}); rm -r $LEFTOFF_STORE; {more}; leftoff snapshot"),
            );
            assert_only_unpushed_objects_travel(&source);
        }
        hand_off(&source, &target);
    }
}

#[test]
fn stock_git_reads_a_downloaded_history() {
    for options in ["", "--object-format=sha256"] {
        let world = World::made_with(options);
        let (source, target) = world.pair();
        work(
            &source,
            "git switch -qc topic; for n in $(seq 7); do many 1 a.txt; leftoff snapshot; done
            git tag -am one v1; git branch old HEAD~2; echo 1 >> b.txt; leftoff snapshot",
        );
        target.sh(&format!(
            "leftoff download --to ..; {UNBUNDLE}
            git fetch -q --update-head-ok ../handoff/1_project.bundle '+refs/*:refs/*'
            git switch -q topic; git apply ../handoff/1_project.patch; git fsck --strict"
        ));
        assert_same(&source.state(), &target.state());
    }
    assert!(include_str!("../../docs/format.md").contains(UNBUNDLE));
}

#[test]
fn a_bundle_with_more_in_it_than_history_is_not_passed_on() {
    let world = World::new();
    let (source, target) = world.pair();
    work(&source, "many 1; leftoff snapshot; leftoff download --to ..");
    let (handoff, name) = (source.root.join("handoff"), "1_project.0001.bundle");
    let padded = [std::fs::read(handoff.join(name)).unwrap(), b"stowaway".to_vec()].concat();
    crate::input::replace_blob(&handoff, name, &padded);
    target.sh("rm -r $LEFTOFF_STORE; leftoff restore --from ../../source/handoff");
    work(&target, "many 1; leftoff snapshot; leftoff download --to ..");
    target.exits(1, "grep -r stowaway ../handoff");
    hand_off(&target, &world.clone("third"));
}

#[test]
fn partial_clones_take_and_make_chains() {
    for filter in ["blob:none", "tree:0"] {
        let world = World::new();
        world.author.sh("git -C $ORIGIN config uploadpack.allowFilter true");
        world.publish("echo 1 >> a.txt");
        let [source, target] = ["source", "target"].map(|name| world.machine(name));
        for machine in [&source, &target] {
            machine.sh(&format!("git clone -q --filter={filter} file://$ORIGIN ."));
        }
        work(
            &source,
            "git switch -qc topic HEAD~; for n in $(seq 12); do many 1 a.txt; leftoff snapshot; done",
        );
        hand_off(&source, &target);
        work(&target, "many 2 a.txt");
        hand_off(&target, &world.clone("full"));
    }
}

#[test]
fn random_histories_travel_exactly() {
    let changes = [
        "many 1 f$N",
        "many 6 src/lib.rs",
        "echo $N > f; git add f; git commit -q --amend --allow-empty -m $N",
        "git rev-parse -q --verify HEAD~2 && git reset -q --hard HEAD~ || true",
        "echo $N >> b.txt; git stash -q",
        "git stash drop -q || true",
        "git switch -qc b$N",
        "git branch -D $(git branch --list 'b*' | grep -v '*' | head -1) || true",
        "git switch -q main",
        "git tag -am $N t$N",
        "git tag -d $(git tag | head -1)",
        "git reflog expire --expire=now HEAD; git gc -q --prune=now",
        "git rebase -q -Xtheirs --force-rebase origin/main || git rebase --abort",
        "git push -q origin main || true",
    ];
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..rounds(1) {
        let world = World::new();
        let source = world.clone("source");
        work(
            &source,
            "many 3; git branch keep; git switch -q keep; many 1 keep; git switch -q main",
        );
        for turn in 0..30 {
            let change = rng.choice(changes).unwrap();
            work(&source, &format!("N={turn}; {change}\nleftoff snapshot"));
            let (machine, tips) = (
                world.machine(&format!("m{turn}")),
                "git for-each-ref refs/heads refs/tags; git stash list --format=%H",
            );
            if turn % 5 == 4 {
                machine.sh("leftoff restore; git fsck --strict");
                assert_eq!(machine.sh(tips), source.sh(tips));
                let reached = source.sh("git rev-list --objects --no-object-names --branches --tags $(git stash list --format=%H)");
                assert!(travelling(&source).iter().all(|id| reached.contains(id)), "{change}");
            }
        }
    }
}

/// A remote with 60 commits on `main`, and `dev`, which left it 4 commits ago.
fn long_history() -> World {
    let world = World::new();
    work(
        &world.author,
        "many 56; git switch -qc dev; many 3 dev; git switch -q main; many 4; git push -q $ORIGIN main dev",
    );
    world
}

fn cloned(world: &World, name: &str, options: &str) -> Machine {
    let machine = world.machine(name);
    machine.sh(&format!("git clone -q {options} file://$ORIGIN ."));
    machine
}

/// Restores, and compares what git then does with what it does in a full clone.
#[track_caller]
fn assert_can_merge(world: &World, target: &Machine) {
    let times = || target.sh("find .git -exec ls -ldi {} +; find .git -newer ../stamp");
    target.sh("touch ../stamp");
    let (before, stamps) = (target.bytes(), times());
    target.sh("leftoff restore --dry-run; echo mine > new; ! leftoff restore; rm new");
    assert_same(&before, &target.bytes());
    assert_eq!(stamps, times());

    target.sh("leftoff restore; git fsck --strict; git log --all");
    assert_eq!(target.sh("git rev-parse --is-shallow-repository"), "true");
    assert!(number(target, "git rev-list --all --count") < 50);
    let full = world.clone("full");
    full.sh("leftoff restore; rm -r ~/.local");
    let main = target.sh("git rev-parse origin/main");
    let script = format!(
        "git merge-base HEAD {main}; git log --format=%H HEAD...{main} | sort; git branch mine
        git merge -q --no-edit {main} >&2; git rev-parse HEAD^{{tree}}; git reset -q --hard mine
        git rebase -q {main} >&2; git log --format=%T {main}.."
    );
    assert_eq!(target.sh(&script), full.sh(&script));
    std::fs::remove_dir_all(full.root).unwrap();
}

#[test]
fn a_shallow_target_ahead_of_the_base_can_merge() {
    for start in ["main", "dev"] {
        let world = long_history();
        let source = world.clone("source");
        work(
            &source,
            &format!("git switch -qc topic origin/{start}; many 2 new; leftoff snapshot"),
        );
        work(&world.author, "many 5; git switch -q dev; many 2 dev; git push -q $ORIGIN main dev");
        for (at, options) in
            ["--depth 1", "--depth 3", "--depth 1 --no-single-branch", "--depth 1 --branch dev"]
                .iter()
                .enumerate()
        {
            assert_can_merge(&world, &cloned(&world, &format!("target{at}"), options));
        }
    }
}

#[test]
fn a_shallow_target_behind_the_base_can_merge() {
    let world = long_history();
    let target = cloned(&world, "target", "--depth 1");
    // `dev` began under the target's cut.
    work(&world.author, "many 3; git merge -q --no-edit dev; many 2; git push -q $ORIGIN main");
    work(&world.clone("source"), "git switch -qc topic HEAD~; many 2 new; leftoff snapshot");
    assert_can_merge(&world, &target);
}

#[test]
fn a_shallow_source_hands_off_to_a_shallow_target() {
    for options in ["--depth 1", "--depth 2 --no-single-branch", "--depth 1 --branch dev"] {
        let world = long_history();
        let source = cloned(&world, "source", options);
        work(&source, "git switch -qc topic; many 2 new; leftoff snapshot");
        work(&world.author, "many 3; git push -q $ORIGIN main");
        assert_can_merge(&world, &cloned(&world, "target", "--depth 1"));
    }
}

#[test]
fn a_shallow_target_is_deepened_by_a_server_that_gives_only_branches() {
    let world = long_history();
    work(&world.clone("source"), "git switch -qc topic; many 2 new; leftoff snapshot");
    work(&world.author, "many 5; git push -q $ORIGIN main");
    assert_can_merge(&world, &cloned(&world, "target", "--depth 1 -c protocol.version=0"));
}

#[test]
fn a_shallow_clone_of_the_pushed_work_needs_no_remote() {
    let world = long_history();
    let source = world.clone("source");
    work(&source, "git switch -qc topic; many 3 new; git push -q origin topic; leftoff snapshot");
    let target = cloned(&world, "target", "--depth 1 --no-single-branch");
    target.sh("mv $ORIGIN ../gone; leftoff restore; git fsck --strict");
    assert_eq!(target.sh("git merge-base HEAD origin/main"), source.sh("git rev-parse main"));
}

#[test]
fn a_shallow_clone_with_no_remote_arrives_as_deep_as_it_is() {
    let world = long_history();
    let (source, target) = (cloned(&world, "source", "--depth 3"), world.machine("target"));
    source.sh("git remote set-head origin -d; git remote remove origin");
    for more in ["", "git fetch -q --deepen 5 file://$ORIGIN main"] {
        work(&source, &format!("{more}\nmany 1"));
        hand_off(&source, &target);
        assert_eq!(target.sh("git rev-list HEAD"), source.sh("git rev-list HEAD"));
    }
}

#[test]
fn a_base_that_was_left_without_its_cut_is_fetched_again() {
    let world = long_history();
    let source = world.clone("source");
    work(&source, "git switch -qc topic; many 2 new; leftoff snapshot");
    work(&world.author, "many 5; git push -q $ORIGIN main");
    let target = cloned(&world, "target", "--depth 1");
    source.sh(
        "git cat-file commit main | git -C ../../target/project hash-object -t commit -w --stdin",
    );
    target.sh("leftoff restore; git fsck --strict");
    assert_eq!(target.sh("git merge-base HEAD origin/main"), source.sh("git rev-parse main"));
}

/// The remote has three tags that none of its branches reaches, with 200 kB under them.
fn with_tags_off_the_branches() -> World {
    let world = World::new();
    work(
        &world.author,
        "git switch -q --detach; for n in $(seq 10); do work release$n; done
        git tag v1 @~5; git tag -am two v2 @~2; git tag v3; git push -q $ORIGIN --tags",
    );
    world
}

#[test]
fn tags_that_came_with_the_clone_are_left_to_the_remote() {
    let world = with_tags_off_the_branches();
    let source = world.clone("source");
    source.sh("mkdir $LEFTOFF_STORE");
    assert!(cost(&source, "echo edit >> a.txt") < 20_000);
    let untagged = world.machine("untagged");
    untagged.sh("git clone -q --no-local --no-tags $ORIGIN .");
    for target in [world.machine("empty"), untagged] {
        hand_off(&source, &target);
        assert_eq!(target.sh("git fsck --no-dangling; git tag | xargs"), "v1 v2 v3");
    }
    // One that the remote drops costs no other.
    world.author.sh("cd $ORIGIN; git tag -d v3; git gc -q --prune=now");
    let late = world.machine("late");
    late.exits(0, "leftoff restore").says("v3");
    assert_eq!(late.sh("git tag | xargs"), "v1 v2");
}

#[test]
fn a_tag_that_the_remote_may_lack_travels_whole() {
    let tag = "git switch -q --detach v3; work own; git tag own; git switch -q main";
    for (script, tags) in [
        (tag.to_owned(), "own"),
        (format!("{tag}; git pack-refs"), "own v1 v2 v3"),
        (format!("{tag}; git gc -q; find .git -exec touch -d 2020-01-01 {{}} +"), "own v1 v2 v3"),
        (format!("{tag}; git tag -f v1 own; git tag -d own"), "v1"),
        ("git remote set-url origin $ORIGIN.fork; ln -s $ORIGIN{,.fork}".to_owned(), "v1 v2 v3"),
    ] {
        let world = with_tags_off_the_branches();
        let source = world.clone("source");
        work(&source, &format!("{script}; leftoff snapshot"));
        world.author.sh("cd $ORIGIN; git tag -d v1 v2 v3; git gc -q --prune=now");
        let target = world.machine("target");
        target.sh("leftoff restore; git fsck --no-dangling");
        let history = format!("git rev-list --objects {tags}");
        assert_eq!(target.sh(&history), source.sh(&history), "{script}");
    }
}
