//! Conversations on their way into a snapshot. No failure here stops the snapshot.

use std::path::PathBuf;

use leftoff_conversations::{KIND, Parcel, Secrets, Shelf, blob_names};
use leftoff_core::{Cancel, Deadline, Declaration, Manifest, Scratch};
use tracing::warn;

use super::Search;
use crate::capture::Occasion;
use crate::error::blocking;
use crate::pipeline::CancelOnDrop;
use crate::{Pipeline, Result};

/// Snapshots share content only with heads. So once talk that came with no change to any file is
/// larger than this, it makes a new head.
const MOST_BESIDE_A_HEAD: u64 = 32 << 10;

/// The conversations of one snapshot.
pub(crate) struct Outgoing {
    pipeline: Pipeline,
    /// `None` if nothing travels.
    folder: Option<PathBuf>,
    parcel: Parcel,
    _scratch: Scratch,
}

impl Pipeline {
    /// Copies what has been said. It holds no lock that an agent waits for.
    pub(crate) async fn outgoing(&self, occasion: Occasion, by: Deadline) -> Outgoing {
        let (task, scratch) = (self.task.clone(), self.workspace.state().scratch());
        let search = if occasion == Occasion::Asked { Search::Throughout } else { Search::Top };
        let room = scratch.clone();
        let catch_up = move |shelf: &mut Shelf, secrets: Secrets<'_>| {
            shelf.search(matches!(occasion, Occasion::Asked | Occasion::Last));
            Ok(shelf.catch_up(&task, secrets).then(|| room.folder()).transpose()?)
        };
        let folder = match self.options.conversations {
            true => self.try_shelf(search, by, catch_up).await.flatten(),
            false => None,
        };
        Outgoing { pipeline: self.clone(), folder, parcel: Parcel::default(), _scratch: scratch }
    }

    /// Each conversation that would travel, in words, with its size.
    pub(crate) async fn preview_talk(&self) -> Vec<(String, u64)> {
        let (task, is_on) = (self.task.clone(), self.options.conversations);
        let list = move |shelf: &mut Shelf, secrets: Secrets<'_>| {
            shelf.search(true);
            Ok(shelf.preview(&task, secrets))
        };
        let by = Deadline::after(self.options.upload_timeout);
        let sessions =
            if is_on { self.try_shelf(Search::Throughout, by, list).await } else { None };
        let told = |(harness, id, size)| (format!("the {harness} conversation {id}"), size);
        sessions.into_iter().flatten().map(told).collect()
    }

    /// Whether anything has been said that no snapshot has.
    pub(crate) async fn has_unsent_talk(&self) -> bool {
        let (task, by) = (self.task.clone(), Deadline::after(self.options.upload_timeout));
        let ask = move |shelf: &mut Shelf, secrets: Secrets<'_>| {
            shelf.search(true);
            Ok(shelf.has_unsent(&task, secrets))
        };
        self.options.conversations
            && self.try_shelf(Search::Throughout, by, ask).await == Some(true)
    }

    /// The work matters more than the talk, so this takes at most a quarter of the time.
    async fn try_shelf<T: Send + 'static>(
        &self,
        search: Search,
        by: Deadline,
        work: impl FnOnce(&mut Shelf, Secrets<'_>) -> Result<T> + Send + 'static,
    ) -> Option<T> {
        let (workspace, cancel) =
            (self.workspace.clone(), CancelOnDrop(Cancel::after(by.remaining() / 4)));
        let flag = cancel.0.clone();
        let done = blocking(move || workspace.with_shelf((search, flag), work)).await;
        if done.is_ok() && cancel.0.check().is_err() {
            warn!("time ran out, so the rest of the conversation goes with the next snapshot");
        }
        done.inspect_err(|error| warn!("no conversation goes with this snapshot: {error}")).ok()
    }
}

impl Outgoing {
    /// What makes the source capture them, once they are [packed](Self::pack).
    pub(crate) fn declaration(&self) -> Option<Declaration> {
        self.folder.as_ref().map(|folder| Declaration::new(KIND, folder))
    }

    /// This comes after the run's own scan, which may have found more secrets.
    pub(crate) async fn pack(&mut self, by: Deadline) {
        let (Some(folder), task) = (self.folder.clone(), self.pipeline.task.clone()) else {
            return;
        };
        let pack =
            move |shelf: &mut Shelf, secrets: Secrets<'_>| Ok(shelf.pack(&task, &folder, secrets)?);
        self.parcel = self.pipeline.try_shelf(Search::Top, by, pack).await.unwrap_or_default();
    }

    pub(crate) fn has_news(&self) -> bool {
        self.parcel.has_news
    }

    /// Whether there is too much news to store beside this head.
    pub(crate) fn outgrows(&self, head: &Manifest) -> bool {
        let is_new = |blob: &&_| !head.blobs.values().any(|stored| stored == *blob);
        let new = || self.parcel.blobs.iter().filter(is_new).map(|blob| blob.size).sum::<u64>();
        self.has_news() && new() > MOST_BESIDE_A_HEAD
    }

    pub(crate) async fn note_stored(self, manifest: &Manifest, by: Deadline) {
        let Self { pipeline, folder: Some(_), parcel, .. } = self else { return };
        let is_whole = blob_names(manifest).iter().all(|name| manifest.blobs.contains_key(name));
        let (Some(id), task) = (manifest.id.clone().filter(|_| is_whole), pipeline.task.clone())
        else {
            return;
        };
        let note = move |shelf: &mut Shelf, _: Secrets<'_>| {
            shelf.note_sent(&task, &parcel, &id);
            Ok(())
        };
        pipeline.try_shelf(Search::Top, by, note).await;
    }
}

/// A conversation that was not stored is a warning, and does not make the work count for less.
pub(crate) fn forgive_losses(manifest: &mut Manifest) {
    if manifest.lost.is_empty() {
        return;
    }
    let names = blob_names(manifest);
    let lost: Vec<_> = manifest.lost.extract_if(.., |name, _| names.contains(name)).collect();
    lost.first().inspect(|(_, cause)| warn!("part of a conversation was not stored: {cause}"));
    manifest.complete = manifest.problems().is_empty();
}
