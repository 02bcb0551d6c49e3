//! Making a new session of an old one's first turns.

use std::io;

use jiff::Timestamp;

use super::{Error, Placed, Secrets, Session, Shelf, Version};
use crate::client::read;
use crate::lines::parse;
use crate::strand::Mark;

/// A moment of a workspace, as far as its conversations go.
#[derive(Clone, Debug)]
pub enum Cut {
    /// Just before this run, which began then.
    Before(String, Timestamp),
    /// In the middle of this run.
    During(String, Timestamp),
    /// Between turns, after this run if it is known.
    After(Option<String>, Timestamp),
}

/// Where a session would be forked.
#[derive(Clone, Debug)]
pub struct Fork {
    /// Its client's name.
    pub harness: String,
    version: Version,
    length: u64,
    has_substance: bool,
}

impl Cut {
    fn parts(&self) -> (Option<&String>, Timestamp) {
        match self {
            Self::Before(run, time) | Self::During(run, time) => (Some(run), *time),
            Self::After(run, time) => (run.as_ref(), *time),
        }
    }
}

impl Shelf {
    /// Finds the session that was going on at that moment, and how much of it there was.
    pub fn plan_fork(&mut self, cut: &Cut, secrets: Secrets<'_>) -> Result<Fork, Error> {
        self.latest(None, secrets);
        self.refresh_since(cut.parts().1, secrets);
        self.save()?;
        let sessions =
            self.index.sessions.iter().filter(|it| it.has_substance() && it.client().is_ok());
        let found = sessions.map(|it| self.cut(it, cut)).collect::<io::Result<Vec<_>>>()?;
        let found = found.into_iter().filter(|((has_run, _), fork)| *has_run || fork.has_substance);
        // A fork has the same first turns as the session that it came from, or fewer.
        let best = found.max_by_key(|(fit, fork)| (*fit, fork.length));
        best.map(|(_, fork)| fork).ok_or(Error::NothingThen)
    }

    /// Also says how well the session fits: whether it has the run, and when it last went on.
    fn cut(&self, session: &Session, cut: &Cut) -> io::Result<((bool, Option<Timestamp>), Fork)> {
        let (client, version) = (session.client().map_err(io::Error::other)?, &session.version);
        let ((run, time), mut lines) = (cut.parts(), self.segments.lines(version.main()));
        let (mut length, mut last, mut has_run, mut has_substance) = (0, None, false, false);
        while let Some(line) = lines.next()? {
            let goes_by_time = !version.is_marked || has_run && matches!(cut, Cut::During(..));
            if let Some(mark) = Mark::in_line(line) {
                has_run |= Some(&mark.run) == run;
                if mark.time > time || has_run && matches!(cut, Cut::Before(..)) {
                    break;
                }
                last = Some(mark.time);
            } else if goes_by_time || !has_substance {
                let reading = read(client, &parse(line).unwrap_or_default());
                if goes_by_time && reading.time > Some(time) {
                    break;
                }
                last = if goes_by_time { last.max(reading.time) } else { last };
                has_substance |= reading.has_substance();
            }
            length = lines.at;
        }
        let (harness, version) = (version.harness.clone(), version.clone());
        Ok(((has_run, last), Fork { harness, version, length, has_substance }))
    }

    /// Gives the client a new session with the turns before the cut. `None` if there were none.
    pub fn fork(&mut self, fork: Fork, secrets: Secrets<'_>) -> Result<Option<Placed>, Error> {
        let Fork { mut version, length, has_substance: true, .. } = fork else { return Ok(None) };
        let original = self.index.sessions.iter().find(|it| it.version.is_kin_of(&version));
        let (tasks, masked) = original.map(|it| (it.tasks.clone(), it.masked)).unwrap_or_default();
        version.parts.insert(String::new(), self.segments.start_of(version.main(), length)?);
        version.id = crate::client(&version.harness)?.new_id();
        version.family = version.id.clone();
        let at = self.add(Session { masked, ..Session::new(version, tasks) });
        self.place(at, Vec::new(), secrets).map(Some)
    }
}
