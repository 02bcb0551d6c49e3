//! Applying one change of our own patch. It was made against a known blob, so each hunk goes
//! exactly where it says, and the id of the result is the only check that is needed.

use std::io;

use bstr::ByteSlice;

use super::binary;

/// The content that results from one change written by [`write_change`](super::write_change).
/// `old` gives the content that it applies to, if there is any. The caller checks the result.
pub fn apply_change(
    change: &[u8],
    old: impl FnOnce() -> io::Result<Vec<u8>>,
) -> io::Result<Vec<u8>> {
    let (mut lines, mut is_new) = (change.lines_with_terminator(), false);
    while let Some(line) = lines.next() {
        is_new |= line.starts_with(b"new file mode ");
        if line == b"GIT binary patch\n" {
            return binary::read(lines.as_bytes()).ok_or_else(malformed);
        } else if line.starts_with(b"+++ ") {
            return with_hunks(&if is_new { Vec::new() } else { old()? }, lines.as_bytes())
                .ok_or_else(malformed);
        }
    }
    // Only an empty file has no hunk.
    Ok(Vec::new())
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its part of the patch is damaged")
}

fn with_hunks(old: &[u8], hunks: &[u8]) -> Option<Vec<u8>> {
    let mut new = Vec::with_capacity(old.len() + hunks.len());
    let (mut rest, mut lines_passed, mut last_mark, mut start) = (old, 0, 0, 0);
    let mut pass = |count| rest.split_off(..end_of_lines(rest, count));
    for end in memchr::memchr_iter(b'\n', hunks) {
        let (&mark, text) = hunks[start..=end].split_first()?;
        match mark {
            b'@' => {
                let before = lines_before(text)?;
                new.extend_from_slice(pass(before.checked_sub(lines_passed)?)?);
                lines_passed = before;
            }
            b' ' | b'-' => {
                let line = pass(1)?;
                new.extend_from_slice(if mark == b' ' { line } else { &[] });
                lines_passed = lines_passed.checked_add(1)?;
            }
            b'+' => new.extend_from_slice(text),
            b'\\' if last_mark == b'+' => _ = new.pop(),
            b'\\' => {}
            _ => return None,
        }
        (last_mark, start) = (mark, end + 1);
    }
    new.extend_from_slice(rest);
    Some(new)
}

/// Where the first `count` lines end.
fn end_of_lines(text: &[u8], mut count: usize) -> usize {
    // Counting a block's lines is many times faster than finding each.
    const BLOCK: usize = 512;
    let mut start = 0;
    while count > BLOCK / 16
        && let Some(block) = text.get(start..start + BLOCK)
        && let Some(left @ 1..) = count.checked_sub(memchr::memchr_iter(b'\n', block).count())
    {
        (start, count) = (start + BLOCK, left);
    }
    let Some(last) = count.checked_sub(1) else { return 0 };
    memchr::memchr_iter(b'\n', &text[start..]).nth(last).map_or(text.len(), |at| start + at + 1)
}

/// How many old lines come before the hunk with this header, given without its first byte.
fn lines_before(header: &[u8]) -> Option<usize> {
    let span = header.strip_prefix(b"@ -")?.fields().next()?.to_str().ok()?;
    let (start, count) = span.split_once(',').unwrap_or((span, "1"));
    start.parse::<usize>().ok()?.checked_sub((count != "0").into())
}

#[cfg(test)]
mod tests {
    use leftoff_git::{HashKind, Mode, TreeEntry};

    use super::super::{Binary, Side, write_change};
    use super::*;

    fn content(random: &mut fastrand::Rng) -> Vec<u8> {
        let pieces: [&[u8]; 8] =
            [b"a\n", b"a\n", b"b\n", b"\n", b"c\r\n", b"+++ x\n", b"\\", b"@@ -1 +1 @@\n"];
        let mut content: Vec<_> =
            (0..random.usize(..30)).flat_map(|_| pieces[random.usize(..8)].to_vec()).collect();
        content.extend((random.u8(..10) == 0).then_some(0));
        content
    }

    fn change(old: Option<&[u8]>, new: &[u8]) -> Vec<u8> {
        let side = |bytes| Side {
            entry: TreeEntry { mode: Mode::File, id: HashKind::Sha1.blob_id(bytes).unwrap() },
            bytes: Some(bytes),
        };
        let mut change = Vec::new();
        write_change(&mut change, "f".into(), old.map(side), Some(side(new)), Binary::Content)
            .unwrap();
        change
    }

    #[test]
    fn a_change_gives_the_new_content_and_a_damaged_one_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3000 {
            let old = content(&mut random);
            let (cut, resumed) = (random.usize(..=old.len()), random.usize(..=old.len()));
            let new = [&old[..cut], &content(&mut random), &old[resumed..], b"x"].concat();
            let mut change = change(random.bool().then_some(&old), &new);
            if old != new {
                assert_eq!(
                    apply_change(&change, || Ok(old.clone())).unwrap().as_bstr(),
                    new.as_bstr()
                );
            }
            let at = random.usize(..change.len());
            change[at] = random.u8(..);
            let _ = apply_change(&change, || Ok(old.clone()));
        }
    }

    #[test]
    fn lines_end_where_they_do_one_by_one() {
        let mut random = fastrand::Rng::with_seed(1);
        let text: Vec<_> = (0..100).flat_map(|_| content(&mut random)).collect();
        for count in 0..text.lines().count() + 2 {
            let lines = text.lines_with_terminator().take(count);
            assert_eq!(end_of_lines(&text, count), lines.map(<[u8]>::len).sum::<usize>());
        }
    }

    #[test]
    fn a_binary_hunk_cannot_inflate_without_bound() {
        let bomb = change(None, &vec![0; 2 * crate::LARGE as usize]);
        assert_eq!(
            apply_change(&bomb, || unreachable!()).unwrap_err().kind(),
            io::ErrorKind::InvalidData
        );
    }
}
