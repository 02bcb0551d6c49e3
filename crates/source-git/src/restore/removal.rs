//! Submodules and nested repositories that the source deleted.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use bstr::{BStr, ByteSlice};
use leftoff_core::{Hash, Operation, Plan, RestoreContext, Step, create_private_folder};
use leftoff_git::{Id, Repo, TreeEntry, is_work_tree};
use leftoff_worktree::under;

use super::target::move_into_place;
use super::{Recorded, Result, check_path};
use crate::state::Setup;

/// Takes a `.git` out of the workspace once its files are gone. It is kept, not deleted.
struct Removal {
    root: PathBuf,
    workspace: PathBuf,
    kept_at: PathBuf,
}

/// `gitlinks` are the submodules that leave an index, each with the commit that it had there.
pub(super) fn plan(
    mut gitlinks: Vec<(PathBuf, Id)>,
    wanted: &[PathBuf],
    context: &RestoreContext<'_>,
    plan: &mut Plan,
) -> Result<()> {
    let (snapshot, workspace) = (context.snapshot, &context.snapshot.here.workspace);
    let recorded = snapshot
        .manifest
        .omissions
        .iter()
        .map(|omission| &omission.path)
        .chain(snapshot.manifest.repos.iter().map(|repo| &repo.path));
    let spared: Vec<_> = recorded
        .filter_map(|path| Some(snapshot.place(path).ok()?.path))
        .filter(|path| !wanted.contains(path))
        .collect();
    let in_base = context.base.into_iter().flat_map(|base| {
        base.manifest
            .repos
            .iter()
            .filter_map(move |entry| Some((base.place(&entry.path).ok()?.path, base, entry)))
    });
    let in_base: Vec<_> = in_base.collect();
    // A plain Oz snapshot says nothing of what it does not list.
    gitlinks.retain(|_| snapshot.manifest.format > 0);
    let roots: BTreeSet<_> = gitlinks
        .iter()
        .map(|(root, _)| root)
        .chain(in_base.iter().map(|(root, ..)| root))
        .collect();

    for root in roots
        .into_iter()
        .rev()
        .filter(|&root| root.starts_with(workspace) && root != workspace && !wanted.contains(root))
    {
        if spared.iter().any(|path| root.starts_with(path))
            || !is_work_tree(root)
            || root.canonicalize()? != *root
        {
            continue;
        }
        let base = in_base
            .iter()
            .find(|(path, ..)| path == root)
            .and_then(|(_, base, entry)| Recorded::read(base, entry).ok()?);
        let repo = Repo::open(root, context.cancel)?;
        let refs = Setup::read(&repo)?.refs;
        let ours: Vec<_> = if repo.is_linked() {
            refs.head.commit.into_iter().collect()
        } else {
            refs.tips().collect()
        };
        let had = gitlinks
            .iter()
            .filter(|(path, _)| path == root)
            .map(|(_, id)| *id)
            .chain(base.iter().flat_map(|base| base.state.setup.refs.tips()));
        if !repo
            .is_contained(&ours, &had.chain(refs.published.iter().copied()).collect::<Vec<_>>())?
        {
            plan.notes.push(format!(
                "the source deleted {}, which stays here as it has commits of its own",
                root.display()
            ));
            continue;
        }
        plan.operations.extend(deletions(&repo, refs.head.commit, base.as_ref())?);
        let kept_at = context
            .attic
            .join(format!("{:.12}.git", Hash::of(root.as_os_str().as_encoded_bytes())));
        plan.steps.push(Box::new(Removal {
            root: root.clone(),
            workspace: workspace.clone(),
            kept_at,
        }));
    }
    Ok(())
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
            self.root.display(),
            self.kept_at.display()
        )]
    }

    fn apply(&mut self) -> Result<()> {
        let dot_git = self.root.join(".git");
        create_private_folder(self.kept_at.parent().unwrap_or(Path::new("/")))?;
        move_into_place(&dot_git, &self.kept_at)?;
        // Across file systems, that made a copy.
        let _ = fs::remove_file(&dot_git).or_else(|_| fs::remove_dir_all(&dot_git));
        let _ = self
            .root
            .ancestors()
            .take_while(|folder| *folder != self.workspace)
            .try_for_each(fs::remove_dir);
        Ok(())
    }

    fn setup(&self) -> Option<Vec<Hash>> {
        Some(Vec::new())
    }
}
