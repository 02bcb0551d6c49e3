//! The repository on this machine: found, cloned, or about to be linked.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use leftoff_core::{RestoreContext, SourceError};
use leftoff_git::{Git, Head, Index, Repo, is_work_tree};

use super::Result;
use crate::state::{RepoState, Setup, is_per_work_tree};

pub(super) struct Target {
    pub(super) root: PathBuf,
    pub(super) standing: Standing,
    /// For reading. New objects go to a quarantine.
    pub(super) repo: Repo,
    /// The same without the quarantine.
    pub(super) before: Repo,
    pub(super) index: Index,
    pub(super) setup: Setup,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Existing,
    /// Made in this scratch folder, with nothing checked out.
    New(PathBuf),
    /// To become a linked work tree of the repository at this root.
    Linked(PathBuf),
}

impl Target {
    pub(super) fn find(
        root: &Path,
        state: Option<&RepoState>,
        planned: &BTreeMap<PathBuf, Repo>,
        context: &RestoreContext<'_>,
    ) -> Result<Self> {
        let recorded_main =
            state.and_then(|state| context.snapshot.place(state.linked_to.as_ref()?).ok());
        let planned_main = recorded_main.and_then(|main| planned.get_key_value(&main.path));
        // Behind a link, it is some other repository.
        let (standing, before) = if is_work_tree(root) && root.canonicalize()? == root {
            (Standing::Existing, Repo::open(root, context.cancel)?)
        } else if let Some((main, repo)) = planned_main {
            (Standing::Linked(main.clone()), repo.clone())
        } else if let Some(main) =
            context.linked_to.filter(|_| root == context.snapshot.here.workspace)
        {
            (Standing::Linked(main.to_owned()), Repo::open(main, context.cancel)?)
        } else {
            let state = state.ok_or_else(|| {
                SourceError::Unavailable(format!(
                    "{} is not a repository, and the snapshot names no remote to clone",
                    root.display()
                ))
            })?;
            let folder = context.scratch.folder()?;
            Git::new("init", context.cancel)
                .args(["--quiet", "--object-format", state.hash.name()])
                .arg(&folder)
                .run()?;
            // A failure shows later, as the commits that are missing.
            let _ = super::fetch::clone(&Repo::open(&folder, context.cancel)?, state);
            (Standing::New(folder.clone()), Repo::open(&folder, context.cancel)?)
        };
        if !before.is_trusted() {
            return Err(SourceError::Unavailable(format!(
                "another user owns {}; add it to git's safe.directory to restore into it",
                root.display()
            )));
        } else if state.is_some_and(|state| state.hash != before.hash_kind()) {
            return Err(SourceError::Refused(format!(
                "{} is an unrelated repository: it uses another hash function",
                root.display()
            )));
        }

        let (index, setup) = rayon::join(|| before.index(), || Setup::read(&before));
        let (mut index, mut setup) = (index?, setup?);
        if matches!(standing, Standing::Linked(_)) {
            (index, setup.refs.head, setup.operation) =
                (Index::empty(before.hash_kind()), Head::default(), Default::default());
            setup.settings.config.retain(|key, _| !is_per_work_tree(key));
        }
        let repo = match standing {
            Standing::New(_) => before.clone(),
            _ => before
                .quarantined(&context.scratch.folder()?)?
                .with_own_cuts(&context.scratch.folder()?)?,
        };
        Ok(Self { root: root.to_owned(), standing, repo, before, index, setup })
    }

    /// A git folder can have any name and be anywhere.
    pub(super) fn git_folders(&self) -> [PathBuf; 2] {
        [self.before.git_dir().to_owned(), self.before.common_dir().to_owned()]
    }
}

impl Standing {
    /// Makes `root`, which exists, a work tree.
    pub(super) fn establish(
        &self,
        root: &Path,
        context: (&leftoff_core::Scratch, &leftoff_core::Cancel),
        commit: Option<leftoff_git::Id>,
    ) -> Result<()> {
        let (scratch, cancel) = context;
        match self {
            Self::Existing => {}
            Self::New(folder) => move_into_place(&folder.join(".git"), &root.join(".git"))?,
            // Git adds a work tree only in an empty folder, and this one has its files by now.
            Self::Linked(main) => {
                let (main, folder) = (
                    Repo::open(main, cancel)?,
                    scratch.folder()?.join(root.file_name().unwrap_or_default()),
                );
                let add = main.git("worktree").args(["add", "--quiet"]);
                match commit {
                    Some(commit) => {
                        add.args(["--no-checkout", "--detach"]).arg(&folder).arg(commit.to_string())
                    }
                    None => add.args(["--orphan", "-b", "leftoff/unborn"]).arg(&folder),
                }
                .run()?;
                let git_dir = Repo::open(&folder, cancel)?.git_dir().to_owned();
                fs::write(
                    git_dir.join("gitdir"),
                    [root.join(".git").as_os_str().as_encoded_bytes(), b"\n"].concat(),
                )?;
                move_into_place(&folder.join(".git"), &root.join(".git"))?;
            }
        }
        Ok(())
    }
}

/// Moves a file or folder so that it appears whole, from another file system too.
pub(super) fn move_into_place(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let staged = leftoff_worktree::staged_beside(to);
            copy(from, &staged)?;
            leftoff_worktree::flush_trees(&[&staged])?;
            fs::rename(staged, to)
        }
        result => result,
    }
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))
    })
}
