//! Writing the runs as an HTML page.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufWriter, Seek};
use std::path::{Path, PathBuf};

use futures::future::join_all;
use futures::{StreamExt, stream};
use leftoff_core::text::AsText;
use leftoff_core::{Credentials, SnapshotSink, Task};
use leftoff_driver::runs::Delivery;
use leftoff_driver::settings::is_handoff_on;
use leftoff_driver::talk::Conversation;
use leftoff_driver::terminal::Masker;
use leftoff_driver::{Driver, FailureKind, History, Listed, Pipeline};
use leftoff_report::{Heading, Run, Store};
use schemars::JsonSchema;
use serde::Serialize;
use tempfile::NamedTempFile;
use tracing::warn;

use crate::args::Report;
use crate::failure::{COMPLETE, Failure, PARTIAL, Result};
use crate::output::{Output, count};
use crate::settings::Settings;

/// How many runs are fetched at once, and so held in memory.
const AT_ONCE: usize = 4;

/// The page that was written.
#[derive(Serialize, JsonSchema)]
pub(super) struct Page {
    path: String,
    runs: usize,
    /// Whether older runs were left out.
    limited: bool,
}

pub(super) async fn report(settings: &Settings, args: Report, output: Output) -> Result<u8> {
    let unwritable = |error| {
        Failure::new(FailureKind::Io, format!("cannot write {}: {error}", args.out.display()))
    };
    let draft = Draft::of(&args.out).map_err(unwritable)?;
    let driver = settings.driver()?;
    let (history, limit) = (driver.history(), args.limit.get());
    let mut listed = history.list(limit.saturating_add(1)).await?;
    let older = (listed.len() > limit)
        .then(|| format!("Runs before the newest {limit} are left out. Raise --limit for more."));
    listed.truncate(limit);
    let others = other_tasks(settings, &driver, &listed).await;
    let masker = driver.workspace().masker_after_search();
    let missing = history.missing().await.map(|it| format!("Incomplete: {}", masker.mask(it)));
    let heading = Heading {
        name: driver.workspace().root().file_name().unwrap_or_default().display().to_string(),
        home: settings.state.home.clone(),
        store: settings.sink().ok().map(|sink| store(settings, &*sink)),
        made_at: jiff::Timestamp::now(),
        notes: older.iter().chain(&missing).cloned().collect(),
    };

    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    let writer = tokio::task::spawn_blocking(move || {
        let runs = std::iter::from_fn(|| receiver.blocking_recv());
        leftoff_report::write(BufWriter::new(&draft.file), &heading, runs).map(|()| draft)
    });
    let mut code = if missing.is_some() { PARTIAL } else { COMPLETE };
    // A page is made to be shared, and one in the workspace travels with it.
    let sent = settings.options().send;
    let sent = sent.iter().map(|path| driver.workspace().root().join(path));
    let credentials = Credentials::withheld_except(sent.collect());
    let runs = stream::iter(&listed).map(|listed| {
        let task = listed.summary.task.as_ref().filter(|_| listed.local);
        read(
            task.and_then(|task| others.get(task)).unwrap_or(&history),
            listed,
            &credentials,
            &masker,
        )
    });
    let mut runs = runs.buffered(AT_ONCE);
    while let Some((run, problem)) = runs.next().await {
        if let Some(problem) = problem {
            warn!("{problem}");
            code = PARTIAL;
        }
        if sender.send(run).await.is_err() {
            break;
        }
    }
    drop(sender);
    let path = writer.await?.and_then(Draft::publish).map_err(unwritable)?;

    let value = Page { path: path.to_text(), runs: listed.len(), limited: older.is_some() };
    let wrote = format!("Wrote {} to {}", count(listed.len(), "run"), args.out.display());
    output.print(&value, || [wrote].into_iter().chain(older).collect())?;
    if args.open
        && let Err(error) = open::that(&path)
    {
        warn!("the page is written, but could not be opened: {error}");
        code = PARTIAL;
    }
    Ok(code)
}

/// The history of each task that a local run was handed off under, but for the one that is set now.
async fn other_tasks(
    settings: &Settings,
    driver: &Driver,
    listed: &[Listed],
) -> HashMap<Task, History> {
    let local = listed.iter().filter(|listed| listed.local && is_handoff_on());
    let tasks: HashSet<_> = local.flat_map(|listed| &listed.summary.task).collect();
    let others =
        tasks.into_iter().filter(|task| driver.pipeline().map(Pipeline::task) != Some(task));
    let history = |task: &Task| {
        let pipeline =
            Pipeline::new(driver.workspace().clone(), task.clone(), settings.sink().ok()?);
        Some((task.clone(), Driver::new(pipeline.with_options(settings.options())).history()))
    };
    let histories: HashMap<_, _> = others.filter_map(history).collect();
    // All at once, so that a store that is down is waited for only once.
    join_all(histories.values().map(History::missing)).await;
    histories
}

fn store(settings: &Settings, sink: &dyn SnapshotSink) -> Store {
    let location = sink.capabilities().location;
    // An address may hold a secret. A location holds none.
    let is_location = |address: String| Path::new(&address) == Path::new(&location);
    Store { must_be_named: settings.named_store().is_some_and(is_location), location }
}

type Readable = std::result::Result<Run, String>;

/// A run, and what of it could not be read.
async fn read(
    history: &History,
    listed: &Listed,
    credentials: &Credentials,
    masker: &Masker,
) -> (Readable, Option<String>) {
    let id = &listed.summary.id;
    let view = match history.view(listed).await {
        Ok(view) => view.shareable(credentials, masker),
        Err(error) => {
            let problem = masker.mask(&format!("Run {id} could not be read: {error}"));
            return (Err(problem.clone()), Some(problem));
        }
    };
    let lacks_diff = view.record.diff.is_none() && listed.summary.files_changed.is_some();
    let cause = view.record.error.as_ref().filter(|_| lacks_diff).or(view.terminal.as_ref().err());
    let conversation = history.conversation(listed).await.transpose().map(|read| {
        read.map(|it| masked(it, masker)).map_err(|error| masker.mask(&error.to_string()))
    });
    let cause = cause.or(conversation.as_ref().and_then(|read| read.as_ref().err()));
    let unread = match &view.delivery {
        Delivery::Unknown(cause) if is_handoff_on() => Some(cause),
        _ => None,
    };
    let problem = cause.or(unread).map(|cause| format!("run {id} is shown in part: {cause}"));
    let why_none = match view.record.start_error {
        Some(_) => "the agent was not started.",
        None => "none was recorded. Only “leftoff run” records one.",
    };
    let terminal = view.terminal.and_then(|terminal| terminal.ok_or_else(|| why_none.into()));
    let run = Run {
        record: view.record,
        conversation,
        terminal,
        manifest: view.manifest,
        delivery: view.delivery,
    };
    (Ok(run), problem)
}

/// This machine may know of secrets that the run's did not.
fn masked(mut conversation: Conversation, masker: &Masker) -> Conversation {
    conversation.entries.iter_mut().for_each(|entry| entry.text = masker.mask(&entry.text));
    conversation
}

/// A file that has no name until it is whole, so that a command that is stopped leaves nothing.
struct Draft {
    file: File,
    folder: PathBuf,
    path: PathBuf,
}

impl Draft {
    fn of(path: &Path) -> io::Result<Self> {
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path).to_owned();
        Ok(Self { file: tempfile::tempfile_in(&folder)?, folder, path })
    }

    /// Puts it in place in one step, readable by its owner alone.
    fn publish(mut self) -> io::Result<PathBuf> {
        let mut named = NamedTempFile::with_prefix_in(".leftoff-report-", self.folder)?;
        self.file.rewind()?;
        io::copy(&mut self.file, named.as_file_mut())?;
        named.as_file().sync_data()?;
        leftoff_core::rename_over(named.path(), &self.path)?;
        self.path.canonicalize()
    }
}
