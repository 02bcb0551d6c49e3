//! From changed paths to their diff.

use std::io::{self, Write};

use bstr::{BStr, BString};
use leftoff_core::Content;
use leftoff_core::secrets::shows_credential;
use leftoff_git::{HashKind, Mode, TreeEntry};
use leftoff_worktree::patch::{self, Binary, LineCounts, is_binary};
use leftoff_worktree::{LARGE, under};
use rayon::prelude::*;

use crate::compare::Found;
use crate::record::header;
use crate::saved::{Change, Side};
use crate::{Attribution, ChangeKind, FileChange};

/// No record's diff is longer.
const LONGEST_DIFF: usize = 8 << 20;
/// How much of a large file's start tells what it is.
const SNIFFED: usize = 8 << 10;
/// Files are read and compared in batches of about this many bytes.
const BATCH: u64 = 8 << 20;

/// A small file's content, or a large one's start.
type Start = Option<Vec<u8>>;

/// Makes an old side unknown if its content is not to be had.
pub(crate) fn describe(mut found: &mut [Found]) -> io::Result<(Vec<FileChange>, BString)> {
    let (mut files, mut diff) = (Vec::new(), BString::default());
    while !found.is_empty() {
        let (mut total, size) = (0, |side: &Side| side.file().map_or(0, |it| it.size.min(LARGE)));
        let fitting = found.iter().take_while(|Found { change, .. }| {
            total += size(&change.before) + size(&change.after);
            total <= BATCH
        });
        let (count, batch) = (fitting.count(), &mut found);
        let batch = batch.split_off_mut(..count).unwrap_or_default();
        let described =
            batch.par_iter_mut().map(|Found { change, contents: [old, new], .. }| {
                let starts =
                    [start(&change.before, old.as_deref())?, start(&change.after, new.as_deref())?];
                if change.before.file().is_some_and(|it| it.size <= LARGE) && starts[0].is_none() {
                    tracing::warn!("the earlier content of {:?} is lost", change.path);
                    change.before = Side::Unknown;
                }
                describe_one(change, &starts)
            });
        for (mut file, mut part) in described.collect::<io::Result<Vec<_>>>()? {
            if diff.len() + part.len() > LONGEST_DIFF {
                part = note(file.path.as_ref(), "the run's diff is too long");
                file.cut_short = true;
            }
            if diff.len() + part.len() <= LONGEST_DIFF {
                diff.extend_from_slice(&part);
            }
            files.push(file);
        }
    }
    Ok((files, diff))
}

fn start(side: &Side, content: Option<&dyn Content>) -> io::Result<Start> {
    let Some((file, content)) = side.file().zip(content) else { return Ok(None) };
    let mut bytes = vec![0; if file.size > LARGE { SNIFFED } else { file.size as usize }];
    match content.write_to(&mut &mut bytes[..] as &mut dyn Write) {
        Err(error) if error.kind() == io::ErrorKind::WriteZero => Ok(Some(bytes)),
        // A file that is read from the disk may have gone this very moment.
        Err(error) if !crate::files::may_pass(&error) => Ok(None),
        written => written.map(|()| Some(bytes)),
    }
}

fn describe_one(change: &Change, starts: &[Start; 2]) -> io::Result<(FileChange, Vec<u8>)> {
    let (path, sides) = (change.path.as_ref(), [&change.before, &change.after]);
    let kind = change.kind();
    let has_same_content = matches!(
        sides.map(Side::version),
        [Some(old), Some(new)] if (old.kind, old.digest) == (new.kind, new.digest)
    );
    let held = || sides.iter().zip(starts).filter_map(|(side, start)| Some((side.file()?, start)));
    let binary = starts.iter().flatten().any(|start| is_binary(start));
    let mut part = Vec::new();
    let counts = if change.before == Side::Unknown {
        part = note(path, "its earlier content is not known");
        None
    } else if !has_same_content && held().any(|(held, _)| held.size > LARGE) {
        part = note(path, "the file is too large");
        None
    } else if change.after == Side::Unknown || held().any(|(_, start)| start.is_none()) {
        part = note(path, "the file could not be read");
        None
    } else {
        let side = |at: usize| patch_side(sides[at], &starts[at]);
        let (old, new) = (side(0)?, side(1)?);
        let mut write = |old, new| patch::write_change(&mut part, path, old, new, Binary::Note);
        match (old, new) {
            _ if kind == ChangeKind::TypeChanged => (write(old, None)?.zip(write(None, new)?))
                .map(|(old, new)| LineCounts { added: new.added, removed: old.removed }),
            // Only permissions that git does not keep have changed.
            (Some(old), Some(new)) if old.entry == new.entry => Some(LineCounts::default()),
            _ => write(old, new)?,
        }
    };
    let relative = under("".as_ref(), path);
    let file = FileChange {
        path: change.path.clone(),
        kind,
        lines_added: counts.map(|counts| counts.added as u64),
        lines_removed: counts.map(|counts| counts.removed as u64),
        binary,
        cut_short: counts.is_none(),
        attribution: Attribution::Own,
        looks_like_key: starts.iter().flatten().any(|start| shows_credential(&relative, start)),
        withheld: false,
        masked: false,
    };
    Ok((file, part))
}

fn patch_side<'a>(side: &Side, bytes: &'a Start) -> io::Result<Option<patch::Side<'a>>> {
    let (Some(version), Some(bytes)) = (side.version(), bytes) else { return Ok(None) };
    let id = HashKind::default().blob_id(bytes)?;
    let mode = Mode::of(version.kind, version.mode);
    Ok(Some(patch::Side { entry: TreeEntry { mode, id }, bytes: Some(bytes) }))
}

fn note(path: &BStr, why: &str) -> Vec<u8> {
    [header(path), format!("Not shown: {why}\n").into_bytes()].concat()
}
