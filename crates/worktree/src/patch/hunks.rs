//! Unified hunks with three lines of context.

use std::io::{self, Write};
use std::ops::Range;

use bstr::ByteSlice;
use imara_diff::{Algorithm, Diff, InternedInput};

use super::LineCounts;

const CONTEXT: usize = 3;

/// Lines of the old and the new content that stand for each other.
type Change = (Range<usize>, Range<usize>);

pub(super) fn write(out: &mut Vec<u8>, before: &[u8], after: &[u8]) -> io::Result<LineCounts> {
    // Most edits are small. Only the lines between the shared ends are split and compared.
    let (start, end) = shared_ends(before, after);
    let mut leading: Vec<_> = before[..start].lines_with_terminator().rev().take(CONTEXT).collect();
    leading.reverse();
    let trailing: Vec<_> =
        before[before.len() - end..].lines_with_terminator().take(CONTEXT).collect();
    let skipped = memchr::memchr_iter(b'\n', &before[..start]).count() - leading.len();
    let middles = [before, after].map(|side| &side[start..side.len() - end]);
    let [old, new] = middles.map(|middle| {
        leading
            .iter()
            .copied()
            .chain(middle.lines_with_terminator())
            .chain(trailing.iter().copied())
            .collect::<Vec<_>>()
    });

    let shift = |lines: Range<u32>| {
        lines.start as usize + leading.len()..lines.end as usize + leading.len()
    };
    let changes: Vec<Change> = if middles.iter().any(|middle| middle.is_empty()) {
        vec![(leading.len()..old.len() - trailing.len(), leading.len()..new.len() - trailing.len())]
    } else {
        let input = InternedInput::new(middles[0], middles[1]);
        let mut diff = Diff::compute(Algorithm::Histogram, &input);
        diff.postprocess_lines(&input);
        diff.hunks().map(|hunk| (shift(hunk.before), shift(hunk.after))).collect()
    };

    out.reserve(middles[0].len() + middles[1].len() + old.len() + new.len());
    for group in changes.chunk_by(|a, b| b.0.start - a.0.end <= 2 * CONTEXT) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        let (above, below) = (first.0.start.min(CONTEXT), (old.len() - last.0.end).min(CONTEXT));
        let span = |first: &Range<usize>, last: &Range<usize>| {
            let (start, count) =
                (skipped + first.start - above, last.end + below + above - first.start);
            if count == 1 {
                format!("{}", start + 1)
            } else {
                format!("{},{count}", start + count.min(1))
            }
        };
        writeln!(out, "@@ -{} +{} @@", span(&first.0, &last.0), span(&first.1, &last.1))?;
        let mut at = first.0.start - above;
        for (removed, added) in group {
            write_lines(out, b' ', &old[at..removed.start]);
            write_lines(out, b'-', &old[removed.clone()]);
            write_lines(out, b'+', &new[added.clone()]);
            at = removed.end;
        }
        write_lines(out, b' ', &old[at..at + below]);
    }
    Ok(LineCounts {
        removed: changes.iter().map(|(removed, _)| removed.len()).sum(),
        added: changes.iter().map(|(_, added)| added.len()).sum(),
    })
}

/// How many bytes of whole lines both sides start with, and then end with.
fn shared_ends(before: &[u8], after: &[u8]) -> (usize, usize) {
    const BLOCK: usize = 64;
    let blocks = before
        .chunks_exact(BLOCK)
        .zip(after.chunks_exact(BLOCK))
        .take_while(|(a, b)| a == b)
        .count()
        * BLOCK;
    let same =
        blocks + before[blocks..].iter().zip(&after[blocks..]).take_while(|(a, b)| a == b).count();
    let start = before[..same].rfind_byte(b'\n').map_or(0, |at| at + 1);

    let (before, after) = (&before[start..], &after[start..]);
    let same = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
    let starts_line = |side: &[u8]| side.len() == same || side[side.len() - same - 1] == b'\n';
    if starts_line(before) && starts_line(after) {
        return (start, same);
    }
    (start, before[before.len() - same..].find_byte(b'\n').map_or(0, |at| same - at - 1))
}

fn write_lines(out: &mut Vec<u8>, mark: u8, lines: &[&[u8]]) {
    for line in lines {
        out.push(mark);
        out.extend_from_slice(line);
        if !line.ends_with(b"\n") {
            out.extend_from_slice(b"\n\\ No newline at end of file\n");
        }
    }
}
