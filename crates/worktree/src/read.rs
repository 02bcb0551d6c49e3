//! Reading files that someone may be writing.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::time::SystemTime;

use leftoff_core::{Cancel, Digest, FileKind, Hash, Version, open_regular};
use leftoff_git::HashKind;

use crate::{Memory, Stamp};

/// A file over this many bytes is never held in memory or put in a patch.
pub const LARGE: u64 = 1 << 20;

const ATTEMPTS: usize = 4;

/// Which kind of [`Digest`] to compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    /// The hash of the bytes.
    Blake3,
    /// Their id as a blob.
    Git(HashKind),
}

impl Algorithm {
    /// The one that made `digest`.
    pub fn of(digest: Digest) -> Self {
        match digest {
            Digest::Blake3(_) => Self::Blake3,
            Digest::GitSha1(_) => Self::Git(HashKind::Sha1),
            Digest::GitSha256(_) => Self::Git(HashKind::Sha256),
        }
    }

    /// The digest of bytes in memory.
    pub fn digest(self, bytes: &[u8]) -> io::Result<Digest> {
        match self {
            Self::Blake3 => Ok(Digest::Blake3(Hash::of(bytes))),
            Self::Git(kind) => Ok(kind.blob_id(bytes)?.digest()),
        }
    }

    /// The digest of a stream of `size` bytes.
    pub fn digest_stream(self, size: u64, content: &mut dyn Read) -> io::Result<Digest> {
        match self {
            _ if size <= LARGE => self.digest(&read_all(size, content)?),
            Self::Blake3 => blake3_of(content).map(Digest::Blake3),
            Self::Git(kind) => Ok(kind.stream_blob_id(size, content)?.digest()),
        }
    }
}

/// Other threads hash each block while this one reads the next.
fn blake3_of(content: &mut dyn Read) -> io::Result<Hash> {
    let mut hasher = blake3::Hasher::new();
    let [mut block, mut next] = [(); 2].map(|()| Vec::with_capacity(LARGE as usize));
    loop {
        let count = rayon::in_place_scope(|scope| {
            scope.spawn(|_| _ = hasher.update_rayon(&block));
            next.clear();
            content.take(LARGE).read_to_end(&mut next)
        })?;
        if count == 0 {
            return Ok(hasher.finalize().into());
        }
        std::mem::swap(&mut block, &mut next);
    }
}

fn read_all(size: u64, content: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; size as usize];
    content.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// A file or link as it was at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Observed {
    /// Its size and times.
    pub stamp: Stamp,
    /// Its kind, exact mode and content.
    pub version: Version,
    /// An unchanged stamp proves unchanged content.
    pub is_settled: bool,
}

impl Observed {
    /// Hashes what `lstat` gave `stamp` for, unless `memory` knows the answer.
    pub fn new(
        path: &Path,
        stamp: Stamp,
        algorithm: Algorithm,
        memory: &Memory,
        cancel: &Cancel,
    ) -> io::Result<Self> {
        let tag = match algorithm {
            Algorithm::Blake3 => "blake3",
            Algorithm::Git(kind) => kind.name(),
        };
        let key = |stamp: Stamp| {
            Memory::key(&[tag.as_bytes(), &stamp.to_bytes(), path.as_os_str().as_bytes()])
        };
        let kind = stamp.kind().ok_or_else(|| io::Error::other("not a regular file"))?;
        let observed = |stamp: Stamp, digest, is_settled| Self {
            stamp,
            version: Version::new(kind, stamp.permissions(), digest),
            is_settled,
        };
        if kind == FileKind::Folder {
            return Err(io::ErrorKind::IsADirectory.into());
        } else if let Some(digest) = memory.recall(&key(stamp)) {
            return Ok(observed(stamp, digest, true));
        }
        let began = SystemTime::now();
        let (stamp, digest) = read_steadily(path, kind, cancel, |size, content| {
            algorithm.digest_stream(size, content)
        })?;
        if stamp.is_settled_at(began) {
            memory.learn(key(stamp), &digest);
        }
        Ok(observed(stamp, digest, stamp.is_settled_at(began)))
    }
}

/// The bytes of a file or link, or `None` if it is [`LARGE`].
pub fn read_small(
    path: &Path,
    kind: FileKind,
    cancel: &Cancel,
) -> io::Result<(Stamp, Option<Vec<u8>>)> {
    read_steadily(path, kind, cancel, |size, content| {
        (size <= LARGE).then(|| read_all(size, content)).transpose()
    })
}

/// Gives `read` the size and content of a file or link, again and again until the result is one of
/// a state that the file really had. A file that only grows is taken at its earlier length.
pub fn read_steadily<T: PartialEq>(
    path: &Path,
    kind: FileKind,
    cancel: &Cancel,
    mut read: impl FnMut(u64, &mut dyn Read) -> io::Result<T>,
) -> io::Result<(Stamp, T)> {
    cancel.check()?;
    if kind == FileKind::Link {
        let stamp = Stamp::of(path)?.ok_or(io::ErrorKind::NotFound)?;
        let target = fs::read_link(path)?.into_os_string().into_vec();
        return Ok((stamp, read(target.len() as u64, &mut &target[..])?));
    }
    let file = open_regular(path)?;
    let stamp_now = || io::Result::Ok(Stamp::from(rustix::fs::fstat(&file)?));
    let mut pass = |size| match read(size, &mut Exactly { file: &file, left: size, cancel }) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        result => result.map(Some),
    };
    for _ in 0..ATTEMPTS {
        let stamp = stamp_now()?;
        let first = pass(stamp.size)?;
        let is_steady =
            stamp_now()? == stamp || ((&file).rewind().is_ok() && pass(stamp.size)? == first);
        match first {
            Some(result) if is_steady => return Ok((stamp, result)),
            _ => (&file).rewind()?,
        }
    }
    Err(io::Error::other("it kept changing while it was read"))
}

/// A file's first bytes. It fails if there are fewer, or if the work is cancelled.
struct Exactly<'a> {
    file: &'a File,
    left: u64,
    cancel: &'a Cancel,
}

impl Read for Exactly<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cancel.check()?;
        let count = self.file.take(self.left).read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.left -= count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads a file while `write` gives its content for each pass.
    fn read_during(write: impl Fn(usize) -> String) -> io::Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, "first")?;
        let mut passes = 0;
        let read =
            read_steadily(file.path(), FileKind::File, &Cancel::default(), |size, content| {
                let bytes = read_all(size, content);
                passes += 1;
                fs::write(&file, write(passes))?;
                bytes
            });
        Ok(read?.1)
    }

    #[test]
    fn a_stream_has_the_digest_of_its_bytes() {
        let bytes: Vec<_> = (0..3 * LARGE + 1).map(|at| (at % 251) as u8).collect();
        for size in [LARGE, LARGE + 1, 2 * LARGE, 3 * LARGE + 1] {
            let bytes = &bytes[..size as usize];
            let streamed = Algorithm::Blake3.digest_stream(size, &mut { bytes }).unwrap();
            assert_eq!(streamed, Digest::Blake3(Hash::of(bytes)));
        }
    }

    #[test]
    fn a_file_that_changes_is_read_again_or_reported() {
        assert_eq!(read_during(|pass| format!("first{}", "+".repeat(pass))).unwrap(), b"first");
        assert_eq!(read_during(|_| "second".into()).unwrap(), b"second");
        let error = read_during(|pass| pass.to_string().repeat(5 + pass)).unwrap_err();
        assert_eq!(error.to_string(), "it kept changing while it was read");
    }
}
