use std::collections::{BTreeSet, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{
    BlobNames, Capture, CaptureContext, Declaration, FileEntry, Files, Fingerprint, Hash, Omission,
    Operation, Outcome, Plan, Reason, RestoreContext, Scratch, Snapshot, SnapshotSource,
    SourceError, Status, Survey, open_regular,
};
use leftoff_git::is_dot_git;
use leftoff_worktree::{
    Algorithm, Memory, Observed, Spellings, Stamp, Trail, Whole, capture_file,
    has_size_of_database, is_within,
};
use rayon::prelude::*;

use crate::kept::KeptFiles;
use crate::past::with_past;

/// Carries declared files and links whole, with their modes.
pub struct FileSource;

struct FileSurvey(Vec<(PathBuf, Seen)>);

enum Seen {
    Read(io::Result<Observed>),
    Omitted(Reason),
}

impl SnapshotSource for FileSource {
    fn kind(&self) -> &'static str {
        Declaration::FILE
    }

    fn rank(&self) -> u32 {
        90
    }

    fn survey(&self, paths: Vec<PathBuf>, context: &CaptureContext) -> Box<dyn Survey> {
        let paths = as_on_disk(paths, &context.workspace);
        let parents: HashSet<_> =
            paths.iter().filter_map(|path| Some(path.parent()?.as_os_str())).collect();
        let folders = parents.into_iter().flat_map(|parent| Path::new(parent).ancestors());
        let folders: HashSet<_> = folders.map(Path::as_os_str).collect();
        let trail = Trail::of(context);
        let found = paths.par_iter().map(|path| {
            // The files in it travel by themselves.
            let found = if folders.contains(path.as_os_str())
                && path.symlink_metadata().is_ok_and(|found| found.is_dir())
            {
                Err(Seen::Read(Err(io::Error::new(io::ErrorKind::NotFound, "it is a folder now"))))
            } else {
                find(path, &trail, context)
            };
            (path.clone(), found)
        });
        let mut found: Vec<_> = found.collect();
        // Before anything is read, as the log of a database may be among the files.
        let may_be_database =
            |found: &Result<Stamp, _>| found.as_ref().is_ok_and(|it| has_size_of_database(it.size));
        let databases = found.par_iter().filter(|(_, found)| may_be_database(found));
        let logs = databases.flat_map(|(path, _)| trail.hold_database(path, &context.scratch));
        let logs = logs.filter(|(log, _)| !trail.has_seen(log));
        let logs: Vec<_> = logs.map(|(log, stamp)| (log, Ok(stamp))).collect();
        found.retain(|(path, found)| found.is_ok() || !logs.iter().any(|(log, _)| log == path));
        found.extend(logs);
        let stamps = found.iter().flat_map(|(_, found)| found);
        let memory = Memory::load_for(&context.cache, Path::new(self.kind()), stamps);
        let files = found.into_par_iter().map(|(path, found)| {
            let read = |stamp| Seen::Read(trail.observe(&path, stamp, Algorithm::Blake3, &memory));
            let seen = found.map_or_else(|seen| seen, read);
            (path, seen)
        });
        let files = FileSurvey(files.collect());
        memory.save();
        Box::new(files)
    }

    fn plan(&self, context: &RestoreContext<'_>) -> Result<Plan, SourceError> {
        let (snapshot, mut plan) = (context.snapshot, Plan::default());
        for file in own_entries(snapshot) {
            let place = snapshot.place(&file.path)?;
            let (Some(version), Some(blob)) =
                (snapshot.version_of(file), snapshot.blob(file.snapshot_file.as_ref()))
            else {
                continue;
            };
            if place.outside && !context.outside {
                plan.outside.push(place.path);
            } else {
                plan.declare.push(Declaration::new(self.kind(), &place.path));
                plan.operations
                    .push(Operation::new(place.path, Some((version, Arc::new(blob.clone())))));
            }
        }
        plan.operations = with_past(plan.operations, context, |ancestor| {
            own_entries(ancestor)
                .filter_map(|file| Some((file.path.clone(), ancestor.version_of(file)?)))
                .collect()
        })?;
        Ok(plan)
    }

    fn files(&self, checkpoint: &Snapshot, _: &Scratch) -> io::Result<Option<Box<dyn Files>>> {
        Ok(Some(Box::new(KeptFiles::of(checkpoint))))
    }
}

/// A file may be declared in any spelling that its disk finds, and in several.
fn as_on_disk(mut paths: Vec<PathBuf>, workspace: &Path) -> Vec<PathBuf> {
    let (spellings, mut others) = (Spellings::new(workspace), BTreeSet::new());
    paths.retain(|path| spellings.other(path).map(|other| others.insert(other)).is_none());
    if !others.is_empty() {
        paths.retain(|path| !others.contains(path));
    }
    paths.into_iter().chain(others).collect()
}

pub(crate) fn own_entries(snapshot: &Snapshot) -> impl Iterator<Item = &FileEntry> {
    snapshot.manifest.files.iter().filter(|file| file.source.is_none())
}

/// The stamp of a file that is to be read, or else what becomes of the path.
fn find(path: &Path, trail: &Trail, context: &CaptureContext) -> Result<Stamp, Seen> {
    if path.as_os_str().as_bytes().split(|&byte| byte == b'/').any(is_dot_git)
        || context.excluded.iter().any(|own| is_within(path, own))
    {
        return Err(Seen::Omitted(Reason::Reserved));
    }
    let gone = || {
        trail.missed(path);
        io::Error::new(io::ErrorKind::NotFound, "it no longer exists")
    };
    let stamp = Stamp::of(path).and_then(|stamp| stamp.ok_or_else(gone));
    let stamp = stamp.map_err(|error| Seen::Read(Err(error)))?;
    trail.saw(path, &stamp);
    let is_withheld = context.credentials.withholds(path, || trail.follow(path, open_regular).ok());
    if is_withheld { Err(Seen::Omitted(Reason::Credential)) } else { Ok(stamp) }
}

impl FileSurvey {
    fn readable(&self) -> impl Iterator<Item = (&PathBuf, &Observed)> {
        self.0.iter().filter_map(|(path, seen)| {
            if let Seen::Read(Ok(observed)) = seen { Some((path, observed)) } else { None }
        })
    }
}

impl Survey for FileSurvey {
    fn listed(&self) -> Vec<PathBuf> {
        self.readable().map(|(path, _)| path.clone()).collect()
    }

    fn fingerprint(&self) -> Fingerprint {
        let readable: Vec<_> = self.readable().collect();
        let work = (readable.into_par_iter())
            .map(|(path, observed)| (path.clone(), Hash::of_json(&observed.version)));
        Fingerprint { work: work.collect(), setup: Vec::new() }
    }

    fn problems(&self) -> Vec<PathBuf> {
        let is_problem = |seen: &Seen| matches!(seen, Seen::Read(Err(error)) if error.kind() != io::ErrorKind::NotFound);
        self.0.iter().filter(|(_, seen)| is_problem(seen)).map(|(path, _)| path.clone()).collect()
    }

    fn gather(self: Box<Self>, names: &mut BlobNames, context: &CaptureContext) -> Capture {
        let mut capture = Capture::default();
        for (path, seen) in self.0 {
            match seen {
                Seen::Read(observed) => {
                    let whole = observed.and_then(|it| Whole::new(&path, &it, context));
                    capture_file(path, whole, names, &mut capture);
                }
                Seen::Omitted(reason) => {
                    if reason == Reason::Credential {
                        let outcome = Outcome {
                            withheld: true,
                            ..Outcome::not_stored(Status::Skipped, "withheld as a credential")
                        };
                        capture.files.push(FileEntry {
                            path: path.clone(),
                            outcome,
                            ..FileEntry::default()
                        });
                    }
                    capture.omissions.push(Omission::new(path, reason));
                }
            }
        }
        capture
    }
}
