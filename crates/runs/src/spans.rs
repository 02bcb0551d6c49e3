//! Whose commands were running at a given time.

use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};

use crate::marks::{Edge, Event, Mark};

/// A command that has not ended may have been refused or broken off. No harness waits longer.
const LONGEST_COMMAND: SignedDuration = SignedDuration::from_mins(10);

/// Who made a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// The run that is being recorded.
    This,
    /// Another run.
    Rival,
    /// Nobody here: it came with commits.
    History,
    /// It may be the user.
    Unknown,
}

struct Span {
    from: Timestamp,
    until: Timestamp,
    within: Option<PathBuf>,
    /// `Unknown` if its end was not seen.
    author: Author,
}

#[derive(Default)]
pub(crate) struct Spans(Vec<Span>);

impl Spans {
    /// Those of a run that does not report its tools, and so may write at any time.
    pub(crate) fn always() -> Self {
        let (from, until) = (Timestamp::MIN, Timestamp::MAX);
        Self(vec![Span { from, until, within: None, author: Author::This }])
    }

    /// Adds the commands among one run's marks.
    pub(crate) fn add(&mut self, marks: &[Mark], author: Author) {
        let mut begun = Vec::new();
        let span = |start: &Mark, until, author| Span {
            from: start.time,
            until,
            within: start.within.clone(),
            author,
        };
        for (at, mark) in marks.iter().enumerate() {
            match &mark.event {
                Event::Command { edge: Edge::Start, text, .. } => begun.push((at, text)),
                Event::Command { edge: Edge::End, text, .. } => {
                    // Another hook may have rewritten the command in between.
                    let same = begun.iter().rposition(|(_, begun)| *begun == text);
                    let start = same.or(begun.iter().rposition(|(start, _)| start + 1 == at));
                    let start = start.map(|start| &marks[begun.remove(start).0]);
                    self.0.extend(start.map(|start| span(start, mark.time, author)));
                }
                _ => {}
            }
        }
        for (at, _) in begun {
            let latest = marks[at].time + LONGEST_COMMAND;
            let until = marks.get(at + 1).map_or(latest, |next| next.time.min(latest));
            self.0.push(span(&marks[at], until, Author::Unknown));
        }
    }

    /// Who changed a path between two times. A command counts first for the work tree that it ran in.
    pub(crate) fn author(&self, path: &Path, from: Timestamp, until: Timestamp) -> Author {
        let mut running: Vec<_> =
            self.0.iter().filter(|span| span.from < until && span.until > from).collect();
        let around = self.0.iter().flat_map(|span| &span.within).filter(|it| path.starts_with(it));
        let home = around.max();
        if running.iter().any(|span| span.within.as_ref() == home) {
            running.retain(|span| span.within.as_ref() == home);
        }
        let throughout = running.iter().find(|span| span.from <= from && span.until >= until);
        let alone = throughout.filter(|it| running.iter().all(|span| span.author == it.author));
        alone.map_or(Author::Unknown, |span| span.author)
    }

    /// Whether a command of this run's was running at about this time.
    pub(crate) fn has_own_at(&self, time: Timestamp) -> bool {
        let is_own = |span: &&Span| span.author == Author::This;
        self.0.iter().filter(is_own).any(|span| span.from <= time + TICK && time <= span.until)
    }
}

/// By this much, the clock that stamps files may lag.
pub(crate) const TICK: SignedDuration = SignedDuration::from_millis(10);
