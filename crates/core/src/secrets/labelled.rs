//! Secrets in running text that are known by the name before them.

use std::ops::Range;

use bstr::ByteSlice;

use super::SHORTEST;
use super::names::{Name, Role};
use super::values::Strength;

const LONGEST_NAME: usize = 64;

/// Finds the value of `DB_PASSWORD=…`, `"apiKey": "…"`, `--token …` and the like, if it looks secret.
pub fn find_labelled(text: &str) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let after_option =
        |at: usize| Some(at + bytes[at..].iter().take(LONGEST_NAME).position(|it| *it == b' ')?);
    let mut found = after(text, memchr::memchr2_iter(b'=', b':', bytes));
    found.extend(after(text, bytes.find_iter("--").filter_map(after_option)));
    found
}

/// The secrets after these separators.
fn after(text: &str, separators: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let (mut found, mut searched) = (Vec::new(), 0);
    for at in separators {
        if at < searched || !may_be_secret(&text.as_bytes()[at + 1..]) {
            continue;
        }
        let name = name_before(text, at);
        let Some(role) = Name::new(name).role() else { continue };
        let spaced = text[at + 1..].trim_start_matches(' ');
        let rest = spaced.trim_start_matches(['"', '\'', '\\']);
        let is_quoted = rest.len() < spaced.len();
        let ends = if is_quoted { "\"'\\" } else { "\"'\\,;&()<>[]{}" };
        let value =
            rest.split(|c: char| c.is_whitespace() || ends.contains(c)).next().unwrap_or(rest);
        let value = if is_quoted { value } else { value.trim_end_matches('.') };
        let start = text.len() - rest.len();
        searched = start + value.len();

        // In `password: Sha256Hash` or `f(password=old.v2)` it is code.
        let is_code = !is_quoted
            && value.chars().all(|c| c.is_alphanumeric() || "_.:".contains(c))
            && !name.starts_with("--")
            && name.contains(char::is_lowercase);
        let least = match role {
            _ if is_code => Strength::Random,
            Role::Password => Strength::Mixed,
            Role::Token => Strength::Strong,
        };
        found.extend((least.is_met_by(value)).then_some(start..searched));
    }
    found
}

/// Spares most names a closer look: each value that counts has a digit or a capital near its start.
fn may_be_secret(rest: &[u8]) -> bool {
    let start = rest[..rest.len().min(LONGEST_NAME)].trim_ascii_start();
    let word = &start[..start.iter().position(u8::is_ascii_whitespace).unwrap_or(start.len())];
    word.len() >= SHORTEST && word.iter().any(|it| it.is_ascii_digit() || it.is_ascii_uppercase())
}

fn name_before(text: &str, at: usize) -> &str {
    let before = &text[text.ceil_char_boundary(at.saturating_sub(LONGEST_NAME))..at];
    let before = before.trim_end_matches([' ', '"', '\'', '\\']);
    before
        .rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
        .next()
        .unwrap_or(before)
}
