//! From changed paths to their stored content and their diff.

use std::io::{self, Read};

use bstr::{BStr, BString};
use leftoff_core::secrets::shows_credential;
use leftoff_core::{Cancel, Digest, open_regular};
use leftoff_git::{HashKind, Id, Mode, TreeEntry};
use leftoff_worktree::patch::{self, Binary, LineCounts, is_binary};
use leftoff_worktree::{Algorithm, LARGE, under};
use rayon::prelude::*;

use crate::baseline::Baseline;
use crate::compare::Found;
use crate::content::Store;
use crate::files::lacks_room;
use crate::intake::{batches, keep, take_in};
use crate::record::header;
use crate::saved::{Change, Held, Side};
use crate::{Attribution, ChangeKind, FileChange, Runs};

/// No record's diff is longer.
const LONGEST_DIFF: usize = 8 << 20;
/// Undo merges no larger file by lines.
pub(crate) const LARGEST_MERGED: u64 = 4 << 20;
/// How much of a large file's start tells what it is.
const SNIFFED: u64 = 8 << 10;

pub(crate) struct Describer<'a> {
    pub(crate) runs: &'a Runs,
    pub(crate) baseline: &'a Baseline,
    pub(crate) store: &'a Store,
    pub(crate) cancel: &'a Cancel,
}

/// A small file's content, or a large one's start.
type Start = Option<Vec<u8>>;

impl Describer<'_> {
    /// Stores the content that undo needs, notes in the changes where it is, and describes them.
    pub(crate) fn describe(&self, found: &mut [Found]) -> io::Result<(Vec<FileChange>, BString)> {
        let (mut files, mut diff) = (Vec::new(), BString::default());
        let size = |side: &Side| side.held().map_or(0, |held| held.size.min(LARGE));
        for batch in batches(found, |found| size(&found.change.before) + size(&found.change.after))
        {
            let described = batch.par_iter_mut().map(|found| {
                let starts = [self.before(&mut found.change)?, self.after(found)?];
                Ok((describe(&found.change, &starts)?, starts))
            });
            let (described, starts): (Vec<_>, Vec<_>) =
                described.collect::<io::Result<Vec<_>>>()?.into_iter().unzip();
            let sides = batch
                .iter_mut()
                .flat_map(|Found { change, .. }| [&mut change.before, &mut change.after]);
            let sides = sides.zip(starts.iter().flatten().map(Option::as_deref));
            keep(
                self.store,
                sides.filter(|(side, _)| side.held().is_some_and(|held| held.size <= LARGE)),
            )?;
            for (mut file, mut part) in described {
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

    /// Makes the old side unknown if its content is not to be had.
    fn before(&self, change: &mut Change) -> io::Result<Start> {
        let Side::File(held) = &mut change.before else { return Ok(None) };
        let start = match held.spans {
            Some(_) => self.stored(held),
            None => self.blob(&change.path, held),
        };
        match start {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::warn!("the earlier content of {:?} is lost: {error}", change.path);
                change.before = Side::Unknown;
                Ok(None)
            }
            start => start.map(Some),
        }
    }

    fn after(&self, Found { change, seen }: &mut Found) -> io::Result<Start> {
        let Side::File(held) = &mut change.after else { return Ok(None) };
        let Some(seen) = seen else { return self.stored(held).map(Some) };
        let path = under(&self.runs.workspace, &change.path);
        let mut read = || {
            // A large file whose digest is git's is as it was, and has only another mode.
            let is_blob = held.size > LARGE && !matches!(held.version.digest, Digest::Blake3(_));
            if held.size > LARGEST_MERGED || is_blob {
                let mut start = Vec::new();
                open_regular(&path)?.take(SNIFFED).read_to_end(&mut start)?;
                return Ok(start);
            }
            let bytes;
            (*held, bytes) = take_in(&path, seen, self.store, self.cancel)?;
            bytes.map_or_else(|| self.stored(held), Ok)
        };
        // A file that goes or keeps changing this very moment is listed as it was seen.
        match read().or_else(|_| read()) {
            Err(error) if lacks_room(&error) => Err(error),
            start => self.cancel.check().map(|()| start.ok()).map_err(Into::into),
        }
    }

    fn stored(&self, held: &Held) -> io::Result<Vec<u8>> {
        let spans = held.spans.as_ref().ok_or(io::ErrorKind::InvalidData)?;
        let start = self.store.read(&spans[..spans.len().min(1)])?;
        self.store.note(held.version.digest, spans);
        Ok(start)
    }

    /// Reads a clean file's content from the pinned objects. A large one is stored here.
    fn blob(&self, path: &[u8], held: &mut Held) -> io::Result<Vec<u8>> {
        let lost = |why: &dyn ToString| io::Error::new(io::ErrorKind::InvalidData, why.to_string());
        let (tree, indexed) =
            self.baseline.indexed(path).ok_or_else(|| lost(&"it was not stored"))?;
        let (id, digest) = (indexed.entry.id, held.version.digest);
        let missing = || lost(&leftoff_git::Error::Missing(id));
        held.size = tree.objects.header(id).ok_or_else(missing)?.1;
        if held.size as u32 != indexed.stat.size && !self.baseline.verified.contains(path) {
            return Err(lost(&"git had converted it by a rule that is gone"));
        }
        held.spans = self.store.find(digest);
        if held.spans.is_none() && held.size <= LARGE {
            let bytes = tree.objects.read(id).map_err(|error| lost(&error))?;
            let is_intact = Algorithm::of(digest).digest(&bytes)? == digest;
            return is_intact.then_some(bytes).ok_or_else(missing);
        } else if held.spans.is_none() {
            let mut spool = self.runs.scratch.spool();
            let streamed = tree.objects.stream(id, &mut spool, &tree.pins, self.cancel);
            self.cancel.check()?;
            let streamed = streamed.map_err(io::Error::from);
            streamed.map_err(|error| if lacks_room(&error) { error } else { lost(&error) })?;
            if spool.size() != held.size {
                return Err(missing());
            }
            held.spans = Some(self.store.put_large(digest, &spool.finish()?)?);
        }
        self.stored(held)
    }
}

fn describe(change: &Change, starts: &[Start; 2]) -> io::Result<(FileChange, Vec<u8>)> {
    let (path, sides) = (change.path.as_ref(), [&change.before, &change.after]);
    let kind = change.kind();
    let has_same_content = matches!(
        sides.map(Side::version),
        [Some(old), Some(new)] if (old.kind, old.digest) == (new.kind, new.digest)
    );
    let held = || sides.iter().zip(starts).filter_map(|(side, start)| Some((side.held()?, start)));
    let binary = starts.iter().flatten().any(|start| is_binary(start));
    let mut part = Vec::new();
    let counts = if change.before == Side::Unknown {
        part = note(path, "its earlier content is not known");
        None
    } else if !has_same_content && held().any(|(held, _)| held.size > LARGE) {
        part = note(path, "the file is too large");
        None
    } else if held().any(|(_, start)| start.is_none()) {
        part = note(path, "the file could not be read");
        None
    } else {
        let hash = held().find_map(|(held, _)| Id::from_digest(held.version.digest)).map(Id::kind);
        let side = |at: usize| patch_side(sides[at], &starts[at], hash.unwrap_or_default());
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

fn patch_side<'a>(
    side: &Side,
    bytes: &'a Start,
    hash: HashKind,
) -> io::Result<Option<patch::Side<'a>>> {
    let (Some(version), Some(bytes)) = (side.version(), bytes) else { return Ok(None) };
    let id = Id::from_digest(version.digest).map_or_else(|| hash.blob_id(bytes), Ok)?;
    let mode = Mode::of(version.kind, version.mode);
    Ok(Some(patch::Side { entry: TreeEntry { mode, id }, bytes: Some(bytes) }))
}

fn note(path: &BStr, why: &str) -> Vec<u8> {
    [header(path), format!("Not shown: {why}\n").into_bytes()].concat()
}
