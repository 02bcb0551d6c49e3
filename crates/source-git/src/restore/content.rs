//! Making a file's bytes from a blob, the patch or a filter. What is computed is checked against
//! its digest before any of it is written.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use bstr::BString;
use leftoff_core::{Blob, Content, Digest, Scratch};
use leftoff_git::{Id, Repo};
use leftoff_worktree::patch::apply_change;
use leftoff_worktree::{Algorithm, LARGE};

use crate::state::with_crlf;

/// No change of two files that are not large takes more of a patch.
const LONGEST_CHANGE: usize = 8 * LARGE as usize;

pub(super) struct Made {
    pub(super) repo: Repo,
    pub(super) scratch: Scratch,
    pub(super) digest: Digest,
    pub(super) recipe: Recipe,
}

pub(super) enum Recipe {
    Blob(Id),
    Crlf(Id),
    Patch {
        patch: Arc<Blob>,
        offset: u64,
        length: usize,
        old: Option<Id>,
    },
    /// An LFS object.
    Copy(Box<Blob>),
    Filter {
        blob: Id,
        path: BString,
        attributes_from: Option<Id>,
    },
}

impl Made {
    fn check(&self, digest: Digest) -> io::Result<()> {
        if digest == self.digest {
            Ok(())
        } else {
            Err(io::Error::other("its content does not match its hash"))
        }
    }

    fn write_bytes(&self, bytes: &[u8], out: &mut dyn Write) -> io::Result<()> {
        self.check(Algorithm::of(self.digest).digest(bytes)?)?;
        out.write_all(bytes)
    }

    fn write_blob(&self, blob: &Blob, out: &mut dyn Write) -> io::Result<()> {
        self.check(Algorithm::of(self.digest).digest_stream(blob.size(), &mut blob.open()?)?)?;
        blob.write_to(out)
    }

    fn read_small(&self, id: Id) -> io::Result<Vec<u8>> {
        match self.repo.objects().header(id) {
            Some((_, size)) if size > LARGE => {
                Err(io::Error::other("the snapshot patches a file that is too large for that"))
            }
            _ => Ok(self.repo.objects().read(id)?),
        }
    }
}

impl Content for Made {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.recipe {
            Recipe::Blob(id) => Ok(self.repo.write_blob(*id, out, &self.scratch)?),
            Recipe::Crlf(id) => self.write_bytes(&with_crlf(&self.read_small(*id)?), out),
            Recipe::Patch { patch, offset, length, old } => {
                let change = patch.read_part(*offset, LONGEST_CHANGE.min(*length))?;
                self.write_bytes(
                    &apply_change(&change, || {
                        old.map_or(Ok(Vec::new()), |old| self.read_small(old))
                    })?,
                    out,
                )
            }
            Recipe::Copy(object) => self.write_blob(object, out),
            Recipe::Filter { blob, path, attributes_from } => {
                let mut git = self
                    .repo
                    .git("cat-file")
                    .arg("--filters")
                    .arg(OsStr::from_bytes(&[b"--path=", &path[..]].concat()))
                    .arg(blob.to_string());
                if let Some(commit) = attributes_from {
                    git = git.env("GIT_ATTR_SOURCE", commit.to_string());
                }
                let mut spool = self.scratch.spool();
                git.stream(io::empty(), &mut spool)?;
                self.write_blob(&spool.finish()?, out)
            }
        }
    }
}
