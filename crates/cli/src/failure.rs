//! Libraries state facts. This is the one place that turns them into advice and an exit code.

use std::io::{self, Write};

use leftoff_core::text::printable;
use leftoff_core::{Conflict, ErrorKind, RegistryError, SourceError};
use leftoff_driver::install::InstallError;
use leftoff_driver::runs::Error as RunsError;
use leftoff_driver::talk::Error as TalkError;
use leftoff_driver::{Error, FailureKind};
use schemars::JsonSchema;
use serde::Serialize;

use crate::output::Output;

pub(crate) const COMPLETE: u8 = 0;
pub(crate) const FAILED: u8 = 1;
pub(crate) const USAGE: u8 = 2;
pub(crate) const PARTIAL: u8 = 3;

const PLUGINS: &str = "`leftoff plugins` lists what this program has";

const KEYS: &str = "LEFTOFF_KEY, or `key-file` in the config file, must hold the task's key, after \
    any that replaces it, and neither is set for a plain task; `leftoff key new` makes a key, and \
    `leftoff snapshot` starts a new task with it";

pub(crate) type Result<T> = std::result::Result<T, Failure>;

/// What any command prints in place of its result.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Failed {
    kind: FailureKind,
    /// The cause, for people.
    error: String,
    /// What to try next.
    hint: Option<String>,
    /// The local work that is in the way.
    conflicts: Vec<Conflict>,
}

pub(crate) struct Failure {
    pub(crate) kind: FailureKind,
    pub(crate) message: String,
    hint: Option<String>,
    conflicts: Vec<Conflict>,
    pub(crate) code: u8,
    /// Whoever was reading our output has stopped, as `head` does.
    is_broken_pipe: bool,
}

impl<E: std::error::Error + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let any: &dyn std::error::Error = &error;
        let (message, conflicts) = match any.downcast_ref() {
            Some(Error::Conflicts(conflicts)) => (error.to_string(), conflicts.clone()),
            Some(Error::SeveralTasks(tasks)) => {
                let names: Vec<_> = tasks.iter().map(|it| it.task.as_str()).collect();
                (format!("{error}: {}", names.join(", ")), Vec::new())
            }
            Some(Error::Runs(RunsError::Conflicts(conflicts))) => {
                ("later edits are in the way, so nothing was changed".into(), conflicts.clone())
            }
            _ => (error.to_string(), Vec::new()),
        };
        let is_broken_pipe = any
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe);
        let unknown_plugin =
            matches!(any.downcast_ref(), Some(RegistryError::Unknown { .. })).then_some(PLUGINS);
        let no_settings = matches!(any.downcast_ref(), Some(InstallError::Unsupported(_)))
            .then_some("start it with `leftoff run --harness NAME -- CMD`");
        let no_key = (FailureKind::of(any) == FailureKind::Key).then_some(KEYS);
        Self {
            hint: any
                .downcast_ref()
                .and_then(hint_for)
                .or(unknown_plugin)
                .or(no_settings)
                .or(no_key)
                .map(Into::into),
            conflicts,
            is_broken_pipe,
            ..Self::new(FailureKind::of(any), message)
        }
    }
}

fn hint_for(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::TooBroad(_) => "run this in a project's folder, or name one with `-C DIR`",
        Error::Busy(_) => "wait for it, or raise `--snapshot-upload-timeout`",
        Error::TimedOut => "raise `--snapshot-upload-timeout`, or add large folders to .gitignore",
        Error::NoSnapshot { .. } => {
            "`leftoff tasks` shows the store's tasks; check `--store` and `--task`"
        }
        Error::KeyWithheld => {
            "the run takes its own snapshots; to let an agent use the store too, set `key-file` in \
             the config file in place of LEFTOFF_KEY"
        }
        Error::EncryptedFolder => "run `leftoff restore` with `--store` in place of `--from`",
        Error::RolledBack { .. } => {
            "`leftoff snapshot` stores this workspace's work again, and `leftoff restore --snapshot \
             ID` accepts the older head"
        }
        Error::Sink(error) if error.kind == ErrorKind::Key => KEYS,
        Error::UnknownSnapshot(_) => "`leftoff list` shows the task's snapshots",
        Error::Damaged(_) => {
            "try again, or pick another with `--snapshot ID`; `leftoff verify` checks them all"
        }
        Error::Conflicts(_) => {
            "`leftoff restore --merge` merges files, `--worktree DIR` restores beside this work, \
             and `--force` overwrites it after saving it"
        }
        Error::Runs(RunsError::NoSuchRun(_) | RunsError::Ambiguous(..)) => {
            "`leftoff log` lists the runs; one from another machine needs its `--task`"
        }

        Error::Runs(RunsError::EndPutOff(..)) => {
            "once that is mended, `end`, `log`, `diff` or `undo` closes it"
        }
        Error::NoSuchMoment(_) | Error::Ambiguous(..) | Error::NothingChanged => {
            "`leftoff timeline` lists the checkpoints, `leftoff log` the runs, and `leftoff list` the snapshots"
        }
        Error::NotOnTimeline(_) => {
            "`leftoff undo` may still take its edits back, and `leftoff timeline` lists what is kept"
        }
        Error::UnreadableCheckpoint(_) => "`leftoff timeline` lists the others",
        Error::NoTaskHere { .. } | Error::SeveralTasks(_) => {
            "`leftoff tasks` describes the store's tasks; name one with `--task NAME`"
        }
        Error::NoSuchPath(_) => "`leftoff show WHEN` lists what has changed since",
        Error::CannotSave(_) => "make room with `leftoff gc --all`, and try again",
        Error::Runs(RunsError::StillOpen(_)) => {
            "if its agent has stopped, `leftoff end RUN` closes it"
        }
        Error::Unsafe(_) | Error::Source(SourceError::Refused(_)) => {
            "`leftoff download --to DIR` writes its files for you to look at"
        }
        Error::NoHandoff => "name one with `--task NAME`",
        Error::NoTask => {
            "name one with `--task NAME` or LEFTOFF_TASK, or pin one with `leftoff task NAME`"
        }
        Error::Address(_) => {
            "a store is a folder or an address such as git+origin or s3://bucket/prefix; \
             write ./NAME for a folder of that name"
        }
        Error::Registry(RegistryError::Unknown { .. }) => PLUGINS,
        Error::Conversation(TalkError::NoConversation) => {
            "start an agent with `leftoff run --harness NAME -- CMD`; its conversation then travels unless the config file has `conversations = false`"
        }
        Error::Conversation(TalkError::NoSuchSession(..)) => {
            "name one with `leftoff resume --session ID`"
        }
        Error::Conversation(TalkError::NothingThen) => {
            "`leftoff rewind WHEN` takes back the files alone"
        }
        Error::Conversation(TalkError::Client(_)) => PLUGINS,
        Error::Conversation(_) => "once that is mended, run the same command again",
        Error::NotEmpty(_) => "give `--worktree` a new folder",
        Error::Sink(error) if error.kind == ErrorKind::TimedOut => {
            "raise `--snapshot-upload-timeout`; `leftoff doctor` checks the store"
        }
        Error::Sink(_) => "check `--store` and its credentials; `leftoff doctor` checks the store",
        _ => return None,
    })
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            hint: None,
            conflicts: Vec::new(),
            code: FAILED,
            is_broken_pipe: false,
        }
    }

    pub(crate) fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub(crate) fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }

    pub(crate) fn is_signal(&self) -> bool {
        self.code > 128
    }

    /// Tells the user, and gives the exit code.
    pub(crate) fn report(self, output: Output) -> u8 {
        if self.is_broken_pipe {
            return COMPLETE;
        }
        let conflicts = self
            .conflicts
            .iter()
            .map(|conflict| format!("  {} {}", conflict.path.display(), conflict.reason));
        let lines = [format!("ERROR {}", self.message)]
            .into_iter()
            .chain(conflicts)
            .chain(self.hint.iter().map(|hint| format!("hint: {hint}")));
        for line in lines {
            let _ = writeln!(io::stderr(), "{}", printable(&line));
        }
        let code = self.code;
        // A signal may have come while the result was waiting for its reader.
        if !self.is_signal() {
            self.print(output);
        }
        code
    }

    fn print(self, output: Output) {
        let Self { kind, message: error, hint, conflicts, .. } = self;
        let _ = output.print(&Failed { kind, error, hint, conflicts }, Vec::new);
    }
}

/// Prints the help that was asked for, or what is wrong with the command line.
pub(crate) fn report_usage(error: &clap::Error, output: Output) -> u8 {
    let _ = error.print();
    if !error.use_stderr() {
        return COMPLETE;
    }
    let text = error.to_string();
    let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    let failure = Failure::new(FailureKind::Usage, cause);
    failure.hint("`leftoff help COMMAND` lists every option").print(output);
    USAGE
}
