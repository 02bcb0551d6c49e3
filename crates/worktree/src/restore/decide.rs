//! What one operation comes to, given what is at its path. This only reads.

use std::fs;
use std::io;

use leftoff_core::{Cancel, FileKind, Operation, Version};

use super::Replaces;
use super::reach::Reach;
use crate::{Algorithm, Memory, Observed, Stamp};

pub(super) enum Decision {
    Done,
    /// A local edit stays.
    Keep,
    Make(Replaces),
    /// The disk cannot do it.
    CalledOff,
    /// Gives a folder the usual mode again.
    ResetMode,
}

/// `found` is what is at the operation's path.
pub(super) fn decide(
    operation: &Operation,
    found: Option<Stamp>,
    reach: Reach,
    force: bool,
    cancel: &Cancel,
) -> io::Result<Decision> {
    let Operation { path, committed, base, .. } = operation;
    let wanted = operation.wanted.as_ref().map(|(version, _)| *version);
    let make = |replaces| Ok(Decision::Make(replaces));

    // A killed restore may have deleted the path, and not yet the folder that this emptied.
    let is_empty = |folder| fs::read_dir(folder).is_ok_and(|mut names| names.next().is_none());
    if wanted.is_none()
        && found.is_none()
        && base.or(*committed).is_some()
        && is_empty(reach.existing(path))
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
                return Ok(Decision::ResetMode);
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
    // The file is read even if git calls it clean, as a filter may hide content from git.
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
        for past in [base].into_iter().chain(&operation.earlier).filter(|_| was_chmodded) {
            if past.is_some_and(|past| !past.loose_mode) && holds(past)? {
                return make(Replaces::Committed);
            }
        }
        return Ok(Decision::Done);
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
