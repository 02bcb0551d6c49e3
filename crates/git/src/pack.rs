//! Writing packs, and reading what is in them.

use std::io::Write;

use gix::odb::pack::index;

use crate::error::corrupt;
use crate::{Id, Objects, Repo, Result};

impl Repo {
    /// Writes a pack of the objects that `git pack-objects` reads from these lines.
    pub fn write_pack(&self, lines: &str, out: &mut dyn Write) -> Result<()> {
        // One thread gives the same bytes each time, so a store keeps what is unchanged only once.
        let options = [
            "--stdout",
            "--quiet",
            "--delta-base-offset",
            "--compression=1",
            "--threads=1",
            "--window-memory=32m",
        ];
        self.git("pack-objects").args(options).stream(lines.as_bytes(), out)
    }
}

impl Objects {
    /// The objects of the pack with this checksum, in order, each with where it starts.
    pub fn in_pack(&self, checksum: Id) -> Result<Vec<(u64, Id)>> {
        let path = self.folder().join(format!("pack/pack-{checksum}.idx"));
        let index = index::File::at(path, self.kind().to_gix()).map_err(corrupt)?;
        let mut entries: Vec<_> =
            index.iter().map(|entry| (entry.pack_offset, Id(entry.oid))).collect();
        entries.sort_unstable();
        Ok(entries)
    }
}
