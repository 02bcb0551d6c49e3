//! Adding checkpoints to the timeline.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use leftoff_core::{Blob, Digest, FileEntry, Outcome, Status, Version, text};
use leftoff_worktree::{LARGE, flush};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::capture::Basis;
use crate::log::{Entry, Prints, Tally};
use crate::look::{TOO_LARGE, own_blob};
use crate::{Checkpoint, CheckpointId, Gathered, Locked, Look, Moment, Timeline, Trigger};

/// A file that a checkpoint knows of, and has no room for.
#[derive(Serialize, Deserialize)]
pub(crate) struct TooLarge {
    #[serde(with = "text")]
    pub(crate) path: PathBuf,
    pub(crate) version: Version,
    pub(crate) size: u64,
}

impl Timeline {
    /// Returns once a state, and the list of checkpoints, would survive a power cut.
    pub fn sync(&self, state: &CheckpointId) -> io::Result<()> {
        let mut paths = self.store.paths_of(state.as_str())?;
        paths.extend(self.log().0.ancestors().take(4).map(Into::into));
        flush(&paths)
    }
}

impl Locked {
    /// Makes a checkpoint of what was seen.
    pub fn keep(&self, look: Look, moment: Moment) -> io::Result<Checkpoint> {
        match self.repeat(look.prints, &moment) {
            Some(last) => self.add_again(last, moment),
            None => self.add(look, moment, Vec::new(), &[]),
        }
    }

    /// The last entry, if the workspace is still as that found it.
    pub(crate) fn repeat(&self, now: Prints, moment: &Moment) -> Option<Entry> {
        let last = self.timeline.last().ok()??;
        // Only a run's record depends on just which files were ignored.
        let ignored = if moment.reason == Trigger::RunStart { now } else { last.prints? }.ignored;
        let is_same = last.prints == Some(Prints { ignored, ..now });
        (is_same && self.timeline.store.is_whole(last.checkpoint.state.as_str())).then_some(last)
    }

    pub(crate) fn add_again(&self, last: Entry, moment: Moment) -> io::Result<Checkpoint> {
        let says_nothing =
            matches!(moment.reason, Trigger::Timer | Trigger::Manual | Trigger::CommandEnd);
        // The id of a save stands for more than its state.
        let is_save = matches!(
            last.checkpoint.moment.reason,
            Trigger::Restore | Trigger::Rewind | Trigger::Undo
        );
        if says_nothing && moment.label.is_none() && !is_save {
            return Ok(last.checkpoint);
        }
        let (id, time) = (CheckpointId::generate(), Timestamp::now());
        let checkpoint = Checkpoint { id, time, moment, state: last.checkpoint.state };
        let workspace = self.timeline.host.identity();
        self.append(Entry { checkpoint, workspace, first_kept: Vec::new(), ..last })
    }

    /// The files that are `needed` are kept whatever their size.
    pub(crate) fn add(
        &self,
        Look { mut gathered, prints, .. }: Look,
        moment: Moment,
        first_kept: Vec<PathBuf>,
        needed: &[PathBuf],
    ) -> io::Result<Checkpoint> {
        leave_out_largest(&mut gathered, self.timeline.room()? / 2, needed)?;
        let entry =
            self.store(gathered, Some(prints), moment).inspect_err(|_| self.sweep_failed())?;
        self.append(Entry { first_kept, ..entry })
    }

    pub(crate) fn store(
        &self,
        mut gathered: Gathered,
        prints: Option<Prints>,
        moment: Moment,
    ) -> io::Result<Entry> {
        let Timeline { store, host, .. } = &self.timeline;
        let last = self.timeline.last()?;
        let earlier = last.as_ref().map(|last| last.checkpoint.state.as_str());
        let inheritance = gathered.basis.inheritance();
        let mut addition = store.add(earlier, inheritance.is_none(), &self.cancel)?;
        let mut outcomes = addition.put(&gathered.blobs)?;
        let again = gathered.copy_changed(&mut outcomes, || false);
        let copies: Vec<_> = again.iter().map(|&at| gathered.blobs[at].clone()).collect();
        again.into_iter().zip(addition.put(&copies)?).for_each(|(at, it)| outcomes[at] = it);
        let is_exact = gathered.record(outcomes);
        let (id, time) = (CheckpointId::generate(), Timestamp::now());
        inheritance.inspect(|it| it.note_in(&mut gathered.manifest));
        let added = addition.commit(id.as_str(), &gathered.manifest)?;
        if is_exact {
            gathered.basis.found(&self.timeline.cache(), &id, &gathered.manifest);
        }
        let first = Tally { bytes: 0, measured_at: time, states_since: 0 };
        let tally = last.map_or(first, |last| last.tally);
        Ok(Entry {
            checkpoint: Checkpoint { state: id.clone(), id, time, moment },
            prints: prints.filter(|_| is_exact),
            workspace: host.identity(),
            first_kept: Vec::new(),
            tally: Tally {
                bytes: tally.bytes + added,
                states_since: tally.states_since + 1,
                ..tally
            },
        })
    }

    fn append(&self, entry: Entry) -> io::Result<Checkpoint> {
        let is_first = !self.timeline.log().0.exists();
        self.timeline.log().append(&entry)?;
        match entry.checkpoint.moment.reason {
            // The write must still find what it reads. It tidies when it is done.
            Trigger::Restore | Trigger::Rewind | Trigger::Undo => {}
            Trigger::Timer | Trigger::Manual => {
                self.timeline.sync(&entry.checkpoint.state)?;
                self.tidy_if_due(&entry);
            }
            _ => self.tidy_if_due(&entry),
        }
        if is_first {
            self.timeline.host.grew();
        }
        Ok(entry.checkpoint)
    }
}

/// Takes out large files, the largest first, until the content is no more than `most` bytes.
fn leave_out_largest(gathered: &mut Gathered, most: u64, needed: &[PathBuf]) -> io::Result<()> {
    let Gathered { manifest, blobs, basis, .. } = gathered;
    let mut total: u64 = blobs.iter().map(|named| named.blob.size()).sum();
    if total <= most {
        return Ok(());
    }
    let large = blobs.iter().filter(|named| named.blob.size() > LARGE);
    let large: HashMap<_, _> = large.map(|named| (named.name.clone(), named.blob.info())).collect();
    let info = |file: &FileEntry| large.get(file.snapshot_file.as_ref()?).copied();
    let files = manifest.files.iter_mut().filter(|file| !needed.contains(&file.path));
    let mut files: Vec<_> = files.filter_map(|file| Some((info(file)?, file))).collect();
    files.sort_by_key(|(info, _)| Reverse(info.size));
    let mut left_out = Vec::new();
    for (info, file) in files {
        if total <= most {
            break;
        }
        total -= info.size;
        let name = file.snapshot_file.take();
        blobs.retain(|named| Some(&named.name) != name.as_ref());
        file.outcome =
            Outcome::not_stored(Status::Skipped, "it does not fit the timeline's budget");
        let version =
            Version::new(file.kind, file.mode.unwrap_or(0o644), Digest::Blake3(info.hash));
        left_out.push(TooLarge { path: file.path.clone(), version, size: info.size });
    }
    if let Some(TooLarge { path, .. }) = left_out.first() {
        if matches!(basis, Basis::Founds(_)) {
            // Its heirs would find room for them again.
            *basis = Basis::None;
        }
        let (count, path) = (left_out.len(), path.display());
        warn!("the timeline has no room for {count} of the largest files, such as {path}");
        blobs.push(own_blob(TOO_LARGE, Blob::from_bytes(serde_json::to_vec(&left_out)?)));
    }
    Ok(())
}
