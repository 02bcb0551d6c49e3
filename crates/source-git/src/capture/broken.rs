//! A checkpoint has the files of a repository that cannot be read, as it has a plain folder's.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use leftoff_core::{CaptureContext, Omission};
use leftoff_git::Error;
use leftoff_worktree::{list_plain, under};

#[derive(Default)]
pub(super) struct Broken {
    pub(super) files: Vec<PathBuf>,
    pub(super) ignored: Vec<PathBuf>,
    pub(super) omissions: Vec<Omission>,
}

impl Broken {
    /// Gives the repositories in it.
    pub(super) fn add(
        &mut self,
        root: &Path,
        error: &Error,
        context: &CaptureContext,
    ) -> Vec<PathBuf> {
        let listed = match error {
            Error::Io(error) => Err(std::io::Error::new(error.kind(), error.to_string())),
            _ => list_plain(root, context),
        };
        let scan = match listed {
            Ok(scan) => scan,
            Err(error) => {
                let is_gone = matches!(error.kind(), NotFound | NotADirectory) && !root.is_dir();
                self.omissions.extend((!is_gone).then(|| Omission::unreadable(root.into(), error)));
                return Vec::new();
            }
        };
        let git = Some(root.join(".git")).filter(|git| git.symlink_metadata().is_ok());
        self.omissions.extend(git.map(|git| Omission::unreadable(git, error)));
        let absolute = |path: &bstr::BString| under(root, path);
        self.files.extend(scan.untracked().map(absolute));
        self.ignored.extend(scan.ignored.iter().map(absolute));
        let repos = scan.repos.iter().map(absolute).collect();
        self.omissions.extend(scan.omissions);
        repos
    }
}
