//! What a user's word for a moment stands for.

use jiff::Timestamp;
use leftoff_core::{Cancel, Manifest, SnapshotId};
use leftoff_runs::{Error as RunsError, RunId};
use leftoff_timeline::{Checkpoint, Trigger};

use crate::download::patient;
use crate::error::blocking;
use crate::{Driver, Error, Result};

/// Something that names a moment of a workspace.
#[derive(Clone, Debug, PartialEq, Eq)]

pub enum Point {
    /// One on its timeline.
    Checkpoint(Checkpoint),
    /// A run, here or elsewhere. As a moment, it is the one before it began.
    Run(RunId),
    /// One of its task's snapshots.
    Snapshot(SnapshotId),
}

/// The only one of `found`, if there is any.
fn only<T>(text: &str, mut found: Vec<T>, id: impl Fn(&T) -> String) -> Result<Option<T>> {
    match found.len() {
        0 | 1 => Ok(found.pop()),
        _ => Err(Error::Ambiguous(text.to_owned(), found.iter().map(id).collect())),
    }
}

impl Driver {
    /// Finds what `text` stands for: an id, `last`, a label, an age such as `20m`, or the start of
    /// an id. They are tried in that order, and the store only if nothing here fits.
    pub async fn find(&self, text: &str) -> Result<Point> {
        let (driver, own) = (self.clone(), text.to_owned());
        let here = blocking(move || driver.find_here(&own)).await;
        let is_whole_id = matches!(&here, Ok(Some(Point::Run(run))) if run.as_str() == text);
        // A short name of a run from elsewhere may well be the start of some id here.
        if text.len() < 4
            && !is_whole_id
            && (text == "0" || humantime::parse_duration(text).is_err())
            && let Ok(listed) = self.history().find(text).await
            && listed.summary.id.as_str() == text
        {
            return Ok(Point::Run(listed.summary.id));
        } else if let Some(point) = here? {
            return Ok(point);
        }
        // One request, where a search of the history takes several.
        if let (Some(pipeline), Ok(id)) = (&self.pipeline, text.parse())
            && let Ok(Some(_)) = pipeline.sink.get(&pipeline.task, &id, patient()).await
        {
            return Ok(Point::Snapshot(id));
        }
        match self.history().find(text).await {
            Ok(listed) => Ok(Point::Run(listed.summary.id)),
            Err(Error::Runs(RunsError::NoSuchRun(_) | RunsError::InvalidId(_))) => {
                let found = match &self.pipeline {
                    Some(pipeline) => pipeline.store().find(&pipeline.task, text).await?,
                    None => None,
                };
                found.map(Point::Snapshot).ok_or_else(|| Error::NoSuchMoment(text.to_owned()))
            }
            Err(error) => Err(error),
        }
    }

    /// The manifest of one of its task's snapshots. It may be [abridged](Manifest::abridged).
    pub async fn stored_manifest(&self, id: &SnapshotId) -> Result<Manifest> {
        let pipeline = self.pipeline.as_ref().ok_or(Error::NoTask)?;
        Ok(pipeline.choose(Some(id)).await?.stored.manifest)
    }

    /// Whether `text` stands for anything, or several things, without asking the store.
    pub fn has_moment(&self, text: &str) -> bool {
        !matches!(self.find_here(text), Ok(None))
    }

    fn find_here(&self, text: &str) -> Result<Option<Point>> {
        self.import_saved();
        let timeline = self.timeline();
        let mut started =
            if text.is_empty() { Vec::new() } else { timeline.starting_with(text)? };
        if let Some(exact) = started.pop_if(|checkpoint| checkpoint.id.as_str() == text) {
            return Ok(Some(Point::Checkpoint(exact)));
        }
        let run = match self.runs.resolve(text) {
            Ok(run) if run.as_str() == text => return Ok(Some(Point::Run(run))),
            Err(RunsError::NoSuchRun(_) | RunsError::InvalidId(_)) => Ok(None),
            run => run.map(Some),
        };
        if text == "last" {
            let now = || timeline.lock(&Cancel::default())?.look(Vec::new());
            let last = timeline.before_last_change(now)?.ok_or(Error::NothingChanged)?;
            return Ok(Some(Point::Checkpoint(last)));
        }
        let labelled = timeline.labelled(text)?.into_iter();
        if let Some(labelled) = labelled.min_by_key(|it| it.moment.reason != Trigger::Manual) {
            return Ok(Some(Point::Checkpoint(labelled)));
        }
        // Many an id starts as an age does. A longer text is the id, if there is one.
        let age = humantime::parse_duration(text).ok().filter(|_| text != "0");
        if let Some(age) =
            age.filter(|_| text.len() < 4 || started.is_empty() && !matches!(run, Ok(Some(_))))
        {
            let then = Timestamp::now().saturating_sub(age).unwrap_or(Timestamp::MIN);
            let found = timeline.list(1, |it| it.time <= then)?.pop().map(Point::Checkpoint);
            return found.map(Some).ok_or_else(|| Error::NoSuchMoment(text.to_owned()));
        }
        match run? {
            Some(run) => Ok(Some(Point::Run(run))),
            None => Ok(only(text, started, |it| it.id.to_string())?.map(Point::Checkpoint)),
        }
    }

    /// The checkpoints at which a run began and, if it has, ended.
    pub(crate) fn ends_of(&self, run: &RunId) -> Result<(Checkpoint, Option<Checkpoint>)> {
        let mut own = self.timeline().of_run(run.as_str())?;
        let end = own.first().filter(|it| it.moment.reason == Trigger::RunEnd).cloned();
        let start = own.pop_if(|it| matches!(it.moment.reason, Trigger::RunStart | Trigger::Undo));
        Ok((start.ok_or_else(|| Error::NotOnTimeline(run.clone()))?, end))
    }
}
