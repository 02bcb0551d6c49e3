//! Making the edits. All content is first written beside its place and checked, so a damaged
//! snapshot or a full disk changes nothing. Then each path changes in one rename, so a restore
//! that is killed leaves every file either old or new.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::fs::{self, OpenOptions, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use leftoff_core::{Cancel, Content, FileKind, Version};
use rayon::prelude::*;
use rustix::fs::{CWD, RenameFlags};

use super::Edit;
use crate::Stamp;

const STAGED_PREFIX: &str = ".leftoff-staged-";
const EDITS_PER_THREAD: usize = 8;
const LONGEST_LINK: usize = 4096;

/// Whether this is content on its way into place, which no scan should take for work.
pub(crate) fn is_staged_name(name: &[u8]) -> bool {
    name.starts_with(STAGED_PREFIX.as_bytes())
}

/// A name for content on its way to `path`, which [`discard_staged`] removes after a crash.
pub fn staged_beside(path: &Path) -> PathBuf {
    path.with_file_name(format!("{STAGED_PREFIX}{}", std::process::id()))
}

/// Where [`apply`](crate::apply) may leave staged content if it is killed. Note them before it runs.
pub fn staging_folders(edits: &[Edit]) -> Vec<PathBuf> {
    let wanted = edits.iter().filter_map(|edit| Some((edit, edit.wanted.as_ref()?.0.kind)));
    let folders: HashSet<_> = wanted
        .map(|(edit, kind)| {
            if kind == FileKind::Folder { &edit.path } else { &edit.existing_folder }.as_os_str()
        })
        .collect();
    folders.into_iter().map(PathBuf::from).collect()
}

/// Removes what a killed [`apply`](crate::apply) left in these folders.
pub fn discard_staged(folders: &[PathBuf]) {
    for entry in folders.iter().flat_map(fs::read_dir).flatten().flatten() {
        if is_staged_name(entry.file_name().as_bytes()) {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

/// The folders of the edits must be writable.
pub(super) fn apply(edits: &[Edit], root: &Path, cancel: &Cancel) -> io::Result<()> {
    let prefix = format!("{STAGED_PREFIX}{}", std::process::id());
    let staged = |at: usize| edits[at].existing_folder.join(format!("{prefix}-{at}"));
    let of_kind = |kind| {
        let wanted = edits
            .iter()
            .enumerate()
            .filter_map(|(at, edit)| Some((at, edit, edit.wanted.as_ref()?)));
        wanted.filter(move |(_, _, (version, _))| version.kind == kind).collect::<Vec<_>>()
    };
    let (files, links, folders) =
        (of_kind(FileKind::File), of_kind(FileKind::Link), of_kind(FileKind::Folder));
    let apply = || -> io::Result<()> {
        files.par_iter().chain(&links).try_for_each(|&(at, edit, (version, content))| {
            cancel.check()?;
            stage(&staged(at), version, content.as_ref()).map_err(naming(&edit.path))
        })?;
        edits.par_iter().try_for_each(|edit| check_unchanged(edit).map_err(naming(&edit.path)))?;

        edits.iter().try_for_each(|edit| clear(edit).map_err(naming(&edit.path)))?;
        let needed = folders.iter().map(|(_, edit, _)| (edit.path.as_path(), edit));
        let needed = needed.chain(
            files.iter().chain(&links).filter_map(|(_, edit, _)| Some((edit.path.parent()?, edit))),
        );
        let missing = needed.flat_map(|(folder, edit)| {
            folder.ancestors().take_while(|folder| *folder != edit.existing_folder)
        });
        missing
            .collect::<BTreeSet<_>>()
            .into_iter()
            .try_for_each(|folder| make_folder(folder).map_err(naming(folder)))?;
        for batch in [&files, &links] {
            batch.par_iter().try_for_each(|&(at, edit, _)| {
                put_in_place(&staged(at), edit).map_err(naming(&edit.path))
            })?;
        }
        for (_, edit, (version, _)) in
            folders.iter().rev().filter(|(_, _, (version, _))| !version.loose_mode)
        {
            fs::set_permissions(&edit.path, Permissions::from_mode(version.mode & 0o777))
                .map_err(naming(&edit.path))?;
        }
        Ok(())
    };
    // Freeing an old file's blocks waits on the disk, so that takes more threads than cores.
    let (cores, replaced) =
        (rayon::current_num_threads(), edits.iter().filter(|edit| edit.exists()).count());
    let threads = (replaced / EDITS_PER_THREAD).clamp(cores, 4 * cores);
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().map_err(io::Error::other)?;
    pool.install(apply).inspect_err(|_| discard_staged(&staging_folders(edits)))?;

    let wanted_folders: HashSet<_> =
        folders.iter().map(|(_, edit, _)| edit.path.as_path()).collect();
    for edit in edits.iter().filter(|edit| edit.wanted.is_none()) {
        let emptied = edit.path.ancestors().skip(1).take_while(|folder| {
            folder.starts_with(root) && *folder != root && !wanted_folders.contains(folder)
        });
        let _ = emptied.into_iter().try_for_each(fs::remove_dir);
    }
    Ok(())
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("cannot write {}: {error}", path.display()))
}

fn stage(staged: &Path, version: &Version, content: &dyn Content) -> io::Result<()> {
    if version.kind == FileKind::Link {
        let mut buffer = [0; LONGEST_LINK];
        let mut target = io::Cursor::new(&mut buffer[..]);
        content.write_to(&mut target)?;
        let length = target.position() as usize;
        return symlink(OsStr::from_bytes(&buffer[..length]), staged);
    }
    let mode = match version.loose_mode {
        true if version.is_executable() => 0o777,
        true => 0o666,
        false => version.mode & 0o777,
    };
    let mut file = OpenOptions::new().write(true).create_new(true).mode(mode).open(staged)?;
    content.write_to(&mut file)?;
    if version.loose_mode { Ok(()) } else { file.set_permissions(Permissions::from_mode(mode)) }
}

fn is_folder(stamp: Option<Stamp>) -> bool {
    stamp.is_some_and(|stamp| stamp.kind() == Some(FileKind::Folder))
}

fn check_unchanged(edit: &Edit) -> io::Result<()> {
    let is_reachable = edit.path.parent() == Some(&edit.existing_folder);
    if is_reachable && !is_folder(edit.found) && Stamp::of(&edit.path)? != edit.found {
        return Err(io::Error::other("it changed during the restore; nothing was written"));
    }
    Ok(())
}

/// Removes a file that is deleted, or that a folder replaces.
fn clear(edit: &Edit) -> io::Result<()> {
    match edit.wanted.as_ref().map(|(version, _)| version.kind) {
        // It stays if something was staged in it.
        None if is_folder(edit.found) => fs::remove_dir(&edit.path).or(Ok(())),
        None | Some(FileKind::Folder) if edit.exists() && !is_folder(edit.found) => {
            fs::remove_file(&edit.path)
        }
        _ => Ok(()),
    }
}

fn make_folder(folder: &Path) -> io::Result<()> {
    fs::create_dir(folder)
        .or_else(|error| if is_folder(Stamp::of(folder)?) { Ok(()) } else { Err(error) })
}

fn put_in_place(staged: &Path, edit: &Edit) -> io::Result<()> {
    if is_folder(edit.found) {
        remove_empty_folders(&edit.path)?;
    }
    // Renaming over a file makes ext4 start writing it out, which costs more than all else here.
    // Where the file system cannot swap two names, a plain rename is just as atomic.
    let swap = || rustix::fs::renameat_with(CWD, staged, CWD, &edit.path, RenameFlags::EXCHANGE);
    if edit.exists() && !is_folder(edit.found) && swap().is_ok() {
        return fs::remove_file(staged);
    }
    fs::rename(staged, &edit.path)
}

/// Fails on any file, since only planned deletions may remove those.
fn remove_empty_folders(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_empty_folders(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}
