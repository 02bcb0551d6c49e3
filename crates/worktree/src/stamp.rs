use std::ffi::OsStr;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bstr::BStr;
use leftoff_core::{FileKind, Version};
use leftoff_git::{Index, IndexEntry, IndexStat, Mode};
use rustix::fs::{AtFlags, CWD, FileType};
use rustix::io::Errno;

/// What `lstat` says of a path. While it stays the same, so does the content, provided that it
/// was older than a clock tick when the content was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// In bytes.
    pub size: u64,
    /// A write through one of its other names may come from anywhere.
    pub(crate) has_other_names: bool,
    mode: u32,
    owner: (u32, u32),
    device: u64,
    inode: u64,
    modified: (i64, u32),
    changed: (i64, u32),
}

/// Tells a file from all others that exist with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    device: u64,
    pub(crate) inode: u64,
}

/// When a path was made, where the file system tells.
pub fn birth(path: &Path) -> Option<SystemTime> {
    birth_at(CWD, path.as_os_str()).ok()?
}

/// With musl, `std` never tells.
#[cfg(target_os = "linux")]
pub(crate) fn birth_at(folder: BorrowedFd<'_>, name: &OsStr) -> Result<Option<SystemTime>, Errno> {
    use rustix::fs::{StatxFlags, statx};
    let found = match statx(folder, name, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::BTIME) {
        Err(Errno::NOSYS) => return Ok(None),
        found => found?,
    };
    let is_told = found.stx_mask & StatxFlags::BTIME.bits() != 0;
    Ok(is_told.then(|| time_of((found.stx_btime.tv_sec, found.stx_btime.tv_nsec))))
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn birth_at(folder: BorrowedFd<'_>, name: &OsStr) -> Result<Option<SystemTime>, Errno> {
    let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(Some(time_of((found.st_birthtime, found.st_birthtime_nsec as u32))))
}

/// Now, by the clock that stamps files. On Linux that lags the system's by up to a tick.
pub fn file_clock() -> SystemTime {
    #[cfg(target_os = "linux")]
    return Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse))
        .map_or_else(|_| SystemTime::now(), |now| UNIX_EPOCH + now);
    #[cfg(not(target_os = "linux"))]
    return SystemTime::now();
}

impl From<rustix::fs::Stat> for Stamp {
    #[inline]
    #[allow(clippy::unnecessary_cast, reason = "the fields' types differ between systems")]
    fn from(stat: rustix::fs::Stat) -> Self {
        Self {
            size: stat.st_size as u64,
            has_other_names: stat.st_nlink > 1,
            mode: stat.st_mode as u32,
            owner: (stat.st_uid, stat.st_gid),
            device: stat.st_dev as u64,
            inode: stat.st_ino as u64,
            modified: (stat.st_mtime as i64, stat.st_mtime_nsec as u32),
            changed: (stat.st_ctime as i64, stat.st_ctime_nsec as u32),
        }
    }
}

/// The umask can only be read by setting it. The strictest value harms nobody meanwhile.
#[allow(clippy::unnecessary_cast, reason = "the type differs between systems")]
static UMASK: LazyLock<u32> = LazyLock::new(|| {
    let umask = rustix::process::umask(rustix::fs::Mode::RWXG | rustix::fs::Mode::RWXO);
    rustix::process::umask(umask);
    umask.bits() as u32
});

/// Whether permissions are what a checkout gives, here or under the common umask.
#[inline]
pub fn is_usual_mode(kind: FileKind, permissions: u32) -> bool {
    let full = if permissions & 0o100 == 0 && kind != FileKind::Folder { 0o666 } else { 0o777 };
    permissions == full & !0o022 || kind == FileKind::Link || permissions == full & !*UMASK
}

impl Stamp {
    /// What is at `path`, if anything. A final link is not followed.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        Self::from_result(rustix::fs::lstat(path))
    }

    /// The same for a name in an open folder, which is quicker.
    #[inline]
    pub fn within(folder: &std::fs::File, name: &[u8]) -> io::Result<Option<Self>> {
        Self::from_result(rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW))
    }

    #[inline]
    pub(crate) fn from_result(
        result: rustix::io::Result<rustix::fs::Stat>,
    ) -> io::Result<Option<Self>> {
        match result {
            Ok(stat) => Ok(Some(stat.into())),
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::ILSEQ) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// `None` for a socket, FIFO or device.
    #[inline]
    pub fn kind(&self) -> Option<FileKind> {
        kind_of(FileType::from_raw_mode(self.mode as _))
    }

    /// The nine permission bits.
    pub fn permissions(&self) -> u32 {
        self.mode & 0o777
    }

    /// Whether the permissions are what a checkout gives, here or under the common umask.
    #[inline]
    pub fn has_usual_mode(&self) -> bool {
        is_usual_mode(self.kind().unwrap_or_default(), self.permissions())
    }

    /// The permissions that a new folder gets here.
    pub(crate) fn new_folder_mode() -> u32 {
        0o777 & !*UMASK
    }

    /// This folder as a version, with an exact mode only if that is unusual.
    pub fn folder_version(&self) -> Version {
        let loose_mode = self.has_usual_mode();
        Version {
            loose_mode,
            ..Version::folder(if loose_mode { 0o755 } else { self.permissions() })
        }
    }

    /// Whether any write after `moment` is sure to change this stamp. File times come from a clock
    /// that ticks, so a write in the same tick as the last one may not.
    pub fn is_settled_at(&self, moment: SystemTime) -> bool {
        is_settled(self.changed, moment)
    }

    /// Whether it may have changed at or after a `moment` by the [`file_clock`].
    pub fn has_changed_since(&self, moment: SystemTime) -> bool {
        match self.changed {
            // The file system keeps no fractions.
            (_, 0) => !self.is_settled_at(moment),
            changed => time_of(changed) >= moment,
        }
    }

    pub(crate) fn identity(&self) -> Identity {
        Identity { device: self.device, inode: self.inode }
    }

    pub(crate) fn modified_at(&self) -> SystemTime {
        time_of(self.modified)
    }

    /// Whether its last change was not to its content.
    pub(crate) fn may_be_renamed(&self) -> bool {
        self.changed != self.modified
    }

    /// Whether it is the same file and was not written to, though it may have been renamed.
    pub(crate) fn has_content_of(&self, earlier: &Self) -> bool {
        Self { changed: earlier.changed, ..*self } == *earlier
    }

    /// Whether git holds this file to be as the index has it at `path`.
    pub fn is_clean_in(&self, index: &Index, path: &BStr) -> bool {
        index.stages(path).any(|indexed| self.is_as_indexed(&indexed, index.written_at()))
    }

    /// Whether git found this very file to match the entry, in an earlier tick than it wrote the index.
    #[inline]
    pub(crate) fn is_as_indexed(
        &self,
        indexed: &IndexEntry<'_>,
        index_written: (i64, u32),
    ) -> bool {
        let (ours, theirs) = (self.index_stat(), &indexed.stat);
        (ours.mtime, ours.ctime, ours.ino, ours.size) == (theirs.mtime, theirs.ctime, theirs.ino, theirs.size)
            && self.changed < index_written
            && indexed.is_staged()
            // Git sets the size to 0 to mark an entry as doubtful.
            && (ours.size != 0 || self.size == 0 && indexed.entry.id.is_empty_blob())
            && self.kind().is_some_and(|kind| kind != FileKind::Folder && Mode::of(kind, self.mode) == indexed.entry.mode)
    }

    /// These figures as an index holds them, cut to 32 bits, without the device, which git ignores.
    #[inline]
    pub fn index_stat(&self) -> IndexStat {
        let mut stat =
            IndexStat { ino: self.inode as u32, size: self.size as u32, ..IndexStat::default() };
        (stat.uid, stat.gid) = self.owner;
        (stat.mtime.secs, stat.mtime.nsecs) = (self.modified.0 as u32, self.modified.1);
        (stat.ctime.secs, stat.ctime.nsecs) = (self.changed.0 as u32, self.changed.1);
        stat
    }

    /// For the key of what depends on a file's content.
    pub fn to_bytes(self) -> [u8; 48] {
        let nanoseconds = u64::from(self.modified.1) << 32 | u64::from(self.changed.1);
        let words = [
            self.size,
            self.mode.into(),
            self.inode,
            self.modified.0.cast_unsigned(),
            self.changed.0.cast_unsigned(),
            nanoseconds,
        ];
        let mut bytes = [0; 48];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }
}

#[inline]
pub(crate) fn kind_of(found: FileType) -> Option<FileKind> {
    match found {
        FileType::RegularFile => Some(FileKind::File),
        FileType::Symlink => Some(FileKind::Link),
        FileType::Directory => Some(FileKind::Folder),
        _ => None,
    }
}

fn time_of((seconds, nanoseconds): (i64, u32)) -> SystemTime {
    let since = Duration::new(seconds.max(0).cast_unsigned(), nanoseconds);
    UNIX_EPOCH.checked_add(since).unwrap_or(UNIX_EPOCH)
}

/// Whether the tick of a file time had passed at `moment`.
pub(crate) fn is_settled((seconds, nanoseconds): (i64, u32), moment: SystemTime) -> bool {
    let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 25 });
    let settles = Duration::new(seconds.max(0).cast_unsigned(), nanoseconds).saturating_add(tick);
    moment.duration_since(UNIX_EPOCH).is_ok_and(|moment| settles < moment)
}
