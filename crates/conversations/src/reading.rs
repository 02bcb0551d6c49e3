//! Reading a transcript's lines into the neutral form, in bounded memory.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::Blob;

use crate::client::read;
use crate::lines::parse;
use crate::strand::{Mark, joined};
use crate::{Client, Conversation, Entry, Kind, Reading, Undo, Version, client};

/// How much text is shown of one run, and of one entry.
const SHOWN: usize = 16 << 20;
const LONGEST_SHOWN: usize = 1 << 20;
/// A turn's mark is made at most this long before its run begins.
const MARKED_WITHIN: Duration = Duration::from_secs(60);
/// What a line counts for besides its text.
const OVERHEAD: usize = 32;
/// How far back a line is looked for that a new one replaces.
const RECENT: usize = 64;

/// As much of a conversation as fits: its first prompt, its summaries and its latest turns.
pub(crate) struct Window {
    room: usize,
    longest: usize,
    /// The first prompt and the summaries from before the latest lines.
    early: Vec<Entry>,
    latest: VecDeque<Reading>,
    size: usize,
    left_out: usize,
    cut_short: usize,
}

fn size(entries: &[Entry]) -> usize {
    entries.iter().map(|entry| entry.text.len() + OVERHEAD).sum()
}

impl Window {
    /// Of an entry, it keeps at most `longest` bytes.
    pub(crate) fn new(room: usize, longest: usize) -> Self {
        let (early, latest, size, left_out, cut_short) = Default::default();
        Self { room, longest, early, latest, size, left_out, cut_short }
    }

    pub(crate) fn add(&mut self, mut reading: Reading) {
        reading.undo.take().into_iter().for_each(|undo| self.take_back(undo));
        for entry in reading.entries.iter_mut().filter(|it| it.text.len() > self.longest) {
            entry.text = shortened(&entry.text, self.longest);
            self.cut_short += 1;
        }
        self.size += size(&reading.entries);
        let mut recent = self.latest.iter_mut().rev().take(RECENT);
        match recent.find(|it| it.id.is_some() && it.id == reading.id) {
            Some(earlier) => self.size -= size(&std::mem::replace(earlier, reading).entries),
            None => self.latest.push_back(reading),
        }
        while self.latest.len() > 1
            && (self.size + size(&self.early) > self.room
                || self.latest.len() > self.room / OVERHEAD)
        {
            self.drop_oldest();
        }
    }

    fn take_back(&mut self, undo: Undo) {
        let place = |id| self.latest.iter().rposition(|it| it.id.as_ref() == Some(&id));
        let mut prompts = (0..self.latest.len()).filter(|&at| self.latest[at].prompt().is_some());
        let from = match undo {
            Undo::After(id) => place(id).and_then(|after| prompts.find(|&at| at > after)),
            Undo::From(id) => place(id),
            Undo::Turns(count) => prompts.rev().take(count).last(),
        };
        let gone = self.latest.drain(from.unwrap_or(self.latest.len())..);
        self.size -= gone.map(|reading| size(&reading.entries)).sum::<usize>();
    }

    fn drop_oldest(&mut self) {
        let entries = self.latest.pop_front().unwrap_or_default().entries;
        self.size -= size(&entries);
        for entry in entries {
            let is_first = || self.early.iter().all(|it| it.kind != Kind::Prompt);
            match entry.kind {
                Kind::Prompt if is_first() => self.early.insert(0, entry),
                Kind::Summary => self.early.push(entry),
                _ => self.left_out += 1,
            }
        }
        // A later summary covers what an earlier one did.
        while self.early.len() > 2 && size(&self.early) > self.room / 2 {
            self.early.remove(1);
            self.left_out += 1;
        }
    }

    /// The entries, with a note where some are left out, and what the user should know.
    pub(crate) fn finish(mut self) -> (Vec<Entry>, Vec<String>) {
        // It goes on from a prompt, unless one turn fills all of it.
        let next_turn = self.latest.iter().position(|it| it.prompt().is_some());
        if let Some(count) = next_turn.filter(|&at| self.left_out > 0 && at < self.latest.len() / 2)
        {
            (0..count).for_each(|_| self.drop_oldest());
        }
        let left_out = (self.left_out > 0).then(|| {
            format!(
                "the conversation is too long, so {} earlier entries are left out; its first prompt, its summaries and its latest turns are kept",
                self.left_out
            )
        });
        let cut_short = (self.cut_short > 0)
            .then(|| format!("the middle is left out of {} very long entries", self.cut_short));
        self.early.extend(left_out.clone().map(|note| Entry::new(Kind::Note, note)));
        self.early.extend(self.latest.into_iter().flat_map(|reading| reading.entries));
        (self.early, left_out.into_iter().chain(cut_short).collect())
    }
}

fn shortened(text: &str, longest: usize) -> String {
    let (head, tail) =
        (text.floor_char_boundary(longest / 2), text.ceil_char_boundary(text.len() - longest / 2));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}

/// A run, as far as finding its conversation goes.
#[derive(Clone, Debug)]
pub struct Span {
    /// Its id.
    pub run: String,
    /// Its harness, if that is known.
    pub harness: Option<String>,
    /// When it began.
    pub start: Timestamp,
    /// When it ended, or the end of time.
    pub end: Timestamp,
}

impl Span {
    /// The part of a session that can hold some of the run, if any can.
    pub fn narrow<C: Clone>(&self, version: &Version<C>) -> Option<Version<C>> {
        let start = self.start.saturating_sub(MARKED_WITHIN).unwrap_or(self.start);
        let first = version.main().iter().position(|segment| segment.until >= start)?;
        let may_hold = version.is_marked || self.harness.iter().all(|it| *it == version.harness);
        may_hold.then(|| version.with_main(version.main()[first..].to_vec()))
    }

    /// What the session has of the run, with the time of the run's first mark there.
    fn read(&self, version: &Version<Blob>) -> io::Result<(Option<Timestamp>, Conversation)> {
        let client: &dyn Client = client(&version.harness).map_err(io::Error::other)?;
        let mut lines = joined(version.main().iter().map(|segment| segment.content.clone()));
        let mut window = Window::new(SHOWN, LONGEST_SHOWN);
        let (mut first, mut is_inside, mut has_prompt) = (None, false, false);
        while let Some(line) = lines.next()? {
            if let Some(mark) = Mark::in_line(line) {
                (is_inside, has_prompt) = (mark.run == self.run, false);
                first = first.or(is_inside.then_some(mark.time));
                if first.is_some() && !is_inside && mark.time > self.end {
                    break;
                }
            } else if is_inside || !version.is_marked {
                let allowed = parse(line).and_then(|line| client.shape("").allowed(line));
                let reading = allowed.map(|line| read(client, &line)).unwrap_or_default();
                let is_prompt = reading.prompt().is_some();
                if !version.is_marked {
                    is_inside =
                        reading.time.map_or(is_inside, |it| (self.start..=self.end).contains(&it));
                } else if is_prompt && has_prompt && reading.time > Some(self.end) {
                    // The session went on where no hook saw it.
                    is_inside = false;
                }
                has_prompt |= is_prompt;
                is_inside.then(|| window.add(reading));
            }
        }
        let (entries, mut notes) = window.finish();
        notes.extend(version.gaps());
        let (harness, session) = (version.harness.clone(), version.id.clone());
        Ok((first, Conversation { harness, session, entries, notes }))
    }
}

/// What was said in one run, out of sessions that are [narrowed](Span::narrow) to it. Hooks say
/// which lines those are. Without hooks, the times do.
pub fn of_run(span: &Span, versions: &[Version<Blob>]) -> io::Result<Option<Conversation>> {
    let known = versions.iter().filter(|version| client(&version.harness).is_ok());
    let mut found = known.map(|version| span.read(version)).collect::<io::Result<Vec<_>>>()?;
    found.retain(|(_, conversation)| !conversation.entries.is_empty());
    if found.iter().any(|(mark, _)| mark.is_some()) {
        found.retain(|(mark, _)| mark.is_some());
    }
    // A fork has the same turns as the session that it came from, or fewer.
    let start = |(mark, it): &(Option<Timestamp>, Conversation)| mark.or(it.entries[0].time);
    found.sort_by_key(|it| (start(it), std::cmp::Reverse(it.1.entries.len())));
    found.dedup_by_key(|it| start(it));
    Ok(found.into_iter().map(|(_, it)| it).reduce(|earlier, later| Conversation {
        entries: [earlier.entries, later.entries].concat(),
        notes: [earlier.notes, later.notes].concat(),
        ..later
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(id: &str, kind: Kind, undo: Option<Undo>) -> Reading {
        Reading { id: Some(id.into()), time: None, entries: vec![Entry::new(kind, id)], undo }
    }

    fn texts(window: Window) -> Vec<String> {
        window.finish().0.into_iter().map(|entry| format!("{:.8}", entry.text)).collect()
    }

    #[test]
    fn a_long_conversation_keeps_its_first_prompt_its_summaries_and_its_latest_turns() {
        let mut window = Window::new(8 * (OVERHEAD + 3), 100);
        for turn in 10..50 {
            window.add(line(&format!("p{turn}"), Kind::Prompt, None));
            let kind = if turn == 20 { Kind::Summary } else { Kind::Reply };
            window.add(line(&format!("r{turn}"), kind, None));
        }
        let kept = ["p10", "r20", "the conv", "p47", "r47", "p48", "r48", "p49", "r49"];
        assert_eq!(texts(window), kept);
    }

    #[test]
    fn turns_that_were_taken_back_are_gone() {
        for undo in [Undo::After("b".into()), Undo::From("c".into()), Undo::Turns(1)] {
            let mut window = Window::new(SHOWN, SHOWN);
            let kinds = [Kind::Prompt, Kind::Reply].into_iter().cycle();
            ["a", "b", "c", "d"]
                .iter()
                .zip(kinds)
                .for_each(|(id, it)| window.add(line(id, it, None)));
            window.add(line("e", Kind::Prompt, Some(undo)));
            assert_eq!(texts(window), ["a", "b", "e"]);
        }
    }
}
