use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::time::Duration;

use bstr::ByteSlice;
use leftoff_core::Cancel;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::{Error, Id, Result, without_secrets};

/// Variables by which a calling git, such as one that runs a hook, points at its own repository.
const INHERITED: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_PREFIX",
    "GIT_SHALLOW_FILE",
    "GIT_GRAFT_FILE",
    "GIT_QUARANTINE_PATH",
    "GIT_CONFIG",
    "GIT_ATTR_SOURCE",
    "GIT_IMPLICIT_WORK_TREE",
];

/// Nothing of the user's runs, nothing runs afterwards, and a large object streams.
const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    // Before 2.36, git would take `false` for a program.
    "core.fsmonitor=",
    "gc.auto=0",
    "maintenance.auto=false",
    "color.ui=never",
    "log.showSignature=false",
    "core.bigFileThreshold=16m",
    "core.packedGitWindowSize=16m",
    "core.packedGitLimit=64m",
];

/// These may ask for a password at the terminal, so only one of them runs at a time.
const MAY_PROMPT: &[&str] = &["fetch", "ls-remote", "remote"];
static TERMINAL: Mutex<()> = Mutex::new(());

/// One run of the `git` program.
pub struct Git {
    command: Command,
    subcommand: String,
    settings: Vec<String>,
    args: Vec<OsString>,
    /// Whether it may reach a remote.
    may_fetch: bool,
    cancel: Cancel,
    is_unattended: bool,
}

impl Git {
    /// `git subcommand`, outside any repository unless the environment is given one.
    pub fn new(subcommand: &str, cancel: &Cancel) -> Self {
        let mut command = Command::new("git");
        INHERITED.iter().for_each(|name| _ = command.env_remove(name));
        command.envs([
            ("GIT_OPTIONAL_LOCKS", "0"),
            ("GIT_NO_LAZY_FETCH", "1"),
            ("GIT_NO_REPLACE_OBJECTS", "1"),
            ("LC_ALL", "C"),
        ]);
        command.env_remove(leftoff_core::secrets::KEY_VARIABLE);
        // By default a power cut can leave a ref empty.
        let syncs = (subcommand == "update-ref").then_some(&"core.fsync=reference");
        let settings = SETTINGS.iter().chain(syncs).map(|&setting| setting.into()).collect();
        Self {
            command,
            subcommand: subcommand.to_owned(),
            settings,
            args: Vec::new(),
            may_fetch: MAY_PROMPT.contains(&subcommand),
            cancel: cancel.clone(),
            is_unattended: false,
        }
    }

    /// Adds an argument.
    #[must_use]
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets a variable.
    #[must_use]
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Sets a configuration key, over the repository's and the user's.
    #[must_use]
    pub fn setting(mut self, key: &str, value: &str) -> Self {
        self.settings.push(format!("{key}={value}"));
        self
    }

    /// Lets a partial clone fetch what it lacks.
    #[must_use]
    pub fn fetching_lazily(mut self) -> Self {
        self.command.env_remove("GIT_NO_LAZY_FETCH");
        self.may_fetch = true;
        self
    }

    /// Takes the terminal from it and from all that it starts, so that nothing can ask there.
    #[must_use]
    #[allow(unsafe_code, reason = "the standard library has no other way to a new session")]
    pub fn unattended(mut self) -> Self {
        // SAFETY: this is one system call, which takes no lock and allocates nothing.
        unsafe { self.command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        (self.is_unattended, self.may_fetch) = (true, true);
        self.env("GIT_TERMINAL_PROMPT", "0")
    }

    /// Sets the working folder.
    #[must_use]
    pub fn within(mut self, folder: &std::path::Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Runs it with no input, and gives its output.
    pub fn run(self) -> Result<Vec<u8>> {
        self.feed(b"")
    }

    /// Runs it on `input`, and gives its output.
    pub fn feed(self, input: impl AsRef<[u8]>) -> Result<Vec<u8>> {
        let mut output = Vec::new();
        self.stream(input.as_ref(), &mut output)?;
        Ok(output)
    }

    /// Runs it on `input`, and gives the object id that it prints.
    pub fn id(self, input: impl AsRef<[u8]>) -> Result<Id> {
        let command = self.subcommand.clone();
        Id::from_hex(self.feed(input)?.trim())
            .ok_or(Error::Command { command, message: "it printed no object id".into() })
    }

    /// Runs it between two streams. It is killed if the work is cancelled.
    pub fn stream(mut self, mut input: impl Read + Send, output: &mut dyn Write) -> Result<()> {
        let is_unattended = self.is_unattended;
        let may_prompt = !is_unattended && MAY_PROMPT.contains(&self.subcommand.as_str());
        // Unless it needs the terminal, it must outlast a Ctrl-C that is meant for the agent.
        if !may_prompt && !is_unattended {
            self.command.process_group(0);
        }
        let _terminal = may_prompt.then(|| TERMINAL.lock());
        self.cancel.check()?;
        // Most releases before 2.44 do not know `GIT_NO_LAZY_FETCH`.
        self.command.envs((!self.may_fetch).then_some(("GIT_ALLOW_PROTOCOL", "")));
        let failed = |message| Error::Command { command: self.subcommand.clone(), message };
        self.command
            .args(self.settings.iter().flat_map(|setting| ["-c", setting]))
            .arg(&self.subcommand)
            .args(&self.args);
        let spawned = self
            .command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child =
            spawned.map_err(|error| failed(format!("cannot start the git program: {error}")))?;
        let (Some(mut stdin), Some(mut stdout), Some(mut stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(failed("it has no pipes".into()));
        };
        let (running, ended) = mpsc::channel::<()>();
        let mut complaint = Vec::new();
        let copied = std::thread::scope(|scope| {
            // If git stops reading, its exit status says why.
            scope.spawn(move || io::copy(&mut input, &mut stdin));
            scope.spawn(|| stderr.read_to_end(&mut complaint));
            let (child, cancel) = (&mut child, &self.cancel);
            scope.spawn(move || {
                while ended.recv_timeout(Duration::from_millis(20))
                    == Err(mpsc::RecvTimeoutError::Timeout)
                {
                    if cancel.check().is_err() {
                        let _ = child.kill();
                        // A transport that hangs would keep the pipes open.
                        if is_unattended {
                            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
                        }
                    }
                }
            });
            let copied = io::copy(&mut stdout, output);
            drop((stdout, running));
            copied
        });
        let status = child.wait()?;
        self.cancel.check()?;
        copied?;
        if status.success() {
            return Ok(());
        }
        let words: Vec<_> =
            complaint.fields().map(|word| without_secrets(&word.to_str_lossy())).collect();
        Err(failed(if words.is_empty() { status.to_string() } else { words.join(" ") }))
    }
}
