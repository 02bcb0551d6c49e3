//! Saving what a restore overwrites and git does not hold. The copy is a snapshot in a folder, so
//! restoring from it brings everything back.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{Cancel, Declaration, MANIFEST_NAME, Snapshot};
use leftoff_worktree::{Replaces, database_of, is_behind_link, under};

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
    /// The workspace as it is, with each file that the snapshot speaks of, ignored or not.
    pub(super) fn present(&self, cancel: &Cancel) -> Result<Snapshot> {
        let files = self.snapshot.manifest.files.iter().filter_map(|file| self.placed(&file.path));
        self.capture(files.collect(), true, cancel)
    }

    fn placed(&self, recorded: &Path) -> Option<PathBuf> {
        let place = self.snapshot.place(recorded).ok();
        place.filter(|place| self.how.outside || !place.outside).map(|place| place.path)
    }

    /// These files, and perhaps the whole workspace around them.
    fn capture(&self, files: Vec<PathBuf>, is_whole: bool, cancel: &Cancel) -> Result<Snapshot> {
        let options = Options { scan_roots: Vec::new(), ..self.options.clone() };
        let mut capturer = Capturer::local(&self.workspace, options, cancel.clone())?;
        capturer.context.excluded.clone_from(&self.off_limits);
        let mut declared: Vec<_> =
            files.into_iter().map(|path| Declaration::new(Declaration::FILE, path)).collect();
        if is_whole {
            let repos =
                self.snapshot.manifest.repos.iter().filter_map(|repo| self.placed(&repo.path));
            let repos = repos.filter(|root| leftoff_git::is_work_tree(root));
            declared.extend(repos.map(|root| Declaration::new(Declaration::REPO, root)));
        } else {
            capturer = capturer.only_files();
        }
        Ok(capturer.survey(declared).gather(&[]).into_snapshot(self.workspace.places()))
    }

    /// A forced restore saves the whole workspace, with its index, any operation in progress, and
    /// which paths were free. Any other saves the files that it replaces.
    pub(super) fn save(&self, planned: &Planned, cancel: &Cancel) -> Result<Option<PathBuf>> {
        let at_risk = planned.edits.iter().filter(|edit| {
            edit.exists() && matches!(edit.replaces, Replaces::Superseded | Replaces::LocalWork)
        });
        let at_risk: Vec<_> = at_risk.map(|edit| edit.path.clone()).collect();
        let is_forced = planned.overwrites_work();
        if at_risk.is_empty() && !is_forced {
            return Ok(None);
        }
        let new = planned.edits.iter().filter(|edit| is_forced && edit.is_leaf() && !edit.exists());
        // A log is brought back only with its database.
        let databases = at_risk.iter().filter_map(|path| database_of(path.as_os_str().as_bytes()));
        let databases: Vec<_> =
            databases.map(|path| under("".as_ref(), path)).filter(|it| it.is_file()).collect();
        let files = at_risk.iter().chain(&databases).chain(new.map(|edit| &edit.path));
        let files = files.filter(|path| !is_behind_link(path));
        let Snapshot { mut manifest, blobs, .. } =
            self.capture(files.cloned().collect(), is_forced, cancel)?;

        let failed = manifest
            .entries()
            .filter(|(_, _, outcome)| outcome.is_problem())
            .map(|(path, ..)| path);
        let unsaved: Vec<_> =
            failed.chain(manifest.omissions.iter().map(|omission| &omission.path)).collect();
        let mut overwritten =
            at_risk.iter().chain(planned.restored.conflicts.iter().map(|conflict| &conflict.path));
        if let Some(path) =
            overwritten.find(|path| unsaved.iter().any(|unsaved| path.starts_with(unsaved)))
        {
            return Err(Error::CannotSave(format!("{} cannot be read", path.display())));
        }

        manifest.task.clone_from(&self.task);
        (manifest.ancestors, manifest.gaps) = (self.taken.clone(), self.held.gaps.clone().into());
        manifest.complete = is_forced;

        let parent = self.workspace.private(if is_forced { "saved" } else { "superseded" });
        discard_unfinished(&parent);
        let saved = parent.join(name_by_time());
        let (_, failed) = folder::write(&saved, &manifest, &blobs, true, cancel)?;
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
