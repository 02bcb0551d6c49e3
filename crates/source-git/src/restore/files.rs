//! The operations on a repository's work tree.

use std::collections::BTreeSet;
use std::sync::Arc;

use bstr::{BStr, ByteSlice};
use leftoff_core::{
    Blob, Content, FileKind, Operation, Plan, RestoreContext, SourceError, Version,
};
use leftoff_git::{Conversion, Id, TreeEntry, TreeView};
use leftoff_worktree::patch::quoted;
use leftoff_worktree::{Algorithm, Memory, Observed, Stamp, under};

use super::content::{Made, Recipe};
use super::index::IndexPlan;
use super::target::{Standing, Target};
use super::{Result, Sides, check_path, objects};
use crate::lfs;
use crate::state::{Change, Origin, covers};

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
    context: &'a RestoreContext<'a>,
    /// The blobs that the operations read.
    needed: Vec<Id>,
    missing: &'a mut Vec<(std::path::PathBuf, String)>,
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
) -> Result<Vec<Operation>> {
    let past = sides.base.iter().chain(sides.earlier.iter().filter(|_| sides.base.is_none()));
    let listed = past
        .chain([&sides.wanted])
        .flat_map(|side| &side.state.files)
        .map(|change| change.path.as_bstr());
    let moved = views
        .ours
        .differing()
        .chain(views.theirs.differing())
        .filter(|path| views.ours.get(path) != views.theirs.get(path));
    let paths: BTreeSet<_> =
        listed.chain(moved).chain(index.skip_changed.iter().map(AsRef::as_ref)).collect();

    let mut planner =
        Planner { target, sides, views, context, needed: Vec::new(), missing: &mut plan.missing };
    let mut operations = Vec::new();
    for path in paths {
        check_path(path)?;
        operations.extend(planner.operation(path, index)?.map(|operation| (path, operation)));
    }
    if target.repo.partial_filter().is_some() || sides.wanted.state.history.filter.is_some() {
        objects::require(target, &planner.needed, &sides.wanted.state)?;
    }
    if target.standing == Standing::Existing {
        accept_converted(target, views, &mut operations, context)?;
    }
    Ok(operations.into_iter().map(|(_, operation)| operation).collect())
}

impl Planner<'_> {
    fn operation(&mut self, path: &BStr, index: &IndexPlan) -> Result<Option<Operation>> {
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
                || index.stays_sparse(target, path) =>
            {
                None
            }
            None if base.is_some_and(|base| base.kind == FileKind::Folder)
                && self.has_files_under(path, index) =>
            {
                Some((Version { loose_mode: true, ..Version::folder(0o755) }, Arc::new(()) as _))
            }
            None => self.checkout(path),
        };
        Ok(Some(Operation {
            path: under(&target.root, path),
            wanted: content,
            committed,
            base,
            earlier,
            is_work: change.is_some(),
        }))
    }

    /// A folder with files in it is listed only while its mode is unusual.
    fn has_files_under(&self, folder: &BStr, index: &IndexPlan) -> bool {
        let (wanted, prefix) = (&self.sides.wanted, [folder.as_bytes(), b"/"].concat());
        let files = &wanted.state.files;
        let mut listed = files[files.partition_point(|change| change.path < prefix)..]
            .iter()
            .take_while(|change| change.path.starts_with(&prefix));
        let index = index.next.as_ref().unwrap_or(&self.target.index);
        let mut tracked = index.entries_under(&prefix);
        listed.any(|change| change.version.is_some())
            || tracked.any(|indexed| wanted.listed(indexed.path).is_none())
    }

    fn checkout(&mut self, path: &BStr) -> Wanted {
        let entry = self.views.theirs.get(path)?;
        self.needed.extend(entry.version().map(|_| entry.id));
        self.made(entry.version()?, Recipe::Blob(entry.id))
    }

    fn made(&self, version: Version, recipe: Recipe) -> Wanted {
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
    fn content_of(&mut self, change: &Change) -> Result<Option<Wanted>> {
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
                let Some(patch) = wanted.snapshot.blob(wanted.entry.patch_file.as_ref()) else {
                    return Ok(None);
                };
                let old = self
                    .views
                    .theirs
                    .get(path)
                    .filter(|old| old.version().is_some())
                    .map(|old| old.id);
                Recipe::Patch { patch: patch.clone(), offset, length, old }
            }
            Origin::Filter(blob) => match self.filtered(blob, path, version) {
                Some(recipe) => recipe,
                None => return Ok(None),
            },
        };
        if let Recipe::Blob(blob) | Recipe::Crlf(blob) | Recipe::Patch { old: Some(blob), .. } =
            recipe
        {
            self.needed.push(blob);
        }
        Ok(Some(self.made(version, recipe)))
    }

    fn filtered(&mut self, blob: Id, path: &BStr, version: Version) -> Option<Recipe> {
        let (repo, wanted) = (&self.target.repo, &self.sides.wanted);
        if let Some(pointee) = lfs::pointee(repo, blob) {
            let carried = wanted
                .state
                .history
                .lfs
                .iter()
                .find(|(id, _)| *id == pointee)
                .and_then(|(_, name)| wanted.snapshot.blob(Some(name)));
            let stored = || Blob::from_file(lfs::object_path(repo, pointee)).ok();
            if let Some(object) = carried.cloned().or_else(stored) {
                return Some(Recipe::Copy(object));
            }
        }
        let filter = lfs::reversible_filter(repo, blob).unwrap_or("lfs");
        let is_set_up = ["smudge", "process"]
            .iter()
            .any(|key| repo.setting(&format!("filter.{filter}.{key}")).is_some());
        let absolute = under(&self.target.root, path);
        if is_set_up
            || observe(&absolute, Algorithm::of(version.digest), self.context)
                .is_some_and(|found| found.digest == version.digest)
        {
            let attributes_from = wanted.state.setup.refs.head.commit;
            return Some(Recipe::Filter { blob, path: path.to_owned(), attributes_from });
        }
        self.missing.push((
            absolute,
            format!("its content needs git's {filter} filter, which is not set up here"),
        ));
        None
    }
}

fn observe(
    path: &std::path::Path,
    algorithm: Algorithm,
    context: &RestoreContext<'_>,
) -> Option<Version> {
    let stamp = Stamp::of(path).ok()??;
    Some(Observed::new(path, stamp, algorithm, &Memory::default(), context.cancel).ok()?.version)
}

/// A file that the target's own checkout converted differs from its blob without being an edit.
fn accept_converted(
    target: &Target,
    views: &Views<'_>,
    operations: &mut [(&BStr, Operation)],
    context: &RestoreContext<'_>,
) -> Result<()> {
    let attribute_files = (0..target.index.len())
        .map(|at| target.index.path(at))
        .filter(|path| path.ends_with(b".gitattributes"));
    let Some(conversions) = target.repo.conversions(&target.index, attribute_files)? else {
        return Ok(());
    };
    let (mut lookup, algorithm) = (conversions.lookup(), Algorithm::Git(target.repo.hash_kind()));
    let mut suspects = Vec::new();
    for (path, operation) in operations.iter_mut().filter(|(path, operation)| {
        operation.committed.is_some() && lookup.of(path) != Conversion::None
    }) {
        let is_converted = |found: &Version| {
            found.kind == FileKind::File
                && operation.committed.is_some_and(|committed| committed.digest != found.digest)
        };
        if let Some(found) = observe(&operation.path, algorithm, context).filter(is_converted) {
            suspects.push((*path, found, operation));
        }
    }
    if suspects.is_empty() {
        return Ok(());
    }
    let paths: Vec<_> =
        suspects.iter().flat_map(|(path, ..)| [quoted("", path), vec![b'\n']].concat()).collect();
    // If a filter fails, the files count as edits, which is the safe side.
    let cleaned =
        target.repo.git("hash-object").arg("--stdin-paths").feed(paths).unwrap_or_default();
    for ((path, found, operation), cleaned) in suspects.into_iter().zip(cleaned.lines()) {
        if Id::from_hex(cleaned) == views.ours.get(path).map(|committed| committed.id) {
            operation.earlier.push(Some(found));
        }
    }
    Ok(())
}
