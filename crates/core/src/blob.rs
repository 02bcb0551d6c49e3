use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes};
use rustix::fs::{Mode, OFlags};

use crate::scratch::Spooled;
use crate::{BlobInfo, Hash, Manifest, Scratch};

/// Content of a known length and hash that can be opened any number of times, so that an upload
/// can be signed and retried. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Blob {
    info: BlobInfo,
    backing: Backing,
}

#[derive(Clone, Debug)]
enum Backing {
    Memory(Bytes),
    File(PathBuf),
    Spooled(Arc<Spooled>),
    Deferred(Arc<Deferred>),
}

type Reader = Box<dyn Read + Send + Sync>;

struct Deferred {
    open: Box<dyn Fn() -> Reader + Send + Sync>,
    kept: OnceLock<Blob>,
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kept.fmt(f)
    }
}

/// A blob as it appears in a snapshot.
#[derive(Clone, Debug)]
pub struct NamedBlob {
    /// Unique in the snapshot; see [`BlobNames`](crate::BlobNames).
    pub name: String,
    /// The content's MIME type.
    pub mime_type: String,
    /// The content.
    pub blob: Blob,
}

/// A file no longer holds the bytes that were hashed.
#[derive(Debug, thiserror::Error)]
#[error("the content does not match its hash")]
pub struct ChangedWhileRead;

fn changed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, ChangedWhileRead)
}

impl Blob {
    /// A blob held in memory.
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let info = BlobInfo { size: bytes.len() as u64, hash: Hash::of(&bytes) };
        Self::in_memory(bytes, info)
    }

    /// A blob that is the first `info.size` bytes of a file. Every read checks the hash, so a file
    /// that grows is harmless, and one that is rewritten fails with [`ChangedWhileRead`].
    pub fn in_file(path: PathBuf, info: BlobInfo) -> Self {
        Self { info, backing: Backing::File(path) }
    }

    /// A blob that stays in its store until it is read, which must be off the runtime. Every read
    /// checks the hash.
    pub fn deferred<R: Read + Send + Sync + 'static>(
        info: BlobInfo,
        open: impl Fn() -> R + Send + Sync + 'static,
    ) -> Self {
        let deferred = Deferred { open: Box::new(move || Box::new(open())), kept: OnceLock::new() };
        Self { info, backing: Backing::Deferred(Arc::new(deferred)) }
    }

    /// Hashes a file as it is now; see [`Blob::in_file`].
    pub fn from_file(path: PathBuf) -> io::Result<Self> {
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(open_regular(&path)?)?;
        let info = BlobInfo { size: hasher.count(), hash: hasher.finalize().into() };
        Ok(Self::in_file(path, info))
    }

    pub(crate) fn in_memory(bytes: Bytes, info: BlobInfo) -> Self {
        Self { info, backing: Backing::Memory(bytes) }
    }

    pub(crate) fn spooled(file: Spooled, info: BlobInfo) -> Self {
        Self { info, backing: Backing::Spooled(Arc::new(file)) }
    }

    /// The length and hash.
    pub fn info(&self) -> BlobInfo {
        self.info
    }

    /// The length in bytes.
    pub fn size(&self) -> u64 {
        self.info.size
    }

    /// The content, if it is in memory, for readers that can spare a copy.
    pub fn as_bytes(&self) -> Option<&Bytes> {
        match &self.backing {
            Backing::Memory(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The file behind this blob, if someone else may be writing to it.
    pub fn live_path(&self) -> Option<&Path> {
        match &self.backing {
            Backing::File(path) => Some(path),
            _ => None,
        }
    }

    /// Whether it is [`deferred`](Self::deferred).
    pub fn is_deferred(&self) -> bool {
        matches!(self.backing, Backing::Deferred(_))
    }

    /// Reads a deferred blob into `scratch`, so that parts of it and of its clones can be read.
    /// This blocks.
    pub fn keep_in(&self, scratch: &Scratch) -> io::Result<()> {
        if let Backing::Deferred(deferred) = &self.backing
            && deferred.kept.get().is_none()
        {
            // The spool hashes it.
            let mut spool = scratch.spool_for(self.size());
            io::copy(
                &mut io::BufReader::with_capacity(1 << 18, (deferred.open)().take(self.size())),
                &mut spool,
            )?;
            let kept = Some(spool.finish()?).filter(|kept| kept.info == self.info);
            let _ = deferred.kept.set(kept.ok_or_else(changed)?);
        }
        Ok(())
    }

    /// Reads from the start. This blocks. If the content is not what was hashed, the read that
    /// would deliver the last byte fails, so a wrong blob is never read to its end.
    pub fn open(&self) -> io::Result<BlobReader> {
        let checked = |content| {
            Box::new(Checked { content, hasher: blake3::Hasher::new(), expected: self.info })
        };
        Ok(BlobReader(match &self.backing {
            Backing::Memory(bytes) => Box::new(bytes.clone().reader()),
            Backing::Spooled(spooled) => Box::new(File::open(spooled.path())?),
            Backing::File(path) => checked(Box::new(open_regular(path)?)),
            Backing::Deferred(deferred) => checked((deferred.open)()),
        }))
    }

    /// A part of the content, for a caller that checks it by other means. This blocks.
    pub fn read_part(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        if offset.checked_add(length as u64).is_none_or(|end| end > self.size()) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let read = |file: &File| {
            let mut part = vec![0; length];
            file.read_exact_at(&mut part, offset).map(|()| part.into())
        };
        match &self.backing {
            Backing::Memory(bytes) => Ok(bytes.slice(offset as usize..offset as usize + length)),
            Backing::File(path) => read(&File::open(path)?),
            Backing::Spooled(spooled) => match spooled.kept_open() {
                Some(file) => read(file),
                None => read(&File::open(spooled.path())?),
            },
            Backing::Deferred(deferred) => match deferred.kept.get() {
                Some(kept) => kept.read_part(offset, length),
                None => Err(io::Error::other("the blob is still in its store")),
            },
        }
    }

    /// The whole content. This blocks, and refuses a blob that is larger than a manifest may be.
    pub fn read(&self) -> io::Result<Bytes> {
        if self.size() > Manifest::LARGEST as u64 {
            let limit = Manifest::LARGEST >> 20;
            return Err(io::Error::other(format!("a document is over the limit of {limit} MiB")));
        }
        if let Some(bytes) = self.as_bytes() {
            return Ok(bytes.clone());
        }
        let mut bytes = Vec::new();
        self.open()?.read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

/// Opens a file to read, without following a link or waiting on a FIFO that took its place.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

/// One pass over a [`Blob`].
pub struct BlobReader(Reader);

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

struct Checked {
    content: Reader,
    hasher: blake3::Hasher,
    expected: BlobInfo,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.expected.size - self.hasher.count();
        if left == 0 || buffer.is_empty() {
            return Ok(0);
        }
        let count = self.content.by_ref().take(left).read(buffer)?;
        self.hasher.update(&buffer[..count]);
        let last = count as u64 == left;
        if count == 0 || (last && Hash::from(self.hasher.finalize()) != self.expected.hash) {
            return Err(changed());
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_may_grow_but_not_change() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        std::fs::write(&path, "one\n").unwrap();
        let blob = Blob::from_file(path.clone()).unwrap();
        std::fs::write(&path, "one\ntwo\n").unwrap();
        assert_eq!(blob.read().unwrap(), "one\n");
        for other in ["One\n", "on"] {
            std::fs::write(&path, other).unwrap();
            assert!(blob.read().unwrap_err().get_ref().unwrap().is::<ChangedWhileRead>());
        }
    }
}
