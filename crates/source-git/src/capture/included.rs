//! The ignored files that a repository's `.worktreeinclude` asks for in each of its work trees.

use std::fs;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};
use leftoff_core::{CaptureContext, open_regular};
use leftoff_git::{IgnoreRules, is_work_tree};
use leftoff_worktree::{is_staged_name, relative, under};

const FILE: &str = ".worktreeinclude";

/// Those at or under the `ignored` paths. An agent may wait for a checkpoint, so that enters only
/// the folders which a pattern names, while a snapshot looks wherever one could match.
pub(super) fn files(root: &Path, ignored: &[BString], context: &CaptureContext) -> Vec<PathBuf> {
    let list = root.join(FILE);
    let Ok(text) = open_regular(&list).and_then(|_| fs::read(list)) else { return Vec::new() };
    let rules = IgnoreRules::default().nested(&text);
    let lines = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text).lines().map(<[u8]>::trim);
    let patterns: Vec<_> = lines.filter(|it| !matches!(it, [] | [b'#' | b'!', ..])).collect();
    let may_match_in = |folder: &[u8]| {
        patterns.iter().any(|pattern| {
            let fixed = pattern.split(|byte| b"*?[\\".contains(byte)).next().unwrap_or_default();
            let is_anchored = pattern.trim_end_with(|it| it == '/').contains(&b'/');
            let fixed = if is_anchored { fixed.trim_start_with(|it| it == '/') } else { &[] };
            let folder = [folder, b"/"].concat();
            fixed.starts_with(&folder)
                || folder.starts_with(fixed) && (context.keeping.is_none() || !fixed.is_empty())
        })
    };
    let mut pending: Vec<_> = ignored.iter().map(|path| (under(root, path), false)).collect();
    let mut found = Vec::new();
    while let Some((path, is_in_match)) = pending.pop().filter(|_| context.cancel.check().is_ok()) {
        let (Some(name), Ok(kind)) = (relative(root, &path), path.symlink_metadata()) else {
            continue;
        };
        let is_above =
            || name.rfind_iter("/").find_map(|end| rules.verdict(name[..end].into(), true));
        let matches = rules.verdict(name, kind.is_dir()).or_else(is_above).unwrap_or(is_in_match);
        if !kind.is_dir() {
            found.extend(matches.then_some(path));
        } else if (matches || may_match_in(name)) && !is_work_tree(&path) {
            let entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let entries = entries.filter(|it| !is_staged_name(it.file_name().as_encoded_bytes()));
            pending.extend(entries.map(|entry| (entry.path(), matches)));
        }
    }
    found
}
