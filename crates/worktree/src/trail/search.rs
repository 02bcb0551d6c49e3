//! Finding the files that are older than a capture and may have moved during it.
//!
//! One walk finds the folders that have changed. Those are then listed again and again, back to
//! back, so that even a file that never rests is caught in one of them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::iter::repeat_n;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use leftoff_core::FileKind;
use leftoff_git::is_dot_git;
use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::{GRABS, Trail};
use crate::restore::is_staged_name;
use crate::scan::DEEPEST;
use crate::stamp::{Identity, birth_at};
use crate::{Stamp, file_clock};

/// How often all folders are checked for a change, and how many rounds of listings follow each check.
const SWEEPS: usize = 4;
const ROUNDS: usize = 5;
/// A rename waits for a listing, so the two can fall into step. Uneven rounds and pauses break that.
const PAUSE: Duration = Duration::from_micros(100);

#[derive(Default)]
pub(super) struct Found {
    /// Each path at which each such file was sighted.
    pub(super) names: HashMap<Identity, Vec<PathBuf>>,
    /// The folders that have changed during the capture.
    pub(super) stirred: BTreeSet<PathBuf>,
}

struct Search<'a> {
    trail: &'a Trail,
    passed_over: &'a HashSet<OsString>,
    /// When each was last listed, and how it was reached.
    folders: HashMap<OsString, (SystemTime, Way)>,
    /// With the inode that the listing gave.
    examined: HashSet<(OsString, u64)>,
    found: Found,
}

#[derive(Clone, Copy)]
struct Way {
    depth: usize,
    /// It, or a folder above it, may have been renamed, which leaves no mark on what is in it.
    may_have_moved: bool,
}

pub(super) fn search(
    roots: &BTreeSet<&Path>,
    passed_over: &HashSet<OsString>,
    trail: &Trail,
) -> Found {
    let (folders, examined, found) = Default::default();
    let mut search = Search { trail, passed_over, folders, examined, found };
    for root in roots {
        if let Ok(Some(stamp)) = Stamp::of(root)
            && !search.folders.contains_key(root.as_os_str())
        {
            let may_have_moved = stamp.has_changed_since(trail.since) && stamp.may_be_renamed();
            let _ = search.list(CWD, root.as_os_str(), root, Way { depth: 0, may_have_moved });
        }
    }
    for _ in 0..SWEEPS {
        let changed = search.folders.iter().filter(|(path, (listed_at, _))| {
            matches!(Stamp::of(path.as_ref()), Ok(Some(now)) if now.has_changed_since(*listed_at))
        });
        let changed: Vec<_> = changed.map(|(path, (_, way))| (path.clone(), *way)).collect();
        if changed.is_empty() {
            break;
        }
        for times in 1..=ROUNDS {
            for (path, way) in changed.iter().flat_map(|folder| repeat_n(folder, times)) {
                let _ = search.list(CWD, path, path.as_ref(), *way);
            }
            std::thread::sleep(PAUSE);
        }
    }
    search.found
}

impl Search<'_> {
    /// All is looked up from the open folder, which no rename takes away.
    fn list(&mut self, parent: BorrowedFd<'_>, name: &OsStr, path: &Path, way: Way) -> Result<()> {
        if way.depth > DEEPEST || self.trail.cancel.check().is_err() {
            return Ok(());
        }
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let (listed_at, folder) =
            (file_clock(), rustix::fs::openat(parent, name, flags, Mode::empty())?);
        let entries = Dir::read_from(&folder)?.collect::<Result<Vec<_>>>()?;
        let is_stirred =
            Stamp::from(rustix::fs::fstat(&folder)?).has_changed_since(self.trail.since);
        self.folders.insert(path.into(), (listed_at, way));
        self.found.stirred.extend(is_stirred.then(|| path.to_owned()));
        for entry in entries {
            let name = entry.file_name().to_bytes();
            let is_leaf = !matches!(entry.file_type(), FileType::Directory | FileType::Unknown);
            if is_leaf && !is_stirred && !way.may_have_moved
                || matches!(name, b"." | b"..")
                || is_dot_git(name)
                || is_staged_name(name)
            {
                continue;
            }
            let name = OsStr::from_bytes(name);
            let key = (path.join(name).into_os_string(), entry.ino());
            let is_new = !self.examined.contains(&key);
            let examine = |_| self.examine(folder.as_fd(), name, key.0.as_ref(), way, is_stirred);
            // A name that is gone by now may be back in a moment.
            if is_new && (0..GRABS).map(examine).find(|it| *it != Err(Errno::NOENT)) == Some(Ok(()))
            {
                self.examined.insert(key);
            }
        }
        Ok(())
    }

    fn examine(
        &mut self,
        folder: BorrowedFd<'_>,
        name: &OsStr,
        path: &Path,
        way: Way,
        is_stirred: bool,
    ) -> Result<()> {
        let stamp = Stamp::from(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?);
        match stamp.kind() {
            Some(FileKind::Folder) if !self.passed_over.contains(path.as_os_str()) => {
                let may_have_moved =
                    way.may_have_moved || is_stirred && stamp.has_changed_since(self.trail.since);
                self.list(folder, name, path, Way { depth: way.depth + 1, may_have_moved })?;
            }
            // An inode's number is used again at once, so it takes the age to know a file.
            Some(FileKind::File | FileKind::Link)
                if birth_at(folder, name)?.unwrap_or(stamp.modified_at()) < self.trail.began =>
            {
                self.found.names.entry(stamp.identity()).or_default().push(path.into());
            }
            _ => {}
        }
        Ok(())
    }
}
