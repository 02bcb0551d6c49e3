//! Checkpoints of what was saved in some other way.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use leftoff_core::{Blob, FORMAT, FileEntry, Manifest, Outcome, Version};

use crate::look::{IGNORED, joined, own_blob};
use crate::{CheckpointId, Gathered, Locked, Moment};

impl Locked {
    /// Keeps a snapshot, as if it had been taken at its `created_at`.
    pub fn import(&self, gathered: Gathered, moment: Moment) -> io::Result<CheckpointId> {
        let time = gathered.manifest.created_at.unwrap_or_else(Timestamp::now);
        let mut entry = self.store(gathered, None, moment)?;
        (entry.checkpoint.time, entry.workspace) = (time, None);
        self.timeline.sync(&entry.checkpoint.state)?;
        let mut entries = self.entries()?;
        let place = entries.iter().position(|other| other.checkpoint.time > time);
        entries.insert(place.unwrap_or(entries.len()), entry.clone());
        self.timeline.log().replace(&entries).map(|()| entry.checkpoint.id)
    }

    /// Keeps files by their absolute paths, and the names of others that were `ignored`.
    pub fn import_files(
        &self,
        files: BTreeMap<PathBuf, (Version, Blob)>,
        ignored: Vec<PathBuf>,
        moment: Moment,
    ) -> io::Result<CheckpointId> {
        let ignored = joined(ignored.iter().map(|path| self.timeline.portable(path)));
        let workspace = Some(self.timeline.root().to_owned());
        let manifest = Manifest { format: FORMAT, workspace, ..Manifest::default() };
        let mut gathered =
            Gathered::new(manifest, vec![own_blob(IGNORED, Blob::from_bytes(ignored))]);
        for (number, (path, (version, blob))) in files.into_iter().enumerate() {
            gathered.blobs.push(own_blob(&number.to_string(), blob));
            gathered.manifest.files.push(FileEntry {
                path,
                snapshot_file: Some(number.to_string()),
                outcome: Outcome::uploaded(),
                kind: version.kind,
                mode: Some(version.mode),
                ..FileEntry::default()
            });
        }
        self.import(gathered, moment)
    }
}
