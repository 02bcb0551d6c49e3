//! A checkpoint's files, and how they differ from another's.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use leftoff_core::{
    Arrival, Content, Digest, FileKind, Files, Hash, KeptFile, Operation, Reason, Registry,
    Scratch, Snapshot, Version,
};
use leftoff_worktree::is_usual_mode;
use rayon::prelude::*;

use crate::inherited::Inherited;
use crate::keep::TooLarge;
use crate::look::{IGNORED, TOO_LARGE, split};

/// A workspace's files at one moment. All paths are absolute.
pub struct View {
    snapshot: Snapshot,
    parts: Vec<Box<dyn Files>>,
    /// Plain files that `snapshot` does not list.
    inherited: Option<Inherited>,
    /// What holds here, whatever the sources say.
    known: HashMap<PathBuf, Option<KeptFile>>,
    /// The files that it has only because they were named, each with whether it was there.
    named: HashMap<PathBuf, bool>,
    ignored: HashSet<PathBuf>,
    /// The workspace and each project, all of whose files it has unless they were ignored.
    roots: HashSet<PathBuf>,
    unreadable: BTreeSet<PathBuf>,
}

/// What was at a path.
#[derive(Clone)]
pub enum Seen {
    /// A file or link.
    File(KeptFile),
    /// Nothing, or a folder.
    Absent,
    /// Something that was ignored.
    Ignored,
    /// It is in a folder that was ignored, or outside the workspace.
    OutOfSight,
    /// Something that could not be read.
    Unreadable,
}

/// A path that two views may have otherwise.
pub struct Difference {
    /// Absolute.
    pub path: PathBuf,
    /// In the first view.
    pub before: Seen,
    /// In the second.
    pub after: Seen,
}

/// The content of a file that was too large to keep.
struct NotKept;

impl Content for NotKept {
    fn write_to(&self, _: &mut dyn io::Write) -> io::Result<()> {
        Err(io::Error::new(io::ErrorKind::InvalidData, "it did not fit the timeline's budget"))
    }
}

/// The hash of a file's bytes. They are read only if its digest is of another kind.
pub fn hash_of(file: &KeptFile) -> io::Result<Hash> {
    if let Digest::Blake3(hash) = file.version.digest {
        return Ok(hash);
    }
    let mut hasher = blake3::Hasher::new();
    file.content.write_to(&mut hasher).map(|()| hasher.finalize().into())
}

/// Whether two files have the same kind and mode. A committed file's exact mode is not known, only
/// that it was a usual one.
pub fn has_same_mode(a: &Version, b: &Version) -> bool {
    let is_usual = |it: &Version| it.loose_mode || is_usual_mode(it.kind, it.mode);
    a.agrees_with(&Version { digest: a.digest, ..*b }) && is_usual(a) == is_usual(b)
}

impl From<Option<KeptFile>> for Seen {
    fn from(file: Option<KeptFile>) -> Self {
        file.map_or(Self::Absent, Self::File)
    }
}

impl Seen {
    /// Whether it is known what was there.
    pub fn is_known(&self) -> bool {
        matches!(self, Self::File(_) | Self::Absent)
    }
    /// Whether both are known to be the same.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let (a, b) = match (self, other) {
            (Self::File(a), Self::File(b)) => (a, b),
            (a, b) => return matches!((a, b), (Self::Absent, Self::Absent)),
        };
        let is_comparable =
            std::mem::discriminant(&a.version.digest) == std::mem::discriminant(&b.version.digest);
        let has_same_bytes = || match is_comparable {
            true => a.version.digest == b.version.digest,
            false => hash_of(a).is_ok_and(|a| hash_of(b).is_ok_and(|b| a == b)),
        };
        has_same_mode(&a.version, &b.version) && a.size == b.size && has_same_bytes()
    }
}

impl View {
    /// That of a checkpoint.
    pub fn new(snapshot: Snapshot, scratch: &Scratch) -> io::Result<Self> {
        let mut parts = Vec::new();
        for source in Registry::sources().map_err(io::Error::other)? {
            parts.extend(source.files(&snapshot, scratch)?);
        }
        let (manifest, here) =
            (&snapshot.manifest, |path: &Path| Some(snapshot.place(path).ok()?.path));
        let too_large: Vec<TooLarge> = match snapshot.blobs.get(TOO_LARGE) {
            Some(blob) => serde_json::from_slice(&blob.read()?)?,
            None => Vec::new(),
        };
        let known = too_large.into_iter().filter_map(|TooLarge { path, version, size }| {
            Some((here(&path)?, Some(KeptFile::new(version, size, NotKept))))
        });
        let known: HashMap<_, _> = known.collect();
        let named = manifest.files.iter().filter(|file| file.source.is_none());
        let named = named.filter_map(|file| Some((here(&file.path)?, !file.outcome.missing)));
        let omitted = manifest.omissions.iter().filter(|it| it.reason == Reason::Unreadable);
        let failed = manifest.files.iter().filter(|file| file.outcome.is_problem());
        let unreadable = omitted.map(|it| &it.path).chain(failed.map(|it| &it.path));
        let unreadable = unreadable.filter_map(|it| here(it)).filter(|it| !known.contains_key(it));
        let projects = manifest.repos.iter().filter_map(|repo| here(&repo.path));
        Ok(Self {
            parts,
            inherited: None,
            roots: projects.chain([snapshot.here.workspace.clone()]).collect(),
            named: named.collect(),
            ignored: Self::ignored_in(&snapshot)?.into_iter().collect(),
            unreadable: unreadable.collect(),
            known,
            snapshot,
        })
    }

    pub(crate) fn inheriting(self, inherited: Option<Inherited>) -> Self {
        Self { inherited, ..self }
    }

    fn inherited(&self, path: &Path) -> Option<&KeptFile> {
        self.inherited.as_ref()?.get(path)
    }

    /// The files and folders that a checkpoint passed over as ignored. A snapshot does not say.
    pub fn ignored_in(snapshot: &Snapshot) -> io::Result<Vec<PathBuf>> {
        let list = snapshot.blobs.get(IGNORED).filter(|_| snapshot.kept.is_some());
        let list = list.map(|blob| blob.read()).transpose()?.unwrap_or_default();
        Ok(split(&list).map(|path| snapshot.here.workspace.join(path)).collect())
    }

    /// The same as it would be after these operations.
    pub fn after(self, operations: Vec<Operation>, scratch: &Scratch) -> io::Result<Self> {
        let read = |Operation { path, wanted, .. }| {
            let leaf = wanted.filter(|(version, _)| version.kind != FileKind::Folder);
            let Some((version, content)) = leaf else { return Ok((path, None)) };
            let mut spool = scratch.spool();
            content.write_to(&mut spool)?;
            let blob = spool.finish()?;
            let version = Version { digest: Digest::Blake3(blob.info().hash), ..version };
            Ok((path, Some(KeptFile::new(version, blob.size(), blob))))
        };
        let mut files = operations.into_par_iter().map(read).collect::<io::Result<Vec<_>>>()?;
        // Of two for one path, the one that wants content holds.
        files.sort_by_key(|(_, file)| file.is_some());
        Ok(self.with(files))
    }

    /// The same with other files at some paths.
    #[must_use]
    pub fn with(mut self, files: impl IntoIterator<Item = (PathBuf, Option<KeptFile>)>) -> Self {
        self.known.extend(files);
        self
    }

    /// What was at a path.
    pub fn get(&self, path: &Path) -> io::Result<Seen> {
        if let Some(file) = self.known.get(path) {
            return Ok(file.clone().into());
        } else if path.ancestors().any(|path| self.unreadable.contains(path)) {
            return Ok(Seen::Unreadable);
        } else if let Some(file) = self.inherited(path) {
            return Ok(Seen::File(file.clone()));
        }
        for part in &self.parts {
            if let Some(file) = part.get(path)? {
                return Ok(Seen::File(file));
            }
        }
        Ok(match self.named.get(path) {
            Some(false) => Seen::Absent,
            _ if self.ignored.contains(path) => Seen::Ignored,
            _ if self.is_out_of_sight(path) => Seen::OutOfSight,
            _ => Seen::Absent,
        })
    }

    fn is_out_of_sight(&self, path: &Path) -> bool {
        let decides = |it: &&Path| self.roots.contains(*it) || self.ignored.contains(*it);
        path.ancestors().find(decides).is_none_or(|it| !self.roots.contains(it))
    }

    /// The changes since `earlier` that nobody made here, oldest first.
    pub fn arrivals(&self, earlier: &Self) -> io::Result<Vec<Arrival>> {
        let mut all = Vec::new();
        for part in &self.parts {
            all.extend(part.arrivals(&earlier.snapshot)?);
        }
        Ok(all)
    }

    /// Whether it has a file only because that was declared, or edited by a tool.
    pub fn is_extra(&self, path: &Path) -> bool {
        (self.named.contains_key(path) || self.inherited(path).is_some())
            && self.is_out_of_sight(path)
    }

    /// Whether it ignored anything that `other` did not.
    pub fn ignores_more_than(&self, other: &Self) -> bool {
        !self.ignored.is_subset(&other.ignored)
    }

    /// The files and folders that could not be read.
    pub fn unreadable(&self) -> impl Iterator<Item = &PathBuf> {
        self.unreadable.iter()
    }

    /// The folders that are empty or have an unusual mode.
    pub fn folders(&self) -> impl Iterator<Item = (PathBuf, Version)> {
        self.parts.iter().flat_map(|part| part.folders())
    }

    /// The paths at which `later` is not known to be the same, in the order of their bytes.
    pub fn differences(&self, later: &Self) -> io::Result<Vec<Difference>> {
        let mut paths = Vec::new();
        for (one, other) in [(self, later), (later, self)] {
            paths.extend(one.known.keys().cloned());
            paths.extend(one.inherited.iter().flat_map(|it| it.suspects(other.inherited.as_ref())));
            for part in &one.parts {
                paths.extend(part.suspects(&other.snapshot)?);
            }
        }
        paths.par_sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        paths.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
        let compared = paths.into_par_iter().map(|path| {
            let (before, after) = (self.get(&path)?, later.get(&path)?);
            Ok((!before.agrees_with(&after)).then_some(Difference { path, before, after }))
        });
        compared.filter_map(Result::transpose).collect()
    }
}
