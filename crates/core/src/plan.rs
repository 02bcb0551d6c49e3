//! What a source wants a restore to do. Making a plan changes nothing.

use std::fmt;
use std::io::{self, Write};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Batch, Blob, Hash, SourceError};

/// What a path is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    /// A regular file.
    #[default]
    File,
    /// A symbolic link, whose content is its target.
    Link,
    /// A folder that is empty or has an unusual mode. Others exist through their files.
    Folder,
}

impl FileKind {
    /// Whether this is a regular file.
    pub fn is_file(&self) -> bool {
        *self == Self::File
    }
}

/// Names some content. Git's ids serve wherever git has one, so that a tree need not be hashed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Digest {
    /// The hash of the bytes.
    Blake3(Hash),
    /// Their id as a blob in a SHA-1 repository.
    GitSha1([u8; 20]),
    /// Their id as a blob in a SHA-256 repository.
    GitSha256([u8; 32]),
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, bytes): (_, &[u8]) = match self {
            Self::Blake3(hash) => ("blake3", &hash.0),
            Self::GitSha1(id) => ("git", id),
            Self::GitSha256(id) => ("git", id),
        };
        write!(f, "{name}:{}", faster_hex::hex_string(bytes))
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        fn bytes<const N: usize>(hex: &str) -> Option<[u8; N]> {
            let mut bytes = [0; N];
            (hex.len() == 2 * N && faster_hex::hex_decode(hex.as_bytes(), &mut bytes).is_ok())
                .then_some(bytes)
        }
        match text.split_once(':') {
            Some(("blake3", hex)) => bytes(hex).map(Hash).map(Self::Blake3),
            Some(("git", hex)) => {
                bytes(hex).map(Self::GitSha1).or_else(|| bytes(hex).map(Self::GitSha256))
            }
            _ => None,
        }
        .ok_or_else(|| format!("{text:?} is not a digest"))
    }
}

impl TryFrom<String> for Digest {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

/// One state of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    /// What the path is.
    #[serde(default, skip_serializing_if = "FileKind::is_file")]
    pub kind: FileKind,
    /// The nine permission bits. Set-id bits never travel.
    pub mode: u32,
    /// Only the executable bit of `mode` is known, as in a commit; the umask decides the rest.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub loose_mode: bool,
    /// Its content. A folder's is that of no bytes.
    pub digest: Digest,
}

impl Version {
    /// A version with exactly these permission bits. A link has none of its own.
    pub fn new(kind: FileKind, mode: u32, digest: Digest) -> Self {
        let mode = if kind == FileKind::Link { 0o777 } else { mode & 0o777 };
        Self { kind, mode, loose_mode: false, digest }
    }

    /// A folder with these permission bits.
    pub fn folder(mode: u32) -> Self {
        Self::new(FileKind::Folder, mode, Digest::Blake3(Hash::of(&[])))
    }

    /// Whether its owner may run it, which is the one bit that git keeps.
    pub fn is_executable(&self) -> bool {
        self.mode & 0o100 != 0
    }

    /// Whether both are known to be the same. Digests of two kinds never are.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let loosely = self.loose_mode || other.loose_mode;
        let same_mode = if loosely {
            self.is_executable() == other.is_executable()
        } else {
            self.mode == other.mode
        };
        self.kind == other.kind && self.digest == other.digest && same_mode
    }
}

/// Produces a file's bytes, or a link's target, when they are needed.
pub trait Content: Send + Sync {
    /// Writes them all. It fails if they are not the ones promised.
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()>;
}

impl Content for Blob {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        match self.as_bytes() {
            Some(bytes) => out.write_all(bytes),
            None => {
                io::copy(&mut io::BufReader::with_capacity(1 << 18, self.open()?), out).map(drop)
            }
        }
    }
}

/// No content, as for a folder.
impl Content for () {
    fn write_to(&self, _: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }
}

/// Asks for one path to be as the snapshot has it. `None` always means "nothing is there".
///
/// The driver compares what is on disk with these versions. If it is `committed`, `base` or one of
/// `earlier`, it is replaced. If not, it is a local edit: that stays if `wanted` is still `base`,
/// and is a conflict otherwise.
#[derive(Clone)]
pub struct Operation {
    /// Absolute, from [`Snapshot::place`](crate::Snapshot::place).
    pub path: PathBuf,
    /// What should be there.
    pub wanted: Option<(Version, Arc<dyn Content>)>,
    /// What is there if nobody has edited it. The source can always get this back.
    pub committed: Option<Version>,
    /// What was there when this workspace and the snapshot last agreed.
    pub base: Option<Version>,
    /// Other states that the snapshot descends from.
    pub earlier: Vec<Option<Version>>,
    /// Whether `wanted` is uncommitted work, which a forced restore puts over any local edit.
    pub is_work: bool,
}

impl Operation {
    /// Asks for `wanted` at a path with no known past.
    pub fn new(path: PathBuf, wanted: Option<(Version, Arc<dyn Content>)>) -> Self {
        Self {
            path,
            is_work: wanted.is_some(),
            wanted,
            committed: None,
            base: None,
            earlier: Vec::new(),
        }
    }

    /// Asks for a folder to exist, whatever its mode.
    pub fn folder(path: PathBuf) -> Self {
        Self::new(
            path,
            Some((Version { loose_mode: true, ..Version::folder(0o755) }, Arc::new(()))),
        )
    }
}

/// Work besides files, such as moving a branch. Killed at any point, it must be able to be planned
/// and done again.
pub trait Step: Send {
    /// One line for each thing that it would do; none if there is nothing to do.
    fn describe(&self) -> Vec<String>;

    /// What it takes out of the work tree, such as a `.git`. Such a step runs before the others,
    /// and before a file that needs that place is written.
    fn vacates(&self) -> Option<PathBuf> {
        None
    }

    /// Names what it would change, as the paths by which a [`Proof`](crate::Proof) is asked of them.
    fn touches(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Drops all of its work that is not within one of these paths, and says whether any is left.
    fn keep_within(&mut self, _paths: &[PathBuf]) -> bool {
        false
    }

    /// Runs once the files are in place.
    fn apply(&mut self) -> Result<(), SourceError>;

    /// Once all steps are applied: what this part of [`Fingerprint::setup`](crate::Fingerprint::setup)
    /// would be now, or `None` if this machine holds work of its own that the snapshot lacks.
    fn setup(&self) -> Option<Vec<Hash>>;
}

/// Local work that a restore would overwrite.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Conflict {
    /// Where.
    #[serde(with = "crate::text")]
    #[cfg_attr(feature = "schema", schemars(with = "String"))]
    pub path: PathBuf,
    /// What is there.
    pub reason: String,
}

/// One source's part of a restore.
#[derive(Default)]
pub struct Plan {
    /// Files to write or delete. Of two for one path, the first that wants content holds.
    pub operations: Vec<Operation>,
    /// More files to write, if the context [`takes_batches`](crate::RestoreContext::takes_batches).
    pub batches: Vec<Batch>,
    /// Other work, in order.
    pub steps: Vec<Box<dyn Step>>,
    /// Local work that the steps would overwrite. They run all the same if the user forces it.
    pub conflicts: Vec<Conflict>,
    /// Folders that no operation may enter, besides any named `.git`.
    pub off_limits: Vec<PathBuf>,
    /// What cannot be restored, and why. The restore is then done only in part.
    pub missing: Vec<(PathBuf, String)>,
    /// What is left out because it lies outside the workspace, and that was not allowed.
    pub outside: Vec<PathBuf>,
    /// What else the snapshot has and this workspace will not, such as a branch that is left alone.
    pub left_out: Vec<PathBuf>,
    /// Ignore rules that the snapshot's workspace had besides its `.gitignore` files, each with the
    /// folder for which they held.
    pub ignore_rules: Vec<(PathBuf, Vec<u8>)>,
    /// What the user should know.
    pub notes: Vec<String>,
    /// What to declare here, so that it survives the next handoff.
    pub declare: Vec<crate::Declaration>,
}

impl Plan {
    /// Adds another plan after this one.
    pub fn append(&mut self, mut other: Self) {
        // This may be most of a restore's memory, so it is not copied if it is all there is.
        if self.operations.is_empty() {
            std::mem::swap(&mut self.operations, &mut other.operations);
        }
        self.operations.extend(other.operations);
        self.batches.extend(other.batches);
        self.steps.extend(other.steps);
        self.conflicts.extend(other.conflicts);
        self.off_limits.extend(other.off_limits);
        self.missing.extend(other.missing);
        self.outside.extend(other.outside);
        self.left_out.extend(other.left_out);
        self.ignore_rules.extend(other.ignore_rules);
        self.notes.extend(other.notes);
        self.declare.extend(other.declare);
    }
}
