//! Turning operations into edits and conflicts. This only reads.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{Cancel, FileKind, Operation, Version};
use leftoff_git::is_dot_git;
use rayon::prelude::*;

use super::decide::{Decision, decide};
use super::fit::{Decided, Fit, respell, without_refused_names};
use super::reach::{Reach, Reaches, folders_of};
use super::{Edit, FILES_PER_JOB, Replaces};
use crate::{Spellings, Stamp};

/// What some operations come to on this disk.
#[derive(Default)]
pub struct Reconciled {
    /// What must change, sorted by the bytes of the path. Those that replace [`Replaces::LocalWork`] are conflicts.
    pub edits: Vec<Edit>,
    /// Local edits that stay, as the snapshot did not touch those paths.
    pub kept: Vec<PathBuf>,
    /// What this disk cannot hold or do, and why. These paths stay as they are.
    pub unfit: Vec<(PathBuf, String)>,
}

/// Why some operations must not be carried out, forced or not.
#[derive(Debug, thiserror::Error)]
pub enum Unsafe {
    /// The path is not absolute, or has `..` in it.
    #[error("the path {0:?} leaves its folder")]
    Escapes(PathBuf),
    /// The path is in a repository's or leftoff's own files.
    #[error("the path {0:?} enters .git or leftoff's own files")]
    Reserved(PathBuf),
    /// One of the path's folders is, or would be, a link or a file.
    #[error("the path {0:?} passes through the link or file {1:?}")]
    ThroughLink(PathBuf, PathBuf),
    /// The path could not be looked at.
    #[error("cannot read {0:?}: {1}")]
    Unreadable(PathBuf, io::Error),
}

/// Compares each operation with the disk. With `force`, the snapshot's uncommitted work also
/// replaces local edits that it could have left alone. What is `vacated` is in no edit's way.
/// A link in place of a folder is local work under `root`, and is never replaced elsewhere.
pub fn reconcile(
    mut operations: Vec<Operation>,
    root: &Path,
    off_limits: &[PathBuf],
    vacated: &[PathBuf],
    force: bool,
    cancel: &Cancel,
) -> Result<Reconciled, Unsafe> {
    let off_limits = off_limits.iter().map(|folder| normal(folder).into()).collect();
    let spellings = &Spellings::new(root);
    operations.par_iter_mut().try_for_each(|operation| {
        operation.path = normal(&operation.path);
        check_path(&operation.path, &off_limits)?;
        spellings.other(&operation.path).map_or(Ok(()), |other| check_path(&other, &off_limits))
    })?;
    let mut unfit = without_refused_names(&mut operations);
    let operations = merged(operations);
    let fit = Fit { operations: &operations, spellings, root };
    let reaches = Reaches::new(operations.iter().map(|operation| operation.path.as_path()))?;
    let decided = operations.par_iter().with_max_len(FILES_PER_JOB).map(|operation| {
        let (path, mut reach) = (&operation.path, reaches.of(&operation.path));
        let mut look = || {
            let found = if reach.is_whole(path) { Stamp::of(path)? } else { None };
            let found = fit.own(operation, found, &mut reach);
            Ok(Decided { found, reach, decision: decide(operation, found, reach, force, cancel)? })
        };
        look().map_err(|error| Unsafe::Unreadable(path.clone(), error))
    });
    let mut decided: Vec<_> = decided.collect::<Result<_, _>>()?;
    unfit.extend(fit.call_off(&mut decided));
    let respelled = fit.respelled();

    let mut emptied = HashSet::<OsString>::new();
    for (operation, Decided { decision, .. }) in operations.iter().zip(&decided) {
        if operation.wanted.is_none() && matches!(decision, Decision::Make(_)) {
            folders_of(&operation.path).all(|folder| emptied.insert(folder.into()));
        }
    }
    let mut reconciled = Reconciled { unfit, ..Reconciled::default() };
    for (Operation { path, mut wanted, .. }, Decided { found, reach, decision }) in
        operations.into_iter().zip(decided)
    {
        let replaces = match decision {
            // A folder that deletions may empty stays only if an edit asks for it.
            Decision::Done if wanted.is_some() && emptied.contains(path.as_os_str()) => {
                Replaces::Nothing
            }
            Decision::Done | Decision::CalledOff => continue,
            Decision::Keep => {
                reconciled.kept.push(path);
                continue;
            }
            Decision::Make(replaces) => replaces,
            Decision::ResetMode => {
                wanted = Some((Version::folder(Stamp::new_folder_mode()), Arc::new(())));
                Replaces::Committed
            }
        };
        let (batches, spelled) = Default::default();
        reconciled.edits.push(Edit { reach, path, wanted, replaces, batches, found, spelled });
    }
    let in_the_way = in_the_way(&reconciled.edits, root, &off_limits, vacated, spellings)?;
    reconciled.kept.retain(|path| !in_the_way.contains_key(path));
    reconciled.edits.extend(in_the_way.into_iter().map(|(path, stamp)| Edit {
        reach: Reach::whole(&path),
        path,
        wanted: None,
        replaces: Replaces::LocalWork,
        batches: Vec::new(),
        found: Some(stamp),
        spelled: None,
    }));
    respell(&mut reconciled.edits, respelled);
    reconciled.edits.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(reconciled)
}

/// The user's and the system's git configuration, which a snapshot must never write.
pub fn git_config_files(home: Option<&Path>) -> Vec<PathBuf> {
    let in_home = home.iter().flat_map(|it| [it.join(".gitconfig"), it.join(".config/git/config")]);
    let in_xdg = std::env::var_os("XDG_CONFIG_HOME").map(|it| Path::new(&it).join("git/config"));
    let named = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"].into_iter().filter_map(std::env::var_os);
    in_home.chain(in_xdg).chain(named.map(PathBuf::from)).chain(["/etc/gitconfig".into()]).collect()
}

/// The one spelling of a path, with no `.` and no spare `/`.
pub(super) fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::with_capacity(path.as_os_str().len());
    normal.extend(path);
    normal
}

/// One operation for each path. What the others knew of its past still counts.
fn merged(mut operations: Vec<Operation>) -> Vec<Operation> {
    operations.par_sort_by(|a, b| {
        (a.path.as_os_str(), a.wanted.is_none()).cmp(&(b.path.as_os_str(), b.wanted.is_none()))
    });
    operations.dedup_by(|other, first| {
        let is_same = other.path.as_os_str() == first.path.as_os_str();
        if is_same {
            first.committed = first.committed.or(other.committed);
            first.earlier.extend(
                other.earlier.iter().chain([&other.base]).filter(|version| version.is_some()),
            );
        }
        is_same
    });
    operations
}

fn check_path(path: &Path, off_limits: &HashSet<OsString>) -> Result<(), Unsafe> {
    let names = || path.as_os_str().as_bytes().split(|&byte| byte == b'/');
    if !path.is_absolute() || names().any(|name| name == b"..") {
        Err(Unsafe::Escapes(path.to_owned()))
    } else if names().any(is_dot_git)
        || folders_of(path).chain([path.as_os_str()]).any(|part| off_limits.contains(part))
    {
        Err(Unsafe::Reserved(path.to_owned()))
    } else {
        Ok(())
    }
}

/// What no operation speaks of, but stands where an edit needs a folder or a file.
fn in_the_way(
    edits: &[Edit],
    root: &Path,
    off_limits: &HashSet<OsString>,
    vacated: &[PathBuf],
    spellings: &Spellings,
) -> Result<BTreeMap<PathBuf, Stamp>, Unsafe> {
    let on_disk = |path: &Path| spellings.other(path).unwrap_or_else(|| path.to_owned());
    let edited = |path: &OsStr| {
        edits.binary_search_by(|edit| edit.path.as_os_str().cmp(path)).ok().map(|at| &edits[at])
    };
    let (mut found, mut checked) = (BTreeMap::new(), HashSet::new());
    for edit in edits.iter().filter(|edit| edit.wanted.is_some()) {
        let through = |obstacle: &OsStr| Unsafe::ThroughLink(edit.path.clone(), obstacle.into());
        let mut folders = folders_of(&edit.path).take_while(|folder| checked.insert(*folder));
        if let Some(leaf) = folders.find(|folder| edited(folder).is_some_and(Edit::is_leaf)) {
            return Err(through(leaf));
        }
        if edit.reach.is_blocked {
            let obstacle = &on_disk(edit.reach.top(&edit.path));
            let stamp = Stamp::of(obstacle)
                .map_err(|error| Unsafe::Unreadable(obstacle.to_owned(), error))?;
            match (edited(obstacle.as_os_str()), stamp) {
                (Some(edit), _) if edit.replaces != Replaces::LocalWork => {}
                (_, Some(stamp))
                    if stamp.kind() == Some(FileKind::Link) && !obstacle.starts_with(root) =>
                {
                    return Err(through(obstacle.as_os_str()));
                }
                (None, Some(stamp)) => _ = found.insert(obstacle.to_owned(), stamp),
                _ => {}
            }
        }
        let mut folders =
            Vec::from_iter((edit.is_leaf() && edit.finds_folder()).then(|| on_disk(&edit.path)));
        while let Some(folder) = folders.pop() {
            let unreadable = |error| Unsafe::Unreadable(folder.clone(), error);
            for entry in fs::read_dir(&folder).map_err(unreadable)? {
                let path = entry.map_err(unreadable)?.path();
                if vacated.contains(&path) {
                    continue;
                }
                check_path(&path, off_limits)?;
                match Stamp::of(&path).map_err(unreadable)? {
                    Some(stamp) if stamp.kind() == Some(FileKind::Folder) => folders.push(path),
                    Some(stamp) if edited(path.as_os_str()).is_none() => {
                        found.insert(path, stamp);
                    }
                    _ => {}
                }
            }
        }
    }
    Ok(found)
}
