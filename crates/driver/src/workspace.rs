use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use leftoff_core::{
    Deadline, Hash, Lock, Places, Registry, SnapshotSource, Task, create_private_folder,
    replace_file,
};
use leftoff_timeline::{Timeline, real_path};
use leftoff_worktree::{Watcher, is_worth_watching};
use sha2::{Digest, Sha256};

use crate::error::{at, blocking};
use crate::identity::Identity;
use crate::pipeline::CancelOnDrop;
use crate::{Error, Result, State};

/// The folder whose work is handed off and recorded. It stays the same workspace when it is renamed
/// or moved, and a new clone at its path is another.
#[derive(Clone, Debug)]
pub struct Workspace {
    root: PathBuf,
    state: State,
    folder: PathBuf,
    /// The root's device and inode.
    place: Option<(u64, u64)>,
}

impl Workspace {
    /// The workspace at exactly this folder. One that was deleted counts while it has a timeline.
    pub fn at(folder: &Path, state: State) -> Result<Self> {
        let root = match folder.canonicalize() {
            Err(_) if has_timeline(&real_path(folder), &state) => {
                return Self::named(real_path(folder), state);
            }
            root => root.map_err(at(folder))?,
        };
        if !root.is_dir() {
            return Err(Error::At(root, io::ErrorKind::NotADirectory.into()));
        }
        Self::named(root, state)
    }

    /// The root of the repository around `folder`, or else `folder`. A repository of dotfiles in
    /// the home folder does not count.
    pub fn around(folder: &Path, state: State) -> Result<Self> {
        let folder = real_path(folder);
        let is_root = |root: &&Path| {
            project_source(root).is_some() || !root.exists() && has_timeline(root, &state)
        };
        let root = folder.ancestors().take_while(|root| !is_too_broad(root, &state)).find(is_root);
        Self::at(root.unwrap_or(&folder), state.clone())
    }

    /// The nearest folder above it that has a timeline, as one does whose `.git` was deleted.
    pub fn enclosing(&self) -> Option<&Path> {
        self.root.ancestors().skip(1).find(|root| has_timeline(root, &self.state))
    }

    pub(crate) fn check_exists(&self) -> Result<()> {
        self.root.metadata().map(drop).map_err(at(&self.root))
    }

    /// Says that a rewind has made the folder, or its `.git`, again. It is then the workspace with
    /// this id, if that is still known, and else the one that it was.
    pub(crate) fn be_again(&self, id: Option<&str>) -> Result<()> {
        Identity::revive(&self.folder, &self.root, id).map_err(at(&self.folder))
    }

    /// `root` is a real path, which need not exist yet.
    pub(crate) fn named(root: PathBuf, state: State) -> Result<Self> {
        if is_too_broad(&root, &state) {
            return Err(Error::TooBroad(root));
        }
        let workspace =
            Self { folder: state_folder(&root, &state), place: place_of(&root), root, state };
        // Whatever depends on it asks again, and gives the error.
        let _ = workspace.identity();
        Ok(workspace)
    }

    /// Who is at the root now. The folder may be replaced while a process lives, so this looks
    /// each time. `None` if it is not there.
    pub(crate) fn identity(&self) -> Result<Option<Identity>> {
        Identity::settle(&self.folder, &self.root).map_err(at(&self.folder))
    }

    /// Whether it has been moved from this root.
    pub fn was_at(&self, root: &Path) -> bool {
        self.identity()
            .ok()
            .flatten()
            .is_some_and(|identity| identity.relocated(root.into()) == self.root)
    }

    /// The workspace at its new path, if it was renamed with this process in it.
    pub(crate) fn moved(&self) -> Option<Self> {
        let place = self.place.filter(|&place| place_of(&self.root) != Some(place))?;
        let here = std::env::current_dir().ok()?;
        let root = here.ancestors().find(|folder| place_of(folder) == Some(place))?;
        Self::named(root.to_owned(), self.state.clone()).ok()
    }

    /// Forgets a workspace that was at the root, which is about to be made.
    pub(crate) fn vacate(&self) -> Result<()> {
        Identity::vacate(&self.folder).map_err(at(&self.folder))
    }

    /// Whether the path lies in another workspace that has worked on this task.
    pub(crate) fn is_anothers(&self, path: &Path, task: &Task) -> bool {
        let mut roots = path.ancestors().take_while(|root| !self.root.starts_with(root));
        !path.starts_with(&self.root)
            && roots
                .any(|root| state_folder(root, &self.state).join("tasks").join(task.key()).exists())
    }

    /// Its real, absolute path.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Where leftoff keeps its own files.
    pub fn state(&self) -> &State {
        &self.state
    }

    /// The task that [`pin`](Self::pin) or a restore chose.
    pub fn pinned_task(&self) -> Option<Task> {
        fs::read_to_string(self.private("task")).ok()?.parse().ok()
    }

    /// Chooses the task for commands that name none, or forgets it.
    pub fn pin(&self, task: Option<&Task>) -> Result<()> {
        let file = self.private("task");
        match task {
            _ if self.pinned_task().as_ref() == task => Ok(()),
            Some(task) => replace_file(&file, task.as_str().as_bytes(), true),
            None => fs::remove_file(&file),
        }
        .map_err(at(file))
    }

    /// A path as run records spell it: relative to the root, if it is inside.
    pub fn relative(&self, path: &Path) -> PathBuf {
        let path = crate::declare::absolute(path, Path::new("."));
        path.strip_prefix(&self.root).unwrap_or(&path).to_owned()
    }

    /// Notes that a harness's hook has fired here.
    pub fn note_hook(&self, harness: &str) {
        let _ = self.lock_file(&format!("{harness}.fired"));
    }

    /// When it last did.
    pub fn last_hook(&self, harness: &str) -> Option<jiff::Timestamp> {
        self.private(&format!("{harness}.fired")).metadata().ok()?.modified().ok()?.try_into().ok()
    }

    /// A file or folder of leftoff's that belongs to this workspace.
    pub(crate) fn private(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// leftoff's own folders, which may lie in the workspace but are never part of its work.
    pub(crate) fn own_files(&self) -> Vec<PathBuf> {
        vec![self.state.folder.clone(), real_path(&self.state.default_store)]
    }

    /// Tells other commands in this workspace what has changed, until it is dropped. `None` if
    /// another process does that already, or the system cannot.
    pub fn start_watcher(&self) -> Option<Watcher> {
        let workspace = self.clone();
        let rescan = move || _ = workspace.timeline(None).rescan(None, &Default::default());
        Watcher::start(&self.private("cache"), rescan)
    }

    pub(crate) fn has_watcher(&self) -> bool {
        let cache = self.private("cache");
        Lock::if_free(&cache).is_none() && cache.exists()
    }

    /// Whether it is a repository large enough to gain from a watcher, and has none.
    pub fn wants_watcher(&self) -> bool {
        !self.has_watcher() && is_worth_watching(&self.root)
    }

    pub(crate) fn places(&self) -> Places {
        Places { workspace: self.root.clone(), home: self.state.home.clone() }
    }

    /// One of this workspace's lock files. The system drops a lock when its process dies.
    pub(crate) fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.private(name);
        File::create(&path)
            .or_else(|_| create_private_folder(&self.folder).and_then(|()| File::create(&path)))
            .map_err(at(path))
    }

    /// Keeps snapshots and writes of this workspace apart until it is dropped.
    pub(crate) async fn lock(&self, deadline: Deadline) -> Result<Lock> {
        self.identity()?;
        let (timeline, cancel) = (self.timeline(None), CancelOnDrop::default());
        let flag = cancel.0.clone();
        blocking(move || {
            match timeline.keep_still(|| deadline.remaining().is_zero() || flag.check().is_err()) {
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    Err(Error::Busy(timeline.root().into()))
                }
                lock => lock.map_err(at(timeline.state())),
            }
        })
        .await
    }
}

/// The source that takes `folder` for a project's root, if one does.
pub(crate) fn project_source(folder: &Path) -> Option<&'static dyn SnapshotSource> {
    Registry::sources().ok()?.into_iter().find(|it| it.takes_projects() && it.recognises(folder))
}

fn has_timeline(root: &Path, state: &State) -> bool {
    Timeline::folder_in(&state_folder(root, state)).exists()
}

fn place_of(folder: &Path) -> Option<(u64, u64)> {
    folder.metadata().ok().map(|folder| (folder.dev(), folder.ino()))
}

pub(crate) fn state_folder(root: &Path, state: &State) -> PathBuf {
    let key = Hash(Sha256::digest(root.as_os_str().as_bytes()).into());
    state.folder.join("workspaces").join(key.to_string())
}

fn is_too_broad(folder: &Path, state: &State) -> bool {
    folder.parent().is_none() || state.home.as_deref() == Some(folder)
}
