//! What is done before and after an agent's tool runs. The agent waits meanwhile, at every call.
//! So this takes no lock on the sessions, looks at no process and builds no sink.

use std::path::{Path, PathBuf};

use leftoff_core::{Cancel, HookEvent};
use leftoff_runs::{RunId, Runs};
use leftoff_timeline::{Moment, Trigger};
use tracing::warn;

use crate::declare::absolute_paths;
use crate::{Declarer, Workspace};

/// Acts on the tool calls in one report. Failures are warnings.
pub(crate) struct Tools<'a> {
    pub(crate) workspace: &'a Workspace,
    /// None if nothing is handed off.
    pub(crate) declarer: Option<Declarer>,
    /// The report's folder.
    pub(crate) cwd: Option<&'a Path>,
    /// Set before the harness gives up on its hook.
    pub(crate) cancel: &'a Cancel,
}

impl Tools<'_> {
    /// `run` is the open turn's, or the one that encloses the harness.
    pub(crate) fn observe(&self, run: Option<&RunId>, event: &HookEvent) {
        let absolute = |paths| absolute_paths(paths, self.cwd, self.workspace.root());
        match event {
            HookEvent::FilesEdited(paths) => self.after_edit(run, &absolute(paths)),
            // The tool no longer waits.
            _ if self.cancel.check().is_err() => {}
            HookEvent::CommandStarting { command } => self.before_command(run, command),
            HookEvent::EditStarting(paths) => self.before_edit(run, &absolute(paths)),
            _ => {}
        }
    }

    fn before_command(&self, run: Option<&RunId>, command: &str) {
        let moment = Moment::new(Trigger::Command).in_run(run).labelled(Some(command.into()));
        if let Err(error) = self.runs().timeline().take(moment, self.cancel) {
            warn!("there is no checkpoint before a command: {error}");
        }
    }

    fn before_edit(&self, run: Option<&RunId>, paths: &[PathBuf]) {
        let moment = Moment::new(Trigger::Edit).in_run(run);
        if let Err(error) = self.runs().timeline().take_before_edit(paths, moment, self.cancel) {
            warn!("there is no checkpoint before an edit: {error}");
        }
    }

    fn runs(&self) -> Runs {
        Runs::new(self.workspace.timeline(self.declarer.clone()))
    }

    fn after_edit(&self, run: Option<&RunId>, paths: &[PathBuf]) {
        self.declarer.iter().for_each(|declarer| declarer.declare_edited(paths));
        if let Some(run) = run.filter(|_| !paths.is_empty())
            && let Err(error) = self.runs().claim(run, paths)
        {
            warn!("edits were not marked as those of {run}: {error}");
        }
    }
}
