//! How two copies of a transcript stand to each other.

use std::io;

use serde_json::Value;

use crate::Client;
use crate::client::read;
use crate::lines::{Lines, parse};
use crate::strand::{Joined, Mark, Segment, Segments, length};

const MASK: &str = "[masked]";

pub(super) struct Comparison {
    /// For each copy, where the lines that both have end.
    pub(super) common: [u64; 2],
    /// For each, whether the conversation goes on in it after those.
    pub(super) goes_on: [bool; 2],
}

pub(super) fn compare(
    segments: &Segments,
    client: &dyn Client,
    strands: [&[Segment]; 2],
) -> io::Result<Comparison> {
    let shared =
        strands[0].iter().zip(strands[1]).take_while(|(a, b)| a.content == b.content).count();
    let start = length(&strands[0][..shared]);
    let [mut one, mut other] = strands.map(|strand| segments.lines(&strand[shared..]));
    loop {
        let common = [start + one.at, start + other.at];
        match (next(&mut one)?, next(&mut other)?) {
            (Some(a), Some(b)) if is_same(&a, &b) => {}
            (a, b) => {
                let goes_on = [goes_on(client, a, one)?, goes_on(client, b, other)?];
                return Ok(Comparison { common, goes_on });
            }
        }
    }
}

fn next(lines: &mut Lines<Joined>) -> io::Result<Option<Value>> {
    while let Some(line) = lines.next()? {
        if Mark::in_line(line).is_none() {
            return Ok(Some(parse(line).unwrap_or_default()));
        }
    }
    Ok(None)
}

fn goes_on(
    client: &dyn Client,
    mut line: Option<Value>,
    mut rest: Lines<Joined>,
) -> io::Result<bool> {
    while let Some(value) = line {
        if read(client, &value).has_substance() {
            return Ok(true);
        }
        line = next(&mut rest)?;
    }
    Ok(false)
}

/// Two machines may know of different secrets.
fn is_same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::String(a), Value::String(b)) => a == b || could_hide(a, b) || could_hide(b, a),
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.0 == b.0 && is_same(a.1, b.1))
        }
        _ => a == b,
    }
}

/// Whether masking more of `text` could give `masked`.
fn could_hide(masked: &str, text: &str) -> bool {
    let Some((start, rest)) = masked.split_once(MASK) else { return false };
    let (middle, end) = rest.rsplit_once(MASK).unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    let after = |text: &'_ str, piece: &str| text.find(piece).map(|at| at + piece.len());
    between.is_some_and(|between| {
        middle
            .split(MASK)
            .try_fold(0, |at, piece| Some(at + after(&between[at..], piece)?))
            .is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_the_same_with_more_of_it_masked() {
        let same = |a: &str, b: &str| is_same(&a.into(), &b.into());
        assert!(same("a [masked] b [masked] c", "a one b [masked] c"));
        assert!(!same("a [masked] b [masked] c", "a one x two c"));
        assert!(!same("use [masked]", "drop [masked]"));
    }
}
