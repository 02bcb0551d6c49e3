//! What an undo does to folders that its files do not account for. None of it can cost work.

use std::collections::HashSet;
use std::sync::Arc;

use bstr::BString;
use leftoff_core::{Cancel, Operation, Version};
use leftoff_worktree::{Replaces, apply, reconcile};

use crate::Runs;
use crate::disk::{Disk, absolute, folders_of};
use crate::saved::{Change, Folder, Saved, Side};

pub(super) struct Folders<'a> {
    runs: &'a Runs,
    /// The empty ones that the run made.
    made: &'a [BString],
    /// Files that a killed undo may have deleted, and not yet the folders that this emptied.
    deleted: Vec<&'a Change>,
    /// Those that were empty or had an unusual mode, each with whether it is there before the undo.
    earlier: Vec<(&'a Folder, bool)>,
}

impl<'a> Folders<'a> {
    /// Call it before the `own` changes are taken back. An undo of some paths is not whole.
    pub(super) fn new(
        runs: &'a Runs,
        run: &'a Saved,
        own: &'a [Change],
        is_whole: bool,
        was_killed: bool,
    ) -> Self {
        // Nobody claims a folder, so one that came or went is the run's only if it was alone.
        let was_alone = is_whole && run.record.overlapping.is_empty();
        let made = if was_alone { &run.state.new_folders[..] } else { &[] };
        let paths = own.iter().map(|change| &change.path).chain(made);
        let touched: HashSet<_> = paths.flat_map(|path| folders_of(path)).collect();
        let earlier = (run.state.folders.iter())
            .filter(|folder| touched.contains(&folder.path[..]) || (folder.is_gone && was_alone));
        // A killed undo may have made a folder again, and not yet given it its mode, or removed
        // one that it had emptied, and not yet put it back.
        let disk = Disk::new(runs.root());
        let was_there = |folder: &Folder| match was_killed {
            true => !folder.is_gone,
            false => disk.is_folder(&folder.path).unwrap_or(true),
        };
        let is_deleted = |change: &&Change| {
            change.before == Side::Absent && matches!(disk.file(&change.path), Ok(None))
        };
        Self {
            runs,
            made,
            deleted: own.iter().filter(|_| was_killed).filter(is_deleted).collect(),
            earlier: earlier.map(|folder| (folder, was_there(folder))).collect(),
        }
    }

    pub(super) fn undo(self, cancel: &Cancel) {
        let path = |path: &[u8]| absolute(self.runs.root(), path);
        let deletion =
            |relative: &[u8], base| Operation { base, ..Operation::new(path(relative), None) };
        let deleted = self.deleted.iter().map(|file| deletion(&file.path, file.after.version()));
        self.edit(deleted.collect(), cancel);
        for made in self.made.iter().rev() {
            self.edit(vec![deletion(made, Some(Version::folder(0o755)))], cancel);
        }
        let disk = Disk::new(self.runs.root());
        for (folder, was_there) in &self.earlier {
            let is_there = disk.is_folder(&folder.path).unwrap_or(true);
            let went_later = !was_there && !is_there && !folder.is_gone;
            if !(went_later || (*was_there && is_there)) {
                let wanted = Some((folder.version, Arc::new(()) as _));
                self.edit(vec![Operation::new(path(&folder.path), wanted)], cancel);
            }
        }
    }

    /// Does nothing if a file is in the way.
    fn edit(&self, operations: Vec<Operation>, cancel: &Cancel) {
        let (workspace, excluded) = (self.runs.root(), self.runs.timeline.excluded());
        let edits = reconcile(operations, workspace, excluded, &[], false, cancel)
            .unwrap_or_default()
            .edits;
        if edits.iter().all(|edit| matches!(edit.replaces, Replaces::Nothing | Replaces::Committed))
            && let Err(error) = apply(&edits, workspace, cancel)
        {
            tracing::warn!("{error}");
        }
    }
}
