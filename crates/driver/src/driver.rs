use leftoff_core::{Cancel, HookReport};
use leftoff_runs::{About, Record, RunId, Runs, Status};
use leftoff_terminal::Masker;

use crate::hooks::{PATIENCE, Tools};
use crate::records::Outbox;
use crate::{Pipeline, Result, Workspace};

/// The longest title that is kept, in characters.
const LONGEST_TITLE: usize = 200;

/// Records runs in one workspace and, if it has a [`Pipeline`], hands them off. Cloning is cheap.
///
/// Use [`run`](Self::run) to wrap an agent's process, or [`begin`](Self::begin) and
/// [`end`](Self::end) around an agent that you start yourself. To record each of its turns,
/// [`follow`](Self::follow) its hook's reports.
#[derive(Clone)]
pub struct Driver {
    pub(crate) workspace: Workspace,
    pub(crate) runs: Runs,
    pub(crate) pipeline: Option<Pipeline>,
}

impl Driver {
    /// A driver that keeps the timeline and local records, and declares, uploads and fetches nothing.
    pub fn local(workspace: Workspace) -> Self {
        Self { runs: Runs::new(workspace.timeline(None)), workspace, pipeline: None }
    }

    /// A driver whose records travel with the pipeline's snapshots.
    pub fn new(pipeline: Pipeline) -> Self {
        Self {
            runs: pipeline.runs(),
            workspace: pipeline.workspace.clone(),
            pipeline: Some(pipeline),
        }
    }

    /// Its workspace.
    pub fn workspace(&self) -> &Workspace {
        &self.workspace
    }

    /// Its pipeline.
    pub fn pipeline(&self) -> Option<&Pipeline> {
        self.pipeline.as_ref()
    }

    /// The local records, to read, undo or remove.
    pub fn runs(&self) -> &Runs {
        &self.runs
    }

    /// Opens a run, with secrets in its title and command masked. This blocks, and is local.
    pub fn begin(&self, id: &RunId, mut about: About, cancel: &Cancel) -> Result<()> {
        about.task = about.task.or(self.pipeline.as_ref().map(|pipeline| pipeline.task.clone()));
        let first = masked(&about, &self.workspace.masker());
        self.runs.begin(id, first.clone(), cancel)?;
        // Its scan may have come across more credential files.
        let second = masked(&about, &self.workspace.masker());
        if (&second.title, &second.command) != (&first.title, &first.command) {
            self.runs.begin(id, second, cancel)?;
        }
        self.send_later(id);
        Ok(())
    }

    /// Closes a run, and gives its record. This blocks, is local, and can be repeated.
    pub fn end(
        &self,
        id: &RunId,
        status: Status,
        exit_code: Option<i32>,
        cancel: &Cancel,
    ) -> Result<Record> {
        Ok(self.runs.end(id, status, exit_code, cancel)?)
    }

    /// Makes a record travel with the next snapshot.
    pub fn send_later(&self, id: &RunId) {
        self.pipeline
            .iter()
            .for_each(|pipeline| Outbox::new(&self.workspace, &pipeline.task).add(id));
    }

    /// Declares the edits that a hook saw, and marks them as the run's own. Failures are warnings.
    pub fn observe(&self, run: Option<&RunId>, report: &HookReport) {
        let tools = Tools {
            workspace: &self.workspace,
            declarer: self.pipeline.as_ref().map(Pipeline::declarer),
            cwd: report.cwd.as_deref(),
            cancel: &Cancel::after(PATIENCE),
        };
        report.events.iter().for_each(|event| tools.observe(run, event));
    }
}

/// The title is cut short only once it is masked, or part of a secret could be left.
fn masked(about: &About, masker: &Masker) -> About {
    let title = about.title.as_ref().map(|title| masker.mask(title)).unwrap_or_default();
    let first_line = title.lines().map(str::trim).find(|line| !line.is_empty());
    About {
        title: first_line.map(|line| format!("{line:.LONGEST_TITLE$}")),
        command: masker.mask_parts(&about.command, " "),
        ..about.clone()
    }
}
