//! The logs of a repository's SQLite databases travel with them, ignored or not.

use std::collections::BTreeSet;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{CaptureContext, open_regular};
use leftoff_worktree::{
    Scan, Stamp, Trail, Tree, database_of, has_size_of_database, relative, under,
};

/// Holds each database still, and adds its files to those that the scan could not vouch for.
pub(super) fn add_to(scan: &mut Scan, tree: &Tree<'_>, context: &CaptureContext) {
    let stamp_of = |path: &BStr| {
        let at = scan.files.binary_search_by(|(known, _)| known.as_bstr().cmp(path)).ok()?;
        Some(scan.files[at].1)
    };
    let sized = scan.files.iter().filter(|(_, stamp)| has_size_of_database(stamp.size));
    let logs = scan.files.iter().map(|(path, _)| path).chain(&scan.ignored);
    let candidates: BTreeSet<_> =
        sized.map(|(path, _)| &path[..]).chain(logs.filter_map(|log| database_of(log))).collect();

    let (trail, mut more) = (Trail::of(context), Vec::<(BString, Stamp)>::new());
    for path in candidates.into_iter().map(ByteSlice::as_bstr) {
        let database = under(tree.root, path);
        let is_tracked = tree.index.stages(path).next().is_some();
        let is_ours = is_tracked || stamp_of(path).is_some();
        // A declared one is another source's, but its log may be this one's.
        if !(is_ours || context.edited.contains(&database)) || context.excluded.contains(&database)
        {
            continue;
        }
        let Some(stamp) = stamp_of(path).or_else(|| Stamp::of(&database).ok()?) else { continue };
        trail.saw(&database, &stamp);
        let logs = trail.hold_database(&database, &context.scratch);
        let open = || trail.follow(&database, open_regular).ok();
        if is_ours && !logs.is_empty() && !context.credentials.withholds(&database, open) {
            let logs = logs.iter().filter_map(|(log, it)| Some((relative(tree.root, log)?, *it)));
            more.extend(logs.chain([(path, stamp)]).map(|(path, stamp)| (path.to_owned(), stamp)));
        }
    }
    if !more.is_empty() {
        scan.absent.retain(|path| !more.iter().any(|(added, _)| added == path));
        scan.files.append(&mut more);
        scan.files.sort_by(|a, b| a.0.cmp(&b.0));
        scan.files.dedup_by(|a, b| a.0 == b.0);
    }
}
