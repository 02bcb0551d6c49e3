use std::any::Any;
use std::sync::Arc;

use jiff::Timestamp;

use crate::{Deadline, ErrorKind, Manifest, SinkError, SnapshotId, SnapshotSink, Task};

/// A snapshot that a store holds.
#[derive(Clone, Debug)]
pub struct Stored {
    /// What it holds; but see [`is_abridged`](Self::is_abridged).
    pub manifest: Manifest,
    /// By the store's clock, where it has one.
    pub stored_at: Option<Timestamp>,
    /// The bytes in the blobs that an abridged manifest does not list.
    unlisted: Option<u64>,
    locator: Arc<dyn Any + Send + Sync>,
    origin: Option<Origin>,
}

#[derive(Clone)]
struct Origin(Arc<dyn SnapshotSink>);

impl std::fmt::Debug for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.capabilities().location)
    }
}

impl Stored {
    /// `locator` is whatever the sink needs to find the blobs again in [`SnapshotSink::fetch`].
    pub fn new(
        manifest: Manifest,
        stored_at: Option<Timestamp>,
        locator: impl Any + Send + Sync,
    ) -> Self {
        Self { manifest, stored_at, unlisted: None, locator: Arc::new(locator), origin: None }
    }

    /// For a sink that stands for several: notes which of them can read this snapshot.
    #[must_use]
    pub fn found_in(self, sink: Arc<dyn SnapshotSink>) -> Self {
        Self { origin: Some(Origin(sink)), ..self }
    }

    /// The sink that it was [found in](Self::found_in).
    pub fn origin(&self) -> Option<&Arc<dyn SnapshotSink>> {
        self.origin.as_ref().map(|origin| &origin.0)
    }

    /// Says that the manifest is [`Manifest::abridged`], and lacks blobs of so many bytes.
    #[must_use]
    pub fn abridged_by(self, bytes: u64) -> Self {
        Self { unlisted: Some(bytes), ..self }
    }

    /// Whether the manifest is [`Manifest::abridged`]. If so, restore only from [`whole`](Self::whole).
    pub fn is_abridged(&self) -> bool {
        self.unlisted.is_some()
    }

    /// The same snapshot with all of its manifest, from the sink and task that gave it.
    pub async fn whole(
        self,
        sink: &dyn SnapshotSink,
        task: &Task,
        deadline: Deadline,
    ) -> Result<Self, SinkError> {
        let Some(id) = self.manifest.id.as_ref().filter(|_| self.is_abridged()) else {
            return Ok(self);
        };
        let gone = || SinkError::new(ErrorKind::NotFound, format!("the snapshot {id} is gone"));
        sink.get(task, id, deadline).await?.ok_or_else(gone)
    }

    /// The bytes in all of its blobs.
    pub fn size(&self) -> u64 {
        self.manifest.size().saturating_add(self.unlisted.unwrap_or(0))
    }

    /// What the sink gave to [`Stored::new`].
    pub fn locator<T: Any>(&self) -> Result<&T, SinkError> {
        self.locator
            .downcast_ref()
            .ok_or_else(|| SinkError::unsupported("read another store's snapshot"))
    }

    /// Sorts snapshots into the order in which they were stored.
    pub fn order(&self) -> impl Ord + '_ {
        (self.manifest.ordinal, self.stored_at, &self.manifest.id)
    }
}

/// A task's snapshots, in any order.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Catalog {
    /// Those that were picked and read.
    pub read: Vec<Stored>,
    /// Those that were not picked.
    pub passed_over: Vec<SnapshotId>,
    /// Those that were picked and could not be read.
    pub unreadable: Vec<(SnapshotId, SinkError)>,
}

impl Catalog {
    /// The snapshots that were read, unless one could not be.
    pub fn all(self) -> Result<Vec<Stored>, SinkError> {
        self.unreadable.into_iter().next().map_or(Ok(self.read), |(_, error)| Err(error))
    }
}
