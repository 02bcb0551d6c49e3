//! Freeing what no checkpoint needs any more.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use leftoff_core::{Cancel, Declaration, Snapshot};
use leftoff_git::{Id, Repo, Result};

use super::{Needs, Pool, TAKEN_AT, lines};
use crate::checkouts::recorded_in;
use crate::lfs;
use crate::state::Origin;

/// A pool, and all that the checkpoints need of it.
struct InUse {
    pool: Pool,
    repo: Option<Repo>,
    objects: BTreeSet<Id>,
    lfs: HashSet<PathBuf>,
}

pub(crate) fn tidy(
    kept: &Path,
    checkpoints: &mut dyn Iterator<Item = io::Result<Snapshot>>,
    cancel: &Cancel,
) -> io::Result<()> {
    let mut in_use = BTreeMap::new();
    for checkpoint in checkpoints {
        cancel.check()?;
        match checkpoint.and_then(|checkpoint| note(&checkpoint, &mut in_use, cancel)) {
            Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
            _ => {}
        }
    }
    for entry in fs::read_dir(kept.join(Declaration::REPO)).into_iter().flatten().flatten() {
        match in_use.get(entry.file_name().to_string_lossy().as_ref()) {
            Some(in_use) => in_use.rebuild(cancel)?,
            None => fs::remove_dir_all(entry.path())?,
        }
    }
    Ok(())
}

fn note(
    checkpoint: &Snapshot,
    all: &mut BTreeMap<String, InUse>,
    cancel: &Cancel,
) -> io::Result<()> {
    for (root, recorded) in recorded_in(checkpoint)? {
        let state = &recorded.state;
        let (Some(kept), Some(local)) = (&checkpoint.kept, &state.local) else { continue };
        if !all.contains_key(&local.pool) {
            let pool = Pool::of(kept, local, state.hash)?;
            // A clone that is cut elsewhere may have a commit, and not its parents.
            let is_its_own = |repo: &Repo| {
                Pool::name(repo, &checkpoint.here.workspace) == local.pool
                    && fs::read_to_string(pool.folder().join(TAKEN_AT)).ok()
                        == Some(lines(&repo.shallow()))
            };
            let repo = Repo::open(&root, cancel).ok().filter(is_its_own);
            let (objects, lfs) = Default::default();
            all.insert(local.pool.clone(), InUse { pool, repo, objects, lfs });
        }
        let Some(InUse { pool, objects, lfs, .. }) = all.get_mut(&local.pool) else { continue };
        objects.extend(Needs::of(state, pool.objects()).all());
        lfs.extend(state.files.iter().filter_map(|change| match change.from {
            Origin::Filter(blob) => {
                Some(lfs::object_path(pool.folder(), lfs::pointee(pool.objects(), blob)?))
            }
            _ => None,
        }));
    }
    Ok(())
}

impl InUse {
    /// Drops what neither the repository has nor a checkpoint needs, such as the packs from before
    /// a repack. Killed, it leaves only more than is needed.
    fn rebuild(&self, cancel: &Cancel) -> Result<()> {
        let (old, kind) = (&self.pool.0, self.pool.objects().kind());
        let folder = old.git_dir.join("next");
        let _ = fs::remove_dir_all(&folder);
        if let Some(repo) = &self.repo {
            let source = super::Database::open(repo.common_dir(), kind)?;
            // Copies would be no smaller than those that are here.
            if !Pool::open(&folder, kind)?.0.take_all(&source, 0, cancel)? {
                fs::remove_dir_all(&folder)?;
            }
            Pool::open(&folder, kind)?.0.take_lfs(&source, 0, cancel)?;
        }
        let (next, needed) = (Pool::open(&folder, kind)?.0, Vec::from_iter(self.objects.clone()));
        let lacking =
            old.objects.lacked_by(&next.objects, &needed, |_| true, usize::MAX, cancel)?;
        next.take(old, &lacking.unwrap_or_default(), cancel)?;
        old.take_all(&next, u64::MAX, cancel)?;
        let kept: HashSet<_> = next.files().into_iter().collect();
        let spare = old.files().into_iter().rev().filter(|name| !kept.contains(name));
        let mut spare =
            spare.map(|name| old.git_dir.join(name)).filter(|it| !self.lfs.contains(it));
        spare.try_for_each(fs::remove_file)?;
        Ok(fs::remove_dir_all(folder)?)
    }
}
