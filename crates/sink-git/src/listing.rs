//! The refs of a task.

use std::collections::BTreeMap;

use leftoff_content::Chunk;
use leftoff_core::{SnapshotId, Task};

pub(crate) const ROOT: &str = "refs/leftoff/";
pub(crate) const TURN: &str = "turn";
pub(crate) const CHUNKS: &str = "chunks/";
pub(crate) const HEADS: &str = "heads/";
pub(crate) const SNAPSHOTS: &str = "snapshots/";

/// How the names of a task's refs start. Git has rules about dots.
pub(crate) fn prefix(task: &Task) -> String {
    format!("{ROOT}{}/", task.key().replace('.', "=2e"))
}

pub(crate) fn chunk_ref(chunk: &Chunk) -> String {
    format!("{CHUNKS}{}.{}", chunk.name(), chunk.encoded_size)
}

/// The commit of each ref, by its name after some prefix.
#[derive(Clone, Debug, Default)]
pub(crate) struct Listing(pub(crate) BTreeMap<String, String>);

impl Listing {
    /// The refs whose names start so, each with the rest of its name.
    pub(crate) fn under<'a>(
        &'a self,
        start: &'a str,
    ) -> impl Iterator<Item = (&'a str, &'a String)> {
        self.0.iter().filter_map(move |(name, commit)| Some((name.strip_prefix(start)?, commit)))
    }

    /// The snapshots in [`HEADS`] or [`SNAPSHOTS`]. Other refs there are not ours.
    pub(crate) fn documents(&self, folder: &str) -> BTreeMap<SnapshotId, String> {
        self.under(folder)
            .filter_map(|(id, commit)| Some((id.parse().ok()?, commit.clone())))
            .collect()
    }

    /// The snapshots in either.
    pub(crate) fn all_documents(&self) -> BTreeMap<SnapshotId, String> {
        self.documents(HEADS).into_iter().chain(self.documents(SNAPSHOTS)).collect()
    }

    /// The name and size of each chunk's ref.
    pub(crate) fn chunks(&self) -> impl Iterator<Item = (String, u64)> {
        self.under(CHUNKS).filter_map(|(rest, _)| {
            let (_, size) = rest.split_once('.').filter(|(name, _)| Chunk::is_name(name))?;
            Some((format!("{CHUNKS}{rest}"), size.parse::<u32>().ok()?.into()))
        })
    }

    pub(crate) fn turn(&self) -> Option<&String> {
        self.0.get(TURN)
    }
}
