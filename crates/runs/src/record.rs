//! The public record of a run. It travels in snapshots, so a parsed one is untrusted: nothing here
//! takes its parts to agree with each other.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use jiff::Timestamp;
use leftoff_core::{Credentials, Task, text};
use leftoff_worktree::{patch, under};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::disk::absolute;
use crate::{Error, Result, RunId};

/// The format of the records that this program writes, and the latest that it reads.
pub const FORMAT: u64 = 1;

/// Stands in for content that showed a credential when it was recorded.
const A_KEY: &[u8] = b"-----BEGIN PRIVATE KEY-----";

/// What one run changed. In paths and the diff, a byte that is not UTF-8 is written as U+FFFD and
/// two hex digits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "leftoff run record")]
pub struct Record {
    /// The version of this format.
    pub format: u64,
    /// What a list of runs shows.
    #[serde(flatten)]
    pub summary: Summary,
    /// The agent's program and arguments.
    #[serde(default)]
    pub command: Vec<String>,
    /// The workspace's root, on the machine of the run.
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub workspace: PathBuf,
    /// The changed paths, sorted and relative to the workspace, without those that are known to be
    /// another run's. Null if they were not captured.
    #[serde(with = "text")]
    #[schemars(with = "Option<Vec<String>>")]
    pub changed_files: Option<Vec<BString>>,
    /// A unified diff in git's format. `git apply` accepts it unless a file is cut short or
    /// masked. Null if the changes were not captured.
    #[serde(with = "text")]
    #[schemars(with = "Option<String>")]
    pub diff: Option<BString>,
    /// Why the changes were not captured, or why an undo failed.
    pub error: Option<String>,
    /// Why the agent could not be started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start_error: Option<String>,
    /// One entry for each changed path, another run's too, in the same order.
    #[serde(default)]
    pub files: Vec<FileChange>,
    /// The ignored and outside files that its tools changed. They have no diff, but can be undone.
    #[serde(default, with = "text")]
    #[schemars(with = "Vec<String>")]
    pub ignored_files: Vec<BString>,
    /// Files and folders that could not be read. Changes in them are not listed.
    #[serde(default, with = "text")]
    #[schemars(with = "Vec<String>")]
    pub unreadable: Vec<BString>,
    /// The runs that were open in the same workspace at some time during this one.
    #[serde(default)]
    #[schemars(with = "Vec<String>")]
    pub overlapping: Vec<RunId>,
}

/// The small part of a record.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// Any short line of text, unique in its workspace.
    #[schemars(with = "String")]
    pub id: RunId,
    /// What the run was for.
    pub title: Option<String>,
    /// Which agent it was.
    pub harness: Option<String>,
    /// The task that it belongs to.
    #[schemars(with = "Option<String>")]
    pub task: Option<Task>,
    /// Whether and how it ended.
    pub status: Status,
    /// The agent's exit code.
    pub exit_code: Option<i32>,
    /// When it first began.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub started_at: Timestamp,
    /// When it ended; for an interrupted run, when it was last heard of.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub ended_at: Option<Timestamp>,
    /// The agent's working folder.
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub cwd: PathBuf,
    /// How many paths changed. Null if that was not captured.
    pub files_changed: Option<u64>,
    /// Lines added, in all files that have line counts.
    pub lines_added: u64,
    /// Lines removed, in all files that have line counts.
    pub lines_removed: u64,
    /// If this run is an undo, the run that it took back.
    #[schemars(with = "Option<String>")]
    pub undoes: Option<RunId>,
}

/// Whether and how a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// It has not ended.
    Running,
    /// The agent succeeded.
    Completed,
    /// The agent failed.
    Failed,
    /// A signal stopped the agent.
    Cancelled,
    /// Its owner died.
    Interrupted,
    /// The agent asked a question that could not reach anyone.
    UndeliverableQuestion,
}

impl Status {
    /// Every status.
    pub const ALL: [Self; 6] = [
        Self::Running,
        Self::Completed,
        Self::Failed,
        Self::Cancelled,
        Self::Interrupted,
        Self::UndeliverableQuestion,
    ];

    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Interrupted => "interrupted",
            Self::UndeliverableQuestion => "undeliverable_question",
        }
    }
}

/// One path that a run changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    /// Relative to the workspace.
    #[serde(with = "text")]
    #[schemars(with = "String")]
    pub path: BString,
    /// What happened to it.
    pub kind: ChangeKind,
    /// Null if the file is binary or too large, or its earlier content is not known.
    pub lines_added: Option<u64>,
    /// Null when `lines_added` is.
    pub lines_removed: Option<u64>,
    /// Its old or new content is not text.
    pub binary: bool,
    /// The diff lacks this change: the file is binary, too large or withheld, its earlier content
    /// is not known, or the diff was full.
    pub cut_short: bool,
    /// Whose edit it is.
    pub attribution: Attribution,
    /// Its old or new content shows it to be a private key or another credential.
    #[serde(default)]
    pub looks_like_key: bool,
    /// It is a credential, so its diff stayed on the machine of the run.
    #[serde(default)]
    pub withheld: bool,
    /// Its diff has `[masked]` in place of a secret, so it is not the exact change.
    #[serde(default)]
    pub masked: bool,
}

/// What happened to a path. A rename is a deletion and an addition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It is new.
    Added,
    /// Its content or mode changed.
    Modified,
    /// It is gone.
    Deleted,
    /// A file became a link, or a link a file.
    TypeChanged,
}

/// Whose edit a change is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Attribution {
    /// This run's.
    Own,
    /// An overlapping run's.
    Other,
    /// It could be another run's or the user's, wholly or in part.
    Unknown,
}

impl Record {
    /// Reads JSON from anywhere.
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        let json = json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json);
        let malformed = |error: serde_json::Error| Error::Malformed(error.to_string());
        match serde_json::from_slice::<Versioned>(json).map_err(malformed)?.format {
            format if format > FORMAT => Err(Error::Newer(format)),
            _ => serde_json::from_slice(json).map_err(malformed),
        }
    }

    /// The record as one line of JSON.
    pub fn to_json(&self) -> Vec<u8> {
        // Every key is a string, so this cannot fail.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// The JSON Schema of a record.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(Self).to_value()
    }

    /// Each changed file with its part of the diff, which may be empty.
    pub fn file_diffs(&self) -> impl Iterator<Item = (&FileChange, &BStr)> {
        let mut rest = self.diff.as_ref().map_or(&[][..], |diff| diff);
        self.files.iter().map(move |file| {
            // Lines of content start with a mark, so none is taken for a header.
            let (header, mut end) = (header(file.path.as_ref()), 0);
            while rest[end..].starts_with(&header) {
                end = rest[end..].find("\ndiff --git ").map_or(rest.len(), |at| end + at + 1);
            }
            let part;
            (part, rest) = rest.split_at(end);
            (file, part.as_bstr())
        })
    }

    /// The diff of the files at or under `paths`, which are relative to the workspace.
    pub fn diff_of(&self, paths: &[impl AsRef<Path>]) -> Option<BString> {
        self.diff.as_ref()?;
        let here = Path::new(".");
        let chosen: HashSet<_> = paths.iter().map(|path| here.join(path)).collect();
        let parts = self.file_diffs().filter(|(file, _)| {
            under(here, &file.path).ancestors().any(|path| chosen.contains(path))
        });
        Some(bstr::concat(parts.map(|(_, part)| part)).into())
    }

    /// A copy in which the files that `credentials` withholds are listed, but have no diff.
    #[must_use]
    pub fn withholding(&self, credentials: &Credentials) -> Self {
        let (mut files, mut diff) = (Vec::new(), BString::default());
        for (file, part) in self.file_diffs() {
            let path = absolute(&self.workspace, &file.path);
            if credentials.withholds(&path, || file.looks_like_key.then_some(A_KEY)) {
                files.push(FileChange { withheld: true, cut_short: true, ..file.clone() });
            } else {
                files.push(file.clone());
                diff.extend_from_slice(part);
            }
        }
        Self { files, diff: self.diff.as_ref().and(Some(diff)), ..self.clone() }
    }

    pub(crate) fn set_changes(&mut self, files: Vec<FileChange>, diff: BString) {
        (self.files, self.diff, self.error) = (files, Some(diff), None);
        self.leave_out_others();
    }

    /// Keeps the diff and the totals to what may be this run's.
    pub(crate) fn leave_out_others(&mut self) {
        let counts = |file: &FileChange| file.attribution != Attribution::Other;
        if !self.files.iter().all(counts) {
            let parts = self.file_diffs().filter(|(file, _)| counts(file)).map(|(_, part)| part);
            self.diff = Some(bstr::concat(parts).into());
        }
        let files = || self.files.iter().filter(|file| counts(file));
        self.summary.files_changed = Some(files().count() as u64);
        self.summary.lines_added = files().filter_map(|file| file.lines_added).sum();
        self.summary.lines_removed = files().filter_map(|file| file.lines_removed).sum();
        self.changed_files = Some(files().map(|file| file.path.clone()).collect());
    }

    pub(crate) fn set_failure(&mut self, error: String) {
        self.set_changes(Vec::new(), BString::default());
        (self.changed_files, self.diff, self.summary.files_changed) = (None, None, None);
        self.error = Some(error);
    }
}

/// The line that starts a path's part of a diff.
pub(crate) fn header(path: &BStr) -> Vec<u8> {
    let (a, b) = (patch::quoted("a/", path), patch::quoted("b/", path));
    [b"diff --git ", &a[..], b" ", &b[..], b"\n"].concat()
}
