//! Sending sessions with a snapshot, and taking in those of another.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use leftoff_core::{
    Blob, BlobInfo, Content, Lineage, Manifest, SnapshotId, Task, replace_file_with,
};
use serde::Deserialize;
use tracing::warn;

use super::compare::compare;
use super::{Secrets, Session, Shelf, Version};
use crate::source::{CONTENTS, KIND};
use crate::{client, items};

/// So many of a task's sessions travel. Older ones stay in the snapshots that carried them.
const MOST_CARRIED: usize = 20;

/// Sessions that are ready to travel.
#[derive(Clone, Debug, Default)]
pub struct Parcel {
    /// Whether something has been said since the last parcel was stored.
    pub has_news: bool,
    /// Its content.
    pub blobs: Vec<BlobInfo>,
    revision: u64,
}

/// The sessions in a snapshot, the one used last at the end.
#[derive(Clone, Debug, Default)]
pub struct Carried {
    /// Those that can be read. Each names its blobs.
    pub versions: Vec<Version<String>>,
    /// How many cannot.
    refused: usize,
}

impl Carried {
    /// What the manifest lists.
    pub fn by(manifest: &Manifest) -> Self {
        let Some(data) = manifest.sources.get(KIND) else { return Self::default() };
        let versions = items(data).iter().filter_map(|it| Version::deserialize(it).ok());
        let versions: Vec<_> = versions.filter(Version::is_safe).take(2 * MOST_CARRIED).collect();
        Self { refused: data.as_array().map_or(1, Vec::len) - versions.len(), versions }
    }
}

/// A snapshot's conversations, on their way to the shelf.
pub struct Arrival {
    /// It may be abridged.
    pub manifest: Manifest,
    /// By name, those that the shelf [lacks](Shelf::lacks).
    pub blobs: HashMap<String, Blob>,
    /// How it stands to the workspace.
    pub origin: Origin,
}

/// How a snapshot stands to the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The workspace has its files, so its latest conversation is the one to go on with.
    Followed,
    /// It has other files. Its conversations are only kept.
    Aside,
}

impl Shelf {
    /// The places of the task's latest sessions, oldest first, brought up to date.
    pub(super) fn latest(&mut self, task: Option<&Task>, secrets: Secrets<'_>) -> Vec<usize> {
        let of_task = |shelf: &Self| {
            let sessions = shelf.index.sessions.iter().enumerate();
            sessions.filter(|(_, it)| it.belongs_to(task)).map(|(at, _)| at).collect::<Vec<_>>()
        };
        let mut places = of_task(self);
        places.sort_by_cached_key(|&at| self.last_used(&self.index.sessions[at]));
        // The newest first, in case time runs out.
        let mut count = 0;
        while let Some(at) = places.pop().filter(|_| count < MOST_CARRIED) {
            self.refresh_or_warn(at, secrets);
            count += usize::from(self.index.sessions[at].has_substance());
        }
        let mut places = of_task(self);
        places.retain(|&at| self.index.sessions[at].has_substance());
        places.sort_by_key(|&at| self.index.sessions[at].used);
        places
    }

    /// The harness, id and size of each session that would travel. None joins the task.
    pub fn preview(&mut self, task: &Task, secrets: Secrets<'_>) -> Vec<(String, String, u64)> {
        let latest = self.latest(Some(task), secrets).into_iter().rev().take(MOST_CARRIED);
        let versions = latest.map(|at| &self.index.sessions[at].version);
        versions
            .map(|it| (it.harness.clone(), it.id.clone(), it.contents().map(|it| it.size).sum()))
            .collect()
    }

    /// Whether a task's next snapshot would have news of a session.
    pub fn has_unsent(&mut self, task: &Task, secrets: Secrets<'_>) -> bool {
        let sent = self.index.tasks.get(task).map_or(0, |exchange| exchange.sent);
        let mut latest = self.latest(Some(task), secrets).into_iter().rev().take(MOST_CARRIED);
        latest.any(|at| self.index.sessions[at].revision > sent)
    }

    /// Copies what the task's sessions have added. This is the slow part of [`pack`](Self::pack).
    /// Says whether there is anything to pack.
    pub fn catch_up(&mut self, task: &Task, secrets: Secrets<'_>) -> bool {
        for at in self.latest(Some(task), secrets) {
            self.index.sessions[at].tasks.insert(task.clone());
        }
        !self.ready_to_travel(task, secrets).is_empty()
    }

    fn ready_to_travel(&mut self, task: &Task, secrets: Secrets<'_>) -> Vec<usize> {
        let sessions = &self.index.sessions;
        let is_wanted =
            |&at: &usize| sessions[at].tasks.contains(task) && sessions[at].has_substance();
        let mut places: Vec<_> = (0..sessions.len()).filter(is_wanted).collect();
        places.sort_by_key(|&at| sessions[at].used);
        places.drain(..places.len().saturating_sub(MOST_CARRIED));
        places.retain(|&at| {
            let masked = self.mask_again(at, secrets);
            let id = &self.index.sessions[at].version.id;
            masked
                .inspect_err(|error| warn!("the session {id} does not travel yet: {error}"))
                .is_ok()
        });
        places
    }

    /// Puts the task's sessions in an empty folder, to be declared with the kind [`KIND`].
    pub fn pack(&mut self, task: &Task, folder: &Path, secrets: Secrets<'_>) -> io::Result<Parcel> {
        let places = self.ready_to_travel(task, secrets);
        let sessions: Vec<_> = places.iter().map(|&at| &self.index.sessions[at]).collect();
        let versions: Vec<_> = sessions.iter().map(|session| &session.version).collect();
        let blobs: Vec<_> = versions.iter().flat_map(|it| it.contents()).copied().collect();
        blobs.iter().try_for_each(|info| self.segments.link(info, folder))?;
        std::fs::write(folder.join(CONTENTS), serde_json::to_vec(&versions)?)?;
        let sent = self.index.tasks.get(task).map_or(0, |exchange| exchange.sent);
        let revision = sessions.iter().map(|session| session.revision).fold(sent, u64::max);
        Ok(Parcel { has_news: revision > sent, blobs, revision })
    }

    /// Notes that a snapshot carries all of the parcel.
    pub fn note_sent(&mut self, task: &Task, parcel: &Parcel, snapshot: &SnapshotId) {
        let exchange = self.index.tasks.entry(task.clone()).or_default();
        exchange.sent = parcel.revision;
        exchange.seen.add(snapshot);
        exchange.followed.add(snapshot);
    }

    /// The task's snapshots whose conversations are here.
    pub fn seen(&self, task: &Task) -> Lineage {
        self.index.tasks.get(task).map(|exchange| exchange.seen.clone()).unwrap_or_default()
    }

    /// The names of the blobs that it needs of a snapshot.
    pub fn lacks(&self, manifest: &Manifest) -> Vec<String> {
        let is_lacking =
            |name: &String| manifest.blobs.get(name).is_some_and(|it| !self.segments.has(it));
        crate::blob_names(manifest).into_iter().filter(is_lacking).collect()
    }

    /// Takes in a snapshot's sessions, and says what is wrong with any. No client sees them yet.
    pub fn receive(&mut self, task: Option<&Task>, arrival: &Arrival) -> Vec<String> {
        let Arrival { manifest, blobs, origin } = arrival;
        let Carried { versions, refused } = Carried::by(manifest);
        let exchange = task.and_then(|task| self.index.tasks.get(task));
        let is_known =
            exchange.zip(manifest.id.as_ref()).is_some_and(|(it, id)| it.followed.contains(id));
        let is_latest = *origin == Origin::Followed && !is_known;
        let mut problems = Vec::from_iter((refused > 0).then(|| {
            format!(
                "{refused} of the snapshot's conversations are damaged, or from a newer leftoff"
            )
        }));
        for version in versions {
            let local = version.map(|name| manifest.blobs.get(name).copied());
            let lacking =
                || io::Error::other("part of it is not in the store, or is damaged there");
            let taken = local.ok_or_else(lacking).and_then(|local| {
                for (name, info) in version.contents().zip(local.contents()) {
                    if !self.segments.has(info) {
                        let blob = blobs.get(name).ok_or_else(lacking)?;
                        replace_file_with(&self.segments.path(info), false, |it| {
                            blob.write_to(it)
                        })?;
                    }
                }
                self.take_in(local)
            });
            match taken {
                Ok(at) => {
                    let newest =
                        self.index.sessions.iter().map(|it| it.used).max().unwrap_or_default();
                    let after =
                        newest.saturating_add(SignedDuration::from_nanos(1)).unwrap_or(newest);
                    let session = &mut self.index.sessions[at];
                    session.tasks.extend(task.cloned());
                    session.used =
                        if is_latest { after.max(Timestamp::now()) } else { session.used };
                }
                Err(error) => {
                    problems.push(format!("the session {} did not arrive: {error}", version.id))
                }
            }
        }
        if let (Some(task), Some(id), true) = (task, &manifest.id, problems.is_empty()) {
            let exchange = self.index.tasks.entry(task.clone()).or_default();
            exchange.seen.add(id);
            is_latest.then(|| exchange.followed.add(id));
        }
        problems
    }

    /// Gives the place of a session that has all of `version`. A client's own is never changed.
    fn take_in(&mut self, version: Version) -> io::Result<usize> {
        let (mut outdated, sessions) = (None, &mut self.index.sessions);
        let mut kin: Vec<_> =
            (0..sessions.len()).filter(|&at| sessions[at].version.is_kin_of(&version)).collect();
        kin.sort_by_key(|&at| sessions[at].version.id != version.id);
        for at in kin {
            let strands = [sessions[at].version.main(), version.main()];
            // A client that this program lacks can only be passed on.
            let goes_on = match client(&version.harness) {
                Ok(client) => compare(&self.segments, client, strands)?.goes_on,
                Err(_) => [false, true],
            };
            match goes_on {
                [_, false] => return Ok(at),
                [false, true] if sessions[at].local.is_none() => outdated = Some(at),
                _ => {}
            }
        }
        if let Some(at) = outdated {
            (sessions[at].version, sessions[at].masked) = (version, None);
            return Ok(at);
        }
        sessions.push(Session { used: Timestamp::UNIX_EPOCH, ..Session::new(version, None) });
        Ok(sessions.len() - 1)
    }
}
