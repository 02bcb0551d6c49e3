use bstr::{BString, ByteSlice};

use crate::{Id, Mode, Repo, Result, TreeEntry};

/// A path at which two commits differ.
#[derive(Clone, Debug)]
pub struct TreeChange {
    /// Relative to the work tree.
    pub path: BString,
    /// What the first has there.
    pub old: Option<TreeEntry>,
    /// What the second has there.
    pub new: Option<TreeEntry>,
}

impl Repo {
    /// What `new` changes from `old`, or from no files at all.
    pub fn changes(&self, old: Option<Id>, new: Id) -> Result<Vec<TreeChange>> {
        let old = old.map_or_else(|| self.hash_kind().hash(&b"tree 0\0"[..]), Ok)?;
        let options = ["-r", "-z", "--no-renames"];
        let listed =
            self.git("diff-tree").args(options).args([old, new].map(String::from)).run()?;
        let entry = |mode: &[u8], id| {
            let bits = u32::from_str_radix(mode.to_str().ok()?.trim_start_matches(':'), 8).ok();
            Some(TreeEntry {
                mode: Mode::from_bits(bits.filter(|bits| *bits != 0)?),
                id: Id::from_hex(id)?,
            })
        };
        let parts: Vec<_> = listed.split_str("\0").collect();
        let changes = parts.as_chunks().0.iter().filter_map(|[fields, path]| {
            let [old_mode, new_mode, old, new, _] = fields.fields().collect::<Vec<_>>()[..] else {
                return None;
            };
            Some(TreeChange {
                path: (*path).into(),
                old: entry(old_mode, old),
                new: entry(new_mode, new),
            })
        });
        Ok(changes.collect())
    }
}
