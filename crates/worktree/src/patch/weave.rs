//! Merging two sets of edits to one text, which may lie right next to each other.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, InternedInput};

/// `base` with the edits of both `sides`, or `None` if they replace the same line or add lines at
/// the same place. Lines that one adds amid those that the other replaces come after them.
pub fn weave(base: &[u8], sides: [&[u8]; 2]) -> Option<Vec<u8>> {
    let lines = |text| Vec::from_iter(<[u8]>::split_inclusive(text, |&byte| byte == b'\n'));
    let span = |lines: Range<u32>| lines.start as usize..lines.end as usize;
    let mut edits = Vec::new();
    for side in sides {
        let (input, new) = (InternedInput::new(base, side), lines(side));
        let mut diff = Diff::compute(Algorithm::Histogram, &input);
        diff.postprocess_lines(&input);
        edits.extend(diff.hunks().map(|it| (span(it.before), new[span(it.after)].concat())));
    }
    edits.sort_by_key(|(old, _)| (old.start, old.end));
    edits.dedup();
    if edits.array_windows().any(|[(a, _), (b, _)]| a == b) {
        return None;
    }
    let (old, mut pieces, mut at) = (lines(base), Vec::new(), 0);
    for (replaced, new) in &edits {
        if replaced.start < at && !replaced.is_empty() {
            return None;
        }
        pieces.extend(old[at..replaced.start.max(at)].iter().copied().chain([&new[..]]));
        at = replaced.end.max(at);
    }
    pieces.extend(&old[at..]);
    pieces.retain(|piece| !piece.is_empty());
    // A last line without its end cannot be followed by another.
    pieces.iter().rev().skip(1).all(|piece| piece.ends_with(b"\n")).then(|| pieces.concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn woven(base: &str, a: &str, b: &str) -> Option<String> {
        let both = [[a, b], [b, a]].map(|sides| weave(base.as_bytes(), sides.map(str::as_bytes)));
        assert_eq!(both[0], both[1]);
        both[0].clone().map(|bytes| String::from_utf8(bytes).unwrap())
    }

    #[test]
    fn neighbouring_edits_are_both_kept() {
        assert_eq!(woven("a\nx\n", "a\n", "a\nx\ny\n").unwrap(), "a\ny\n");
        assert_eq!(woven("a\nb\n", "A\nb\n", "a\nB\n").unwrap(), "A\nB\n");
        assert_eq!(woven("a\nb\n", "a\n", "a\n").unwrap(), "a\n");
        assert_eq!(woven("a\nb\nc\n", "a\n", "a\nb\nx\nc\n").unwrap(), "a\nx\n");
    }

    #[test]
    fn edits_of_one_place_are_not() {
        assert_eq!(woven("a\n", "b\n", "c\n"), None);
        assert_eq!(woven("a\n", "a\nb\n", "a\nc\n"), None);
        assert_eq!(woven("a\nb\nc\n", "a\n", "a\nb\nx\n"), None);
        assert_eq!(woven("a\n", "b", "a\nc\n"), None);
    }
}
