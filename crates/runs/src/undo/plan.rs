//! What taking back one change comes to, given what is at its path now. This only reads the
//! workspace.

use std::io;
use std::path::Path;
use std::sync::Arc;

use leftoff_core::{Blob, BlobInfo, Content, Digest, Version};
use leftoff_timeline::has_same_mode;
use leftoff_worktree::Observed;
use leftoff_worktree::patch::is_binary;

use crate::LARGEST_MERGED;
use crate::contents::Contents;
use crate::saved::{Change, FileState, Side};
use crate::versions::bytes_of;

pub(super) enum Verdict {
    /// The run's edit is not there any more.
    Done,
    Write(Wanted),
    Conflict(&'static str),
}

/// What to put at a path.
pub(super) struct Wanted {
    pub(super) side: Side,
    pub(super) content: Option<Arc<dyn Content>>,
    /// It keeps later edits.
    pub(super) merged: bool,
}

/// What is at a path now.
pub(super) struct Current<'a> {
    pub(super) path: &'a Path,
    pub(super) seen: Option<Observed>,
    pub(super) contents: &'a Contents,
}

impl Current<'_> {
    /// Whether this is that side, whatever the mode.
    pub(super) fn has_content(&self, side: &Side) -> bool {
        let content = |version: Version| (version.kind, version.digest);
        self.seen.map(|seen| content(seen.version)) == side.version().map(content)
    }

    pub(super) fn has_mode(&self, side: &Side) -> bool {
        self.seen.zip(side.version()).is_none_or(|(seen, it)| has_same_mode(&seen.version, &it))
    }

    /// Its content is read through now, so that damage changes nothing.
    fn earlier(&self, side: Side) -> io::Result<Verdict> {
        let content = side.file().map(|file| self.contents.of(file, self.path)).transpose()?;
        content.iter().try_for_each(|content| content.write_to(&mut io::sink()))?;
        Ok(Verdict::Write(Wanted { side, content, merged: false }))
    }

    pub(super) fn verdict(&self, Change { before, after, .. }: &Change) -> io::Result<Verdict> {
        let (is_before, is_after) = (self.has_content(before), self.has_content(after));
        let (old, new, seen) = match (before.file(), after.file(), self.seen) {
            (Some(old), Some(new), Some(seen))
                if [old.version, new.version, seen.version].iter().all(|it| it.kind.is_file()) =>
            {
                (old, new, seen)
            }
            _ if is_before => return Ok(Verdict::Done),
            _ if is_after => return self.earlier(before.clone()),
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
        let mode = if keeps_mode { seen.version } else { old.version };
        let write = |blob: Blob, merged| {
            let version = Version { digest: Digest::Blake3(blob.info().hash), ..mode };
            let side = Side::File(FileState { version, size: blob.size(), kept_in: None });
            match keeps_mode && self.has_content(&side) {
                true => Ok(Verdict::Done),
                false => Ok(Verdict::Write(Wanted { side, content: Some(Arc::new(blob)), merged })),
            }
        };
        let Digest::Blake3(hash) = seen.version.digest else { return Ok(Verdict::Done) };
        let now = Blob::in_file(self.path.to_owned(), BlobInfo { size: seen.stamp.size, hash });
        if is_before || old.version.digest == new.version.digest {
            return write(now, !is_before);
        } else if is_after {
            let version = Version { digest: old.version.digest, ..mode };
            return self.earlier(Side::File(FileState { version, ..old.clone() }));
        } else if [old.size, new.size, seen.stamp.size].iter().any(|size| *size > LARGEST_MERGED) {
            return Ok(Verdict::Conflict("it was edited later, and is too large to merge"));
        }
        let read = |file| bytes_of(&*self.contents.of(file, self.path)?);
        let Ok(left) = read(new) else {
            return Ok(Verdict::Conflict("it was edited later, and what the run left is not kept"));
        };
        let texts = [left, bytes_of(&now).map_err(io::Error::other)?, read(old)?];
        if texts.iter().any(|text| is_binary(text)) {
            return Ok(Verdict::Conflict("it was edited later, and is not text"));
        }
        match diffy::merge_bytes(&texts[0], &texts[1], &texts[2]) {
            Ok(merged) => write(Blob::from_bytes(merged), true),
            Err(_) => Ok(Verdict::Conflict("the same lines were edited later")),
        }
    }
}
