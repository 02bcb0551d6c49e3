use leftoff_runs::Error;

use crate::world::*;

#[test]
fn modes_kinds_and_folders_come_back() {
    let world = World::repo(
        "mkdir empty gone; mkdir -m 700 private; echo 1 > private/p; chmod 640 private/p",
    );
    world.round_trip("chmod 600 a; chmod +x b", &["a", "b"]);
    world.round_trip(
        "rm -r dir b; echo 1 > dir; mkdir b; echo 2 > b/x",
        &["b", "b/x", "dir", "dir/c"],
    );
    world.round_trip("rm a; ln -s b a", &["a"]);
    world.round_trip(
        "rm -r private gone; mkdir -p new/er new/void empty/void; touch empty/x new/er/x",
        &["empty/x", "new/er/x", "private/p"],
    );
    world.round_trip("mkdir gone/void", &[]);
    assert_eq!(
        world.sh("find . -name void; ls -d */; ls -ld private | cut -c-10"),
        "dir/\nempty/\ngone/\nprivate/\ndrwx------\n"
    );
}

#[test]
fn later_edits_the_index_and_commits_stay_and_an_undo_can_be_undone() {
    let world = World::repo("");
    world.run("r", &format!("sed -i 's/^3$/three/' a; rm b; {COMMIT}"));
    world.sh("sed -i 's/^20$/twenty/' a; git add a; chmod 600 a; printf end >> a");
    let (files, git) = (world.files(), files_in(&world.workspace.join(".git")));
    let planned = world.runs().undo(&id("r"), true, &go()).unwrap();
    assert_eq!((world.files(), world.runs().list(9).unwrap().len()), (files.clone(), 1));

    let undone = world.undo("r").unwrap();
    assert_eq!(undone.files, planned.files);
    assert!(undone.files[0].merged);
    world.sh("(seq 30 | sed 's/^20$/twenty/'; printf end) | cmp - a; test -f b; ls -l a | grep -q rw-------");
    assert_eq!(files_in(&world.workspace.join(".git")), git);
    assert_eq!(world.undo("r").unwrap().run, None);

    let undo = world.runs().get(undone.run.unwrap().as_str()).unwrap();
    assert_eq!(
        (changed(&undo), undo.summary.undoes),
        (vec!["a".into(), "b".into()], Some(id("r")))
    );
    world.undo(undo.summary.id.as_str()).unwrap();
    assert_eq!(world.files(), files);
    assert_eq!(world.undo("r").unwrap().files.len(), 2);
}

#[test]
fn any_doubt_changes_nothing() {
    for later in [
        "sed -i s/three/drei/ a",
        "echo 2 >> new",
        "rm a",
        "echo other > b",
        "mkdir b; touch b/kept",
        "printf '\\0' >> a",
        "mv dir ../out; ln -s ../out dir",
    ] {
        let world = World::repo("");
        world.run("r", "sed -i 's/^3$/three/' a; rm b; echo 1 > new; echo 2 > dir/c; touch safe");
        world.sh(later);
        let files =
            files_in(world.home.path()).into_iter().filter(|(path, _)| !path.starts_with("state"));
        let error = world.undo("r").unwrap_err();
        assert!(matches!(error, Error::Conflicts(_)), "{later}: {error}");
        let now =
            files_in(world.home.path()).into_iter().filter(|(path, _)| !path.starts_with("state"));
        assert!(now.eq(files), "{later}");
    }
}

#[test]
fn damaged_state_changes_nothing() {
    for damage in [
        "for f in timeline/chunks/*; do printf XX | dd of=$f bs=1 seek=9 conv=notrunc; done",
        "rm timeline/chunks/*",
        "rm timeline/documents/*",
        "rm -r timeline/sources",
        "sed -i '2s/\"new\"/\"a\"/' runs/runs/r/run",
    ] {
        let world = World::repo("");
        world.run("r", "echo 1 >> a; touch new");
        world.sh(&format!("cd ../state; {damage}"));
        let files = world.files();
        assert!(matches!(world.undo("r"), Err(Error::Damaged(_))), "{damage}");
        assert_eq!(world.files(), files);
        world.round_trip("echo 2 >> b", &["b"]);
    }
}

#[test]
fn an_open_run_is_refused() {
    let world = World::repo("");
    world.begin("r");
    assert!(matches!(world.undo("r"), Err(Error::StillOpen(_))));
    assert!(matches!(world.undo("nobody"), Err(Error::NoSuchRun(_))));
}
