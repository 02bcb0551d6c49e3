//! One watched tree.

use std::collections::{HashMap, HashSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::in_use::files_in_use;
use crate::under;

/// How long a full scan vouches for what no watcher can hear.
pub(super) const TRUSTED_FOR: Duration = Duration::from_secs(300);
/// With more suspects than this, a full scan is as quick.
const MOST_SUSPECTS: usize = 50_000;
/// More open files than this mean that their closing went unheard.
const MOST_INHERITED: usize = 5000;
/// A snapshot and each open run may scan against another index.
const MOST_BASELINES: usize = 8;

/// File systems on which every write goes through this kernel: ext4, XFS, Btrfs, tmpfs, overlayfs,
/// F2FS, ZFS and bcachefs.
const LOCAL: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0x794c_7630,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
];

const EVENTS: WatchFlags = WatchFlags::MODIFY
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::OPEN)
    .union(WatchFlags::CLOSE)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::DONT_FOLLOW);

pub(super) struct Root {
    pub(super) id: (u64, u64),
    inotify: OwnedFd,
    by_watch: HashMap<i32, Vec<u8>>,
    /// Every folder that was asked for, with a watch or not.
    wanted: HashSet<Vec<u8>>,
    /// One of them has come, gone or changed, or events were lost, so the watches no longer serve
    /// a new scan.
    pub(super) is_outdated: bool,
    /// How many times each file is open. A write through a mapping makes no event until it is closed.
    /// The kernel may merge two opens in a row, so this can be too low.
    open: HashMap<Vec<u8>, usize>,
    /// Oldest first.
    scans: Vec<Scan>,
}

struct Scan {
    number: u64,
    baseline: [u8; 16],
    began: Instant,
    has_ended: bool,
    suspects: HashSet<Vec<u8>>,
}

impl Root {
    /// The files that an `outdated` one knew to be open may still be, in a process that `/proc` hides.
    pub(super) fn new(id: (u64, u64), outdated: Option<Self>) -> io::Result<Self> {
        let open = outdated.map(|root| root.open).filter(|open| open.len() <= MOST_INHERITED);
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self {
            id,
            inotify,
            by_watch: HashMap::new(),
            wanted: HashSet::new(),
            is_outdated: false,
            open: open.unwrap_or_default(),
            scans: Vec::new(),
        })
    }

    pub(super) fn events(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }

    /// Fails on a network mount, or when the system has no more watches to give.
    pub(super) fn begin<'a>(
        &mut self,
        path: &Path,
        number: u64,
        baseline: [u8; 16],
        folders: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        let known = self.wanted.len();
        for folder in folders {
            if !self.wanted.insert(folder.to_vec()) {
                continue;
            }
            let absolute = under(path, folder);
            match inotify::add_watch(&self.inotify, &absolute, EVENTS) {
                // The scan will find it so, and its parent's watch hears when that ends.
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::LOOP)
                    if !folder.is_empty() => {}
                watch => {
                    // One folder at two paths, through a link or a bind mount, would be heard at only one.
                    let is_distinct = self.by_watch.insert(watch?, folder.to_vec()).is_none();
                    if !is_distinct
                        || !LOCAL.contains(&(rustix::fs::statfs(&absolute)?.f_type as u32))
                    {
                        return Err(io::ErrorKind::Unsupported.into());
                    }
                }
            }
        }
        if self.wanted.len() > known {
            files_in_use(path)
                .into_iter()
                .for_each(|file| *self.open.entry(file).or_default() += 1);
        }

        self.scans.drain(..self.scans.len().saturating_sub(MOST_BASELINES - 1));
        self.scans.push(Scan {
            number,
            baseline,
            began: Instant::now(),
            has_ended: false,
            suspects: HashSet::new(),
        });
        Ok(())
    }

    /// Until now, earlier scans have gone on answering. Those that stay may have missed a finding.
    pub(super) fn end<'a>(&mut self, number: u64, findings: impl Iterator<Item = &'a [u8]>) {
        if let Some(scan) = self.scans.iter_mut().find(|scan| scan.number == number) {
            scan.has_ended = true;
            let baseline = scan.baseline;
            self.scans.retain(|scan| scan.baseline != baseline || scan.number >= number);
        }
        for path in findings {
            self.scans.iter_mut().for_each(|scan| _ = scan.suspects.insert(path.to_vec()));
        }
    }

    /// Call [`listen`](Self::listen) first.
    pub(super) fn suspects(&self, baseline: [u8; 16]) -> Option<impl Iterator<Item = &[u8]>> {
        let scan = self.scans.iter().find(|scan| {
            scan.baseline == baseline && scan.has_ended && scan.began.elapsed() < TRUSTED_FOR
        })?;
        Some(scan.suspects.iter().chain(self.open.keys()).map(Vec::as_slice))
    }

    /// Takes in all queued events. The kernel queues one before the write that caused it returns.
    pub(super) fn listen(&mut self) {
        let mut buffer = [MaybeUninit::uninit(); 1 << 16];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        // A writer that never pauses must not keep a question waiting. The queue holds far fewer.
        for _ in 0..1_000_000 {
            let event = match events.next() {
                Ok(event)
                    if !event
                        .events()
                        .intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) =>
                {
                    event
                }
                Err(Errno::AGAIN) => {
                    return self.scans.retain(|scan| scan.suspects.len() <= MOST_SUSPECTS);
                }
                _ => break,
            };
            let (Some(folder), Some(name)) = (self.by_watch.get(&event.wd()), event.file_name())
            else {
                self.is_outdated |= event.events().contains(ReadFlags::IGNORED);
                continue;
            };
            let is = |kinds| event.events().intersects(kinds);
            let only_reads = is(ReadFlags::OPEN | ReadFlags::CLOSE_NOWRITE);
            if only_reads && is(ReadFlags::ISDIR) {
                continue;
            }
            let path =
                [&folder[..], if folder.is_empty() { b"" } else { b"/" }, name.to_bytes()].concat();
            if is(ReadFlags::OPEN) {
                *self.open.entry(path).or_default() += 1;
                continue;
            } else if is(ReadFlags::CLOSE_WRITE | ReadFlags::CLOSE_NOWRITE) {
                match self.open.get_mut(&path) {
                    Some(count @ 2..) => *count -= 1,
                    _ => _ = self.open.remove(&path),
                }
            }
            if only_reads {
                continue;
            }
            self.is_outdated |= self.wanted.contains(&path);
            for scan in self.scans.iter_mut().filter(|scan| !scan.suspects.contains(&path)) {
                scan.suspects.insert(path.clone());
            }
        }
        self.is_outdated = true;
        self.scans.clear();
    }
}
