//! Keeping track of files that move while a capture looks at them.
//!
//! A scan misses a file that moves from where it has not been yet to where it has been, and a file
//! that it found may be elsewhere by the time it is read. Both leave a sign that costs nothing: a
//! folder that is newer than the scan, or a name that is gone. Only then is there a [`search`].
//! Files that were made after the capture began are owed nothing, so temporary ones disturb nothing.

mod database;
mod notes;
mod search;

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use leftoff_core::{Cancel, CaptureContext, Omission};

use crate::{Algorithm, Memory, Observed, Scan, Stamp, Tree, file_clock};
use database::StandIn;
use notes::Notes;

/// How often a capture starts over, and how often a file is searched for.
const ATTEMPTS: usize = 4;
/// How often in a row the name of something that may be on the move is tried.
const GRABS: usize = 16;

/// What all the scans and reads of one capture have seen. Any thread may use it.
pub struct Trail {
    /// When the first attempt began.
    began: SystemTime,
    /// When this one did, by the [`file_clock`].
    since: SystemTime,
    is_stirred: AtomicBool,
    notes: Mutex<Notes>,
    cancel: Cancel,
}

fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

impl Trail {
    fn new(began: SystemTime, cancel: &Cancel) -> Arc<Self> {
        let (is_stirred, notes) = Default::default();
        Arc::new(Self { began, since: file_clock(), is_stirred, notes, cancel: cancel.clone() })
    }

    /// Repeats a survey until no file has escaped it. If the files will not hold still, the folders
    /// that they move in are given as omissions.
    pub fn until_steady<T>(
        cancel: &Cancel,
        mut survey: impl FnMut(Arc<Self>) -> T,
    ) -> (T, Vec<Omission>) {
        let (began, mut attempts) = (SystemTime::now(), 0);
        loop {
            let trail = Self::new(began, cancel);
            let surveyed = survey(trail.clone());
            let is_stirred = trail.is_stirred.load(Relaxed);
            let restless = if is_stirred { trail.notes().restless(&trail) } else { Vec::new() };
            attempts += 1;
            if restless.is_empty() || attempts == ATTEMPTS {
                return (surveyed, restless);
            }
        }
    }

    /// The one that is [shared](CaptureContext::shared) in this capture, or else a new one.
    pub fn of(context: &CaptureContext) -> Arc<Self> {
        let shared = context.shared.clone().downcast();
        shared.unwrap_or_else(|_| Self::new(SystemTime::now(), &context.cancel))
    }

    /// Nothing that holds this may use rayon, whose other jobs may be waiting for it.
    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn stir(&self) {
        self.is_stirred.store(true, Relaxed);
    }

    pub(crate) fn passed(&self, folder: &Stamp) {
        if folder.has_changed_since(self.since) {
            self.stir();
        }
    }

    pub(crate) fn scanned(&self, tree: &Tree<'_>, scan: &Scan, hands_on: bool) {
        self.notes().add_scan(tree, scan, hands_on);
    }

    /// Notes a file that the capture answers for.
    pub fn saw(&self, path: &Path, stamp: &Stamp) {
        self.notes().saw(path, stamp);
    }

    /// Whether it [saw](Self::saw) one at this path.
    pub fn has_seen(&self, path: &Path) -> bool {
        self.notes().seen.contains_key(path.as_os_str())
    }

    /// Says that the capture has the files with these inodes, and need not read them.
    pub fn vouch_for(&self, inodes: impl Iterator<Item = u32>) {
        self.notes().vouched.extend(inodes);
    }

    /// Notes that a file or repository that a scan may have found could not be had.
    pub fn missed(&self, path: &Path) {
        let mut notes = self.notes();
        notes.missed.insert(path.into());
        let folders = path.ancestors().take_while(|it| notes.root_of(it).is_some());
        folders.filter_map(|it| Stamp::of(it).ok()?).for_each(|folder| self.passed(&folder));
    }

    /// The same for a file that a scan found to be as the index has it, with this inode.
    pub(crate) fn missed_clean(&self, inode: u32) {
        self.notes().doubted.push(inode);
        self.stir();
    }

    /// [`Observed::new`] for a file that the capture answers for, wherever it is by now.
    pub fn observe(
        &self,
        path: &Path,
        stamp: Stamp,
        algorithm: Algorithm,
        memory: &Memory,
    ) -> io::Result<Observed> {
        let held = self.notes().saw(path, &stamp);
        self.follow(path, |at| {
            Observed::new(at, held.unwrap_or(stamp), algorithm, memory, &self.cancel)
        })
    }

    /// Calls `read` with the place where the content that was seen at `path` is now. The error is
    /// `NotFound` only if the file was deleted, or has left the capture's sight.
    pub fn follow<T>(
        &self,
        path: &Path,
        mut read: impl FnMut(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let stand_in = self.notes().stand_ins.get(path.as_os_str()).cloned();
        match stand_in {
            None => self.chase(path, read),
            Some(StandIn::Copy(copy, _)) => read(&copy),
            Some(StandIn::Untouched(stamp)) => self.chase(path, |at| {
                let result = read(at)?;
                let now = Stamp::of(at)?.ok_or(io::ErrorKind::NotFound)?;
                now.has_content_of(&stamp).then_some(result).ok_or_else(database::in_use)
            }),
            Some(StandIn::Failed(kind, cause)) => Err(io::Error::new(kind, cause)),
        }
    }

    fn chase<T>(&self, path: &Path, mut read: impl FnMut(&Path) -> io::Result<T>) -> io::Result<T> {
        let mut attempt = |at: &Path| Some(read(at)).filter(|it| !it.as_ref().is_err_and(is_gone));
        if let Some(result) = attempt(path) {
            return result;
        }
        let gone = || io::Error::new(io::ErrorKind::NotFound, "it no longer exists");
        let file = *self.notes().seen.get(path.as_os_str()).ok_or_else(gone)?;
        let is_at = |at: &&Path| matches!(Stamp::of(at), Ok(Some(it)) if it.identity() == file);
        let mut searches = 0;
        for _ in 0..=ATTEMPTS {
            let Some(names) = self.notes().names_of(path, file, &mut searches, self)? else {
                return attempt(path).unwrap_or_else(|| Err(gone()));
            };
            let names = names.iter().map(AsRef::as_ref).chain([path]);
            let places = std::iter::repeat_n(names, GRABS).flatten().filter(is_at);
            if let Some(result) = places.into_iter().find_map(&mut attempt) {
                return result;
            }
        }
        Err(io::Error::other("it kept moving while it was read"))
    }
}
