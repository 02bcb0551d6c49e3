//! The command line's grammar. The doc comments are the help text.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use humantime::parse_duration;
use leftoff_core::Task;
use leftoff_driver::Options;
use leftoff_driver::runs::{RunId, Status};
use leftoff_driver::settings::Choices;

const EXAMPLES: &str = "\
Examples:
  leftoff install claude --user    Checkpoint and record every turn, in every project
  leftoff undo                     Take back the agent's last edits, and keep yours
  leftoff rewind last              Go back to before its last run, .git included
  leftoff snapshot                 Store this workspace
  leftoff restore                  Reproduce it in another clone

Exit codes: 0 complete, 1 error or refusal, 2 usage, 3 done in part.";

/// The end of a command's help.
macro_rules! examples {
    ($($line:literal),+) => { concat!("Examples:", $("\n  leftoff ", $line),+) };
}

/// Captures a coding agent's workspace, stores it and reproduces it exactly elsewhere
#[derive(Parser)]
#[command(name = "leftoff", version, after_help = EXAMPLES, max_term_width = 100)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Global {
    /// The workspace [default: the repository around the current folder, or that folder]
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub(crate) workspace: Option<PathBuf>,
    /// A folder, or an s3://, gs://, az://, presigned+https:// or oz+https:// address [env: LEFTOFF_STORE]
    #[arg(long, global = true)]
    pub(crate) store: Option<String>,
    /// The name under which work is handed off [env: LEFTOFF_TASK, OZ_RUN_ID]
    #[arg(long, global = true)]
    pub(crate) task: Option<Task>,
    /// Send this file or folder to a network store although it looks like a credential
    #[arg(long, value_name = "PATH", global = true)]
    pub(crate) send: Vec<PathBuf>,
    /// Print one JSON value
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// Log more; twice for much more [env: LEFTOFF_LOG]
    #[arg(short, long, action = clap::ArgAction::Count, global = true)]
    pub(crate) verbose: u8,
}

impl Global {
    pub(crate) fn choices(&self) -> Choices {
        let mut choices = Choices::default();
        let Self { workspace, store, task, send, .. } = self.clone();
        (choices.workspace, choices.store, choices.task, choices.send) =
            (workspace, store, task, send);
        choices
    }
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Capture the workspace and store it
    #[command(after_help = examples!("snapshot", "snapshot --dry-run", "snapshot --task fix-login --store s3://bucket/leftoff"))]
    Snapshot {
        /// Say what would travel and what would be withheld, and store nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        timeouts: Timeouts,
    },
    /// Show the task, what waits to be sent or fetched, and the hooks
    #[command(after_help = examples!("status", "status --json"))]
    Status,
    /// List the store's tasks
    #[command(after_help = examples!("tasks", "tasks --store s3://bucket/leftoff"))]
    Tasks,
    /// Reproduce the task's snapshot here
    #[command(after_help = examples!("restore", "restore --merge", "restore --task fix-login --dry-run", "restore --task fix-login --worktree ../review"))]
    Restore(Restore),
    /// Restore the workspace, and go on with its conversation
    #[command(after_help = concat!(
        examples!("resume --task fix-login", "resume --with codex", "resume -- -p \"Now run the tests\""),
        "\n\nOnce the client has started, exits with its code."
    ))]
    Resume(Resume),
    /// Write a snapshot's files to DIR/handoff
    #[command(after_help = examples!("download --task fix-login --to /tmp/fix-login"))]
    Download {
        /// Where to make the handoff folder
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
        /// This snapshot, and not the newest
        #[arg(long, value_name = "ID")]
        snapshot: Option<String>,
    },
    /// Make files travel that are ignored or outside the workspace
    #[command(after_help = examples!("declare build/report.html ~/notes/plan.md", "declare --list", "declare --remove build"))]
    Declare(Declare),
    /// Show this workspace's task, or pin one
    #[command(after_help = examples!("task fix-login", "task --clear"))]
    Task {
        /// The task to pin
        name: Option<Task>,
        /// Forget the pinned task
        #[arg(long, conflicts_with = "name")]
        clear: bool,
    },
    /// Run an agent, with checkpoints, a record and a final snapshot
    #[command(after_help = concat!(
        examples!("run --task fix-login --harness claude -- claude", "run --task nightly --restore --result-file /tmp/result.json -- ./agent"),
        "\n\nExits with the agent's code, or with 125 if it was not started."
    ))]
    Run(Run),
    /// Open a run's record, for a runner that starts the agent itself
    #[command(after_help = examples!("begin job-7 --title \"Fix the login\" --pid 4242"))]
    Begin(Begin),
    /// Close a run's record
    #[command(after_help = examples!("end job-7", "end job-7 --status failed --exit-code 1 --json"))]
    End {
        /// The run's id
        run: RunId,
        /// How it ended
        #[arg(long, default_value = "completed", value_parser = status())]
        status: Status,
        /// The agent's exit code
        #[arg(long, value_name = "CODE")]
        exit_code: Option<i32>,
    },
    /// Checkpoint the workspace on a timer, with no agent to wrap
    #[command(after_help = examples!("watch --task fix-login --checkpoint-interval 10s"))]
    Watch {
        #[command(flatten)]
        pace: Pace,
        #[command(flatten)]
        timeouts: Timeouts,
    },
    /// List this workspace's checkpoints, newest first
    #[command(after_help = examples!("timeline", "timeline --limit 100"))]
    Timeline {
        /// At most this many [default: 30, or all with --json]
        #[arg(short = 'n', long, value_name = "COUNT")]
        limit: Option<usize>,
    },
    /// Take a checkpoint now
    #[command(after_help = examples!("checkpoint -m \"tests pass\""))]
    Checkpoint {
        /// A label, by which to rewind to it
        #[arg(short = 'm', long = "message", value_name = "LABEL")]
        label: Option<String>,
    },
    /// Make the workspace as it was, .git included
    #[command(after_help = examples!("rewind last --dry-run", "rewind 20m", "rewind \"tests pass\" -- src/"))]
    Rewind(Rewind),
    /// List local and stored runs, newest first
    #[command(after_help = examples!("log -n 5", "log --all"))]
    Log {
        /// Those of every workspace on this machine, and not only this repository's
        #[arg(long)]
        all: bool,
        /// At most this many
        #[arg(short = 'n', long, value_name = "COUNT")]
        limit: Option<usize>,
    },
    /// Show a run, or what has changed since a checkpoint or snapshot
    #[command(after_help = examples!("show job-7 --terminal", "show last"))]
    Show {
        /// An id or the start of one, a label, `last`, or an age such as 20m
        id: String,
        /// Also print its terminal
        #[arg(long)]
        terminal: bool,
        /// Also print what was said in the run
        #[arg(long)]
        conversation: bool,
    },
    /// Print what a run changed, or how two moments differ
    #[command(after_help = examples!("diff job-7", "diff job-7 src/", "diff 20m", "diff 1h 20m -- src/"))]
    Diff(Diff),
    /// Take back one run's edits, and keep all others
    #[command(after_help = examples!("undo --dry-run", "undo job-7", "undo --all -- src/"))]
    Undo(Undo),
    /// Write the runs as one HTML page that needs no network
    #[command(after_help = examples!("report --out /tmp/runs.html --open"))]
    Report(Report),
    /// Add leftoff's hooks to a harness's settings
    #[command(after_help = examples!("install claude", "install codex --user"))]
    Install(Install),
    /// Take leftoff's hooks out of a harness's settings
    #[command(after_help = examples!("uninstall claude"))]
    Uninstall(Install),
    /// Read a harness's payload on stdin; prints nothing and always exits 0
    #[command(after_help = examples!("hook claude < payload.json", "hook copilot agentStop < payload.json"))]
    Hook(Hook),
    /// List stored snapshots
    #[command(after_help = examples!("list --task fix-login", "list --all"))]
    List {
        /// Every task, even if one is set
        #[arg(long)]
        all: bool,
    },
    /// Check every stored blob against its hash
    #[command(after_help = examples!("verify --all"))]
    Verify {
        /// Every task, even if one is set
        #[arg(long)]
        all: bool,
        /// Only this snapshot
        #[arg(long, value_name = "ID", conflicts_with = "all")]
        snapshot: Option<String>,
    },
    /// Remove old snapshots, checkpoints and run records
    #[command(after_help = examples!("gc --older-than 7d --dry-run", "gc --drop-task fix-login", "gc --drop-idle 90d"))]
    Gc(Gc),
    /// Make a key, with which all that goes to a store is encrypted
    #[command(subcommand, after_help = examples!("key new > ~/.config/leftoff/key"))]
    Key(KeyCommand),
    /// List the harnesses, sources and stores that this program has
    #[command(after_help = examples!("plugins --json"))]
    Plugins,
    /// Check the hooks, the task and the store
    #[command(after_help = examples!("doctor", "doctor --store s3://bucket/leftoff"))]
    Doctor,
    /// Print the JSON Schema of every command's --json output
    #[command(after_help = examples!("schema > leftoff.schema.json"))]
    Schema {
        /// Describe the commands and their arguments instead
        #[arg(long)]
        commands: bool,
    },
    /// Print shell completions
    #[command(after_help = examples!("completions bash > ~/.local/share/bash-completion/completions/leftoff"))]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, or write one for each command
    #[command(after_help = examples!("man --out ~/.local/share/man/man1"))]
    Man {
        /// The folder to write them to
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

#[derive(Args, Clone, Default)]
pub(crate) struct Timeouts {
    /// How long the declarations script may run [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) snapshot_script_timeout: Option<Duration>,
    /// How long capturing and uploading may take [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) snapshot_upload_timeout: Option<Duration>,
}

impl Timeouts {
    /// The options, with those timeouts that were given.
    pub(crate) fn over(&self, mut options: Options) -> Options {
        options.script_timeout = self.snapshot_script_timeout.unwrap_or(options.script_timeout);
        options.upload_timeout = self.snapshot_upload_timeout.unwrap_or(options.upload_timeout);
        options
    }
}

#[derive(Args)]
pub(crate) struct Restore {
    /// This snapshot, and not the newest; settles a fork
    #[arg(long, value_name = "ID")]
    pub(crate) snapshot: Option<String>,
    /// Read a downloaded handoff folder, and not the store
    #[arg(long, value_name = "DIR", conflicts_with = "snapshot")]
    pub(crate) from: Option<PathBuf>,
    /// Print the plan and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Also write files outside the workspace
    #[arg(long)]
    pub(crate) outside: bool,
    /// Overwrite local work, after saving it
    #[arg(long)]
    pub(crate) force: bool,
    /// Merge files that both sides changed, with git's markers where they conflict
    #[arg(long, conflicts_with = "force")]
    pub(crate) merge: bool,
    /// Restore into a new linked worktree, and leave this one alone
    #[arg(long, value_name = "DIR")]
    pub(crate) worktree: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Resume {
    /// The session whose id starts with this, and not the latest
    #[arg(long, value_name = "ID")]
    pub(crate) session: Option<String>,
    /// Go on in this client, and not in the one that began it
    #[arg(long, value_name = "HARNESS")]
    pub(crate) with: Option<String>,
    /// Do all but start the client, and print its command
    #[arg(long)]
    pub(crate) print: bool,
    #[command(flatten)]
    pub(crate) restore: Restore,
    /// For the client
    #[arg(value_name = "ARGS", last = true)]
    pub(crate) arguments: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Rewind {
    /// A checkpoint, snapshot or run, the start of its id, a label, `last`, or an age such as 20m
    pub(crate) when: String,
    /// Print the plan and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Also fork the agent's session at that turn
    #[arg(long)]
    pub(crate) conversation: bool,
    /// Only these files or folders
    #[arg(value_name = "PATH", last = true)]
    pub(crate) paths: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Undo {
    /// The run's id, or the start of it [default: the latest that has something to take back]
    pub(crate) run: Option<String>,
    /// Also what changed between the agent's tools, which you may have done
    #[arg(long)]
    pub(crate) all: bool,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
    /// Only these files or folders
    #[arg(value_name = "PATH", last = true)]
    pub(crate) paths: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Diff {
    /// Whatever `rewind` takes. A run alone is its own diff, and all else is compared with now
    #[arg(value_name = "A")]
    pub(crate) from: String,
    /// What to compare it with, and then the only files or folders to show
    #[arg(value_name = "B|PATH")]
    pub(crate) rest: Vec<PathBuf>,
    /// Files or folders whose names could be taken for B
    #[arg(value_name = "PATH", last = true)]
    pub(crate) paths: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Declare {
    /// Files or folders
    #[arg(value_name = "PATH", required_unless_present_any = ["scan", "list"])]
    pub(crate) paths: Vec<PathBuf>,
    /// List what is declared
    #[arg(long, conflicts_with_all = ["paths", "scan", "remove"])]
    pub(crate) list: bool,
    /// Take back the declarations at or under the paths
    #[arg(long, conflicts_with_all = ["kind", "scan"])]
    pub(crate) remove: bool,
    /// Give the paths to this source, such as a plugin's [default: by what each path is]
    #[arg(long, requires = "paths")]
    pub(crate) kind: Option<String>,
    /// Declare every repository under the scan roots
    #[arg(long)]
    pub(crate) scan: bool,
    /// Also mark the files as this run's own edits [env: LEFTOFF_RUN]
    #[arg(long, value_name = "ID")]
    pub(crate) run: Option<RunId>,
}

#[derive(Args, Default)]
pub(crate) struct Pace {
    /// How often to checkpoint; 0 for never [default: 30s, or 5m for Oz]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) checkpoint_interval: Option<Duration>,
    /// How long everything may take after a SIGTERM [default: 25s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) grace: Option<Duration>,
}

#[derive(Args, Default)]
pub(crate) struct Run {
    /// The run's id [default: a new one]
    #[arg(long, value_name = "ID")]
    pub(crate) run: Option<RunId>,
    /// What the run is for [default: the command]
    #[arg(long)]
    pub(crate) title: Option<String>,
    /// Which agent it is, so that its edits to ignored and outside files travel too
    #[arg(long)]
    pub(crate) harness: Option<String>,
    /// Restore the task's last snapshot first
    #[arg(long)]
    pub(crate) restore: bool,
    /// Let that restore write outside the workspace
    #[arg(long, requires = "restore")]
    pub(crate) outside: bool,
    /// Keep a local record, and declare and upload nothing
    #[arg(long)]
    pub(crate) no_snapshot: bool,
    /// Write how the run and its handoff went, as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) result_file: Option<PathBuf>,
    /// Append a line of JSON for each checkpoint, snapshot and failure
    #[arg(long, value_name = "FILE")]
    pub(crate) events_file: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) pace: Pace,
    #[command(flatten)]
    pub(crate) timeouts: Timeouts,
    /// The agent and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    pub(crate) command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Begin {
    /// The run's id. Beginning one again keeps its first before-state
    pub(crate) run: RunId,
    /// What the run is for
    #[arg(long)]
    pub(crate) title: Option<String>,
    /// Which agent it is
    #[arg(long)]
    pub(crate) harness: Option<String>,
    /// The process whose death interrupts the run
    #[arg(long)]
    pub(crate) pid: Option<u32>,
}

#[derive(Args)]
pub(crate) struct Install {
    /// claude, codex, gemini, opencode, copilot, pi, cursor or droid
    pub(crate) harness: String,
    /// For every project, and not only this one
    #[arg(long)]
    pub(crate) user: bool,
}

/// Any status in which a run can end.
fn status() -> impl TypedValueParser<Value = Status> {
    let ended = Status::ALL.into_iter().filter(|&status| status != Status::Running);
    let value = |status: Status| match PossibleValue::new(status.name()) {
        value if status == Status::UndeliverableQuestion => {
            value.aliases(["undeliverable-question", "undeliverable"])
        }
        value => value,
    };
    let named = move |name: String| {
        Status::ALL.into_iter().find(|&status| value(status).matches(&name, false))
    };
    PossibleValuesParser::new(ended.map(value))
        .try_map(move |name| named(name).ok_or("no such status"))
}

#[derive(Args)]
pub(crate) struct Hook {
    /// oz, claude, codex, gemini, opencode, copilot, pi, cursor or droid
    pub(crate) harness: String,
    /// The event, for harnesses whose payloads do not name it
    pub(crate) event: Option<String>,
    /// Declare and upload nothing
    #[arg(long)]
    pub(crate) no_snapshot: bool,
    /// Be the process that a hook leaves behind, to write a record and take a snapshot
    #[arg(long, hide = true)]
    pub(crate) detached: bool,
    /// The session has ended, so take no watcher's word
    #[arg(long, hide = true)]
    pub(crate) last: bool,
    /// Be the watcher that a session leaves behind
    #[arg(long, hide = true)]
    pub(crate) watcher: bool,
    /// The run whose record that process writes
    #[arg(long, hide = true)]
    pub(crate) turn: Option<RunId>,
    /// How that run has ended, if it has
    #[arg(long, hide = true, value_parser = status())]
    pub(crate) status: Option<Status>,
}

#[derive(Args)]
pub(crate) struct Report {
    /// Where to write the page; only you will be able to read it
    #[arg(long, value_name = "FILE")]
    pub(crate) out: PathBuf,
    /// Open it in the browser
    #[arg(long)]
    pub(crate) open: bool,
    /// At most this many runs, newest first
    #[arg(short = 'n', long, value_name = "COUNT", default_value = "200")]
    pub(crate) limit: std::num::NonZeroUsize,
}

#[derive(Args)]
pub(crate) struct Gc {
    /// Remove what is older than this; every head stays [default: 30d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub(crate) older_than: Option<Duration>,
    /// Every task and every workspace's records, even if a task is set
    #[arg(long)]
    pub(crate) all: bool,
    /// Remove this whole task, with its heads
    #[arg(long, value_name = "TASK", conflicts_with_all = ["all", "older_than"])]
    pub(crate) drop_task: Option<Task>,
    /// Also remove every whole task to which nothing has been stored for this long
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, conflicts_with = "drop_task")]
    pub(crate) drop_idle: Option<Duration>,
    /// Say what would go, and remove nothing
    #[arg(long)]
    pub(crate) dry_run: bool,
}

/// Whether this is `leftoff hook`, which must stay silent even if the rest does not parse.
pub(crate) fn is_hook(words: &[OsString]) -> bool {
    let mut rest = words.iter().skip(1);
    while let Some(word) = rest.next() {
        match word.to_str() {
            Some("-C" | "--store" | "--task" | "--send") => _ = rest.next(),
            Some(option) if option.starts_with('-') => {}
            word => return word == Some("hook"),
        }
    }
    false
}

#[derive(Subcommand)]
pub(crate) enum KeyCommand {
    /// Print a new key, for LEFTOFF_KEY or the config file's key-file
    New,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn the_grammar_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn a_hook_is_told_from_a_task_of_that_name() {
        let is_hook =
            |line: &str| is_hook(&line.split(' ').map(OsString::from).collect::<Vec<_>>());
        assert!(is_hook("leftoff -C x --nonsense hook"));
        assert!(!is_hook("leftoff --task hook snapshot"));
        assert!(!is_hook("leftoff task hook"));
    }
}
