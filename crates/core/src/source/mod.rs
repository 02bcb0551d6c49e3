#[cfg(feature = "conformance")]
pub(crate) mod conformance;
mod files;
mod project;

use std::any::Any;
use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;

pub use files::{Arrival, Files, KeptFile};
pub use project::{Project, Work};

use crate::{
    BlobNames, Cancel, Credentials, Declaration, Digest, FileEntry, Hash, NamedBlob, Omission,
    Plan, RepoEntry, Scratch, Snapshot, Task,
};

/// Captures one kind of declaration, and plans its restore.
///
/// # Contract
///
/// - Sources run in order of [`rank`](Self::rank). A declared file that an earlier one
///   [`carries`](Survey::carries) is not given to a later one.
/// - A capture only reads, and never fails as a whole: what could not be captured is returned as
///   data, and costs no other entry. It honours [`CaptureContext::credentials`].
/// - Planning changes nothing outside [`RestoreContext::scratch`], and treats the snapshot as
///   untrusted. The driver checks and applies all sources' operations as one plan.
/// - `conformance::run_source`, behind the feature of that name, checks all this.
/// - Every method may block. Long work polls the context's `cancel` flag.
///
/// # Example
///
/// A source that notes which declared paths existed, and reports the missing ones at a restore.
///
/// ```
/// use std::path::PathBuf;
/// use leftoff_core::*;
///
/// struct Markers;
/// struct Seen(Vec<PathBuf>);
///
/// impl SnapshotSource for Markers {
///     fn kind(&self) -> &'static str {
///         "marker"
///     }
///
///     fn survey(&self, paths: Vec<PathBuf>, _: &CaptureContext) -> Box<dyn Survey> {
///         Box::new(Seen(paths.into_iter().filter(|path| path.exists()).collect()))
///     }
///
///     fn plan(&self, context: &RestoreContext<'_>) -> Result<Plan, SourceError> {
///         let mut plan = Plan::default();
///         if let Some(data) = context.snapshot.manifest.sources.get(self.kind()) {
///             for path in serde_json::from_value::<Vec<PathBuf>>(data.clone()).map_err(SourceError::other)? {
///                 let here = context.snapshot.place(&path)?.path;
///                 plan.notes.extend((!here.exists()).then(|| format!("{} is absent", here.display())));
///             }
///         }
///         Ok(plan)
///     }
/// }
///
/// impl Survey for Seen {
///     fn fingerprint(&self) -> Fingerprint {
///         Fingerprint { work: self.0.iter().map(|path| (path.clone(), Hash::of(b""))).collect(), setup: Vec::new() }
///     }
///
///     fn gather(self: Box<Self>, _: &mut BlobNames, _: &CaptureContext) -> Capture {
///         Capture { data: serde_json::to_value(self.0).ok(), ..Capture::default() }
///     }
/// }
///
/// inventory::submit!(SourcePlugin(&Markers));
/// assert_eq!(Registry::sources()?[0].kind(), "marker");
/// # Ok::<(), RegistryError>(())
/// ```
pub trait SnapshotSource: Send + Sync {
    /// The `kind` of the declarations that it takes.
    fn kind(&self) -> &'static str;

    /// Lower ranks run first. The source for plain files is at 90.
    fn rank(&self) -> u32 {
        50
    }

    /// Whether this source can take `folder` whole. Discovery gives each scan root to the first
    /// source that can.
    fn recognises(&self, _folder: &Path) -> bool {
        false
    }

    /// Whether a folder that it recognises is a project's root, and so a workspace of its own.
    fn takes_projects(&self) -> bool {
        false
    }

    /// What the project at `root` calls its remotes. A user who gives one of these names for a
    /// store does not mean a folder.
    fn remotes(&self, _root: &Path) -> Vec<String> {
        Vec::new()
    }

    /// Which project is at `root`.
    fn project(&self, _root: &Path) -> Option<Project> {
        None
    }

    /// Whether the project at `root` has what a [`RepoEntry::head_sha`] names.
    fn has_commit(&self, _root: &Path, _id: &str) -> bool {
        false
    }

    /// Some former content of the file at `path`, if it has that, in at `most` so many bytes.
    fn recall(&self, _path: &Path, _digest: Digest, _most: u64) -> io::Result<Option<Vec<u8>>> {
        Ok(None)
    }

    /// The real paths of all folders in which the project at `root` is checked out, the main one
    /// first, or none if there is only one. A hook asks this at each tool call.
    fn work_trees(&self, _root: &Path) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Looks at the declared `paths`, which may be none. This runs at every checkpoint, so it does
    /// no more than it takes to tell whether anything changed.
    fn survey(&self, paths: Vec<PathBuf>, context: &CaptureContext) -> Box<dyn Survey>;

    /// Says what it takes to reproduce this source's part of a snapshot, which may be nothing.
    fn plan(&self, context: &RestoreContext<'_>) -> Result<Plan, SourceError>;

    /// Reads its part of a checkpoint file by file. Without that, diffs and run records do not show
    /// what only this source carries.
    fn files(&self, _checkpoint: &Snapshot, _: &Scratch) -> io::Result<Option<Box<dyn Files>>> {
        Ok(None)
    }

    /// Removes what it has put in a [`Keeping::folder`] and none of the `checkpoints` needs. One
    /// that is [`io::ErrorKind::InvalidData`] needs nothing.
    fn tidy(
        &self,
        _kept: &Path,
        _checkpoints: &mut dyn Iterator<Item = io::Result<Snapshot>>,
        _: &Cancel,
    ) -> io::Result<()> {
        Ok(())
    }
}

/// What a source saw, before any blob is made.
pub trait Survey: Send {
    /// Whether a restore reproduces `path` through this source, be it changed, unchanged or deleted.
    fn carries(&self, _path: &Path) -> bool {
        false
    }

    /// The paths whose uncommitted content it captures. If one of them still exists later but is
    /// no longer carried, the driver records that, so that no restore takes it for deleted.
    fn listed(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// What it captures that a new copy of the project would lack, for people.
    fn work(&self) -> Vec<Work> {
        self.listed().into_iter().map(Work::file).collect()
    }

    /// The files, and the outermost folders, that it passed over as ignored.
    fn passed_over(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// The committed files that it carries, of those whose relative paths are wanted.
    fn committed(&self, _is_wanted: &(dyn Fn(&[u8]) -> bool + Sync)) -> Vec<PathBuf> {
        Vec::new()
    }

    /// A hash of what a checkpoint keeps besides the [`fingerprint`](Self::fingerprint)'s work, and
    /// others change too, such as a remote's branches.
    fn surroundings(&self) -> Option<Hash> {
        None
    }

    /// What it came across. Sources of a later rank are given those of their kind.
    fn found(&self) -> Vec<Declaration> {
        Vec::new()
    }

    /// Changes whenever what [`gather`](Self::gather) would return does.
    fn fingerprint(&self) -> Fingerprint;

    /// The paths that it already knows it cannot capture. A workspace with a new one is stored
    /// again, so that the manifest says so.
    fn problems(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Makes the blobs and entries.
    fn gather(self: Box<Self>, names: &mut BlobNames, context: &CaptureContext) -> Capture;
}

/// Tells whether a workspace has changed. Order does not matter.
#[derive(Clone, Debug, Default)]
pub struct Fingerprint {
    /// What is at each path, hashed so that any machine with the same work gets the same.
    pub work: Vec<(PathBuf, Hash)>,
    /// Of what a restore leaves different from machine to machine, such as other branches.
    /// See [`Step::setup`](crate::Step::setup).
    pub setup: Vec<Hash>,
}

/// One source's part of a snapshot.
#[derive(Debug, Default)]
pub struct Capture {
    /// The manifest's `repos`.
    pub repos: Vec<RepoEntry>,
    /// The manifest's `files`.
    pub files: Vec<FileEntry>,
    /// The content.
    pub blobs: Vec<NamedBlob>,
    /// The names of the blobs that [`plan`](SnapshotSource::plan) needs of an ancestor.
    pub outline: Vec<String>,
    /// What was left out.
    pub omissions: Vec<Omission>,
    /// The source's own data, kept in the manifest under its kind.
    pub data: Option<Value>,
    /// Something changed after the survey, so its fingerprint does not describe this capture.
    pub drifted: bool,
}

/// What a capture may use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CaptureContext {
    /// The workspace's root.
    pub workspace: PathBuf,
    /// Every declared file, before any is dropped as carried.
    pub edited: Vec<PathBuf>,
    /// leftoff's own files and folders, which are never captured.
    pub excluded: Vec<PathBuf>,
    /// What must stay on this machine.
    pub credentials: Credentials,
    /// A private folder that lasts between captures of this workspace. It may vanish, or not exist.
    pub cache: PathBuf,
    /// Whether a watcher's word will do. It does not for the last snapshot of a run.
    pub may_ask_watcher: bool,
    /// Set if the capture is for a checkpoint, which stays on this machine.
    pub keeping: Option<Keeping>,
    /// What the built-in sources share, which is the scanner's record of what they have seen.
    pub shared: Arc<dyn Any + Send + Sync>,
    /// Room for content.
    pub scratch: Scratch,
    /// Set when time has run out.
    pub cancel: Cancel,
}

impl CaptureContext {
    /// For a full scan that excludes and withholds nothing.
    pub fn new(workspace: PathBuf, cache: PathBuf, scratch: Scratch, cancel: Cancel) -> Self {
        let (edited, excluded, credentials, may_ask_watcher, keeping) = Default::default();
        let shared = Arc::new(());
        Self {
            workspace,
            edited,
            excluded,
            credentials,
            cache,
            may_ask_watcher,
            keeping,
            shared,
            scratch,
            cancel,
        }
    }
}

/// Where a source may keep what many checkpoints build on, in place of putting it in each.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Keeping {
    /// Private, and perhaps not made yet. Each source keeps to a folder in it, named for its kind.
    pub folder: PathBuf,
    /// How many bytes it may take.
    pub room: u64,
}

impl Keeping {
    /// That folder, with that much room.
    pub fn new(folder: PathBuf, room: u64) -> Self {
        Self { folder, room }
    }
}

/// What planning a restore may use.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RestoreContext<'a> {
    /// What to reproduce.
    pub snapshot: &'a Snapshot,
    /// The last snapshot on which this workspace and `snapshot` agreed, if one is known.
    pub base: Option<&'a Snapshot>,
    /// Other ancestors of `snapshot`. What they hold is no conflict.
    pub earlier: &'a [Snapshot],
    /// Says at which paths `base` and `earlier` count.
    pub proof: &'a dyn Proof,
    /// How much of what is here gives way.
    pub aim: Aim,
    /// The task, for naming things.
    pub task: Option<&'a Task>,
    /// If the workspace is to be made anew, the existing one that it shares its history with.
    pub linked_to: Option<&'a Path>,
    /// Whether paths outside the workspace may be written.
    pub outside: bool,
    /// Whether the plan may have [`batches`](Plan::batches).
    pub takes_batches: bool,
    /// A private folder, not yet made, in which a step may keep what it takes out of the workspace.
    pub attic: &'a Path,
    /// The [`CaptureContext::cache`] of later captures. Only a step may write to it.
    pub cache: &'a Path,
    /// When a restore of this workspace that never finished was begun.
    pub interrupted: Option<std::time::SystemTime>,
    /// Room for content.
    pub scratch: &'a Scratch,
    /// Set when time has run out.
    pub cancel: &'a Cancel,
}

impl<'a> RestoreContext<'a> {
    /// For taking a snapshot into a workspace that has had no other.
    pub fn new(
        snapshot: &'a Snapshot,
        [attic, cache]: [&'a Path; 2],
        scratch: &'a Scratch,
        cancel: &'a Cancel,
    ) -> Self {
        let (base, earlier, task, linked_to, outside, interrupted) = Default::default();
        let (proof, aim) = (&(), Aim::Merge);
        Self {
            snapshot,
            base,
            earlier,
            proof,
            aim,
            task,
            linked_to,
            outside,
            takes_batches: false,
            attic,
            cache,
            interrupted,
            scratch,
            cancel,
        }
    }
}

/// Tells where an ancestor proves anything. The snapshot's workspace, or this one, may never have
/// taken in a part of it.
pub trait Proof: Sync + std::fmt::Debug {
    /// Whether what `ancestor` had at `path`, which is a path here, may be replaced or deleted.
    fn holds(&self, ancestor: &Snapshot, path: &Path) -> bool;
}

/// Every ancestor counts everywhere.
impl Proof for () {
    fn holds(&self, _: &Snapshot, _: &Path) -> bool {
        true
    }
}

/// What a restore is for. Unless it is `Merge`, the base is a capture of what is here now, and the
/// driver saves that first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aim {
    /// To take in the snapshot's changes, and keep this workspace's.
    Merge,
    /// To be just as another workspace was. A branch or the like that the snapshot lacks goes only
    /// if `earlier`, which is what this workspace last captured or restored, has it.
    Match,
    /// To be just as this workspace was.
    Return,
    /// To have the files as they were, and all else that has been deleted since. A branch or the
    /// like that was not in use stays as it is now, unless the proof holds for it.
    Rewind,
}

/// Why a source cannot restore.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SourceError {
    /// The snapshot is damaged or unsafe, or does not belong here.
    #[error("the snapshot is refused: {0}")]
    Refused(String),
    /// Something that the snapshot builds on cannot be had.
    #[error("{0}")]
    Unavailable(String),
    /// Anything else.
    #[error(transparent)]
    Other(Box<dyn Error + Send + Sync>),
}

impl SourceError {
    /// Wraps any other error.
    pub fn other(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }
}

impl From<std::io::Error> for SourceError {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}
