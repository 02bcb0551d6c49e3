//! A checkpoint's repositories, read file by file from their pools.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{
    Arrival, Blob, Cancel, Content, FileKind, Files, KeptFile, Scratch, Snapshot, Version,
};
use leftoff_git::{CommitFiles, Error, Id, Objects};
use leftoff_worktree::{relative, under};

use crate::lfs;
use crate::pool::Pool;
use crate::restore::Recorded;
use crate::state::{Change, Origin, RepoState, covers};

/// Inner ones first.
pub(crate) struct Checkouts(Vec<Checkout>);

pub(crate) struct Checkout {
    pub(crate) root: PathBuf,
    pub(crate) state: RepoState,
    whole: HashMap<BString, Blob>,
    pub(crate) pool: Pool,
    committed: Option<CommitFiles>,
    scratch: Scratch,
}

struct Committed(Arc<Objects>, Id, Scratch);

struct Lfs(PathBuf);

fn damaged(error: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, error.to_string())
}

pub(crate) fn lost(error: Error) -> io::Error {
    if let Error::Io(error) = error { error } else { damaged(error) }
}

impl Content for Committed {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.write_blob(self.1, out, &self.2, &Cancel::default()).map_err(lost)
    }
}

impl Content for Lfs {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        io::copy(&mut std::fs::File::open(&self.0).map_err(damaged)?, out).map(drop)
    }
}

/// Each repository that is recorded in a checkpoint, with its root here.
pub(crate) fn recorded_in(checkpoint: &Snapshot) -> io::Result<Vec<(PathBuf, Recorded<'_>)>> {
    let mut all = Vec::new();
    for entry in checkpoint.manifest.repos.iter().filter(|_| checkpoint.kept.is_some()) {
        let root = checkpoint.place(&entry.path).map_err(damaged)?.path;
        all.extend(Recorded::read(checkpoint, entry).map_err(damaged)?.map(|it| (root, it)));
    }
    Ok(all)
}

impl Checkouts {
    pub(crate) fn of(checkpoint: &Snapshot, scratch: &Scratch) -> io::Result<Self> {
        let mut all = Vec::new();
        for (root, Recorded { state, whole, .. }) in recorded_in(checkpoint)? {
            let (Some(kept), Some(local)) = (&checkpoint.kept, &state.local) else { continue };
            let pool = Pool::of(kept, local, state.hash).map_err(lost)?;
            let files = |commit| CommitFiles::new(pool.objects().clone(), commit);
            let committed = state.setup.refs.head.commit.map(files).transpose().map_err(lost)?;
            let whole = whole.into_iter().filter_map(|(path, it)| Some((path.into(), it?.clone())));
            let (whole, scratch) = (whole.collect(), scratch.clone());
            all.push(Checkout { root, state, whole, pool, committed, scratch });
        }
        all.sort_by(|a, b| b.root.cmp(&a.root));
        Ok(Self(all))
    }
}

impl Files for Checkouts {
    fn get(&self, path: &Path) -> io::Result<Option<KeptFile>> {
        let around = self.0.iter().filter_map(|it| Some(it.get(relative(&it.root, path)?)));
        around.filter_map(Result::transpose).next().transpose()
    }

    fn suspects(&self, other: &Snapshot) -> io::Result<Vec<PathBuf>> {
        let (others, mut paths) = (recorded_in(other)?, Vec::new());
        for checkout in &self.0 {
            let same = others.iter().find(|(root, _)| *root == checkout.root);
            let own = checkout.suspects(same.map(|(_, recorded)| &recorded.state))?;
            paths.extend(own.iter().map(|path| under(&checkout.root, path)));
        }
        Ok(paths)
    }

    fn arrivals(&self, earlier: &Snapshot) -> io::Result<Vec<Arrival>> {
        let Some(any) = self.0.first() else { return Ok(Vec::new()) };
        let (earlier, mut all) = (Self::of(earlier, &any.scratch)?, Vec::new());
        for checkout in &self.0 {
            all.extend(checkout.arrivals(earlier.0.iter().find(|it| it.root == checkout.root))?);
        }
        Ok(all)
    }

    fn folders(&self) -> Vec<(PathBuf, Version)> {
        let folders = self.0.iter().flat_map(|checkout| {
            checkout.state.files.iter().filter_map(|Change { path, version, .. }| {
                Some((
                    under(&checkout.root, path),
                    version.filter(|it| it.kind == FileKind::Folder)?,
                ))
            })
        });
        folders.collect()
    }
}

impl Checkout {
    pub(crate) fn get(&self, path: &BStr) -> io::Result<Option<KeptFile>> {
        let Some(change) = self.state.change(path) else {
            let is_there = |_: &_| !covers(&self.state.index.skip_worktree, path);
            let Some(committed) = self.committed.as_ref().filter(is_there) else { return Ok(None) };
            let entry = committed.get(path).map_err(lost)?;
            return entry.and_then(|it| Some(self.blob(it.version()?, it.id))).transpose();
        };
        let Some(version) = change.version.filter(|it| it.kind != FileKind::Folder) else {
            return Ok(None);
        };
        let no_content = || damaged(format!("the checkpoint has no content for {path:?}"));
        let mut file = match change.from {
            Origin::Blob => {
                self.blob(version, Id::from_digest(version.digest).ok_or_else(no_content)?)?
            }
            Origin::Filter(blob) => {
                let pointee = lfs::pointee(self.pool.objects(), blob).ok_or_else(no_content)?;
                let object = lfs::object_path(self.pool.folder(), pointee);
                KeptFile::new(version, object.metadata().map_err(damaged)?.len(), Lfs(object))
            }
            _ => {
                let blob = self.whole.get(path).ok_or_else(no_content)?;
                KeptFile::new(version, blob.size(), blob.clone())
            }
        };
        file.disproves = change.disproves.map(Id::digest);
        Ok(Some(file))
    }

    /// A partial clone's may not be here, which shows only if it is read.
    pub(crate) fn blob(&self, version: Version, id: Id) -> io::Result<KeptFile> {
        let objects = self.pool.objects();
        let size = objects.header(id).map_or(0, |(_, size)| size);
        Ok(KeptFile::new(version, size, Committed(objects.clone(), id, self.scratch.clone())))
    }

    fn suspects(&self, other: Option<&RepoState>) -> io::Result<Vec<BString>> {
        let differs = |change: &&Change| {
            let theirs = other.and_then(|other| other.change(change.path.as_bstr()));
            theirs.is_none_or(|theirs| theirs.version != change.version)
        };
        let mut paths: Vec<_> =
            self.state.files.iter().filter(differs).map(|it| it.path.clone()).collect();
        let objects = self.pool.objects();
        let comparable =
            other.filter(|it| it.index.skip_worktree == self.state.index.skip_worktree);
        let theirs =
            comparable.and_then(|it| it.setup.refs.head.commit).filter(|&id| objects.has(id));
        if let Some(ours) = self.state.setup.refs.head.commit {
            paths
                .extend(objects.changes(theirs, ours).map_err(lost)?.into_iter().map(|it| it.path));
        }
        Ok(paths)
    }
}
