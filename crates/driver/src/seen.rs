//! What a workspace has seen of an encrypted task. A key shows that a snapshot is genuine, but
//! only this shows that a store is hiding a newer one, or that the key has gone missing.

use std::fs;
use std::io;
use std::path::PathBuf;

use leftoff_core::{Hash, Lineage, Manifest, SnapshotId, Stored, heads, replace_file};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::{Error, Pipeline, Result};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seen {
    /// The id of the key that was last used.
    key: Option<String>,
    heads: Vec<SnapshotId>,
    superseded: Lineage,
}

impl Seen {
    fn add(&mut self, manifest: &Manifest) {
        self.superseded.add_superseded_by(manifest);
        let id = manifest.id.clone().filter(|id| !manifest.unchanged && !self.heads.contains(id));
        self.heads.extend(id);
        self.heads.retain(|id| !self.superseded.contains(id));
    }
}

impl Pipeline {
    fn seen_path(&self) -> PathBuf {
        let store = Hash::of(self.sink.capabilities().location.as_bytes());
        self.workspace.private("tasks").join(self.task.key()).join(format!("seen-{store:.16}.json"))
    }

    /// Read this before asking the store, or another process's snapshot may seem to be missing.
    pub(crate) fn seen(&self) -> Seen {
        serde_json::from_slice(&fs::read(self.seen_path()).unwrap_or_default()).unwrap_or_default()
    }

    /// Fails if the task was encrypted, and the keys that are set now show nothing of it.
    pub(crate) fn check_key(&self, seen: &Seen, latest: &[Stored]) -> Result<()> {
        let given = self.sink.privacy().key_ids;
        let Some(key) = seen.key.as_ref().filter(|key| !given.contains(key)) else { return Ok(()) };
        let cause = match given.first() {
            None => "no key is set".into(),
            Some(wrong) if latest.is_empty() => format!("the key {wrong} is the wrong one"),
            Some(_) => return Ok(()),
        };
        Err(Error::Key(format!("the task {} is encrypted with the key {key}: {cause}", self.task)))
    }

    /// Fails if the store has heads, but none that is or follows one that was seen.
    pub(crate) fn check_not_rolled_back(&self, seen: &Seen, latest: &[Stored]) -> Result<()> {
        let heads = heads(latest);
        let Some(offered) = heads.first().and_then(|head| head.manifest.id.clone()) else {
            return Ok(());
        };
        let is_hidden = |id: &&SnapshotId| {
            let mut manifests = heads.iter().map(|head| &head.manifest);
            !manifests.any(|head| head.id.as_ref() == Some(id) || head.supersedes(id))
        };
        // A store without history drops one side of a fork in good faith.
        let counts = self.sink.capabilities().keeps_history || seen.superseded.contains(&offered);
        match seen.heads.iter().find(is_hidden).filter(|_| counts) {
            Some(seen) => Err(Error::RolledBack { offered, seen: seen.clone() }),
            None => Ok(()),
        }
    }

    /// Remembers these snapshots, if a key vouches for them. With `afresh`, all else is forgotten.
    pub(crate) fn note_seen<'a>(
        &self,
        manifests: impl Iterator<Item = &'a Manifest>,
        afresh: bool,
    ) {
        let mut manifests = manifests.peekable();
        let key = self.sink.privacy().key_ids.into_iter().next();
        if key.is_none() || manifests.peek().is_none() {
            return;
        }
        let note = || {
            let only_writer = self.workspace.lock_file("seen.lock")?;
            only_writer.lock()?;
            let before = self.seen();
            let mut seen = Seen { key, ..if afresh { Seen::default() } else { before.clone() } };
            manifests.for_each(|manifest| seen.add(manifest));
            if seen != before {
                let json = serde_json::to_vec(&seen).map_err(io::Error::from)?;
                replace_file(&self.seen_path(), &json, false)?;
            }
            Result::<_>::Ok(())
        };
        if let Err(error) = note() {
            warn!("this workspace will not notice if the store is rolled back: {error}");
        }
    }
}
