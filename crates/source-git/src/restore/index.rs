//! The index after the restore: the snapshot's, with the target's unrelated staged changes kept.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{Cancel, SourceError};
use leftoff_git::{
    Conversion, ConversionLookup, Conversions, Flags, Index, IndexEntry, IndexStat, Repo,
};
use leftoff_worktree::{Algorithm, under};
use rayon::prelude::*;

use super::converted::observe;
use super::files::Views;
use super::target::Target;
use super::{Result, Sides, check_path};
use crate::state::{IndexState, Slot, covers};

pub(super) struct IndexPlan {
    /// `None` if the target's is right as it is.
    pub(super) next: Option<Index>,
    /// The paths that enter or leave the checkout.
    pub(super) skip_changed: Vec<BString>,
    /// The target chose a sparse checkout, and the snapshot has no say in that.
    keeps_own_sparseness: bool,
}

impl IndexPlan {
    /// Whether a path that the snapshot leaves as committed stays out of the checkout.
    pub(super) fn stays_sparse(&self, target: &Target, path: &BStr) -> bool {
        self.keeps_own_sparseness
            && target.index.stages(path).any(|indexed| indexed.flags.skip_worktree)
    }
}

pub(super) fn plan(
    target: &Target,
    sides: &Sides<'_>,
    views: &Views<'_>,
    conflicts: &mut Vec<PathBuf>,
) -> Result<IndexPlan> {
    let mut slots = changed_slots(target, sides, views, conflicts)?;
    let (wanted, ours) = (&sides.wanted.state, &target.index);
    let base = sides.base.as_ref().map(|base| &base.state);
    let sets_sparseness = wanted.setup.settings.is_sparse()
        || base.is_some_and(|base| base.setup.settings.is_sparse());
    let keeps_own_sparseness = target.setup.settings.is_sparse() && !sets_sparseness;
    let flags_for = |path: &BStr, old: Flags| {
        let is_own = |list: fn(&IndexState) -> &Vec<BString>| {
            !base.is_some_and(|base| covers(list(&base.index), path))
        };
        let keeps_skip = old.skip_worktree
            && !sets_sparseness
            && is_own(|index| &index.skip_worktree)
            && sides.wanted.change(path).is_none();
        Flags {
            skip_worktree: keeps_skip || covers(&wanted.index.skip_worktree, path),
            assume_unchanged: (old.assume_unchanged && is_own(|index| &index.assume_unchanged))
                || covers(&wanted.index.assume_unchanged, path),
            ..old
        }
    };
    // Git calls a file changed if its size is not the recorded one, unless none is recorded.
    let converted: BTreeSet<_> = wanted
        .files
        .iter()
        .filter(|change| change.clean)
        .map(|change| change.path.as_bstr())
        .collect();
    if slots.is_empty()
        && converted.is_empty()
        && ours.entries().all(|indexed| flags_for(indexed.path, indexed.flags) == indexed.flags)
    {
        return Ok(IndexPlan { next: None, skip_changed: Vec::new(), keeps_own_sparseness });
    }

    let (mut entries, mut skip_changed) = (Vec::new(), Vec::new());
    let (seconds, nanoseconds) = ours.written_at();
    for indexed in ours.entries().filter(|indexed| !slots.contains_key(indexed.path)) {
        // A stat from the tick in which the old index was written proves nothing in a newer one.
        let is_racy = (i64::from(indexed.stat.ctime.secs), indexed.stat.ctime.nsecs)
            >= (seconds, nanoseconds);
        let stat = if is_racy || converted.contains(indexed.path) {
            IndexStat::default()
        } else {
            indexed.stat
        };
        entries.push(IndexEntry { stat, ..indexed });
    }
    for (&path, slot) in &mut slots {
        let flags = Flags {
            intent_to_add: slot.intent_to_add,
            ..ours.stages(path).next().map(|indexed| indexed.flags).unwrap_or_default()
        };
        entries.extend(slot.stages.iter().map(|&(stage, entry)| IndexEntry {
            path,
            entry,
            stage,
            flags,
            stat: IndexStat::default(),
        }));
    }
    entries.sort_by_key(|indexed| (indexed.path, indexed.stage));
    let mut next = Index::empty(target.repo.hash_kind());
    for indexed in entries {
        let flags = flags_for(indexed.path, indexed.flags);
        skip_changed.extend(
            (flags.skip_worktree != indexed.flags.skip_worktree).then(|| indexed.path.to_owned()),
        );
        next.push(IndexEntry { flags, ..indexed });
    }
    Ok(IndexPlan { next: Some(next), skip_changed, keeps_own_sparseness })
}

fn changed_slots<'a>(
    target: &Target,
    sides: &'a Sides<'_>,
    views: &'a Views<'_>,
    conflicts: &mut Vec<PathBuf>,
) -> Result<BTreeMap<&'a BStr, Slot>> {
    let staged = sides.wanted.state.index.staged.iter().map(|staged| staged.path.as_bstr());
    let (mut slots, mut kept) = (BTreeMap::new(), Vec::new());
    for path in staged
        .chain(views.ours.differing())
        .chain(views.theirs.differing())
        .collect::<BTreeSet<_>>()
    {
        let wanted = sides
            .wanted
            .state
            .index
            .slot(path)
            .cloned()
            .unwrap_or_else(|| Slot::of(views.theirs.get(path)));
        let (found, committed) = (Slot::read(&target.index, path), Slot::of(views.ours.get(path)));
        if found == wanted {
            continue;
        }
        let is_sorted = wanted.stages.is_sorted_by(|a, b| 0 < a.0 && a.0 < b.0);
        if !is_sorted
            || wanted
                .stages
                .iter()
                .any(|(stage, entry)| *stage > 3 || entry.id.kind() != target.repo.hash_kind())
        {
            return Err(SourceError::Refused(format!("its index entry for {path:?} is damaged")));
        }
        let base =
            sides.base.as_ref().and_then(|base| base.state.index.slot(path)).unwrap_or(&committed);
        if found != committed && found != *base {
            if wanted == *base {
                kept.extend((!found.stages.is_empty()).then_some((path, wanted)));
                continue;
            }
            // Staging what an ancestor had on disk, or what is about to be there, adds no content.
            let is_on_disk =
                |side: &super::Recorded<'_>| match (&found.stages[..], side.listed(path)) {
                    ([(0, entry)], Some(Some(version))) => {
                        found.intent_to_add || entry.id.digest() == version.digest
                    }
                    (stages, listed) => stages.is_empty() && listed == Some(None),
                };
            if !sides
                .ancestors()
                .chain([&sides.wanted])
                .any(|side| side.state.index.slot(path) == Some(&found) || is_on_disk(side))
            {
                conflicts.push(under(&target.root, path));
            }
        }
        check_path(path)?;
        slots.insert(path, wanted);
    }
    // An index with both `x` and `x/y` cannot be committed.
    let filled = slots.iter().filter(|(_, slot)| !slot.stages.is_empty());
    let files: BTreeSet<_> = filled.map(|(path, _)| path.as_bytes()).collect();
    let folders: BTreeSet<_> = files.iter().flat_map(|path| folders_of(path)).collect();
    for (path, wanted) in kept {
        if folders.contains(path.as_bytes()) || folders_of(path).any(|it| files.contains(it)) {
            conflicts.push(under(&target.root, path));
            slots.insert(path, wanted);
        }
    }
    Ok(slots)
}

fn folders_of(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.find_iter("/").map(|slash| &path[..slash])
}

/// Gives each entry that has no stat that of its file, if that matches. Git would use one core.
fn fill_in_stats(index: &mut Index, repo: &Repo, cancel: &Cancel) -> Result<()> {
    let conversions = repo.conversions(index, index.attribute_files().into_iter())?;
    let lookup = || conversions.as_ref().map(Conversions::lookup);
    let matching = |lookup: &mut Option<ConversionLookup>, at| {
        let indexed = Some(index.entry(at))
            .filter(|indexed| indexed.stat == IndexStat::default() && indexed.is_staged())?;
        // Only git can say whether a file that it converts matches.
        if lookup.as_mut().is_some_and(|lookup| lookup.of(indexed.path) != Conversion::None) {
            return None;
        }
        let (staged, algorithm) = (indexed.entry.version()?, Algorithm::Git(repo.hash_kind()));
        let found = observe(&under(repo.root(), indexed.path), algorithm, cancel)?;
        (found.is_settled && found.version.agrees_with(&staged))
            .then(|| (at, found.stamp.index_stat()))
    };
    let stats: Vec<_> =
        (0..index.len()).into_par_iter().map_init(lookup, matching).flatten_iter().collect();
    stats.into_iter().for_each(|(at, stat)| index.set_stat(at, stat));
    Ok(())
}

/// Puts a new index in place under git's lock.
pub(super) fn write(mut index: Index, repo: &Repo, cancel: &Cancel) -> Result<()> {
    fill_in_stats(&mut index, repo, cancel)?;
    let [next, next_lock, lock] =
        ["index.leftoff", "index.leftoff.lock", "index.lock"].map(|name| repo.git_dir().join(name));
    let _ = fs::remove_file(next_lock);
    index.write(&next)?;
    // These only fill in git's caches of stats and tree ids, and fail where there are conflicts.
    let _ = repo
        .git("update-index")
        .args(["-q", "--unmerged", "--refresh"])
        .env("GIT_INDEX_FILE", &next)
        .run();
    let _ = repo.git("write-tree").arg("--missing-ok").env("GIT_INDEX_FILE", &next).run();
    leftoff_worktree::flush(&[&next])?;
    fs::File::create_new(&lock).map_err(|error| {
        SourceError::Unavailable(format!("cannot take {}: {error}", lock.display()))
    })?;
    let renamed = fs::rename(next, repo.git_dir().join("index"));
    fs::remove_file(lock)?;
    Ok(renamed?)
}
