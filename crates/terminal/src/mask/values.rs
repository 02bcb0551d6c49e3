//! Secrets that are known by value. Only their hashes are kept, so they can be remembered on disk.

use std::collections::BTreeSet;
use std::ops::Range;

use leftoff_core::Hash;
use leftoff_core::secrets::SHORTEST;
use serde::{Deserialize, Serialize};

use super::view::is_layout;

/// So many characters of a long random value are masked even without the rest.
const FRAGMENT: usize = 12;
const SHORTEST_RANDOM: usize = 20;

/// Recognises a secret without holding it. As with any hash, a guess can be tested against it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Print {
    /// Says where in a text the hash is worth computing.
    start: u16,
    length: usize,
    hash: u64,
}

impl Print {
    /// The print of a value without its white space, unless that is too short to mask.
    pub fn of(value: &str) -> Option<Self> {
        Self::of_bytes(value.replace(is_layout, "").as_bytes())
    }

    fn of_bytes(bytes: &[u8]) -> Option<Self> {
        let start = gist(bytes.get(..SHORTEST)?);
        let hash = u64::from_le_bytes(*Hash::of(bytes).0.first_chunk()?);
        Some(Self { start, length: bytes.len(), hash })
    }
}

fn gist(start: &[u8]) -> u16 {
    let number = start.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
}

/// The prints of a value, whole and as an edge or an unfinished write may cut it short.
pub(super) fn prints(value: &str) -> impl Iterator<Item = Print> {
    let fragments = value
        .split(|c: char| !c.is_ascii_alphanumeric() && !"+/_-".contains(c))
        .filter(|run| run.len() >= SHORTEST_RANDOM && run.contains(|c: char| c.is_ascii_digit()))
        .flat_map(|run| run.as_bytes().windows(FRAGMENT));
    fragments.filter_map(Print::of_bytes).chain(Print::of(value))
}

/// Finds all of them in one pass.
pub(super) fn find(text: &str, prints: &BTreeSet<Print>) -> Vec<Range<usize>> {
    let mut is_start = vec![false; 1 << u16::BITS];
    prints.iter().for_each(|print| is_start[usize::from(print.start)] = true);
    let mut found = Vec::new();
    for (at, start) in text.as_bytes().windows(SHORTEST).map(gist).enumerate() {
        let mut length = 0;
        while is_start[usize::from(start)]
            && let Some(next) = prints.range(Print { start, length: length + 1, hash: 0 }..).next()
            && next.start == start
            && let Some(candidate) = text.as_bytes()[at..].get(..next.length)
        {
            length = next.length;
            let is_known = Print::of_bytes(candidate).is_some_and(|print| prints.contains(&print));
            found.extend(is_known.then_some(at..at + length));
        }
    }
    found
}
