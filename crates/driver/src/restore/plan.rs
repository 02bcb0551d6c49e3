//! Joining the sources' plans into one, and checking it against the disk. This changes nothing.

use std::path::PathBuf;
use std::sync::Arc;

use leftoff_core::{
    Aim, Batch, Conflict, Declaration, Manifest, Plan, Reason, Registry, RestoreContext,
};
use leftoff_timeline::{Extent, Write};
use leftoff_worktree::{
    Databases, Owner, Replaces, folded, git_config_files, is_within, reconcile, sift_batches,
};

use super::ancestors::Ancestors;
use super::merge::Merging;
use super::{Job, Restored};
use crate::{Error, Result};

pub(super) struct Planned {
    /// It lacks the batches' files until the end, since their paths take much memory.
    pub(super) restored: Restored,
    batches: Vec<Arc<Batch>>,
    pub(super) write: Write,
    pub(super) declare: Vec<Declaration>,
    /// The paths at which the snapshot has uncommitted content.
    pub(super) listed: Vec<PathBuf>,
    /// What the snapshot has and this workspace will not.
    pub(super) left_out: Vec<PathBuf>,
}

impl Planned {
    /// What the sources ask for, without what must be left alone.
    pub(super) fn unchecked(job: &Job, ancestors: &Ancestors) -> Result<Plan> {
        let (attic, cache, timeline) =
            (job.timeline.attic(), job.workspace.private("cache"), &job.timeline);
        let mut context =
            RestoreContext::new(&job.snapshot, [&attic, &cache], timeline.scratch(), &job.cancel);
        (context.base, context.earlier) = (ancestors.base.as_ref(), &ancestors.earlier);
        (context.proof, context.aim, context.outside) = (ancestors, job.aim(), job.how.outside);
        (context.task, context.linked_to) = (job.task.as_ref(), job.linked_to.as_deref());
        context.interrupted = timeline.interrupted().map(|entry| entry.began);
        context.takes_batches = context.aim == Aim::Merge && job.snapshot.kept.is_none();
        let mut plan = Plan::default();
        for source in Registry::sources()? {
            plan.append(source.plan(&context)?);
        }
        let git_config = git_config_files(job.workspace.state().home.as_deref());
        let reserved = [&git_config, timeline.excluded(), &job.lacking(true)].concat();
        sift_batches(&mut plan, job.workspace.root(), &reserved)?;
        if context.aim != Aim::Merge {
            job.spare_ignored(&mut plan)?;
        }
        job.spare_lacking(&mut plan.operations);
        if job.snapshot.kept.is_some() {
            // It may be from before something of leftoff's was put there.
            plan.operations
                .retain(|it| !timeline.excluded().iter().any(|own| is_within(&it.path, own)));
        } else {
            // The disk may take another spelling for one of them.
            let key = |path: &PathBuf| folded(path.as_os_str().as_encoded_bytes());
            let git_config = Vec::from_iter(git_config.iter().map(key));
            let refused = plan.operations.extract_if(.., |it| git_config.contains(&key(&it.path)));
            plan.missing.extend(refused.map(|operation| {
                (operation.path, "git would run what it names, so a restore never writes it".into())
            }));
        }
        if !job.only().is_empty() {
            limit(&mut plan, job.only())?;
        }
        Ok(plan)
    }

    pub(super) fn new(job: &Job, ancestors: &Ancestors, merging: Option<Merging>) -> Result<Self> {
        let mut plan = Self::unchecked(job, ancestors)?;
        let merged = merging.map(|it| it.apply(job, &mut plan)).transpose()?.unwrap_or_default();
        let (manifest, root, cancel) = (&job.snapshot.manifest, job.workspace.root(), &job.cancel);
        let Plan {
            mut operations,
            batches,
            steps,
            mut conflicts,
            mut off_limits,
            mut missing,
            outside,
            mut left_out,
            mut notes,
            declare,
            ..
        } = plan;
        let work =
            operations.iter().filter(|operation| operation.is_work && operation.wanted.is_some());
        let mut listed: Vec<_> = work.map(|operation| operation.path.clone()).collect();
        let mut databases = Databases::among(&mut operations, &job.lacking(true), cancel);
        for path in databases.left_out.drain(..) {
            notes.push(format!(
                "{} is not written, as the rest of its database did not travel",
                path.display()
            ));
            listed.retain(|listed| *listed != path);
            left_out.push(path);
        }
        off_limits.extend_from_slice(job.timeline.excluded());
        let vacated: Vec<_> = steps.iter().filter_map(|step| step.vacates()).collect();
        let decide =
            |operations, force| reconcile(operations, root, &off_limits, &vacated, force, cancel);
        let mut reconciled = decide(operations, job.how.force)?;
        databases.complete(&mut reconciled, job.how.force, |rest| decide(rest, true))?;
        let batches: Vec<_> = batches.into_iter().map(Arc::new).collect();
        reconciled.attach(&batches)?;

        listed.retain(|path| !reconciled.unfit.iter().any(|(unfit, _)| unfit == path));
        missing.append(&mut reconciled.unfit);

        let local_work =
            reconciled.edits.iter().filter(|edit| edit.replaces == Replaces::LocalWork);
        conflicts.extend(local_work.map(|edit| Conflict {
            path: edit.path.clone(),
            reason: if edit.exists() { "has local changes" } else { "is deleted here" }.into(),
        }));
        conflicts.sort();
        conflicts.dedup_by(|a, b| a.path == b.path);
        let withheld =
            manifest.omissions.iter().filter(|omission| omission.reason == Reason::Credential);
        notes.extend(withheld.map(ToString::to_string));
        left_out.extend(missing.iter().map(|(path, _)| path).chain(&outside).cloned());
        let paths = |is_written| {
            let edits = reconciled.edits.iter().filter(|edit| !edit.changes_nothing());
            edits
                .filter(|edit| edit.wanted.is_some() == is_written && edit.batches.is_empty())
                .map(|it| it.path.clone())
                .collect()
        };
        let missing = missing.iter().map(|(path, why)| format!("{}: {why}", path.display()));
        let restored = Restored {
            snapshot: manifest.id.clone(),
            checkpoint: job.rewind.as_ref().and_then(|rewind| rewind.to.clone()),
            workspace: root.to_owned(),
            dry_run: job.how.dry_run,
            written: paths(true),
            deleted: paths(false),
            kept: reconciled.kept,
            merged: merged.clean,
            unresolved: merged.unresolved,
            steps: steps.iter().flat_map(|step| step.describe()).collect(),
            conflicts,
            outside,
            missing: manifest
                .problems()
                .into_iter()
                .chain(missing)
                .chain(without_source(manifest)?)
                .collect(),
            notes,
            ..Restored::default()
        };
        let extent = if job.only().is_empty() { Extent::Whole } else { Extent::Paths };
        let owner = Owner::of(job.linked_to.as_deref().unwrap_or(root));
        let write = Write { edits: reconciled.edits, steps, extent, owner };
        Ok(Self { restored, batches, write, declare, listed, left_out })
    }

    pub(super) fn into_restored(self) -> Restored {
        let mut restored = self.restored;
        for batch in self.batches {
            restored.written.extend(batch.paths());
        }
        restored.written.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        restored
    }
}

/// Keeps only what is at or under one of the paths.
fn limit(plan: &mut Plan, paths: &[PathBuf]) -> Result<()> {
    plan.operations.retain(|operation| paths.iter().any(|path| is_within(&operation.path, path)));
    plan.steps.retain_mut(|step| step.keep_within(paths));
    (plan.notes, plan.conflicts) = Default::default();
    let is_planned = |path: &PathBuf| plan.operations.iter().any(|it| is_within(&it.path, path));
    let unknown = paths.iter().find(|path| !is_planned(path) && path.symlink_metadata().is_err());
    unknown.map_or(Ok(()), |path| Err(Error::NoSuchPath(path.clone())))
}

/// A line for each kind of entry that no linked source restores.
fn without_source(manifest: &Manifest) -> Result<Vec<String>> {
    let mut needed = manifest.kinds();
    Registry::sources()?.iter().for_each(|source| _ = needed.remove(source.kind()));
    Ok(needed
        .iter()
        .map(|kind| format!("this leftoff has no source for its {kind:?} entries"))
        .collect())
}
