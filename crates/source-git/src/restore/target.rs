//! The repository on this machine: found, cloned, or about to be linked.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{Cancel, Hash, RestoreContext, Scratch, SourceError, create_private_folder};
use leftoff_git::{Git, HashKind, Head, Id, Index, Repo, is_work_tree};
use leftoff_worktree::folds_case;

use super::Result;
use super::checkout::Checkout;
use crate::pool::Pool;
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
    pub(super) checkout: Arc<Checkout>,
    /// Where a checkpoint has its objects. `repo` reads them too.
    pub(super) pool: Option<Arc<Pool>>,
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
        let local = state.and_then(|state| Some((state.local.as_ref()?, state.hash)));
        let pool = local.zip(context.snapshot.kept.as_ref());
        let pool = pool.map(|((local, hash), kept)| Pool::of(kept, local, hash)).transpose()?;
        let is_usable = |root: &Path| local.is_none_or(|(_, hash)| is_sound(root, hash, context));
        let own_main = local.and_then(|(local, _)| local.main.as_deref());
        let new_main = context.linked_to.filter(|_| root == context.snapshot.here.workspace);
        // Behind a link, it is some other repository.
        let (standing, before) =
            if is_work_tree(root) && root.canonicalize()? == root && is_usable(root) {
                (Standing::Existing, Repo::open(root, context.cancel)?)
            } else if let Some((main, repo)) = planned_main {
                (Standing::Linked(main.clone()), repo.clone())
            } else if let Some(main) = new_main.or(own_main.filter(|main| is_usable(main))) {
                (Standing::Linked(main.to_owned()), Repo::open(main, context.cancel)?)
            } else {
                let state = state.ok_or_else(|| {
                    SourceError::Unavailable(format!(
                        "{} is not a repository, and the snapshot names no remote to clone",
                        root.display()
                    ))
                })?;
                let folder = made_anew(state, context)?;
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
        let borrowing = || {
            before.borrowing(&context.scratch.folder()?, pool.as_ref().map(|it| &**it.objects()))
        };
        let repo = match standing {
            Standing::New(_) if pool.is_none() => before.clone(),
            Standing::New(_) => borrowing()?,
            _ => borrowing()?.with_own_cuts(&context.scratch.folder()?)?,
        };
        Ok(Self {
            root: root.to_owned(),
            checkout: Arc::new(Checkout::new(repo.clone(), context.scratch.clone())),
            standing,
            repo,
            before,
            index,
            setup,
            pool: pool.map(Arc::new),
        })
    }

    /// A git folder can have any name and be anywhere.
    pub(super) fn git_folders(&self) -> [PathBuf; 2] {
        [self.before.git_dir().to_owned(), self.before.common_dir().to_owned()]
    }
}

/// Whether a checkpoint can be restored into the repository at `root`, and need not replace it.
fn is_sound(root: &Path, hash: HashKind, context: &RestoreContext<'_>) -> bool {
    let mut omitted = context.base.iter().flat_map(|present| &present.manifest.omissions);
    !omitted.any(|omission| omission.path == root.join(".git"))
        && Repo::open(root, context.cancel).is_ok_and(|repo| repo.hash_kind() == hash)
}

/// A scratch folder with a new repository, which has what it can of the recorded one's.
fn made_anew(state: &RepoState, context: &RestoreContext<'_>) -> Result<PathBuf> {
    let (folder, local) = (context.scratch.folder()?, state.local.as_ref());
    let mut init =
        Git::new("init", context.cancel).args(["--quiet", "--object-format", state.hash.name()]);
    if let Some(local) = local {
        init = init
            .env("GIT_DEFAULT_REF_FORMAT", if local.has_reftable() { "reftable" } else { "files" });
    }
    init.arg(&folder).run()?;
    let Some(local) = local else {
        // A failure shows later, as the commits that are missing.
        let _ = super::fetch::clone(&Repo::open(&folder, context.cancel)?, state);
        return Ok(folder);
    };
    local.write_files(&folder.join(".git"))?;
    // Its git folder may have been elsewhere, as a submodule's is.
    let config = |file: &str| {
        let git = Git::new("config", context.cancel).within(Path::new("/"));
        git.arg("--file").arg(folder.join(".git").join(file))
    };
    // That fails if the key is not set.
    for file in ["config", "config.worktree"] {
        let _ = config(file).args(["--unset-all", "core.worktree"]).run();
    }
    config("config").args(["core.bare", "false"]).run()?;
    Ok(folder)
}

impl Standing {
    /// Moves to the `attic` what is left of the repository that was at `root`.
    pub(super) fn clear(&self, root: &Path, attic: &Path, cancel: &Cancel) -> Result<()> {
        let git = root.join(".git");
        let mut left = Vec::from_iter(git.symlink_metadata().is_ok().then(|| git.clone()));
        match self {
            Self::Existing => return Ok(()),
            Self::New(_) => {}
            Self::Linked(main) => {
                let listed = fs::read_dir(Repo::open(main, cancel)?.common_dir().join("worktrees"));
                let is_its = |folder: &PathBuf| {
                    let named = fs::read(folder.join("gitdir")).unwrap_or_default();
                    // It may be relative, and the work tree may be gone.
                    let named = folder.join(OsStr::from_bytes(named.trim_ascii_end()));
                    without_dots(&named) == git
                };
                left.extend(
                    listed.into_iter().flatten().flatten().map(|it| it.path()).filter(is_its),
                );
            }
        }
        Ok(left.iter().try_for_each(|path| move_away(path, &in_attic(attic, path)))?)
    }
    /// Makes `root`, which exists, a work tree.
    pub(super) fn establish(
        &self,
        root: &Path,
        context: (&Scratch, &Cancel),
        commit: Option<Id>,
    ) -> Result<()> {
        let (scratch, cancel) = context;
        match self {
            Self::Existing => {}
            Self::New(folder) => {
                // Git has looked at the disk of the scratch folder.
                if folds_case(root) {
                    Repo::open(folder, cancel)?
                        .git("config")
                        .args(["core.ignoreCase", "true"])
                        .run()?;
                }
                move_into_place(&folder.join(".git"), &root.join(".git"))?
            }
            Self::Linked(main) => link(&Repo::open(main, cancel)?, root, commit, scratch, cancel)?,
        }
        Ok(())
    }
}

/// Git adds a work tree only in an empty folder, and `root` has its files by now.
fn link(
    main: &Repo,
    root: &Path,
    commit: Option<Id>,
    scratch: &Scratch,
    cancel: &Cancel,
) -> Result<()> {
    let folder = scratch.folder()?.join(root.file_name().unwrap_or_default());
    let start = commit.map_or_else(|| empty_commit(main), Ok)?;
    let add = main.git("worktree").setting("worktree.useRelativePaths", "false");
    let add = if commit.is_some() { add } else { add.setting("core.logAllRefUpdates", "false") };
    add.args(["add", "--quiet", "--no-checkout", "--detach"])
        .arg(&folder)
        .arg(start.to_string())
        .run()?;
    let added = Repo::open(&folder, cancel)?;
    if commit.is_none() {
        added.git("symbolic-ref").args(["HEAD", "refs/heads/leftoff/unborn"]).run()?;
    }
    let back = [root.join(".git").as_os_str().as_bytes(), b"\n"].concat();
    fs::write(added.git_dir().join("gitdir"), back)?;
    move_into_place(&folder.join(".git"), &root.join(".git"))?;
    if main.is_enabled("worktree.useRelativePaths") {
        main.git("worktree").arg("repair").arg(root).run()?;
    }
    Ok(())
}

/// Before 2.42, git adds a work tree only at a commit.
fn empty_commit(repo: &Repo) -> leftoff_git::Result<Id> {
    let (tree, nobody) = (repo.git("mktree").id("")?, "leftoff <leftoff> 0 +0000");
    let commit = format!("tree {tree}\nauthor {nobody}\ncommitter {nobody}\n\n");
    repo.git("hash-object").args(["-t", "commit", "-w", "--stdin"]).id(commit)
}

fn without_dots(path: &Path) -> PathBuf {
    path.iter().fold(PathBuf::new(), |mut path, name| {
        if name == ".." {
            _ = path.pop()
        } else {
            path.push(name)
        }
        path
    })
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

/// Where the attic keeps a git folder, or what stands for one.
pub(super) fn in_attic(attic: &Path, path: &Path) -> PathBuf {
    attic.join(format!("{:.12}.git", Hash::of(path.as_os_str().as_encoded_bytes())))
}

/// Across file systems, a move makes a copy.
pub(super) fn move_away(from: &Path, to: &Path) -> io::Result<()> {
    create_private_folder(to.parent().unwrap_or(to))?;
    move_into_place(from, to)?;
    leftoff_worktree::flush(&Vec::from_iter(to.ancestors().skip(1).take(2)))?;
    let _ = fs::remove_file(from).or_else(|_| fs::remove_dir_all(from));
    Ok(())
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
