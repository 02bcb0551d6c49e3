use jiff::Timestamp;
use leftoff_core::{Deadline, SinkError, Task, async_trait};
use serde::{Deserialize, Serialize};

use crate::{SignedUrl, Target};

/// Hands out URLs for one store's objects. Each call applies the retry policy, and ends by its
/// deadline. Answers are matched to questions by position.
#[async_trait]
pub trait Issuer: Send + Sync {
    /// The committed snapshots: all, or at least those that are heads and were not replaced.
    async fn list(&self, task: &Task, all: bool, by: Deadline) -> Result<Listing, SinkError>;

    /// Where to send each object, or `None` if the store has it at that size and will keep it for
    /// this upload.
    async fn uploads(
        &self,
        task: &Task,
        upload: &str,
        objects: &[Wanted],
        by: Deadline,
    ) -> Result<Vec<Option<Target>>, SinkError>;

    /// Where to read each object.
    async fn downloads(
        &self,
        task: &Task,
        names: &[String],
        by: Deadline,
    ) -> Result<Vec<SignedUrl>, SinkError>;

    /// Makes a snapshot exist, if all its objects do. It may be repeated.
    async fn commit(&self, task: &Task, commit: &Commit, by: Deadline) -> Result<(), SinkError>;
}

/// An object to be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wanted {
    /// Letters, digits and `._-`.
    pub name: String,
    /// In bytes.
    pub size: usize,
    /// Its content's type.
    pub mime_type: String,
}

/// A snapshot whose objects have been sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commit {
    /// As given to [`Issuer::uploads`].
    pub upload: String,
    /// The object that holds the manifest.
    pub document: String,
    /// The other objects that it needs.
    pub objects: Vec<String>,
    /// Whether a restore may want it.
    pub head: bool,
    /// The documents that stop being heads.
    pub replaces: Vec<String>,
}

/// What a store holds of a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listing {
    /// The objects that hold manifests.
    pub documents: Vec<Listed>,
    /// What the issuer will take.
    #[serde(default)]
    pub limits: Limits,
}

/// An object that can be read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listed {
    /// The name that it was stored under.
    pub name: String,
    /// Where to read it.
    pub url: SignedUrl,
    /// By the issuer's clock.
    pub stored_at: Option<Timestamp>,
}

/// An issuer's limits. One that is absent does not apply.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    /// The most objects in one request.
    pub batch: Option<usize>,
    /// The largest object, at least 2 MiB.
    pub object_bytes: Option<usize>,
    /// The most content in one snapshot, before compression. Blobs past it are skipped.
    pub snapshot_bytes: Option<u64>,
}
