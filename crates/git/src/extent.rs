//! Limits on what a tree expands to. A few objects that name each other can stand for billions of files.

use std::collections::HashMap;

use bstr::ByteSlice;

use crate::{Error, Id, Objects, Result};

const LONGEST_PATH: usize = 4096;
/// What stops a crafted tree from overflowing the stack.
const DEEPEST: usize = 256;
/// What a listed path takes in memory, besides its name.
const ENTRY_BYTES: u64 = 64;
const LARGEST_LISTING: u64 = 1 << 30;
/// Measuring reads every tree, so it waits until a listing has grown to this.
const MEASURED_FROM: u64 = 16 << 20;

pub(crate) fn check_folder(path: &[u8]) -> Result<()> {
    if path.len() > LONGEST_PATH {
        Err(Error::Corrupt(format!("a path is longer than {LONGEST_PATH} bytes")))
    } else if path.find_iter("/").nth(DEEPEST).is_some() {
        Err(Error::Corrupt(format!("a path is deeper than {DEEPEST} folders")))
    } else {
        Ok(())
    }
}

/// How much of one tree has been listed.
pub(crate) struct Extent {
    unmeasured: Option<Id>,
    listed: u64,
}

impl Extent {
    pub(crate) fn of(tree: Option<Id>) -> Self {
        Self { unmeasured: tree, listed: 0 }
    }

    pub(crate) fn add(&mut self, objects: &Objects, path: &[u8]) -> Result<()> {
        self.listed += ENTRY_BYTES + path.len() as u64;
        match self.unmeasured.take_if(|_| self.listed > MEASURED_FROM) {
            Some(tree) => measure(objects, tree, b"", &mut HashMap::new()).map(drop),
            None => Ok(()),
        }
    }
}

/// How many paths a tree has, and how many bytes they take. Each tree is read once.
fn measure(
    objects: &Objects,
    tree: Id,
    prefix: &[u8],
    known: &mut HashMap<Id, (u64, u64)>,
) -> Result<(u64, u64)> {
    if let Some(&size) = known.get(&tree) {
        return Ok(size);
    }
    check_folder(prefix)?;
    let (mut paths, mut bytes) = (0, 0);
    for child in objects.children(tree)? {
        let name = child.name.len();
        let inner = match child.mode {
            Some(_) => (0, 0),
            None => measure(objects, child.id, &[prefix, &child.name].concat(), known)?,
        };
        paths += 1 + inner.0;
        bytes += ENTRY_BYTES + name as u64 * (1 + inner.0) + inner.1;
        if bytes > LARGEST_LISTING {
            let limit = LARGEST_LISTING >> 30;
            return Err(Error::Corrupt(format!(
                "a commit's list of files is over the limit of {limit} GiB"
            )));
        }
    }
    known.insert(tree, (paths, bytes));
    Ok((paths, bytes))
}
