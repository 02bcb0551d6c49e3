//! One file's part of a unified diff, as numbered rows.

use bstr::ByteSlice;
use leftoff_core::text::encode;

use crate::limits;
use crate::syntax::{Highlighter, PLAIN, Token};
use crate::text::{clip, clipped, is_long, shown, visible_but_tabs};

/// Headers that say nothing that the file's own line on the page does not.
const UNSPOKEN: [&str; 6] =
    ["diff --git ", "index ", "--- ", "+++ ", "new file mode 100644", "deleted file mode 100644"];

pub(crate) enum Row {
    /// The `@@` line.
    Hunk(String),
    /// Something about the file, such as its mode, or about the line before.
    Remark(String),
    Kept(u64, u64, Code),
    Removed(u64, Code),
    Added(u64, Code),
}

/// A line of the file.
pub(crate) struct Code {
    pub(crate) tokens: Vec<Token>,
    /// What else there is to say of the line.
    pub(crate) aside: Option<String>,
}

pub(crate) struct Diff {
    pub(crate) rows: Vec<Row>,
    /// How many rows come after those.
    pub(crate) rest: usize,
    /// The width of the highest line number.
    pub(crate) digits: usize,
}

/// A line of the diff with the next line numbers of both sides, which a header does not have.
type Placed<'a> = (&'a [u8], Option<(u64, u64)>);

impl Diff {
    pub(crate) fn new(part: &[u8], limit: usize) -> Self {
        let mut lines = placed(part);
        let kept: Vec<_> = lines.by_ref().take(limit).collect();
        let highest = kept.iter().filter_map(|(_, at)| at.map(|(old, new)| old.max(new))).max();
        // Line ends are noise where they are all alike, and may be the whole change where not.
        let has_mixed_ends = kept
            .iter()
            .any(|(line, at)| at.is_some() && is_content(line) && !line.ends_with(b"\r"));
        let row = |&(line, at): &Placed<'_>| match (line, at) {
            ([b'@', ..], Some(_)) => Row::Hunk(shown(line)),
            ([b' ', code @ ..], Some((old, new))) => {
                Row::Kept(old, new, Code::new(code, has_mixed_ends))
            }
            ([b'-', code @ ..], Some((old, _))) => {
                Row::Removed(old, Code::new(code, has_mixed_ends))
            }
            ([b'+', code @ ..], Some((_, new))) => Row::Added(new, Code::new(code, has_mixed_ends)),
            _ => Row::Remark(shown(line.strip_prefix(b"\\ ").unwrap_or(line))),
        };
        let digits = highest.unwrap_or_default().to_string().len();
        Self { rows: kept.iter().map(row).collect(), rest: lines.count(), digits }
    }

    /// A hunk starts afresh, since what comes before it is not known. Removed lines branch off
    /// from the new text, so that a quote which they open colours nothing after them.
    pub(crate) fn colour(&mut self, fresh: &Highlighter) {
        let (mut new, mut old) = (fresh.clone(), None);
        for row in &mut self.rows {
            match row {
                Row::Hunk(_) => (new, old) = (fresh.clone(), None),
                Row::Remark(_) => {}
                Row::Removed(_, code) => code.colour(old.get_or_insert_with(|| new.clone())),
                Row::Kept(_, _, code) | Row::Added(_, code) => {
                    old = None;
                    code.colour(&mut new);
                }
            }
        }
    }
}

impl Code {
    fn new(line: &[u8], marks_crlf: bool) -> Self {
        let before_cr = line.strip_suffix(b"\r");
        let text = encode(before_cr.unwrap_or(line));
        let (text, rest) = clip(&text, limits::TEXT);
        let text = visible_but_tabs(text);
        let aside = match rest {
            0 => before_cr.filter(|_| marks_crlf).map(|_| "CRLF".into()),
            _ => Some(clipped(rest)),
        };
        Self { tokens: vec![Token { class: PLAIN, text }], aside }
    }

    pub(crate) fn is_long(&self) -> bool {
        is_long(self.tokens.iter().map(|token| token.text.as_str()))
    }

    fn colour(&mut self, highlighter: &mut Highlighter) {
        if let [Token { text, .. }] = &self.tokens[..]
            && text.len() <= limits::LINE_COLOURED
            && let Some(tokens) = highlighter.tokens(text)
        {
            self.tokens = tokens;
        }
    }
}

fn is_content(line: &[u8]) -> bool {
    matches!(line.first(), Some(b' ' | b'-' | b'+'))
}

/// The lines worth showing. A hunk's counts are not relied on: it lasts until the next header.
fn placed(part: &[u8]) -> impl Iterator<Item = Placed<'_>> {
    let mut next: Option<(u64, u64)> = None;
    part.split_str("\n").filter(|line| !line.is_empty()).filter_map(move |line| {
        if line.starts_with(b"diff ") || line.starts_with(b"@") {
            next = hunk_start(line);
        }
        let at = next;
        match &mut next {
            None if UNSPOKEN.iter().any(|header| line.starts_with_str(header)) => return None,
            Some((old, new)) if is_content(line) => {
                *old = old.saturating_add((line[0] != b'+').into());
                *new = new.saturating_add((line[0] != b'-').into());
            }
            _ => {}
        }
        Some((line, at))
    })
}

fn hunk_start(line: &[u8]) -> Option<(u64, u64)> {
    let (old, new) = line.strip_prefix(b"@@ -")?.split_once_str(" +")?;
    let first = |range: &[u8]| {
        range.split(|byte| !byte.is_ascii_digit()).next()?.to_str().ok()?.parse().ok()
    };
    first(old).zip(first(new))
}
