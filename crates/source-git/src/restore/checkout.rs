//! Committed files that are written in batches. What each looked like then is kept for the index,
//! so that none has to be read back.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use leftoff_core::{Content, Digest, Scratch, Supply, Version};
use leftoff_git::{Id, IndexStat, Repo};
use leftoff_worktree::Stamp;

use super::content::{Made, Recipe};

pub(super) struct Checkout {
    repo: Repo,
    scratch: Scratch,
    keys: RandomState,
    /// By a hash of the path and the content. One that is taken for another file's does no harm,
    /// as it will not match that file.
    written: Mutex<Vec<(u64, IndexStat)>>,
}

impl Checkout {
    pub(super) fn new(repo: Repo, scratch: Scratch) -> Self {
        Self { repo, scratch, keys: RandomState::new(), written: Mutex::default() }
    }

    fn key(&self, path: &Path, digest: Digest) -> u64 {
        self.keys.hash_one((path.as_os_str(), digest))
    }

    /// Gives the stat of a path that was written with some content. Those of the last tick are left
    /// out, since someone may have written to their files again within it.
    pub(super) fn take_stats(&self) -> impl Fn(&Path, Digest) -> Option<IndexStat> + Sync {
        let mut written =
            std::mem::take(&mut *self.written.lock().unwrap_or_else(PoisonError::into_inner));
        let last = written.iter().map(|(_, stat)| stat.ctime).max();
        written.retain(|(_, stat)| Some(stat.ctime) < last);
        written.sort_unstable_by_key(|&(key, _)| key);
        move |path, digest| {
            let at = written.binary_search_by_key(&self.key(path, digest), |&(key, _)| key);
            Some(written[at.ok()?].1)
        }
    }
}

impl Supply for Checkout {
    fn content(&self, Version { digest, .. }: Version) -> Arc<dyn Content> {
        let blob = Id::from_digest(digest).unwrap_or(self.repo.hash_kind().null());
        let (repo, scratch) = (self.repo.clone(), self.scratch.clone());
        Arc::new(Made { repo, scratch, digest, recipe: Recipe::Blob(blob) })
    }

    fn wrote(&self, path: &Path, version: Version, file: &File) {
        if let Ok(stat) = rustix::fs::fstat(file) {
            let entry = (self.key(path, version.digest), Stamp::from(stat).index_stat());
            self.written.lock().unwrap_or_else(PoisonError::into_inner).push(entry);
        }
    }
}
