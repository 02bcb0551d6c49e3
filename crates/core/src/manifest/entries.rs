//! What a manifest says of each path.

use std::fmt;
use std::ops::Not;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::text;

/// What became of one entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[cfg_attr(feature = "schema", schemars(rename = "EntryStatus"))]
pub enum Status {
    /// A repository that needs no patch.
    #[default]
    Clean,
    /// Stored.
    Uploaded,
    /// The upload failed.
    Failed,
    /// Not sent: the store has a limit, or it is a withheld credential.
    Skipped,
    /// The repository could not be read.
    GatherFailed,
    /// The file could not be read.
    ReadFailed,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The fields that repository and file entries share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Outcome {
    /// What became of the entry.
    pub status: Status,
    /// Whether its blob is stored.
    #[serde(default, deserialize_with = "null_as_false")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<bool>"))]
    pub uploaded: bool,
    /// Why not.
    #[serde(default)]
    pub error: Option<String>,
    /// A declared file that no longer exists.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub missing: bool,
    /// A credential that stays on the machine.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub withheld: bool,
}

fn null_as_false<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

impl Outcome {
    /// The entry is stored. Sources say this of what they captured; the driver corrects it if
    /// the upload fails.
    pub fn uploaded() -> Self {
        Self { status: Status::Uploaded, uploaded: true, ..Self::default() }
    }

    /// The entry is not stored, and why.
    pub fn not_stored(status: Status, error: impl ToString) -> Self {
        Self { status, error: Some(error.to_string()), ..Self::default() }
    }

    /// Whether the entry should have travelled and did not.
    pub fn is_problem(&self) -> bool {
        !(matches!(self.status, Status::Clean | Status::Uploaded) || self.missing || self.withheld)
    }
}

/// A repository in a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct RepoEntry {
    /// The work tree's root on the capturing machine.
    #[serde(with = "text")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub path: PathBuf,
    /// That folder's name.
    #[serde(default)]
    pub repo_name: String,
    /// Absent when HEAD is detached.
    pub branch: Option<String>,
    /// Absent before the first commit.
    pub head_sha: Option<String>,
    /// The blob that `git apply` takes on `head_sha`; absent if it would be empty.
    pub patch_file: Option<String>,
    /// What became of the patch.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The blob that describes refs, the index and each changed file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_file: Option<String>,
}

/// A file or link in a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct FileEntry {
    /// The path on the capturing machine.
    #[serde(with = "text")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub path: PathBuf,
    /// The blob with its content, or with a link's target.
    pub snapshot_file: Option<String>,
    /// What became of that blob.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Absent in a plain Oz snapshot, which has only regular files.
    #[serde(default, skip_serializing_if = "crate::FileKind::is_file")]
    pub kind: crate::FileKind,
    /// Permission bits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
    /// Guessed from the name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mime_type: Option<String>,
    /// The kind of the source that restores it, where that is not the one for plain files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

/// A path that a snapshot does not carry. A restore deletes nothing at or under it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Omission {
    /// The path on the capturing machine.
    #[serde(with = "text")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub path: PathBuf,
    /// Why.
    pub reason: Reason,
    /// The system's error, or where the content was found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
}

/// Why a path was left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    /// It could not be read.
    Unreadable,
    /// An uncommitted credential, and the store is not on this machine.
    Credential,
    /// A socket, FIFO or device.
    Special,
    /// Part of a `.git` folder or of leftoff's own state.
    Reserved,
    /// Nobody deleted it, but it is ignored now, or belongs to another work tree.
    LeftBehind,
    /// A restore into it was interrupted, so it is a mix of two states.
    HalfRestored,
}

impl Reason {
    /// Whether such a path should have travelled.
    pub fn is_problem(self) -> bool {
        matches!(self, Self::Unreadable | Self::HalfRestored)
    }
}

impl Omission {
    /// An omission that needs no more said.
    pub fn new(path: PathBuf, reason: Reason) -> Self {
        Self { path, reason, detail: None }
    }

    /// A path that could not be read.
    pub fn unreadable(path: PathBuf, error: impl ToString) -> Self {
        Self { path, reason: Reason::Unreadable, detail: Some(error.to_string()) }
    }
}

impl fmt::Display for Omission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = match self.reason {
            Reason::Unreadable => "could not be read",
            Reason::Credential => "withheld as a credential",
            Reason::Special => "is a socket, FIFO or device",
            Reason::Reserved => "belongs to git or to leftoff",
            Reason::LeftBehind => "is not carried",
            Reason::HalfRestored => "is half restored; the restore there must be run again",
        };
        write!(f, "{}: {reason}", self.path.display())?;
        self.detail.iter().try_for_each(|detail| write!(f, " ({detail})"))
    }
}
