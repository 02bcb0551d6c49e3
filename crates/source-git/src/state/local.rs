//! What only a checkpoint has of a repository. It never leaves this machine, so it can hold what
//! names a program, and all that it takes to make the repository again.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use std::time::SystemTime;

use bstr::{BString, ByteSlice};
use leftoff_core::{create_private_folder, text};
use leftoff_git::{LogEntry, Repo};
use leftoff_worktree::birth;
use serde::{Deserialize, Serialize};

use super::{Alias, Ref, RefState};
use crate::pool::Pool;

/// A larger hook is a built program, which can be installed again.
const LARGEST_FILE: u64 = 256 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Local {
    /// The name of its [`Pool`].
    pub(crate) pool: String,
    /// So that a pool which was deleted counts as a change, and is filled again.
    pool_made: Option<SystemTime>,
    /// The main work tree, if this is a linked one.
    #[serde(with = "text")]
    pub(crate) main: Option<PathBuf>,
    pub(crate) remote_refs: Vec<Ref>,
    pub(crate) remote_aliases: Vec<Alias>,
    /// How far HEAD's log went.
    #[serde(default)]
    pub(crate) last_move: Option<LogEntry>,
    /// Its configuration and hooks.
    files: Vec<OwnFile>,
}

#[derive(Debug, Serialize, Deserialize)]
struct OwnFile {
    /// Relative to the git folder.
    #[serde(with = "text")]
    name: PathBuf,
    /// `None` for a link.
    mode: Option<u32>,
    #[serde(with = "text")]
    content: BString,
}

impl OwnFile {
    fn read(git_dir: &Path, name: PathBuf) -> Option<Self> {
        let path = git_dir.join(&name);
        if let Some(target) = fs::read_link(&path).ok().filter(|_| name.starts_with("hooks")) {
            return Some(Self {
                name,
                mode: None,
                content: target.into_os_string().into_vec().into(),
            });
        }
        let found = path.metadata().ok().filter(|it| it.is_file() && it.len() <= LARGEST_FILE)?;
        let mode = Some(found.permissions().mode() & 0o777);
        Some(Self { name, mode, content: fs::read(path).ok()?.into() })
    }
}

impl Local {
    pub(crate) fn read(repo: &Repo, refs: &mut RefState, workspace: &Path, kept: &Path) -> Self {
        let pool = Pool::name(repo, workspace);
        let folder = Pool::folder_in(kept, &pool);
        let common = repo.common_dir();
        let hooks = fs::read_dir(common.join("hooks")).into_iter().flatten().flatten();
        let hooks = hooks.map(|hook| Path::new("hooks").join(hook.file_name()));
        let mut names: Vec<_> =
            hooks.filter(|it| it.extension() != Some("sample".as_ref())).collect();
        names.sort();
        let shared = names.into_iter().chain(["config".into()]).map(|it| OwnFile::read(common, it));
        let own = OwnFile::read(repo.git_dir(), "config.worktree".into());
        let main = common.parent().filter(|_| repo.is_linked() && common.ends_with(".git"));
        Self {
            pool,
            pool_made: create_private_folder(&folder).ok().and_then(|()| birth(&folder)),
            main: main.map(Path::to_owned),
            remote_refs: std::mem::take(&mut refs.remote_refs),
            remote_aliases: std::mem::take(&mut refs.remote_aliases),
            last_move: repo.reflog("HEAD".into(), 1).ok().and_then(|mut log| log.pop()),
            files: shared.chain([own]).flatten().collect(),
        }
    }

    pub(crate) fn has_reftable(&self) -> bool {
        let config = self.files.iter().filter(|file| file.name == Path::new("config"));
        let lines = config.flat_map(|file| file.content.lines()).map(<[u8]>::to_ascii_lowercase);
        lines.into_iter().any(|line| line.trim() == b"refstorage = reftable")
    }

    /// Writes its configuration and hooks into a new git folder.
    pub(crate) fn write_files(&self, git_dir: &Path) -> io::Result<()> {
        for OwnFile { name, mode, content } in &self.files {
            let path = git_dir.join(name);
            fs::create_dir_all(path.parent().unwrap_or(git_dir))?;
            let _ = fs::remove_file(&path);
            match *mode {
                None => symlink(std::ffi::OsStr::from_bytes(content), path)?,
                Some(mode) => fs::write(&path, content)
                    .and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))?,
            }
        }
        Ok(())
    }
}
