//! What is done before and after an agent's tool runs. The agent waits meanwhile, at every call.
//! So this takes no lock on the sessions, looks at no process and builds no sink.

use std::path::{Path, PathBuf};

use leftoff_core::{Cancel, HookEvent, Registry};
use leftoff_runs::{RunId, Runs, ToolUse};
use leftoff_timeline::{CheckpointId, Moment, Trigger, real_path};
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
            HookEvent::CommandEnded { command } if run.is_some() => {
                self.after_command(run, command)
            }
            HookEvent::EditStarting(paths) => self.before_edit(run, &absolute(paths)),
            _ => {}
        }
    }

    fn before_command(&self, run: Option<&RunId>, command: &str) {
        let within = self.enter(|root| self.is_in(root));
        let state = self
            .checkpoint(Moment::new(Trigger::Command).in_run(run).labelled(Some(command.into())));
        self.mark(run, ToolUse::CommandStart(command, state.as_ref()), within);
    }

    fn after_command(&self, run: Option<&RunId>, command: &str) {
        // Not every harness says where a command has gone.
        let names = |root: &Path| {
            root.file_name().is_some_and(|it| command.contains(&*it.to_string_lossy()))
        };
        let within =
            self.enter(|root| self.is_in(root) || command.contains("worktree add") && names(root));
        let state = self.checkpoint(Moment::new(Trigger::CommandEnd).in_run(run));
        self.mark(run, ToolUse::CommandEnd(command, state.as_ref()), within);
    }

    fn before_edit(&self, run: Option<&RunId>, paths: &[PathBuf]) {
        let within = self.enter(|root| paths.iter().any(|path| path.starts_with(root)));
        let moment = Moment::new(Trigger::Edit).in_run(run);
        if let Err(error) = self.runs().timeline().take_before_edit(paths, moment, self.cancel) {
            warn!("there is no checkpoint before an edit: {error}");
        }
        self.mark(run, ToolUse::EditStart(paths), within);
    }

    fn after_edit(&self, run: Option<&RunId>, paths: &[PathBuf]) {
        self.declarer.iter().for_each(|declarer| declarer.declare_edited(paths));
        let Some(run) = run.filter(|_| !paths.is_empty()) else { return };
        if let Err(error) = self.runs().claim(run, paths) {
            warn!("edits were not marked as those of {run}: {error}");
        }
        self.mark(Some(run), ToolUse::EditEnd(paths), None);
    }

    fn checkpoint(&self, moment: Moment) -> Option<CheckpointId> {
        let taken = self.runs().timeline().take(moment, self.cancel);
        Some(taken.inspect_err(|error| warn!("a command has no checkpoint: {error}")).ok()?.state)
    }

    fn is_in(&self, root: &Path) -> bool {
        self.cwd.is_some_and(|cwd| real_path(cwd).starts_with(root))
    }

    fn enter(&self, picks: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        let entered = self.workspace.enter(picks);
        entered.inspect_err(|error| warn!("a work tree is not followed: {error}")).ok()?
    }

    /// Says that the run's tools are all reported, if this harness's are.
    pub(crate) fn vouch(&self, run: &RunId, harness: &str) {
        if Registry::hook(harness).is_ok_and(|hook| hook.reports_tools()) {
            self.mark(Some(run), ToolUse::Reported, None);
        }
    }

    fn mark(&self, run: Option<&RunId>, used: ToolUse<'_>, within: Option<PathBuf>) {
        if let Some(run) = run
            && let Err(error) = self.runs().mark(run, used, within.as_deref(), self.cancel)
        {
            warn!("a tool's use was not noted for {run}: {error}");
        }
    }

    pub(super) fn runs(&self) -> Runs {
        Runs::new(self.workspace.timeline(self.declarer.clone()))
    }
}
