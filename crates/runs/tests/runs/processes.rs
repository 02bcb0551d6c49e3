//! What needs a process of its own: being killed, another home folder, and peak memory.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use leftoff_runs::{About, Status};

use crate::world::*;

/// Does the space-separated `STEPS` to the run `r`. Any other word is a program to run.
#[test]
#[ignore = "other tests start it"]
fn child() {
    let Ok(steps) = std::env::var("STEPS") else { return };
    let workspace = std::env::current_dir().unwrap();
    let (runs, run) = (runs_at(&workspace.with_file_name("state"), &workspace, u64::MAX), id("r"));
    for step in steps.split(' ') {
        match step {
            "own" => runs
                .begin(&run, About { owner: Some(std::process::id()), ..About::default() }, &go())
                .unwrap(),
            "begin" => runs.begin(&run, About::default(), &go()).unwrap(),
            "checkpoint" => _ = runs.checkpoint(&run, &go()).unwrap(),
            "end" => _ = runs.end(&run, Status::Completed, None, &go()).unwrap(),
            "undo" => _ = runs.undo(&run, false, &go()).unwrap(),
            "peak" => _ = std::fs::copy("/proc/self/status", "../peak").unwrap(),
            program => assert!(Command::new(program).status().unwrap().success()),
        }
    }
}

fn spawn(world: &World, steps: &str) -> Child {
    Command::new(std::env::current_exe().unwrap())
        .args(["--ignored", "--exact", "processes::child"])
        .current_dir(&world.workspace)
        .env("STEPS", steps)
        .env("HOME", world.home.path())
        .env_remove("XDG_CONFIG_HOME")
        .stdout(Stdio::null())
        .spawn()
        .unwrap()
}

fn complete(world: &World, steps: &str) {
    assert!(spawn(world, steps).wait().unwrap().success());
}

/// Kills it at seeded points, until so many kills have landed after it had changed its state.
fn kill_often(world: &World, steps: &str, wanted: usize, mut after_each: impl FnMut()) {
    let (mut random, mut landed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..50 * wanted {
        let state = || {
            world.state.exists().then(|| world.sh("find ../state -printf '%p %T@\n' 2>&1 || true"))
        };
        let (before, mut child) = (state(), spawn(world, steps));
        while state() == before && child.try_wait().unwrap().is_none() {}
        std::thread::sleep(Duration::from_millis(random.u64(..40)));
        child.kill().unwrap();
        landed += usize::from(child.wait().unwrap().signal().is_some());
        after_each();
        if landed == wanted {
            return;
        }
    }
    panic!("only {landed} kills landed in `{steps}`");
}

#[test]
fn a_run_whose_owner_died_has_what_changed_until_then() {
    let world = World::repo("");
    let mut owner = Command::new("sleep").arg("60").spawn().unwrap();
    let about = About { owner: Some(owner.id()), ..About::default() };
    world.runs().begin(&id("r"), about, &go()).unwrap();
    world.sh("echo 1 >> a");
    world.runs().checkpoint(&id("r"), &go()).unwrap();
    world.sh("echo 1 >> b");
    assert_eq!(world.runs().list(1).unwrap()[0].status, Status::Running);
    owner.kill().unwrap();
    owner.wait().unwrap();
    world.sh("sleep 2.5; echo mine > later");
    let record = world.runs().get("r").unwrap();
    assert_eq!(record.summary.status, Status::Interrupted);
    assert_eq!(changed(&record), ["a", "b", "later"]);
    assert_eq!(world.sh("ls ../state/runs/open"), "");
    world.undo("r").unwrap();
    assert_eq!(world.sh("git status -s"), "?? later\n");
}

#[test]
fn a_dead_owners_run_can_be_resumed() {
    let world = World::repo("");
    complete(&world, "own");
    world.sh("echo 1 >> a");
    complete(&world, "own end");
    assert_eq!(changed(&world.runs().get("r").unwrap()), ["a"]);
}

#[test]
fn a_kill_at_any_point_blocks_and_loses_nothing() {
    let world = World::repo("for n in $(seq 150); do seq 20 > f$n; done");
    kill_often(&world, "own checkpoint end", 8, || {
        assert!(world.runs().list(9).unwrap().iter().all(|run| run.status != Status::Running));
        assert_eq!(world.sh("mkdir -p ../state/runs/open; ls ../state/runs/open"), "");
    });
    world.run("r", "sed -i 2d f*");
    world.sh("for f in f*; do echo later >> $f; done");
    let edited = world.files();
    kill_often(&world, "undo", 4, || {
        // Or the next one might have nothing left to do.
        let last = world.runs().list(1).unwrap().remove(0);
        if last.undoes == Some(id("r")) && last.status == Status::Completed {
            world.undo(last.id.as_str()).unwrap();
        }
    });
    world.undo("r").unwrap();
    world.sh("for f in f*; do (seq 20; echo later) | cmp - $f; done");
    assert!(world.files().keys().eq(edited.keys()));
}

#[test]
fn global_ignore_rules_apply_and_may_change() {
    let world =
        World::repo("mkdir -p ../.config/git; echo 'old*' > ../.config/git/ignore; touch old new1");
    world.settle();
    complete(&world, "begin");
    world.sh("echo 'new*' > ../.config/git/ignore; touch new2 seen");
    complete(&world, "end");
    assert_eq!(changed(&world.runs().get("r").unwrap()), ["seen"]);
}

#[test]
#[ignore = "it writes several gigabytes"]
fn memory_stays_low_with_huge_files() {
    let world = World::repo(
        "head -c 700000000 /dev/urandom > clean; git -c core.compression=0 add clean
         head -c 700000000 /dev/urandom > dirty; cksum clean dirty > ../sums",
    );
    world.settle();
    let peak_of = |steps| {
        complete(&world, steps);
        let peak = world.sh("awk '/VmHWM/ { printf $2 }' ../peak; rm -f ../peak").to_string();
        assert!(peak.parse::<u64>().unwrap() < 128 << 10, "{steps}: {peak} kB");
    };
    if Path::new("/proc/self/status").exists() {
        peak_of("begin peak");
        world.sh("echo 1 | tee -a clean dirty");
        peak_of("end undo peak");
        world.sh("cksum clean dirty | cmp - ../sums");
    }
}
