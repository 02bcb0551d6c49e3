//! Making a file's bytes from a blob, the patch or a filter. What is computed is checked against
//! its digest before any of it is written.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use bstr::BString;
use leftoff_core::{Blob, Cancel, Content, Digest, FileKind, Scratch};
use leftoff_git::{Id, Repo};
use leftoff_worktree::patch::apply_change;
use leftoff_worktree::{Algorithm, LARGE, read_small};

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
        /// A file that is quicker to read, and probably holds `old` if it has this size.
        checkout: Option<(PathBuf, u32)>,
    },
    /// An LFS object.
    Copy(Box<Blob>),
    Filter {
        blob: Id,
        path: BString,
        filter: &'static str,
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

    fn checked(&self, bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        self.check(Algorithm::of(self.digest).digest(&bytes)?).map(|()| bytes)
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
            Recipe::Crlf(id) => out.write_all(&self.checked(with_crlf(&self.read_small(*id)?))?),
            Recipe::Patch { patch, offset, length, old, checkout } => {
                let change = patch.read_part(*offset, LONGEST_CHANGE.min(*length))?;
                let from_disk = checkout.as_ref().and_then(|(path, size)| {
                    let old = read_small(path, FileKind::File, &Cancel::default()).ok()?.1;
                    let old = old.filter(|old| old.len() == *size as usize)?;
                    self.checked(apply_change(&change, || Ok(old)).ok()?).ok()
                });
                let from_git = || {
                    let old = || old.map_or(Ok(Vec::new()), |old| self.read_small(old));
                    self.checked(apply_change(&change, old)?)
                };
                out.write_all(&from_disk.map_or_else(from_git, Ok)?)
            }
            Recipe::Copy(object) => self.write_blob(object, out),
            Recipe::Filter { blob, path, filter, attributes_from } => {
                // Before 2.40, git reads only the work tree's attributes, which have yet to arrive.
                let fallback = self.scratch.folder()?.join("attributes");
                std::fs::write(&fallback, format!("* filter={filter}\n"))?;
                let mut git = self
                    .repo
                    .git("cat-file")
                    .setting("core.attributesFile", &fallback.to_string_lossy())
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
