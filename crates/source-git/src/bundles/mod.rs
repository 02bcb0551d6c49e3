//! History that the remote may lack travels as a chain of git bundles. Every snapshot lists the
//! whole chain, so it stands alone, and a store keeps each bundle once.
//!
//! A bundle is a set of objects, and names no ref and no prerequisite. So it stays the same for as
//! long as all of its objects are wanted, whatever becomes of the refs. Its deltas rest only on
//! earlier bundles, and never on the remote's objects, which a thin clone may lack.

pub(crate) mod format;
mod listing;
mod update;

use std::collections::BTreeSet;
use std::path::Path;

use leftoff_core::{Blob, Content};
use leftoff_git::{Id, Result};
use serde::{Deserialize, Serialize};

use crate::cache::{Cache, Kept};
pub(crate) use listing::{Listing, Scope};

/// What is in a bundle.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub(crate) objects: BTreeSet<Id>,
    /// The other objects that its deltas may rest on.
    pub(crate) bases: BTreeSet<Id>,
}

/// One bundle of a [`Chain`].
#[derive(Serialize, Deserialize)]
pub(crate) struct Link {
    pub(crate) file: Kept,
    pub(crate) contents: Contents,
}

/// The bundles that a repository was last captured as or restored from.
pub(crate) struct Chain {
    pub(crate) cache: Cache,
}

impl Chain {
    pub(crate) fn new(cache: &Path, workspace: &Path, root: &Path) -> Self {
        Self { cache: Cache::new(cache, workspace, root, "bundles") }
    }

    /// In order. Their files may be gone.
    pub(crate) fn links(&self) -> Vec<Link> {
        self.cache.read("chain").unwrap_or_default()
    }

    fn save(&self, links: &[Link]) -> Result<Vec<Kept>> {
        self.cache.write("chain", &links)?;
        Ok(links.iter().map(|link| link.file).collect())
    }

    /// Makes the next capture go on from a snapshot's bundles, which the store has already.
    pub(crate) fn adopt(&self, bundles: &[(Blob, Contents)]) -> Result<()> {
        let (old, mut links) = (self.links(), Vec::new());
        for (blob, contents) in bundles {
            let mut files = old.iter().map(|link| link.file);
            let file = match files.find(|&file| file.info == blob.info() && self.cache.has(file)) {
                Some(file) => file,
                None => self.cache.keep(|file| Ok(blob.write_to(file)?))?,
            };
            links.push(Link { file, contents: contents.clone() });
        }
        Listing::forget(&self.cache);
        self.cache.retain(self.save(&links)?);
        Ok(())
    }
}
