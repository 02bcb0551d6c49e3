use leftoff_runs::Attribution::{Other, Own, Unknown};
use leftoff_runs::{About, Status};

use crate::world::*;

#[test]
fn timing_and_claims_say_whose_an_edit_is() {
    let world = World::repo("");
    world.begin("me");
    world.sh("echo 1 > 1-before");
    world.begin("you");
    world.sh("echo 1 | tee 2-mine 3-yours 4-both 5-nobody 6-yours-then-mine");
    let runs = world.runs();
    runs.claim(
        &id("me"),
        &[world.workspace.join("dir/../2-mine"), "./4-both".into(), "/out".into()],
    )
    .unwrap();
    runs.claim(&id("you"), &["3-yours", "4-both", "6-yours-then-mine"]).unwrap();
    assert_eq!(world.end("you").overlapping, [id("me")]);
    world.sh("echo 2 | tee -a 6-yours-then-mine 7-after");
    let record = world.end("me");
    let marks: Vec<_> = record.files.iter().map(|file| file.attribution).collect();
    assert_eq!(marks, [Own, Own, Other, Unknown, Unknown, Unknown, Own]);
    assert_eq!(world.undo("me").unwrap().spared.len(), 4);
    assert_eq!(world.sh("echo ?-*"), "3-yours 4-both 5-nobody 6-yours-then-mine\n");
    assert!(runs.claim(&id("nobody"), &["a"]).is_err());
}

#[test]
fn a_run_that_was_killed_while_it_began_overlaps_nothing() {
    let world = World::repo("");
    world.begin("me");
    world.begin("killed");
    world.sh("rm ../state/runs/open/killed/run; echo 1 >> a");
    let record = world.end("me");
    assert_eq!((record.overlapping, record.files[0].attribution), (vec![], Own));
}

#[test]
fn an_undo_is_not_an_open_runs_edit() {
    let world = World::repo("");
    world.run("old", "echo 1 >> a");
    world.begin("open");
    let undo = world.undo("old").unwrap().run.unwrap();
    let record = world.end("open");
    assert_eq!((record.overlapping, record.files[0].attribution), (vec![undo], Other));
}

#[test]
fn eight_runs_and_a_sweep_at_once_lose_nothing() {
    let world = World::repo("for n in $(seq 0 7); do echo dirty $n > f$n; done");
    let (before, barrier) = (world.files(), std::sync::Barrier::new(8));
    let run = |n: usize| {
        let (runs, run, file) = (world.runs(), id(&format!("run {n}")), format!("f{n}"));
        runs.begin(&run, About::default(), &go()).unwrap();
        barrier.wait();
        runs.claim(&run, &[&file]).unwrap();
        world.sh(&format!("echo edited >> {file}"));
        runs.checkpoint(&run, &go()).unwrap();
        runs.end(&run, Status::Completed, None, &go()).unwrap()
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|n| scope.spawn(move || run(n))).collect();
        while !threads.iter().all(|thread| thread.is_finished()) {
            let runs = world.runs();
            runs.remove(&[], false, &go()).unwrap();
            runs.timeline().lock(&go()).unwrap().collect(std::time::Duration::MAX, false).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        for thread in threads {
            assert_eq!(thread.join().unwrap().overlapping.len(), 7);
        }
    });
    for n in 0..8 {
        let undone = world.undo(&format!("run {n}")).unwrap();
        assert_eq!(
            Vec::from_iter(undone.files.iter().map(|file| file.path.to_string())),
            [format!("f{n}")]
        );
    }
    assert_eq!(world.files(), before);
}
