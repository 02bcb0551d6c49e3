//! What a workspace has taken in, once a restore is done.

use leftoff_core::{Lineage, Manifest, Task, WorkHash};
use leftoff_timeline::{Print, Written, combined};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::Job;
use super::plan::Planned;
use crate::gaps::Gaps;
use crate::held::{Held, Line};
use crate::identity::Witness;
use crate::{Declarer, Result};

/// A workspace's place in a task's history before a restore. The checkpoint that was saved has it.
#[derive(Serialize, Deserialize)]
pub(super) struct Before {
    pub(super) task: Option<Task>,
    ancestors: Lineage,
    gaps: Gaps,
}

impl Before {
    pub(super) fn of(written: &Written) -> Option<Self> {
        Self::deserialize(written.note.as_ref()?).ok()
    }
}

/// What a job does to the workspace's place in its task's history.
enum Move {
    /// It takes in a stored snapshot.
    On,
    /// It takes a restore back.
    Back(Before),
    /// None. To others, it is as if the user had made the changes.
    Stay,
}

impl Job {
    /// In state format 1, a restore saved the workspace or some files as a snapshot with no id.
    fn is_saved_folder(&self) -> bool {
        let manifest = &self.snapshot.manifest;
        manifest.id.is_none() && manifest.format > 0 && self.snapshot.kept.is_none()
    }

    pub(super) fn is_saved_workspace(&self) -> bool {
        self.is_saved_folder() && !self.snapshot.manifest.ancestors.is_empty()
    }

    fn movement(&self) -> Move {
        if self.is_saved_workspace() {
            // Its `ancestors` name the snapshot that had overwritten the work.
            let (ancestors, gaps) = Default::default();
            Move::Back(Before { task: self.task.clone(), ancestors, gaps })
        } else if self.is_saved_folder() || !self.only().is_empty() {
            Move::Stay
        } else if self.snapshot.kept.is_some() {
            self.rewind
                .as_ref()
                .and_then(|it| Before::of(&it.written))
                .map_or(Move::Stay, Move::Back)
        } else {
            Move::On
        }
    }

    pub(super) fn note_to_take_back(&self) -> Option<serde_json::Value> {
        let (task, ancestors, gaps) =
            (self.task.clone(), self.taken.clone(), self.held.gaps.clone());
        let before =
            (!matches!(self.movement(), Move::Stay)).then_some(Before { task, ancestors, gaps });
        serde_json::to_value(before?).ok()
    }

    pub(super) fn remember(&self, planned: &mut Planned) -> Result<()> {
        let is_checkpoint = self.snapshot.kept.is_some();
        if is_checkpoint {
            // What a checkpoint lacks must not pass for deleted by the workspace that had it.
            let then = self.rewind.as_ref().and_then(|rewind| rewind.identity.as_deref());
            self.workspace.be_again(then.filter(|_| planned.restored.is_complete()))?;
        }
        // The folder or its `.git` may be new.
        self.workspace.identity()?;
        let (files, nothing) = (self.files(), Manifest::default());
        let held = match self.movement() {
            Move::On => Some((
                Held { line_at: files.line().last, ..self.taking_in(planned) },
                &self.snapshot.manifest,
            )),
            Move::Back(Before { ancestors, gaps, .. }) => {
                // The old line may have gone on with what is now taken back, and so claims it.
                files.save_line(&Line::default())?;
                Some((Held { ancestors, gaps, ..Held::default() }, &nothing))
            }
            Move::Stay => None,
        };
        if let Some((held, manifest)) = held {
            // What the restore kept may be left behind later.
            let mut listed =
                [std::mem::take(&mut planned.listed), self.held.listed.clone()].concat();
            listed.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
            listed.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
            let witnesses = Witness::newest(self.workspace.root(), &listed);
            files.save_held(&Held { listed, witnesses, ..held }, manifest, &self.snapshot.blobs)?;
            files.sync_held()?;
        }
        if is_checkpoint {
            return Ok(());
        }
        if let Some(task) = &self.task {
            self.workspace.pin(Some(task))?;
        }
        let declarer = Declarer::new(&self.workspace, self.task.as_ref(), &self.options);
        if (self.task.is_some() || self.options.declarations_file.is_some())
            && let Err(error) = declarer.file.append(&planned.declare)
        {
            warn!("the restored files may not survive the next handoff: {error}");
        }
        Ok(())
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
        let setup: Option<Vec<_>> = planned.write.steps.iter().map(|step| step.setup()).collect();
        let print = work.zip(setup).map(|(work, setup)| Print {
            work,
            setup: combined(setup.concat()),
            problems: combined(Vec::new()),
        });
        let gaps = Gaps::joined([(&self.held.gaps, &self.taken), (&gaps, &lineage)]);
        Held { id, ancestors, chosen_over, print, gaps, ..Held::default() }
    }
}
