//! A repository's part of a checkpoint. Its objects go to a pool and its changed files are kept
//! whole, so that content which stays the same is stored once, and no patch is made.

use std::collections::BTreeMap;

use leftoff_core::{CaptureContext, Keeping};
use leftoff_git::{Id, Result};
use leftoff_worktree::{Algorithm, Memory, Observed, Trail, Whole, under};
use rayon::prelude::*;

use super::history::Packed;
use super::patch::Patched;
use super::survey::{Changed, RepoSurvey};
use crate::lfs;
use crate::pool::{Needs, Pool};
use crate::state::{Change, History, Local, Origin};

/// Fills the pools of these work trees. Those of one repository share theirs, and take turns.
pub(super) fn fill_pools(surveys: Vec<&mut Result<RepoSurvey>>, context: &CaptureContext) {
    let Some(keeping) = &context.keeping else { return };
    let mut by_pool = BTreeMap::<_, Vec<_>>::new();
    for survey in surveys {
        let pool = survey.as_ref().ok().and_then(|it| Some(it.state.local.as_ref()?.pool.clone()));
        by_pool.entry(pool).or_default().push(survey);
    }
    let fill = |RepoSurvey { repo, state, .. }: &RepoSurvey| {
        state.local.iter().try_for_each(|local| {
            let needs = Needs::of(state, repo.objects());
            Pool::of(&keeping.folder, local, state.hash)?.fill(
                repo,
                &needs,
                keeping.room,
                &context.cancel,
            )
        })
    };
    by_pool.into_par_iter().flat_map_iter(|(_, surveys)| surveys).for_each(|survey| {
        if let Err(error) = survey.iter().try_for_each(fill) {
            *survey = Err(error);
        }
    });
}

pub(super) fn keep(
    survey: &RepoSurvey,
    local: &Local,
    keeping: &Keeping,
    context: &CaptureContext,
) -> Result<(Patched, Packed)> {
    let (repo, state) = (&survey.repo, &survey.state);
    let pool = Pool::of(&keeping.folder, local, state.hash)?;

    let memory = Memory::load(&context.cache, &repo.root().join(".git/whole"));
    let kept = survey.changed.par_iter().map(|changed| {
        let from = origin(survey, changed, &pool);
        let whole = changed.disk.filter(|_| from == Origin::File).map(|disk| {
            let (path, trail) = (under(repo.root(), &changed.path), Trail::of(context));
            let now = trail.observe(&path, disk.stamp, Algorithm::Blake3, &memory)?;
            Ok((Whole::new(&path, &now, context)?, now))
        });
        let is_same =
            |now: &Observed| changed.disk.is_some_and(|it| it.stamp.size == now.stamp.size);
        let drifted =
            whole.as_ref().is_some_and(|it| !it.as_ref().is_ok_and(|(_, now)| is_same(now)));
        let change = Change {
            path: changed.path.clone(),
            version: changed.disk.map(|disk| disk.version),
            from,
            clean: changed.clean_as.is_some(),
            disproves: disproved(survey, changed, &memory),
        };
        (change, whole.map(|whole| whole.map(|(whole, _)| whole)), drifted)
    });
    let mut patched = Patched::default();
    for (change, whole, drifted) in kept.collect::<Vec<_>>() {
        patched.whole.extend(whole.map(|whole| (patched.changes.len(), whole)));
        patched.changes.push(change);
        patched.drifted |= drifted;
    }
    memory.save();
    let history =
        History { shallow: repo.shallow(), filter: repo.partial_filter(), ..History::default() };
    Ok((patched, Packed { history, ..Packed::default() }))
}

fn origin(survey: &RepoSurvey, changed: &Changed, pool: &Pool) -> Origin {
    let Some(disk) = changed.disk else { return Origin::Nowhere };
    let is_in_pool = |&blob: &Id| {
        let object =
            lfs::pointee(survey.repo.objects(), blob).map(|it| lfs::object_path(pool.folder(), it));
        object.is_some_and(|object| object.metadata().is_ok_and(|it| it.len() == disk.stamp.size))
    };
    match changed.clean_as.map(|staged| staged.id).filter(is_in_pool) {
        Some(blob) => Origin::Filter(blob),
        None if changed.head.is_some_and(|head| head.id.digest() == disk.version.digest) => {
            Origin::Blob
        }
        None => Origin::File,
    }
}

/// The index's blob, if the index says that the file had another size when git last called it
/// clean, and no rule of today explains that.
fn disproved(survey: &RepoSurvey, changed: &Changed, memory: &Memory) -> Option<Id> {
    let indexed = survey.index.stages(changed.path.as_ref()).find(|it| it.is_staged())?;
    survey.conversions.is_none().then_some(())?;
    let key = Memory::key(&[b"size", indexed.entry.id.as_bytes()]);
    let look_up = || survey.repo.objects().header(indexed.entry.id).map(|(_, size)| size);
    let size = memory.recall(&key).or_else(|| look_up().inspect(|it| memory.learn(key, it)))?;
    (indexed.stat.size != 0 && indexed.stat.size != size as u32).then_some(indexed.entry.id)
}
