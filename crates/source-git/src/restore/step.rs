//! Everything that a restore changes in one repository's `.git`, in an order that can be cut at any
//! point and planned again: objects, settings, the operation in progress, the index, and refs last.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use leftoff_core::{Blob, Cancel, Conflict, Content, Hash, Plan, Scratch, SourceError, Step};
use leftoff_git::{HashKind, Id, Index, Repo};
use leftoff_worktree::flush;

use super::Result;
use super::arrival::Arrival;
use super::checkout::Checkout;
use super::index::{self, IndexPlan};
use super::objects::Brought;
use super::ref_plan::RefPlan;
use super::refs;
use super::settings::{self, SettingsPlan};
use super::stashes::{self, StashPlan};
use super::target::Standing;
use crate::lfs;
use crate::state::{Operation, PSEUDO_REFS, Scope, Setup, ref_path};

/// Long enough for a git process that outlived a killed restore to finish and drop its lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct RepoStep {
    pub(super) root: PathBuf,
    /// Where the files that its work trees share were, when it was planned.
    pub(super) common_dir: PathBuf,
    standing: Standing,
    /// In a rewind, where to put what is left of the repository that was there.
    attic: Option<PathBuf>,
    objects: Brought,
    lfs: Vec<(Id, Blob)>,
    settings: SettingsPlan,
    /// What is in progress now, and what will be, if they differ.
    operation: Option<(Operation, Operation)>,
    index: Option<Index>,
    checkout: Arc<Checkout>,
    refs: RefPlan,
    stashes: StashPlan,
    /// What [`Scope::of`] takes.
    together: Vec<PathBuf>,
    is_apart: bool,
    interrupted: Option<SystemTime>,
    scratch: Scratch,
    cancel: Cancel,
}

impl RepoStep {
    pub(super) fn plan(
        arrival: &Arrival<'_>,
        index: IndexPlan,
        objects: Brought,
        roots: &[PathBuf],
        plan: &mut Plan,
    ) -> Result<Self> {
        let Arrival { target, sides, context, .. } = *arrival;
        let lock = target.repo.git_dir().join("index.lock");
        if target.standing == Standing::Existing
            && index.next.is_some()
            && lock.exists()
            && !is_ours(&lock, context.interrupted)
        {
            return Err(SourceError::other(format!(
                "{} exists: git is running there, or was killed; remove it if no git is running",
                lock.display()
            )));
        }
        let settings = settings::plan(target, sides);
        let is_linked = matches!(target.standing, Standing::Linked(_)) || target.repo.is_linked();
        let is_apart = is_linked && sides.wanted.state.linked_to.is_none();
        let mut scope = Scope::of(&target.repo, &target.setup, roots, is_apart)?;
        let refs = refs::plan(arrival, &mut scope, &settings, roots, plan)?;

        let (found, mut wanted) =
            (target.setup.operation.clone(), sides.wanted.state.setup.operation.clone());
        if let (Some((file, _)), Some(stand_in)) = (wanted.clone().rebased_branch(), &refs.stand_in)
        {
            wanted.set(file, [&stand_in[..], b"\n"].concat());
        }
        let harmless = found.made_harmless();
        let is_known = context.interrupted.is_some()
            || sides.ancestors().any(|it| [&harmless, &found].contains(&&it.state.setup.operation));
        let comparable = if target.pool.is_some() { &found } else { &harmless };
        let differs =
            *comparable != wanted && (found.is_in_progress() || !wanted.0.is_empty() || is_known);
        if differs && found.is_in_progress() && !is_known {
            plan.conflicts.push(Conflict {
                path: target.root.clone(),
                reason: "has a merge, rebase or other operation in progress".into(),
            });
        }
        if differs
            && wanted.0.values().any(|content| content.0.contains_str("# disabled by leftoff"))
        {
            plan.notes.push(
                "the rebase's exec lines arrive disabled; `git rebase --edit-todo` shows them"
                    .into(),
            );
        }

        plan.notes.extend(objects.note.clone());
        let history = &sides.wanted.state.history;
        Ok(Self {
            root: target.root.clone(),
            common_dir: target.before.common_dir().to_owned(),
            standing: target.standing.clone(),
            attic: target.pool.is_some().then(|| context.attic.to_owned()),
            objects,
            lfs: history
                .lfs
                .iter()
                .filter_map(|(id, name)| {
                    Some((*id, sides.wanted.snapshot.blob(Some(name))?.clone()))
                })
                .collect(),
            settings,
            operation: differs.then_some((found, wanted)),
            index: index.next,
            checkout: target.checkout.clone(),
            refs,
            stashes: stashes::plan(arrival, &scope, plan),
            together: roots.to_vec(),
            is_apart,
            interrupted: context.interrupted,
            scratch: context.scratch.clone(),
            cancel: context.cancel.clone(),
        })
    }

    /// The scratch folder whose content it moves in.
    pub(super) fn arriving(&self) -> Option<&Path> {
        match &self.standing {
            Standing::New(folder) => Some(folder),
            _ => self.objects.quarantine.as_deref(),
        }
    }

    fn add_objects(&self, repo: &Repo) -> Result<()> {
        self.objects.add_to(repo)?;
        for (id, blob) in &self.lfs {
            let path = lfs::object_path(repo.common_dir(), *id);
            if !path.exists() && HashKind::Sha256.hash(blob.open()?)? == *id {
                let next = path.with_extension("leftoff");
                fs::create_dir_all(path.parent().unwrap_or(&path))?;
                blob.write_to(&mut fs::File::create(&next)?)?;
                flush(&[&next])?;
                fs::rename(next, path)?;
            }
        }
        Ok(())
    }
}

impl Step for RepoStep {
    fn describe(&self) -> Vec<String> {
        let made = match &self.standing {
            Standing::Existing => None,
            Standing::New(_) => Some(match &self.attic {
                Some(attic) if self.root.join(".git").exists() => format!(
                    "make the repository again, keeping its broken .git in {}",
                    attic.display()
                ),
                _ => "create the repository".to_owned(),
            }),
            Standing::Linked(main) => Some(format!("link it as a work tree of {}", main.display())),
        };
        let operation = self.operation.as_ref().map(|(_, wanted)| {
            format!(
                "{} the operation in progress",
                if wanted.0.is_empty() { "end" } else { "restore" }
            )
        });
        let index = self.index.as_ref().map(|_| "update the index".to_owned());
        let lines = made
            .into_iter()
            .chain(self.settings.describe())
            .chain(operation)
            .chain(index)
            .chain(self.refs.describe())
            .chain(self.stashes.describe());
        lines.map(|line| format!("{}: {line}", self.root.display())).collect()
    }

    fn touches(&self) -> Vec<PathBuf> {
        let names = self.refs.touches().chain(self.stashes.touches());
        let made = (self.standing != Standing::Existing).then(|| self.root.clone());
        names.map(|name| ref_path(&self.root, &name)).chain(made).collect()
    }

    fn apply(&mut self) -> Result<()> {
        self.attic.iter().try_for_each(|it| self.standing.clear(&self.root, it, &self.cancel))?;
        if let Standing::Linked(main) = &self.standing {
            self.add_objects(&Repo::open(main, &self.cancel)?)?;
        }
        self.standing.establish(
            &self.root,
            (&self.scratch, &self.cancel),
            self.refs.head.commit,
        )?;
        let repo = Repo::open(&self.root, &self.cancel)?;
        if self.interrupted.is_some() {
            [repo.git_dir(), repo.common_dir()]
                .into_iter()
                .for_each(|folder| remove_our_locks(folder, self.interrupted));
        }
        self.add_objects(&repo)?;
        self.settings.apply(&repo)?;
        if let Some((found, wanted)) = &self.operation {
            wanted.write_files(repo.git_dir())?;
            for name in PSEUDO_REFS {
                match wanted.0.get(name) {
                    Some(id) => repo
                        .git("update-ref")
                        .args(["--no-deref", name, &id.0.trim().to_str_lossy()])
                        .run()?,
                    // One that was left lying would count as part of the new operation.
                    None if found.0.contains_key(name)
                        || !wanted.0.is_empty() && repo.pseudo_ref(name).is_some() =>
                    {
                        repo.git("update-ref").args(["--no-deref", "-d", name]).run()?
                    }
                    None => continue,
                };
            }
        }
        if let Some(next) = self.index.take() {
            index::write(next, &repo, &self.checkout, &self.cancel)?;
        }
        self.refs.apply(&repo)?;
        self.stashes.apply(&repo)
    }

    fn setup(&self) -> Option<Vec<Hash>> {
        let repo = Repo::open(&self.root, &self.cancel)
            .ok()
            .filter(|_| !self.refs.has_own_work && !self.stashes.has_own_work)?;
        let mut setup = Setup::read(&repo).ok()?;
        Scope::of(&repo, &setup, &self.together, self.is_apart).ok()?.narrow(&mut setup).ok()?;
        Some(vec![setup.fingerprint()])
    }
}

/// Whether a lock dates from a restore that was killed. File times lag the clock by a tick.
fn is_ours(lock: &Path, interrupted: Option<SystemTime>) -> bool {
    interrupted.is_some_and(|began| {
        lock.metadata()
            .and_then(|lock| lock.modified())
            .is_ok_and(|taken| taken + LOCK_PATIENCE >= began)
    })
}

fn remove_our_locks(folder: &Path, interrupted: Option<SystemTime>) {
    for path in fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.is_dir() && path.iter().any(|name| name == "refs" || name == "reftable") {
            remove_our_locks(&path, interrupted);
        } else if path.extension().is_some_and(|extension| extension == "lock")
            && is_ours(&path, interrupted)
        {
            std::thread::sleep(LOCK_PATIENCE);
            let _ = fs::remove_file(path);
        }
    }
}
