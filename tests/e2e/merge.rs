//! `restore --merge`, with `git merge-file` as the judge.

use crate::world::{World, assert_same};

#[test]
fn edits_of_both_sides_are_merged_from_the_commit_or_the_last_snapshot() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("sed -i 2s/.*/theirs/ a.txt; seq 20 | tee new x.log; leftoff declare x.log");
    target.sh("sed -i 30s/.*/ours/ a.txt; git add a.txt");
    target.exits(1, "leftoff restore").says("--merge");
    target.exits(0, "leftoff restore --merge --dry-run").says("merge your edit of a.txt");
    assert!(!target.has("new"));
    target.sh("leftoff restore --merge");
    assert_eq!(target.sh("grep -v line a.txt"), "a.txt\ntheirs\nours");

    source.snapshot("sed -i 2s/.*/again/ a.txt new x.log; chmod +x new");
    target.sh("sed -i 15s/.*/ours/ new x.log; leftoff restore --merge; leftoff restore --merge; test -x new");
    assert_eq!(
        target.sh("grep -hv '[0-9]' a.txt new x.log"),
        "a.txt\nagain\nours\nagain\nours\nagain\nours"
    );
    target.sh("leftoff snapshot");
    source.sh("leftoff restore");
    assert_same(&target.state(), &source.state());
}

#[test]
fn what_still_conflicts_has_gits_markers_and_nothing_is_lost() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(
        r"sed -i 5s/.*/theirs/ a.txt; rm b.txt; echo theirs >> src/lib.rs; printf 'theirs\0' > bin",
    );
    target
        .sh(r"sed -i 5s/.*/ours/ a.txt; echo ours >> b.txt; rm src/lib.rs; printf 'ours\0' > bin");
    let judge =
        "git show HEAD:a.txt > ../base; git merge-file -p -L ours -L base -L theirs a.txt ../base";
    let wanted = target.exits(1, &format!("{judge} {}", source.ws.join("a.txt").display())).stdout;
    let before = target.state();

    let merged = target.exits(3, "leftoff restore --merge --json");
    merged
        .says("a.txt has conflict markers")
        .says("b.txt was changed here")
        .says("lib.rs was deleted here")
        .says("bin was");
    assert_eq!([target.read("a.txt"), target.read("bin")], [wanted, "ours\0".into()]);
    assert_eq!(target.sh("tail -qn1 b.txt src/lib.rs"), "ours\ntheirs");
    // The side whose file could not be taken in keeps it.
    target.sh("leftoff snapshot");
    source.exits(1, "leftoff restore").says("bin");

    target.sh(&format!("leftoff rewind {}", merged.json()["saved"]));
    assert_same(&before, &target.state());
}
