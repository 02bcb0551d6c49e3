//! Git's patch format, written the same whatever the user's diff settings.

mod apply;
mod binary;
mod hunks;
mod weave;

use std::io::{self, Write};

use bstr::{BStr, ByteSlice};
use leftoff_git::{Id, TreeEntry};

pub use apply::apply_change;
pub use weave::weave;

/// A file on one side of a change.
#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    /// Its mode and id.
    pub entry: TreeEntry,
    /// Its content, or `None` if that is too large to read. Only an old side can do without it in
    /// a patch that applies.
    pub bytes: Option<&'a [u8]>,
}

/// What to write for a change that is not one of text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binary {
    /// The new content, for `git apply`.
    Content,
    /// One line that says so, for people.
    Note,
}

/// What a change did to a file's lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LineCounts {
    /// Lines added.
    pub added: usize,
    /// Lines removed.
    pub removed: usize,
}

/// Git's own test, over the whole file.
pub fn is_binary(bytes: &[u8]) -> bool {
    memchr::memchr(0, bytes).is_some()
}

/// Appends the change of one path, and gives its line counts unless it is binary. A file and a
/// link are not two sides of one change: write a deletion and then a creation.
pub fn write_change(
    out: &mut Vec<u8>,
    path: &BStr,
    old: Option<Side<'_>>,
    new: Option<Side<'_>>,
    binary: Binary,
) -> io::Result<Option<LineCounts>> {
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    out.extend([b"diff --git ", &a[..], b" ", &b[..], b"\n"].concat());
    let mode = |side: Side<'_>| side.entry.mode.bits();
    let mut shared_mode = String::new();
    match (old, new) {
        (None, Some(new)) => writeln!(out, "new file mode {:o}", mode(new))?,
        (Some(old), None) => writeln!(out, "deleted file mode {:o}", mode(old))?,
        (Some(old), Some(new)) if mode(old) != mode(new) => {
            writeln!(out, "old mode {:o}\nnew mode {:o}", mode(old), mode(new))?
        }
        (Some(old), Some(_)) => shared_mode = format!(" {:o}", mode(old)),
        (None, None) => {}
    }
    let ids = [old, new].map(|side| side.map(|side| side.entry.id));
    let (Some(any), true) = (ids[0].or(ids[1]), ids[0] != ids[1]) else {
        return Ok(Some(LineCounts::default()));
    };
    let [old_id, new_id]: [Id; 2] = ids.map(|id| id.unwrap_or(any.kind().null()));
    writeln!(out, "index {old_id}..{new_id}{shared_mode}")?;

    let (a, b) = (old.map_or(&b"/dev/null"[..], |_| &a), new.map_or(&b"/dev/null"[..], |_| &b));
    let [before, after] = [old, new].map(|side| side.map_or(Some(&[][..]), |side| side.bytes));
    match (before, after) {
        (Some([]), Some([])) => Ok(Some(LineCounts::default())),
        (Some(before), Some(after)) if !is_binary(before) && !is_binary(after) => {
            for (mark, name) in [(b"--- ", a), (b"+++ ", b)] {
                // The tab tells `patch` and its kin where a name with spaces ends.
                out.extend(
                    [&mark[..], name, if name.contains(&b' ') { b"\t\n" } else { b"\n" }].concat(),
                );
            }
            hunks::write(out, before, after).map(Some)
        }
        (_, Some(after)) if binary == Binary::Content => binary::write(out, after).map(|()| None),
        _ => {
            out.extend([b"Binary files ", a, b" and ", b, b" differ\n"].concat());
            Ok(None)
        }
    }
}

/// A name as git writes and reads it: in quotes, with C escapes, if any byte needs them.
pub fn quoted(prefix: &str, path: &BStr) -> Vec<u8> {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && !b"\"\\".contains(&byte);
    if path.bytes().all(is_plain) {
        return [prefix.as_bytes(), path].concat();
    }
    let escaped = path.bytes().map(|byte| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b'\t' => "\\t".into(),
        b'\n' => "\\n".into(),
        _ if is_plain(byte) => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    });
    format!("\"{prefix}{}\"", escaped.collect::<String>()).into_bytes()
}
