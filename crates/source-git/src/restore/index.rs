//! The index after the restore: the snapshot's, with the target's unrelated staged changes kept.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{Cancel, SourceError};
use leftoff_git::{
    Conversion, ConversionLookup, Conversions, Flags, Index, IndexEntry, IndexStat, Repo,
};
use leftoff_worktree::{Algorithm, Owner, under};
use rayon::prelude::*;

use super::checkout::Checkout;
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
    let changed = changed_paths(target, sides, views, conflicts)?;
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
    let IndexState { skip_worktree, assume_unchanged, .. } = &wanted.index;
    let keeps_flags = || {
        !ours.may_have_flags() && skip_worktree.is_empty() && assume_unchanged.is_empty()
            || ours.entries().all(|it| flags_for(it.path, it.flags) == it.flags)
    };
    if changed.is_empty() && converted.is_empty() && keeps_flags() {
        return Ok(IndexPlan { next: None, skip_changed: Vec::new(), keeps_own_sparseness });
    }

    let (mut next, mut skip_changed) = (Index::empty(target.repo.hash_kind()), Vec::new());
    let mut push = |indexed: IndexEntry<'_>| {
        let flags = flags_for(indexed.path, indexed.flags);
        skip_changed.extend(
            (flags.skip_worktree != indexed.flags.skip_worktree).then(|| indexed.path.to_owned()),
        );
        next.push(IndexEntry { flags, ..indexed });
    };
    let (seconds, nanoseconds) = ours.written_at();
    let staying = ours.entries().filter(|indexed| changed.binary_search(&indexed.path).is_err());
    let staying = staying.map(|indexed| {
        // A stat from the tick in which the old index was written proves nothing in a newer one.
        let is_racy = (i64::from(indexed.stat.ctime.secs), indexed.stat.ctime.nsecs)
            >= (seconds, nanoseconds);
        let stat = if is_racy || converted.contains(indexed.path) {
            IndexStat::default()
        } else {
            indexed.stat
        };
        IndexEntry { stat, ..indexed }
    });
    let mut staying = staying.peekable();
    for &path in &changed {
        while let Some(indexed) = staying.next_if(|indexed| indexed.path < path) {
            push(indexed);
        }
        let slot = wanted_slot(sides, views, path);
        let flags = Flags {
            intent_to_add: slot.intent_to_add,
            ..ours.stages(path).next().map(|indexed| indexed.flags).unwrap_or_default()
        };
        for (stage, entry) in slot.stages {
            push(IndexEntry { path, entry, stage, flags, stat: IndexStat::default() });
        }
    }
    staying.for_each(push);
    Ok(IndexPlan { next: Some(next), skip_changed, keeps_own_sparseness })
}

fn wanted_slot(sides: &Sides<'_>, views: &Views<'_>, path: &BStr) -> Slot {
    let staged = sides.wanted.state.index.slot(path).cloned();
    staged.unwrap_or_else(|| Slot::of(views.theirs.get(path)))
}

/// What becomes of a path's slot.
#[derive(PartialEq)]
enum Fate {
    Stays,
    /// The target has staged something there, and the snapshot has not changed it.
    Kept,
    Changes,
    /// It changes, at the cost of what the target has staged.
    Conflicts,
}

/// The paths that are to have their [`wanted_slot`], sorted.
fn changed_paths<'a>(
    target: &Target,
    sides: &'a Sides<'_>,
    views: &'a Views<'_>,
    conflicts: &mut Vec<PathBuf>,
) -> Result<Vec<&'a BStr>> {
    let staged = sides.wanted.state.index.staged.iter().map(|staged| staged.path.as_bstr());
    let mut paths: Vec<_> =
        staged.chain(views.ours.differing()).chain(views.theirs.differing()).collect();
    paths.sort();
    paths.dedup();
    let fate_of = |&path: &&BStr| {
        let wanted = wanted_slot(sides, views, path);
        let (found, committed) = (Slot::read(&target.index, path), Slot::of(views.ours.get(path)));
        if found == wanted {
            return Ok(Fate::Stays);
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
        let mut fate = Fate::Changes;
        if found != committed && found != *base {
            if wanted == *base {
                return Ok(if found.stages.is_empty() { Fate::Stays } else { Fate::Kept });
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
                fate = Fate::Conflicts;
            }
        }
        check_path(path).map(|()| fate)
    };
    let fates = paths.par_iter().map(fate_of).collect::<Result<Vec<_>>>()?;
    let with = |wanted: &[Fate]| {
        let found = paths.iter().zip(&fates).filter(|(_, fate)| wanted.contains(fate));
        Vec::from_iter(found.map(|(&path, _)| path))
    };
    conflicts.extend(with(&[Fate::Conflicts]).into_iter().map(|path| under(&target.root, path)));
    let (mut changed, kept) = (with(&[Fate::Changes, Fate::Conflicts]), with(&[Fate::Kept]));
    if kept.is_empty() {
        return Ok(changed);
    }
    // An index with both `x` and `x/y` cannot be committed.
    let filled = changed.iter().filter(|path| !wanted_slot(sides, views, path).stages.is_empty());
    let files: BTreeSet<_> = filled.map(|&path| path.as_bytes()).collect();
    let folders: BTreeSet<_> = files.iter().flat_map(|path| folders_of(path)).collect();
    for path in kept {
        if folders.contains(path.as_bytes()) || folders_of(path).any(|it| files.contains(it)) {
            conflicts.push(under(&target.root, path));
            changed.push(path);
        }
    }
    changed.sort();
    Ok(changed)
}

fn folders_of(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    path.find_iter("/").map(|slash| &path[..slash])
}

/// How an entry's file stands to it.
enum Verdict {
    Matches(IndexStat),
    Differs,
    /// Only git can say.
    Unknown,
}

/// Gives each entry that has no stat that of its file, if that matches. Git would use one core.
/// Says whether that leaves git nothing to refresh.
fn fill_in_stats(
    index: &mut Index,
    repo: &Repo,
    checkout: &Checkout,
    cancel: &Cancel,
) -> Result<bool> {
    let conversions = repo.conversions(index, index.attribute_files().into_iter())?;
    let lookup = || conversions.as_ref().map(Conversions::lookup);
    // Giving a file to its owner changes its stat.
    let as_written = Owner::of(repo.root()).is_none().then(|| checkout.take_stats());
    let judge = |lookup: &mut Option<ConversionLookup>, at| {
        let indexed = index.entry(at);
        let is_due = indexed.stat == IndexStat::default()
            && indexed.is_staged()
            && lookup.as_mut().is_none_or(|lookup| lookup.of(indexed.path) == Conversion::None);
        let Some(staged) = indexed.entry.version().filter(|_| is_due) else {
            return Verdict::Unknown;
        };
        let path = under(repo.root(), indexed.path);
        if let Some(stat) = as_written.as_ref().and_then(|stat_of| stat_of(&path, staged.digest)) {
            return Verdict::Matches(stat);
        }
        match observe(&path, Algorithm::Git(repo.hash_kind()), cancel) {
            Some(found) if !found.is_settled => Verdict::Unknown,
            Some(found) if found.version.agrees_with(&staged) => {
                Verdict::Matches(found.stamp.index_stat())
            }
            _ => Verdict::Differs,
        }
    };
    let verdicts: Vec<_> = (0..index.len()).into_par_iter().map_init(lookup, judge).collect();
    for (at, verdict) in verdicts.iter().enumerate() {
        if let Verdict::Matches(stat) = verdict {
            index.set_stat(at, *stat);
        }
    }
    Ok(!verdicts.iter().any(|verdict| matches!(verdict, Verdict::Unknown)))
}

/// Puts a new index in place under git's lock.
pub(super) fn write(
    mut index: Index,
    repo: &Repo,
    checkout: &Checkout,
    cancel: &Cancel,
) -> Result<()> {
    let is_fresh = fill_in_stats(&mut index, repo, checkout, cancel)?;
    let [next, next_lock, lock] =
        ["index.leftoff", "index.leftoff.lock", "index.lock"].map(|name| repo.git_dir().join(name));
    let _ = fs::remove_file(next_lock);
    index.write(&next)?;
    // These only fill in git's caches of stats and tree ids, and fail where there are conflicts.
    if !is_fresh {
        let refresh = repo.git("update-index").args(["-q", "--unmerged", "--refresh"]);
        let _ = refresh.env("GIT_INDEX_FILE", &next).run();
    }
    let _ = repo.git("write-tree").arg("--missing-ok").env("GIT_INDEX_FILE", &next).run();
    leftoff_worktree::flush(&[&next])?;
    fs::File::create_new(&lock).map_err(|error| {
        SourceError::Unavailable(format!("cannot take {}: {error}", lock.display()))
    })?;
    let renamed = fs::rename(next, repo.git_dir().join("index"));
    fs::remove_file(lock)?;
    Ok(renamed?)
}
