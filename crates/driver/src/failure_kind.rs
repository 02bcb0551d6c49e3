//! Errors sorted by what a program can do about them.

use leftoff_core::{ErrorKind, RegistryError, SinkError};
use leftoff_install::InstallError;
use leftoff_runs::Error as RunsError;
use leftoff_timeline::WriteError;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Error;

/// What went wrong, for a program to act on. A name keeps its meaning, and more may be added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    /// The command line is wrong.
    Usage,
    /// The config file, a variable, a harness's settings or the store's address cannot be used.
    Config,
    /// No task is set, or handoff is off.
    NoTask,
    /// The store confirmed that the task has no snapshot.
    NoSnapshot,
    /// The key is missing, malformed or wrong, or there is one and the snapshot is not encrypted.
    Key,
    /// The store shows an older head than this workspace has seen.
    RolledBack,
    /// The run, checkpoint, snapshot, path or plugin that was named does not exist.
    NotFound,
    /// Several things fit what was named.
    Ambiguous,
    /// Local work is in the way, and nothing was changed.
    Conflict,
    /// Another command or an open run has to end first.
    Busy,
    /// The time allowed ran out.
    TimedOut,
    /// The store cannot be reached, or failed in a way that may pass.
    StoreUnavailable,
    /// The store refused, and would again.
    StoreRefused,
    /// What was stored cannot be read, or does not match its hash.
    Damaged,
    /// What was asked for is unsafe or impossible here.
    Refused,
    /// A signal stopped the command.
    Interrupted,
    /// The agent could not be started.
    NotStarted,
    /// A source could not capture or restore.
    Source,
    /// The system refused something, as a full disk does.
    Io,
    /// Anything else.
    Other,
}

impl FailureKind {
    /// The kind of any error that leftoff's libraries return.
    pub fn of(error: &(dyn std::error::Error + 'static)) -> Self {
        None.or_else(|| error.downcast_ref().map(Error::kind))
            .or_else(|| error.downcast_ref().map(of_runs))
            .or_else(|| error.downcast_ref().map(of_sink))
            .or_else(|| error.downcast_ref().map(of_registry))
            .or_else(|| error.downcast_ref().map(of_install))
            .unwrap_or(if error.is::<std::io::Error>() { Self::Io } else { Self::Other })
    }
}

impl Error {
    /// What a program can do about it.
    pub fn kind(&self) -> FailureKind {
        use FailureKind as Kind;
        match self {
            Self::Task(_) | Self::Config(..) | Self::Address(_) => Kind::Config,
            Self::SinkSettings(_) | Self::Declarations(_) => Kind::Config,
            Self::NoTask | Self::NoHandoff | Self::NoTaskHere { .. } => Kind::NoTask,
            Self::NoSnapshot { .. } => Kind::NoSnapshot,
            Self::Key(_) | Self::KeyWithheld | Self::MaybeLocked(_) => Kind::Key,
            Self::EncryptedFolder => Kind::Key,
            Self::RolledBack { .. } => Kind::RolledBack,
            Self::UnknownSnapshot(_) | Self::NoSuchMoment(_) => Kind::NotFound,
            Self::NothingChanged | Self::NotOnTimeline(_) | Self::NoSuchPath(_) => Kind::NotFound,
            Self::Ambiguous(..) | Self::SeveralTasks(_) => Kind::Ambiguous,
            Self::Conflicts(_) => Kind::Conflict,
            Self::Busy(_) => Kind::Busy,
            Self::TimedOut => Kind::TimedOut,
            Self::Damaged(_) | Self::UnreadableCheckpoint(_) | Self::Manifest(_) => Kind::Damaged,
            Self::TooBroad(_) | Self::NotEmpty(_) | Self::Unsafe(_) => Kind::Refused,
            Self::Stopped(_) => Kind::Interrupted,
            Self::Spawn(_) => Kind::NotStarted,
            Self::Source(_) => Kind::Source,
            Self::CannotSave(_) | Self::At(..) | Self::Io(_) => Kind::Io,
            Self::Conversation(leftoff_conversations::Error::Io(_)) => Kind::Io,
            Self::Conversation(_) => Kind::NotFound,
            Self::Runs(error) => of_runs(error),
            Self::Sink(error) => of_sink(error),
            Self::Registry(error) => of_registry(error),
        }
    }
}

fn of_runs(error: &RunsError) -> FailureKind {
    match error {
        RunsError::InvalidId(_) => FailureKind::Usage,
        RunsError::NoSuchRun(_) | RunsError::NotCaptured(_) => FailureKind::NotFound,
        RunsError::Ambiguous(..) => FailureKind::Ambiguous,
        RunsError::StillOpen(_) => FailureKind::Busy,
        RunsError::Conflicts(_) => FailureKind::Conflict,
        RunsError::Newer(_) | RunsError::Malformed(_) | RunsError::Damaged(_) => {
            FailureKind::Damaged
        }
        RunsError::Unsafe(_) => FailureKind::Refused,
        RunsError::Write(WriteError::Step(_)) => FailureKind::Source,
        RunsError::EndPutOff(..) | RunsError::Write(_) | RunsError::Io(_) => FailureKind::Io,
        _ => FailureKind::Other,
    }
}

fn of_sink(error: &SinkError) -> FailureKind {
    match error.kind {
        ErrorKind::Transient => FailureKind::StoreUnavailable,
        ErrorKind::NotFound => FailureKind::NotFound,
        ErrorKind::Key => FailureKind::Key,
        ErrorKind::Damaged => FailureKind::Damaged,
        ErrorKind::TimedOut => FailureKind::TimedOut,
        _ => FailureKind::StoreRefused,
    }
}

fn of_registry(error: &RegistryError) -> FailureKind {
    match error {
        RegistryError::Unknown { .. } => FailureKind::NotFound,
        _ => FailureKind::Config,
    }
}

fn of_install(error: &InstallError) -> FailureKind {
    match error {
        InstallError::Refused { .. } => FailureKind::Config,
        InstallError::Io { .. } => FailureKind::Io,
        _ => FailureKind::Refused,
    }
}
