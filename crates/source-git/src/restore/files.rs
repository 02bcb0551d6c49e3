//! The operations on a repository's work tree.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bstr::{BStr, ByteSlice};
use leftoff_core::{
    Batch, Blob, Content, FileKind, Operation, Plan, RestoreContext, SourceError, Version,
};
use leftoff_git::{Id, TreeEntry, TreeView};
use leftoff_worktree::{Algorithm, database_of, folds_case, twins_of, under};
use rayon::prelude::*;

use super::content::{Made, Recipe};
use super::converted::{accept_converted, observe};
use super::index::IndexPlan;
use super::target::{Standing, Target};
use super::{Result, Sides, check_path, fetch};
use crate::lfs;
use crate::state::{Change, Origin, covers};

/// A thread plans so many paths at a time, and writes as many.
const LONGEST_RUN: usize = 512;

/// The target's HEAD and the snapshot's.
pub(super) struct Views<'a> {
    pub(super) ours: TreeView<'a>,
    pub(super) theirs: TreeView<'a>,
}

type Wanted = Option<(Version, Arc<dyn Content>)>;

struct Planner<'a> {
    target: &'a Target,
    sides: &'a Sides<'a>,
    views: &'a Views<'a>,
    index: &'a IndexPlan,
    context: &'a RestoreContext<'a>,
    patch: Option<Arc<Blob>>,
    /// The blobs that the operations read, if some may have to be fetched.
    needed: Option<Mutex<Vec<Id>>>,
    missing: Mutex<Vec<(PathBuf, String)>>,
}

/// Only paths that some side lists, or on which the two HEADs differ, need a look. So the target
/// is not scanned, and its other edits are never touched.
pub(super) fn plan(
    target: &Target,
    sides: &Sides<'_>,
    views: &Views<'_>,
    index: &IndexPlan,
    context: &RestoreContext<'_>,
    plan: &mut Plan,
) -> Result<()> {
    let past = sides.base.iter().chain(sides.earlier.iter().filter(|_| sides.base.is_none()));
    let listed = past
        .chain([&sides.wanted])
        .flat_map(|side| &side.state.files)
        .map(|change| change.path.as_bstr());
    let mut paths: Vec<_> = listed.chain(index.skip_changed.iter().map(AsRef::as_ref)).collect();
    let differing = Vec::from_iter(views.ours.differing().chain(views.theirs.differing()));
    let has_moved = |path: &&BStr| views.ours.get(path) != views.theirs.get(path);
    paths.par_extend(differing.into_par_iter().filter(has_moved));
    // A database's log must not arrive unless the database is the snapshot's too.
    let databases = paths.iter().filter_map(|path| Some(database_of(path)?.as_bstr()));
    paths.extend(Vec::from_iter(databases.filter(|path| views.theirs.get(path).is_some())));
    // The disk's owner of a name must be known before another spelling of it is written.
    if folds_case(&target.root) {
        paths.extend(twins_of(&paths, target.index.entries().map(|indexed| indexed.path)));
    }
    paths.par_sort();
    paths.dedup();
    paths.par_iter().try_for_each(|path| check_path(path))?;

    let is_partial =
        target.repo.partial_filter().is_some() || sides.wanted.state.history.filter.is_some();
    let (needed, missing) = (is_partial.then(Mutex::default), Mutex::default());
    let patch =
        context.snapshot.blob(sides.wanted.entry.patch_file.as_ref()).cloned().map(Arc::new);
    let planner = Planner { target, sides, views, index, context, patch, needed, missing };
    let runs =
        paths.chunk_by(|a, b| split(a).0 == split(b).0).flat_map(|it| it.chunks(LONGEST_RUN));
    let runs = Vec::from_iter(runs).into_par_iter().map(|run| planner.run(run));
    let (mut paths, mut operations, mut batches) = (Vec::new(), Vec::new(), Vec::new());
    for Run { single, batch } in runs.collect::<Result<Vec<_>>>()? {
        for (path, operation) in single {
            paths.push(path);
            operations.push(operation);
        }
        batches.extend((!batch.files.is_empty()).then_some(batch));
    }
    if let Some(needed) = &planner.needed {
        fetch::blobs(target, &locked(needed), &sides.wanted.state)?;
    }
    if target.standing == Standing::Existing {
        accept_converted(target, views, &paths, &mut operations, context)?;
    }
    let mut missing = std::mem::take(&mut *locked(&planner.missing));
    missing.sort();
    plan.append(Plan { operations, batches, missing, ..Plan::default() });
    Ok(())
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A path's folder and name.
fn split(path: &BStr) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

/// What some paths of one folder come to.
struct Run<'a> {
    single: Vec<(&'a BStr, Operation)>,
    batch: Batch,
}

impl Planner<'_> {
    fn run<'a>(&self, paths: &[&'a BStr]) -> Result<Run<'a>> {
        let (mut single, mut files) = (Vec::new(), Vec::new());
        for &path in paths {
            let operation = self.operation(path)?;
            let Operation { wanted, committed, base, earlier, is_work, .. } = &operation;
            let has_past = committed.or(*base).is_some() || !earlier.is_empty();
            match wanted {
                Some((version, _)) if self.context.takes_batches && !has_past && !is_work => {
                    files.push((OsStr::from_bytes(split(path).1).into(), *version));
                }
                _ => single.push((path, operation)),
            }
        }
        files.shrink_to_fit();
        let folder = under(&self.target.root, paths.first().map_or(b"", |path| split(path).0));
        Ok(Run { single, batch: Batch { folder, files, supply: self.target.checkout.clone() } })
    }

    fn operation(&self, path: &BStr) -> Result<Operation> {
        let (wanted, target) = (&self.sides.wanted, self.target);
        let committed = self.views.ours.get(path).and_then(TreeEntry::version);
        let mut base =
            self.sides.base.as_ref().and_then(|base| base.listed(path)).unwrap_or(committed);
        let mut earlier: Vec<_> =
            self.sides.earlier.iter().filter_map(|earlier| earlier.listed(path)).collect();
        if target.index.stages(path).any(|indexed| indexed.flags.skip_worktree) {
            earlier.push(None);
        }
        let change = wanted.change(path);
        let content = match change.map(|change| self.content_of(change)).transpose()? {
            Some(Some(content)) => content,
            Some(None) => {
                // Its content did not arrive, which must not take back what an ancestor brought.
                (base, earlier) = (committed, Vec::new());
                self.checkout(path)
            }
            None if covers(&wanted.state.index.skip_worktree, path)
                || self.index.stays_sparse(target, path) =>
            {
                None
            }
            None if base.is_some_and(|base| base.kind == FileKind::Folder)
                && self.has_files_under(path) =>
            {
                Some((Version { loose_mode: true, ..Version::folder(0o755) }, Arc::new(()) as _))
            }
            None => self.checkout(path),
        };
        Ok(Operation {
            path: under(&target.root, path),
            wanted: content,
            committed,
            base,
            earlier,
            is_work: change.is_some(),
        })
    }

    /// A folder with files in it is listed only while its mode is unusual.
    fn has_files_under(&self, folder: &BStr) -> bool {
        let (wanted, prefix) = (&self.sides.wanted, [folder.as_bytes(), b"/"].concat());
        let files = &wanted.state.files;
        let mut listed = files[files.partition_point(|change| change.path < prefix)..]
            .iter()
            .take_while(|change| change.path.starts_with(&prefix));
        let index = self.index.next.as_ref().unwrap_or(&self.target.index);
        let mut tracked = index.entries_under(&prefix);
        listed.any(|change| change.version.is_some())
            || tracked.any(|indexed| wanted.listed(indexed.path).is_none())
    }

    fn checkout(&self, path: &BStr) -> Wanted {
        let entry = self.views.theirs.get(path)?;
        self.made(entry.version()?, Recipe::Blob(entry.id))
    }

    fn made(&self, version: Version, recipe: Recipe) -> Wanted {
        if let Some(needed) = &self.needed
            && let Recipe::Blob(blob) | Recipe::Crlf(blob) | Recipe::Patch { old: Some(blob), .. } =
                recipe
        {
            locked(needed).push(blob);
        }
        Some((
            version,
            Arc::new(Made {
                repo: self.target.repo.clone(),
                scratch: self.context.scratch.clone(),
                digest: version.digest,
                recipe,
            }),
        ))
    }

    /// `None` if the content cannot be had.
    fn content_of(&self, change: &Change) -> Result<Option<Wanted>> {
        let (wanted, path) = (&self.sides.wanted, change.path.as_bstr());
        let Some(version) = change.version else { return Ok(Some(None)) };
        let damaged = || SourceError::Refused(format!("it has no content for {path:?}"));
        let recipe = match change.from {
            _ if version.kind == FileKind::Folder => {
                return Ok(Some(Some((version, Arc::new(())))));
            }
            Origin::Nowhere => return Err(damaged()),
            Origin::File => {
                return Ok(wanted
                    .whole
                    .get(path)
                    .copied()
                    .flatten()
                    .map(|blob| Some((version, Arc::new(blob.clone()) as _))));
            }
            Origin::Blob => Recipe::Blob(Id::from_digest(version.digest).ok_or_else(damaged)?),
            Origin::Crlf(blob) => Recipe::Crlf(blob),
            Origin::Patch(offset, length) => {
                let Some(patch) = &self.patch else {
                    return Ok(None);
                };
                let old = self
                    .views
                    .theirs
                    .get(path)
                    .filter(|old| old.version().is_some())
                    .map(|old| old.id);
                let indexed = self.target.index.stages(path).next();
                let checkout = indexed
                    .filter(|indexed| Some(indexed.entry.id) == old)
                    .map(|indexed| (under(&self.target.root, path), indexed.stat.size));
                Recipe::Patch { patch: patch.clone(), offset, length, old, checkout }
            }
            Origin::Filter(blob) => match self.filtered(blob, path, version) {
                Some(recipe) => recipe,
                None => return Ok(None),
            },
        };
        Ok(Some(self.made(version, recipe)))
    }

    fn filtered(&self, blob: Id, path: &BStr, version: Version) -> Option<Recipe> {
        let (repo, wanted) = (&self.target.repo, &self.sides.wanted);
        if let Some(pointee) = lfs::pointee(repo.objects(), blob) {
            let carried = wanted
                .state
                .history
                .lfs
                .iter()
                .find(|(id, _)| *id == pointee)
                .and_then(|(_, name)| wanted.snapshot.blob(Some(name)));
            let pool = self.target.pool.iter().map(|pool| pool.folder());
            let stored = || {
                let mut folders = pool.chain([repo.common_dir()]);
                folders.find_map(|folder| Blob::from_file(lfs::object_path(folder, pointee)).ok())
            };
            if let Some(object) = carried.cloned().or_else(stored) {
                return Some(Recipe::Copy(object.into()));
            }
        }
        let filter = lfs::reversible_filter(repo, blob).unwrap_or("lfs");
        let is_set_up = ["smudge", "process"]
            .iter()
            .any(|key| repo.setting(&format!("filter.{filter}.{key}")).is_some());
        let absolute = under(&self.target.root, path);
        if is_set_up
            || observe(&absolute, Algorithm::of(version.digest), self.context.cancel)
                .is_some_and(|found| found.version.digest == version.digest)
        {
            let attributes_from = wanted.state.setup.refs.head.commit;
            return Some(Recipe::Filter { blob, path: path.to_owned(), filter, attributes_from });
        }
        locked(&self.missing).push((
            absolute,
            format!("its content needs git's {filter} filter, which is not set up here"),
        ));
        None
    }
}
