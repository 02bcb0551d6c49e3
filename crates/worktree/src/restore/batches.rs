//! Files that go into a folder which is not there yet need no look each: one operation for the
//! folder speaks for them all. Any file in doubt gets an operation of its own. This only reads.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{Batch, Operation, Plan, Version};
use leftoff_git::is_dot_git;
use rayon::prelude::*;

use super::reach::{Reaches, folders_of};
use super::reconcile::normal;
use super::{Reconciled, Unsafe};
use crate::spelling::{is_unusual, key_in};
use crate::{database_of, is_within};

/// No system refuses a path of this many bytes.
const LONGEST_USUAL_PATH: usize = 1000;

/// Leaves in the plan's batches only what can be written as it is, under `root` and clear of all
/// that is `reserved`. Those must then be [attached](Reconciled::attach).
pub fn sift_batches(plan: &mut Plan, root: &Path, reserved: &[PathBuf]) -> Result<(), Unsafe> {
    let Plan { batches, operations, off_limits, .. } = plan;
    if batches.is_empty() {
        return Ok(());
    }
    let others = operations.iter().map(|it| &it.path).chain(&*off_limits).chain(reserved);
    let mut spoken_of = HashSet::<OsString>::new();
    for path in others.map(|path| normal(path).into_os_string()) {
        spoken_of.extend(database_of(path.as_bytes()).map(|it| OsStr::from_bytes(it).into()));
        spoken_of.insert(path);
    }
    // Two sources may have files of one name in a folder.
    let (mut supplies, mut folders) = (HashMap::new(), HashSet::<OsString>::new());
    for Batch { folder, supply, .. } in &*batches {
        let folder = normal(folder).into_os_string();
        if !Arc::ptr_eq(supplies.entry(folder.clone()).or_insert(supply), supply) {
            spoken_of.insert(folder);
        }
    }
    for path in spoken_of.iter().chain(supplies.keys()) {
        folders_of(path.as_ref()).all(|folder| folders.insert(folder.into()));
    }
    folders.extend(supplies.into_keys());

    let inside: Vec<_> = batches.iter().map(|batch| normal(&batch.folder).join("file")).collect();
    let reaches = Reaches::new(inside.iter().map(PathBuf::as_path))?;
    let tells_names_apart = key_in(root).is_none();
    let sift = |(batch, inside): (&mut Batch, &PathBuf)| {
        batch.folder = normal(&batch.folder);
        let (folder, reach) = (batch.folder.as_os_str(), reaches.of(inside));
        let is_new = tells_names_apart
            && is_within(&batch.folder, root)
            && !reach.is_whole(inside)
            && !reach.is_blocked
            && !spoken_of.contains(folder)
            && !batch.folder.iter().any(|name| is_unusual(name.as_bytes()));
        batch.take_out(|folder, name, version| {
            let path = folder.join(name).into_os_string();
            !is_new
                || !is_plain(name.as_bytes(), version)
                || path.len() > LONGEST_USUAL_PATH
                || spoken_of.contains(&path)
                || folders.contains(&path)
        })
    };
    operations.par_extend(batches.par_iter_mut().zip(&inside).flat_map_iter(sift));
    batches.retain(|batch| !batch.files.is_empty());
    let made = batches.iter().map(|batch| Operation::folder(batch.folder.clone()));
    operations.extend(made.map(|operation| Operation { is_work: false, ..operation }));
    Ok(())
}

fn is_plain(name: &[u8], version: Version) -> bool {
    version.kind.is_file()
        && !matches!(name, b"" | b"." | b"..")
        && !name.contains(&b'/')
        && !is_dot_git(name)
        && !is_unusual(name)
        && database_of(name).is_none()
}

impl Reconciled {
    /// Gives each of the batches that [`sift_batches`] left to the edit that makes its folder.
    pub fn attach(&mut self, batches: &[Arc<Batch>]) -> Result<(), Unsafe> {
        for batch in batches {
            let folder = batch.folder.as_os_str();
            let at = self.edits.binary_search_by(|edit| edit.path.as_os_str().cmp(folder));
            match at.map(|at| &mut self.edits[at]) {
                // A tree may have a link and a folder of one name.
                Ok(edit) if edit.is_leaf() => {
                    let file = batch.paths().next().unwrap_or_default();
                    return Err(Unsafe::ThroughLink(file, edit.path.clone()));
                }
                Ok(edit) if !edit.exists() && !edit.reach.is_blocked => {
                    edit.batches.push(batch.clone());
                }
                _ => {
                    let cause = io::Error::other("it changed during the restore");
                    return Err(Unsafe::Unreadable(batch.folder.clone(), cause));
                }
            }
        }
        Ok(())
    }
}
