//! What a workspace has taken in, once a restore is done.

use leftoff_core::{Aim, Lineage, SnapshotId, WorkHash};
use tracing::warn;

use super::{Job, Planned};
use crate::gaps::Gaps;
use crate::held::{Held, Line, Print, combined};
use crate::identity::Witness;
use crate::{Declarer, Result};

/// Where a snapshot comes from. What a restore saved is no part of the task's history.
#[derive(PartialEq)]
enum Kind {
    Stored,
    /// By a forced restore.
    SavedWorkspace,
    /// By any other.
    SavedFiles,
}

impl Job {
    pub(super) fn remember(&self, planned: &mut Planned) -> Result<()> {
        // The folder or its `.git` may be new.
        self.workspace.identity()?;
        let (manifest, files) = (&self.snapshot.manifest, self.files());
        // What the restore kept may be left behind later.
        let mut listed = [std::mem::take(&mut planned.listed), self.held.listed.clone()].concat();
        listed.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        listed.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
        let held = match self.kind() {
            Kind::Stored => Some(Held { line_at: files.line().last, ..self.taking_in(planned) }),
            // The old line may have gone on with what is now taken back, and so claims it.
            Kind::SavedWorkspace => {
                files.save_line(&Line::default()).map(|()| Some(self.as_saved()))?
            }
            Kind::SavedFiles => None,
        };
        if let Some(held) = held {
            let witnesses = Witness::newest(self.workspace.root(), &listed);
            files.save_held(&Held { listed, witnesses, ..held }, manifest, &self.snapshot.blobs)?;
            files.sync_held()?;
        }
        if let Some(task) = &self.task {
            self.workspace.pin(Some(task))?;
        }
        if (self.task.is_some() || self.options.declarations_file.is_some())
            && let Err(error) = Declarer::new(&self.workspace, self.task.as_ref(), &self.options)
                .file
                .append(&planned.declare)
        {
            warn!("the restored files may not survive the next handoff: {error}");
        }
        Ok(())
    }

    /// What the workspace held before the restore that saved its work.
    fn as_saved(&self) -> Held {
        let manifest = &self.snapshot.manifest;
        // In format 1, `ancestors` named the snapshot that had overwritten the work.
        let ancestors =
            if manifest.format > 1 { manifest.ancestors.clone() } else { Lineage::default() };
        Held { ancestors, gaps: Gaps::of(&self.snapshot), ..Held::default() }
    }

    fn taking_in(&self, planned: &mut Planned) -> Held {
        let manifest = &self.snapshot.manifest;
        // A snapshot that was stored for a run's record stands for its parent.
        let id = if manifest.unchanged { manifest.parent.clone() } else { manifest.id.clone() };
        let (lineage, mut gaps) = (manifest.lineage(), Gaps::of(&self.snapshot));
        gaps.add(planned.left_out.drain(..), &lineage);
        let (mut ancestors, mut chosen_over) = (self.taken.clone(), self.held.chosen_over.clone());
        ancestors.merge(&manifest.ancestors);
        chosen_over.merge(&self.chosen_over);

        let work = manifest
            .fingerprint
            .map(|work| WorkHash { outside: work.outside.filter(|_| self.how.outside), ..work });
        let setup: Option<Vec<_>> = planned.steps.iter().map(|step| step.setup()).collect();
        let print = work.zip(setup).map(|(work, setup)| Print {
            work,
            setup: combined(setup.concat()),
            problems: combined(Vec::new()),
        });
        let gaps = Gaps::joined([(&self.held.gaps, &self.taken), (&gaps, &lineage)]);
        Held { id, ancestors, chosen_over, print, gaps, ..Held::default() }
    }

    fn kind(&self) -> Kind {
        let manifest = &self.snapshot.manifest;
        let is_workspace =
            if manifest.format == 1 { !manifest.ancestors.is_empty() } else { manifest.complete };
        match manifest.id {
            None if manifest.format > 0 && is_workspace => Kind::SavedWorkspace,
            None if manifest.format > 0 => Kind::SavedFiles,
            _ => Kind::Stored,
        }
    }

    /// Whether the workspace has held the snapshot before.
    pub(super) fn goes_back(&self) -> bool {
        self.snapshot.manifest.id.as_ref().is_some_and(|id| self.taken.contains(id))
    }

    /// Force makes the workspace just as a snapshot that the user has named.
    pub(super) fn aim(&self) -> Aim {
        let is_own =
            |id: &SnapshotId| self.files().line().last.is_some_and(|last| last.line() == id.line());
        match &self.how.snapshot {
            _ if !self.how.force || !self.workspace.root().exists() => Aim::Merge,
            _ if self.kind() == Kind::SavedWorkspace => Aim::Return,
            Some(id) if is_own(id) => Aim::Return,
            Some(_) => Aim::Match,
            None => Aim::Merge,
        }
    }
}
