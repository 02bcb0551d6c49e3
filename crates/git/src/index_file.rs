//! An index in git's usual format, read where it lies. Decoding all of a large one would take most
//! of the time of a scan that a watcher advises, and such a scan looks at few of its entries.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::{BStr, ByteSlice};
use gix::index::entry::stat::Time;
use gix::index::extension::{Tree, tree};
use memmap2::MmapMut;

use crate::{Flags, HashKind, Id, IndexEntry, IndexStat, Mode, TreeEntry};

const HEADER: usize = 12;
/// Ten numbers come before an entry's id.
const NUMBERS: usize = 40;
const HUGE_PAGE: usize = 2 << 20;

const ASSUME_UNCHANGED: u16 = 0x8000;
const EXTENDED: u16 = 0x4000;
/// A path of this length may be longer.
const PATH_LENGTH: u16 = 0x0fff;
const SKIP_WORKTREE: u16 = 0x4000;
const INTENT_TO_ADD: u16 = 0x2000;

pub(crate) struct IndexFile {
    /// A copy, since a mapped file that someone truncates would kill the process.
    bytes: MmapMut,
    size: usize,
    places: Vec<Place>,
    cached_tree: Range<usize>,
    pub(crate) kind: HashKind,
    pub(crate) checksum: Option<Id>,
    pub(crate) written_at: (i64, u32),
}

#[derive(Clone, Copy)]
struct Place {
    entry: u32,
    /// From the entry's start.
    path: u16,
    path_length: u16,
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn flags(bytes: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl IndexFile {
    /// `None` for all that is unusual or wrong: version 4, a split or sparse index, damage.
    pub(crate) fn read(path: &Path, kind: HashKind) -> Option<Self> {
        let mut file = File::open(path).ok()?;
        let metadata = file.metadata().ok()?;
        let size = u32::try_from(metadata.len()).ok()? as usize;
        let is_large = size > HUGE_PAGE / 2;
        let mut copy =
            MmapMut::map_anon(size.next_multiple_of(if is_large { HUGE_PAGE } else { 1 })).ok()?;
        // Or each 4 kB costs a page fault.
        #[cfg(target_os = "linux")]
        let _ = copy.advise(memmap2::Advice::HugePage);
        file.read_exact(copy.get_mut(..HEADER)?).ok()?;
        matches!(copy.first_chunk()?, b"DIRC\0\0\0\x02" | b"DIRC\0\0\0\x03").then_some(())?;
        file.read_exact(copy.get_mut(HEADER..size)?).ok()?;

        let id_length = kind.to_gix().len_in_bytes();
        let (bytes, checksum) = copy[..size].split_at(size.checked_sub(id_length)?);
        let (count, mut at) = (number(bytes, 8)? as usize, HEADER);
        let mut places = Vec::with_capacity(count.min(size / NUMBERS));
        for _ in 0..count {
            let first = flags(bytes, at + NUMBERS + id_length)?;
            let is_extended = first & EXTENDED != 0;
            let path = NUMBERS + id_length + if is_extended { 4 } else { 2 };
            let more = if is_extended { flags(bytes, at + path - 2)? } else { 0 };
            let is_usual =
                matches!(number(bytes, at + 24)?, 0o100644 | 0o100755 | 0o120000 | 0o160000)
                    && more & !(SKIP_WORKTREE | INTENT_TO_ADD) == 0
                    && first & PATH_LENGTH != PATH_LENGTH;
            let path_length = first & PATH_LENGTH;
            places.push(is_usual.then_some(Place {
                entry: at as u32,
                path: path as u16,
                path_length,
            })?);
            at += (path + usize::from(path_length) + 1).next_multiple_of(8);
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
        let checksum = gix::ObjectId::try_from(checksum).ok().filter(|id| !id.is_null()).map(Id);
        let written_at = (metadata.mtime(), metadata.mtime_nsec() as u32);
        Some(Self { bytes: copy, size, places, cached_tree, kind, checksum, written_at })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.size]
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub(crate) fn path(&self, at: usize) -> &BStr {
        let Place { entry, path, path_length } = self.places[at];
        self.bytes[entry as usize + usize::from(path)..][..path_length.into()].as_bstr()
    }

    #[inline]
    pub(crate) fn entry(&self, at: usize) -> IndexEntry<'_> {
        let Place { entry, path, .. } = self.places[at];
        let (numbers, rest) = self.bytes[entry as usize..][..path.into()].split_at(NUMBERS);
        let (id, rest) = rest.split_at(self.kind.to_gix().len_in_bytes());
        let [ctime, ctime_rest, mtime, mtime_rest, dev, ino, mode, uid, gid, size] =
            std::array::from_fn(|at| number(numbers, 4 * at).unwrap_or_default());
        let [first, more] = [0, 2].map(|at| flags(rest, at).unwrap_or_default());
        let [ctime, mtime] =
            [(ctime, ctime_rest), (mtime, mtime_rest)].map(|(secs, nsecs)| Time { secs, nsecs });
        IndexEntry {
            path: self.path(at),
            entry: TreeEntry {
                mode: Mode::from_bits(mode),
                id: Id(gix::ObjectId::from_bytes_or_panic(id)),
            },
            stage: (first >> 12 & 3) as u8,
            flags: Flags {
                intent_to_add: more & INTENT_TO_ADD != 0,
                skip_worktree: more & SKIP_WORKTREE != 0,
                assume_unchanged: first & ASSUME_UNCHANGED != 0,
            },
            stat: IndexStat { ctime, mtime, dev, ino, uid, gid, size },
        }
    }

    pub(crate) fn cached_tree(&self) -> Option<Tree> {
        let content = &self.bytes[self.cached_tree.clone()];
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
                (file.checksum, file.written_at),
                (decoded.checksum(), decoded.written_at())
            );
            assert_eq!(file.cached_tree().unwrap(), *decoded.cached_tree().unwrap());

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
