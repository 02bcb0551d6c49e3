//! Hooked turns across the short processes that a harness starts, one for each report.

use std::fs::File;
use std::time::Duration;
use std::{io, thread};

use leftoff_core::{Cancel, Deadline, HookEvent, HookReport, Task};
use leftoff_runs::RunId;

use super::ancestors::Ancestors;
use super::session::{Session, Work};

use super::{PATIENCE, Save, Tools};
use crate::run::ask_for_save_point;
use crate::settings::{
    Choices, Settings, enclosing_run, enclosing_workspace, is_handoff_on, named_task,
};
use crate::{Declarer, Driver, Options, Result, State, Workspace};

/// At a session's end, some harnesses allow only 3 seconds.
const LAST_PATIENCE: Duration = Duration::from_millis(2500);
/// A watcher that nobody has asked for this long ends.
const WATCHER_IDLE: Duration = Duration::from_secs(3600);

/// One call of a harness's hook. The session, the environment and the user's config file say
/// whatever it leaves open.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct HookCall {
    /// The harness's name.
    pub harness: String,
    /// What the hook was told to use.
    pub choices: Choices,
    /// Declare and upload nothing.
    pub no_snapshot: bool,
    /// What the payload says of where the session is; see [`Client::hint`](crate::talk::Client::hint).
    pub hint: Option<std::path::PathBuf>,
}

/// How a hook starts work that must outlive it. Each `call` names its session's workspace and task.
pub trait Background {
    /// Starts [`HookCall::watch`].
    fn watch(&self, call: &HookCall) -> io::Result<()>;

    /// Starts `save` with [`HookCall::driver`], but lets it begin only once `stop` has been called.
    /// Unless that gives true, it then waits for the record, so that this has none of the next
    /// turn's edits or the user's. At the deadline, it is left to go on alone.
    fn save(
        &self,
        call: &HookCall,
        save: &Save,
        stop: &dyn Fn() -> bool,
        deadline: Deadline,
    ) -> io::Result<()>;
}

impl HookCall {
    /// A call that hands off, if there is a task.
    pub fn new(harness: String, choices: Choices) -> Self {
        Self { harness, choices, no_snapshot: false, hint: None }
    }

    /// Acts on a report, within the time that harnesses allow. It changes this process's working
    /// folder to the session's, and looks for the harness among the processes above.
    pub fn handle(&self, report: &HookReport, background: &dyn Background) -> Result<()> {
        if report.events.is_empty() {
            return Ok(());
        }
        let cancel = &Cancel::after(PATIENCE);
        let (usual, last) = (Deadline::after(PATIENCE), Deadline::after(LAST_PATIENCE));
        // A config file that cannot be read must not stop declarations.
        let state = Settings::load(Choices::default())
            .map_or_else(|_| State::from_env(), |it| Ok(it.state))?;
        let enclosing = enclosing_run()?;
        let (mut session, lock) = self.session(report, &state)?;
        let workspace = &Workspace::at(&session.root, state)?;
        // A store or a declarations file with a relative path must not follow the agent around.
        let _ = std::env::set_current_dir(&session.folder);
        workspace.note_hook(&self.harness);
        let call = self.bound(&session, workspace)?;

        let (mut owner, mut saved) = (None, Ok(()));
        let work = match &enclosing {
            Some(run) => joining(run, &report.events),
            None if report.is_about_tools() => session.advance(&report.events),
            None => {
                let ancestors = Ancestors::of_this_process();
                owner = ancestors.harness(&session.ancestors);
                session.ancestors = ancestors.ids();
                let work = session.advance(&report.events);
                // On a full disk too, a turn must be told to end.
                saved = session.save();
                work
            }
        };
        drop(lock);
        let (task, run) = (call.choices.task.clone(), enclosing.as_ref().or(session.turn()));
        workspace.hear(&self.harness, report, self.hint.clone(), task, run);

        let declarer = (!call.no_snapshot)
            .then(|| Declarer::new(workspace, call.choices.task.as_ref(), &Options::from_env()));
        let tools = Tools { workspace, declarer, cwd: report.cwd.as_deref(), cancel };
        if let Some(run) = enclosing.as_ref().filter(|_| !report.is_about_tools()) {
            tools.vouch(run, &self.harness);
        }
        let carry_out = |work| {
            match work {
                Work::Observe(run, event) => tools.observe(run.as_ref(), event),
                Work::Change(change) => {
                    change.make(&call.driver()?, &call.harness, owner, &tools)?;
                }
                // Whoever wraps the harness takes the snapshot, if it is there to hear.
                Work::Save(_)
                    if enclosing.as_ref().is_some_and(|run| ask_for_save_point(workspace, run)) => {
                }
                Work::Save(Save { turn: None, .. }) if call.no_snapshot => {}
                Work::Save(save) => {
                    let patience = if save.is_last || enclosing.is_some() { last } else { usual };
                    background.save(&call, &save, &|| save.stop(&tools), patience)?;
                }
            }
            Ok(())
        };
        // One failure does not stop the rest.
        let done = work.into_iter().map(carry_out).fold(saved, Result::and);
        let starts = |it: &HookEvent| {
            matches!(it, HookEvent::SessionStarted | HookEvent::TurnStarted { .. })
        };
        if enclosing.is_none() && report.events.iter().any(starts) && workspace.wants_watcher() {
            background.watch(&call)?;
        }
        done
    }

    /// The driver for its records and snapshots.
    pub fn driver(&self) -> Result<Driver> {
        let settings = Settings::load(self.choices.clone())?;
        if self.no_snapshot { Ok(Driver::local(settings.workspace()?)) } else { settings.driver() }
    }

    /// Speeds up the workspace's scans, and blocks until none has come for a while.
    pub fn watch(&self) -> Result<()> {
        let workspace = Settings::load(self.choices.clone())?.workspace()?;
        let Some(watcher) = workspace.start_watcher() else { return Ok(()) };
        // Then not even the first prompt waits for a full scan, or for the first checkpoint.
        let _ = Driver::local(workspace.clone()).timeline().warm_up(&Cancel::default());
        while workspace.root().exists() && watcher.idle_for() < WATCHER_IDLE {
            thread::sleep(Duration::from_secs(1));
        }
        Ok(())
    }

    /// The same call, with nothing left to the session.
    fn bound(&self, session: &Session, workspace: &Workspace) -> Result<Self> {
        let mut call = self.clone();
        let task = (call.choices.task.take().or(session.task.clone()))
            .or(named_task(&self.choices)?)
            .or_else(|| workspace.pinned_task());
        call.no_snapshot |= task.is_none() || !is_handoff_on();
        (call.choices.workspace, call.choices.task) = (Some(workspace.root().into()), task);
        Ok(call)
    }

    /// The report's session, bound here and now if it is new. It comes locked unless it is only read.
    fn session(&self, report: &HookReport, state: &State) -> Result<(Session, Option<File>)> {
        let (harness, only_tools) = (&self.harness, report.is_about_tools());
        let find =
            || Some(Session::find(state, harness, report.session.as_ref()?)?.following(state));
        if let Some(session) = find().filter(|_| only_tools) {
            return Ok((session, None));
        }
        // Some harnesses report nothing but edits. A tool that has yet to run waits for no lock.
        let has_edited = report.events.iter().any(|it| matches!(it, HookEvent::FilesEdited(_)));
        let is_kept = !only_tools || has_edited && report.session.is_some();
        let lock = is_kept.then(|| Session::lock(state)).transpose()?;
        // A resumed session starts again, but some harnesses report the first prompt before the start.
        let starts = report.events.contains(&HookEvent::SessionStarted);
        if let Some(session) = find().filter(|session| !starts || session.early_turn().is_some()) {
            return Ok((session, lock));
        }
        let workspace = match self.choices.workspace.clone().or_else(enclosing_workspace) {
            Some(folder) => Workspace::at(&folder, state.clone())?,
            None => Workspace::around(
                report.cwd.as_deref().filter(|folder| folder.is_dir()).unwrap_or(".".as_ref()),
                state.clone(),
            )?,
        };
        let named = named_task(&self.choices)?;
        let is_chosen = self.choices.workspace.is_some() || enclosing_workspace().is_some();
        let earlier = find().and_then(|session| Workspace::at(&session.root, state.clone()).ok());
        let home = (!is_chosen).then(|| home_of(&workspace, earlier, named.as_ref())).flatten();
        let workspace = home.unwrap_or(workspace);
        let task = named.or_else(|| workspace.pinned_task());
        // Without an id, the workspace is all that tells sessions apart.
        let id = report.session.clone().unwrap_or_else(|| workspace.root().display().to_string());
        let known = Session::find(state, harness, &id)
            .filter(|session| report.session.is_none() && session.turn().is_some());
        let session = known.unwrap_or_else(|| Session::bind(&workspace, harness, &id, task));
        if is_kept {
            session.save()?;
        }
        Ok((session, lock))
    }
}

/// The workspace whose task a session keeps, although it starts in a linked work tree: the one that
/// it was in `earlier`, or else the main one around it.
fn home_of(
    here: &Workspace,
    earlier: Option<Workspace>,
    named: Option<&Task>,
) -> Option<Workspace> {
    let is_linked = |it: &Workspace| it.work_trees().iter().skip(1).any(|root| root == here.root());
    let home = earlier.filter(is_linked).or_else(|| here.main_around())?;
    let task = home.pinned_task()?;
    named.or(here.pinned_task().as_ref()).is_none_or(|own| *own == task).then_some(home)
}

/// Under a run that someone else began, all belongs to that run, and an end is only a save point.
fn joining<'a>(run: &RunId, events: &'a [HookEvent]) -> Vec<Work<'a>> {
    let work = events.iter().filter_map(|event| match event {
        HookEvent::TurnEnded | HookEvent::SessionEnded => Some(Work::Save(Save::default())),
        _ => event.is_about_tool().then(|| Work::Observe(Some(run.clone()), event)),
    });
    work.collect()
}
