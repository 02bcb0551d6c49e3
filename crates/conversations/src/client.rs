//! What a harness's crate says about its client's sessions.

use std::ffi::OsString;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use jiff::Timestamp;
use leftoff_core::{Cancel, RegistryError, Scratch, inventory};
use serde::Deserialize;
use serde_json::Value;

use crate::lines::{Lines, parse};
use crate::{Kind, Reading, Shape};

/// Knows where one client keeps its sessions, and how they are read and written.
///
/// # Contract
///
/// - A transcript is a file of JSON lines that only grows, or else comes from a [`Database`].
/// - Its [`shape`](Self::shape) lets no right through, no session id and no folder to work in.
///   [`write`](Self::write) puts in this machine's.
/// - Every line that it is given has been through that shape, but is untrusted otherwise. It must
///   not panic on any.
/// - A session's id, and each step in a part's name, has only letters, digits, `-`, `_` and `.`,
///   and starts with a letter or a digit. The main transcript's part is the empty name.
pub trait Client: Send + Sync {
    /// Its harness's name, which is also its program's.
    fn name(&self) -> &'static str;

    /// What a hook's payload says of where the session is.
    fn hint(&self, payload: &[u8]) -> Option<PathBuf> {
        #[derive(Deserialize)]
        struct Payload {
            transcript_path: PathBuf,
        }
        serde_json::from_slice::<Payload>(payload).ok().map(|it| it.transcript_path)
    }

    /// The transcript that the client would resume in this workspace, or its database.
    fn find(&self, site: &Site, id: &str) -> Option<PathBuf>;

    /// The ids of this workspace's sessions that have changed since then, apart from subagents'.
    fn sessions(&self, site: &Site, since: SystemTime) -> Vec<String>;

    /// The other files of a session, such as subagents' transcripts, each with a name. One whose
    /// name ends in `.json` is a single value.
    fn parts(&self, _site: &Site, _id: &str, _transcript: &Path) -> Vec<(String, PathBuf)> {
        Vec::new()
    }

    /// If this first line says that the session goes on from another: that one's id, and how many
    /// bytes of its transcript count.
    fn base(&self, _first_line: &Value) -> Option<(String, u64)> {
        None
    }

    /// What may travel of a part's lines.
    fn shape(&self, part: &str) -> &'static Shape;

    /// Whether it may write its reply only after it has reported the turn's end.
    fn lags(&self) -> bool {
        false
    }

    /// Reads a line of the main transcript.
    fn read(&self, line: &Value) -> Reading;

    /// The lines of a new session that has these messages.
    fn compose(&self, messages: &[Message]) -> Vec<Value>;

    /// An id for a new session.
    fn new_id(&self) -> String {
        random_uuid()
    }

    /// Where a part of a session goes, or `None` if the client has no such part.
    fn file_for(&self, site: &Site, id: &str, part: &str) -> io::Result<Option<PathBuf>>;

    /// Writes lines as the client wants them on this machine.
    fn write(
        &self,
        target: &Target<'_>,
        lines: &mut dyn Iterator<Item = Value>,
        out: &mut dyn Write,
    ) -> io::Result<()>;

    /// The arguments that resume a session, with the user's `own` among them. `is_headless` says
    /// that no terminal is there.
    fn arguments(
        &self,
        site: &Site,
        id: &str,
        own: &[OsString],
        is_headless: bool,
    ) -> Vec<OsString>;

    /// Set if its sessions are not files.
    fn database(&self) -> Option<&dyn Database> {
        None
    }
}

/// Sessions that only the client's own program reads and writes.
pub trait Database {
    /// Writes a session as JSON lines, each with an `id` that no copy of the session changes.
    /// Gives false if there is no such session.
    fn export(
        &self,
        site: &Site,
        id: &str,
        hint: Option<&Path>,
        out: &mut dyn Write,
    ) -> io::Result<bool>;

    /// Adds what [`Client::write`] wrote to this file.
    fn import(&self, site: &Site, file: &Path) -> io::Result<()>;
}

/// Registers a client: `inventory::submit!(ClientPlugin(&MyClient));`.
pub struct ClientPlugin(pub &'static dyn Client);

inventory::collect!(ClientPlugin);

/// The clients that are linked into this program, by name.
pub fn clients() -> Vec<&'static dyn Client> {
    let mut all: Vec<_> = inventory::iter::<ClientPlugin>().map(|plugin| plugin.0).collect();
    all.sort_by_key(|client| client.name());
    all
}

/// The client of one harness.
pub fn client(name: &str) -> Result<&'static dyn Client, RegistryError> {
    clients().into_iter().find(|it| it.name() == name).ok_or_else(|| RegistryError::Unknown {
        what: "harness with conversations",
        name: name.into(),
        known: clients().iter().map(|client| client.name()).collect(),
    })
}

/// Where a client runs.
#[derive(Clone, Debug)]
pub struct Site {
    /// The workspace's root.
    pub workspace: PathBuf,
    /// The user's home.
    pub home: PathBuf,
    /// Room for files.
    pub scratch: Scratch,
    /// Set when time has run out.
    pub cancel: Cancel,
}

impl Site {
    /// The folder that `variable` names, or else `default` in the home.
    pub fn folder(&self, variable: &str, default: &str) -> PathBuf {
        let named = std::env::var_os(variable).filter(|value| !value.is_empty());
        named.map_or_else(|| self.home.join(default), PathBuf::from)
    }

    /// Whether a session that began in `folder` is this workspace's, and not that of a repository
    /// or work tree inside it.
    pub fn holds(&self, folder: impl AsRef<Path>) -> bool {
        let folder = folder.as_ref().canonicalize().unwrap_or_default();
        let mut between = folder.ancestors().take_while(|it| *it != self.workspace);
        folder.starts_with(&self.workspace) && !between.any(|it| it.join(".git").exists())
    }
}

/// Where [`Client::write`] writes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Target<'a> {
    /// The machine and workspace.
    pub site: &'a Site,
    /// The session's id there.
    pub id: &'a str,
    /// Which of its parts.
    pub part: &'a str,
    /// If the lines are added to a transcript that is there, its last line.
    pub after: Option<&'a Value>,
}

/// A piece of a conversation from another client, with its tool calls told in words.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Message {
    /// [`Kind::Prompt`] or [`Kind::Reply`]. They alternate, from a prompt to a reply.
    pub kind: Kind,
    /// Never empty.
    pub text: String,
    /// Later than that of the message before.
    pub time: Timestamp,
}

/// A version 4 UUID.
pub fn random_uuid() -> String {
    // The standard library seeds its hashers from the system.
    let [a, b] = [0, 1].map(|half| RandomState::new().hash_one(half));
    let hex = format!("{:016x}{:016x}", a & !0xf000 | 0x4000, b >> 2 | 1 << 63);
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// The string, or an empty one for any other value.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The items of a list, and none for any other value.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the `text` of each item of a list, one to a line.
pub fn all_text(content: &Value) -> String {
    let pieces = items(content).iter().filter_map(|piece| piece["text"].as_str());
    pieces.chain(content.as_str()).collect::<Vec<_>>().join("\n")
}

/// A time in RFC 3339, or in milliseconds since 1970.
pub fn time(value: &Value) -> Option<Timestamp> {
    let of_number = || Timestamp::from_millisecond(value.as_i64()?).ok();
    text(value).parse().ok().or_else(of_number)
}

/// Writes one JSON line.
pub fn put_line(out: &mut dyn Write, line: &Value) -> io::Result<()> {
    serde_json::to_writer(&mut *out, line)?;
    out.write_all(b"\n")
}

/// What is in a folder and has changed since then, with its name, sorted. Folders always count.
pub fn files_in(folder: &Path, since: SystemTime) -> Vec<(String, PathBuf)> {
    let is_wanted = |entry: &std::fs::DirEntry| {
        since == SystemTime::UNIX_EPOCH
            || entry
                .metadata()
                .is_ok_and(|it| it.is_dir() || it.modified().is_ok_and(|at| at >= since))
    };
    let entries = folder.read_dir().into_iter().flatten().flatten().filter(is_wanted);
    let mut found: Vec<_> =
        entries.filter_map(|it| Some((it.file_name().into_string().ok()?, it.path()))).collect();
    found.sort();
    found
}

/// The JSON lines in a file's first 4 MiB.
pub fn first_lines(file: &Path) -> impl Iterator<Item = Value> + use<> {
    let file = file.is_file().then(|| File::open(file).ok()).flatten();
    let mut lines = file.map(|file| Lines::new(file.take(4 << 20), 0));
    std::iter::from_fn(move || Some(parse(lines.as_mut()?.next().ok()??))).flatten()
}

/// Whether an id can be part of a path and of a command line.
pub(crate) fn is_plain(id: &str) -> bool {
    id.len() <= 128
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// What a line says, with its time on each entry.
pub(crate) fn read(client: &dyn Client, line: &Value) -> Reading {
    let mut reading = client.read(line);
    let is_tools = |kind| matches!(kind, Kind::Call | Kind::Result | Kind::Failure);
    reading.entries.retain(|entry| is_tools(entry.kind) || !entry.text.trim().is_empty());
    reading.entries.iter_mut().for_each(|entry| entry.time = entry.time.or(reading.time));
    reading
}
