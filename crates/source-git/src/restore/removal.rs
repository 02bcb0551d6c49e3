//! Submodules and nested repositories that the source deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use bstr::{BStr, ByteSlice};
use leftoff_core::{Aim, Hash, Operation, Place, Plan, RestoreContext, Step};
use leftoff_git::{Id, Mode, Repo, TreeEntry, is_work_tree};
use leftoff_worktree::{flush, under};

use super::target::{in_attic, move_away};
use super::{Recorded, Result, check_path};
use crate::state::Setup;

/// Takes a `.git` out of the workspace once its files are gone. It is kept, not deleted.
struct Removal {
    repo: Repo,
    commit: Option<Id>,
    /// The nearest of its folders that stays even if it is empty.
    stays: PathBuf,
    kept_at: PathBuf,
}

pub(super) struct Removals<'a> {
    context: &'a RestoreContext<'a>,
    wanted: &'a [PathBuf],
    /// What the source has, and could not capture.
    spared: Vec<PathBuf>,
    /// Each root that was considered, with its removal unless it stays.
    decided: BTreeMap<PathBuf, Option<Removal>>,
}

impl<'a> Removals<'a> {
    pub(super) fn new(wanted: &'a [PathBuf], context: &'a RestoreContext<'a>) -> Self {
        let (snapshot, manifest) = (context.snapshot, &context.snapshot.manifest);
        let omitted = manifest.omissions.iter().map(|omission| &omission.path);
        let spared = omitted
            .chain(manifest.repos.iter().map(|repo| &repo.path))
            .filter_map(|path| Some(snapshot.place(path).ok()?.path))
            .filter(|path| !wanted.contains(path))
            .collect();
        Self { context, wanted, spared, decided: BTreeMap::new() }
    }

    pub(super) fn roots(&self) -> Vec<PathBuf> {
        self.decided.values().flatten().map(|removal| removal.repo.root().to_owned()).collect()
    }

    pub(super) fn plan_those_of_the_base(&mut self, plan: &mut Plan) -> Result<()> {
        let RestoreContext { base: Some(base), proof, aim, earlier, .. } = *self.context else {
            return Ok(());
        };
        for entry in &base.manifest.repos {
            let Ok(Place { path: root, .. }) = base.place(&entry.path) else { continue };
            let was_held =
                || earlier.iter().any(|held| Recorded::of_ancestor(held, &root, proof).is_some());
            if self.may_go(&root) && proof.holds(base, &root) && (aim != Aim::Match || was_held()) {
                let recorded = Recorded::of_ancestor(base, &root, proof);
                self.plan_one(root, None, recorded.as_ref(), plan)?;
            }
        }
        Ok(())
    }

    /// Each comes with the commit that its parent's index has. Those within a repository that goes, go too.
    pub(super) fn plan_submodules(
        &mut self,
        mut gitlinks: Vec<(PathBuf, Id)>,
        plan: &mut Plan,
    ) -> Result<()> {
        // A plain Oz snapshot says nothing of what it does not list.
        gitlinks.retain(|_| self.context.snapshot.manifest.format > 0);
        for removal in self.decided.values().flatten() {
            gitlinks.extend(submodules(&removal.repo)?);
        }
        while let Some((root, commit)) = gitlinks.pop() {
            if self.may_go(&root)
                && let Some(repo) = self.plan_one(root, Some(commit), None, plan)?
            {
                gitlinks.extend(submodules(&repo)?);
            }
        }
        Ok(())
    }

    /// Adds the steps, inner repositories first.
    pub(super) fn finish(self, plan: &mut Plan) {
        for mut removal in self.decided.into_values().flatten().rev() {
            let wanted = plan.operations.iter().filter(|operation| operation.wanted.is_some());
            let is_around = |path: &PathBuf| removal.repo.root().starts_with(path);
            let batched = plan.batches.iter().filter(|batch| is_around(&batch.folder));
            let wanted = wanted.map(|it| it.path.clone()).chain(batched.flat_map(|it| it.paths()));
            removal.stays = wanted.filter(is_around).fold(removal.stays.clone(), Ord::max);
            plan.steps.push(Box::new(removal));
        }
    }

    fn may_go(&self, root: &PathBuf) -> bool {
        let workspace = &self.context.snapshot.here.workspace;
        root.starts_with(workspace)
            && (root != workspace || self.context.snapshot.kept.is_some())
            && !self.wanted.contains(root)
            && !self.decided.contains_key(root)
            && !self.spared.iter().any(|path| root.join(".git").starts_with(path))
            && is_work_tree(root)
            && root.canonicalize().is_ok_and(|real| real == *root)
    }

    /// Gives the repository if it goes.
    fn plan_one(
        &mut self,
        root: PathBuf,
        gitlink: Option<Id>,
        base: Option<&Recorded<'_>>,
        plan: &mut Plan,
    ) -> Result<Option<Repo>> {
        let repo = Repo::open(&root, self.context.cancel)?;
        let refs = Setup::read(&repo)?.refs;
        let ours: Vec<_> = if repo.is_linked() {
            refs.head.commit.into_iter().collect()
        } else {
            refs.tips().collect()
        };
        let had = base.iter().flat_map(|base| base.state.setup.refs.tips()).chain(gitlink);
        // A rewind has just saved all of it.
        let is_saved = self.context.aim == Aim::Rewind && base.is_some();
        if !is_saved && !repo.is_contained(&ours, &had.chain(refs.published).collect::<Vec<_>>())? {
            plan.notes.push(format!(
                "the source deleted {}, which stays here as it has commits of its own",
                root.display()
            ));
            self.decided.insert(root, None);
            return Ok(None);
        }
        plan.operations.extend(deletions(&repo, refs.head.commit, base)?);

        let removal = Removal {
            repo: repo.clone(),
            commit: refs.head.commit,
            stays: self.context.snapshot.here.workspace.clone(),
            kept_at: in_attic(self.context.attic, &root),
        };
        self.decided.insert(root, Some(removal));
        Ok(Some(repo))
    }
}

fn submodules(repo: &Repo) -> Result<Vec<(PathBuf, Id)>> {
    let index = repo.index()?;
    let gitlinks = index.entries().filter(|indexed| indexed.entry.mode == Mode::Gitlink);
    Ok(gitlinks.map(|indexed| (under(repo.root(), indexed.path), indexed.entry.id)).collect())
}

fn deletions(repo: &Repo, head: Option<Id>, base: Option<&Recorded<'_>>) -> Result<Vec<Operation>> {
    let index = repo.index()?;
    let head = index.view(repo.objects(), head)?;
    let listed = base.iter().flat_map(|base| &base.state.files).map(|change| change.path.as_bstr());
    let paths: BTreeSet<&BStr> =
        index.entries().map(|indexed| indexed.path).chain(head.differing()).chain(listed).collect();
    let deletion = |path| {
        check_path(path)?;
        let committed = head.get(path).and_then(TreeEntry::version);
        let base = base.and_then(|base| base.listed(path)).unwrap_or(committed);
        Ok(Operation { committed, base, ..Operation::new(under(repo.root(), path), None) })
    };
    paths.into_iter().map(deletion).collect()
}

impl Step for Removal {
    fn describe(&self) -> Vec<String> {
        vec![format!(
            "{}: remove the repository, keeping its .git at {}",
            self.repo.root().display(),
            self.kept_at.display()
        )]
    }

    fn vacates(&self) -> Option<PathBuf> {
        Some(self.repo.root().join(".git"))
    }

    fn keep_within(&mut self, paths: &[PathBuf]) -> bool {
        paths.iter().any(|path| self.repo.root().starts_with(path))
    }

    fn apply(&mut self) -> Result<()> {
        let (repo, root) = (&self.repo, self.repo.root());
        // So that its branch is free wherever this is killed.
        if let Some(commit) = self.commit.filter(|_| repo.is_linked()) {
            repo.git("update-ref").args(["--no-deref", "HEAD", &commit.to_string()]).run()?;
        }

        move_away(&root.join(".git"), &self.kept_at)?;
        if repo.is_linked() {
            move_away(repo.git_dir(), &self.kept_at.with_extension("worktree"))?;
        }
        let mut emptied = root.ancestors().take_while(|folder| *folder != self.stays);
        let _ = emptied.try_for_each(fs::remove_dir);
        let left = [root, repo.git_dir()].map(|gone| gone.ancestors().find(|it| it.exists()));
        Ok(flush(&Vec::from_iter(left.into_iter().flatten()))?)
    }

    fn setup(&self) -> Option<Vec<Hash>> {
        Some(Vec::new())
    }
}
