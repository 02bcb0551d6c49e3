//! A first checkout may have too many files to hold an [`Operation`] for each.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Content, Operation, Version};

/// Committed files of one folder, at paths with no known past. It means just what an
/// [`Operation`] for each would.
pub struct Batch {
    /// Absolute.
    pub folder: PathBuf,
    /// Each name once.
    pub files: Vec<(Box<OsStr>, Version)>,
    /// Where their content comes from.
    pub supply: Arc<dyn Supply>,
}

/// Gives the files of a [`Batch`].
pub trait Supply: Send + Sync {
    /// The content of one.
    fn content(&self, version: Version) -> Arc<dyn Content>;

    /// Sees a file that has just been written, and is yet to be moved to its `path`. It may not be
    /// shown every file.
    fn wrote(&self, _path: &Path, _version: Version, _file: &File) {}
}

impl Batch {
    /// The files' absolute paths.
    pub fn paths(&self) -> impl Iterator<Item = PathBuf> {
        self.files.iter().map(|(name, _)| self.folder.join(&**name))
    }

    /// Takes out the files for which `is_due` holds, given the folder, as operations.
    pub fn take_out(&mut self, is_due: impl Fn(&Path, &OsStr, Version) -> bool) -> Vec<Operation> {
        let due = self.files.extract_if(.., |(name, version)| is_due(&self.folder, name, *version));
        let operation = |(name, version): (Box<OsStr>, Version)| {
            let wanted = Some((version, self.supply.content(version)));
            Operation { is_work: false, ..Operation::new(self.folder.join(&*name), wanted) }
        };
        due.map(operation).collect()
    }
}
