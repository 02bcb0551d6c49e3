//! One task's objects in the remote, as they were last listed.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use leftoff_content::{
    Chunk, ChunkStore, Envelope, LARGEST_CHUNK, LendingStore, document_name, parse_document,
};
use leftoff_core::{
    Catalog, Cipher, Deadline, ErrorKind, SinkError, SnapshotId, Stored, Task, Transfer,
    async_trait, retry,
};

use crate::listing::{HEADS, Listing, ROOT, SNAPSHOTS, TURN, chunk_ref, prefix};
use crate::remote::{Push, Remote, Repository};

/// Chunks wait in memory until there is so much to push. No host's limit is near it.
const PUSH_BYTES: usize = 24 << 20;
/// The most objects in one fetch, and the most refs that one push deletes.
pub(crate) const AT_ONCE: usize = 256;

pub(crate) struct Shelf {
    remote: Arc<Remote>,
    prefix: String,
    cipher: Option<Arc<dyn Cipher>>,
    listing: Mutex<Listing>,
    /// Where fetched commits are, and which.
    fetched: tokio::sync::Mutex<(Option<Arc<Repository>>, HashSet<String>)>,
    /// The chunks that wait for a push, by the names of their refs.
    pub(crate) waiting: tokio::sync::Mutex<BTreeMap<String, Bytes>>,
}

/// A change to a task's refs, by their names after its prefix.
#[derive(Default)]
pub(crate) struct Change {
    pub(crate) objects: Vec<(Vec<String>, Bytes)>,
    pub(crate) deletions: Vec<String>,
    /// The snapshot that it adds.
    pub(crate) snapshot: Option<SnapshotId>,
}

impl Shelf {
    pub(crate) async fn list(
        remote: Arc<Remote>,
        task: &Task,
        cipher: Option<Arc<dyn Cipher>>,
        by: Deadline,
    ) -> Result<Arc<Self>, SinkError> {
        let prefix = prefix(task);
        let listing = remote.list(&prefix, by).await?.into();
        let (fetched, waiting) = Default::default();
        Ok(Arc::new(Self { remote, prefix, cipher, listing, fetched, waiting }))
    }

    pub(crate) fn listing(&self) -> MutexGuard<'_, Listing> {
        self.listing.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn list_again(&self, by: Deadline) -> Result<(), SinkError> {
        let listing = self.remote.list(&self.prefix, by).await?;
        *self.listing() = listing;
        Ok(())
    }

    /// Fetches those of the commits that the remote still has, and gives where they are.
    async fn fetch(&self, commits: &[String], by: Deadline) -> Result<Arc<Repository>, SinkError> {
        let (repository, fetched) = &mut *self.fetched.lock().await;
        let repository = match repository {
            Some(repository) => repository,
            None => repository.insert(self.remote.new_repository(by).await?),
        };
        for batch in commits.chunks(AT_ONCE) {
            let mut wanted: Vec<_> =
                batch.iter().filter(|it| !fetched.contains(*it)).cloned().collect();
            while !wanted.is_empty()
                && let Err(error) = self.remote.fetch(repository, &wanted, by).await
            {
                self.list_again(by).await?;
                let (count, listed) = (wanted.len(), self.commits());
                wanted.retain(|commit| listed.contains(commit));
                if wanted.len() == count {
                    return Err(error);
                }
            }
            fetched.extend(wanted);
        }
        Ok(repository.clone())
    }

    fn commits(&self) -> HashSet<String> {
        self.listing().0.values().cloned().collect()
    }

    /// What each commit holds, unless it has gone since it was listed.
    pub(crate) async fn read(
        &self,
        commits: &[String],
        limit: usize,
        by: Deadline,
    ) -> Result<Vec<Option<Bytes>>, SinkError> {
        let objects = self.remote.read(self.fetch(commits, by).await?, commits, limit, by).await?;
        let (_, fetched) = &*self.fetched.lock().await;
        Ok(commits
            .iter()
            .zip(objects)
            .map(|(it, bytes)| fetched.contains(it).then_some(bytes))
            .collect())
    }

    /// Reads these documents, each of which is given with its commit.
    pub(crate) async fn documents(
        self: &Arc<Self>,
        documents: BTreeMap<SnapshotId, String>,
        by: Deadline,
    ) -> Result<Catalog, SinkError> {
        let (ids, commits): (Vec<_>, Vec<_>) = documents.into_iter().unzip();
        let mut catalog = Catalog::default();
        for (ids, commits) in ids.chunks(AT_ONCE).zip(commits.chunks(AT_ONCE)) {
            for (id, object) in ids.iter().zip(self.read(commits, Envelope::LARGEST, by).await?) {
                let Some(object) = object else { continue };
                match parse_document(&document_name(id), object, self.clone(), None).await {
                    Ok(stored) => catalog.read.push(stored),
                    Err(error) => catalog.unreadable.push((id.clone(), error)),
                }
            }
        }
        Ok(catalog)
    }

    pub(crate) async fn heads(self: &Arc<Self>, by: Deadline) -> Result<Vec<Stored>, SinkError> {
        loop {
            let listing = self.listing().clone();
            let heads = Some(listing.documents(HEADS)).filter(|heads| !heads.is_empty());
            // A listing that is made during a push may show neither the old head nor the new.
            let heads = heads.unwrap_or_else(|| listing.documents(SNAPSHOTS));
            let (count, read) = (heads.len(), self.documents(heads, by).await?.all()?);
            // If one has gone, the refs have been listed again.
            if read.len() == count {
                return Ok(read);
            }
        }
    }

    /// Makes a change, unless the task has changed since it was `seen`. Then this gives false, and
    /// the listing is a newer one.
    pub(crate) async fn change(
        &self,
        seen: &Listing,
        mut change: Change,
        by: Deadline,
    ) -> Result<bool, SinkError> {
        let mut rest = seen.0.keys().filter(|name| *name != TURN);
        let empties = change.objects.is_empty() && rest.all(|name| change.deletions.contains(name));
        if empties && seen.turn().is_some() {
            change.deletions.push(TURN.into());
        } else {
            let snapshot = change.snapshot.take().map(String::from).unwrap_or_default();
            let turn = format!("{} {snapshot}", SnapshotId::first().line());
            change.objects.push((vec![TURN.into()], turn.into()));
        }
        let whole =
            |names: &[String]| names.iter().map(|it| format!("{}{it}", self.prefix)).collect();
        let push = Push {
            objects: change.objects.iter().map(|(names, it)| (whole(names), it.clone())).collect(),
            deletions: whole(&change.deletions),
            lease: (format!("{}{TURN}", self.prefix), seen.turn().cloned()),
        };
        let attempt = || async {
            let error = match self.remote.push(push.clone(), by).await {
                Ok(commits) => return Ok(Some(commits)),
                Err(error) => error,
            };
            // So that those who have collided do not do so again.
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..200))).await;
            let is_overtaken =
                self.list_again(by).await.is_ok() && self.listing().turn() != seen.turn();
            if is_overtaken { Ok(None) } else { Err(error) }
        };
        let Some(commits) = retry(by, attempt).await? else { return Ok(false) };

        let mut listing = seen.clone();
        change.deletions.iter().for_each(|name| _ = listing.0.remove(name));
        for ((names, _), commit) in change.objects.into_iter().zip(commits) {
            listing.0.extend(names.into_iter().map(|name| (name, commit.clone())));
        }
        *self.listing() = listing;
        Ok(true)
    }

    /// Fails if the remote takes refs, but does not show them.
    pub(crate) async fn check_visible(&self, by: Deadline) -> Result<(), SinkError> {
        self.list_again(by).await?;
        let hidden = || SinkError::permanent(format!("the remote hides the refs under {ROOT}"));
        self.listing().turn().map(drop).ok_or_else(hidden)
    }

    /// The commits of those chunks that the remote has.
    async fn commits_of(&self, chunks: &[Chunk], by: Deadline) -> Result<Vec<String>, SinkError> {
        let listed = || {
            let listing = self.listing();
            Vec::from_iter(chunks.iter().filter_map(|it| listing.0.get(&chunk_ref(it)).cloned()))
        };
        // A listing that is made during a push may show a document before its chunks.
        if listed().len() < chunks.len() {
            self.list_again(by).await?;
        }
        Ok(listed())
    }
}

#[async_trait]
impl ChunkStore for Shelf {
    /// The chunk may only wait for a push. The commit of its snapshot makes sure of it.
    async fn put(&self, chunk: &Chunk, object: Bytes, by: Deadline) -> Result<(), SinkError> {
        let mut waiting = self.waiting.lock().await;
        while waiting.values().map(Bytes::len).sum::<usize>() >= PUSH_BYTES {
            let objects =
                waiting.iter().map(|(name, it)| (vec![name.clone()], it.clone())).collect();
            let seen = self.listing().clone();
            if self.change(&seen, Change { objects, ..Change::default() }, by).await? {
                waiting.clear();
            }
        }
        waiting.insert(chunk_ref(chunk), object);
        Ok(())
    }

    async fn prepare(&self, chunks: Vec<Chunk>, transfer: &Transfer) -> Result<(), SinkError> {
        if !chunks.is_empty() {
            let commits = self.commits_of(&chunks, transfer.deadline).await?;
            self.fetch(&commits, transfer.deadline).await?;
        }
        Ok(())
    }

    async fn get(&self, chunk: &Chunk, by: Deadline) -> Result<Bytes, SinkError> {
        let missing = || SinkError::new(ErrorKind::NotFound, "no such chunk");
        let commit = self.listing().0.get(&chunk_ref(chunk)).cloned().ok_or_else(missing)?;
        let object = self.read(&[commit], LARGEST_CHUNK, by).await?.pop().flatten();
        let mut object = Vec::from(object.ok_or_else(missing)?);
        // Writers go by the size in its name, so one of another size must be found damaged.
        object.resize(chunk.encoded_size, 0);
        Ok(object.into())
    }

    async fn set_aside(&self, chunk: &Chunk, _: Bytes, by: Deadline) -> Result<(), SinkError> {
        loop {
            let (seen, name) = (self.listing().clone(), chunk_ref(chunk));
            if !seen.0.contains_key(&name) {
                return Ok(());
            }
            self.change(&seen, Change { deletions: vec![name], ..Change::default() }, by).await?;
        }
    }

    fn cipher(&self) -> Option<Arc<dyn Cipher>> {
        self.cipher.clone()
    }
}

#[async_trait]
impl LendingStore for Shelf {
    async fn has(&self, chunks: Vec<Chunk>, _: Deadline) -> HashMap<Chunk, bool> {
        let listing = self.listing();
        chunks.into_iter().map(|it| (it.clone(), listing.0.contains_key(&chunk_ref(&it)))).collect()
    }
}
