//! Telling which of the target's files git takes for unchanged.

use std::path::Path;

use bstr::{BStr, ByteSlice};
use leftoff_core::{Cancel, FileKind, Operation, RestoreContext, Version};
use leftoff_git::{Conversion, Conversions, Id};
use leftoff_worktree::patch::quoted;
use leftoff_worktree::{Algorithm, Memory, Observed, Stamp};
use rayon::prelude::*;

use super::Result;
use super::files::Views;
use super::target::Target;

/// Tells each operation, whose path is in `paths`, what git knows of its file.
pub(super) fn note_unedited(
    target: &Target,
    views: &Views<'_>,
    paths: &[&BStr],
    operations: &mut [Operation],
    context: &RestoreContext<'_>,
) -> Result<()> {
    let index = &target.index;
    if let Some(conversions) = target.repo.conversions(index, index.attribute_files())? {
        accept_converted(target, views, &conversions, paths, operations, context);
        return Ok(());
    }
    paths.par_iter().zip(operations).for_each(|(path, operation)| {
        // A rule that is gone may have converted the file, so git's word serves only to replace it.
        let wanted = operation.wanted.as_ref().map(|(version, _)| version.digest);
        if operation.committed.is_some_and(|committed| wanted != Some(committed.digest))
            && index.staged(path) == views.ours.get(path)
        {
            let stamp = Stamp::of(&operation.path).ok().flatten();
            let clean = stamp.filter(|stamp| stamp.is_clean_in(index, path));
            operation.unedited = clean.map(|stamp| stamp.fingerprint());
        }
    });
    Ok(())
}

/// The file or link at `path`, if one can be read there.
pub(super) fn observe(path: &Path, algorithm: Algorithm, cancel: &Cancel) -> Option<Observed> {
    Observed::new(path, Stamp::of(path).ok()??, algorithm, &Memory::default(), cancel).ok()
}

/// A file that the target's own checkout converted differs from its blob without being an edit.
fn accept_converted(
    target: &Target,
    views: &Views<'_>,
    conversions: &Conversions,
    paths: &[&BStr],
    operations: &mut [Operation],
    context: &RestoreContext<'_>,
) {
    let (mut lookup, algorithm) = (conversions.lookup(), Algorithm::Git(target.repo.hash_kind()));
    let mut suspects = Vec::new();
    for (path, operation) in paths.iter().zip(operations).filter(|(path, operation)| {
        operation.committed.is_some() && lookup.of(path) != Conversion::None
    }) {
        let is_converted = |found: &Version| {
            found.kind == FileKind::File
                && operation.committed.is_some_and(|committed| committed.digest != found.digest)
        };
        if let Some(found) = observe(&operation.path, algorithm, context.cancel)
            .map(|found| found.version)
            .filter(is_converted)
        {
            suspects.push((*path, found, operation));
        }
    }
    if suspects.is_empty() {
        return;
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
}
