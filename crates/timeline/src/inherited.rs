//! The plain files that a [`View`](crate::View) has from a base. Views share one reading of their
//! base, and are compared only where they have not both inherited.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, PoisonError};

use leftoff_content::Inheritance;
use leftoff_core::KeptFile;

use crate::Timeline;

pub(crate) struct BaseFiles {
    state: String,
    /// Each with its place in the manifest.
    files: HashMap<OsString, (usize, KeptFile)>,
}

pub(crate) struct Inherited {
    base: Arc<BaseFiles>,
    inheritance: Inheritance,
}

impl Timeline {
    pub(crate) fn inherited(&self, inheritance: Inheritance) -> io::Result<Inherited> {
        let mut in_use = self.base_in_use.lock().unwrap_or_else(PoisonError::into_inner);
        let base = match in_use.upgrade().filter(|base| base.state == inheritance.from) {
            Some(base) => base,
            None => Arc::new(self.base_files(&inheritance.from)?),
        };
        *in_use = Arc::downgrade(&base);
        let found = base.files.values().filter(|(place, _)| inheritance.has(*place));
        inheritance.check(found.count())?;
        Ok(Inherited { base, inheritance })
    }

    fn base_files(&self, state: &str) -> io::Result<BaseFiles> {
        let base = self.as_snapshot(self.store.open_own(state)?);
        let mut files = HashMap::with_capacity(base.manifest.files.len());
        for (place, file) in base.manifest.files.iter().enumerate() {
            files.extend(base.kept_file(file).map(|(path, file)| (path.into(), (place, file))));
        }
        Ok(BaseFiles { state: state.into(), files })
    }
}

impl Inherited {
    pub(crate) fn get(&self, path: &Path) -> Option<&KeptFile> {
        let (place, file) = self.base.files.get(path.as_os_str())?;
        self.inheritance.has(*place).then_some(file)
    }

    /// Those of its paths that `other` has not inherited from the same base.
    pub(crate) fn suspects(&self, other: Option<&Self>) -> impl Iterator<Item = PathBuf> {
        let other = other.filter(|other| other.base.state == self.base.state);
        let is_shared = move |place| other.is_some_and(|other| other.inheritance.has(place));
        (self.base.files.iter())
            .filter(move |(_, (place, _))| self.inheritance.has(*place) && !is_shared(*place))
            .map(|(path, _)| path.into())
    }
}
