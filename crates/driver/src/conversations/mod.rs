//! A workspace's conversations: hearing of them, showing them, and going on with one.

mod receive;
mod send;

use std::cell::LazyCell;
use std::path::PathBuf;

use jiff::Timestamp;
use leftoff_conversations::{
    Carried, Client, Conversation, Cut, Fork, Heard, Placed, Secrets, Shelf, Site, Span, client,
};
use leftoff_core::{Cancel, HookEvent, HookReport, Task, Transfer};
use leftoff_runs::{RunId, Summary};
use leftoff_timeline::Trigger;
use tracing::warn;

pub(crate) use receive::receive_in_hand;
pub(crate) use send::forgive_losses;

use crate::download::{fetch, patient};
use crate::error::{blocking, list};
use crate::{Driver, Error, History, Listed, Point, Result, Workspace};

/// How far to look for secrets that no scan has come across.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Search {
    /// A hook or a run has scanned the workspace.
    Top,
    Throughout,
}

impl Workspace {
    fn shelf_folder(&self) -> PathBuf {
        self.private("conversations")
    }

    fn site(&self, cancel: Cancel) -> Site {
        let state = self.state();
        let home = state.home.clone().unwrap_or_else(|| state.folder.clone());
        Site { workspace: self.root().into(), home, scratch: state.scratch(), cancel }
    }

    /// Opens the shelf for some work, and saves it. This blocks.
    fn with_shelf<T>(
        &self,
        (search, cancel): (Search, Cancel),
        work: impl FnOnce(&mut Shelf, Secrets<'_>) -> Result<T>,
    ) -> Result<T> {
        let masker = LazyCell::new(|| {
            let is_thorough = search == Search::Throughout;
            let masker = if is_thorough { self.masker_after_search() } else { self.masker() };
            masker.with_prints(self.remembered_variables())
        });
        let edition = LazyCell::new(|| self.edition_of_secrets());
        let secrets =
            Secrets { mask: &|pieces| masker.mask_parts(pieces, ""), edition: &|| *edition };
        let mut shelf = Shelf::open(&self.shelf_folder(), self.site(cancel))?;
        let done = work(&mut shelf, secrets)?;
        shelf.save()?;
        Ok(done)
    }

    /// The same off the runtime, for someone who waits for it.
    async fn at_shelf<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Shelf, Secrets<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (workspace, cancel) = (self.clone(), crate::pipeline::CancelOnDrop::default());
        let flag = cancel.0.clone();
        blocking(move || workspace.with_shelf((Search::Throughout, flag), work)).await
    }

    /// Notes a turn's start or end. `run` is the one that is open after the report.
    pub(crate) fn hear(
        &self,
        harness: &str,
        report: &HookReport,
        hint: Option<PathBuf>,
        task: Option<Task>,
        run: Option<&RunId>,
    ) {
        let (Ok(client), Some(id)) = (client(harness), &report.session) else { return };
        let heard = Heard::new(client, id, hint, task);
        let heard = match (report.events.last(), run) {
            (Some(HookEvent::TurnStarted { prompt }), Some(run)) => {
                self.remember_variables();
                heard.starting(&self.site(Cancel::default()), run.as_str(), prompt.as_deref())
            }
            (Some(HookEvent::TurnEnded | HookEvent::SessionEnded), _) => heard,
            _ => return,
        };
        if let Err(error) = heard.tell(&self.shelf_folder()) {
            warn!("the session {id} may not travel: {error}");
        }
    }

    /// Says that a session is about to go on in this run, in case no hook does.
    pub fn note_resumed(&self, placed: &Placed, run: &RunId) {
        let events = vec![HookEvent::TurnStarted { prompt: None }];
        let report = HookReport { session: Some(placed.session.clone()), cwd: None, events };
        self.hear(placed.client.name(), &report, None, None, Some(run));
    }
}

impl Driver {
    /// Puts the latest conversation, or the one whose id starts with `session`, where its client
    /// looks for it. For another client to go on `with`, it is written as a new session of that.
    pub async fn resume(
        &self,
        session: Option<String>,
        with: Option<&'static dyn Client>,
    ) -> Result<Placed> {
        let task = self.pipeline.as_ref().map(|pipeline| pipeline.task.clone());
        let resume = move |shelf: &mut Shelf, secrets: Secrets<'_>| {
            shelf.search(true);
            Ok(shelf.resume(task.as_ref(), session.as_deref(), with, secrets)?)
        };
        self.workspace.at_shelf(resume).await
    }

    /// Finds the conversation as it was at that moment. No client sees a change.
    pub async fn plan_fork(&self, point: &Point) -> Result<Fork> {
        let cut = match point {
            Point::Run(run) => {
                let start = self.history().find(run.as_str()).await?.summary.started_at;
                Cut::Before(run.to_string(), start)
            }
            Point::Snapshot(id) => {
                Cut::After(None, self.stored_manifest(id).await?.created_at.unwrap_or_default())
            }
            Point::Checkpoint(checkpoint) => {
                match (checkpoint.moment.reason, checkpoint.moment.run.clone()) {
                    (Trigger::RunStart, Some(run)) => Cut::Before(run, checkpoint.time),
                    (Trigger::Command | Trigger::Edit | Trigger::Timer, Some(run)) => {
                        Cut::During(run, checkpoint.time)
                    }
                    (_, run) => Cut::After(run, checkpoint.time),
                }
            }
        };
        let plan = move |shelf: &mut Shelf, secrets: Secrets<'_>| {
            shelf.search(true);
            Ok(shelf.plan_fork(&cut, secrets)?)
        };
        self.workspace.at_shelf(plan).await
    }

    /// Gives the client a new session with the turns up to then. `None` if there were none.
    pub async fn fork(&self, fork: Fork) -> Result<Option<Placed>> {
        self.workspace.at_shelf(|shelf, secrets| Ok(shelf.fork(fork, secrets)?)).await
    }
}

impl History {
    /// What was said in a run, with secrets masked. `None` if no conversation is known for it.
    pub async fn conversation(&self, listed: &Listed) -> Result<Option<Conversation>> {
        let Summary { id, harness, started_at, ended_at, .. } = listed.summary.clone();
        let end = ended_at.unwrap_or(Timestamp::MAX);
        let span = Span { run: id.to_string(), harness, start: started_at, end };
        if !listed.local
            && let Some(stored) = self.stored_conversation(listed, &span).await?
        {
            return Ok(Some(stored));
        }
        let workspace = self.driver.workspace.clone();
        let read = move |shelf: &mut Shelf, secrets: Secrets<'_>| {
            shelf.search(false);
            Ok(shelf.of_run(&span, secrets)?)
        };
        blocking(move || workspace.with_shelf((Search::Top, Cancel::default()), read)).await
    }

    async fn stored_conversation(
        &self,
        listed: &Listed,
        span: &Span,
    ) -> Result<Option<Conversation>> {
        let Some((carried, pipeline)) = self.carried(listed).await else { return Ok(None) };
        let stored = carried.snapshot(pipeline, patient()).await?;
        let versions = Carried::by(&stored.manifest).versions;
        let versions: Vec<_> = versions.iter().filter_map(|it| span.narrow(it)).collect();
        let mut names: Vec<_> = versions.iter().flat_map(|it| it.contents()).cloned().collect();
        names.sort();
        names.dedup();
        let transfer = Transfer::new(patient(), self.driver.workspace.state().scratch());
        let (blobs, failed) = fetch(pipeline.sink.as_ref(), stored, names, &transfer).await;
        let versions = versions.iter().map(|it| it.map(|name| blobs.get(name).cloned()));
        let damaged = || Error::Conversation(std::io::Error::other(list(&failed)).into());
        let (versions, span) =
            (versions.collect::<Option<Vec<_>>>().ok_or_else(damaged)?, span.clone());
        blocking(move || Ok(leftoff_conversations::of_run(&span, &versions)?)).await
    }
}
