//! Planning the restore of repositories. The snapshot is untrusted.

mod arrival;
mod checkout;
mod content;
mod converted;
mod fetch;
mod files;
mod index;
mod objects;
mod plain;
mod recorded;
mod ref_plan;
mod refs;
mod removal;
mod settings;
mod settle;
mod shallow;
mod stashes;
mod step;
mod steps;
mod target;
mod unpack;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use leftoff_core::{
    Conflict, Declaration, Operation, Plan, RepoEntry, RestoreContext, SourceError, Status,
};
use leftoff_git::{Id, Mode, Repo, is_dot_git};
use leftoff_worktree::under;
use rayon::prelude::*;

use arrival::Arrival;
pub(crate) use recorded::Recorded;
use recorded::Sides;
use removal::Removals;
use step::RepoStep;
use steps::Steps;
use target::Target;

type Result<T> = std::result::Result<T, SourceError>;

pub(crate) fn plan(context: &RestoreContext<'_>) -> Result<Plan> {
    let mut plan = Plan::default();
    let mut wanted = Vec::new();
    for entry in context
        .snapshot
        .manifest
        .repos
        .iter()
        .filter(|entry| entry.outcome.status != Status::GatherFailed)
    {
        let place = context.snapshot.place(&entry.path)?;
        if place.outside && !context.outside {
            plan.outside.push(place.path);
        } else {
            wanted.push((place.path, entry, Recorded::read(context.snapshot, entry)?));
        }
    }
    // A repository before those nested in it, and a main work tree before its linked ones.
    let is_linked = |recorded: &Option<Recorded<'_>>| {
        recorded.as_ref().is_some_and(|recorded| recorded.state.linked_to.is_some())
    };
    wanted.sort_by_key(|(root, _, recorded)| (is_linked(recorded), root.clone()));
    if let Some(pair) = wanted.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(SourceError::Refused(format!("it lists the repository {:?} twice", pair[0].0)));
    }
    let roots: Vec<_> = wanted.iter().map(|(root, ..)| root.clone()).collect();
    // First, since a work tree that goes gives up its branch.
    let mut removals = Removals::new(&roots, context);
    removals.plan_those_of_the_base(&mut plan)?;
    let touched = [&roots[..], &removals.roots()].concat();
    let linked = wanted.split_off(wanted.partition_point(|(.., recorded)| !is_linked(recorded)));
    let (mut mains, mut gitlinks, mut steps) = (BTreeMap::new(), Vec::new(), Steps::new(context));
    for batch in [wanted, linked] {
        let planned = batch.into_par_iter().with_max_len(1).map(|(root, entry, recorded)| {
            (plan_repo(&root, entry, recorded, &touched, &mains, context), root)
        });
        for (planned, root) in planned.collect::<Vec<_>>() {
            match planned {
                Ok(planned) => {
                    plan.append(planned.plan);
                    steps.add(planned.step);
                    gitlinks.extend(planned.removed);
                    mains.insert(root, planned.repo);
                }
                // One nested repository that cannot be had should not cost the rest.
                Err(SourceError::Unavailable(reason))
                    if root != context.snapshot.here.workspace && roots.len() > 1 =>
                {
                    plan.missing.push((root, reason))
                }
                Err(error) => return Err(error),
            }
        }
    }
    plan.steps.push(Box::new(steps));
    removals.plan_submodules(gitlinks, &mut plan)?;
    removals.finish(&mut plan);
    Ok(plan)
}

/// One repository's part of the plan.
struct Planned {
    repo: Repo,
    plan: Plan,
    step: RepoStep,
    /// The submodules that the source deleted or emptied.
    removed: Vec<(PathBuf, Id)>,
}

fn plan_repo<'a>(
    root: &Path,
    entry: &'a RepoEntry,
    recorded: Option<Recorded<'a>>,
    roots: &[PathBuf],
    planned: &BTreeMap<PathBuf, Repo>,
    context: &RestoreContext<'a>,
) -> Result<Planned> {
    let (target, (base, earlier)) = rayon::join(
        || Target::find(root, recorded.as_ref().map(|recorded| &recorded.state), planned, context),
        || Sides::past(root, context),
    );
    let target = target?;
    let wanted = match recorded {
        Some(recorded) => recorded,
        None => plain::convert(entry, &target, context)?,
    };
    let sides = Sides { wanted, base, earlier };
    let objects = objects::bring(&target, &sides, context)?;

    let (repo, head) = (&target.repo, &sides.wanted.state.setup.refs.head);
    let views = files::Views {
        ours: target.index.view(repo.objects(), target.setup.refs.head.commit)?,
        theirs: target.index.view(repo.objects(), head.commit)?,
    };
    let (mut plan, mut conflicts) = (Plan::default(), Vec::new());
    let index = index::plan(&target, &sides, &views, &mut conflicts)?;
    files::plan(&target, &sides, &views, &index, context, &mut plan)?;
    let may_lose_one = index.next.is_some() || !sides.wanted.state.setup.modules.is_empty();
    let entries = target.index.entries().take_while(|_| may_lose_one);
    let gitlinks = entries.filter(|indexed| indexed.entry.mode == Mode::Gitlink);
    let is_gone = |path| {
        index.next.as_ref().is_some_and(|next| {
            !next.stages(path).any(|indexed| indexed.entry.mode == Mode::Gitlink)
        })
    };
    // One that the source never checked out says nothing, and a base knows better.
    let was_checked_out = |path| {
        let modules = repo.git_dir().join("modules");
        let name = || {
            let git_dir = Repo::open(&under(root, path), context.cancel)
                .ok()?
                .git_dir()
                .canonicalize()
                .ok()?;
            Some(git_dir.strip_prefix(modules.canonicalize().ok()?).ok()?.to_owned())
        };
        sides.base.is_none()
            && !roots.contains(&under(root, path))
            && name().is_some_and(|name| sides.wanted.state.setup.modules.contains(&name))
    };
    let removed = gitlinks
        .filter(|indexed| is_gone(indexed.path) || was_checked_out(indexed.path))
        .map(|indexed| (under(root, indexed.path), indexed.entry.id))
        .collect();
    let operations = std::mem::take(&mut plan.operations);
    let arrival = Arrival {
        target: &target,
        sides: &sides,
        committed: &views.theirs,
        operations: &operations,
        context,
    };
    let step = RepoStep::plan(&arrival, index, objects, roots, &mut plan)?;
    plan.operations = operations;

    plan.conflicts.extend(
        conflicts.into_iter().map(|path| Conflict { path, reason: "has staged changes".into() }),
    );
    plan.operations.push(Operation::folder(root.to_owned()));
    plan.off_limits.extend(target.git_folders());
    let excluded = sides.wanted.state.setup.settings.info.first();
    plan.ignore_rules.extend(excluded.map(|rules| (root.to_owned(), rules.to_vec())));
    // As a folder, so that it is no fault if the repository is deleted later.
    plan.declare.extend(
        (root != context.snapshot.here.workspace)
            .then(|| Declaration::new(Declaration::FOLDER, root)),
    );
    Ok(Planned { repo: target.repo, plan, step, removed })
}

/// Refuses a path from a snapshot, or from a tree in it, that does not stay in the work tree.
fn check_path(path: &BStr) -> Result<()> {
    if path
        .split_str("/")
        .any(|name| matches!(name, b"" | b"." | b"..") || name.contains(&0) || is_dot_git(name))
    {
        return Err(SourceError::Refused(format!(
            "the path {path:?} leaves the work tree or enters .git"
        )));
    }
    Ok(())
}
