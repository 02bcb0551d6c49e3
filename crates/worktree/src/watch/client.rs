//! The scanner's side.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::{BString, ByteSlice};
use leftoff_core::Hash;
use leftoff_git::Index;

use super::baseline::{Baseline, differences};
use super::{Answer, Question, Request, id_of, joined, socket_in, split};
use crate::Memory;
use crate::stamp::is_settled;

/// A watcher that is stopped must cost little. Setting up watches takes longer than answering.
const PATIENCE: Duration = Duration::from_millis(200);
const PATIENCE_TO_BEGIN: Duration = Duration::from_secs(3);

pub(crate) struct Client<'a> {
    cache: File,
    root: PathBuf,
    index: &'a Index,
    /// The paths that scans pass over.
    excluded: Vec<Vec<u8>>,
    baseline: Baseline,
}

pub(crate) enum Advice {
    Only(Suspects),
    /// Scan all, and then report under this number.
    ScanAndReport(u64),
    Scan,
}

/// Sorted. All that is under a suspect is one too.
pub(crate) struct Suspects(Vec<BString>);

impl Suspects {
    pub(crate) fn include(&self, path: &[u8]) -> bool {
        self.0.binary_search_by(|suspect| suspect.as_bytes().cmp(path)).is_ok()
    }

    /// The names in a folder that are suspects, or have one under them. `prefix` ends with a `/`
    /// unless it is empty.
    pub(crate) fn names_in(&self, prefix: &[u8]) -> BTreeSet<&[u8]> {
        let from = &self.0[self.0.partition_point(|suspect| suspect.as_bytes() < prefix)..];
        let under = from.iter().map_while(|suspect| suspect.strip_prefix(prefix));
        under.map(|rest| rest.split_once_str("/").map_or(rest, |(name, _)| name)).collect()
    }
}

impl<'a> Client<'a> {
    pub(crate) fn new(
        cache: &Path,
        root: &Path,
        index: &'a Index,
        excluded: Vec<Vec<u8>>,
    ) -> Option<Self> {
        let baseline = Baseline::new(cache, root);
        Some(Self {
            cache: File::open(cache).ok()?,
            root: root.to_owned(),
            index,
            excluded,
            baseline,
        })
    }

    pub(crate) fn advice(&self) -> Advice {
        let only = |paths: &[u8], mut suspects: Vec<BString>| {
            suspects.extend(split(paths).map(BString::from));
            // An untracked folder that has nothing else is among no findings, and has no watch.
            suspects.extend(self.excluded.iter().cloned().map(BString::from));
            suspects.sort_unstable();
            Advice::Only(Suspects(suspects))
        };
        match self.ask(self.index, Request::Suspects, PATIENCE) {
            Some(Answer::Suspects(paths)) if self.is_settled() => return only(&paths, Vec::new()),
            Some(Answer::Suspects(_) | Answer::Unknown) => {}
            _ => return Advice::Scan,
        }
        let old = self.baseline.read(self.index.kind());
        match old.as_ref().and_then(|old| Some((self.ask(old, Request::Suspects, PATIENCE)?, old)))
        {
            Some((Answer::Suspects(paths), old)) => only(&paths, differences(old, self.index)),
            _ => self.begin(),
        }
    }

    /// Git replaces the index with each change, so its time names it, once that tick has passed.
    fn is_settled(&self) -> bool {
        is_settled(self.index.written_at(), SystemTime::now())
    }

    /// For a scan that is to be a full one anyway. It is not worth setting up any watches.
    pub(crate) fn renew(&self) -> Advice {
        match self.ask(self.index, Request::IsWatched, PATIENCE) {
            Some(Answer::Suspects(_)) => self.begin(),
            _ => Advice::Scan,
        }
    }

    /// Has the watcher start over, from the full scan that follows.
    pub(crate) fn begin(&self) -> Advice {
        let begin = || Request::Begin { folders: joined(tracked_folders(self.index).into_iter()) };
        match self
            .is_settled()
            .then(begin)
            .and_then(|it| self.ask(self.index, it, PATIENCE_TO_BEGIN))
        {
            Some(Answer::Begun(scan)) => Advice::ScanAndReport(scan),
            _ => Advice::Scan,
        }
    }

    pub(crate) fn report<'b>(&self, scan: u64, findings: impl Iterator<Item = &'b [u8]>) {
        self.ask(self.index, Request::Found { scan, paths: joined(findings) }, PATIENCE);
        self.baseline.keep(self.index);
    }

    fn ask(&self, index: &Index, request: Request, patience: Duration) -> Option<Answer> {
        let mut stream = UnixStream::connect(socket_in(&self.cache)).ok()?;
        stream
            .set_read_timeout(Some(patience))
            .and(stream.set_write_timeout(Some(patience)))
            .ok()?;
        let question = Question {
            root: self.root.clone(),
            baseline: Memory::key(&[&Hash::of_json(&(
                index.written_at(),
                index.len(),
                Hash::of_json(&self.excluded),
            ))
            .0]),
            root_id: id_of(&self.root).ok()?,
            request,
        };
        stream
            .write_all(&postcard::to_stdvec(&question).ok()?)
            .and_then(|()| stream.shutdown(Shutdown::Write))
            .ok()?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).ok()?;
        postcard::from_bytes(&answer).ok()
    }
}

/// The root and every folder with a tracked path under it, each after its parent. Untracked folders
/// need no watch, as every scan walks them.
fn tracked_folders(index: &Index) -> Vec<&[u8]> {
    let (mut folders, mut previous) = (vec![&b""[..]], &b""[..]);
    for path in (0..index.len()).map(|at| index.path(at).as_bytes()) {
        let shared = path.iter().zip(previous).take_while(|(a, b)| a == b).count();
        folders.extend(
            memchr::memchr_iter(b'/', &path[shared..]).map(|slash| &path[..shared + slash]),
        );
        previous = path;
    }
    folders
}
