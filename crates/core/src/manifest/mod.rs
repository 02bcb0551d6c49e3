//! `snapshot_state.json`: a superset of Oz's manifest. Every field of ours has a default, so a
//! plain Oz manifest reads too.

mod entries;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use entries::{FileEntry, Omission, Outcome, Reason, RepoEntry, Status};

use crate::{Declaration, Gap, Hash, Lineage, SnapshotId, Task, is_blob_name, text};

/// The manifest's name among a snapshot's files.
pub const MANIFEST_NAME: &str = "snapshot_state.json";

/// The newest format that this release reads, and the one it writes.
pub const FORMAT: u32 = 2;

const OZ_VERSION: u32 = 1;

/// What a snapshot holds, and what it does not.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[cfg_attr(feature = "schema", schemars(title = "leftoff snapshot manifest"))]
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
    /// Where its workspace did not take in what `ancestors` had.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// One more than the highest among the heads that the store held: the order of storing.
    pub ordinal: u64,
    /// The same content as its parent, stored only to carry a run's record.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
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
    /// Where it comes from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// A hash of the work, equal on any machine that holds the same.
    pub fingerprint: Option<WorkHash>,
    /// False when something that should have travelled did not.
    pub complete: bool,
    /// The capture failed for work that an earlier snapshot has.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub degraded: bool,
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

/// What a list of tasks shows of a snapshot, and finds a project's tasks by.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Origin {
    /// Where the workspace's project is published, with no scheme, user or password.
    pub addresses: Vec<String>,
    /// The capturing machine's name.
    pub machine: Option<String>,
    /// The title of the task's last run.
    pub title: Option<String>,
}

impl Origin {
    /// That of the one stored last.
    pub fn newest(snapshots: &[crate::Stored]) -> Self {
        let newest = snapshots.iter().max_by(|a, b| a.order().cmp(&b.order()));
        newest.and_then(|it| it.manifest.origin.clone()).unwrap_or_default()
    }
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
            gaps: Vec::new(),
            ordinal: 0,
            unchanged: false,
            created_at: None,
            workspace: None,
            home: None,
            origin: None,
            fingerprint: None,
            complete: true,
            degraded: false,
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
        manifest.check_names()?;
        Ok(manifest)
    }

    /// Fails if a blob's name would leave the snapshot's folder. [`parse`](Self::parse) does this.
    pub fn check_names(&self) -> Result<(), ManifestError> {
        let illegal =
            self.stored_names().find(|&name| !is_blob_name(name) || name == MANIFEST_NAME);
        illegal.map_or(Ok(()), |name| Err(ManifestError::InvalidName(name.clone())))
    }

    /// A copy without the sound entries of `files`, and without any file's blob. It still tells
    /// the snapshot's place in history, its runs and its problems.
    #[must_use]
    pub fn abridged(&self) -> Self {
        let of_files: HashSet<_> = self.files.iter().flat_map(|file| &file.snapshot_file).collect();
        let is_unsound =
            |file: &&FileEntry| !matches!(file.outcome.status, Status::Clean | Status::Uploaded);
        let blobs = self.blobs.iter().filter(|(name, _)| !of_files.contains(name));
        Self {
            files: self.files.iter().filter(is_unsound).cloned().collect(),
            blobs: blobs.map(|(name, info)| (name.clone(), *info)).collect(),
            id: self.id.clone(),
            task: self.task.clone(),
            parent: self.parent.clone(),
            ancestors: self.ancestors.clone(),
            settles: self.settles.clone(),
            gaps: self.gaps.clone(),
            workspace: self.workspace.clone(),
            home: self.home.clone(),
            origin: self.origin.clone(),
            repos: self.repos.clone(),
            omissions: self.omissions.clone(),
            lost: self.lost.clone(),
            outline: self.outline.clone(),
            sources: self.sources.clone(),
            runs: self.runs.clone(),
            ..*self
        }
    }

    /// The JSON Schema of what [`parse`](Self::parse) reads.
    #[cfg(feature = "schema")]
    pub fn schema() -> Value {
        let mut schema = schemars::schema_for!(Self).to_value();
        schema["required"] = ["version"].into();
        schema
    }

    /// The manifest as it is stored.
    pub fn to_json(&self) -> Vec<u8> {
        // Every key is a string, so this cannot fail.
        serde_json::to_vec(self).unwrap_or_default()
    }

    /// The names of all stored blobs, sorted. A plain Oz manifest has them only in its entries.
    pub fn blob_names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.stored_names().collect();
        names.sort();
        names.dedup();
        names.into_iter().cloned().collect()
    }

    fn stored_names(&self) -> impl Iterator<Item = &String> {
        let entries = self.entries().filter(|(_, _, outcome)| outcome.status == Status::Uploaded);
        entries.filter_map(|(_, name, _)| name).chain(self.blobs.keys())
    }

    /// Each repository's and file's path, blob name and outcome.
    pub fn entries(&self) -> impl Iterator<Item = (&PathBuf, Option<&String>, &Outcome)> {
        let repos =
            self.repos.iter().map(|repo| (&repo.path, repo.patch_file.as_ref(), &repo.outcome));
        repos.chain(
            self.files.iter().map(|file| (&file.path, file.snapshot_file.as_ref(), &file.outcome)),
        )
    }

    /// The kinds of the sources that it takes to restore all of it.
    pub fn kinds(&self) -> BTreeSet<&str> {
        let named = self.sources.keys().chain(self.files.iter().flat_map(|file| &file.source));
        let mut kinds: BTreeSet<_> = named.map(String::as_str).collect();
        kinds.extend((!self.repos.is_empty()).then_some(Declaration::REPO));
        kinds.extend((!self.files.is_empty()).then_some(Declaration::FILE));
        kinds
    }

    /// The bytes in all stored blobs.
    pub fn size(&self) -> u64 {
        self.blobs.values().fold(0, |total, info| info.size.saturating_add(total))
    }

    /// The snapshot and its ancestors.
    pub fn lineage(&self) -> Lineage {
        let mut lineage = self.ancestors.clone();
        self.id.iter().for_each(|id| lineage.add(id));
        lineage
    }

    /// Whether an earlier snapshot is the better one to restore and to keep.
    pub fn is_degraded(&self) -> bool {
        // Format 1 did not say.
        let is_unread = |repo: &RepoEntry| repo.outcome.status == Status::GatherFailed;
        self.degraded
            || self.lost_an_upload()
            || self.format == 1 && self.repos.iter().any(is_unread)
    }

    /// Whether something was captured but not stored.
    pub fn lost_an_upload(&self) -> bool {
        !self.lost.is_empty()
            || self.entries().any(|(_, _, outcome)| outcome.status == Status::Failed)
    }

    /// Whether `id` is no longer a head once this snapshot is stored.
    pub fn supersedes(&self, id: &SnapshotId) -> bool {
        !self.unchanged && (self.ancestors.contains(id) || self.settles.contains(id))
    }

    /// Whether no restore will want `id` once this snapshot is stored.
    pub fn replaces(&self, id: &SnapshotId) -> bool {
        self.id.as_ref() != Some(id) && self.supersedes(id) && !self.is_degraded()
    }

    /// The paths that it lacks although the source did not delete them, each with whether it
    /// should have travelled.
    pub fn lacking(&self) -> impl Iterator<Item = (&PathBuf, bool)> {
        let is_work = |it: &&Omission| !matches!(it.reason, Reason::Special | Reason::Reserved);
        let omitted = self.omissions.iter().filter(is_work);
        let failed =
            self.entries().filter(|(_, _, outcome)| outcome.is_problem() || outcome.withheld);
        (omitted.map(|omission| (&omission.path, omission.reason.is_problem())))
            .chain(failed.map(|(path, _, outcome)| (path, outcome.is_problem())))
    }

    /// One line for each thing that should have travelled and did not.
    pub fn problems(&self) -> Vec<String> {
        let failed = self.entries().filter(|(_, _, outcome)| outcome.is_problem());
        let failed: Vec<_> = failed.collect();
        let named: HashSet<_> = failed.iter().filter_map(|(_, name, _)| *name).collect();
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
        let error = Manifest::parse(br#"{"version":1,"format":3,"repos":"reshaped"}"#).unwrap_err();
        assert!(matches!(error, ManifestError::TooNew(3)));
    }

    #[test]
    fn a_blob_name_cannot_be_a_path() {
        let json =
            br#"{"version":1,"files":[{"path":"/a","snapshot_file":"../a","status":"uploaded"}]}"#;
        assert!(matches!(Manifest::parse(json), Err(ManifestError::InvalidName(_))));
    }
}
