//! Joining the sources' plans into one, and checking it against the disk. This changes nothing.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use leftoff_core::{
    Cancel, Conflict, Declaration, Operation, Plan, Reason, Registry, RestoreContext, Status, Step,
};
use leftoff_worktree::{Edit, Replaces, reconcile};

use super::{Ancestors, Job, Journal, Restored};
use crate::Result;

pub(super) struct Planned {
    pub(super) restored: Restored,
    pub(super) edits: Vec<Edit>,
    pub(super) steps: Vec<Box<dyn Step>>,
    pub(super) declare: Vec<Declaration>,
    /// The paths at which the snapshot has uncommitted content.
    pub(super) listed: Vec<PathBuf>,
    /// What the source had and this workspace will not.
    pub(super) never_arrived: Vec<PathBuf>,
}

impl Planned {
    pub(super) fn new(job: &Job, ancestors: &Ancestors, cancel: &Cancel) -> Result<Self> {
        let manifest = &job.snapshot.manifest;
        let Plan {
            mut operations,
            steps,
            mut conflicts,
            mut off_limits,
            mut missing,
            outside,
            mut notes,
            declare,
        } = joined(job, ancestors, cancel)?;
        let mut never_arrived = not_carried(job);
        spare(&mut operations, &never_arrived);
        let git_config = git_config_files(job);
        let refused = operations.extract_if(.., |operation| git_config.contains(&operation.path));
        missing.extend(refused.map(|operation| {
            (operation.path, "git would run what it names, so a restore never writes it".into())
        }));

        let listed = operations
            .iter()
            .filter(|operation| operation.is_work && operation.wanted.is_some())
            .map(|operation| operation.path.clone())
            .collect();
        off_limits.extend(job.off_limits.iter().cloned());
        let vacated: Vec<_> = steps.iter().filter_map(|step| step.vacates()).collect();
        let reconciled = reconcile(operations, &off_limits, &vacated, job.how.force, cancel)?;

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
        never_arrived.extend(missing.iter().map(|(path, _)| path).chain(&outside).cloned());

        let paths = |is_written| {
            reconciled
                .edits
                .iter()
                .filter(|edit| edit.wanted.is_some() == is_written && !edit.changes_nothing())
                .map(|edit| edit.path.clone())
                .collect()
        };
        let restored = Restored {
            snapshot: manifest.id.clone(),
            workspace: job.workspace.root().to_owned(),
            dry_run: job.how.dry_run,
            written: paths(true),
            deleted: paths(false),
            kept: reconciled.kept,
            steps: steps.iter().flat_map(|step| step.describe()).collect(),
            conflicts,
            outside,
            missing: manifest
                .problems()
                .into_iter()
                .chain(missing.iter().map(|(path, why)| format!("{}: {why}", path.display())))
                .collect(),
            notes,
            ..Restored::default()
        };
        Ok(Self { restored, edits: reconciled.edits, steps, declare, listed, never_arrived })
    }

    pub(super) fn overwrites_work(&self) -> bool {
        !self.restored.conflicts.is_empty()
    }
}

fn joined(job: &Job, ancestors: &Ancestors, cancel: &Cancel) -> Result<Plan> {
    let context = RestoreContext {
        snapshot: &job.snapshot,
        base: ancestors.base.as_ref(),
        earlier: &ancestors.earlier,
        task: job.task.as_ref(),
        linked_to: job.linked_to.as_deref(),
        outside: job.how.outside,
        attic: &job
            .workspace
            .private("saved")
            .join(crate::state::name_by_time() + super::save::ATTIC),
        cache: &job.workspace.private("cache"),
        interrupted: Journal::of(&job.workspace).interrupted().map(|entry| entry.began),
        scratch: &job.scratch,
        cancel,
    };
    let (sources, mut all) = (Registry::sources()?, Plan::default());
    for source in &sources {
        all.append(source.plan(&context)?);
    }
    let manifest = &job.snapshot.manifest;
    let mut needed: HashSet<_> = manifest
        .sources
        .keys()
        .chain(manifest.files.iter().filter_map(|file| file.source.as_ref()))
        .map(String::as_str)
        .collect();
    needed.extend(
        [(Declaration::REPO, manifest.repos.len()), (Declaration::FILE, manifest.files.len())]
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(kind, _)| kind),
    );
    for kind in
        needed.into_iter().filter(|kind| !sources.iter().any(|source| source.kind() == *kind))
    {
        all.missing.push((
            job.workspace.root().to_owned(),
            format!("this leftoff has no source for its {kind:?} entries"),
        ));
    }
    Ok(all)
}

/// The paths that the snapshot lacks although the source did not delete them.
fn not_carried(job: &Job) -> Vec<PathBuf> {
    let manifest = &job.snapshot.manifest;
    let omitted = manifest
        .omissions
        .iter()
        .filter(|omission| !matches!(omission.reason, Reason::Special | Reason::Reserved));
    let failed = manifest.entries().filter(|(_, _, outcome)| {
        !matches!(outcome.status, Status::Clean | Status::Uploaded) && !outcome.missing
    });
    let recorded = omitted.map(|omission| &omission.path).chain(failed.map(|(path, ..)| path));
    recorded.filter_map(|path| Some(job.snapshot.place(path).ok()?.path)).collect()
}

/// At such a path nothing is deleted, and only an untouched checkout is brought up to date.
fn spare(operations: &mut Vec<Operation>, not_carried: &[PathBuf]) {
    let not_carried: HashSet<&Path> = not_carried.iter().map(PathBuf::as_path).collect();
    operations.retain_mut(|operation| {
        if not_carried.is_empty()
            || operation.is_work
            || !operation.path.ancestors().any(|path| not_carried.contains(path))
        {
            return true;
        }
        (operation.base, operation.earlier) =
            (operation.wanted.as_ref().map(|(version, _)| *version), Vec::new());
        operation.wanted.is_some()
    });
}

fn git_config_files(job: &Job) -> Vec<PathBuf> {
    let in_home = job
        .workspace
        .state()
        .home
        .iter()
        .flat_map(|home| [home.join(".gitconfig"), home.join(".config/git/config")]);
    let in_xdg =
        std::env::var_os("XDG_CONFIG_HOME").map(|folder| Path::new(&folder).join("git/config"));
    let named = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"]
        .into_iter()
        .filter_map(std::env::var_os)
        .map(PathBuf::from);
    in_home.chain(in_xdg).chain(named).chain(["/etc/gitconfig".into()]).collect()
}
