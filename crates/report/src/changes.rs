//! A run's changed files, each with as much of its diff as the limits allow.

use bstr::ByteSlice;
use leftoff_runs::{Attribution, ChangeKind, FileChange, Record};
use rayon::prelude::*;

use crate::diff::Diff;
use crate::limits;
use crate::syntax::Highlighter;
use crate::text::{Listed, shown};

/// How many names the card shows.
pub(crate) const BADGES: usize = 4;

pub(crate) struct Changes {
    pub(crate) files: Listed<File>,
    /// Files in a known language that the limits left without colours.
    pub(crate) uncoloured: usize,
}

pub(crate) struct File {
    /// With its last slash.
    pub(crate) folder: String,
    pub(crate) name: String,
    pub(crate) kind: &'static str,
    pub(crate) lines: Option<(u64, u64)>,
    pub(crate) tags: Vec<&'static str>,
    pub(crate) diff: Diff,
    /// Why the diff has no rows, if it has none.
    pub(crate) why_empty: &'static str,
}

impl Changes {
    /// Takes the bytes that it colours out of `colour_left`.
    pub(crate) fn new(record: &Record, colour_left: &mut usize) -> Self {
        let parts = Listed::new(record.file_diffs(), limits::LIST);
        let (mut lines_left, mut coloured, mut uncoloured) = (limits::RUN_LINES, 0, 0);
        let allowed = limits::RUN_COLOURED.min(*colour_left);
        let (mut files, mut highlighters) = (Vec::new(), Vec::new());
        for (change, part) in parts.entries {
            let file = File::new(change, Diff::new(part, lines_left.min(limits::FILE_LINES)));
            lines_left -= file.diff.rows.len();
            let mut highlighter = Highlighter::of(&file.name).filter(|_| file.has_code());
            if highlighter.is_some() {
                if part.len() <= limits::FILE_COLOURED.min(allowed - coloured) {
                    coloured += part.len();
                } else {
                    (highlighter, uncoloured) = (None, uncoloured + 1);
                }
            }
            files.push(file);
            highlighters.push(highlighter);
        }
        *colour_left -= coloured;
        files.par_iter_mut().zip(highlighters).for_each(|(file, highlighter)| {
            highlighter.iter().for_each(|fresh| file.diff.colour(fresh));
        });
        Self { files: Listed { entries: files, rest: parts.rest }, uncoloured }
    }

    /// Only the files that the card names, without their diffs.
    pub(crate) fn card(record: &Record) -> Self {
        let files = record.files.iter().map(|change| File::new(change, Diff::new(b"", 0)));
        Self { files: Listed::new(files, BADGES), uncoloured: 0 }
    }
}

impl File {
    fn new(change: &FileChange, diff: Diff) -> Self {
        let (folder, name) =
            change.path.split_at(change.path.rfind_byte(b'/').map_or(0, |slash| slash + 1));
        let tags = [
            (change.withheld, "withheld"),
            (change.masked, "masked"),
            (change.binary, "binary"),
            (change.cut_short && !change.withheld && !change.binary, "no diff"),
            (diff.rest > 0, "cut short"),
            (change.attribution == Attribution::Other, "another run's edit"),
            (change.attribution == Attribution::Unknown, "maybe another run's"),
        ];
        Self {
            folder: shown(folder),
            name: shown(name),
            kind: match change.kind {
                ChangeKind::Added => "added",
                ChangeKind::Modified => "modified",
                ChangeKind::Deleted => "deleted",
                ChangeKind::TypeChanged => "retyped",
            },
            lines: change.lines_added.zip(change.lines_removed),
            tags: tags.into_iter().filter_map(|(applies, tag)| applies.then_some(tag)).collect(),
            diff,
            why_empty: match change.lines_added.zip(change.lines_removed) {
                _ if change.withheld => "This is a credential, so its diff is left out.",
                Some((0, 0)) => "No lines changed.",
                _ => "The run's record has no diff of this file.",
            },
        }
    }

    fn has_code(&self) -> bool {
        self.lines.is_some() && !self.diff.rows.is_empty()
    }
}
