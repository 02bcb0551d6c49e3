use std::borrow::Cow;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bstr::{BStr, ByteSlice};
use gix::index::State;
use gix::index::entry::{self, Flags as GixFlags};
use gix::index::extension::Tree as CachedTree;

pub use gix::index::entry::Stat as IndexStat;

use crate::error::corrupt;
use crate::extent::Extent;
use crate::index_file::IndexFile;
use crate::{HashKind, Id, Mode, Objects, Result, TreeEntry, is_attributes_file};

/// An index in any of git's formats, with a sparse one expanded to files. Entries are sorted by
/// path and then stage. Cloning is cheap.
#[derive(Clone)]
pub struct Index(Entries, Option<Id>);

#[derive(Clone)]
enum Entries {
    InFile(Arc<IndexFile>),
    Decoded(Arc<State>),
}

/// One entry of an [`Index`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IndexEntry<'a> {
    /// Relative to the work tree.
    pub path: &'a BStr,
    /// Its mode and object.
    pub entry: TreeEntry,
    /// 0, or 1 to 3 in a conflict.
    pub stage: u8,
    /// What git was told about it.
    pub flags: Flags,
    /// What the file looked like when git last found it to match.
    pub stat: IndexStat,
}

/// The flags that users set on an index entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Flags {
    /// `git add -N`.
    pub intent_to_add: bool,
    /// Outside a sparse checkout, or `--skip-worktree`.
    pub skip_worktree: bool,
    /// `--assume-unchanged`.
    pub assume_unchanged: bool,
}

impl IndexEntry<'_> {
    /// Whether this is what a commit would record for its path.
    pub fn is_staged(&self) -> bool {
        self.stage == 0 && !self.flags.intent_to_add
    }
}

impl Index {
    /// An index with no entries.
    pub fn empty(kind: HashKind) -> Self {
        Self(Entries::Decoded(State::new(kind.to_gix()).into()), None)
    }

    /// Reads an index file; a missing one is empty. Like git, it leaves the checksum to `fsck`.
    pub fn read(path: &Path, objects: &Objects) -> Result<Self> {
        match IndexFile::read(path, objects.kind()) {
            Some(file) => Ok(Self::in_file(file)),
            None => Self::decode(path, objects),
        }
    }

    /// Writes what [`open_copy`](Self::open_copy) opens at once, whatever its size. Only an index
    /// that is as git wrote it, in the usual format, has an origin and can be copied.
    pub fn write_copy(&self, out: &mut File) -> std::io::Result<()> {
        self.file().ok_or(std::io::ErrorKind::Unsupported)?.write_copy(out)
    }

    /// Opens such a copy. It must be in a private folder, where nothing changes it in place.
    pub fn open_copy(path: &Path, kind: HashKind) -> Option<Self> {
        IndexFile::open_copy(path, kind).map(Self::in_file)
    }

    /// Whether the file at `path` is its origin, and has not been written since.
    pub fn is_still(&self, path: &Path) -> bool {
        self.file()
            .zip(path.metadata().ok())
            .is_some_and(|(it, now)| it.outline.origin == (&now).into())
    }

    /// Whether both were read from the same version of one file.
    pub fn has_origin_of(&self, other: &Self) -> bool {
        self.file().zip(other.file()).is_some_and(|(a, b)| a.outline.origin == b.outline.origin)
    }

    /// The kind of its ids.
    pub fn kind(&self) -> HashKind {
        match &self.0 {
            Entries::InFile(file) => file.kind,
            Entries::Decoded(state) if state.object_hash() == gix::hash::Kind::Sha256 => {
                HashKind::Sha256
            }
            Entries::Decoded(_) => HashKind::Sha1,
        }
    }

    fn in_file(file: IndexFile) -> Self {
        let checksum = file.checksum();
        Self(Entries::InFile(file.into()), checksum)
    }

    fn file(&self) -> Option<&IndexFile> {
        if let Entries::InFile(file) = &self.0 { Some(file) } else { None }
    }

    pub(crate) fn decode(path: &Path, objects: &Objects) -> Result<Self> {
        let file = gix::index::File::at_or_default(
            path,
            objects.kind().to_gix(),
            true,
            Default::default(),
        );
        let file = file.map_err(corrupt)?;
        let checksum = file.checksum().map(Id);
        let (is_sparse, timestamp) = (file.is_sparse(), file.timestamp());
        let are_folders: Vec<_> =
            file.entries().iter().take_while(|_| is_sparse).map(|it| it.mode.is_sparse()).collect();
        let index = Self(Entries::Decoded(file.into_parts().0.into()), checksum);
        if !is_sparse {
            return Ok(index);
        }
        let mut full = Self::empty(objects.kind());
        full.change(|state| state.set_timestamp(timestamp));
        for (is_folder, entry) in are_folders.into_iter().zip(index.entries()) {
            if is_folder {
                let extent = &mut Extent::of(Some(entry.entry.id));
                objects.walk(entry.entry.id, entry.path, extent, &mut |path, file| {
                    full.push(IndexEntry { path: path.as_ref(), entry: file, ..entry });
                })?;
            } else {
                full.push(entry);
            }
        }
        Ok(Self(full.0, checksum))
    }

    /// It is then no longer as git wrote it.
    fn change<T>(&mut self, change: impl FnOnce(&mut State) -> T) -> T {
        self.1 = None;
        match &mut self.0 {
            Entries::Decoded(state) => change(Arc::make_mut(state)),
            Entries::InFile(file) => {
                let mut copy = Self::empty(file.kind);
                self.entries().for_each(|entry| copy.push(entry));
                *self = copy;
                self.change(change)
            }
        }
    }

    pub(crate) fn cached_tree(&self) -> Option<Cow<'_, CachedTree>> {
        match &self.0 {
            Entries::InFile(file) => file.cached_tree().map(Cow::Owned),
            Entries::Decoded(state) => state.tree().map(Cow::Borrowed),
        }
    }

    /// Whether git's cached tree id shows at a glance that it holds just this tree.
    pub(crate) fn is_known_as(&self, tree: Id) -> bool {
        self.file().and_then(IndexFile::cached_root) == Some(tree)
    }

    /// False if no entry has any [`Flags`].
    pub fn may_have_flags(&self) -> bool {
        self.file().is_none_or(|file| file.outline.has_flags)
    }

    /// Its `.gitattributes` files.
    pub fn attribute_files(&self) -> Vec<&BStr> {
        match &self.0 {
            Entries::InFile(file) => {
                file.outline.attribute_files.iter().map(|&at| file.path(at)).collect()
            }
            _ => (0..self.len())
                .map(|at| self.path(at))
                .filter(|it| is_attributes_file(it))
                .collect(),
        }
    }

    /// Whether its entry at one position is just like another index's, stat and all.
    #[inline]
    pub fn agrees_at(&self, at: usize, other: &Self, other_at: usize) -> bool {
        match (&self.0, &other.0) {
            (Entries::InFile(one), Entries::InFile(other)) => one.raw(at) == other.raw(other_at),
            _ => self.entry(at) == other.entry(other_at),
        }
    }

    /// Adds an entry, which must sort after all that are there.
    pub fn push(&mut self, entry: IndexEntry<'_>) {
        let mut flags = GixFlags::from_bits_retain(u32::from(entry.stage & 3) << 12);
        flags.set(GixFlags::INTENT_TO_ADD, entry.flags.intent_to_add);
        flags.set(GixFlags::SKIP_WORKTREE, entry.flags.skip_worktree);
        flags.set(GixFlags::EXTENDED, entry.flags.intent_to_add || entry.flags.skip_worktree);
        flags.set(GixFlags::ASSUME_VALID, entry.flags.assume_unchanged);
        let mode = entry::Mode::from_bits_retain(entry.entry.mode.bits());
        self.change(|it| {
            it.dangerously_push_entry(entry.stat, entry.entry.id.0, flags, mode, entry.path)
        });
    }

    /// Notes what the file of the entry at a position looks like.
    pub fn set_stat(&mut self, at: usize, stat: IndexStat) {
        self.change(|state| state.entries_mut()[at].stat = stat);
    }

    pub(crate) fn into_state(mut self) -> State {
        self.change(|state| std::mem::replace(state, State::new(state.object_hash())))
    }

    /// Writes a new index file, in the plainest format that holds the entries.
    pub fn write(self, path: &Path) -> Result<()> {
        let mut out = BufWriter::new(File::create(path)?);
        let options = gix::index::write::Options {
            extensions: gix::index::write::Extensions::None,
            skip_hash: false,
        };
        gix::index::File::from_state(self.into_state(), path)
            .write_to(&mut out, options)
            .map_err(corrupt)?;
        Ok(out.flush()?)
    }

    /// When the file was written, as seconds and nanoseconds. An entry's stat that is not older
    /// than this proves nothing.
    pub fn written_at(&self) -> (i64, u32) {
        match &self.0 {
            Entries::InFile(file) => file.outline.origin.modified,
            Entries::Decoded(state) => {
                (state.timestamp().unix_seconds(), state.timestamp().nanoseconds())
            }
        }
    }

    /// What names all of its entries, if it is as git wrote it and `index.skipHash` was off.
    pub fn checksum(&self) -> Option<Id> {
        self.1
    }

    /// The number of entries.
    pub fn len(&self) -> usize {
        match &self.0 {
            Entries::InFile(file) => file.len(),
            Entries::Decoded(state) => state.entries().len(),
        }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The path at a position.
    #[inline]
    pub fn path(&self, at: usize) -> &BStr {
        match &self.0 {
            Entries::InFile(file) => file.path(at),
            Entries::Decoded(state) => state.entry(at).path(state),
        }
    }

    /// The entry at a position.
    #[inline]
    pub fn entry(&self, at: usize) -> IndexEntry<'_> {
        let raw = match &self.0 {
            Entries::InFile(file) => return file.entry(at),
            Entries::Decoded(state) => state.entry(at),
        };
        IndexEntry {
            path: self.path(at),
            entry: TreeEntry { mode: Mode::from_bits(raw.mode.bits()), id: Id(raw.id) },
            stage: raw.stage_raw() as u8,
            flags: Flags {
                intent_to_add: raw.flags.contains(GixFlags::INTENT_TO_ADD),
                skip_worktree: raw.flags.contains(GixFlags::SKIP_WORKTREE),
                assume_unchanged: raw.flags.contains(GixFlags::ASSUME_VALID),
            },
            stat: raw.stat,
        }
    }

    /// All entries, in order.
    pub fn entries(&self) -> impl Iterator<Item = IndexEntry<'_>> {
        (0..self.len()).map(|at| self.entry(at))
    }

    /// A path's entries: none, one, or a conflict's stages.
    pub fn stages<'a>(&'a self, path: &'a BStr) -> impl Iterator<Item = IndexEntry<'a>> {
        let start = self.start_of(path, 0..self.len());
        (start..self.len()).map(|at| self.entry(at)).take_while(move |entry| entry.path == path)
    }

    /// What a commit would record for a path.
    pub fn staged(&self, path: &BStr) -> Option<TreeEntry> {
        self.stages(path).find(IndexEntry::is_staged).map(|staged| staged.entry)
    }

    /// Whether any entry is under this folder.
    pub fn has_folder(&self, path: &BStr) -> bool {
        self.entries_under(&[path.as_bytes(), b"/"].concat()).next().is_some()
    }

    /// The entries whose paths start with `prefix`.
    pub fn entries_under<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = IndexEntry<'a>> {
        let start = self.start_of(prefix, 0..self.len());
        (start..self.len())
            .map(|at| self.entry(at))
            .take_while(|entry| entry.path.starts_with(prefix))
    }

    /// The first position in `range` whose path does not sort before this one.
    pub fn start_of(&self, path: &[u8], range: Range<usize>) -> usize {
        self.first_not(range, |other| other < path.as_bstr())
    }

    /// The end of the run of paths with `prefix` that begins at `range.start`.
    pub fn end_of(&self, prefix: &[u8], range: Range<usize>) -> usize {
        let has_prefix = |path: &BStr| path.starts_with(prefix);
        // Most runs are short, and far entries are not in the processor's cache.
        let mut reach = 8;
        while reach < range.len() && has_prefix(self.path(range.start + reach)) {
            reach *= 4;
        }
        self.first_not(range.start..range.end.min(range.start + reach), has_prefix)
    }

    /// The first position in `range` whose path does not come with the first ones.
    fn first_not(&self, mut range: Range<usize>, comes_first: impl Fn(&BStr) -> bool) -> usize {
        while !range.is_empty() {
            let middle = range.start.midpoint(range.end);
            if comes_first(self.path(middle)) {
                range.start = middle + 1
            } else {
                range.end = middle
            }
        }
        range.start
    }
}
