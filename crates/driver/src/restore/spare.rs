//! The paths that a plan must leave alone, although a source would change them.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use leftoff_core::{Operation, Plan};
use leftoff_timeline::View;
use leftoff_worktree::{Ignoring, is_within};

use super::Job;
use crate::Result;

impl Job {
    /// The paths that the snapshot lacks although the source did not delete them, or only those of
    /// them that should have travelled.
    pub(super) fn lacking(&self, only_failed: bool) -> Vec<PathBuf> {
        let lacking =
            self.snapshot.manifest.lacking().filter(|(_, failed)| *failed || !only_failed);
        lacking.filter_map(|(path, _)| Some(self.snapshot.place(path).ok()?.path)).collect()
    }

    /// At such a path nothing is deleted, and only an untouched checkout is brought up to date.
    pub(super) fn spare_lacking(&self, operations: &mut Vec<Operation>) {
        let (lacking, failed) = (HashSet::<_>::from_iter(self.lacking(false)), self.lacking(true));
        operations.retain_mut(|operation| {
            let (path, wanted) = (&operation.path, operation.wanted.as_ref().map(|(it, _)| *it));
            if lacking.is_empty() || !path.ancestors().any(|path| lacking.contains(path)) {
                return true;
            } else if operation.is_work {
                // What seems deleted where files kept moving may only have been elsewhere.
                return wanted.is_some() || !failed.iter().any(|failed| is_within(path, failed));
            }
            (operation.base, operation.earlier) = (wanted, Vec::new());
            wanted.is_some()
        });
    }

    /// A file that was made since stays if it is ignored, by the rules of then or of now.
    pub(super) fn spare_ignored(&self, plan: &mut Plan) -> Result<()> {
        let (root, rules) = (self.workspace.root(), std::mem::take(&mut plan.ignore_rules));
        let (now, then) =
            (Ignoring::new(root), Ignoring::written_by(root, &plan.operations, rules)?);
        let passed_over = HashSet::<_>::from_iter(View::ignored_in(&self.snapshot)?);
        let touched = HashSet::<_>::from_iter(self.touched());
        let was_there = |path: &Path| path.ancestors().any(|path| passed_over.contains(path));
        plan.operations.retain(|Operation { path, wanted, committed, is_work, .. }| {
            wanted.is_some()
                || *is_work
                || touched.contains(path)
                || !was_there(path)
                    && (committed.is_some() || !now.hides(path) && !then.hides(path))
        });
        Ok(())
    }
}
