//! Bringing an open run's record up to date.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use leftoff_core::{Cancel, Content};
use leftoff_timeline::{Locked, Look, Moment, Trigger, View};

use crate::compare::{Compared, Comparison, Found, lost_from_sight};
use crate::contents::Contents;
use crate::describe::describe;
use crate::disk::Disk;
use crate::ending::Ending;
use crate::saved::{Change, FileState, Saved, Side};
use crate::{Error, Result, RunId, Runs};

/// Why a record is brought up to date.
#[derive(Clone, Copy)]
pub(crate) enum Purpose<'a> {
    /// It is shown, and not stored.
    Look,
    /// The same, with all that an undo would write at hand.
    Plan,
    Checkpoint,
    End(&'a Ending),
}

impl Runs {
    pub(crate) fn refreshed(
        &self,
        mut saved: Saved,
        purpose: Purpose<'_>,
        cancel: &Cancel,
    ) -> Result<Saved> {
        let id = &saved.record.summary.id;
        let start = saved.state.start.as_ref().ok_or_else(|| Error::NotCaptured(id.clone()))?;
        let contents = &Contents::new(&self.timeline);
        let before = contents.view(&start.state)?;
        let ending = if let Purpose::End(ending) = purpose { Some(ending) } else { None };
        let stopped = ending.and_then(|it| self.stopped(id, it, start, &before, cancel));
        let (root, stopped) = (self.root(), stopped.as_ref());
        let compare = |after: &View, end| {
            let trace = &self.trace(id, start, [&before, after], stopped)?;
            let before = &*before;
            let mut compared =
                Comparison { root, start, before, after, end, stopped, contents, trace }.run()?;
            let (changes, open) = (&mut compared.changes, self.open_folder(id));
            // Where tools are reported, nothing that came after them is the run's anyway.
            let ending = ending.filter(|_| !trace.is_whole && stopped.is_none());
            ending.iter().for_each(|ending| ending.review(changes, &open, &Disk::new(root)));
            io::Result::Ok(compared)
        };
        let (end, after) = match stopped {
            Some(stopped) => (Some(stopped.state.clone()), stopped.view.clone()),
            None => {
                let locked = self.timeline.lock(cancel)?;
                let (now, after) = self.look_since(&before, &locked)?;
                let trigger = match purpose {
                    Purpose::Look => None,
                    Purpose::Checkpoint | Purpose::Plan => Some(Trigger::Timer),
                    Purpose::End(_) => Some(Trigger::RunEnd),
                };
                let kept = trigger.map(|it| locked.keep(now, Moment::new(it).in_run(Some(id))));
                // An end that is put off must still note what it saw.
                let kept = kept.transpose().inspect_err(|_| _ = compare(&after, None))?;
                let end = kept.map(|checkpoint| checkpoint.state);
                // The files on disk may go on changing.
                (end.clone(), end.map_or(Ok(after.into()), |end| contents.view(&end))?)
            }
        };

        let is_as_it_was = matches!(purpose, Purpose::Checkpoint) && end == saved.state.reached;
        if is_as_it_was && self.overlapping(id)?.is_empty() {
            return Ok(saved);
        }
        let mut compared = compare(&after, end.as_ref())?;
        if matches!(purpose, Purpose::End(_) | Purpose::Plan) {
            self.keep_in_between(id, &mut compared, cancel)?;
        }
        let Saved { state, record } = &mut saved;
        let (files, diff) = describe(&mut compared.changes)?;
        record.set_changes(files, diff);
        for path in compared.unreadable.iter().filter(|path| !record.unreadable.contains(path)) {
            tracing::warn!("cannot read {path:?}, so the run's changes to it are not recorded");
        }
        let changes = |found: Vec<Found>| Vec::from_iter(found.into_iter().map(|it| it.change));
        let earlier = state.start.iter().flat_map(|start| start.hidden.clone());
        let hidden = earlier.chain(changes(compared.hidden)).map(|it| (it.path.clone(), it));
        (record.ignored_files, state.hidden) = BTreeMap::from_iter(hidden).into_iter().unzip();
        state.changes = changes(compared.changes);
        (state.folders, state.new_folders) = (compared.folders, compared.new_folders);
        (record.unreadable, state.reached) = (compared.unreadable, end);
        self.attribute(&mut saved)?;
        Ok(saved)
    }

    /// The workspace as it is, with the files that `before` had in sight and are ignored by now.
    pub(crate) fn look_since(&self, before: &View, locked: &Locked) -> io::Result<(Look, View)> {
        // Or all that was in it would pass for deleted.
        self.root().metadata()?;
        let look = |also| locked.look(also).and_then(|look| Ok((look.view()?, look)));
        let (view, now) = look(Vec::new())?;
        let lost = lost_from_sight(before, &view)?;
        let (view, now) = if lost.is_empty() { (view, now) } else { look(lost)? };
        Ok((now, view))
    }

    /// Puts on the timeline what an undo would write, and the run's first checkpoint lacks.
    fn keep_in_between(
        &self,
        id: &RunId,
        compared: &mut Compared,
        cancel: &Cancel,
    ) -> io::Result<()> {
        let mut unkept: Vec<(&mut FileState, &Arc<dyn Content>)> = Vec::new();
        for found in compared.changes.iter_mut().chain(&mut compared.hidden) {
            let Found { change: Change { before, own, .. }, contents, own_content } = found;
            for side in [(Some(before), &contents[0]), (own.as_mut(), &*own_content)] {
                if let (Some(Side::File(file @ FileState { kept_in: None, .. })), Some(content)) =
                    side
                {
                    unkept.push((file, content));
                }
            }
        }
        let mut files = BTreeMap::new();
        for (file, content) in &unkept {
            let mut spool = self.timeline.scratch().spool();
            if content.write_to(&mut spool).is_ok() {
                let name = self.root().join(file.version.digest.to_string());
                files.insert(name, (file.version, spool.finish()?));
            }
        }
        if !files.is_empty() {
            let moment = Moment::new(Trigger::Record).in_run(Some(id));
            let state = self.timeline.lock(cancel)?.import_files(files, Vec::new(), moment)?;
            unkept.into_iter().for_each(|(file, _)| file.kept_in = Some(state.clone()));
        }
        Ok(())
    }
}
