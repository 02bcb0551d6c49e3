use std::collections::HashMap;
use std::path::PathBuf;

use leftoff_core::{Operation, RestoreContext, Snapshot, SourceError, Version};

/// Tells each operation what the snapshot's ancestors had at its path, and adds the deletion of
/// what only they have. `versions` gives what one snapshot holds, by recorded path.
pub(crate) fn with_past(
    mut operations: Vec<Operation>,
    context: &RestoreContext<'_>,
    versions: impl Fn(&Snapshot) -> Vec<(PathBuf, Version)>,
) -> Result<Vec<Operation>, SourceError> {
    let paths = operations.iter().map(|operation| operation.path.clone().into_os_string());
    let mut places: HashMap<_, _> = paths.zip(0..).collect();
    for (at, ancestor) in context.base.into_iter().chain(context.earlier).enumerate() {
        let is_base = at == 0 && context.base.is_some();
        for (recorded, version) in versions(ancestor) {
            let place = ancestor.place(&recorded)?;
            if !context.proof.holds(ancestor, &place.path) {
                continue;
            }
            // Against a known base, a file that only an older snapshot had is the user's own.
            if (is_base || context.base.is_none()) && (context.outside || !place.outside) {
                places.entry(place.path.clone().into()).or_insert_with(|| {
                    operations.push(Operation::new(place.path.clone(), None));
                    operations.len() - 1
                });
            }
            match places.get(place.path.as_os_str()).map(|&at| &mut operations[at]) {
                Some(operation) if is_base => operation.base = Some(version),
                Some(operation) => operation.earlier.push(Some(version)),
                None => {}
            }
        }
    }
    Ok(operations)
}
