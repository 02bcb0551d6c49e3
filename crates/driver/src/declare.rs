use std::path::{Path, PathBuf};

use leftoff_core::{Declaration, DeclarationsFile, HookEvent, HookReport, Registry, Task};
use tracing::warn;

use crate::identity::Identity;
use crate::{Options, Result, Workspace};
use leftoff_timeline::real_path;

/// Appends to a workspace's declarations for one task. It opens no repository and needs no runtime.
#[derive(Clone, Debug)]
pub struct Declarer {
    pub(crate) file: DeclarationsFile,
    workspace: Workspace,
    task: Option<Task>,
    identity: Option<Identity>,
}

impl Declarer {
    /// For the file that `options` names, or else the task's own.
    pub fn new(workspace: &Workspace, task: Option<&Task>, options: &Options) -> Self {
        let (shared, identity) =
            (DeclarationsFile::default_path(task), workspace.identity().ok().flatten());
        let path = options.declarations_file.as_ref().unwrap_or(&shared);
        let mut file =
            DeclarationsFile::new(path.clone(), &workspace.state().folder.join("declarations"));
        if *path == shared {
            file = file.shared_by(identity.as_ref().map(|it| it.id.clone()).unwrap_or_default());
        }
        Self { file, workspace: workspace.clone(), task: task.cloned(), identity }
    }

    /// This workspace's declarations, at the paths that they have now.
    pub(crate) fn read(&self, is_known_kind: impl Fn(&str) -> bool) -> Result<Vec<Declaration>> {
        let moved = self.identity.as_ref().filter(|identity| identity.has_moved());
        let now =
            |path: PathBuf| moved.iter().fold(path, |path, identity| identity.relocated(path));
        let is_anothers = |path: &Path| {
            self.task
                .as_ref()
                .is_some_and(|task| self.workspace.is_anothers(&now(path.into()), task))
        };
        let declared = self.file.read(is_known_kind, is_anothers)?.into_iter();
        Ok(declared
            .map(|Declaration { kind, path }| Declaration { kind, path: now(path) })
            .collect())
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Declares files and folders, relative to the current one. Gives how many were new.
    pub fn declare(&self, paths: &[PathBuf]) -> Result<usize> {
        let sources = Registry::sources()?;
        let declaration = |path: &PathBuf| {
            let path = absolute(path, Path::new("."));
            match sources.iter().find(|source| path.is_dir() && source.recognises(&path)) {
                Some(source) => Declaration::new(source.kind(), path),
                None => Declaration::file(path),
            }
        };
        Ok(self.file.append(&paths.iter().map(declaration).collect::<Vec<_>>())?)
    }

    /// The same for the source of one `kind`, such as a plugin's.
    pub fn declare_as(&self, kind: &str, paths: &[PathBuf]) -> Result<usize> {
        let kind = Registry::source(kind)?.kind();
        let declaration = |path: &PathBuf| Declaration::new(kind, absolute(path, Path::new(".")));
        Ok(self.file.append(&paths.iter().map(declaration).collect::<Vec<_>>())?)
    }

    /// All that is declared, with the work trees that agents have moved into.
    pub fn list(&self) -> Result<Vec<Declaration>> {
        Ok([self.read(|_| true)?, self.workspace.entered()].concat())
    }

    /// Takes back the declarations at or under these paths. Gives how many there were.
    pub fn remove(&self, paths: &[PathBuf]) -> Result<usize> {
        let paths: Vec<_> = paths.iter().map(|path| absolute(path, Path::new("."))).collect();
        let is_unwanted = |declared: &Path| {
            let now = self.identity.iter().fold(declared.into(), |path, it| it.relocated(path));
            paths.iter().any(|path| absolute(&now, Path::new("/")).starts_with(path))
        };
        Ok(self.file.remove(is_unwanted)?.len() + self.workspace.leave(&paths)?)
    }

    /// Declares every repository under the scan roots. Gives how many were new.
    pub fn scan(&self, options: &Options) -> Result<usize> {
        let context = self.workspace.capture_context(Default::default());
        Ok(self
            .file
            .append(&self.workspace.capturer(context, options)?.survey(Vec::new()).projects())?)
    }

    /// Declares what a hook saw edited. A failure is a warning, since it must cost the agent nothing.
    pub fn observe(&self, report: &HookReport) {
        for event in &report.events {
            if let HookEvent::FilesEdited(paths) = event {
                self.declare_edited(&absolute_paths(
                    paths,
                    report.cwd.as_deref(),
                    self.workspace.root(),
                ));
            }
        }
    }

    pub(crate) fn declare_edited(&self, paths: &[PathBuf]) {
        let files = paths.iter().map(Declaration::file);
        if let Err(error) = self.file.append(&files.collect::<Vec<_>>()) {
            warn!("edits were not declared: {error}");
        }
    }
}

/// A report's paths, made absolute against its folder or else `root`.
pub(crate) fn absolute_paths(paths: &[PathBuf], cwd: Option<&Path>, root: &Path) -> Vec<PathBuf> {
    let folder = root.join(cwd.unwrap_or(root));
    let is_path = |path: &&PathBuf| {
        let is_path =
            !path.as_os_str().is_empty() && !path.as_os_str().as_encoded_bytes().contains(&0);
        if !is_path {
            warn!("dropping the edited path {path:?}, which cannot be made absolute");
        }
        is_path
    };
    paths.iter().filter(is_path).map(|path| absolute(path, &folder)).collect()
}

/// One spelling for each file: its folder's real path, and its own name, which may be a link's.
pub(crate) fn absolute(path: &Path, folder: &Path) -> PathBuf {
    let path = folder.join(path);
    match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => real_path(parent).join(name),
        _ => real_path(&path),
    }
}
