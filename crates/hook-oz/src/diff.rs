//! Finds the files of a unified diff. Hunks are skipped by their line counts, because a removed
//! `-- x` and an added `++ x` look just like headers.

/// One file's part of a diff.
pub(crate) struct FileDiff<'a> {
    pub(crate) path: &'a str,
    /// Nothing is left of it. Oz prints a file that was emptied in the same way.
    pub(crate) deleted: bool,
}

pub(crate) fn files(diff: &str) -> Vec<FileDiff<'_>> {
    let mut files: Vec<FileDiff> = Vec::new();
    let mut lines = diff.lines().peekable();
    let mut first_hunk = false;
    while let Some(line) = lines.next() {
        if let Some(old) = line.strip_prefix("--- ")
            && let Some(new) = lines.next_if(|next| next.starts_with("+++ "))
        {
            files.push(header(old, &new["+++ ".len()..]));
            first_hunk = true;
        } else if let Some(((_, mut old), (new_start, mut new))) = ranges(line) {
            if let Some(file) = files.last_mut() {
                let nothing_left = old > 0 && (new_start, new) == (0, 0);
                file.deleted = if first_hunk { file.deleted || nothing_left } else { false };
            }
            first_hunk = false;
            while old > 0 || new > 0 {
                match lines.peek().and_then(|line| line.bytes().next()) {
                    Some(b' ') if old > 0 && new > 0 => (old, new) = (old - 1, new - 1),
                    Some(b'-') if old > 0 => old -= 1,
                    Some(b'+') if new > 0 => new -= 1,
                    Some(b'\\') => {}
                    _ => break,
                }
                lines.next();
            }
        }
    }
    files
}

/// Oz prints the same path twice. Headers that differ are read as git and diff write them.
fn header<'a>(old: &'a str, new: &'a str) -> FileDiff<'a> {
    const ABSENT: &str = "/dev/null";
    if old == new {
        return FileDiff { path: new, deleted: false };
    }
    let [old, new] = [old, new].map(|name| name.split_once('\t').map_or(name, |(name, _)| name));
    match (old.strip_prefix("a/"), new) {
        (stripped, ABSENT) => FileDiff { path: stripped.unwrap_or(old), deleted: true },
        (None, _) if old != ABSENT => FileDiff { path: new, deleted: false },
        _ => FileDiff { path: new.strip_prefix("b/").unwrap_or(new), deleted: false },
    }
}

/// The start and length of both sides of `@@ -1,2 +3 @@`.
fn ranges(line: &str) -> Option<((u64, u64), (u64, u64))> {
    let (old, new) = line.strip_prefix("@@ -")?.split_once(" @@")?.0.split_once(" +")?;
    let range = |text: &str| {
        let (start, length) = text.split_once(',').unwrap_or((text, "1"));
        Some((start.parse().ok()?, length.parse().ok()?))
    };
    Some((range(old)?, range(new)?))
}
