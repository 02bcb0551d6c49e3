//! Each kind of state comes out of a handoff, and of a rewind, as it went in.

use crate::rewind::comes_back;
use crate::world::{Machine, World, assert_same, git_is_at_least, hand_off};

const CONFLICTING: &str = "git switch -qc side; echo s >> a.txt; git commit -qam side; echo t > t; git add t; git commit -qm two
    git switch -q main; echo m >> a.txt; git commit -qam main";
const UPPERCASING: &str =
    "git config --global filter.up.clean 'tr a-z A-Z'; git config --global filter.up.smudge cat";

/// Also checks that a second restore has nothing to do, and that the target then has nothing new to store.
#[track_caller]
fn check(source: &Machine, target: &Machine) {
    hand_off(source, target);
    let again = target.json("leftoff restore --json");
    assert!(
        again["written"] == serde_json::json!([]) && again["deleted"] == serde_json::json!([]),
        "{again:#}"
    );
    assert_same(&source.state(), &target.state());
    target.exits(0, "leftoff snapshot").says("Nothing has changed");
}

fn case(upstream: &str, work: &str) -> (World, Machine) {
    let world = World::new();
    if !upstream.is_empty() {
        world.publish(upstream);
    }
    let (source, target) = world.pair();
    source.sh(work);
    check(&source, &target);
    comes_back(&source);
    (world, target)
}

fn git_can_do(script: &str) -> bool {
    let newer = [("--update-refs", 38), ("--ref-format", 45)];
    newer.iter().all(|(option, minor)| !script.contains(option) || git_is_at_least(*minor))
}

macro_rules! cases {
    ($($name:ident: $([$upstream:expr])? $work:literal;)*) => {$(
        #[test]
        fn $name() {
            if git_can_do($work) {
                case(concat!($($upstream)?), &format!("conflicting() {{ {CONFLICTING}; }}; {}", $work));
            }
        }
    )*};
}

cases! {
    clean: "true";
    modified_and_untracked: "echo more >> a.txt; mkdir -p x/y; echo new > x/y/new.txt";
    deleted_and_renamed: "rm a.txt; mv b.txt c.txt; rm -r src";
    binary: r"head -c 300000 /dev/urandom > new.bin; printf '\0x' >> a.txt";
    empty_and_no_final_newline: ": > empty; : > a.txt; printf end >> b.txt";
    executable_bit: "chmod +x a.txt; echo true > run.sh; chmod +x run.sh";
    symlinks: "ln -s a.txt link; ln -s /nowhere dangling; rm b.txt; ln -s src b.txt";
    link_becomes_file_and_folder: ["ln -s a.txt one; ln -s src two"] "rm one two; echo f > one; mkdir two; echo g > two/lib.rs";
    folder_becomes_link: "git mv src lib; ln -s lib src; git add -A";
    file_becomes_folder: "rm a.txt; mkdir a.txt; echo in > a.txt/in; rm -r src; echo f > src";
    empty_folders_and_their_modes: "mkdir -p x/y z; rm b.txt src/lib.rs; mkdir b.txt; chmod 700 z; mkdir -m 750 p; echo 1 > p/f";
    odd_names: r#"for n in '报告.md' 'a b' 'end ' 'q"uote' 'b\s' $'t\tab' $'new\nline' $'caf\xe9' $'\xef\xbf\xbde9' -dash 'git~1' '.git ' '*'; do echo x > "./$n"; done"#;
    odd_names_tracked: [r#"for n in 'a b' $'new\nline' $'caf\xe9' 'x b/y'; do mkdir -p 'x b'; echo x > "./$n"; done"#]
        r#"for n in 'a b' $'new\nline' 'x b/y'; do echo y >> "./$n"; done; chmod +x caf*; git add 'a b'"#;
    content_that_looks_like_a_patch: r"printf -- '--- a/x\n+++ b/x\n@@ -1 +1 @@\n\\ No newline at end of file\ndiff --git a/x b/x\n-- \n' | tee p >> a.txt";
    other_encodings: r"printf '\xff\xfeh\0i\0' > utf16.txt; printf 'caf\xe9\r\n\r' >> a.txt";
    crlf_under_text_auto: ["echo '* text=auto' > .gitattributes"] r"printf 'one\r\ntwo\r\n' > dos.txt; sed -i 's/$/\r/' a.txt; echo 1 >> a.txt";
    crlf_that_git_calls_clean: ["echo '* text=auto' > .gitattributes"]
        r"printf 'one\r\ntwo\n' > dos.txt; sed -i 's/$/\r/' a.txt; sleep 0.05; git add -A; git commit -qm dos";
    checkout_with_crlf: ["echo '*.txt text eol=crlf' > .gitattributes"] r"printf 'more\r\n' >> a.txt; rm b.txt";
    autocrlf: "git config core.autocrlf true; rm a.txt b.txt; git checkout -q .; echo 1 >> b.txt; sleep 0.05; git status -s";
    ident_and_encoding: [r"printf '*.c ident\n*.u working-tree-encoding=UTF-16LE\n' > .gitattributes; echo '$Id$' > m.c; printf 'h\0' > m.u"]
        r"echo more >> m.c; printf 'i\0' >> m.u";
    private_modes: "echo mine > notes.txt; chmod 600 notes.txt a.txt; chmod 444 b.txt; chmod 664 src/lib.rs; sleep 0.05; git status -s";
    same_size_and_time: "sleep 0.05; git status -s; cp -p a.txt ../old; sed 's/line 2$/LINE 2/' ../old > a.txt; touch -r ../old a.txt; sleep 1; touch -c -a a.txt";
    staged_differs_from_disk: "echo staged >> a.txt; git add a.txt; echo unstaged >> a.txt; echo n > n; git add n; rm n";
    staged_and_reverted_on_disk: "echo staged >> a.txt; git add a.txt; git show HEAD:a.txt > a.txt; git rm -q --cached b.txt";
    untracked_and_ignored_in_the_index_only: "git rm -q --cached a.txt; echo a.txt >> .gitignore; echo more >> a.txt";
    intent_to_add: "echo n > new; git add -N new";
    told_not_to_look: "git update-index --assume-unchanged a.txt; git update-index --skip-worktree b.txt src/lib.rs .gitignore
        echo 1 | tee -a a.txt b.txt; rm src/lib.rs";
    file_mode_off: "git config core.fileMode false; chmod +x a.txt";
    own_excludes: "echo '*.tmp' >> .git/info/exclude; echo x > kept.tmp; leftoff declare kept.tmp";
    unpushed_commits: "git switch -qc topic; echo 1 >> a.txt; git commit -qam one; echo 2 >> a.txt";
    branches_tags_and_notes: "git branch old; git tag light; git switch -qc a/b; git commit -q --allow-empty -m 1; git tag -am note v1
        git notes add -m noted; git switch -q --detach; git commit -q --allow-empty -m 2; git tag only; git switch -q main; git pack-refs --all";
    upstream_tracking: "git switch -qc topic; git commit -q --allow-empty -m 1; git push -qu origin topic; git commit -q --allow-empty -m 2
        git branch -q --track local main";
    renamed_branch: "git branch -m main/new";
    amended_and_reset: ["echo 2 >> a.txt"] "git reset -q --hard HEAD~; git commit -q --amend -m other";
    detached_head: "git switch -q --detach; echo 1 >> a.txt; git commit -qam one";
    orphan_branch: "git checkout -q --orphan fresh; git rm -qf b.txt";
    stashes: "echo parked >> a.txt; git stash -q; echo u > u; git stash -qum second; echo live >> b.txt";
    tracked_but_ignored: ["mkdir build; echo 1 | tee keep.log build/k; git add -f keep.log build"] "echo more | tee -a keep.log build/k";
    edited_then_deleted: "echo x >> a.txt; leftoff declare scratch.log";
    many_edited_files: "mkdir build; for n in $(seq 150); do echo $n > build/$n.txt; done; leftoff declare build/*";
    large_files: ["seq 400000 | tee big gone shrinks > same"] "head -c 5000000 /dev/urandom > model.bin; echo 1 >> big; rm gone; echo 1 > shrinks; touch same";
    large_file_committed: "seq 1500000 > big; git add big; git commit -qm big";
    unusual_diff_settings: "git config color.ui always; git config diff.noprefix true; git config diff.context 0; sed -i 's/line 20/twenty/' src/lib.rs";
    index_version_4: "git update-index --index-version 4; echo 1 >> a.txt; git add a.txt";
    split_index: "git update-index --split-index; echo 1 >> a.txt; git rm -q b.txt; git add a.txt";
    sparse_checkout: ["mkdir -p docs/deep; echo 1 | tee docs/a docs/deep/b"] "git sparse-checkout set src; echo 1 >> src/lib.rs";
    sparse_index: ["mkdir -p docs/deep; echo 1 | tee docs/a docs/deep/b"] "git sparse-checkout set --sparse-index src; echo 1 >> src/lib.rs; git add src";
    git_init_after_writing: "mkdir tool; echo x > tool/main.py; leftoff declare tool/main.py; git -C tool init -q";
    git_init_in_a_tracked_folder: "cd src; git init -q; echo more | tee -a lib.rs new";
    nested_repo_without_remote: "git init -q tool; cd tool; echo 1 > f; git add f; git commit -qm one; echo 2 >> f; git init -q inner";
    nested_clone: "git clone -q $ORIGIN dep; cd dep; git commit -q --allow-empty -m 1; echo 2 >> a.txt";
    nested_shallow_clone: ["echo 2 >> a.txt"] "git clone -q --depth 1 file://$ORIGIN dep; cd dep; git commit -q --allow-empty -m 1";
    nested_clone_of_the_workspace: "git commit -q --allow-empty -m 1; git clone -q . copy";
    nested_in_other_formats: "git init -q --object-format=sha256 --ref-format=reftable tool; cd tool; echo 1 > f; git add f; git commit -qm 1; echo 2 >> f";
    ignored_folder_that_is_a_repo: "git init -q build; echo 1 > build/f";
    edited_repo_in_an_ignored_folder: "git init -q build/x/dep; echo 1 | tee build/x/dep/{f,g}; leftoff declare build/x/dep/f";
    dirty_submodule: ["git submodule -q add $ORIGIN vendor"] "cd vendor; git commit -q --allow-empty -m 1; echo more >> a.txt; echo new > new.txt";
    added_submodule: "git submodule -q add $ORIGIN vendor; echo 1 >> vendor/a.txt";
    removed_submodule: ["git submodule -q add $ORIGIN vendor"] "git rm -q vendor";
    linked_worktree_inside: "git worktree add -q -b side trees/side; cd trees/side; git commit -q --allow-empty -m 1; echo 2 >> a.txt; git add a.txt";
    bisect: ["git commit -q --allow-empty -m 1; git commit -q --allow-empty -m 2; echo 3 >> a.txt"] "git bisect start HEAD HEAD~3";
    conflict_of_file_and_folder: "git switch -qc side; echo f > x; git add x; git commit -qm f; git switch -q main; mkdir x; echo d > x/d; git add x
        git commit -qm d; git merge side || true";
    conflict_from_a_stash: "echo s >> a.txt; git stash -q; echo m >> a.txt; git commit -qam m; git stash pop || true";
    moved_submodule: ["git submodule -q add $ORIGIN vendor"] "git mv vendor lib; echo 1 >> lib/a.txt";
    deinitialised_submodule: ["git submodule -q add $ORIGIN vendor"] "git submodule -q deinit vendor";
    deleted_submodule_folder: ["git submodule -q add $ORIGIN vendor"] "rm -rf vendor";
    submodule_becomes_file: ["git submodule -q add $ORIGIN deps/vendor"] "git rm -q deps/vendor; rm -rf deps; echo f > deps; git add -A; git commit -qm f";
    submodule_becomes_link: ["git submodule -q add $ORIGIN vendor"] "git rm -q vendor; ln -s src vendor";
    edited_files_become_folders: "echo 1 | tee new x.log; leftoff declare new x.log; rm new x.log; mkdir new x.log
        echo 2 | tee new/f x.log/f; leftoff declare x.log/f";
    edited_files_end_up_behind_a_link: "mkdir d; echo 1 | tee d/f d/x.log; leftoff declare d/*; mv d e; ln -s e d";
    links_off: ["ln -s a.txt link"] "git config core.symlinks false; rm link; git checkout -q link";
    rebase_stopped_to_edit: "for n in 1 2 3; do echo $n >> a.txt; git commit -qam $n; git branch b$n; done
        GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi --update-refs HEAD~3; echo x >> b.txt";
    octopus_merge: "for b in x y; do git switch -qc $b main; echo > $b; git add $b; git commit -qm $b; done; git switch -q main
        git merge --no-ff --no-commit x y; git branch -qD x y";
    squash_merge: "conflicting; git merge --squash side || true";
}

#[test]
fn operations_in_progress_can_be_continued() {
    for (start, verb, subjects) in [
        ("git merge side", "merge", "Merge branch 'side' main"),
        (
            "git switch -q side; echo dirty >> b.txt; git rebase --autostash main",
            "rebase",
            "two side",
        ),
        ("git switch -q side; git rebase --apply main", "rebase", "two side"),
        ("git cherry-pick side~ side; git branch -qD side", "cherry-pick", "two side"),
        (
            "echo n >> a.txt; git commit -qam next; git revert HEAD~",
            "revert",
            "Revert \"main\" next",
        ),
        ("git format-patch -2 side --stdout | git am -3", "am", "two side"),
    ] {
        let (_world, target) = case("", &format!("{CONFLICTING}\nset +e; {start}; true"));
        target.sh(&format!("echo resolved > a.txt; git add a.txt; git {verb} --continue"));
        assert_eq!(
            target.sh("git log --first-parent -2 --format=%s").replace('\n', " "),
            subjects,
            "{start}"
        );
        assert_eq!(target.read("b.txt").contains("dirty"), start.contains("autostash"));
    }
}

#[test]
fn what_git_left_lying_in_the_target_does_not_join_an_operation_that_arrives() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(&format!("{CONFLICTING}; git cherry-pick side~ || true"));
    target.sh("git reset -q --hard; test -e .git/ORIG_HEAD; leftoff restore");
    source.snapshot("git cherry-pick --abort");
    target.sh("leftoff restore; test ! -e .git/CHERRY_PICK_HEAD");
}

#[test]
fn only_the_edited_ones_of_the_ignored_files_travel() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("mkdir build; echo kept > build/plan.md; echo junk > build/junk.o; leftoff declare build/plan.md");
    target.sh("leftoff restore");
    assert_eq!(target.sh("ls build"), "plan.md");
}

#[test]
fn every_ref_and_hash_format() {
    for options in
        ["--object-format=sha256", "--ref-format=reftable"].into_iter().filter(|it| git_can_do(it))
    {
        let world = World::made_with(options);
        let [source, target] = ["source", "target"].map(|name| world.machine(name));
        for machine in [&source, &target] {
            machine.sh(&format!(
                "git clone -q {} $ORIGIN .",
                if options.contains("ref") { options } else { "" }
            ));
        }
        source.sh(&format!("echo 1 >> b.txt; git stash -q; {CONFLICTING}; git tag -am v v; printf '\\0' > bin; git cherry-pick side~ || true"));
        check(&source, &target);
        comes_back(&source);
    }
}

#[test]
fn a_filter_changes_no_byte() {
    let world = World::new();
    world.publish("echo '*.up filter=up' > .gitattributes; echo OLD > old.up");
    let (source, target) = world.pair();
    target.sh(UPPERCASING);
    source.sh(&format!("{UPPERCASING}; echo old > old.up; echo new | tee new.up committed.up; sleep 0.05; git add old.up committed.up; git commit -qm up"));
    check(&source, &target);
    comes_back(&source);
}

#[test]
fn thin_clones_hand_off_both_ways() {
    for options in
        ["--depth 1", "--filter=blob:none", "--filter=tree:0", "--filter=blob:none --sparse"]
    {
        let world = World::new();
        world.author.sh("git -C $ORIGIN config uploadpack.allowFilter true");
        world.publish("echo 2 >> a.txt");
        let [source, thin] = ["source", "thin"].map(|name| world.machine(name));
        thin.sh(&format!("git clone -q {options} file://$ORIGIN ."));
        world.publish("echo 3 >> b.txt");
        source.sh(&format!("git clone -q {options} file://$ORIGIN .; echo 1 >> a.txt; git commit -qam one; echo 4 >> b.txt"));
        for target in [thin, world.clone("full"), world.machine("empty")] {
            hand_off(&source, &target);
        }
        comes_back(&source);
    }
}

#[test]
fn a_workspace_that_is_a_linked_worktree() {
    let world = World::new();
    let (main, target) = world.pair();
    main.sh("git worktree add -q -b side ../side");
    let source = main.within("../side");
    source.sh("git commit -q --allow-empty -m 1; echo 1 >> a.txt");
    check(&source, &target);
}

#[test]
fn a_workspace_without_git_or_with_several_repositories() {
    let world = World::new();
    let [source, target] = ["source", "target"].map(|name| world.machine(name));
    source.sh(
        "mkdir -p notes/empty; echo 1 > notes/a.md; ln -s notes/a.md link; chmod 600 notes/a.md",
    );
    check(&source, &target);
    source
        .sh("rm link; git clone -q $ORIGIN one; git init -q two; echo 2 | tee -a one/a.txt two/b");
    check(&source, &target);
    source.sh("git init -q notes; git -C notes add a.md; echo 3 >> notes/a.md");
    check(&source, &target);
    comes_back(&source);
}

#[test]
#[ignore = "needs git-lfs, which scripts/peers.sh installs"]
fn lfs_peer_content_travels_only_if_the_remote_lacks_it() {
    let world = World::new();
    world.publish("git lfs install --skip-repo; export GIT_LFS_SKIP_PUSH=1; git lfs track '*.bin'; head -c 3000000 /dev/urandom > pushed.bin");
    world.author.sh("git remote add origin file://$ORIGIN; git lfs push --all origin");
    let [source, target] = ["source", "target"].map(|name| world.machine(name));
    for machine in [&source, &target] {
        machine.sh("git lfs install; git clone -q file://$ORIGIN .; sleep 0.05; git status -s");
    }
    source.sh("echo one > new.bin; git add new.bin; git commit -qm 1; echo two > new.bin; sleep 0.05; git commit -qam 2; echo dirty > dirty.bin");
    hand_off(&source, &target);
    assert!(source.json("leftoff list --json")[0]["size"].as_u64().unwrap() < 100_000);
    comes_back(&source);
    for machine in [source, target] {
        assert_eq!(machine.sh("git checkout -q HEAD~; cat new.bin"), "one");
    }
}

#[test]
fn submodules_within_submodules() {
    for work in [
        "git mv outer moved",
        "git rm -q --cached outer; rm outer/.git outer/inner/.git; git add outer",
        "git submodule -q deinit -f outer",
    ] {
        case(
            "git init -q ../outer; git -C ../outer submodule -q add $ORIGIN inner; git -C ../outer commit -qm 1
            git submodule -q add $PWD/../outer outer",
            work,
        );
    }
}

#[test]
fn a_submodule_that_the_source_never_checked_out_stays() {
    let world = World::new();
    world.publish("git submodule -q add $ORIGIN vendor");
    let (source, target) = (world.machine("source"), world.clone("target"));
    source.snapshot("git clone -q $ORIGIN .; echo 1 >> a.txt");
    target.sh("leftoff restore");
    assert!(target.has("vendor/.git") && target.has("vendor/a.txt"));
}

#[test]
fn what_one_machine_set_up_the_other_can_take_down() {
    for (there, back) in [
        ("chmod 700 src; mkdir -m 700 empty new; echo 1 > new/f", "chmod 755 src empty new"),
        ("git worktree add -q -b side tree", "git worktree move tree moved"),
        (
            "git worktree add -q -b side tree; echo 1 >> tree/a.txt",
            "git -C tree commit -qam 1; git worktree remove tree; git switch -q side",
        ),
        (
            "git submodule -q add $ORIGIN vendor; git commit -qm add",
            "git submodule absorbgitdirs; git submodule -q deinit -f vendor",
        ),
        ("git init -q tool; echo 1 > tool/f", "rm -rf tool; echo f > tool"),
    ] {
        let world = World::new();
        let (laptop, sandbox) = world.pair();
        laptop.sh(there);
        check(&laptop, &sandbox);
        sandbox.sh(back);
        check(&sandbox, &laptop);
    }
}
