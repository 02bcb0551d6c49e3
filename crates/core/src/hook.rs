use std::path::PathBuf;

/// Turns one harness's payloads into neutral events.
///
/// # Contract
///
/// - It does no I/O. Making paths absolute, dropping repeats and appending happen outside it.
/// - It reports a path only if the harness may have written it, and never a deletion.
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

    /// A reader for one run's standard output, for a harness that reports there.
    fn output_reader(&self) -> Option<Box<dyn OutputReader>> {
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

/// Something that happened in a harness.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookEvent {
    /// A session began or was resumed.
    SessionStarted,
    /// The user gave a prompt.
    TurnStarted {
        /// Its text, where the harness says.
        prompt: Option<String>,
    },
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
        let mut paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        paths.retain(|path| !path.as_os_str().is_empty());
        (!paths.is_empty()).then_some(Self::FilesEdited(paths))
    }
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
