use std::io;
use std::path::PathBuf;

use leftoff_core::{
    Conflict, DeclarationsError, InvalidTask, ManifestError, RegistryError, SinkError, SnapshotId,
    SourceError, Task,
};

/// Why the driver could not do something. These state facts, and leave advice to the caller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The home folder and `/` cannot be workspaces.
    #[error("{0} is too broad to be a workspace")]
    TooBroad(PathBuf),
    /// Another command has held the workspace for all of the time allowed.
    #[error("another leftoff command is still working in {0}")]
    Busy(PathBuf),
    /// Reading the workspace took longer than the upload may.
    #[error("the capture ran out of time, and nothing was stored")]
    TimedOut,
    /// The store confirmed that the task has no snapshot.
    #[error("the store {store} has no snapshot of the task {task}")]
    NoSnapshot {
        /// Where it was looked for.
        store: String,
        /// The task.
        task: Task,
    },
    /// The task looks empty, but the store has tasks that only another key opens.
    #[error("the task {0} is new, or else its key is wrong or missing")]
    MaybeLocked(Task),
    /// A key cannot be read, or is not the task's.
    #[error("{0}")]
    Key(String),
    /// This process was started by an agent or a script that is not given the key.
    #[error("the key is kept from this process, so it cannot use the store")]
    KeyWithheld,
    /// A folder holds a snapshot as its store has it.
    #[error(
        "the snapshot in that folder is encrypted, and opens only from its store, with its key"
    )]
    EncryptedFolder,
    /// The store of an encrypted task no longer shows a head that this workspace has seen.
    #[error(
        "the store was rolled back, so nothing was changed: its head {offered} is older than \
         {seen}, which this workspace has seen"
    )]
    RolledBack {
        /// The head that it shows.
        offered: SnapshotId,
        /// The one that is gone.
        seen: SnapshotId,
    },
    /// The store confirmed that it does not hold this snapshot.
    #[error("the store has no snapshot {0} of this task")]
    UnknownSnapshot(SnapshotId),
    /// Blobs could not be read, or do not match their hashes. Each comes with the cause.
    #[error("the snapshot cannot be read whole, so nothing was changed: {}", list(.0))]
    Damaged(Vec<(String, String)>),
    /// A restore would overwrite local work.
    #[error("the restore would overwrite local work, so nothing was changed")]
    Conflicts(Vec<Conflict>),
    /// What a restore would overwrite could not be saved first.
    #[error("cannot save what would be overwritten, so nothing was changed: {0}")]
    CannotSave(String),
    /// No checkpoint, run or snapshot goes by this id, label or age.
    #[error("{0:?} names no checkpoint, run or snapshot of this workspace")]
    NoSuchMoment(String),
    /// Several ids start with the text.
    #[error("{:?} is the start of {} ids, such as {} and {}", .0, .1.len(), .1[0], .1[1])]
    Ambiguous(String, Vec<String>),
    /// Every checkpoint is as the workspace is now, or there is none.
    #[error("the timeline has no earlier state of this workspace")]
    NothingChanged,
    /// The run is from elsewhere, or its checkpoints have been removed.
    #[error("the timeline has no checkpoint from before the run {0}")]
    NotOnTimeline(leftoff_runs::RunId),
    /// A path to rewind is not there, and was not then.
    #[error("there is nothing at {0}, and the checkpoint has nothing there")]
    NoSuchPath(PathBuf),
    /// A checkpoint's content is damaged or gone.
    #[error("the checkpoint cannot be read, so nothing was changed: {0}")]
    UnreadableCheckpoint(io::Error),
    /// A new work tree needs a folder with nothing in it.
    #[error("{0} is not empty")]
    NotEmpty(PathBuf),
    /// A restore was asked for, but there is no task to restore or handoff is off.
    #[error("there is nothing to restore from: no task is set, or handoff is off")]
    NoHandoff,
    /// Nothing names a task, and none is pinned.
    #[error("no task is set")]
    NoTask,
    /// No task is set, and none of the store's is of this project.
    #[error("no task is set, and none of the {others} in the store {store} is of this project")]
    NoTaskHere {
        /// Where they were looked for.
        store: String,
        /// How many it has.
        others: usize,
    },
    /// No task is set, and these could all be meant.
    #[error("no task is set, and the store has {} that could be meant", .0.len())]
    SeveralTasks(Vec<crate::StoredTask>),
    /// The environment names a task that cannot be one.
    #[error(transparent)]
    Task(#[from] InvalidTask),
    /// The user's config file cannot be used, for this cause.
    #[error("cannot read the config file {0}: {1}")]
    Config(PathBuf, String),
    /// A store's address would be taken for a folder, but was meant as something else.
    #[error("the store's address is refused: {0}")]
    Address(String),
    /// A store's settings make no sink.
    #[error(transparent)]
    SinkSettings(SinkError),
    /// A signal came before the agent started.
    #[error("stopped by {0} before the agent started")]
    Stopped(leftoff_terminal::Signal),
    /// The agent's command could not be started.
    #[error(transparent)]
    Spawn(#[from] leftoff_terminal::SpawnError),
    /// A run could not be recorded or read.
    #[error(transparent)]
    Runs(#[from] leftoff_runs::Error),
    /// A conversation cannot be had.
    #[error(transparent)]
    Conversation(#[from] leftoff_conversations::Error),
    /// A path in the snapshot must not be written.
    #[error("the snapshot is refused: {0}")]
    Unsafe(#[from] leftoff_worktree::Unsafe),
    /// The store failed.
    #[error("the store failed: {0}")]
    Sink(#[from] SinkError),
    /// A source cannot restore.
    #[error(transparent)]
    Source(#[from] SourceError),
    /// A manifest cannot be used.
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    /// The declarations file cannot be used.
    #[error(transparent)]
    Declarations(#[from] DeclarationsError),
    /// A plugin cannot be had.
    #[error(transparent)]
    Registry(#[from] RegistryError),
    /// The system refused something at this path.
    #[error("{0}: {1}")]
    At(PathBuf, io::Error),
    /// The system refused something else.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// This crate's result.
pub type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn list(failures: &[(String, String)]) -> String {
    failures.iter().map(|(name, cause)| format!("{name}: {cause}")).collect::<Vec<_>>().join("; ")
}

/// For `map_err`.
pub(crate) fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
    |error| Error::At(path.into(), error)
}

/// Runs blocking work off the runtime. A panic in it, such as a plugin's, becomes an error.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::from)?
}
