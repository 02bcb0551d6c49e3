//! Deciding, path by path, what a restore may do. This only reads.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{Cancel, FileKind, Operation, Version};
use leftoff_git::is_dot_git;
use rayon::prelude::*;

use super::{Edit, Replaces};
use crate::{Algorithm, Memory, Observed, Stamp};

/// What some operations come to on this disk.
#[derive(Default)]
pub struct Reconciled {
    /// What must change, sorted by path. Those that replace [`Replaces::LocalWork`] are conflicts.
    pub edits: Vec<Edit>,
    /// Local edits that stay, as the snapshot did not touch those paths.
    pub kept: Vec<PathBuf>,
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

/// How far down a folder's path real folders go.
#[derive(Clone)]
struct Reach {
    deepest: PathBuf,
    /// What is in place of the next one.
    obstacle: Option<(PathBuf, Stamp)>,
}

/// Compares each operation with the disk. With `force`, the snapshot's uncommitted work also
/// replaces local edits that it could have left alone. What is `vacated` is in no edit's way.
pub fn reconcile(
    operations: Vec<Operation>,
    off_limits: &[PathBuf],
    vacated: &[PathBuf],
    force: bool,
    cancel: &Cancel,
) -> Result<Reconciled, Unsafe> {
    let operations = merged(operations);
    let mut reaches = HashMap::new();
    for operation in &operations {
        check_path(&operation.path, off_limits)?;
        reach(operation.path.parent().unwrap_or(&operation.path), &mut reaches)?;
    }
    let decide = |operation: &Operation| {
        let reach = &reaches[operation.path.parent().unwrap_or(&operation.path)];
        decide(operation, reach, force, cancel)
            .map_err(|error| Unsafe::Unreadable(operation.path.clone(), error))
    };
    let decisions: Vec<_> = operations.par_iter().map(decide).collect::<Result<_, _>>()?;

    let mut reconciled = Reconciled::default();
    let deleted = decisions.iter().filter_map(|decision| {
        if let Decision::Make(edit) = decision {
            edit.wanted.is_none().then_some(&edit.path)
        } else {
            None
        }
    });
    let emptied: HashSet<_> =
        deleted.flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
    for (operation, decision) in operations.iter().zip(decisions) {
        match decision {
            // A folder that deletions may empty stays only if an edit asks for it.
            Decision::Done if operation.wanted.is_some() && emptied.contains(&operation.path) => {
                let Operation { path, wanted, .. } = operation.clone();
                let (found, existing_folder) =
                    (Stamp::of(&path).ok().flatten(), path.parent().unwrap_or(&path).to_owned());
                reconciled.edits.push(Edit {
                    path,
                    wanted,
                    replaces: Replaces::Nothing,
                    found,
                    existing_folder,
                });
            }
            Decision::Done => {}
            Decision::Keep => reconciled.kept.push(operation.path.clone()),
            Decision::Make(edit) => reconciled.edits.push(*edit),
        }
    }
    let in_the_way = in_the_way(&reconciled.edits, &reaches, off_limits, vacated)?;
    reconciled.kept.retain(|path| !in_the_way.contains_key(path));
    reconciled.edits.extend(in_the_way.into_values());
    reconciled.edits.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(reconciled)
}

/// One operation for each path. What the others knew of its past still counts.
fn merged(mut operations: Vec<Operation>) -> Vec<Operation> {
    operations.sort_by(|a, b| {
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

fn check_path(path: &Path, off_limits: &[PathBuf]) -> Result<(), Unsafe> {
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        Err(Unsafe::Escapes(path.to_owned()))
    } else if path.iter().any(|name| is_dot_git(name.as_bytes()))
        || off_limits.iter().any(|folder| path.starts_with(folder))
    {
        Err(Unsafe::Reserved(path.to_owned()))
    } else {
        Ok(())
    }
}

fn reach<'a>(folder: &'a Path, known: &mut HashMap<&'a Path, Reach>) -> Result<(), Unsafe> {
    let unknown: Vec<_> =
        folder.ancestors().take_while(|folder| !known.contains_key(folder)).collect();
    for folder in unknown.into_iter().rev() {
        let here = Reach { deepest: folder.to_owned(), obstacle: None };
        let reach = match folder.parent().map(|parent| (parent, &known[parent])) {
            None => here,
            Some((parent, above)) if above.deepest != parent => above.clone(),
            Some((_, above)) => match Stamp::of(folder)
                .map_err(|error| Unsafe::Unreadable(folder.to_owned(), error))?
            {
                Some(stamp) if stamp.kind() == Some(FileKind::Folder) => here,
                other => Reach {
                    deepest: above.deepest.clone(),
                    obstacle: other.map(|stamp| (folder.to_owned(), stamp)),
                },
            },
        };
        known.insert(folder, reach);
    }
    Ok(())
}

enum Decision {
    Done,
    Keep,
    Make(Box<Edit>),
}

fn decide(
    operation: &Operation,
    reach: &Reach,
    force: bool,
    cancel: &Cancel,
) -> io::Result<Decision> {
    let Operation { path, committed, base, .. } = operation;
    let wanted = operation.wanted.as_ref().map(|(version, _)| *version);
    let found = if path.parent().is_none_or(|parent| parent == reach.deepest) {
        Stamp::of(path)?
    } else {
        None
    };
    let edit = |wanted, replaces| {
        let edit = Edit {
            path: path.clone(),
            wanted,
            replaces,
            found,
            existing_folder: reach.deepest.clone(),
        };
        Ok(Decision::Make(Box::new(edit)))
    };

    let make = |replaces| edit(operation.wanted.clone(), replaces);

    // A killed restore may have deleted the path, and not yet the folder that this emptied.
    let is_empty = |folder| fs::read_dir(folder).is_ok_and(|mut names| names.next().is_none());
    if wanted.is_none()
        && found.is_none()
        && base.or(*committed).is_some()
        && is_empty(&reach.deepest)
    {
        return make(Replaces::Nothing);
    }

    // A folder is no content of its own: what counts is the files in it.
    let is_folder =
        |version: &Option<Version>| version.is_some_and(|version| version.kind == FileKind::Folder);
    if let Some(stamp) = found.filter(|stamp| stamp.kind() == Some(FileKind::Folder)) {
        match wanted {
            Some(version) if version.kind != FileKind::Folder => {}
            Some(version) if !version.loose_mode && version.mode != stamp.permissions() => {
                return make(Replaces::Committed);
            }
            // The source has undone a chmod.
            Some(version)
                if version.loose_mode
                    && !stamp.has_usual_mode()
                    && [base]
                        .into_iter()
                        .chain(&operation.earlier)
                        .any(|past| *past == Some(stamp.folder_version())) =>
            {
                let usual = Version::folder(Stamp::new_folder_mode());
                return edit(Some((usual, Arc::new(()))), Replaces::Committed);
            }
            None if (is_folder(base) || operation.earlier.iter().any(is_folder))
                && fs::read_dir(path)?.next().is_none() =>
            {
                return make(Replaces::Committed);
            }
            _ => return Ok(Decision::Done),
        }
    }

    let file = found.filter(|stamp| stamp.kind() != Some(FileKind::Folder));
    let (memory, mut hashed) = (Memory::default(), Vec::new());
    let mut holds = |version: &Option<Version>| -> io::Result<bool> {
        let (Some(stamp), Some(version)) =
            (file, version.filter(|version| version.kind != FileKind::Folder))
        else {
            return Ok(file.is_none() && (version.is_none() || is_folder(version)));
        };
        let algorithm = Algorithm::of(version.digest);
        if stamp.kind() == Some(version.kind)
            && !hashed.iter().any(|(known, _)| *known == algorithm)
        {
            hashed
                .push((algorithm, Observed::new(path, stamp, algorithm, &memory, cancel)?.version));
        }
        Ok(hashed.iter().any(|(_, current)| current.agrees_with(&version)))
    };
    let loosely =
        |version: &Option<Version>| version.map(|version| Version { loose_mode: true, ..version });
    let unless_absent = |replaces| if file.is_some() { replaces } else { Replaces::Nothing };

    if !is_folder(&wanted) && holds(&wanted)? {
        // Only the mode can be left to take back, where the source has undone a chmod.
        let was_chmodded = wanted.is_some_and(|wanted| wanted.loose_mode)
            && file.is_some_and(|stamp| !stamp.has_usual_mode());
        let is_ours = was_chmodded && base.is_some_and(|base| !base.loose_mode) && holds(base)?;
        return if is_ours { make(Replaces::Committed) } else { Ok(Decision::Done) };
    }
    let is_untouched = match (wanted, base) {
        (Some(wanted), Some(base)) => wanted.agrees_with(base),
        (wanted, base) => wanted.is_none() && base.is_none(),
    };
    let may_keep = is_untouched && !(force && operation.is_work);
    if holds(committed)? {
        return make(unless_absent(Replaces::Committed));
    }
    for superseded in [base].into_iter().chain(&operation.earlier) {
        if holds(superseded)? || (!may_keep && holds(&loosely(superseded))?) {
            return make(unless_absent(Replaces::Superseded));
        }
    }
    if may_keep {
        return Ok(Decision::Keep);
    }
    let same_bytes = wanted
        .map(|wanted| Version { mode: file.map_or(0, |stamp| stamp.permissions()), ..wanted });
    make(if file.is_some() && holds(&loosely(&same_bytes))? {
        Replaces::Committed
    } else {
        Replaces::LocalWork
    })
}

/// Deletions of what no operation speaks of, but stands where an edit needs a folder or a file.
fn in_the_way(
    edits: &[Edit],
    reaches: &HashMap<&Path, Reach>,
    off_limits: &[PathBuf],
    vacated: &[PathBuf],
) -> Result<BTreeMap<PathBuf, Edit>, Unsafe> {
    let edited: HashMap<&Path, &Edit> =
        edits.iter().map(|edit| (edit.path.as_path(), edit)).collect();
    let (mut deletions, mut checked) = (BTreeMap::new(), HashSet::new());
    let mut delete = |path: PathBuf, stamp| {
        let existing_folder = path.parent().unwrap_or(&path).to_owned();
        deletions.insert(
            path.clone(),
            Edit {
                path,
                wanted: None,
                replaces: Replaces::LocalWork,
                found: Some(stamp),
                existing_folder,
            },
        );
    };
    for edit in edits.iter().filter(|edit| edit.wanted.is_some()) {
        let through = |obstacle: &Path| Unsafe::ThroughLink(edit.path.clone(), obstacle.to_owned());
        let mut folders =
            edit.path.ancestors().skip(1).take_while(|folder| checked.insert(*folder));
        if let Some(leaf) =
            folders.find(|folder| edited.get(folder).is_some_and(|edit| edit.is_leaf()))
        {
            return Err(through(leaf));
        }
        match edit.path.parent().and_then(|parent| reaches[parent].obstacle.as_ref()) {
            Some((path, _))
                if edited
                    .get(path.as_path())
                    .is_some_and(|edit| edit.replaces != Replaces::LocalWork) => {}
            Some((path, stamp)) if stamp.kind() == Some(FileKind::Link) => {
                return Err(through(path));
            }
            Some((path, stamp)) if !edited.contains_key(path.as_path()) => {
                delete(path.clone(), *stamp)
            }
            _ => {}
        }
        let mut folders = Vec::from_iter(
            (edit.is_leaf()
                && edit.found.is_some_and(|stamp| stamp.kind() == Some(FileKind::Folder)))
            .then(|| edit.path.clone()),
        );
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
                    Some(stamp) if !edited.contains_key(path.as_path()) => delete(path, stamp),
                    _ => {}
                }
            }
        }
    }
    Ok(deletions)
}
