//! Times the library on a repository, which is cloned and never changed; `docs/performance.md` has
//! the figures.
//!
//! `cargo bench -p leftoff-tests --bench library -- /absolute/path/of/a/repository`
//!
//! `LEFTOFF_KEY` turns encryption on.
#![allow(clippy::print_stdout, reason = "a benchmark reports")]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use leftoff as _;
use leftoff_core::{Cancel, HookEvent, HookReport};
use leftoff_driver::runs::{About, RunId, Status};
use leftoff_driver::{Driver, Handoff, Pipeline, Point, RestoreOptions, State, Workspace};
use leftoff_encryption::{Key, protect};
use leftoff_sink_localfs::LocalFsSink;

const ROUNDS: usize = 9;
const EDIT: &str = "date +%N | xargs -0 -a ../edited tee -a > /dev/null; sync";
const EDIT_THE_OTHER_END: &str = "xargs -0 -a ../edited sed -i '1i mine'; sync";
/// Adds a prompt to a transcript of Claude Code's.
const TALK: &str = r#"folder=~/.claude/projects/$(printf %s "$PWD" | tr -c A-Za-z0-9 -); mkdir -p "$folder"
    printf '{"type":"user","cwd":"%s","timestamp":%s,"message":{"content":"go"}}\n' "$PWD" \
        "$(date +%s%3N)" >> "$folder/session.jsonl""#;
/// Set in the process that has a scratch home, where sessions can be written.
const SCRATCH: &str = "LEFTOFF_BENCH_SCRATCH";

fn sh(folder: &Path, script: &str) {
    assert!(
        Command::new("sh").args(["-ec", script]).current_dir(folder).status().unwrap().success()
    );
}

/// Milliseconds, by call.
#[derive(Default)]
struct Laps(BTreeMap<&'static str, Vec<f64>>);

impl Laps {
    async fn time<T, E: std::fmt::Debug>(
        &mut self,
        call: &'static str,
        work: impl Future<Output = Result<T, E>>,
    ) -> T {
        let start = Instant::now();
        let value = work.await.expect(call);
        self.0.entry(call).or_default().push(start.elapsed().as_secs_f64() * 1e3);
        value
    }

    /// The first round only warms up.
    fn report(self) {
        for (call, mut times) in self.0 {
            times[1..].sort_by(f64::total_cmp);
            println!("{call:36}{:8.1} ms", times[1 + ROUNDS / 2]);
        }
    }
}

fn clone(repository: &str, folder: &Path, name: &str) -> Pipeline {
    let (root, repository) = (folder.join(name), shlex::try_quote(repository).unwrap());
    sh(folder, &format!("git clone -q {repository} {name}; sleep 1; git -C {name} status -s"));
    let keys = std::env::var("LEFTOFF_KEY").map(|keys| Key::parse_all(&keys).unwrap());
    let sink = protect(Box::new(LocalFsSink::new(folder.join("store"))), keys.unwrap_or_default());
    let workspace = Workspace::at(&root, State::from_env().unwrap()).unwrap();
    Pipeline::new(workspace, "bench".parse().unwrap(), sink)
}

/// A run that edits 20 files, its handoff, and the ways back.
async fn hand_off(source: &Pipeline, target: &Pipeline, laps: &mut Laps) {
    let (driver, cancel, run) = (Driver::new(source.clone()), Cancel::default(), RunId::generate());
    let (here, there) = (driver.workspace().root(), &driver.workspace().root().join("../target"));
    let start = laps.time("Driver::checkpoint", async { driver.checkpoint(None, &cancel) }).await;
    let start = Point::Checkpoint(start);
    laps.time("Driver::begin", async { driver.begin(&run, About::default(), &cancel) }).await;
    sh(here, EDIT);
    let end = async { driver.end(&run, Status::Completed, Some(0), &cancel) };
    assert_eq!(laps.time("Driver::end", end).await.summary.files_changed, Some(20));
    assert!(!laps.time("Driver::checkpoints", async { driver.checkpoints(30) }).await.is_empty());
    let changes = laps.time("Driver::changes", driver.changes(&start, None, Vec::new())).await;
    assert_eq!(changes.files.len(), 20);

    assert!(laps.time("Pipeline::relation", source.relation(true)).await.unsent);
    assert!(laps.time("Pipeline::preview", source.preview()).await.travels.len() >= 20);
    assert!(matches!(laps.time("Pipeline::snapshot", source.snapshot()).await, Handoff::Stored(_)));
    let again = laps.time("Pipeline::snapshot, unchanged", source.snapshot()).await;
    assert!(!matches!(again, Handoff::Stored(_)));
    assert_eq!(laps.time("Store::describe_tasks", target.store().describe_tasks()).await.len(), 1);
    sh(there, "git reset -q --hard; sync");
    let mut how = RestoreOptions::default();
    assert_eq!(laps.time("Pipeline::restore", target.restore(&how)).await.written.len(), 20);

    let undone = laps.time("Runs::undo", async { driver.runs().undo(&run, false, &cancel) }).await;
    assert_eq!(undone.files.len(), 20);
    source.snapshot().await.unwrap();
    sh(there, EDIT_THE_OTHER_END);
    how.merge = true;
    assert_eq!(
        laps.time("Pipeline::restore, merging", target.restore(&how)).await.merged.len(),
        20
    );
    sh(here, EDIT);
    let rewound = laps.time("Driver::rewind", driver.rewind(&start, &Default::default())).await;
    assert_eq!(rewound.written.len(), 20);
}

/// A hooked turn with one command, and its conversation on the other machine.
async fn talk(source: &Pipeline, target: &Pipeline, laps: &mut Laps) {
    let (driver, cancel) = (Driver::new(source.clone()), Cancel::default());
    let tell = async |event| {
        let report = HookReport { session: Some("session".into()), cwd: None, events: vec![event] };
        driver.follow("claude", &report, &cancel)
    };
    let (here, command) = (driver.workspace().root(), || EDIT.to_owned());
    let run =
        laps.time("Driver::follow, 1: prompt", tell(HookEvent::TurnStarted { prompt: None })).await;
    sh(here, TALK);
    laps.time("Driver::follow, 2: before", tell(HookEvent::CommandStarting { command: command() }))
        .await;
    sh(here, EDIT);
    laps.time("Driver::follow, 3: after", tell(HookEvent::CommandEnded { command: command() }))
        .await;
    laps.time("Driver::follow, 4: stop", tell(HookEvent::TurnEnded)).await;
    let history = driver.history();
    let listed = history.find(run.unwrap().as_str()).await.unwrap();
    assert_eq!(listed.summary.files_changed, Some(20));
    let said = laps.time("History::conversation", history.conversation(&listed)).await;
    assert_eq!(said.unwrap().entries.len(), 1);

    source.snapshot().await.unwrap();
    sh(here, "git -C ../target reset -q --hard");
    target.restore(&RestoreOptions::default()).await.unwrap();
    let placed = laps.time("Driver::resume", Driver::new(target.clone()).resume(None, None)).await;
    assert_eq!(placed.client.name(), "claude");
}

#[tokio::main]
async fn main() -> ExitCode {
    let Some(repository) = std::env::args().skip(1).find(|word| !word.starts_with('-')) else {
        println!("name a repository to time the library on");
        return ExitCode::SUCCESS;
    };
    let Some(folder) = std::env::var_os(SCRATCH).map(PathBuf::from) else {
        let (folder, mut again) =
            (tempfile::tempdir().unwrap(), Command::new(std::env::current_exe().unwrap()));
        again.arg(repository).env(SCRATCH, folder.path()).env("HOME", folder.path());
        let status =
            again.env_remove("CLAUDE_CONFIG_DIR").env_remove("XDG_STATE_HOME").status().unwrap();
        return if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    };
    let [source, target] = ["source", "target"].map(|name| clone(&repository, &folder, name));
    // Ordinary text files, which are long enough for edits at both ends to merge.
    let pick = "git grep -Ic '' | sed -n '/git/d; s/:[0-9][0-9]$//p' | shuf -n 20 --random-source=.git/index";
    sh(&folder.join("source"), &format!("{pick} | tr '\\n' '\\0' > ../edited"));

    let mut laps = Laps::default();
    for _ in 0..=ROUNDS {
        hand_off(&source, &target, &mut laps).await;
    }
    for _ in 0..=ROUNDS {
        talk(&source, &target, &mut laps).await;
    }
    laps.report();
    ExitCode::SUCCESS
}
