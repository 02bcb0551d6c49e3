//! Finding and opening checkpoints. None of it takes a lock.

use std::collections::{HashMap, HashSet};
use std::io;

use leftoff_content::Inheritance;
use leftoff_core::{Blob, Manifest, Snapshot};

use crate::log::Entry;
use crate::look::WRITTEN;
use crate::{Checkpoint, CheckpointId, Look, Timeline, Trigger, View, Written};

/// A checkpoint with its content.
#[non_exhaustive]
pub struct Opened {
    /// Its blobs are read when they are needed.
    pub snapshot: Snapshot,
    /// If it was saved before a write, what that was about to do.
    pub written: Option<Written>,
    /// Which workspace was in the folder, as the [`Host`](crate::Host) named it.
    pub workspace: Option<String>,
}

impl Timeline {
    /// Up to `limit` checkpoints that are `wanted`, newest first.
    pub fn list(
        &self,
        limit: usize,
        wanted: impl Fn(&Checkpoint) -> bool,
    ) -> io::Result<Vec<Checkpoint>> {
        self.list_with("", limit, wanted)
    }

    /// The checkpoints of a run, newest first.
    pub fn of_run(&self, run: &str) -> io::Result<Vec<Checkpoint>> {
        let is_own = |it: &Checkpoint| it.moment.run.as_deref() == Some(run);
        self.list_with(&serde_json::to_string(run)?, usize::MAX, is_own)
    }

    /// The checkpoints with this label, newest first.
    pub fn labelled(&self, label: &str) -> io::Result<Vec<Checkpoint>> {
        let has_label = |it: &Checkpoint| it.moment.label.as_deref() == Some(label);
        self.list_with(&serde_json::to_string(label)?, usize::MAX, has_label)
    }

    /// Only the lines that have `text` are parsed.
    fn list_with(
        &self,
        text: &str,
        limit: usize,
        wanted: impl Fn(&Checkpoint) -> bool,
    ) -> io::Result<Vec<Checkpoint>> {
        self.log().search(text, |entries| {
            let listed = entries.filter(Entry::is_listed).map(|entry| entry.checkpoint);
            listed.filter(wanted).take(limit).collect()
        })
    }

    /// The checkpoints whose id starts with this, newest first.
    pub fn starting_with(&self, start: &str) -> io::Result<Vec<Checkpoint>> {
        let most = if start.parse::<CheckpointId>().is_ok() { 1 } else { usize::MAX };
        self.list_with(&format!("\"id\":\"{start}"), most, |it| it.id.as_str().starts_with(start))
    }

    /// The checkpoint before the latest run that changed anything. With no such run, it is the
    /// latest that differs from `now`, which is only looked at if need be.
    pub fn before_last_change(
        &self,
        now: impl FnOnce() -> io::Result<Look>,
    ) -> io::Result<Option<Checkpoint>> {
        let work = |entry: &Entry| entry.prints.map(|prints| prints.work);
        let mut now = (Some(now), None);
        let mut now = || {
            if let Some(look) = now.0.take() {
                now.1 = Some(look()?.prints.work);
            }
            io::Result::Ok(now.1)
        };
        // What each run left: its end, or else what was found next. `None` stands for now.
        let (mut left, mut next) = (HashMap::new(), None);
        let mut changed_anything = |entry: &Entry| {
            let moment = &entry.checkpoint.moment;
            if let Some(run) = &moment.run {
                let own = (moment.reason == Trigger::RunEnd).then(|| work(entry));
                let left_by_run = *left.entry(run.clone()).or_insert(own.or(next));
                if moment.reason == Trigger::RunStart {
                    let found = left_by_run.map_or_else(&mut now, Ok)?;
                    if found.is_none() || found != work(entry) {
                        return Ok(true);
                    }
                    left.remove(run);
                }
            }
            next = Some(work(entry));
            io::Result::Ok(false)
        };
        let start = self.log().search("", |entries| {
            let judge = |it| changed_anything(&it).map(|has| has.then_some(it)).transpose();
            entries.filter(Entry::is_listed).find_map(judge)
        })?;
        if let Some(start) = start {
            return Ok(Some(start?.checkpoint));
        }
        let now = now()?;
        let differing = self.log().find("", |entry| entry.is_listed() && work(entry) != now)?;
        Ok(differing.map(|entry| entry.checkpoint))
    }

    /// Opens a checkpoint. Damaged or missing content is [`io::ErrorKind::InvalidData`].
    pub fn open(&self, checkpoint: &Checkpoint) -> io::Result<Opened> {
        let id = &checkpoint.id;
        let snapshot = self.with_first_kept(self.stored(&checkpoint.state)?)?;
        let written = snapshot.blobs.get(WRITTEN).filter(|_| *id == checkpoint.state);
        let written = written.map(|blob| Written::read(blob, &snapshot)).transpose()?;
        let entry = self.log().find(id.as_str(), |entry| entry.checkpoint.id == *id)?;
        Ok(Opened { snapshot, written, workspace: entry.and_then(|entry| entry.workspace) })
    }

    /// The files of a checkpoint's [`state`](Checkpoint::state).
    pub fn view(&self, state: &CheckpointId) -> io::Result<View> {
        let own = self.as_snapshot(self.store.open_own(state.as_str())?);
        let inherited = Inheritance::of(&own.manifest).map(|it| self.inherited(it)).transpose()?;
        Ok(View::new(self.with_first_kept(own)?, &self.scratch)?.inheriting(inherited))
    }

    pub(crate) fn stored(&self, state: &CheckpointId) -> io::Result<Snapshot> {
        self.store.open(state.as_str()).map(|whole| self.as_snapshot(whole))
    }

    pub(crate) fn as_snapshot(
        &self,
        (manifest, blobs): (Manifest, HashMap<String, Blob>),
    ) -> Snapshot {
        let mut snapshot = Snapshot::new(manifest, blobs, self.places.clone());
        // What was imported builds on nothing that the sources kept.
        snapshot.kept = snapshot.blobs.contains_key(crate::look::IGNORED).then(|| self.kept());
        snapshot
    }

    /// A file that was first kept later was no different, as far as anyone knows.
    fn with_first_kept(&self, mut snapshot: Snapshot) -> io::Result<Snapshot> {
        let taken_at = snapshot.manifest.created_at;
        let is_later = |entry: &Entry| Some(entry.checkpoint.time) > taken_at;
        let later: Vec<_> =
            self.log().search("\"first_kept\"", |all| all.take_while(is_later).collect())?;
        let Some(root) = snapshot.manifest.workspace.clone().filter(|_| !later.is_empty()) else {
            return Ok(snapshot);
        };
        let mut known: HashSet<_> =
            snapshot.manifest.files.iter().map(|it| it.path.clone()).collect();
        for Entry { checkpoint, first_kept, .. } in later.into_iter().rev() {
            let Ok(Snapshot { manifest, blobs, .. }) = self.stored(&checkpoint.state) else {
                continue;
            };
            let its_root = manifest.workspace.unwrap_or_default();
            for path in first_kept.iter().filter(|path| known.insert(root.join(path))) {
                let found = manifest.files.iter().find(|file| file.path == its_root.join(path));
                let Some(mut file) = found.filter(|file| file.source.is_none()).cloned() else {
                    continue;
                };
                if let Some(name) = &mut file.snapshot_file {
                    let blob = blobs.get(name).cloned();
                    *name = format!("{}-{name}", checkpoint.state);
                    snapshot.blobs.extend(blob.map(|blob| (name.clone(), blob)));
                }
                file.path = root.join(path);
                snapshot.manifest.files.push(file);
            }
        }
        Ok(snapshot)
    }
}
