//! An index in git's usual format, read where it lies. Decoding all of a large one would take most
//! of the time of a scan that a watcher advises, and such a scan looks at few of its entries.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use bstr::{BStr, ByteSlice};
use gix::index::entry::stat::Time;
use gix::index::extension::{Tree, tree};
use memmap2::{Mmap, MmapMut};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Flags, HashKind, Id, IndexEntry, IndexStat, Mode, TreeEntry, is_attributes_file};

const HEADER: usize = 12;
/// Ten numbers come before an entry's id.
const NUMBERS: usize = 40;
/// Threads read so many bytes at a time. Most of that is the cost of fresh memory.
const PIECE: usize = 1 << 20;
/// A copy ends with this.
const COPY_LAYOUT: &[u8] = b"leftoff index copy 1";

const ASSUME_UNCHANGED: u16 = 0x8000;
const EXTENDED: u16 = 0x4000;
/// A path of this length may be longer.
const PATH_LENGTH: u16 = 0x0fff;
const SKIP_WORKTREE: u16 = 0x4000;
const INTENT_TO_ADD: u16 = 0x2000;

pub(crate) struct IndexFile {
    /// The index, and then for each entry where its flags are: after its numbers and id, and before
    /// its path. Git's own file is never mapped, since truncating that would kill the process.
    bytes: Mmap,
    pub(crate) outline: Outline,
    pub(crate) kind: HashKind,
}

/// What one pass over all entries has found.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outline {
    pub(crate) origin: Origin,
    count: usize,
    cached_tree: Range<usize>,
    /// The positions of the `.gitattributes` files.
    pub(crate) attribute_files: Vec<usize>,
    /// Whether any entry is assumed unchanged or has extended flags.
    pub(crate) has_flags: bool,
}

/// Tells one version of git's file from the next.
#[derive(PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    size: usize,
    inode: u64,
    pub(crate) modified: (i64, u32),
    changed: (i64, i64),
}

impl From<&Metadata> for Origin {
    fn from(file: &Metadata) -> Self {
        let (modified, changed) =
            ((file.mtime(), file.mtime_nsec() as u32), (file.ctime(), file.ctime_nsec()));
        Self { size: file.len() as usize, inode: file.ino(), modified, changed }
    }
}

#[inline]
fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

#[inline]
fn flags(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Where the path is of an entry whose `first` flags are at `place`.
#[inline]
fn path_after(place: usize, first: u16) -> Range<usize> {
    let start = place + if first & EXTENDED == 0 { 2 } else { 4 };
    start..start + usize::from(first & PATH_LENGTH)
}

impl IndexFile {
    /// `None` for all that is unusual or wrong: version 4, a split or sparse index, damage.
    pub(crate) fn read(path: &Path, kind: HashKind) -> Option<Self> {
        let mut file = File::open(path).ok()?;
        let (origin, mut header) = (Origin::from(&file.metadata().ok()?), [0; HEADER]);
        file.read_exact(&mut header).ok()?;
        matches!(header.first_chunk()?, b"DIRC\0\0\0\x02" | b"DIRC\0\0\0\x03").then_some(())?;
        let size = u32::try_from(origin.size).ok()? as usize;
        let count = Some(number(&header, 8)? as usize).filter(|&count| count <= size / NUMBERS)?;
        // Not in huge pages, each of which a virtual machine may first have to get from its host.
        let mut copy = MmapMut::map_anon(size + 4 * count).ok()?;
        let pieces = copy[..size].par_chunks_mut(PIECE).enumerate();
        pieces.try_for_each(|(at, piece)| file.read_exact_at(piece, (at * PIECE) as u64)).ok()?;

        let (id_length, (whole, places)) = (kind.to_gix().len_in_bytes(), copy.split_at_mut(size));
        let (bytes, places) = (&whole[..size.checked_sub(id_length)?], places.as_chunks_mut().0);
        let (mut at, mut attribute_files, mut has_flags) = (HEADER, Vec::new(), false);
        for (position, noted) in places[..count].iter_mut().enumerate() {
            let place = at + NUMBERS + id_length;
            let first = flags(bytes, place)?;
            let more = if first & EXTENDED == 0 { 0 } else { flags(bytes, place + 2)? };
            let is_usual =
                matches!(number(bytes, at + 24)?, 0o100644 | 0o100755 | 0o120000 | 0o160000)
                    && more & !(SKIP_WORKTREE | INTENT_TO_ADD) == 0
                    && first & PATH_LENGTH != PATH_LENGTH;
            *noted = is_usual.then_some(place as u32)?.to_be_bytes();
            let path = path_after(place, first);
            if bytes.get(path.end - 1) == Some(&b's')
                && is_attributes_file(bytes[path.clone()].into())
            {
                attribute_files.push(position);
            }
            has_flags |= first & (ASSUME_UNCHANGED | EXTENDED) != 0;
            at += (path.end - at + 1).next_multiple_of(8);
        }
        let mut cached_tree = 0..0;
        while at != bytes.len() {
            let content = at + 8..at + 8 + number(bytes, at + 4)? as usize;
            // Only an extension whose name starts with a capital may be passed over.
            bytes[at].is_ascii_uppercase().then_some(())?;
            if bytes[at..].starts_with(b"TREE") {
                cached_tree = content.clone();
            }
            at = content.end;
        }
        let outline = Outline { origin, count, cached_tree, attribute_files, has_flags };
        Some(Self { bytes: copy.make_read_only().ok()?, outline, kind })
    }

    /// Its bytes, its outline, and the length of that.
    pub(crate) fn write_copy(&self, out: &mut File) -> io::Result<()> {
        let outline = postcard::to_stdvec(&self.outline).map_err(io::Error::other)?;
        out.write_all(&self.bytes[..self.outline.origin.size + 4 * self.len()])?;
        out.write_all(&[&outline, &(outline.len() as u32).to_be_bytes()[..], COPY_LAYOUT].concat())
    }

    pub(crate) fn open_copy(path: &Path, kind: HashKind) -> Option<Self> {
        // SAFETY: the file is leftoff's own, and is only ever replaced whole.
        #[allow(unsafe_code, reason = "reading 8 MB would be half of the time of a checkpoint")]
        let bytes = unsafe { Mmap::map(&File::open(path).ok()?) }.ok()?;
        let (rest, length) = bytes.strip_suffix(COPY_LAYOUT)?.split_last_chunk()?;
        let start = rest.len().checked_sub(u32::from_be_bytes(*length) as usize)?;
        let outline: Outline = postcard::from_bytes(&rest[start..]).ok()?;
        (outline.origin.size + 4 * outline.count == start).then_some(Self { bytes, outline, kind })
    }

    pub(crate) fn checksum(&self) -> Option<Id> {
        let whole = &self.bytes[..self.outline.origin.size];
        let checksum = &whole[whole.len() - self.kind.to_gix().len_in_bytes()..];
        gix::ObjectId::try_from(checksum).ok().filter(|id| !id.is_null()).map(Id)
    }

    pub(crate) fn len(&self) -> usize {
        self.outline.count
    }

    #[inline]
    fn place(&self, at: usize) -> usize {
        number(&self.bytes, self.outline.origin.size + 4 * at).unwrap_or_default() as usize
    }

    #[inline]
    pub(crate) fn path(&self, at: usize) -> &BStr {
        let place = self.place(at);
        self.bytes[path_after(place, flags(&self.bytes, place).unwrap_or_default())].as_bstr()
    }

    /// All that it says of an entry.
    #[inline]
    pub(crate) fn raw(&self, at: usize) -> &[u8] {
        let place = self.place(at);
        let end = path_after(place, flags(&self.bytes, place).unwrap_or_default()).end;
        &self.bytes[place - NUMBERS - self.kind.to_gix().len_in_bytes()..end]
    }

    #[inline]
    pub(crate) fn entry(&self, at: usize) -> IndexEntry<'_> {
        let (numbers, rest) = self.raw(at).split_at(NUMBERS);
        let (id, rest) = rest.split_at(self.kind.to_gix().len_in_bytes());
        let nth = |at: usize| number(numbers, 4 * at).unwrap_or_default();
        let time = |at| Time { secs: nth(at), nsecs: nth(at + 1) };
        let first = flags(rest, 0).unwrap_or_default();
        let more = flags(rest, 2).filter(|_| first & EXTENDED != 0).unwrap_or_default();
        IndexEntry {
            path: rest[path_after(0, first)].as_bstr(),
            entry: TreeEntry {
                mode: Mode::from_bits(nth(6)),
                id: Id(gix::ObjectId::from_bytes_or_panic(id)),
            },
            stage: (first >> 12 & 3) as u8,
            flags: Flags {
                intent_to_add: more & INTENT_TO_ADD != 0,
                skip_worktree: more & SKIP_WORKTREE != 0,
                assume_unchanged: first & ASSUME_UNCHANGED != 0,
            },
            stat: IndexStat {
                ctime: time(0),
                mtime: time(2),
                dev: nth(4),
                ino: nth(5),
                uid: nth(7),
                gid: nth(8),
                size: nth(9),
            },
        }
    }

    /// The id in the first of the cached trees, which is the root's, if that is still valid.
    pub(crate) fn cached_root(&self) -> Option<Id> {
        let (counts, rest) = self.bytes[self.outline.cached_tree.clone()].split_once_str("\n")?;
        let id = rest.get(..self.kind.to_gix().len_in_bytes())?;
        matches!(counts, [0, b'0'..=b'9', ..]).then(|| Id(gix::ObjectId::from_bytes_or_panic(id)))
    }

    pub(crate) fn cached_tree(&self) -> Option<Tree> {
        let content = &self.bytes[self.outline.cached_tree.clone()];
        tree::decode(content, self.kind.to_gix(), Some(self.bytes.len() * size_of::<Tree>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Index, Repo};

    #[test]
    fn it_agrees_with_the_full_decoder_and_leaves_damage_to_that() {
        for format in ["sha1", "sha256"] {
            let folder = tempfile::tempdir().unwrap();
            let script = format!(
                "git init -q --object-format={format}; mkdir d; ln -s a link; touch a b c d/é1234567 later
                chmod +x b; git add a b c d link; git write-tree; git add -N later
                git update-index --skip-worktree a; git update-index --assume-unchanged b
                printf \"100644 $(git rev-parse :a) 2\\tconflict\" | git update-index --index-info"
            );
            let mut shell = std::process::Command::new("sh");
            shell.args(["-ec", &script]).current_dir(&folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
            assert!(shell.output().unwrap().status.success());
            let repo = Repo::open(folder.path(), &Default::default()).unwrap();
            let path = repo.git_dir().join("index");
            let read = || IndexFile::read(&path, repo.hash_kind());
            let (file, decoded) = (read().unwrap(), Index::decode(&path, repo.objects()).unwrap());
            assert_eq!(
                Vec::from_iter((0..7).map(|at| file.entry(at))),
                Vec::from_iter(decoded.entries())
            );
            assert_eq!(
                (file.checksum(), file.outline.origin.modified),
                (decoded.checksum(), decoded.written_at())
            );
            assert_eq!(file.cached_tree().unwrap(), *decoded.cached_tree().unwrap());
            assert_eq!((file.cached_root(), file.outline.has_flags), (None, true));
            let copy = folder.path().join("copy");
            file.write_copy(&mut File::create(&copy).unwrap()).unwrap();
            let copy = Index::open_copy(&copy, repo.hash_kind()).unwrap();
            assert!(copy.is_still(&path) && copy.entries().eq(decoded.entries()));

            let (whole, mut random) = (std::fs::read(&path).unwrap(), fastrand::Rng::with_seed(1));
            for _ in 0..300 {
                let mut bytes = whole
                    [..random.usize(whole.len() / 2..whole.len() * 2).min(whole.len())]
                    .to_vec();
                let at = random.usize(..bytes.len());
                bytes[at] = random.u8(..);
                std::fs::write(&path, bytes).unwrap();
                if let Some((file, decoded)) = read().zip(Index::decode(&path, repo.objects()).ok())
                {
                    assert!((0..file.len()).map(|at| file.entry(at)).eq(decoded.entries()));
                }
            }
        }
    }
}
