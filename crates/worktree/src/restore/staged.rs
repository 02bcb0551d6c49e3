//! Content on its way into place. It is written under a hidden name beside the path that it is for,
//! or, if that lies in a new folder, beside the outermost such folder, which then moves in whole.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use leftoff_core::{Batch, Cancel, Content, FileKind, Version};
use rayon::prelude::*;
use rustix::fs::{CWD, Mode, OFlags};

use super::write::Unwritten;
use super::{Edit, FILES_PER_JOB};
use crate::Stamp;

const PREFIX: &str = ".leftoff-staged-";
const LONGEST_LINK: usize = 4096;

/// Whether this is content on its way into place, which no scan should take for work.
pub fn is_staged_name(name: &[u8]) -> bool {
    name.starts_with(PREFIX.as_bytes())
}

/// A name for content on its way to `path`, which [`discard_staged`] removes after a crash.
pub fn staged_beside(path: &Path) -> PathBuf {
    path.with_file_name(format!("{PREFIX}{}", std::process::id()))
}

/// Where [`apply`](crate::apply), or [`staged_beside`] in a folder that it makes, may leave staged
/// content if it is killed. Note them before it runs.
pub fn staging_folders(edits: &[Edit]) -> Vec<PathBuf> {
    let existing = edits.iter().filter(|edit| edit.wanted.is_some());
    let existing = existing.map(|edit| edit.reach.existing(&edit.path));
    let made =
        edits.iter().filter(|it| it.kind() == Some(FileKind::Folder) && it.batches.is_empty());
    let folders = existing.chain(made.map(|edit| edit.path.as_path()));
    folders.map(Path::as_os_str).collect::<HashSet<_>>().into_iter().map(PathBuf::from).collect()
}

/// Removes what a killed [`apply`](crate::apply) left in these folders.
pub fn discard_staged(folders: &[PathBuf]) {
    for entry in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
        if is_staged_name(entry.file_name().as_bytes()) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

/// One staged name, and the path that it is to become.
pub(super) struct Move<'a> {
    pub(super) staged: PathBuf,
    pub(super) path: &'a Path,
    /// The edit of that very path, unless it is a folder.
    pub(super) leaf: Option<&'a Edit>,
}

/// The place of an edit's [`Move`], the edit, and what it wants.
type Job<'a> = (usize, &'a Edit, &'a Version, &'a dyn Content);

/// Writes and checks all that the edits want, and changes no path of theirs.
pub(super) fn stage<'a>(edits: &'a [Edit], cancel: &Cancel) -> io::Result<Vec<Move<'a>>> {
    let name = format!("{PREFIX}{}", std::process::id());
    let (mut moves, mut places, mut jobs) = (Vec::new(), HashMap::new(), Vec::new());
    for edit in edits.iter().filter(|edit| edit.is_leaf() || !edit.finds_folder()) {
        let Some((version, content)) = &edit.wanted else { continue };
        let path = edit.reach.top(&edit.path);
        let at = *places.entry(path.as_os_str()).or_insert_with(|| {
            let staged = edit.reach.existing(path).join(format!("{name}-{}", moves.len()));
            let leaf = (edit.is_leaf() && edit.reach.is_whole(&edit.path)).then_some(edit);
            moves.push(Move { staged, path, leaf });
            moves.len() - 1
        });
        jobs.push((at, edit, version, content.as_ref()));
    }
    let staged = |at: usize, edit: &Edit| {
        let Move { staged, path, .. } = &moves[at];
        let below = &edit.path.as_os_str().as_bytes()[path.as_os_str().len()..];
        PathBuf::from(OsStr::from_bytes(&[staged.as_os_str().as_bytes(), below].concat()))
    };
    let for_each = |jobs: &[Job<'_>],
                    write: fn(&Path, &Version, &dyn Content) -> io::Result<()>| {
        jobs.par_iter().with_max_len(FILES_PER_JOB).try_for_each(|&(at, edit, version, content)| {
            cancel.check()?;
            let staged = staged(at, edit);
            write(&staged, version, content).map_err(Unwritten::at(&edit.path))?;
            edit.batches.par_iter().try_for_each(|batch| write_batch(&staged, batch, cancel))
        })
    };
    // A file system may take two names for one, so no folder is made once there are links.
    for_each(&jobs, write_all_but_link)?;
    jobs.retain(|(_, _, version, _)| version.kind == FileKind::Link);
    for_each(&jobs, write_link)?;
    Ok(moves)
}

fn write_all_but_link(staged: &Path, version: &Version, content: &dyn Content) -> io::Result<()> {
    let make_parent = || staged.parent().map_or(Ok(()), fs::create_dir_all);
    match version.kind {
        FileKind::Folder => fs::create_dir_all(staged),
        FileKind::Link => make_parent(),
        FileKind::File => {
            let create = || create(CWD, staged, version);
            let file = create().or_else(|_| make_parent().and_then(|()| create()))?;
            fill(&file, version, content)
        }
    }
}

fn write_batch(staged: &Path, batch: &Batch, cancel: &Cancel) -> io::Result<()> {
    let folder = File::open(staged).map_err(Unwritten::at(&batch.folder))?;
    for ((name, version), path) in batch.files.iter().zip(batch.paths()) {
        cancel.check()?;
        let file =
            create(folder.as_fd(), Path::new(name), version).map_err(Unwritten::at(&path))?;
        fill(&file, version, &*batch.supply.content(*version)).map_err(Unwritten::at(&path))?;
        batch.supply.wrote(&path, *version, &file);
    }
    Ok(())
}

fn mode_of(version: &Version) -> u32 {
    match version.loose_mode {
        true if version.is_executable() => 0o777,
        true => 0o666,
        false => version.mode & 0o777,
    }
}

fn create(folder: BorrowedFd<'_>, path: &Path, version: &Version) -> io::Result<File> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(mode_of(version) as _);
    Ok(rustix::fs::openat(folder, path, flags, mode)?.into())
}

fn fill(mut file: &File, version: &Version, content: &dyn Content) -> io::Result<()> {
    content.write_to(&mut file)?;
    let mode = mode_of(version);
    if version.loose_mode || Stamp::from(rustix::fs::fstat(file)?).permissions() == mode {
        return Ok(());
    }
    file.set_permissions(Permissions::from_mode(mode))
}

fn write_link(staged: &Path, _: &Version, content: &dyn Content) -> io::Result<()> {
    let mut buffer = [0; LONGEST_LINK];
    let mut target = io::Cursor::new(&mut buffer[..]);
    content.write_to(&mut target)?;
    let length = target.position() as usize;
    symlink(OsStr::from_bytes(&buffer[..length]), staged)
}
