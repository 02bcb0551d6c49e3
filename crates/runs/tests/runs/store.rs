use leftoff_runs::{About, Error, RunId, Status};

use crate::world::*;

#[test]
fn small_changes_to_a_large_file_store_little() {
    let world = World::plain(
        "head -c 16000000 /dev/urandom > big; for n in $(seq 50); do echo $n > $n; done",
    );
    let content = world.state.join("timeline/chunks");
    world.run("same", "");
    let stored = files_in(&content);
    assert!(stored.len() < 40);
    world.run("again", "");
    assert_eq!(files_in(&content), stored);
    let before = world.files();
    for n in 0..4 {
        world.run(&n.to_string(), "echo line >> big");
    }
    assert!(size_of(&content) < 16_000_000 + 4 * (2 << 20));
    (0..4).rev().for_each(|n| _ = world.undo(&n.to_string()).unwrap());
    assert_eq!(world.files(), before);
}

#[test]
fn removal_frees_what_it_said_and_spares_other_runs() {
    let world = World::repo("");
    world.run("one", "head -c 90000 /dev/urandom > x");
    world.sh("rm x; echo dirty >> b");
    let before = world.files();
    world.begin("two");
    let (runs, one) = (world.runs(), [id("one")]);
    runs.set_side_blob(&one[0], b"screen").unwrap();
    assert_eq!(runs.side_blob(&one[0]).unwrap().unwrap(), b"screen");
    assert!(matches!(runs.remove(&[id("one"), id("two")], false, &go()), Err(Error::StillOpen(_))));
    let (state, planned) = (files_in(&world.state), runs.remove(&one, true, &go()).unwrap());
    assert_eq!(files_in(&world.state), state);
    assert!(planned.bytes > 500);
    assert_eq!(runs.remove(&one, false, &go()).unwrap(), planned);
    assert_eq!((runs.list(9).unwrap().len(), runs.side_blob(&one[0]).unwrap()), (1, None));

    world.sh("rm b");
    world.end("two");
    world.undo("two").unwrap();
    assert_eq!(world.files(), before);
    let all: Vec<_> = runs.list(9).unwrap().into_iter().map(|run| run.id).collect();
    runs.remove(&all, false, &go()).unwrap();
    assert_eq!(size_of(&world.state.join("runs/runs")), 0);
}

#[test]
fn runs_are_listed_newest_first_and_found_by_prefix() {
    let world = World::plain("");
    let (runs, names) = (world.runs(), ["abc", "abd", "ab", "../报告 1"]);
    for name in names {
        runs.begin(&id(name), About { title: Some(name.into()), ..About::default() }, &go())
            .unwrap();
        runs.end(&id(name), Status::UndeliverableQuestion, Some(2), &go()).unwrap();
    }
    let titles: Vec<_> = runs.list(3).unwrap().into_iter().filter_map(|run| run.title).collect();
    assert_eq!(titles, ["../报告 1", "ab", "abd"]);
    assert_eq!(
        (runs.resolve("ab").unwrap(), runs.resolve("..").unwrap()),
        (id("ab"), id(names[3]))
    );
    assert!(matches!(runs.get("a"), Err(Error::Ambiguous(..))));
    assert!(matches!(runs.get("x"), Err(Error::NoSuchRun(_))));
    assert!(matches!(runs.get("a\nb"), Err(Error::InvalidId(_))));
    assert_ne!(RunId::generate(), RunId::generate());
}
