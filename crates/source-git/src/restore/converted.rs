//! Telling the target's converted files from its edited ones.

use std::path::Path;

use bstr::{BStr, ByteSlice};
use leftoff_core::{Cancel, FileKind, Operation, RestoreContext};
use leftoff_git::{ConversionLookup, Id};
use leftoff_worktree::patch::quoted;
use leftoff_worktree::{Algorithm, Memory, Observed, Stamp};
use rayon::prelude::*;

use super::Result;
use super::files::Views;
use super::target::Target;

/// The file or link at `path`, if one can be read there.
pub(super) fn observe(path: &Path, algorithm: Algorithm, cancel: &Cancel) -> Option<Observed> {
    Observed::new(path, Stamp::of(path).ok()??, algorithm, &Memory::default(), cancel).ok()
}

/// A file that the target's own checkout converted differs from its blob without being an edit.
pub(super) fn accept_converted(
    target: &Target,
    views: &Views<'_>,
    paths: &[&BStr],
    operations: &mut [Operation],
    context: &RestoreContext<'_>,
) -> Result<()> {
    let index = &target.index;
    let Some(conversions) = target.repo.conversions(index, index.attribute_files().into_iter())?
    else {
        return Ok(());
    };
    let algorithm = Algorithm::Git(target.repo.hash_kind());
    let converted = |lookup: &mut ConversionLookup, path: &BStr, operation: &Operation| {
        let committed = operation.committed?;
        let has_blob_size = || {
            let (_, size) = target.repo.objects().header(Id::from_digest(committed.digest)?)?;
            Some(Stamp::of(&operation.path).ok()??.size == size)
        };
        lookup.of(path).may_alter(|| has_blob_size() == Some(true)).then_some(())?;
        let found = observe(&operation.path, algorithm, context.cancel)?.version;
        (found.kind == FileKind::File && found.digest != committed.digest).then_some(found)
    };
    let suspects: Vec<_> = (paths.par_iter().zip(operations))
        .map_init(
            || conversions.lookup(),
            |lookup, (path, operation)| {
                Some((*path, converted(lookup, path, operation)?, operation))
            },
        )
        .flatten_iter()
        .collect();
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
