//! Saving what a restore overwrites and git does not hold. The copy is a snapshot in a folder, so
//! restoring from it brings everything back.

use std::fs;
use std::path::{Path, PathBuf};

use leftoff_core::{Cancel, Declaration, MANIFEST_NAME};
use leftoff_worktree::Replaces;

use super::{Job, Planned};
use crate::capture::Capturer;
use crate::error::list;
use crate::state::name_by_time;
use crate::{Error, Options, Result, folder};

/// Superseded content is in the store too, so only this many copies of it are kept.
const SUPERSEDED_KEPT: usize = 10;

/// Ends the name of a folder, among the saved ones, that holds removed repositories and no snapshot.
pub(crate) const ATTIC: &str = "-removed";

/// A restore that was killed before it had saved the manifest had overwritten nothing.
fn discard_unfinished(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_attic = entry.file_name().to_string_lossy().ends_with(ATTIC);
        if !is_attic && matches!(entry.path().join(MANIFEST_NAME).try_exists(), Ok(false)) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

impl Job {
    /// A forced restore saves the whole workspace, with its index and any operation in progress.
    /// Any other saves the files that it replaces.
    pub(super) fn save(&self, planned: &Planned, cancel: &Cancel) -> Result<Option<PathBuf>> {
        let at_risk = planned.edits.iter().filter(|edit| {
            edit.exists() && matches!(edit.replaces, Replaces::Superseded | Replaces::LocalWork)
        });
        let at_risk: Vec<_> =
            at_risk.map(|edit| Declaration::new(Declaration::FILE, &edit.path)).collect();
        let is_forced = planned.overwrites_work();
        if at_risk.is_empty() && !is_forced {
            return Ok(None);
        }
        let mut capturer = Capturer::local(&self.workspace, Options::default(), cancel.clone())?;
        capturer.context.excluded.clone_from(&self.off_limits);
        let mut declared = at_risk.clone();
        if is_forced {
            let repos = self
                .snapshot
                .manifest
                .repos
                .iter()
                .filter_map(|repo| self.snapshot.place(&repo.path).ok());
            let repos = repos.filter(|place| {
                (self.how.outside || !place.outside) && leftoff_git::is_work_tree(&place.path)
            });
            declared.extend(repos.map(|place| Declaration::new(Declaration::REPO, place.path)));
        } else {
            capturer = capturer.only_files();
        }
        let gathered = capturer.survey(declared).gather(&[]);
        let (mut manifest, blobs) = (gathered.manifest, gathered.blobs);
        let failed = manifest
            .entries()
            .filter(|(_, _, outcome)| outcome.is_problem())
            .map(|(path, ..)| path);
        let unsaved: Vec<_> =
            failed.chain(manifest.omissions.iter().map(|omission| &omission.path)).collect();
        let mut overwritten = at_risk
            .iter()
            .map(|declared| &declared.path)
            .chain(planned.restored.conflicts.iter().map(|conflict| &conflict.path));
        if let Some(path) =
            overwritten.find(|path| unsaved.iter().any(|unsaved| path.starts_with(unsaved)))
        {
            return Err(Error::CannotSave(format!("{} cannot be read", path.display())));
        }

        manifest.task.clone_from(&self.task);
        manifest.blobs =
            blobs.iter().map(|named| (named.name.clone(), named.blob.info())).collect();
        // As the restored snapshot's descendant, it also takes back what that added.
        self.snapshot
            .manifest
            .id
            .iter()
            .filter(|_| is_forced)
            .for_each(|id| manifest.ancestors.add(id));

        let parent = self.workspace.private(if is_forced { "saved" } else { "superseded" });
        discard_unfinished(&parent);
        let saved = parent.join(name_by_time());
        let (_, failed) = folder::write(
            &saved,
            &manifest,
            &blobs.into_iter().map(|named| (named.name, named.blob)).collect(),
            is_forced,
            cancel,
        )?;
        if !failed.is_empty() {
            let _ = fs::remove_dir_all(&saved);
            return Err(Error::CannotSave(list(&failed)));
        }
        if !is_forced {
            let mut older: Vec<_> = fs::read_dir(parent)?
                .flatten()
                .map(|entry| entry.path())
                .filter(|other| *other != saved)
                .collect();
            older.sort();
            older
                .iter()
                .rev()
                .skip(SUPERSEDED_KEPT - 1)
                .for_each(|old| _ = fs::remove_dir_all(old));
        }
        Ok(Some(saved))
    }
}
