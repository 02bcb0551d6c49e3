//! Keeps a character and its combining marks in one cell.
//!
//! An avt cell holds one `char`, so a mark would take a column and shift the rest of the row.
//! Each cluster is therefore given an unassigned code point of its base's width.

use std::collections::HashMap;
use std::ops::Range;

const NARROW: Range<u32> = 0x4_0000..0x4_4000;
const WIDE: Range<u32> = 0x3_8000..0x3_c000;
const MAX_CLUSTER_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Clusters {
    stand_ins: HashMap<(char, char), char>,
    texts: HashMap<char, String>,
}

impl Clusters {
    /// What stands for the cell's content with `mark` added, unless the bounds are reached.
    pub(super) fn join(&mut self, cell: &avt::Cell, mark: char) -> Option<char> {
        let base = cell.char();
        if let Some(&known) = self.stand_ins.get(&(base, mark)) {
            return Some(known);
        }
        let text = format!("{}{mark}", self.text(base, &mut [0; 4]));
        let mut unassigned = if cell.width() == 2 { WIDE } else { NARROW };
        let stand_in = unassigned.nth(self.texts.len()).and_then(char::from_u32);
        let stand_in = stand_in.filter(|_| text.len() <= MAX_CLUSTER_BYTES)?;
        self.stand_ins.insert((base, mark), stand_in);
        self.texts.insert(stand_in, text);
        Some(stand_in)
    }

    /// The text that a cell's `char` stands for.
    pub(super) fn text<'a>(&'a self, cell: char, buffer: &'a mut [u8; 4]) -> &'a str {
        let cluster = if u32::from(cell) < WIDE.start { None } else { self.texts.get(&cell) };
        cluster.map_or_else(|| &*cell.encode_utf8(buffer), String::as_str)
    }
}
