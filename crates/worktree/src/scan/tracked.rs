//! A folder's names as the index has them.

use std::ops::Range;

use bstr::ByteSlice;
use leftoff_git::Index;

/// One name in a folder: a file's stages, or all that is under a folder.
pub(super) struct Tracked<'a> {
    pub(super) path: &'a [u8],
    pub(super) name: &'a [u8],
    pub(super) entries: Range<usize>,
    pub(super) is_folder: bool,
}

impl<'a> Tracked<'a> {
    /// `entries` are those under the folder, and `prefix` is its path with a final `/`.
    pub(super) fn all(index: &'a Index, prefix: &[u8], mut entries: Range<usize>) -> Vec<Self> {
        let mut children = Vec::with_capacity(entries.len().min(64));
        while !entries.is_empty() {
            let child = Self::first(index, prefix, entries.clone());
            entries.start = child.entries.end;
            children.push(child);
        }
        children
    }

    /// The one with this name, unless a conflict has made it both a file and a folder.
    pub(super) fn named(
        index: &'a Index,
        prefix: &[u8],
        name: &[u8],
        entries: &Range<usize>,
    ) -> Option<Self> {
        let find = |end: &[u8]| {
            let rest = index.start_of(&[prefix, name, end].concat(), entries.clone())..entries.end;
            let child = (!rest.is_empty()).then(|| Self::first(index, prefix, rest))?;
            (child.name == name && child.is_folder != end.is_empty()).then_some(child)
        };
        find(b"").xor(find(b"/"))
    }

    #[inline]
    fn first(index: &'a Index, prefix: &[u8], Range { start, end }: Range<usize>) -> Self {
        let path = index.path(start).as_bytes();
        let rest = path.get(prefix.len()..).unwrap_or_default();
        let slash = memchr::memchr(b'/', rest);
        let end = match slash {
            Some(slash) => index.end_of(&path[..=prefix.len() + slash], start..end).max(start + 1),
            None if index.entry(start).stage == 0 => start + 1,
            None => (start + 1..end).find(|&next| index.path(next) != path).unwrap_or(end),
        };
        let name = &rest[..slash.unwrap_or(rest.len())];
        let path = &path[..path.len() - rest.len() + name.len()];
        Self { path, name, entries: start..end, is_folder: slash.is_some() }
    }
}
