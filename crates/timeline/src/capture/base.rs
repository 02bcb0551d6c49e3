//! Plain files in their thousands. A checkpoint takes over those that a recent whole one, its
//! *base*, found with the same stamp. Each of them then costs one `lstat`, as a tracked file does.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use leftoff_content::Inheritance;
use leftoff_core::{Declaration, FileKind, Manifest, Status};
use leftoff_worktree::{Key, Memory, Stamp, has_size_of_database};
use rayon::prelude::*;

use crate::CheckpointId;

/// Fewer plain files than this are captured as quickly one by one.
const WORTH_A_BASE: usize = 2000;
/// A checkpoint in which more than one in so many are new to its base becomes the next base.
const RENEWED_AT: usize = 16;
const NAME: &str = "base";
/// Under this key, the memory names the base's state.
const STATE: Key = [0; 16];

#[derive(Default)]
pub(crate) struct Base {
    state: Option<CheckpointId>,
    /// Has a [`Row`] for each of its files.
    memory: Memory,
}

/// A file's place in the base's manifest, and its share of the [print](super::Surveys::sum).
type Row = (usize, [u8; 16]);

/// A regular file whose stamp will change with its next write.
#[derive(Clone)]
pub(crate) struct Plain {
    pub(crate) path: Arc<Path>,
    pub(crate) inode: u32,
    key: Key,
    row: Option<Row>,
}

/// What a capture has to do with a base.
#[derive(Default)]
pub(crate) enum Basis {
    #[default]
    None,
    /// It has these files of that state, which no source was asked about.
    Inherits(CheckpointId, Vec<Plain>),
    /// It is to be the next, with these keys and shares for its files.
    Founds(HashMap<Arc<Path>, (Key, u128)>),
}

fn split(path: &Path) -> (&[u8], &[u8]) {
    let path = path.as_os_str().as_bytes();
    path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1))
}

impl Base {
    /// `is_whole` says whether a state is still there.
    pub(crate) fn load(cache: &Path, is_whole: impl Fn(&CheckpointId) -> bool) -> Self {
        let memory = Memory::load(cache, NAME.as_ref());
        let state = memory.recall(&STATE).filter(is_whole);
        state.map_or_else(Self::default, |state| Self { state: Some(state), memory })
    }

    pub(crate) fn exists(cache: &Path) -> bool {
        Memory::file(cache, NAME.as_ref()).exists()
    }

    /// Takes the plain files out of a long list.
    pub(crate) fn sift(&self, declared: &mut Vec<Declaration>) -> Vec<Plain> {
        if declared.len() < WORTH_A_BASE {
            return Vec::new();
        }
        let now = SystemTime::now();
        let folders = declared.par_chunk_by_mut(|a, b| split(&a.path).0 == split(&b.path).0);
        let plain = folders.flat_map_iter(|files| {
            // Another spelling of the folder, as through a link, is no path in a manifest.
            let folder =
                files[0].path.parent().filter(|it| it.canonicalize().is_ok_and(|real| real == *it));
            let folder = folder.and_then(|folder| File::open(folder).ok());
            files.iter_mut().filter(|it| it.is_file()).filter_map(move |declared| {
                let stamp = Stamp::within(folder.as_ref()?, split(&declared.path).1).ok()??;
                // A database is only good with the log that it has now.
                let is_plain = stamp.kind() == Some(FileKind::File)
                    && stamp.is_settled_at(now)
                    && !has_size_of_database(stamp.size);
                let path: Arc<Path> =
                    is_plain.then(|| std::mem::take(&mut declared.path).into())?;
                let key = Memory::key(&[&stamp.to_bytes(), path.as_os_str().as_bytes()]);
                Some(Plain {
                    path,
                    inode: stamp.index_stat().ino,
                    key,
                    row: self.memory.recall(&key),
                })
            })
        });
        let plain = plain.collect();
        declared.retain(|it| !it.path.as_os_str().is_empty());
        plain
    }

    /// Adds to `paths` those of the files that a source must look at.
    pub(crate) fn share_out(&self, mut files: Vec<Plain>, paths: &mut Vec<PathBuf>) -> Basis {
        let new = files.iter().filter(|file| file.row.is_none()).count();
        match &self.state {
            _ if files.is_empty() => Basis::None,
            Some(state) if new * RENEWED_AT <= files.len() => {
                paths.extend(
                    files.extract_if(.., |it| it.row.is_none()).map(|it| it.path.to_path_buf()),
                );
                files.par_sort_by_key(|file| file.row.map(|(place, _)| place));
                files.dedup_by_key(|file| file.row);
                Basis::Inherits(state.clone(), files)
            }
            _ => {
                paths.extend(files.iter().map(|file| file.path.to_path_buf()));
                Basis::Founds(files.into_iter().map(|it| (it.path, (it.key, 0))).collect())
            }
        }
    }
}

/// Freeing the paths takes a twentieth of a checkpoint's time, and nobody need wait for it.
impl Drop for Basis {
    fn drop(&mut self) {
        if let Self::Inherits(_, files) = self {
            let files = std::mem::take(files);
            rayon::spawn(move || drop(files));
        }
    }
}

impl Basis {
    pub(crate) fn inherited(&self) -> &[Plain] {
        if let Self::Inherits(_, files) = self { files } else { &[] }
    }

    /// The inherited files' part of the print.
    pub(crate) fn sum(&self) -> u128 {
        let shares = self
            .inherited()
            .iter()
            .filter_map(|file| file.row)
            .map(|(_, share)| u128::from_le_bytes(share));
        shares.fold(0, u128::wrapping_add)
    }

    pub(crate) fn inheritance(&self) -> Option<Inheritance> {
        let Self::Inherits(state, files) = self else { return None };
        let places = files.iter().filter_map(|file| file.row).map(|(place, _)| place);
        Some(Inheritance::new(state.as_str(), places))
    }

    /// Makes a state that was stored just as it was surveyed the next base, if it is to be one.
    pub(crate) fn found(&self, cache: &Path, state: &CheckpointId, manifest: &Manifest) {
        let Self::Founds(files) = self else { return };
        let memory = Memory::blank(cache, NAME.as_ref());
        memory.learn(STATE, state);
        for (place, file) in manifest.files.iter().enumerate() {
            if let Some(&(key, share)) = files.get(&*file.path)
                && (file.outcome.status, &file.source) == (Status::Uploaded, &None)
            {
                memory.learn(key, &(place, share.to_le_bytes()));
            }
        }
        memory.save();
    }
}
