//! `snapshot_state.json`: a superset of Oz's manifest. Every field of ours has a default, so a
//! plain Oz manifest reads too.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Hash, Lineage, SnapshotId, Task, is_blob_name, text};

/// The manifest's name among a snapshot's files.
pub const MANIFEST_NAME: &str = "snapshot_state.json";

/// The newest format that this release reads, and the one it writes.
pub const FORMAT: u32 = 1;

const OZ_VERSION: u32 = 1;

/// What a snapshot holds, and what it does not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(title = "leftoff snapshot manifest", extend("required" = ["version"])))]
#[serde(default)]
pub struct Manifest {
    /// Oz's version, always 1.
    pub version: u32,
    /// leftoff's format version; 0 in a plain Oz snapshot.
    pub format: u32,
    /// Absent in a plain Oz snapshot.
    pub id: Option<SnapshotId>,
    /// The name under which it was handed off.
    pub task: Option<Task>,
    /// What the workspace last captured or restored.
    pub parent: Option<SnapshotId>,
    /// The snapshots that this one's content descends from.
    pub ancestors: Lineage,
    /// Other sides of forks, which someone chose against. They are superseded, but not ancestors.
    #[serde(skip_serializing_if = "Lineage::is_empty")]
    pub settles: Lineage,
    /// One more than the highest among the heads that the store held: the order of storing.
    pub ordinal: u64,
    /// The same content as its parent, stored only to carry a run's record.
    #[serde(skip_serializing_if = "is_false")]
    pub unchanged: bool,
    /// The capturing machine's clock, for people to read.
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>", extend("format" = "date-time")))]
    pub created_at: Option<jiff::Timestamp>,
    /// The workspace's root on the capturing machine.
    #[serde(with = "text")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub workspace: Option<PathBuf>,
    /// The home folder on the capturing machine.
    #[serde(with = "text")]
    #[cfg_attr(feature = "schema", schemars(with = "Option<String>"))]
    pub home: Option<PathBuf>,
    /// A hash of the work, equal on any machine that holds the same.
    pub fingerprint: Option<WorkHash>,
    /// False when something that should have travelled did not.
    pub complete: bool,
    /// One entry for each repository.
    pub repos: Vec<RepoEntry>,
    /// One entry for each file that no patch carries.
    pub files: Vec<FileEntry>,
    /// What was left out, and why.
    pub omissions: Vec<Omission>,
    /// Every blob that is stored, by name.
    pub blobs: BTreeMap<String, BlobInfo>,
    /// Blobs that were captured but not stored, each with the error.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub lost: BTreeMap<String, String>,
    /// The blobs that describe content without holding it. They are all that a restore reads of
    /// an ancestor.
    pub outline: Vec<String>,
    /// Each outside source's own data, under its kind.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub sources: BTreeMap<String, Value>,
    /// A summary of each run that it carries, which names the blobs of its record and terminal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Value>,
}

fn is_false(flag: &bool) -> bool {
    !flag
}

impl Default for Manifest {
    fn default() -> Self {
        Self {
            version: OZ_VERSION,
            format: 0,
            id: None,
            task: None,
            parent: None,
            ancestors: Lineage::default(),
            settles: Lineage::default(),
            ordinal: 0,
            unchanged: false,
            created_at: None,
            workspace: None,
            home: None,
            fingerprint: None,
            complete: true,
            repos: Vec::new(),
            files: Vec::new(),
            omissions: Vec::new(),
            blobs: BTreeMap::new(),
            lost: BTreeMap::new(),
            outline: Vec::new(),
            sources: BTreeMap::new(),
            runs: Vec::new(),
        }
    }
}

/// Why a manifest cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    /// It is not JSON of the right shape.
    #[error("the manifest is damaged: {0}")]
    Malformed(#[from] serde_json::Error),
    /// A later release wrote it.
    #[error("the snapshot has format {0}, and this leftoff reads up to {FORMAT}; upgrade leftoff")]
    TooNew(u32),
    /// It is over [`Manifest::LARGEST`].
    #[error("the manifest is over the limit of {} MiB", Manifest::LARGEST >> 20)]
    TooLarge,
    /// A blob's name would leave the snapshot's folder.
    #[error("the manifest names the blob {0:?}, which is not a plain file name")]
    InvalidName(String),
    /// Some text is not a snapshot id.
    #[error("{0:?} is not a snapshot id")]
    InvalidId(String),
}

impl Manifest {
    /// The most bytes that a manifest may have: room for about a million files.
    pub const LARGEST: usize = 512 << 20;

    /// Reads a manifest from anywhere. It is untrusted, so always come through here.
    pub fn parse(json: &[u8]) -> Result<Self, ManifestError> {
        #[derive(Deserialize)]
        struct Versions {
            version: u32,
            #[serde(default)]
            format: u32,
        }
        if json.len() > Self::LARGEST {
            return Err(ManifestError::TooLarge);
        }
        let json = json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json);
        // First, since a newer format may not fit today's fields.
        let Versions { version, format } = serde_json::from_slice(json)?;
        if version > OZ_VERSION || format > FORMAT {
            return Err(ManifestError::TooNew(version.max(format)));
        }
        let manifest: Self = serde_json::from_slice(json)?;
        match manifest
            .blob_names()
            .into_iter()
            .find(|name| !is_blob_name(name) || name == MANIFEST_NAME)
        {
            Some(name) => Err(ManifestError::InvalidName(name)),
            None => Ok(manifest),
        }
    }

    /// The JSON Schema of what [`parse`](Self::parse) reads.
    #[cfg(feature = "schema")]
    pub fn schema() -> Value {
        schemars::schema_for!(Self).to_value()
    }

    /// The manifest as it is stored.
    pub fn to_json(&self) -> Vec<u8> {
        // Every key is a string, so this cannot fail.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// The names of all stored blobs, sorted. A plain Oz manifest has them only in its entries.
    pub fn blob_names(&self) -> Vec<String> {
        let entries = self.entries().filter(|(_, _, outcome)| outcome.status == Status::Uploaded);
        let mut names: Vec<_> =
            entries.filter_map(|(_, name, _)| name).chain(self.blobs.keys()).cloned().collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Each repository's and file's path, blob name and outcome.
    pub fn entries(&self) -> impl Iterator<Item = (&PathBuf, Option<&String>, &Outcome)> {
        let repos =
            self.repos.iter().map(|repo| (&repo.path, repo.patch_file.as_ref(), &repo.outcome));
        repos.chain(
            self.files.iter().map(|file| (&file.path, file.snapshot_file.as_ref(), &file.outcome)),
        )
    }

    /// The bytes in all stored blobs.
    pub fn size(&self) -> u64 {
        self.blobs.values().fold(0, |total, info| info.size.saturating_add(total))
    }

    /// Whether something was captured but not stored. Only this makes an earlier snapshot the
    /// better one to restore or keep.
    pub fn lost_an_upload(&self) -> bool {
        !self.lost.is_empty()
            || self.entries().any(|(_, _, outcome)| outcome.status == Status::Failed)
    }

    /// Whether `id` is no longer a head once this snapshot is stored.
    pub fn supersedes(&self, id: &SnapshotId) -> bool {
        !self.unchanged && (self.ancestors.contains(id) || self.settles.contains(id))
    }

    /// One line for each thing that should have travelled and did not.
    pub fn problems(&self) -> Vec<String> {
        let failed = self.entries().filter(|(_, _, outcome)| outcome.is_problem());
        let failed: Vec<_> = failed.collect();
        let named: std::collections::HashSet<_> =
            failed.iter().filter_map(|(_, name, _)| *name).collect();
        let entries = failed.iter().map(|(path, _, outcome)| {
            format!(
                "{}: {}: {}",
                path.display(),
                outcome.status,
                outcome.error.as_deref().unwrap_or("no reason given")
            )
        });
        let lost = self.lost.iter().filter(|(name, _)| !named.contains(name));
        let omitted = self.omissions.iter().filter(|omission| omission.reason.is_problem());
        entries
            .chain(lost.map(|(name, error)| format!("{name}: failed: {error}")))
            .chain(omitted.map(Omission::to_string))
            .collect()
    }
}

/// Tells whether a workspace still holds the work of a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct WorkHash {
    /// Of what is in the workspace.
    pub inside: Hash,
    /// Of the rest, if there is any. A restore may leave that out.
    pub outside: Option<Hash>,
}

/// A blob's length and hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct BlobInfo {
    /// In bytes.
    pub size: u64,
    /// Of the whole content.
    pub hash: Hash,
}

/// What became of one entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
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
    #[serde(default, skip_serializing_if = "is_false")]
    pub missing: bool,
    /// A credential that stays on the machine.
    #[serde(default, skip_serializing_if = "is_false")]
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
pub enum Reason {
    /// It could not be read.
    Unreadable,
    /// An uncommitted credential, and the store is not on this machine.
    Credential,
    /// A socket, FIFO or device.
    Special,
    /// Part of a `.git` folder or of leftoff's own state.
    Reserved,
    /// An earlier snapshot had it, and nobody deleted it: it is ignored now, or never arrived here.
    LeftBehind,
}

impl Reason {
    /// Whether such a path should have travelled.
    pub fn is_problem(self) -> bool {
        self == Self::Unreadable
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
            Reason::LeftBehind => "is no longer carried",
        };
        write!(f, "{}: {reason}", self.path.display())?;
        self.detail.iter().try_for_each(|detail| write!(f, " ({detail})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_oz_manifest_reads() {
        let json = br#"{"version":1,
            "repos":[{"path":"/w","repo_name":"w","patch_file":null,"status":"clean","uploaded":null}],
            "files":[{"path":"/a","snapshot_file":"a","status":"uploaded","uploaded":true},
                     {"path":"/b","snapshot_file":"b","status":"failed","uploaded":false,"error":"403"}]}"#;
        let manifest = Manifest::parse(json).unwrap();
        assert_eq!(manifest.blob_names(), ["a"]);
        assert!(manifest.lost_an_upload());
        assert_eq!(manifest.problems(), ["/b: failed: 403"]);
    }

    #[test]
    fn a_newer_format_is_refused_as_such() {
        let error = Manifest::parse(br#"{"version":1,"format":2,"repos":"reshaped"}"#).unwrap_err();
        assert!(matches!(error, ManifestError::TooNew(2)));
    }

    #[test]
    fn a_blob_name_cannot_be_a_path() {
        let json =
            br#"{"version":1,"files":[{"path":"/a","snapshot_file":"../a","status":"uploaded"}]}"#;
        assert!(matches!(Manifest::parse(json), Err(ManifestError::InvalidName(_))));
    }
}
