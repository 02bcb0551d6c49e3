//! Text for people to read. Escaping it for HTML is left to the templates.

use std::path::Path;

use jiff::Timestamp;
use leftoff_core::text::{encode, printable};

use crate::limits;

/// Invisible characters that reorder or break a line in a browser, though not in a terminal.
const REORDERING: [char; 5] = ['\u{61c}', '\u{200e}', '\u{200f}', '\u{2028}', '\u{2029}'];

/// Spells out control and direction characters.
pub(crate) fn visible(text: &str) -> String {
    let mut text = printable(text).into_owned();
    if !text.is_ascii() {
        for mark in REORDERING {
            text = text.replace(mark, &mark.escape_default().to_string());
        }
    }
    text
}

/// The same for a line in which tabs are layout.
pub(crate) fn visible_but_tabs(line: &str) -> String {
    line.split('\t').map(visible).collect::<Vec<_>>().join("\t")
}

/// The first `limit` characters, and how many come after them.
pub(crate) fn clip(text: &str, limit: usize) -> (&str, usize) {
    let end = text.char_indices().nth(limit).map_or(text.len(), |(at, _)| at);
    (&text[..end], text[end..].chars().count())
}

/// What stands in for the characters that [`clip`] took off.
pub(crate) fn clipped(characters: usize) -> String {
    format!("… {} not shown", count(characters, "more character"))
}

/// Any bytes as one line of bounded length.
pub(crate) fn shown(bytes: impl AsRef<[u8]>) -> String {
    match clip(&encode(bytes.as_ref()), limits::TEXT) {
        (all, 0) => visible(all),
        (start, rest) => visible(start) + &clipped(rest),
    }
}

/// With `~` for the home folder.
pub(crate) fn shown_path(path: &Path, home: Option<&Path>) -> String {
    let in_home = home.and_then(|home| path.strip_prefix(home).ok());
    let path = in_home.map_or(path.to_owned(), |rest| Path::new("~").join(rest));
    shown(path.as_os_str().as_encoded_bytes())
}

/// As words of a shell's command.
pub(crate) fn quoted<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shown(shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default())
}

/// Whether a line of these parts is too long to show in full at first.
pub(crate) fn is_long<'a>(parts: impl Iterator<Item = &'a str>) -> bool {
    parts.flat_map(str::chars).nth(limits::UNFOLDED).is_some()
}

/// With commas between thousands.
pub(crate) fn number(number: impl ToString) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Such as "1 file" or "5,000 files".
pub(crate) fn count(amount: impl ToString, noun: &str) -> String {
    let amount = number(amount);
    format!("{amount} {noun}{}", if amount == "1" { "" } else { "s" })
}

/// In UTC. The page's script puts the reader's own time in its place.
pub(crate) fn time(time: &Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

/// The start of a list that may be too long, and how many entries come after it.
pub(crate) struct Listed<T> {
    pub(crate) entries: Vec<T>,
    pub(crate) rest: usize,
}

impl<T> Listed<T> {
    pub(crate) fn new(mut all: impl Iterator<Item = T>, limit: usize) -> Self {
        Self { entries: all.by_ref().take(limit).collect(), rest: all.count() }
    }

    pub(crate) fn total(&self) -> usize {
        self.entries.len() + self.rest
    }
}
