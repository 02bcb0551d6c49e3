//! A SQLite database makes sense only with the log or journal that it had at that very moment. So
//! they are copied together, and the rest of the capture reads the copies. No lock is taken, since
//! that could make the program that uses the database fail.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use leftoff_core::{Cancel, Scratch, open_regular};

use super::{Trail, is_gone};
use crate::Stamp;
use crate::sqlite::{Header, JOURNAL, WAL, beside};

/// A database over this size that has been left alone for this long is not copied. If it changes
/// after all before it is stored, it is reported as unreadable.
const COPIED_ANYWAY: u64 = 8 << 20;
const AT_REST_AFTER: Duration = Duration::from_secs(60);
/// A gap between a busy writer's transactions is waited for this long, and at least this often.
const PATIENCE: Duration = Duration::from_secs(3);
const FEWEST_ATTEMPTS: u32 = 4;

/// What is read in place of one of a database's files.
#[derive(Clone)]
pub(super) enum StandIn {
    Copy(PathBuf, Stamp),
    /// The file itself, for as long as it stays like this.
    Untouched(Stamp),
    /// `NotFound` if there was no such file.
    Failed(io::ErrorKind, String),
}

impl StandIn {
    pub(super) fn stamp(&self) -> Option<Stamp> {
        match self {
            Self::Copy(_, stamp) | Self::Untouched(stamp) => Some(*stamp),
            Self::Failed(..) => None,
        }
    }

    fn failed(error: &io::Error) -> Self {
        Self::Failed(error.kind(), error.to_string())
    }
}

pub(super) fn in_use() -> io::Error {
    io::Error::other("the database kept changing while it was read")
}

impl Trail {
    /// If `path` is a database, makes it and its logs read as they were at one moment, and gives
    /// the logs that must travel with it.
    pub fn hold_database(&self, path: &Path, scratch: &Scratch) -> Vec<(PathBuf, Stamp)> {
        let paths = files_of(path);
        let is_database = |at: &Path| {
            let has_log = || files_of(at)[1..].iter().any(|log| Header::of(log).is_live_log());
            Ok(Header::read(at)?.is_database() || has_log())
        };
        if !self.notes().stand_ins.contains_key(path.as_os_str()) {
            let Ok(true) = self.chase(path, is_database) else { return Vec::new() };
            let held = self.chase(path, |at| hold(at, &scratch.folder()?, &self.cancel));
            let held = held.unwrap_or_else(|error| [(); 3].map(|()| StandIn::failed(&error)));
            let stand_ins = &mut self.notes().stand_ins;
            for (path, held) in paths.iter().zip(held) {
                stand_ins.entry(path.into()).or_insert(held);
            }
        }
        let [_, wal, journal] = paths;
        let is_hot = self.follow(&journal, Header::read).is_ok_and(|it| it.is_live_log());
        let logs = [wal].into_iter().chain(is_hot.then_some(journal));
        let stamp = |log: &Path| self.notes().stand_ins.get(log.as_os_str())?.stamp();
        logs.filter_map(|log| stamp(&log).map(|stamp| (log, stamp))).collect()
    }

    /// Whether what is read for `path` is a copy that is this capture's to keep.
    pub(crate) fn is_copied(&self, path: &Path) -> bool {
        matches!(self.notes().stand_ins.get(path.as_os_str()), Some(StandIn::Copy(..)))
    }
}

fn files_of(database: &Path) -> [PathBuf; 3] {
    ["", WAL, JOURNAL].map(|suffix| beside(database, suffix))
}

fn hold(database: &Path, folder: &Path, cancel: &Cancel) -> io::Result<[StandIn; 3]> {
    let (files, copies) = (files_of(database), files_of(&folder.join("database")));
    let (start, mut attempts) = (Instant::now(), 0);
    while attempts < FEWEST_ATTEMPTS || start.elapsed() < PATIENCE {
        cancel.check()?;
        if let Some(held) = try_to_hold(&files, &copies)? {
            return Ok(held);
        }
        attempts += 1;
    }
    Err(in_use())
}

/// The database is copied first. If a log was in use from before that until after its own copy, it
/// has every page that was written meanwhile. Otherwise the database must not have changed.
fn try_to_hold(files: &[PathBuf; 3], copies: &[PathBuf; 3]) -> io::Result<Option<[StandIn; 3]>> {
    let (database, now) = (&files[0], SystemTime::now());
    let headers = |of: &[PathBuf; 3]| [Header::of(&of[1]), Header::of(&of[2])];
    let stamp_now = || Stamp::of(database)?.ok_or(io::Error::from(io::ErrorKind::NotFound));
    let (first, stamp) = (headers(files), stamp_now()?);
    let is_at_rest = stamp.size > COPIED_ANYWAY && !stamp.has_changed_since(now - AT_REST_AFTER);
    let main = if is_at_rest { StandIn::Untouched(stamp) } else { copy(database, &copies[0])? };
    let second = headers(files);
    let [wal, journal] = [1, 2].map(|at| match copy(&files[at], &copies[at]) {
        Err(error) if is_gone(&error) => Ok(StandIn::failed(&error)),
        copied => copied,
    });
    let [wal, journal] = [wal?, journal?];
    if headers(files) != second || headers(copies) != second {
        return Ok(None);
    }
    let is_logged = first == second && first.iter().any(Header::is_live_log) && !is_at_rest;
    let is_steady = is_logged
        || stamp_now()? == stamp && (stamp.is_settled_at(now) || is_same(database, &copies[0])?);
    Ok(is_steady.then_some([main, wal, journal]))
}

fn copy(path: &Path, to: &Path) -> io::Result<StandIn> {
    let _ = fs::remove_file(to);
    let mut file = open_regular(path)?;
    let mut copy = File::create_new(to)?;
    io::copy(&mut file, &mut copy)?;
    copy.set_permissions(file.metadata()?.permissions())?;
    Ok(StandIn::Copy(to.to_owned(), rustix::fs::fstat(&copy)?.into()))
}

fn is_same(path: &Path, copy: &Path) -> io::Result<bool> {
    let mut files = [open_regular(path)?, File::open(copy)?];
    let mut blocks = [(); 2].map(|()| Vec::with_capacity(1 << 16));
    loop {
        for (file, block) in files.iter_mut().zip(&mut blocks) {
            block.clear();
            file.take(1 << 16).read_to_end(block)?;
        }
        if blocks[0] != blocks[1] || blocks[0].is_empty() {
            return Ok(blocks[0] == blocks[1]);
        }
    }
}
