//! Private keys, of which the first line, the last line or both may be out of sight.

use std::ops::Range;

use super::view::is_layout;
use super::{prefix_length, range_in};

/// The shortest run of base64 that counts as a line of a key.
const SHORTEST_RUN: usize = 32;
/// How many visible characters (line numbers, `DEK-Info`, a short last line) may interrupt a key.
const LONGEST_GAP: usize = 120;
/// PEM and OpenSSH wrap at these widths; `base64` and MIME do not.
const KEY_WIDTHS: [usize; 2] = [64, 70];

/// A line such as `-----BEGIN RSA PRIVATE KEY-----`.
struct Armour {
    at: Range<usize>,
    begins: bool,
    is_private: bool,
}

pub(super) fn find(text: &str) -> Vec<Range<usize>> {
    let armours = armours(text);
    let is_near =
        |gap: Range<usize>| text[gap].chars().filter(|&c| !is_layout(c)).nth(LONGEST_GAP).is_none();
    let mut found = Vec::new();
    // Each stretch between two armour lines is judged by the line before it and the one after.
    for index in 0..=armours.len() {
        let (before, after) = (index.checked_sub(1).map(|i| &armours[i]), armours.get(index));
        let start = before.map_or(0, |armour| armour.at.end);
        let end = after.map_or(text.len(), |armour| armour.at.start);
        let (header, footer) = (before.filter(|it| it.begins), after.filter(|it| !it.begins));
        let is_private = |armour: Option<&Armour>| armour.is_some_and(|it| it.is_private);

        for body in base64_runs(text, start..end).chunk_by(|a, b| is_near(a.end..b.start)) {
            let (first, last) = (body[0].start, body[body.len() - 1].end);
            let header = header.filter(|_| is_near(start..first));
            let footer = footer.filter(|_| is_near(last..end));
            if is_private(header) || is_private(footer) {
                let from = if header.is_some() { start } else { first };
                let to =
                    if footer.is_some() { end } else { last + short_last_line(&text[last..end]) };
                found.push(trimmed(text, from..to));
            } else if header.or(footer).is_none() && is_wrapped_like_a_key(body) {
                found.extend_from_slice(body);
                found.push(trimmed(text, last..last + short_last_line(&text[last..end])));
            }
        }
        if is_private(footer) {
            found.extend(last_line_before_footer(text, start..end));
        }
    }
    found.extend(putty_keys(text));
    found
}

fn armours(text: &str) -> Vec<Armour> {
    let mut armours: Vec<Armour> = Vec::new();
    for (word, begins) in [("-----BEGIN ", true), ("-----END ", false)] {
        for (at, _) in text.match_indices(word) {
            let label = at + word.len();
            let is_label = |byte: u8| byte.is_ascii_alphanumeric() || byte == b' ';
            let end = label + prefix_length(&text[label..], is_label);
            let is_private = text[label..end].contains("PRIVATE KEY");
            let end = if text[end..].starts_with("-----") { end + 5 } else { end };
            armours.push(Armour { at: at..end, begins, is_private });
        }
    }
    armours.sort_by_key(|armour| armour.at.start);
    // Two lines may share their dashes.
    armours.dedup_by(|next, kept| next.at.start < kept.at.end);
    armours
}

/// Long runs of base64. Both cases must occur, which rules out hashes in hex.
fn base64_runs(text: &str, within: Range<usize>) -> Vec<Range<usize>> {
    let mut at = within.start;
    let mut runs = Vec::new();
    for run in text.as_bytes()[within].split(|&byte| !is_base64(byte)) {
        let has_both_cases =
            || run.iter().any(u8::is_ascii_uppercase) && run.iter().any(u8::is_ascii_lowercase);
        if run.len() >= SHORTEST_RUN && has_both_cases() {
            runs.push(at..at + run.len());
        }
        at += run.len() + 1;
    }
    runs
}

/// A diff's `+`, or the `n` of an escaped newline, makes a run one longer.
fn is_wrapped_like_a_key(runs: &[Range<usize>]) -> bool {
    runs.windows(2).any(|pair| {
        let width = pair[0].len();
        width == pair[1].len() && KEY_WIDTHS.iter().any(|&key| width == key || width == key + 1)
    })
}

/// How far `rest` reaches to the end of a key's short last line, past any line number.
fn short_last_line(rest: &str) -> usize {
    let mut words = rest.split(is_separator).filter(|word| !word.is_empty()).take(3);
    let word = words.find(|word| word.len() > 1 && word.parse::<u32>().is_err());
    word.filter(|word| can_end_a_key(word)).map_or(0, |word| range_in(rest, word).end)
}

/// All that is left of a key once its full lines have scrolled away.
fn last_line_before_footer(text: &str, before: Range<usize>) -> Option<Range<usize>> {
    let mut words = text[before].rsplit(is_separator).filter(|word| !word.is_empty()).take(3);
    words.find(|word| can_end_a_key(word)).map(|word| range_in(text, word))
}

fn can_end_a_key(word: &str) -> bool {
    word.len() >= 12 || word.len() >= 4 && word.ends_with('=')
}

fn is_separator(character: char) -> bool {
    !u8::try_from(character).is_ok_and(is_base64)
}

fn putty_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices("Private-Lines: ").filter_map(|(at, label)| {
        let start = at + label.len();
        let length = prefix_length(&text[start..], |b| is_base64(b) || b.is_ascii_whitespace());
        let (body, _) = text[start..start + length].rsplit_once('\n')?;
        Some(start..start + body.len())
    })
}

fn trimmed(text: &str, range: Range<usize>) -> Range<usize> {
    range_in(text, text[range].trim())
}

fn is_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'/' | b'=')
}
