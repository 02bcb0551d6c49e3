//! Joining the sources' plans into one, and checking it against the disk. This changes nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use leftoff_core::{
    Aim, Cancel, Conflict, Declaration, Manifest, Operation, Plan, Reason, Registry,
    RestoreContext, Step,
};
use leftoff_git::IgnoreRules;
use leftoff_worktree::{Databases, Edit, Replaces, is_within, reconcile, relative};

use super::{Ancestors, Job, Journal, Restored};
use crate::Result;

pub(super) struct Planned {
    pub(super) restored: Restored,
    pub(super) edits: Vec<Edit>,
    pub(super) steps: Vec<Box<dyn Step>>,
    pub(super) declare: Vec<Declaration>,
    /// The paths at which the snapshot has uncommitted content.
    pub(super) listed: Vec<PathBuf>,
    /// What the snapshot has and this workspace will not.
    pub(super) left_out: Vec<PathBuf>,
    aim: Aim,
}

impl Planned {
    pub(super) fn new(job: &Job, ancestors: &Ancestors, cancel: &Cancel) -> Result<Self> {
        let (manifest, aim) = (&job.snapshot.manifest, job.aim());
        let Plan {
            mut operations,
            steps,
            mut conflicts,
            mut off_limits,
            mut missing,
            outside,
            mut left_out,
            mut notes,
            declare,
        } = joined(job, ancestors, aim, cancel)?;
        spare(&mut operations, &not_carried(job));
        // What seems deleted where files kept moving may only have been elsewhere.
        let failed = failed(job);
        let is_in_doubt = |path: &Path| failed.iter().any(|failed| is_within(path, failed));
        operations.retain(|operation| operation.wanted.is_some() || !is_in_doubt(&operation.path));
        if aim != Aim::Merge {
            spare_ignored(&mut operations)?;
        }
        let git_config = git_config_files(job);
        let refused = operations.extract_if(.., |operation| git_config.contains(&operation.path));
        missing.extend(refused.map(|operation| {
            (operation.path, "git would run what it names, so a restore never writes it".into())
        }));

        let mut listed: Vec<_> = operations
            .iter()
            .filter(|operation| operation.is_work && operation.wanted.is_some())
            .map(|operation| operation.path.clone())
            .collect();
        let mut databases = Databases::among(&mut operations, &failed, cancel);
        for path in databases.left_out.drain(..) {
            notes.push(format!(
                "{} is not written, as the rest of its database did not travel",
                path.display()
            ));
            listed.retain(|listed| *listed != path);
            left_out.push(path);
        }
        off_limits.extend(job.off_limits.iter().cloned());
        let vacated: Vec<_> = steps.iter().filter_map(|step| step.vacates()).collect();
        let decide = |operations, force| {
            reconcile(operations, job.workspace.root(), &off_limits, &vacated, force, cancel)
        };
        let mut reconciled = decide(operations, job.how.force)?;
        databases.complete(&mut reconciled, job.how.force, |rest| decide(rest, true))?;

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
                .chain(without_source(manifest)?)
                .collect(),
            notes,
            ..Restored::default()
        };
        Ok(Self { restored, edits: reconciled.edits, steps, declare, listed, left_out, aim })
    }

    pub(super) fn overwrites_work(&self) -> bool {
        let Restored { conflicts, steps, .. } = &self.restored;
        let changes = || !steps.is_empty() || !self.edits.iter().all(Edit::changes_nothing);
        !conflicts.is_empty() || self.aim != Aim::Merge && changes()
    }
}

fn joined(job: &Job, ancestors: &Ancestors, aim: Aim, cancel: &Cancel) -> Result<Plan> {
    let context = RestoreContext {
        snapshot: &job.snapshot,
        base: ancestors.base.as_ref(),
        earlier: &ancestors.earlier,
        proof: ancestors,
        aim,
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
    let mut all = Plan::default();
    for source in Registry::sources()? {
        all.append(source.plan(&context)?);
    }
    Ok(all)
}

/// A line for each kind of entry that no linked source restores.
fn without_source(manifest: &Manifest) -> Result<Vec<String>> {
    let named = manifest.sources.keys().chain(manifest.files.iter().flat_map(|file| &file.source));
    let mut needed: BTreeSet<_> = named.map(String::as_str).collect();
    needed.extend((!manifest.repos.is_empty()).then_some(Declaration::REPO));
    needed.extend((!manifest.files.is_empty()).then_some(Declaration::FILE));
    Registry::sources()?.iter().for_each(|source| _ = needed.remove(source.kind()));
    Ok(needed
        .iter()
        .map(|kind| format!("this leftoff has no source for its {kind:?} entries"))
        .collect())
}

/// The paths that the snapshot lacks although the source did not delete them.
fn not_carried(job: &Job) -> Vec<PathBuf> {
    let lacking = job.snapshot.manifest.lacking();
    lacking.filter_map(|(path, _)| Some(job.snapshot.place(path).ok()?.path)).collect()
}

/// Those of them that should have travelled.
fn failed(job: &Job) -> Vec<PathBuf> {
    let failed = job.snapshot.manifest.lacking().filter(|(_, is_problem)| *is_problem);
    failed.filter_map(|(path, _)| Some(job.snapshot.place(path).ok()?.path)).collect()
}

/// The snapshot says nothing of a file that its own rules ignore, although today's do not.
fn spare_ignored(operations: &mut Vec<Operation>) -> Result<()> {
    let mut rules = HashMap::new();
    for operation in operations.iter().filter(|operation| operation.path.ends_with(".gitignore")) {
        if let Some(((_, content), folder)) = operation.wanted.as_ref().zip(operation.path.parent())
        {
            let mut text = Vec::new();
            content.write_to(&mut text)?;
            rules.insert(folder.to_owned(), IgnoreRules::default().nested(&text));
        }
    }
    let is_ignored = |path: &Path, is_folder| {
        let verdict = |folder| rules.get(folder)?.verdict(relative(folder, path)?, is_folder);
        path.ancestors().skip(1).find_map(verdict) == Some(true)
    };
    operations.retain(|Operation { path, wanted, committed, .. }| {
        wanted.is_some()
            || committed.is_some()
            || !path.ancestors().enumerate().any(|(up, path)| is_ignored(path, up > 0))
    });
    Ok(())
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
