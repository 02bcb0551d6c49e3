//! Following each file through a run, from checkpoint to checkpoint and from edit to edit.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use leftoff_core::Arrival;
use leftoff_timeline::{Difference, Seen, View};
use leftoff_worktree::birth;

use crate::disk::{FileTime, timestamp};
use crate::marks::{Edge, Event, Mark, are_whole};
use crate::saved::Start;
use crate::spans::{Author, Spans, TICK};
use crate::stopped::Stopped;
use crate::versions::{Share, Versions};
use crate::{RunId, Runs};

/// What is known of who changed each file.
#[derive(Default)]
pub(crate) struct Trace {
    /// By absolute path. It is empty if all changes can only be taken for the run's.
    pub(crate) files: HashMap<PathBuf, Versions>,
    /// Whether all of the run's tools were reported.
    pub(crate) is_whole: bool,
    /// The other work trees in which it worked.
    pub(crate) entered: HashSet<PathBuf>,
    /// The files that its edit tools named.
    pub(crate) edited: HashSet<PathBuf>,
    spans: Spans,
    /// The files that an edit tool has named since the last checkpoint. With `true`, the run's own
    /// was about to write it.
    sighted: HashMap<PathBuf, bool>,
}

impl Runs {
    /// From the run's start until `now`, which is of this moment unless the run was `stopped`.
    pub(crate) fn trace(
        &self,
        id: &RunId,
        start: &Start,
        [before, now]: [&View; 2],
        stopped: Option<&Stopped>,
    ) -> io::Result<Trace> {
        let (own, began) = (self.marks(id)?, timestamp(start.began));
        let ended = stopped.map_or_else(Timestamp::now, |it| timestamp(it.at) + TICK);
        let mut trace = Trace { is_whole: are_whole(&own), ..Trace::default() };
        let mut runs = Vec::new();
        match trace.is_whole {
            true => runs.push((id.clone(), own, Author::This)),
            false => trace.spans = Spans::always(),
        }
        for rival in self.overlapping(id)? {
            let marks = Some(self.marks(&rival)?).filter(|marks| are_whole(marks));
            runs.extend(marks.map(|marks| (rival, marks, Author::Rival)));
        }
        if runs.is_empty() && now.arrivals(before)?.is_empty() {
            return Ok(trace);
        }
        runs.iter().for_each(|(_, marks, author)| trace.spans.add(marks, *author));
        let marks =
            runs.iter().flat_map(|(id, marks, by)| marks.iter().map(move |it| (it, id, *by)));
        let mut marks: Vec<_> =
            marks.filter(|(mark, ..)| (began..=ended).contains(&mark.time)).collect();
        marks.sort_by_key(|(mark, ..)| mark.time);

        let (mut last, mut since) = (None, began);
        for (Mark { time, within, event }, run, author) in marks {
            trace.entered.extend(within.clone().filter(|_| author == Author::This));
            let view = last.as_ref().map_or(before, |(_, view)| view);
            match event {
                Event::Command { state: Some(state), .. } => {
                    if *state == *last.as_ref().map_or(&start.state, |(last, _)| *last) {
                        trace.advance([view, view], since, *time)?;
                    } else {
                        // The timeline's budget may have taken it.
                        let Ok(next) = self.timeline.view(state) else { continue };
                        trace.advance([view, &next], since, *time)?;
                        last = Some((state, next));
                    }
                    since = *time;
                }
                Event::Edit { edge, files } => {
                    for file in files {
                        let path = self.root().join(&file.path);
                        let by = match edge {
                            Edge::Start => trace.spans.author(&path, since, *time),
                            Edge::End => author,
                        };
                        trace.see(&path, view.get(&path)?, file.seen(&self.open_folder(run)), by);
                        trace.edited.extend((author == Author::This).then(|| path.clone()));
                        trace.sighted.insert(path, (*edge, author) == (Edge::Start, Author::This));
                    }
                }
                _ => {}
            }
        }
        let view = last.as_ref().map_or(before, |(_, view)| view);
        // No checkpoint in between has these, so only their own times tell who wrote them.
        for (path, &at) in stopped.iter().flat_map(|it| &it.unheard) {
            let by =
                if trace.spans.has_own_at(timestamp(at)) { Author::This } else { Author::Unknown };
            trace.see(path, view.get(path)?, now.get(path)?, by);
        }
        trace.advance([view, now], since, ended)?;
        Ok(trace)
    }
}

impl Trace {
    /// The run's share in a path's change from its start to now, if it may have any.
    pub(crate) fn share(
        &self,
        path: &Path,
        [before, now]: [&Seen; 2],
        is_inside: bool,
    ) -> Option<Share> {
        let versions = self.files.get(path).filter(|it| it.last().agrees_with(now));
        // Of a file that came into sight, only the times may tell that it changed before.
        match versions.filter(|it| before.is_known() || it.has_changed() || !is_inside) {
            Some(versions) => versions.share(),
            None => {
                let author = if self.is_whole { Author::Unknown } else { Author::This };
                Some(Share { before: before.clone(), author, without_own: None })
            }
        }
    }

    /// Whether the run's tools are known to have changed a path.
    pub(crate) fn has_own_tools_at(&self, path: &Path) -> bool {
        self.is_whole && self.files.get(path).is_some_and(|it| it.has(Author::This))
    }

    /// Whether the run may have made a folder that was born at this time.
    pub(crate) fn may_have_made(&self, born: FileTime) -> bool {
        !self.is_whole || self.spans.has_own_at(timestamp(born))
    }

    /// Takes in all that differs between two checkpoints, which were taken at these times.
    fn advance(
        &mut self,
        [old, new]: [&View; 2],
        from: Timestamp,
        until: Timestamp,
    ) -> io::Result<()> {
        let (mut differences, mut arrivals) = (Vec::new(), HashMap::<_, Vec<_>>::new());
        if !std::ptr::eq(old, new) {
            differences = old.differences(new)?;
            for Arrival { path, sides } in new.arrivals(old)? {
                arrivals.entry(path).or_default().push(sides.map(Seen::from));
            }
        }
        // A pull may bring just what a command then changes back.
        let known: HashSet<_> = differences.iter().map(|it| it.path.clone()).collect();
        let more: HashSet<_> = self.sighted.keys().chain(arrivals.keys()).collect();
        for path in more.into_iter().filter(|path| !known.contains(*path)).cloned() {
            differences.push(Difference { before: old.get(&path)?, after: new.get(&path)?, path });
        }
        let is_new =
            |it: &&PathBuf| birth(it).and_then(|born| born.try_into().ok()) >= Some(from - TICK);
        let made: Vec<_> = self.entered.iter().filter(is_new).cloned().collect();
        for Difference { path, mut before, after } in differences {
            let by = self.spans.author(&path, from, until);
            if !before.is_known() && made.iter().any(|folder| path.starts_with(folder)) {
                before = Seen::Absent;
            }
            // Where an edit tool looked in between, it is not known which came first.
            let is_in_order = before.is_known() && !self.sighted.contains_key(&path);
            for [replaced, brought] in arrivals.remove(&path).into_iter().flatten() {
                if is_in_order {
                    self.see(&path, before.clone(), replaced, by);
                    self.see(&path, before.clone(), brought, Author::History);
                }
            }
            self.see(&path, before, after, by);
        }
        self.sighted.clear();
        Ok(())
    }

    /// Notes that a path holds `now`. It held `before`, unless something later is known.
    fn see(&mut self, path: &Path, before: Seen, now: Seen, by: Author) {
        // No harness reports a deletion afterwards.
        let is_deleted = matches!(now, Seen::Absent) && self.sighted.get(path) == Some(&true);
        // Of one that goes out of sight, the run's end takes another look.
        let Some(first) = [&before, &now].into_iter().find(|it| it.is_known()) else { return };
        let versions =
            self.files.entry(path.to_owned()).or_insert_with(|| Versions::new(first.clone()));
        if now.is_known() {
            versions.add(now, if is_deleted { Author::This } else { by });
        }
    }
}
