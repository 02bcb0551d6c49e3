//! Giving one git folder the objects of another. Git never rewrites an object or a pack in place,
//! so a hard link is as good as a copy.

use std::fs::{self, File};
use std::io::{self, ErrorKind::NotFound};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::Cancel;
use leftoff_git::{Git, HashKind, Id, Objects, Result};
use rayon::prelude::*;
use rustix::fs::{AtFlags, CWD};

use crate::lfs::OBJECTS as LFS;

/// A repack may remove files between listing and linking them.
const ATTEMPTS: usize = 5;

/// The objects in a git folder, with those that it borrows.
pub(super) struct Database {
    pub(super) git_dir: PathBuf,
    pub(super) objects: Arc<Objects>,
}

/// The files that lie `depth` two-letter folders under `top`, relative to it.
fn files_under(top: &Path, depth: usize) -> Vec<PathBuf> {
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let names = entries.map(|entry| PathBuf::from(entry.file_name()));
    if depth == 0 {
        return names.filter(|name| !name.to_string_lossy().contains("tmp")).collect();
    }
    let folders: Vec<_> = names.filter(|name| name.as_os_str().len() == 2).collect();
    let inner = |folder: PathBuf| {
        files_under(&top.join(&folder), depth - 1).into_iter().map(move |name| folder.join(name))
    };
    folders.into_par_iter().flat_map_iter(inner).collect()
}

/// Links `from` at `to` unless that is there, and gives its size if it has to be copied.
fn link(from: &Path, to: &Path) -> io::Result<Option<u64>> {
    // It follows a link, so as to keep the file itself, and not a name that git may remove.
    let attempt = || rustix::fs::linkat(CWD, from, CWD, to, AtFlags::SYMLINK_FOLLOW);
    let make_folder = || fs::create_dir_all(to.parent().unwrap_or(to));
    if attempt().is_ok() || !to.exists() && make_folder().is_ok() && attempt().is_ok() {
        return Ok(None);
    }
    // A power cut leaves a copy short.
    let size = from.metadata()?.len();
    Ok((to.metadata().map(|copy| copy.len()).ok() != Some(size)).then_some(size))
}

fn copy(from: &Path, to: &Path, cancel: &Cancel) -> io::Result<()> {
    let mut name = tempfile::Builder::new();
    let mut copy = name.prefix("tmp_leftoff").tempfile_in(to.parent().unwrap_or(to))?;
    let source = File::open(from)?;
    while io::copy(&mut io::Read::take(&source, 16 << 20), copy.as_file_mut())? > 0 {
        cancel.check()?;
    }
    copy.as_file().set_permissions(source.metadata()?.permissions())?;
    copy.persist(to).map(drop).map_err(Into::into)
}

/// Links or copies each pair, in order. It copies nothing, and gives false, if that would take
/// more than `most_copied` bytes.
fn share(pairs: &[(PathBuf, PathBuf)], most_copied: u64, cancel: &Cancel) -> io::Result<bool> {
    let linked = pairs.par_iter().with_min_len(64).map(|(from, to)| {
        cancel.check()?;
        Ok(link(from, to)?.map(|size| (from, to, size)))
    });
    let left: Vec<_> = linked.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect();
    if left.iter().map(|(.., size)| size).sum::<u64>() > most_copied {
        return Ok(false);
    }
    left.into_iter().try_for_each(|(from, to, _)| copy(from, to, cancel)).map(|()| true)
}

impl Database {
    pub(super) fn open(git_dir: &Path, kind: HashKind) -> Result<Self> {
        Ok(Self {
            git_dir: git_dir.to_owned(),
            objects: Objects::at(&git_dir.join("objects"), kind)?.into(),
        })
    }

    /// Its own files of objects and of LFS content, relative to the git folder, each pack before
    /// its index.
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let objects = files_of_objects(self.objects.folder()).into_iter();
        let lfs = files_under(&self.git_dir.join(LFS), 2).into_iter();
        let lfs = lfs.map(|name| Path::new(LFS).join(name));
        objects.map(|name| Path::new("objects").join(name)).chain(lfs).collect()
    }

    /// Takes all of another's objects, unless that means copying more than `most_copied` bytes.
    pub(super) fn take_all(&self, from: &Self, most_copied: u64, cancel: &Cancel) -> Result<bool> {
        let (folders, here) = (from.objects.folders()?, self.objects.folder());
        let attempt = || {
            let pairs = folders.iter().flat_map(|folder| {
                files_of_objects(folder)
                    .into_iter()
                    .map(|name| (folder.join(&name), here.join(name)))
            });
            share(&Vec::from_iter(pairs), most_copied, cancel)
        };
        let is_gone =
            |result: &io::Result<_>| result.as_ref().is_err_and(|it| it.kind() == NotFound);
        let settled = (1..ATTEMPTS).map(|_| attempt()).find(|result| !is_gone(result));
        Ok(settled.unwrap_or_else(attempt)?)
    }

    /// Takes these objects of another.
    pub(super) fn take(&self, from: &Self, ids: &[Id], cancel: &Cancel) -> Result<()> {
        let mut packed = String::new();
        for hex in ids.iter().map(Id::to_string) {
            let [source, here] = [from, self].map(|it| it.objects.folder().join(&hex[..2]));
            match share(&[(source.join(&hex[2..]), here.join(&hex[2..]))], u64::MAX, cancel) {
                Err(error) if error.kind() == NotFound => packed.extend([&hex, "\n"]),
                shared => _ = shared?,
            }
        }
        if packed.is_empty() {
            return Ok(());
        }
        // Git's temporary files must not land in the other.
        let here = self.objects.folder();
        let room = tempfile::Builder::new().prefix("tmp_leftoff").tempdir_in(here)?;
        let borrowing = Objects::over(room.path(), &[from.objects.folder()], self.objects.kind())?;
        fs::create_dir_all(here.join("pack"))?;
        let git = Git::new("pack-objects", cancel).env("GIT_DIR", &from.git_dir);
        let git = git.env("GIT_OBJECT_DIRECTORY", borrowing.folder());
        git.args(["--quiet", "--window=0"]).arg(here.join("pack/pack")).feed(packed).map(drop)
    }

    /// Takes another's LFS content, unless that means copying more than `most_copied` bytes.
    pub(super) fn take_lfs(&self, from: &Self, most_copied: u64, cancel: &Cancel) -> Result<()> {
        let [source, here] = [from, self].map(|it| it.git_dir.join(LFS));
        let pairs = files_under(&source, 2).into_iter().map(|it| (source.join(&it), here.join(it)));
        match share(&Vec::from_iter(pairs), most_copied, cancel) {
            Err(error) if error.kind() != NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Loose ones are listed first, since a repack removes them only after their pack is there.
fn files_of_objects(folder: &Path) -> Vec<PathBuf> {
    let mut files = files_under(folder, 1);
    let in_pack = files_under(&folder.join("pack"), 0);
    let indexes = in_pack.iter().filter(|name| name.extension().is_some_and(|it| it == "idx"));
    let parts =
        indexes.flat_map(|name| ["pack", "promisor", "idx"].map(|it| name.with_extension(it)));
    files.extend(parts.filter(|part| in_pack.contains(part)).map(|it| Path::new("pack").join(it)));
    files
}
