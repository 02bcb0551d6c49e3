use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bstr::{BStr, BString, ByteVec};
use gix::objs::{Exists, Find, FindHeader};
use gix::odb::pack::cache::lru::MemoryCappedHashmap;

use leftoff_core::{Cancel, Scratch};

pub use gix::objs::Kind as ObjectKind;

use crate::error::corrupt;
use crate::extent::{Extent, check_folder};
use crate::{Error, HashKind, Id, Mode, Result, TreeEntry};

/// Blobs up to this size are read in memory, and larger ones streamed.
const LARGEST_IN_MEMORY: u64 = 8 << 20;

/// An object database that any thread may read. It never fetches.
pub struct Objects {
    folder: PathBuf,
    kind: HashKind,
    /// gix's handles serve one thread at a time. The first is only ever cloned.
    handles: Mutex<(gix::odb::Handle, Vec<gix::odb::Handle>)>,
}

/// One name in a tree: a file, or a subtree whose name here ends in `/`, as the index sorts it.
pub(crate) struct Child {
    pub(crate) name: BString,
    pub(crate) id: Id,
    pub(crate) mode: Option<Mode>,
}

impl Objects {
    /// Opens an `objects` folder, with its alternates.
    pub fn at(folder: &Path, kind: HashKind) -> Result<Self> {
        let mut handle = gix::odb::at(folder, kind.to_gix())?;
        handle.set_pack_cache(|| Box::new(MemoryCappedHashmap::new(4 << 20)));
        Ok(Self { folder: folder.to_owned(), kind, handles: Mutex::new((handle, Vec::new())) })
    }

    /// Makes the empty `folder` one that borrows from others.
    pub fn over(folder: &Path, others: &[&Path], kind: HashKind) -> Result<Self> {
        fs::create_dir_all(folder.join("info"))?;
        fs::create_dir_all(folder.join("pack"))?;
        let quoted = |other: &&Path| {
            gix::quote::ansi_c::quote(other.as_os_str().as_encoded_bytes().into()).to_vec()
        };
        fs::write(folder.join("info/alternates"), bstr::join("\n", others.iter().map(quoted)))?;
        Self::at(folder, kind)
    }

    /// The folder that it was opened at.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// That folder, and then those of its alternates.
    pub fn folders(&self) -> Result<Vec<PathBuf>> {
        let alternates = self.with(|odb| odb.store_ref().alternate_db_paths()).map_err(corrupt)?;
        Ok([self.folder.clone()].into_iter().chain(alternates).collect())
    }

    /// The hash function of its ids.
    pub fn kind(&self) -> HashKind {
        self.kind
    }

    fn with<T>(&self, work: impl FnOnce(&gix::odb::Handle) -> T) -> T {
        let handles = || self.handles.lock().unwrap_or_else(PoisonError::into_inner);
        let handle = {
            let (first, idle) = &mut *handles();
            idle.pop().unwrap_or_else(|| first.clone())
        };
        let result = work(&handle);
        handles().1.push(handle);
        result
    }

    /// Whether the object is here.
    pub fn has(&self, id: Id) -> bool {
        id.kind() == self.kind && self.with(|odb| odb.exists(&id.0))
    }

    /// The object's kind and size, without reading it.
    pub fn header(&self, id: Id) -> Option<(ObjectKind, u64)> {
        let header =
            self.with(|odb| (id.kind() == self.kind).then(|| odb.try_header(&id.0)))?.ok()??;
        Some((header.kind, header.size))
    }

    /// Whether the object is here, and a commit.
    pub fn is_commit(&self, id: Id) -> bool {
        matches!(self.header(id), Some((ObjectKind::Commit, _)))
    }

    /// Writes a blob of any size.
    pub fn write_blob(
        &self,
        id: Id,
        out: &mut dyn Write,
        scratch: &Scratch,
        cancel: &Cancel,
    ) -> Result<()> {
        match self.header(id) {
            Some((_, size)) if size <= LARGEST_IN_MEMORY => Ok(out.write_all(&self.read(id)?)?),
            Some(_) => self.stream(id, out, &scratch.folder()?, cancel),
            None => Err(Error::Missing(id)),
        }
    }

    /// The whole object. Check its size first.
    pub fn read(&self, id: Id) -> Result<Vec<u8>> {
        let mut buffer = Vec::new();
        let found = id.kind() == self.kind
            && self
                .with(|odb| odb.try_find(&id.0, &mut buffer).map(|data| data.is_some()))
                .map_err(corrupt)?;
        if found { Ok(buffer) } else { Err(Error::Missing(id)) }
    }

    /// A blob, if it is here and has at most `limit` bytes.
    pub fn small_blob(&self, id: Id, limit: u64) -> Option<Vec<u8>> {
        self.header(id).filter(|&(kind, size)| kind == ObjectKind::Blob && size <= limit)?;
        self.read(id).ok()
    }

    /// The one object whose id starts with these hex digits.
    pub fn expand(&self, hex: &str) -> Option<Id> {
        let prefix = gix::hash::Prefix::from_hex(hex)
            .ok()
            .filter(|_| hex.len() <= 2 * self.kind.null().as_bytes().len())?;
        self.with(|odb| odb.lookup_prefix(prefix, None)).ok()??.ok().map(Id)
    }

    /// The values of one header of a commit or tag, such as `parent`.
    pub fn links(&self, id: Id, header: &str) -> Result<Vec<Id>> {
        let object = self.read(id)?;
        let headers = object.split(|&byte| byte == b'\n').take_while(|line| !line.is_empty());
        Ok(headers
            .filter_map(|line| {
                Id::from_hex(line.strip_prefix(header.as_bytes())?.strip_prefix(b" ")?)
            })
            .collect())
    }

    /// A commit's tree.
    pub fn tree_of(&self, commit: Id) -> Result<Id> {
        self.links(commit, "tree")?
            .first()
            .copied()
            .ok_or_else(|| Error::Corrupt(format!("{commit} is not a commit")))
    }

    /// What a chain of tags ends at, if all of it is here.
    pub fn peel(&self, mut id: Id) -> Option<Id> {
        while self.header(id)?.0 == ObjectKind::Tag {
            id = *self.links(id, "object").ok()?.first()?;
        }
        Some(id)
    }

    pub(crate) fn children(&self, tree: Id) -> Result<Vec<Child>> {
        let bytes = self.read(tree)?;
        let entries = gix::objs::TreeRefIter::from_bytes(&bytes, self.kind.to_gix()).map(|entry| {
            let entry = entry.map_err(corrupt)?;
            let mode = (!entry.mode.is_tree()).then(|| Mode::from_bits(entry.mode.value().into()));
            let mut name = entry.filename.to_owned();
            if mode.is_none() {
                name.push(b'/');
            }
            Ok(Child { name, id: Id(entry.oid.into()), mode })
        });
        entries.collect()
    }

    /// Visits every file under a tree, with `prefix` before its path.
    pub(crate) fn walk(
        &self,
        tree: Id,
        prefix: &BStr,
        extent: &mut Extent,
        visit: &mut impl FnMut(BString, TreeEntry),
    ) -> Result<()> {
        check_folder(prefix)?;
        for Child { mut name, id, mode } in self.children(tree)? {
            name.insert_str(0, prefix);
            extent.add(self, &name)?;
            match mode {
                Some(mode) => visit(name, TreeEntry { mode, id }),
                None => self.walk(id, name.as_ref(), extent, visit)?,
            }
        }
        Ok(())
    }
}
