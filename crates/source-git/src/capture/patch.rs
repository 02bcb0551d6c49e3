//! Deciding how each changed file travels, and writing the patch for those that can go in one.

use std::io::{self, Write};

use bstr::ByteSlice;
use leftoff_core::{Blob, CaptureContext, FileKind, Omission, Version};
use leftoff_git::{
    Conversion, ConversionLookup, Id, Mode, Repo, Result, TreeEntry, git_accepts_path,
};
use leftoff_worktree::patch::{Binary, Side, write_change};
use leftoff_worktree::{LARGE, Observed, Trail, Whole, read_small, under};
use rayon::prelude::*;

use super::survey::{Changed, RepoSurvey};
use crate::lfs;
use crate::state::{Change, Origin, with_crlf};

/// The patch is made this many bytes of files at a time, which bounds memory.
const BATCH: u64 = 4 << 20;

#[derive(Default)]
pub(super) struct Patched {
    pub(super) patch: Option<Blob>,
    pub(super) changes: Vec<Change>,
    /// The files that travel whole, by their place in `changes`.
    pub(super) whole: Vec<(usize, io::Result<Whole>)>,
    pub(super) omissions: Vec<Omission>,
    pub(super) drifted: bool,
}

/// One file's part of the patch. An [`Origin::Patch`] counts from its start.
struct Piece {
    text: Vec<u8>,
    disk: Option<Observed>,
    from: Origin,
    whole: Option<io::Result<Whole>>,
}

pub(super) fn write(surveyed: &RepoSurvey, context: &CaptureContext) -> Result<Patched> {
    let (mut patched, mut spool) = (Patched::default(), context.scratch.spool());
    let make = |batch: &[Changed]| -> Vec<io::Result<Piece>> {
        let lookup = || surveyed.conversions.as_ref().map(|conversions| conversions.lookup());
        batch
            .par_iter()
            .map_init(lookup, |lookup, changed| {
                Piece::new(&surveyed.repo, changed, lookup.as_mut(), context)
            })
            .collect()
    };
    let mut append = |batch: &[Changed], pieces: Vec<io::Result<Piece>>| {
        for (changed, piece) in batch.iter().zip(pieces) {
            match piece {
                Ok(piece) => {
                    let offset = spool.size();
                    spool.write_all(&piece.text)?;
                    patched.add(changed, piece, offset);
                }
                Err(error) => {
                    patched.drifted = true;
                    patched.omissions.push(Omission::unreadable(
                        under(surveyed.repo.root(), &changed.path),
                        error,
                    ));
                }
            }
        }
        io::Result::Ok(())
    };
    let (mut rest, mut made) = (&surveyed.changed[..], (&[][..], Vec::new()));
    while !rest.is_empty() || !made.0.is_empty() {
        let mut bytes = 0;
        let count = rest.iter().take_while(|changed| {
            bytes += changed.disk.map_or(LARGE / 8, |disk| disk.stamp.size.min(LARGE));
            bytes <= BATCH
        });
        let batch;
        (batch, rest) = rest.split_at(count.count());
        let (appended, pieces) = rayon::join(|| append(made.0, made.1), || make(batch));
        appended?;
        context.cancel.check()?;
        made = (batch, pieces);
    }
    patched.patch = (spool.size() > 0).then(|| spool.finish()).transpose()?;
    Ok(patched)
}

impl Patched {
    fn add(&mut self, changed: &Changed, piece: Piece, offset: u64) {
        let version = piece.disk.map(|disk| disk.version);
        self.drifted |= version != changed.disk.map(|disk| disk.version);
        let from = match piece.from {
            Origin::Patch(start, length) => Origin::Patch(offset + start, length),
            other => other,
        };
        self.whole.extend(piece.whole.map(|whole| (self.changes.len(), whole)));
        self.changes.push(Change {
            path: changed.path.clone(),
            version,
            from,
            clean: changed.clean_as.is_some(),
            disproves: None,
        });
    }
}

impl Piece {
    fn new(
        repo: &Repo,
        changed: &Changed,
        lookup: Option<&mut ConversionLookup>,
        context: &CaptureContext,
    ) -> io::Result<Self> {
        let path = changed.path.as_bstr();
        let conversion = lookup.map_or(Conversion::None, |lookup| lookup.of(path));
        let reversible = changed
            .clean_as
            .map(|staged| staged.id)
            .filter(|&id| conversion == Conversion::Filters && can_be_made_again(repo, id));
        let (disk, bytes) = match changed.disk {
            Some(disk) if reversible.is_none() => read_again(repo, changed, disk, context)?,
            disk => (disk, None),
        };
        let mut piece = Self { text: Vec::new(), disk, from: Origin::Nowhere, whole: None };
        let old_bytes = changed.head.and_then(|head| repo.objects().small_blob(head.id, LARGE));
        let mut old = changed.head.map(|entry| Side { entry, bytes: old_bytes.as_deref() });
        let is_link = |mode| mode == Mode::Link;
        if old.is_some_and(|old| {
            disk.is_none_or(|disk| is_link(old.entry.mode) != (disk.version.kind == FileKind::Link))
        }) {
            write_change(&mut piece.text, path, old.take(), None, Binary::Content)?;
        }
        let Some(observed @ Observed { version, .. }) = disk else { return Ok(piece) };

        let mode = Mode::of(version.kind, version.mode);
        let (id, start) = (Id::from_digest(version.digest), piece.text.len());
        let is_altered = |bytes: &[u8]| match conversion {
            _ if is_link(mode) => false,
            Conversion::None => false,
            Conversion::Normalises => bytes.contains(&b'\r'),
            Conversion::AddsCarriageReturns | Conversion::Filters => true,
        };
        piece.from = match (reversible, old, id.zip(bytes.as_deref())) {
            (Some(blob), ..) => Origin::Filter(blob),
            (_, Some(old), _) if id == Some(old.entry.id) => {
                if old.entry.mode != mode {
                    write_change(
                        &mut piece.text,
                        path,
                        Some(old),
                        Some(Side { entry: TreeEntry { mode, ..old.entry }, ..old }),
                        Binary::Content,
                    )?;
                }
                Origin::Blob
            }
            (_, _, Some((id, bytes)))
                if !is_altered(bytes) && !changed.in_submodule && git_accepts_path(path, mode) =>
            {
                write_change(
                    &mut piece.text,
                    path,
                    old,
                    Some(Side { entry: TreeEntry { mode, id }, bytes: Some(bytes) }),
                    Binary::Content,
                )?;
                Origin::Patch(start as u64, piece.text.len() - start)
            }
            (_, Some(old), Some((_, bytes)))
                if changed.clean_as.is_some()
                    && old.bytes.is_some_and(|old| with_crlf(old) == bytes) =>
            {
                Origin::Crlf(old.entry.id)
            }
            _ => {
                piece.whole = Some(Whole::new(&under(repo.root(), path), &observed, context));
                Origin::File
            }
        };
        Ok(piece)
    }
}

/// LFS can only if it has the content. If it does and the remote may not, the object travels.
fn can_be_made_again(repo: &Repo, blob: Id) -> bool {
    lfs::pointee(repo.objects(), blob).map_or_else(
        || lfs::reversible_filter(repo, blob).is_some(),
        |pointee| lfs::object_path(repo.common_dir(), pointee).exists(),
    )
}

/// The file as it is now, with its bytes if it is small. It may have changed or moved since the survey.
fn read_again(
    repo: &Repo,
    changed: &Changed,
    surveyed: Observed,
    context: &CaptureContext,
) -> io::Result<(Option<Observed>, Option<Vec<u8>>)> {
    if surveyed.stamp.size > LARGE {
        return Ok((Some(surveyed), None));
    }
    let read = |at: &_| read_small(at, surveyed.version.kind, &context.cancel);
    let (stamp, bytes) = match Trail::of(context).follow(&under(repo.root(), &changed.path), read) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok((None, None)),
        result => result?,
    };
    let digest = match &bytes {
        Some(bytes) if stamp != surveyed.stamp || !surveyed.is_settled => {
            repo.hash_kind().blob_id(bytes)?.digest()
        }
        _ => surveyed.version.digest,
    };
    let version = Version::new(surveyed.version.kind, stamp.permissions(), digest);
    Ok((Some(Observed { stamp, version, ..surveyed }), bytes))
}
