//! Moves to the timeline what runs kept in a content store of their own, in state format 1.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bstr::BString;
use leftoff_content::decompress;
use leftoff_core::{Blob, Cancel, Digest, Hash, Lock, Version, text};
use leftoff_git::{HashKind, Index, Objects};
use leftoff_timeline::{CheckpointId, Moment, Trigger};
use leftoff_worktree::{discard_staged, under};
use serde::Deserialize;

use crate::disk::FileTime;
use crate::files::{optional, remove_folder, unseal};
use crate::saved::{Change, FileState, Folder, Side, Start};
use crate::{Error, Result, RunId, Runs};

/// A chunk's hash and size, and an offset and a length in it.
type Span = (Hash, usize, usize, usize);

#[derive(Deserialize)]
struct OldChanges {
    changes: Vec<OldChange>,
}

#[derive(Deserialize)]
struct OldChange {
    before: OldSide,
    after: OldSide,
}

#[derive(Deserialize)]
enum OldSide {
    Absent,
    Unseen,
    Unknown,
    File { version: Version, spans: Option<Vec<Span>> },
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct OldPath(#[serde(with = "text")] BString);

/// An open run's before-state. The folder `n` beside it has the nth root's index and objects.
#[derive(Deserialize)]
struct OldStart {
    began: FileTime,
    roots: Vec<(OldPath, HashKind)>,
    dirty: BTreeMap<OldPath, OldSide>,
    ignored: Vec<OldPath>,
    unreadable: Vec<OldPath>,
    folders: Vec<Folder>,
    earlier: Vec<Change>,
}

#[derive(Deserialize)]
struct OldStaging(#[serde(with = "text")] Vec<PathBuf>);

/// The content that old records refer to, by the digest that they gave it.
type Old = HashMap<Digest, (Version, Blob)>;

impl Runs {
    /// Does nothing once that store is gone. Killed, it can be run again.
    pub(crate) fn migrate(&self, cancel: &Cancel) -> Result<()> {
        let content = self.folder.join("content");
        let Some(folder) = optional(fs::File::open(&content))? else { return Ok(()) };
        let _only_one = Lock::wait(folder, || cancel.check().is_err())?;
        let (ids, mut old) = (self.all_ids()?, Old::new());
        for id in ids.iter().filter(|_| content.exists()) {
            cancel.check().map_err(io::Error::from)?;
            let of_record = self.read(id, |file| file.state_as::<OldChanges>());
            let of_start = self.old_start::<OldEarlier>(id).map(|it| it.earlier);
            for change in of_record
                .into_iter()
                .flat_map(|it| it.changes)
                .chain(of_start.into_iter().flatten())
            {
                for side in [change.before, change.after] {
                    if let OldSide::File { version, .. } = side
                        && !old.contains_key(&version.digest)
                    {
                        old.extend(self.old_content(&side)?.map(|it| (version.digest, it)));
                    }
                }
            }
        }
        let by_digest = old.values().map(|(_, blob)| {
            let version = Version::new(Default::default(), 0o644, Digest::Blake3(blob.info().hash));
            (self.root().join(version.digest.to_string()), (version, blob.clone()))
        });
        let kept_in =
            (!old.is_empty()).then(|| self.import(by_digest.collect(), Vec::new(), None, cancel));
        let kept_in = kept_in.transpose()?;
        for id in ids.iter().filter(|_| content.exists()) {
            match self.migrate_run(id, &old, kept_in.as_ref(), cancel) {
                Err(Error::NoSuchRun(_) | Error::Damaged(_) | Error::Malformed(_)) => {}
                migrated => migrated?,
            }
        }
        let staging = self.folder.join("undo/staging");
        if let Ok(OldStaging(folders)) = unseal(&fs::read(&staging).unwrap_or_default(), &staging) {
            discard_staged(&folders);
        }
        optional(fs::remove_file(self.folder.join("recent")))?;
        let folders = ["loose", "copies", "undo", "content"].map(|name| self.folder.join(name));
        Ok(folders.iter().try_for_each(|folder| remove_folder(folder))?)
    }

    fn migrate_run(
        &self,
        id: &RunId,
        old: &Old,
        kept_in: Option<&CheckpointId>,
        cancel: &Cancel,
    ) -> Result<()> {
        let _lock = Lock::folder(&self.run_folder(id), cancel)?;
        let mut saved = self.read(id, |file| file.all())?;
        let unchanged = (saved.state.changes.clone(), saved.state.start.is_some());
        if let Some(start) = self.old_start(id).filter(|_| saved.state.start.is_none()) {
            saved.state.start = Some(self.migrate_start(id, start, cancel)?);
        }
        let earlier = saved.state.start.iter_mut().flat_map(|start| &mut start.earlier);
        for change in saved.state.changes.iter_mut().chain(earlier) {
            for side in [&mut change.before, &mut change.after] {
                if let Side::File(file @ FileState { kept_in: None, .. }) = side
                    && let Some((_, blob)) = old.get(&file.version.digest)
                {
                    file.version.digest = Digest::Blake3(blob.info().hash);
                    file.kept_in = kept_in.cloned();
                }
            }
        }
        if unchanged != (saved.state.changes.clone(), saved.state.start.is_some()) {
            saved.write(
                &if self.is_open(id) { self.open_file(id) } else { self.ended_file(id) },
                true,
            )?;
        }
        Ok(())
    }

    /// Makes a checkpoint of every file that an open run began with.
    fn migrate_start(&self, id: &RunId, start: OldStart, cancel: &Cancel) -> Result<Start> {
        let (root, scratch, mut files) = (self.root(), self.timeline.scratch(), BTreeMap::new());
        for (at, (OldPath(top), kind)) in start.roots.iter().enumerate() {
            let pins = self.open_folder(id).join(at.to_string());
            let objects = Objects::at(&pins, *kind).map_err(io::Error::from)?;
            let index = Index::read(&pins.join("index"), &objects).map_err(io::Error::from)?;
            for indexed in index.entries().filter(|it| it.is_staged() && objects.has(it.entry.id)) {
                let Some(version) = indexed.entry.version() else { continue };
                let mut spool = scratch.spool();
                objects
                    .write_blob(indexed.entry.id, &mut spool, scratch, cancel)
                    .map_err(io::Error::from)?;
                files.insert(under(&under(root, top), indexed.path), (version, spool.finish()?));
            }
        }
        let mut unknown = Vec::from_iter(start.ignored.iter().chain(&start.unreadable));
        for (path, side) in &start.dirty {
            files.remove(&under(root, &path.0));
            match self.old_content(side)? {
                Some(file) => _ = files.insert(under(root, &path.0), file),
                None => unknown.extend((!matches!(side, OldSide::Absent)).then_some(path)),
            }
        }
        let unknown = unknown.into_iter().map(|path| under(root, &path.0)).collect();
        let state = self.import(files, unknown, Some(id), cancel)?;
        Ok(Start {
            state,
            began: start.began,
            earlier: start.earlier,
            hidden: Vec::new(),
            folders: start.folders,
        })
    }

    fn import(
        &self,
        files: BTreeMap<PathBuf, (Version, Blob)>,
        ignored: Vec<PathBuf>,
        run: Option<&RunId>,
        cancel: &Cancel,
    ) -> io::Result<CheckpointId> {
        self.timeline.lock(cancel)?.import_files(
            files,
            ignored,
            Moment::new(Trigger::Record).in_run(run),
        )
    }

    fn old_start<T: serde::de::DeserializeOwned>(&self, id: &RunId) -> Option<T> {
        let path = self.open_folder(id).join("before");
        unseal(&fs::read(&path).ok().filter(|_| self.is_open(id))?, &path).ok()
    }

    /// `None` if it was never stored, or is damaged.
    fn old_content(&self, side: &OldSide) -> io::Result<Option<(Version, Blob)>> {
        let OldSide::File { version, spans: Some(spans) } = side else { return Ok(None) };
        let mut spool = self.timeline.scratch().spool();
        for &(hash, size, offset, length) in spans {
            let encoded = optional(fs::read(chunk_path(&self.folder, hash)))?.unwrap_or_default();
            let chunk = decompress(encoded.into(), size, hash).unwrap_or_default();
            let Some(part) = chunk.get(offset..offset.saturating_add(length)) else {
                return Ok(None);
            };
            spool.write_all(part)?;
        }
        Ok(Some((*version, spool.finish()?)))
    }
}

#[derive(Deserialize)]
struct OldEarlier {
    earlier: Vec<OldChange>,
}

fn chunk_path(runs: &Path, hash: Hash) -> PathBuf {
    runs.join("content").join(hash.to_string())
}
