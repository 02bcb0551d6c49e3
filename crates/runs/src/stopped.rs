//! The end of a run that was stopped on a watcher's word, mended by a full scan that follows.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use leftoff_core::Cancel;
use leftoff_timeline::{CheckpointId, Difference, Moment, Seen, Trigger, View};

use crate::compare::lost_from_sight;
use crate::disk::{FileTime, changed_at, timestamp};
use crate::ending::Ending;
use crate::saved::Start;
use crate::spans::TICK;
use crate::{RunId, Runs};

pub(crate) struct Stopped {
    pub(crate) at: FileTime,
    pub(crate) state: CheckpointId,
    /// That state, with the mended files.
    pub(crate) view: Arc<View>,
    /// The files that it lacks, each with the later state that has it.
    pub(crate) mended: HashMap<PathBuf, CheckpointId>,
    /// Those of them that were written unheard, and when.
    pub(crate) unheard: HashMap<PathBuf, FileTime>,
}

impl Runs {
    /// `None` if the run was not stopped, or its last state is gone.
    pub(crate) fn stopped(
        &self,
        id: &RunId,
        ending: &Ending,
        start: &Start,
        before: &View,
        cancel: &Cancel,
    ) -> Option<Stopped> {
        let (state, at) = (ending.state.clone()?, ending.noted_at?);
        let view = self.timeline.view(&state).ok()?.into();
        let (mended, unheard) = Default::default();
        let mut stopped = Stopped { at, state, view, mended, unheard };
        // A workspace that has gone since leaves the watcher's word.
        if let Err(error) = self.mend(id, &mut stopped, start, before, cancel)
            && self.root().exists()
        {
            tracing::warn!("the end of {id} could not be checked by a full scan: {error}");
        }
        Some(stopped)
    }

    fn mend(
        &self,
        id: &RunId,
        stopped: &mut Stopped,
        start: &Start,
        before: &View,
        cancel: &Cancel,
    ) -> io::Result<()> {
        self.root().metadata()?;
        let lost = lost_from_sight(before, &stopped.view)?;
        if self.timeline.rescan(Some(&stopped.state), cancel)? && lost.is_empty() {
            return Ok(());
        }
        let locked = self.timeline.lock(cancel)?;
        let (now, view) = self.look_since(before, &locked)?;
        let during = timestamp(start.began) - TICK..timestamp(stopped.at);
        // A watcher hears of every name that comes or goes.
        let unheard = stopped.view.differences(&view)?.into_iter().filter_map(|difference| {
            let Difference { path, before: Seen::File(_), after: Seen::File(_) } = difference
            else {
                return None;
            };
            let at = changed_at(&path.symlink_metadata().ok()?);
            during.contains(&timestamp(at)).then_some((path, at))
        });
        let unheard: HashMap<_, _> = unheard.collect();
        let paths: Vec<_> =
            lost.into_iter().map(|it| it.path).chain(unheard.keys().cloned()).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let later = locked.keep(now, Moment::new(Trigger::RunEnd).in_run(Some(id)))?.state;
        let (kept, mut files) = (self.timeline.view(&later)?, Vec::new());
        for path in paths {
            if let Seen::File(file) = kept.get(&path)? {
                files.push((path, Some(file)));
            }
        }
        stopped.view = self.timeline.view(&stopped.state)?.with(files.clone()).into();
        stopped.mended = files.into_iter().map(|(path, _)| (path, later.clone())).collect();
        stopped.unheard = unheard;
        Ok(())
    }
}
