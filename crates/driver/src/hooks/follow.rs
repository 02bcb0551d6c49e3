//! Hooked turns in a process that hears from its agent directly, and outlasts the session.

use leftoff_core::{Cancel, HookEvent, HookReport};
use leftoff_runs::RunId;

use super::session::{Session, Work};
use super::{Save, Tools};
use crate::{Driver, Pipeline, Result};

impl Driver {
    /// Does the local part of what `leftoff hook` does, in this process and with this driver's
    /// workspace and task. `harness` is any name for the agent. Gives the run of the turn that is
    /// open afterwards. A turn that is open when this process dies shows as interrupted.
    ///
    /// This blocks, and the agent should wait for it. Then let the agent go on, even after an
    /// error, and call [`hand_off`](Self::hand_off).
    pub fn follow(
        &self,
        harness: &str,
        report: &HookReport,
        cancel: &Cancel,
    ) -> Result<Option<RunId>> {
        let workspace = self.workspace();
        workspace.note_hook(harness);
        let lock =
            (!report.is_about_tools()).then(|| Session::lock(workspace.state())).transpose()?;
        // A program with several workspaces may well give their sessions the same id.
        let id = report.session.as_deref().unwrap_or_default();
        let id = format!("{}\0{id}", workspace.root().display());
        let mut session = Session::bind(workspace, harness, &id, None);
        let work = session.advance(&report.events);
        let saved = lock.map_or(Ok(()), |_lock| session.save());

        let task = self.pipeline().map(|pipeline| pipeline.task.clone());
        workspace.hear(harness, report, None, task, session.turn());

        let declarer = self.pipeline().map(Pipeline::declarer);
        let tools = Tools { workspace, declarer, cwd: report.cwd.as_deref(), cancel };
        let carry_out = |work| match work {
            Work::Observe(run, event) => {
                tools.observe(run.as_ref(), event);
                Ok(())
            }
            Work::Change(change) => change.make(self, harness, Some(std::process::id()), &tools),
            Work::Save(save) => save.record(self, cancel),
        };
        // One failure does not stop the rest.
        work.into_iter().map(carry_out).fold(saved, Result::and)?;
        Ok(session.turn().cloned())
    }

    /// Takes a snapshot if this report, which has been [followed](Self::follow), ended a turn or
    /// the session. Calls that overlap share their snapshots. That the store fails is a warning.
    pub async fn hand_off(&self, report: &HookReport) -> Result<()> {
        let is_last = report.events.contains(&HookEvent::SessionEnded);
        if is_last || report.events.contains(&HookEvent::TurnEnded) {
            Save { turn: None, is_last }.send(self).await?;
        }
        Ok(())
    }
}
