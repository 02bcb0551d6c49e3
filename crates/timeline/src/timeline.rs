use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use leftoff_content::Folder;
use leftoff_core::{Cancel, Cancelled, Declaration, Lock, Places, Scratch, create_private_folder};

use crate::inherited::BaseFiles;
use crate::log::{Entry, Log};
use crate::{Checkpoint, DEFAULT_BUDGET, Moment, Surveys};

/// What a timeline asks of the program around it. `()` knows nothing.
pub trait Host: Send + Sync {
    /// What to capture besides the workspace.
    fn declared(&self) -> Vec<Declaration> {
        Vec::new()
    }

    /// Names the workspace that is in the folder now, since the timeline outlives it.
    fn identity(&self) -> Option<String> {
        None
    }

    /// What to keep of a label, which may hold secrets. It is asked once the workspace is surveyed.
    fn label(&self, text: &str) -> String {
        text.to_owned()
    }

    /// Sees what a capture has found, which spares it a scan of its own.
    fn surveyed(&self, _surveys: &Surveys) {}

    /// The timeline is new, or has just been measured.
    fn grew(&self) {}
}

impl Host for () {}

/// One workspace's checkpoints. Any number of threads and processes may use it at once, and cloning
/// is cheap.
#[derive(Clone)]
pub struct Timeline {
    pub(crate) state: PathBuf,
    pub(crate) places: Places,
    pub(crate) scratch: Scratch,
    pub(crate) store: Folder,
    pub(crate) base_in_use: Arc<Mutex<Weak<BaseFiles>>>,
    pub(crate) excluded: Vec<PathBuf>,
    pub(crate) budget: u64,
    pub(crate) asks_watcher: bool,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) is_open: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

/// A [`Timeline`] to which nobody else adds, and whose workspace no other leftoff writes.
pub struct Locked {
    pub(crate) timeline: Timeline,
    pub(crate) cancel: Cancel,
    /// An agent waits, whatever the moment.
    pub(crate) is_hurried: bool,
    _lock: Lock,
}

impl Timeline {
    /// `state` is the workspace's private folder. This does no I/O.
    pub fn new(state: PathBuf, places: Places, scratch: Scratch) -> Self {
        let timeline = Self {
            store: Folder::new(&Self::folder_in(&state)),
            base_in_use: Arc::default(),
            excluded: Vec::new(),
            state: state.clone(),
            places,
            scratch,
            budget: DEFAULT_BUDGET,
            asks_watcher: false,
            host: Arc::new(()),
            is_open: Arc::new(|_| false),
        };
        timeline.excluding([state])
    }

    /// Where a workspace's private folder has its timeline.
    pub fn folder_in(state: &Path) -> PathBuf {
        state.join("timeline")
    }

    /// Never captures or writes these absolute paths, unless the workspace is in one.
    #[must_use]
    pub fn excluding(mut self, paths: impl IntoIterator<Item = PathBuf>) -> Self {
        let paths = paths.into_iter().map(|path| PathBuf::from_iter(&path));
        self.excluded.extend(paths.filter(|path| !self.places.workspace.starts_with(path)));
        self
    }

    /// Takes at most this many bytes, in place of [`DEFAULT_BUDGET`].
    #[must_use]
    pub fn within(self, budget: u64) -> Self {
        Self { budget, ..self }
    }

    /// Whether scans may take the word of a watcher.
    #[must_use]
    pub fn asking_watcher(self, asks_watcher: bool) -> Self {
        Self { asks_watcher, ..self }
    }

    /// The same in a program that knows more.
    #[must_use]
    pub fn hosted_by(self, host: impl Host + 'static) -> Self {
        Self { host: Arc::new(host), ..self }
    }

    /// Never removes the checkpoint at which a run began, while that `is_open`.
    #[must_use]
    pub fn sparing(self, is_open: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { is_open: Arc::new(is_open), ..self }
    }

    /// The workspace's root.
    pub fn root(&self) -> &Path {
        &self.places.workspace
    }

    /// The workspace's private folder.
    pub fn state(&self) -> &Path {
        &self.state
    }

    /// Its temporary space.
    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    /// Keeps other writes and snapshots out, but not checkpoints, which an agent may be waiting
    /// for. Take it before the [`lock`](Self::lock). The error is `TimedOut` if it `gives_up`.
    pub fn keep_still(&self, gives_up: impl Fn() -> bool) -> io::Result<Lock> {
        create_private_folder(&self.state)?;
        let lock = Lock::wait(File::create(self.state.join("lock"))?, gives_up)?;
        lock.ok_or_else(|| Cancelled.into())
    }

    /// What is never captured or written.
    pub fn excluded(&self) -> &[PathBuf] {
        &self.excluded
    }

    /// A new private folder's path, for what a write takes out of the workspace. It is removed with
    /// the checkpoint that was saved before.
    pub fn attic(&self) -> PathBuf {
        self.path("attic").join(crate::random_name())
    }

    /// Waits until no checkpoint is being taken, and no plan applied.
    pub fn lock(&self, cancel: &Cancel) -> io::Result<Locked> {
        Ok(self.locked_by(Lock::folder(&self.folder(), cancel)?, cancel))
    }

    /// The same if that takes no waiting, and there is a timeline.
    pub fn lock_if_free(&self) -> Option<Locked> {
        Lock::if_free(&self.folder()).map(|lock| self.locked_by(lock, &Cancel::default()))
    }

    fn locked_by(&self, _lock: Lock, cancel: &Cancel) -> Locked {
        Locked { timeline: self.clone(), cancel: cancel.clone(), is_hurried: false, _lock }
    }

    /// Takes a checkpoint. If nothing has changed it stores no content, and if the moment has no
    /// label either, it may give the last one again.
    pub fn take(&self, moment: Moment, cancel: &Cancel) -> io::Result<Checkpoint> {
        self.lock(cancel)?.take(moment, Vec::new())
    }

    /// The same with nothing that can be left to a [`rescan`](Self::rescan) that follows.
    pub fn take_in_haste(&self, moment: Moment, cancel: &Cancel) -> io::Result<Checkpoint> {
        Locked { is_hurried: true, ..self.lock(cancel)? }.take(moment, Vec::new())
    }

    pub(crate) fn folder(&self) -> PathBuf {
        Self::folder_in(&self.state)
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.state.join("cache")
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    pub(crate) fn log(&self) -> Log {
        Log(self.path("log"))
    }

    pub(crate) fn last(&self) -> io::Result<Option<Entry>> {
        self.log().find("", |_| true)
    }

    /// Where the sources keep what checkpoints build on.
    pub(crate) fn kept(&self) -> PathBuf {
        self.path("sources")
    }

    /// The spelling of a path that stays right when the workspace moves.
    pub(crate) fn portable(&self, path: &Path) -> PathBuf {
        path.strip_prefix(self.root()).unwrap_or(path).to_owned()
    }
}
