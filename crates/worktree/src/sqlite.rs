//! Knowing a SQLite database and the files beside it, by their names and first bytes.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use leftoff_core::open_regular;

/// The write-ahead log holds committed rows that the database lacks.
pub(crate) const WAL: &str = "-wal";
/// The rollback journal holds the pages that a transaction has overwritten.
pub(crate) const JOURNAL: &str = "-journal";
/// The log's index, which SQLite makes anew.
pub(crate) const SHM: &str = "-shm";

/// The start of a file. A log's holds random numbers, which change whenever it is begun again.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Header(pub(crate) Vec<u8>);

impl Header {
    pub(crate) const LENGTH: usize = 32;

    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let mut start = Vec::with_capacity(Self::LENGTH);
        open_regular(path)?.take(Self::LENGTH as u64).read_to_end(&mut start)?;
        Ok(Self(start))
    }

    /// It is empty if there is no such file.
    pub(crate) fn of(path: &Path) -> Self {
        Self::read(path).unwrap_or_default()
    }

    pub(crate) fn is_database(&self) -> bool {
        self.0.starts_with(b"SQLite format 3\0")
    }

    /// Whether SQLite would apply this log or journal to whichever database is beside it.
    pub(crate) fn is_live_log(&self) -> bool {
        matches!(self.0[..], [0x37, 0x7f, 0x06, 0x82 | 0x83, ..])
            || self.0.starts_with(&[0xd9, 0xd5, 0x05, 0xf9, 0x20, 0xa1, 0x63, 0xd7])
    }
}

pub(crate) fn beside(database: &Path, suffix: &str) -> PathBuf {
    OsStr::from_bytes(&[database.as_os_str().as_bytes(), suffix.as_bytes()].concat()).into()
}

/// The database that a path would be the log or journal of.
pub fn database_of(path: &[u8]) -> Option<&[u8]> {
    let stem = [WAL, JOURNAL].iter().find_map(|suffix| path.strip_suffix(suffix.as_bytes()));
    stem.filter(|stem| !matches!(stem, [] | [.., b'/']))
}

/// A database is whole pages. That spares nearly all other files from being opened.
pub fn has_size_of_database(size: u64) -> bool {
    size > 0 && size.is_multiple_of(512)
}
