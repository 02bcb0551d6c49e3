use std::collections::BTreeMap;
use std::path::PathBuf;

use leftoff_core::{Operation, RestoreContext, Snapshot, SourceError, Version};

/// Tells each operation what the snapshot's ancestors had at its path, and adds the deletion of
/// what only they have. `versions` gives what one snapshot holds, by recorded path.
pub(crate) fn with_past(
    operations: Vec<Operation>,
    context: &RestoreContext<'_>,
    versions: impl Fn(&Snapshot) -> Vec<(PathBuf, Version)>,
) -> Result<Vec<Operation>, SourceError> {
    let mut by_path: BTreeMap<_, _> =
        operations.into_iter().map(|operation| (operation.path.clone(), operation)).collect();
    for (at, ancestor) in context.base.into_iter().chain(context.earlier).enumerate() {
        let is_base = at == 0 && context.base.is_some();
        for (recorded, version) in versions(ancestor) {
            let place = ancestor.place(&recorded)?;
            // Against a known base, a file that only an older snapshot had is the user's own.
            if (is_base || context.base.is_none()) && (context.outside || !place.outside) {
                by_path
                    .entry(place.path.clone())
                    .or_insert_with(|| Operation::new(place.path.clone(), None));
            }
            match by_path.get_mut(&place.path) {
                Some(operation) if is_base => operation.base = Some(version),
                Some(operation) => operation.earlier.push(Some(version)),
                None => {}
            }
        }
    }
    Ok(by_path.into_values().collect())
}
