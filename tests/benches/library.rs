//! Times the library on a repository, which is cloned and never changed; `docs/performance.md` has
//! the figures.
//!
//! `cargo bench -p leftoff-tests --bench library -- /absolute/path/of/a/repository`
#![allow(clippy::print_stdout, reason = "a benchmark reports")]

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use leftoff as _;
use leftoff_core::Cancel;
use leftoff_driver::runs::{About, RunId, Status};
use leftoff_driver::{Driver, Handoff, Pipeline, RestoreOptions, State, Workspace};
use leftoff_sink_localfs::LocalFsSink;

const ROUNDS: usize = 9;
const EDIT: &str = "date +%N | xargs -0 -a ../edited tee -a > /dev/null; sync";

fn sh(folder: &Path, script: &str) {
    assert!(
        Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap().success()
    );
}

/// `round` gives the milliseconds of the part that it timed.
fn report(what: &str, mut round: impl FnMut() -> f64) {
    let mut times: Vec<_> = (0..=ROUNDS).map(|_| round()).skip(1).collect();
    times.sort_by(f64::total_cmp);
    println!("{what:24}{:8.1} ms", times[ROUNDS / 2]);
}

fn timed(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

fn main() {
    let Some(repository) = std::env::args().skip(1).find(|word| !word.starts_with('-')) else {
        return println!("name a repository to time the library on");
    };
    let (folder, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let [(here, source), (there, target)] = ["source", "target"].map(|name| {
        let (root, state) =
            (folder.path().join(name), folder.path().join(name).with_extension("state"));
        let repository = shlex::try_quote(&repository).unwrap();
        sh(
            folder.path(),
            &format!("git clone -q {repository} {name}; sleep 1; git -C {name} status -s"),
        );
        let workspace = Workspace::at(&root, State::at(&state)).unwrap();
        let sink = Box::new(LocalFsSink::new(folder.path().join("store")));
        (root, Pipeline::new(workspace, "bench".parse().unwrap(), sink))
    });
    sh(&here, "git grep -Ilz '' | shuf -zn 20 --random-source=.git/index > ../edited");

    let snapshot = || runtime.block_on(source.snapshot()).unwrap();
    report("snapshot, unchanged", || timed(|| _ = snapshot()));
    report("snapshot, 20 edits", || {
        sh(&here, EDIT);
        timed(|| assert!(matches!(snapshot(), Handoff::Stored(_))))
    });
    report("restore, 20 edits", || {
        sh(&there, "git reset -q --hard; sync");
        let how = RestoreOptions::default();
        timed(|| assert_eq!(runtime.block_on(target.restore(&how)).unwrap().written.len(), 20))
    });
    let (driver, cancel) = (Driver::new(source.clone()), Cancel::default());
    report("begin and end, 20 edits", || {
        let id = RunId::generate();
        let begin = timed(|| driver.begin(&id, About::default(), &cancel).unwrap());
        sh(&here, EDIT);
        let end = || driver.end(&id, Status::Completed, Some(0), &cancel).unwrap();
        begin + timed(|| assert_eq!(end().summary.files_changed, Some(20)))
    });
}
