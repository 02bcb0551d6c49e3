//! A SQLite database and the files beside it are replaced together or not at all. SQLite would
//! apply any log that it finds, so one that is left from another state corrupts the database.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::io::Cursor;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::{Cancel, FileKind, Operation, Version};
use rayon::prelude::*;

use super::{Edit, Reconciled, Unsafe};
use crate::sqlite::{Header, JOURNAL, SHM, WAL, beside, database_of};
use crate::{Algorithm, Memory, Observed, Stamp};

const SUFFIXES: [&str; 4] = ["", WAL, JOURNAL, SHM];

/// The databases that some operations touch.
#[derive(Default)]
pub struct Databases {
    groups: Vec<Group>,
    /// The files that are not written, as the rest of their database does not arrive.
    pub left_out: Vec<PathBuf>,
}

struct Group {
    /// For each file that the snapshot speaks of or that is here, the database first.
    operations: Vec<Operation>,
    /// The snapshot has the database as work, and a log that it knows nothing of is here.
    is_overridden: bool,
}

fn header_of(operation: &Operation) -> Header {
    let mut start = Cursor::new([0; Header::LENGTH]);
    let wanted = operation.wanted.iter().filter(|(version, _)| version.kind == FileKind::File);
    // That fails as soon as the header is full.
    wanted.for_each(|(_, content)| _ = content.write_to(&mut start));
    Header(start.into_inner().into())
}

fn file_at(path: &Path) -> Option<Stamp> {
    Stamp::of(path).ok()?.filter(|stamp| stamp.kind() == Some(FileKind::File))
}

fn version_at(path: &Path, cancel: &Cancel) -> Option<Version> {
    let seen = Observed::new(path, file_at(path)?, Algorithm::Blake3, &Memory::default(), cancel);
    Some(seen.ok()?.version)
}

fn stem(path: &Path) -> Option<&Path> {
    database_of(path.as_os_str().as_bytes()).map(|stem| OsStr::from_bytes(stem).as_ref())
}

impl Databases {
    /// Finds them, and takes out the operations that must wait or must not be done. The snapshot
    /// has `failed` to hold some paths.
    pub fn among(operations: &mut Vec<Operation>, failed: &[PathBuf], cancel: &Cancel) -> Self {
        let has_log = |path: &&Path| {
            SUFFIXES[1..].iter().any(|suffix| file_at(&beside(path, suffix)).is_some())
        };
        let paths = operations.par_iter().map(|operation| operation.path.as_path());
        let found = paths.filter_map(|path| stem(path).or(Some(path).filter(has_log)));
        let mut found: BTreeSet<_> = found.map(Path::to_owned).collect();
        found.extend(failed.iter().filter_map(|path| Some(stem(path)?.to_owned())));

        let members = found.iter().flat_map(|it| SUFFIXES.map(|suffix| beside(it, suffix)));
        let mut members: HashMap<_, _> = members.map(|path| (path, Vec::new())).collect();
        let mut databases = Self::default();
        if members.is_empty() {
            return databases;
        }
        for operation in
            Vec::from_iter(operations.extract_if(.., |it| members.contains_key(&it.path)))
        {
            members.entry(operation.path.clone()).or_default().push(operation);
        }
        for database in found {
            let paths = SUFFIXES.map(|suffix| beside(&database, suffix));
            let own = paths.each_ref().map(|path| members.remove(path).unwrap_or_default());
            operations.extend(databases.add(paths, own, failed, cancel));
        }
        databases
    }

    /// Gives the operations that can be decided as any other.
    fn add(
        &mut self,
        paths: [PathBuf; 4],
        mut own: [Vec<Operation>; 4],
        failed: &[PathBuf],
        cancel: &Cancel,
    ) -> Vec<Operation> {
        let here = paths.each_ref().map(|path| Header::of(path));
        let headers = here.iter().cloned().chain(own.iter().flatten().map(header_of));
        if !headers.into_iter().any(|header| header.is_database() || header.is_live_log()) {
            return own.concat();
        }
        let has_database = file_at(&paths[0]).is_some();
        if paths[..3].iter().any(|path| failed.contains(path)) || own[0].is_empty() && has_database
        {
            let arriving = own.concat().into_iter().filter(|it| it.is_work && it.wanted.is_some());
            self.left_out.extend(arriving.map(|operation| operation.path));
            return Vec::new();
        } else if own[0].is_empty() {
            return own.concat();
        }

        // Only a log beside its database can hold rows of this machine's own.
        let has_rows = has_database && here[1].is_live_log();
        let is_overridden = has_rows && own[1].is_empty() && own[0].iter().any(|it| it.is_work);
        let mut usual = own[0].clone();
        for ((path, own), suffix) in paths.iter().zip(&mut own).zip(SUFFIXES).skip(1) {
            let (is_here, is_spoken_of) = (file_at(path).is_some(), !own.is_empty());
            own.extend((is_here && !is_spoken_of).then(|| Operation::new(path.clone(), None)));
            for operation in own.iter_mut().filter(|_| is_here) {
                match suffix {
                    WAL if has_rows => {}
                    SHM => operation.committed = version_at(path, cancel),
                    _ => operation.earlier.push(version_at(path, cancel)),
                }
            }
            // A program may be using these, so they stay for as long as the database does.
            if is_spoken_of && !(is_here && suffix == SHM) {
                usual.extend(own.iter().cloned());
            }
        }
        self.groups.push(Group { operations: own.concat(), is_overridden });
        usual
    }

    /// Where one of a database's files is to change, adds the edits that make the others the
    /// snapshot's too. A local edit to one of those is then a conflict. `overwrite` reconciles
    /// operations as a forced restore does.
    pub fn complete(
        self,
        reconciled: &mut Reconciled,
        force: bool,
        overwrite: impl FnOnce(Vec<Operation>) -> Result<Reconciled, Unsafe>,
    ) -> Result<(), Unsafe> {
        let Reconciled { edits, kept, .. } = reconciled;
        let edit_of = |operation: &Operation| {
            let path = operation.path.as_os_str();
            edits.binary_search_by(|edit| edit.path.as_os_str().cmp(path)).ok().map(|at| &edits[at])
        };
        let changes = |operation: &Operation| {
            edit_of(operation).is_some_and(|edit: &Edit| !edit.changes_nothing())
        };
        let due = self
            .groups
            .into_iter()
            .filter(|group| force && group.is_overridden || group.operations.iter().any(changes));
        let rest = due.flat_map(|group| group.operations).filter(|it| edit_of(it).is_none());
        let rest: Vec<_> = rest.map(|operation| Operation { is_work: true, ..operation }).collect();
        if !rest.is_empty() {
            kept.retain(|path| !rest.iter().any(|operation| operation.path == *path));
            edits.extend(overwrite(rest)?.edits);
            edits.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
            edits.dedup_by(|a, b| a.path == b.path);
        }
        Ok(())
    }
}
