//! Object ids and file modes, and what they mean to the rest of leftoff.

use std::fmt;
use std::io::{self, Read};

use gix::ObjectId;
use leftoff_core::{Digest, FileKind, Version};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A repository's hash function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HashKind {
    /// Git's default.
    #[default]
    Sha1,
    /// `--object-format=sha256`.
    Sha256,
}

impl HashKind {
    pub(crate) fn to_gix(self) -> gix::hash::Kind {
        match self {
            Self::Sha1 => gix::hash::Kind::Sha1,
            Self::Sha256 => gix::hash::Kind::Sha256,
        }
    }

    /// The name that git's options take.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sha1 => "sha1",
            Self::Sha256 => "sha256",
        }
    }

    /// The id that stands for "no object".
    pub fn null(self) -> Id {
        Id(self.to_gix().null())
    }

    /// The id of a blob in memory.
    pub fn blob_id(self, bytes: &[u8]) -> io::Result<Id> {
        gix::objs::compute_hash(self.to_gix(), gix::objs::Kind::Blob, bytes)
            .map(Id)
            .map_err(io::Error::other)
    }

    /// The id of a blob of `size` bytes, streamed.
    pub fn stream_blob_id(self, size: u64, content: impl Read) -> io::Result<Id> {
        self.hash(format!("blob {size}\0").as_bytes().chain(content.take(size)))
    }

    /// The plain hash of a stream, with no object header.
    pub fn hash(self, content: impl Read) -> io::Result<Id> {
        let mut hashing = gix::hash::io::Write::new(io::sink(), self.to_gix());
        io::copy(&mut io::BufReader::with_capacity(1 << 17, content), &mut hashing)?;
        hashing.hash.try_finalize().map(Id).map_err(io::Error::other)
    }
}

/// An object's id. It is always plain hex, so it is safe on a command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub(crate) ObjectId);

impl Id {
    /// Reads a full id.
    pub fn from_hex(hex: &[u8]) -> Option<Self> {
        ObjectId::from_hex(hex).ok().map(Self)
    }

    /// The id in a git digest.
    pub fn from_digest(digest: Digest) -> Option<Self> {
        match digest {
            Digest::GitSha1(bytes) => Some(Self(ObjectId::Sha1(bytes))),
            Digest::GitSha256(bytes) => Some(Self(ObjectId::Sha256(bytes))),
            Digest::Blake3(_) => None,
        }
    }

    /// This id as the name of a blob's content.
    pub fn digest(self) -> Digest {
        match self.0 {
            ObjectId::Sha256(bytes) => Digest::GitSha256(bytes),
            other => Digest::GitSha1(other.as_bytes().try_into().unwrap_or_default()),
        }
    }

    /// The hash function that made it.
    pub fn kind(self) -> HashKind {
        if matches!(self.0, ObjectId::Sha256(_)) { HashKind::Sha256 } else { HashKind::Sha1 }
    }

    /// The raw bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// Whether it names the blob with no content.
    pub fn is_empty_blob(self) -> bool {
        self.0.is_empty_blob()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0.to_string())
    }
}

/// Hex in text, and else the raw bytes.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() {
            out.collect_str(&self.0)
        } else {
            out.serialize_bytes(self.as_bytes())
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        if from.is_human_readable() {
            String::deserialize(from)?.try_into().map_err(de::Error::custom)
        } else {
            ObjectId::try_from(<&[u8]>::deserialize(from)?).map(Self).map_err(de::Error::custom)
        }
    }
}

impl TryFrom<String> for Id {
    type Error = String;

    fn try_from(hex: String) -> Result<Self, String> {
        Self::from_hex(hex.as_bytes()).ok_or_else(|| format!("{hex:?} is not an object id"))
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.to_string()
    }
}

/// What a path in a tree or the index is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// `100644`.
    File,
    /// `100755`.
    Executable,
    /// `120000`.
    Link,
    /// `160000`: another repository's commit.
    Gitlink,
}

impl Mode {
    pub(crate) fn from_bits(bits: u32) -> Self {
        match bits & 0o170_000 {
            0o120_000 => Self::Link,
            0o160_000 => Self::Gitlink,
            _ if bits & 0o100 != 0 => Self::Executable,
            _ => Self::File,
        }
    }

    /// The number that git writes in octal.
    pub fn bits(self) -> u32 {
        match self {
            Self::File => 0o100_644,
            Self::Executable => 0o100_755,
            Self::Link => 0o120_000,
            Self::Gitlink => 0o160_000,
        }
    }

    /// The mode that git would record for a file or link.
    pub fn of(kind: FileKind, permissions: u32) -> Self {
        if kind == FileKind::Link { Self::Link } else { Self::from_bits(permissions) }
    }
}

/// A path's mode and object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TreeEntry {
    /// What it is.
    pub mode: Mode,
    /// Its blob, or a gitlink's commit.
    pub id: Id,
}

impl TreeEntry {
    /// What a checkout with no conversion puts on disk. A gitlink puts no file there.
    pub fn version(self) -> Option<Version> {
        let kind = match self.mode {
            Mode::Gitlink => return None,
            Mode::Link => FileKind::Link,
            Mode::File | Mode::Executable => FileKind::File,
        };
        Some(Version { loose_mode: true, ..Version::new(kind, self.mode.bits(), self.id.digest()) })
    }
}
