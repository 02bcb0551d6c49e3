//! A checkpoint's plain files, by path.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use leftoff_core::{Files, KeptFile, Snapshot};

use crate::file::own_entries;

pub(crate) struct KeptFiles(HashMap<OsString, KeptFile>);

impl KeptFiles {
    pub(crate) fn of(checkpoint: &Snapshot) -> Self {
        let files = own_entries(checkpoint).filter_map(|file| checkpoint.kept_file(file));
        Self(files.map(|(path, kept)| (path.into(), kept)).collect())
    }
}

impl Files for KeptFiles {
    fn get(&self, path: &Path) -> io::Result<Option<KeptFile>> {
        Ok(self.0.get(path.as_os_str()).cloned())
    }

    fn suspects(&self, other: &Snapshot) -> io::Result<Vec<PathBuf>> {
        let Self(theirs) = Self::of(other);
        let differs = |(path, ours): &(&OsString, &KeptFile)| {
            theirs.get(*path).is_none_or(|theirs| theirs.version != ours.version)
        };
        Ok(self.0.iter().filter(differs).map(|(path, _)| path.into()).collect())
    }
}
