use std::io::{
    self,
    ErrorKind::{NotADirectory, NotFound},
};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::BString;
use leftoff_core::{
    BlobNames, Capture, CaptureContext, Declaration, FileKind, Files, Fingerprint, Hash, KeptFile,
    Omission, Operation, Plan, RestoreContext, Scratch, Snapshot, SnapshotSource, SourceError,
    Survey, Version, text,
};
use leftoff_git::is_work_tree;
use leftoff_worktree::{list_plain, under};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::past::with_past;

/// Finds what is in a folder, under git's ignore rules, and hands it to the sources for files and
/// repositories. All that it carries itself is folders that are empty or have an unusual mode.
pub struct FolderSource;

#[derive(Default)]
struct Contents {
    repos: Vec<PathBuf>,
    /// Each root, and the files under it.
    files: Vec<(PathBuf, Vec<BString>)>,
    folders: Vec<Folder>,
    ignored: Vec<PathBuf>,
    omissions: Vec<Omission>,
}

#[derive(Serialize, Deserialize)]
struct Folder {
    #[serde(with = "text")]
    path: PathBuf,
    version: Version,
}

impl SnapshotSource for FolderSource {
    fn kind(&self) -> &'static str {
        Declaration::FOLDER
    }

    fn rank(&self) -> u32 {
        10
    }

    fn recognises(&self, folder: &Path) -> bool {
        !is_work_tree(folder)
    }

    fn survey(&self, paths: Vec<PathBuf>, context: &CaptureContext) -> Box<dyn Survey> {
        let mut contents = Contents::default();
        for root in paths
            .into_iter()
            .filter(|root| !context.excluded.iter().any(|own| root.starts_with(own)))
        {
            match contents.add(&root, context) {
                // One that is gone, or is a file now, had nothing to leave out.
                Err(error) if !matches!(error.kind(), NotFound | NotADirectory) => {
                    contents.omissions.push(Omission::unreadable(root, error))
                }
                _ => {}
            }
        }
        Box::new(contents)
    }

    fn plan(&self, context: &RestoreContext<'_>) -> Result<Plan, SourceError> {
        let mut operations = Vec::new();
        for (recorded, version) in folders_of(context.snapshot) {
            let place = context.snapshot.place(&recorded)?;
            if context.outside || !place.outside {
                operations.push(Operation::new(place.path, Some((version, Arc::new(())))));
            }
        }
        Ok(Plan { operations: with_past(operations, context, folders_of)?, ..Plan::default() })
    }

    fn files(&self, checkpoint: &Snapshot, _: &Scratch) -> io::Result<Option<Box<dyn Files>>> {
        let here =
            |(path, version): (PathBuf, _)| Some((checkpoint.place(&path).ok()?.path, version));
        Ok(Some(Box::new(KeptFolders(
            folders_of(checkpoint).into_iter().filter_map(here).collect(),
        ))))
    }
}

struct KeptFolders(Vec<(PathBuf, Version)>);

impl Files for KeptFolders {
    fn get(&self, _: &Path) -> io::Result<Option<KeptFile>> {
        Ok(None)
    }

    fn suspects(&self, _: &Snapshot) -> io::Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    fn folders(&self) -> Vec<(PathBuf, Version)> {
        self.0.clone()
    }
}

fn folders_of(snapshot: &Snapshot) -> Vec<(PathBuf, Version)> {
    let folders = snapshot
        .manifest
        .sources
        .get(Declaration::FOLDER)
        .and_then(|data| Vec::<Folder>::deserialize(data).ok());
    let folders =
        folders.into_iter().flatten().filter(|folder| folder.version.kind == FileKind::Folder);
    folders.map(|folder| (folder.path, folder.version)).collect()
}

impl Contents {
    fn add(&mut self, root: &Path, context: &CaptureContext) -> io::Result<()> {
        if is_work_tree(root) {
            self.repos.push(root.into());
            return Ok(());
        }
        let scan = list_plain(root, context)?;
        self.ignored.extend(scan.ignored.iter().map(|path| under(root, path)));
        self.repos.extend(scan.repos.iter().map(|path| under(root, path)));
        self.folders.extend(scan.folders.iter().map(|(path, stamp)| Folder {
            path: under(root, path),
            version: stamp.folder_version(),
        }));
        self.omissions.extend(scan.omissions);
        let stamped = scan.files.into_iter().map(|(path, _)| path);
        self.files.push((root.into(), scan.named.into_iter().chain(stamped).collect()));
        Ok(())
    }
}

impl Survey for Contents {
    fn listed(&self) -> Vec<PathBuf> {
        self.folders.iter().map(|folder| folder.path.clone()).collect()
    }

    fn passed_over(&self) -> Vec<PathBuf> {
        self.ignored.clone()
    }

    fn found(&self) -> Vec<Declaration> {
        let mut found = Vec::new();
        for (root, files) in &self.files {
            found.par_extend(files.par_iter().map(|path| Declaration::file(under(root, path))));
        }
        found.extend(self.repos.iter().map(|root| Declaration::new(Declaration::REPO, root)));
        found
    }

    fn fingerprint(&self) -> Fingerprint {
        let work =
            self.folders.iter().map(|folder| (folder.path.clone(), Hash::of_json(&folder.version)));
        Fingerprint { work: work.collect(), setup: Vec::new() }
    }

    fn problems(&self) -> Vec<PathBuf> {
        self.omissions
            .iter()
            .filter(|omission| omission.reason.is_problem())
            .map(|omission| omission.path.clone())
            .collect()
    }

    fn gather(self: Box<Self>, _: &mut BlobNames, _: &CaptureContext) -> Capture {
        let data = Some(self.folders)
            .filter(|folders| !folders.is_empty())
            .and_then(|folders| serde_json::to_value(folders).ok());
        Capture { data, omissions: self.omissions, ..Capture::default() }
    }
}
