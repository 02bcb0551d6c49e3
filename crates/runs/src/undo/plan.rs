//! What taking back one change comes to, given what is at its path now. This only reads the
//! workspace.

use std::io;
use std::path::Path;

use leftoff_core::{Blob, Cancel, FileKind, Version};
use leftoff_worktree::patch::is_binary;
use leftoff_worktree::{Algorithm, LARGE, Memory, Observed, Stamp};

use crate::content::Store;
use crate::describe::LARGEST_MERGED;
use crate::saved::{Change, Held, Side};

pub(super) enum Verdict {
    /// The run's edit is not there any more.
    Done,
    /// What to put there, and whether that keeps later edits.
    Write(Side, bool),
    Conflict(&'static str),
}

/// What is at a path now.
pub(super) struct Current<'a> {
    pub(super) path: &'a Path,
    pub(super) seen: Option<Observed>,
    pub(super) cancel: &'a Cancel,
}

impl<'a> Current<'a> {
    pub(super) fn new(
        path: &'a Path,
        stamp: Option<Stamp>,
        change: &Change,
        cancel: &'a Cancel,
    ) -> io::Result<Self> {
        let small = [&change.after, &change.before].into_iter().filter_map(Side::version);
        let small = small
            .map(|version| Algorithm::of(version.digest))
            .find(|algorithm| *algorithm != Algorithm::Blake3);
        let observe = |stamp: Stamp| {
            let algorithm = small.filter(|_| stamp.size <= LARGE).unwrap_or(Algorithm::Blake3);
            Observed::new(path, stamp, algorithm, &Memory::default(), cancel)
        };
        Ok(Self { path, seen: stamp.map(observe).transpose()?, cancel })
    }

    /// Whether this is that side, whatever the mode.
    pub(super) fn has_content(&self, side: &Side) -> io::Result<bool> {
        let (Some(seen), Some(held)) = (self.seen, side.held()) else {
            return Ok(self.seen.is_none() && side.held().is_none());
        };
        let (algorithm, mut digest) = (Algorithm::of(held.version.digest), seen.version.digest);
        if seen.stamp.size == held.size && Algorithm::of(digest) != algorithm {
            let again =
                Observed::new(self.path, seen.stamp, algorithm, &Memory::default(), self.cancel);
            digest = again?.version.digest;
        }
        Ok(seen.version.kind == held.version.kind && digest == held.version.digest)
    }

    pub(super) fn has_mode(&self, side: &Side) -> bool {
        self.seen.zip(side.version()).is_none_or(|(seen, version)| match version.loose_mode {
            true => {
                seen.stamp.has_usual_mode()
                    && seen.version.is_executable() == version.is_executable()
            }
            false => seen.version.mode == version.mode,
        })
    }

    /// `now` reads the file, if it has to be merged.
    pub(super) fn verdict(
        &self,
        Change { before, after, .. }: &Change,
        now: impl FnOnce() -> io::Result<Vec<u8>>,
        store: &Store,
    ) -> io::Result<Verdict> {
        let (is_before, is_after) = (self.has_content(before)?, self.has_content(after)?);
        let files = (before.held(), after.held(), self.seen);
        let (old, new, seen) = match files {
            (Some(old), Some(new), Some(seen))
                if [old.version, new.version, seen.version]
                    .iter()
                    .all(|version| version.kind.is_file()) =>
            {
                (old, new, seen)
            }
            _ if is_before => return Ok(Verdict::Done),
            _ if is_after => return Ok(Verdict::Write(before.clone(), false)),
            (None, ..) => {
                return Ok(Verdict::Conflict("the run added it, and it was edited later"));
            }
            (_, None, _) => {
                return Ok(Verdict::Conflict("the run deleted it, and it was made again later"));
            }
            (.., None) => return Ok(Verdict::Conflict("it was deleted later")),
            _ => return Ok(Verdict::Conflict("it was replaced later")),
        };

        // A later chmod stays.
        let keeps_mode = self.has_mode(before) || !self.has_mode(after);
        let with_mode = |held: &Held| {
            let mode = if keeps_mode { seen.version } else { old.version };
            Side::File(Held {
                version: Version { digest: held.version.digest, ..mode },
                ..held.clone()
            })
        };
        if is_before && keeps_mode {
            return Ok(Verdict::Done);
        } else if is_before || is_after {
            return Ok(Verdict::Write(with_mode(old), false));
        } else if old.version.digest == new.version.digest {
            let same = Held { version: seen.version, size: seen.stamp.size, spans: None };
            return Ok(if keeps_mode {
                Verdict::Done
            } else {
                Verdict::Write(with_mode(&same), true)
            });
        }

        let fits = [old.size, new.size, seen.stamp.size].iter().all(|size| *size <= LARGEST_MERGED);
        let (true, Some(old_spans), Some(new_spans)) = (fits, &old.spans, &new.spans) else {
            return Ok(Verdict::Conflict("it was edited later, and is too large to merge"));
        };
        let texts = [store.read(new_spans)?, now()?, store.read(old_spans)?];
        if texts.iter().any(|text| is_binary(text)) {
            return Ok(Verdict::Conflict("it was edited later, and is not text"));
        }
        let Ok(merged) = diffy::merge_bytes(&texts[0], &texts[1], &texts[2]) else {
            return Ok(Verdict::Conflict("the same lines were edited later"));
        };
        if merged == texts[1] && keeps_mode {
            return Ok(Verdict::Done);
        }
        let size = merged.len() as u64;
        let algorithm =
            if size > LARGE { Algorithm::Blake3 } else { Algorithm::of(seen.version.digest) };
        let digest = algorithm.digest(&merged)?;
        let spans = if size > LARGE {
            Some(store.put_large(digest, &Blob::from_bytes(merged))?)
        } else {
            store.put_small(&[(digest, &merged)])?;
            store.find(digest)
        };
        let version = Version::new(FileKind::File, 0, digest);
        Ok(Verdict::Write(with_mode(&Held { version, size, spans }), true))
    }
}
