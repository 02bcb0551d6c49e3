use std::collections::{HashMap, HashSet};

use crate::MANIFEST_NAME;

/// Leaves room for a number within the 255 bytes that file systems and the Oz API allow.
const LONGEST_WISH: usize = 240;

fn is_legal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-')
}

/// Whether `name` can be a blob's file name in a flat folder without leaving it.
pub fn is_blob_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !matches!(name, "." | "..") && !name.contains(['/', '\0'])
}

/// Hands out blob names that are unique in one snapshot, even to a file system that ignores
/// case, and legal in every store.
#[derive(Debug, Default)]
pub struct BlobNames {
    taken: HashSet<String>,
    clashes: HashMap<String, usize>,
}

impl BlobNames {
    /// The legal name closest to `wish`; a clash gets `_2`, `_3` before the extension.
    pub fn allocate(&mut self, wish: &[u8]) -> String {
        let tail = &wish[wish.len().saturating_sub(LONGEST_WISH)..];
        let mut base: String =
            tail.iter().map(|&byte| if is_legal(byte) { byte.into() } else { '_' }).collect();
        let reserved = [MANIFEST_NAME, "latest-checkpoint.json", "", ".", ".."];
        if base.starts_with('-')
            || base.starts_with("checkpoint_")
            || reserved.iter().any(|name| base.eq_ignore_ascii_case(name))
        {
            base.insert(0, '_');
        }
        let folded = base.to_ascii_lowercase();
        if self.taken.insert(folded.clone()) {
            return base;
        }
        let (stem, extension) =
            base.split_at(base.rfind('.').filter(|&dot| dot > 0).unwrap_or(base.len()));
        // Its number would complete a prefix that Oz keeps for itself.
        let stem = if stem == "checkpoint" { "_checkpoint" } else { stem };
        let count = self.clashes.entry(folded).or_insert(1);
        loop {
            *count += 1;
            let name = format!("{stem}_{count}{extension}");
            if self.taken.insert(name.to_ascii_lowercase()) {
                return name;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_legal_and_distinct() {
        let mut names = BlobNames::default();
        let wishes = [
            "a.txt",
            "a_2.txt",
            "A.txt",
            "-x y",
            "..",
            "snapshot_state.json",
            "checkpoint_1",
            "checkpoint.pt",
            "checkpoint.pt",
            ".env",
            ".env",
        ];
        assert_eq!(
            wishes.map(|wish| names.allocate(wish.as_bytes())),
            [
                "a.txt",
                "a_2.txt",
                "A_3.txt",
                "_-x_y",
                "_..",
                "_snapshot_state.json",
                "_checkpoint_1",
                "checkpoint.pt",
                "_checkpoint_2.pt",
                ".env",
                ".env_2"
            ]
        );
    }
}
