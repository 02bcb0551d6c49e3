//! The scanner's side.

use std::fs::File;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::{BString, ByteSlice};
use leftoff_git::Index;

use super::{Answer, Question, Request, id_of, joined, socket_in, split};

/// A watcher that is stopped must cost little. Setting up watches takes longer than answering.
const PATIENCE: Duration = Duration::from_millis(200);
const PATIENCE_TO_BEGIN: Duration = Duration::from_secs(3);

pub(crate) struct Client {
    cache: File,
    root: PathBuf,
    baseline: [u8; 16],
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

    /// `folder` ends with a `/`.
    pub(crate) fn are_under(&self, folder: &[u8]) -> bool {
        self.0
            .get(self.0.partition_point(|suspect| suspect.as_bytes() < folder))
            .is_some_and(|suspect| suspect.starts_with(folder))
    }
}

impl Client {
    pub(crate) fn new(cache: &Path, root: &Path, baseline: [u8; 16]) -> Option<Self> {
        Some(Self { cache: File::open(cache).ok()?, root: root.to_owned(), baseline })
    }

    pub(crate) fn advice(&self, index: &Index) -> Advice {
        match self.ask(Request::Suspects, PATIENCE) {
            Some(Answer::Suspects(paths)) => {
                let mut suspects: Vec<_> = split(&paths).map(BString::from).collect();
                suspects.sort_unstable();
                Advice::Only(Suspects(suspects))
            }
            Some(Answer::Unknown) => self.begin(index),
            _ => Advice::Scan,
        }
    }

    /// Has the watcher start over, from the full scan that follows.
    pub(crate) fn begin(&self, index: &Index) -> Advice {
        let folders = joined(tracked_folders(index).into_iter());
        match self.ask(Request::Begin { folders }, PATIENCE_TO_BEGIN) {
            Some(Answer::Begun(scan)) => Advice::ScanAndReport(scan),
            _ => Advice::Scan,
        }
    }

    pub(crate) fn report<'a>(&self, scan: u64, findings: impl Iterator<Item = &'a [u8]>) {
        self.ask(Request::Found { scan, paths: joined(findings) }, PATIENCE);
    }

    fn ask(&self, request: Request, patience: Duration) -> Option<Answer> {
        let mut stream = UnixStream::connect(socket_in(&self.cache)).ok()?;
        stream
            .set_read_timeout(Some(patience))
            .and(stream.set_write_timeout(Some(patience)))
            .ok()?;
        let question = Question {
            root: self.root.clone(),
            baseline: self.baseline,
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
