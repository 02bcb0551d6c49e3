//! Making the edits. All content is first staged and checked, so a damaged snapshot or a full disk
//! changes nothing. Once that is on disk each path changes in one rename, so a kill or a power cut
//! leaves every file either old or new.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff_core::{Cancel, FileKind, rename_over};
use rayon::prelude::*;

use super::durable::{FEW, flushing};
use super::staged::{Move, stage};
use super::{Edit, Owner, discard_staged, staging_folders, waiting_on_disk};
use crate::{Stamp, file_clock, is_behind_link};

/// Freeing an old file's blocks may wait on the disk, so that takes more threads than cores.
const REMOVALS_PER_THREAD: usize = 16;

/// The folders of the edits must be writable. `once_staged` may wait, and `before_change` is brief.
pub(super) fn apply(
    edits: &[Edit],
    root: &Path,
    owner: Option<Owner>,
    cancel: &Cancel,
    once_staged: impl FnOnce() -> io::Result<()>,
    before_change: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let files = |edit: &Edit| edit.batches.iter().map(|it| it.files.len()).sum::<usize>().max(1);
    let wanted = || edits.iter().filter(|edit| edit.wanted.is_some());
    let busy = wanted().next().filter(|_| wanted().map(files).sum::<usize>() > FEW);
    let write = || {
        let moves = flushing(busy.map(|edit| edit.reach.existing(&edit.path)), |flush_trees| {
            let moves = stage(edits, cancel)?;
            let staged_at = file_clock();
            give(&moves, root, owner)?;
            flush_trees(moves.iter().map(|moved| moved.staged.clone()).collect());
            // A scan in the same tick would take the folders for ones whose files are moving.
            while !moves.is_empty() && file_clock() == staged_at {
                std::thread::sleep(Duration::from_micros(500));
            }
            once_staged().map(|()| moves)
        })?;
        edits
            .par_iter()
            .try_for_each(|edit| check_unchanged(edit).map_err(Unwritten::at(&edit.path)))?;
        before_change()?;
        let removals = edits.iter().filter(|edit| edit.finds_leaf()).count();
        waiting_on_disk(removals / REMOVALS_PER_THREAD, || switch(edits, &moves))
    };
    write().inspect_err(|_| discard_staged(&staging_folders(edits)))?;

    let mut folders = HashSet::new();
    for edit in edits.iter().rev() {
        let Some((version, _)) = edit.wanted.as_ref().filter(|_| !edit.is_leaf()) else { continue };
        folders.insert(edit.path.as_path());
        folders.extend(edit.spelled.as_deref());
        if !version.loose_mode {
            fs::set_permissions(&edit.path, Permissions::from_mode(version.mode & 0o777))
                .map_err(Unwritten::at(&edit.path))?;
        }
    }
    let deleted = edits.iter().filter(|edit| edit.wanted.is_none());
    let parents: HashSet<_> = deleted.map(|edit| edit.reach.existing(&edit.path)).collect();
    // A link may have taken the place of a folder above one.
    for parent in parents.into_iter().filter(|parent| !is_behind_link(parent)) {
        let mut emptied = parent.ancestors().take_while(|folder| {
            folder.starts_with(root) && *folder != root && !folders.contains(folder)
        });
        let _ = emptied.try_for_each(fs::remove_dir);
    }
    Ok(())
}

/// Gives what is staged to the `owner` of `root`, or else to that of the folder which it is in.
fn give(moves: &[Move<'_>], root: &Path, owner: Option<Owner>) -> io::Result<()> {
    moves.par_chunk_by(|a, b| a.staged.parent() == b.staged.parent()).try_for_each(|neighbours| {
        let of_folder = LazyCell::new(|| Owner::of(neighbours[0].staged.parent()?));
        neighbours.iter().try_for_each(|Move { staged, path, .. }| {
            let owner = owner.filter(|_| path.starts_with(root) || root.starts_with(path));
            let owner = owner.or_else(|| *of_folder);
            owner.map_or(Ok(()), |owner| owner.give_tree(staged)).map_err(Unwritten::at(path))
        })
    })
}

/// Why one path could not be written. It is inside the [`io::Error`] that the writer gives.
#[derive(Debug, thiserror::Error)]
#[error("cannot write {path}: {cause}")]
pub struct Unwritten {
    /// Absolute.
    pub path: PathBuf,
    /// From the disk, or from the path's content.
    pub cause: io::Error,
}

impl Unwritten {
    /// For `map_err`.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
        |cause| io::Error::new(cause.kind(), Self { path: path.to_owned(), cause })
    }
}

fn check_unchanged(edit: &Edit) -> io::Result<()> {
    if !edit.reach.is_blocked && !edit.finds_folder() && Stamp::of(&edit.path)? != edit.found {
        return Err(io::Error::other("it changed during the restore; nothing was written"));
    }
    Ok(())
}

/// Takes away what goes, spells folders anew, and then moves in what comes, links last.
fn switch(edits: &[Edit], moves: &[Move<'_>]) -> io::Result<()> {
    edits.par_iter().try_for_each(|edit| clear(edit).map_err(Unwritten::at(&edit.path)))?;
    edits.iter().try_for_each(|edit| respell(edit).map_err(Unwritten::at(&edit.path)))?;
    [false, true].into_iter().try_for_each(|links| {
        let is_link = |moved: &Move<'_>| moved.leaf.and_then(Edit::kind) == Some(FileKind::Link);
        let batch = moves.par_iter().filter(|moved| is_link(moved) == links);
        batch.try_for_each(|moved| put_in_place(moved).map_err(Unwritten::at(moved.path)))
    })
}

/// Removes a file that is deleted, or that a folder replaces.
fn clear(edit: &Edit) -> io::Result<()> {
    match edit.kind() {
        // It stays if something was staged in it.
        None if edit.finds_folder() => fs::remove_dir(&edit.path).or(Ok(())),
        None | Some(FileKind::Folder) if edit.finds_leaf() => fs::remove_file(&edit.path),
        _ => Ok(()),
    }
}

fn respell(edit: &Edit) -> io::Result<()> {
    match edit.spelled.as_ref().map(|old| fs::rename(old, &edit.path)) {
        // It was empty, and has been removed.
        Some(Err(error)) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(&edit.path)
        }
        renamed => renamed.unwrap_or(Ok(())),
    }
}

fn put_in_place(Move { staged, path, leaf }: &Move<'_>) -> io::Result<()> {
    if leaf.is_some_and(Edit::finds_folder) {
        remove_empty_folders(path)?;
    }
    move_in(staged, path)
}

/// A folder that was missing may be there by now, as where names differ only in case.
fn move_in(staged: &Path, path: &Path) -> io::Result<()> {
    match rename_over(staged, path) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {
            for entry in fs::read_dir(staged)? {
                let name = entry?.file_name();
                move_in(&staged.join(&name), &path.join(&name))?;
            }
            fs::remove_dir(staged)
        }
        result => result,
    }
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
