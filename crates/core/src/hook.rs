use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Turns one harness's payloads into neutral events, and says how the harness is hooked up.
///
/// # Contract
///
/// - It does no I/O. Making paths absolute, dropping repeats and appending happen outside it.
/// - It reports a path as edited only if the harness may have written it, and never a deletion.
/// - A payload that it does not care about is an empty report, not an error.
/// - It must not panic on any input. An error is logged and costs the agent nothing.
///
/// # Example
///
/// ```
/// use leftoff_core::{EditHook, HookError, HookEvent, HookPlugin, HookReport, Payload, Registry};
///
/// /// A harness that prints each path that it wrote.
/// struct Plain;
///
/// impl EditHook for Plain {
///     fn name(&self) -> &'static str {
///         "plain"
///     }
///
///     fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
///         let text = std::str::from_utf8(payload.bytes).map_err(HookError::new)?;
///         let edited = HookEvent::FilesEdited(text.lines().map(Into::into).collect());
///         Ok(HookReport { events: vec![edited], ..HookReport::default() })
///     }
/// }
///
/// leftoff_core::inventory::submit!(HookPlugin(&Plain));
///
/// let report = Registry::hook("plain")?.parse(Payload { bytes: b"a.txt", event: None })?;
/// assert_eq!(report.events, [HookEvent::FilesEdited(vec!["a.txt".into()])]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait EditHook: Send + Sync {
    /// The harness's name, as in `leftoff hook NAME`.
    fn name(&self) -> &'static str;

    /// Reads one payload.
    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError>;

    /// Whether the harness waits for this hook before and after each command and edit. A change
    /// that comes between those is then not taken for the agent's.
    fn reports_tools(&self) -> bool {
        false
    }

    /// A reader for one run's standard output, for a harness that reports there.
    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
        None
    }

    /// The settings that make the harness call this hook from now on, if it has such settings.
    fn installation(&self, _scope: HookScope, _setup: &dyn HookSetup) -> Option<Installation> {
        None
    }

    /// What makes the harness call this hook during one run, if that can be done without
    /// displacing anything of the user's. The wiring's files will be put in `folder`.
    fn wiring(&self, _folder: &Path, _setup: &dyn HookSetup) -> Option<Wiring> {
        None
    }
}

/// Follows a harness's standard output as it passes.
///
/// The contract of [`EditHook`] holds here too. Besides, the events do not depend on where the
/// output is cut into slices, memory is bounded, and what is not understood is passed over.
pub trait OutputReader: Send {
    /// Takes the next bytes, and reports what they complete.
    fn feed(&mut self, bytes: &[u8]) -> HookReport;

    /// Reports what is left at the end of the output, such as a last line without its line end.
    fn finish(&mut self) -> HookReport;
}

/// What a harness sent.
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    /// Untrusted.
    pub bytes: &'a [u8],
    /// The event's name from the hook's command line, for harnesses whose payloads lack it.
    pub event: Option<&'a str>,
}

/// What one payload said.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HookReport {
    /// The harness's id for the session.
    pub session: Option<String>,
    /// The folder that relative paths start from.
    pub cwd: Option<PathBuf>,
    /// In the order in which they happened.
    pub events: Vec<HookEvent>,
}

impl HookReport {
    /// Whether every event [is about a tool](HookEvent::is_about_tool).
    pub fn is_about_tools(&self) -> bool {
        self.events.iter().all(HookEvent::is_about_tool)
    }
}

/// Something that happened in a harness.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HookEvent {
    /// A session began or was resumed.
    SessionStarted,
    /// The user gave a prompt.
    TurnStarted {
        /// Its text, where the harness says.
        prompt: Option<String>,
    },
    /// The agent is about to use a tool that can change any file, such as a shell. A harness
    /// that calls the hook waits for it.
    CommandStarting {
        /// What it will run, or type into a shell that is running.
        command: String,
    },
    /// Such a tool has returned, with success or not.
    CommandEnded {
        /// As it was when it started.
        command: String,
    },
    /// An edit tool is about to write or delete these paths, and the harness waits for the hook.
    /// The edit may still be refused, or fail.
    EditStarting(Vec<PathBuf>),
    /// Files were created or changed. Paths are as the harness gave them.
    FilesEdited(Vec<PathBuf>),
    /// The agent finished its answer.
    TurnEnded,
    /// The session ended.
    SessionEnded,
}

impl HookEvent {
    /// [`FilesEdited`](Self::FilesEdited) with the paths that are not empty, if there are any.
    pub fn edited(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Option<Self> {
        some_paths(paths).map(Self::FilesEdited)
    }

    /// [`EditStarting`](Self::EditStarting) with the paths that are not empty, if there are any.
    pub fn edit_starting(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Option<Self> {
        some_paths(paths).map(Self::EditStarting)
    }

    /// [`CommandStarting`](Self::CommandStarting), unless the command is empty.
    pub fn command_starting(command: impl Into<String>) -> Option<Self> {
        let command = command.into();
        (!command.is_empty()).then_some(Self::CommandStarting { command })
    }

    /// [`CommandEnded`](Self::CommandEnded), unless the command is empty.
    pub fn command_ended(command: impl Into<String>) -> Option<Self> {
        let command = command.into();
        (!command.is_empty()).then_some(Self::CommandEnded { command })
    }

    /// Whether it is about one call of a tool, and so starts or ends no turn or session.
    pub fn is_about_tool(&self) -> bool {
        matches!(
            self,
            Self::CommandStarting { .. }
                | Self::CommandEnded { .. }
                | Self::EditStarting(_)
                | Self::FilesEdited(_)
        )
    }
}

fn some_paths(paths: impl IntoIterator<Item = impl Into<PathBuf>>) -> Option<Vec<PathBuf>> {
    let mut paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
    paths.retain(|path| !path.as_os_str().is_empty());
    (!paths.is_empty()).then_some(paths)
}

/// A payload could not be understood.
#[derive(Debug, thiserror::Error)]
#[error("the payload is not understood: {0}")]
pub struct HookError(Box<dyn std::error::Error + Send + Sync>);

impl HookError {
    /// Wraps the cause.
    pub fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self(cause.into())
    }
}

impl From<serde_json::Error> for HookError {
    fn from(error: serde_json::Error) -> Self {
        Self::new(error)
    }
}

/// Whose settings a hook is installed in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookScope {
    /// One project's.
    Project,
    /// The user's, for every project.
    User,
}

/// What a hook may know while it describes how it is hooked up.
pub trait HookSetup {
    /// The shell command that passes its standard input to this hook, with `event` as
    /// [`Payload::event`]. It prints nothing and always succeeds.
    fn command(&self, event: Option<&str>) -> String;

    /// The user's home folder.
    fn home(&self) -> &Path;

    /// An environment variable, unless it is unset or empty.
    fn variable(&self, name: &str) -> Option<OsString>;
}

/// How a hook is installed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installation {
    /// The file to write. A relative path starts at the project's root.
    pub file: PathBuf,
    /// What goes into it.
    pub settings: HookSettings,
    /// What the user must still do, in whole sentences.
    pub next_steps: Vec<&'static str>,
}

/// What an [`Installation`] writes. It is found again by the [`HookSetup::command`] that it holds
/// as a JSON string.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HookSettings {
    /// A JSON object to merge into a file that is shared with the user. Objects merge by key, a
    /// list's items join the user's list, and any other value is set only where there is none.
    Merged(serde_json::Value),
    /// The text of a file that belongs to the hook alone.
    WholeFile(String),
}

/// How a hook is wired into one run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wiring {
    /// Files by their paths in the run's temporary folder.
    pub files: Vec<(PathBuf, String)>,
    /// Environment variables to set. Unlike arguments, they pass through a wrapper script.
    pub variables: Vec<(&'static str, OsString)>,
    /// Arguments to put right after the harness's program, whose file has the hook's name.
    pub arguments: Vec<OsString>,
}
