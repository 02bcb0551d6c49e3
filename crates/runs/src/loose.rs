//! Pins of git's loose objects, in a folder that is laid out as git's is and serves all runs and
//! repositories. If there are many, they stay from one run to the next.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use leftoff_core::{Cancel, create_private_folder};
use leftoff_git::{Id, Index};
use rayon::prelude::*;

use crate::files::{names_in, optional};
use crate::lock::Lock;
use crate::pin::{link, may_be_sparse};
use crate::{RunId, Runs};

/// The folder as a run's pins of one repository reach it.
pub(crate) const FROM_PINS: &str = "../../../loose";

/// Fewer pins than this take about a millisecond to make again.
const WORTH_KEEPING: usize = 100;

/// The pins, held open: none is removed while this exists.
pub(crate) struct Loose<'a> {
    folder: PathBuf,
    /// Each one's name and inode.
    pinned: HashMap<String, u64>,
    used: Mutex<HashSet<String>>,
    cancel: &'a Cancel,
    lock: Lock,
}

/// The files in an objects folder's two-letter folders, with their inodes.
fn objects_in(folder: &Path) -> io::Result<HashMap<String, u64>> {
    let starts = names_in(folder)?.into_par_iter().filter(|name| name.len() == 2);
    let lists = starts.map(|start| {
        let entries = optional(fs::read_dir(folder.join(&start)))?.into_iter().flatten();
        let named = |entry: fs::DirEntry| {
            (format!("{start}/{}", entry.file_name().to_string_lossy()), entry.ino())
        };
        entries.map(|entry| entry.map(named)).collect()
    });
    Ok(lists.collect::<io::Result<Vec<Vec<_>>>>()?.into_iter().flatten().collect())
}

impl<'a> Loose<'a> {
    pub(crate) fn open(runs: &Runs, cancel: &'a Cancel) -> io::Result<Self> {
        let folder = runs.folder.join("loose");
        let lock = Lock::shared(&folder, cancel)?;
        Ok(Self { pinned: objects_in(&folder)?, folder, used: Mutex::default(), cancel, lock })
    }

    /// Pins those in `objects` that `index` needs, and says whether there are any.
    pub(crate) fn pin(&self, objects: &Path, index: &Index) -> io::Result<bool> {
        let mut needed = Vec::from_iter(objects_in(objects)?);
        if !needed.is_empty() && !may_be_sparse(index) {
            let id = |name: &str| Id::from_hex(name.replace('/', "").as_bytes());
            let mut by_id: HashMap<_, _> =
                needed.drain(..).filter_map(|object| Some((id(&object.0)?, object))).collect();
            needed.extend(index.entries().filter_map(|indexed| by_id.remove(&indexed.entry.id)));
        }
        // Sorted, so that threads work in different folders.
        needed.sort_unstable();
        let new = needed.par_iter().filter(|(name, inode)| self.pinned.get(name) != Some(inode));
        new.try_for_each(|(name, _)| {
            self.cancel.check()?;
            optional(self.add(&objects.join(name), &self.folder.join(name))).map(drop)
        })?;
        let is_any = !needed.is_empty();
        let mut used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        used.extend(needed.into_iter().map(|(name, _)| name));
        Ok(is_any)
    }

    fn add(&self, object: &Path, pin: &Path) -> io::Result<()> {
        let folder = pin.parent().unwrap_or(pin);
        let size = |path: &Path| path.metadata().map(|file| file.len());
        if link(object, pin).is_ok()
            || create_private_folder(folder).and_then(|()| link(object, pin)).is_ok()
            // A power cut leaves a file short, be it git's or a copy.
            || size(pin).ok() == Some(size(object)?)
        {
            return Ok(());
        }
        let mut copy = tempfile::NamedTempFile::new_in(folder)?;
        io::copy(&mut File::open(object)?, copy.as_file_mut())?;
        copy.persist(pin)?;
        Ok(())
    }

    /// Removes the pins that were not used, unless an open run other than `user` may need them.
    pub(crate) fn remove_unused(self, runs: &Runs, user: Option<&RunId>) {
        let (_no_pinning, unused) = self.unused(runs, user);
        unused.into_par_iter().for_each(|(path, _)| _ = fs::remove_file(path));
    }

    /// Removes them all, if they are few and no run is open.
    pub(crate) fn release_if_few(self, runs: &Runs) {
        if self.pinned.len() < WORTH_KEEPING {
            self.remove_unused(runs, None);
        }
    }

    /// The pins that were not used, with their sizes, unless an open run other than `user` may
    /// need them. They can be removed while the lock is held.
    pub(crate) fn unused(
        self,
        runs: &Runs,
        user: Option<&RunId>,
    ) -> (Option<Lock>, Vec<(PathBuf, u64)>) {
        drop(self.lock);
        let is_alone = || runs.open_ids().is_ok_and(|ids| ids.iter().all(|id| Some(id) == user));
        let lock = Lock::if_free(&self.folder).filter(|_| is_alone());
        let used = self.used.into_inner().unwrap_or_else(PoisonError::into_inner);
        let unused = self.pinned.into_keys().filter(|name| lock.is_some() && !used.contains(name));
        let sized = unused.map(|name| self.folder.join(name)).filter_map(|path| {
            let size = path.metadata().ok()?.len();
            Some((path, size))
        });
        let sized = sized.collect();
        (lock, sized)
    }
}
