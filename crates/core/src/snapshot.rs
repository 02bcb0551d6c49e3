//! A snapshot that has arrived, and where its paths belong on this machine.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use crate::{Blob, Digest, FileEntry, FileKind, KeptFile, Manifest, SourceError, Status, Version};

/// A manifest and its blobs, checked against their hashes. Everything else about it is untrusted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// What it holds.
    pub manifest: Manifest,
    /// By name. Of an ancestor, only the manifest's `outline` is here.
    pub blobs: HashMap<String, Blob>,
    /// The workspace and home here.
    pub here: Places,
    /// If it is a checkpoint, the [`Keeping::folder`](crate::Keeping::folder) that it builds on. A
    /// checkpoint never left this machine, so it is trusted.
    pub kept: Option<PathBuf>,
}

/// The two folders that a snapshot's paths move with.
#[derive(Clone, Debug)]
pub struct Places {
    /// The workspace's root.
    pub workspace: PathBuf,
    /// The user's home.
    pub home: Option<PathBuf>,
}

/// Where a recorded path belongs on this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    /// Absolute, with no `.` or `..`.
    pub path: PathBuf,
    /// It was not in the workspace, and may be written only if the user allows that.
    pub outside: bool,
}

impl Snapshot {
    /// One that is not a checkpoint.
    pub fn new(manifest: Manifest, blobs: HashMap<String, Blob>, here: Places) -> Self {
        Self { manifest, blobs, here, kept: None }
    }

    /// The blob of that name, if it is here.
    pub fn blob(&self, name: Option<&String>) -> Option<&Blob> {
        self.blobs.get(name?)
    }

    /// What a stored file was. Its content is [`blob`](Self::blob), unless this is an ancestor.
    pub fn version_of(&self, file: &FileEntry) -> Option<Version> {
        let name = file
            .snapshot_file
            .as_ref()
            .filter(|_| file.outcome.status == Status::Uploaded && file.kind != FileKind::Folder)?;
        let info = self
            .blobs
            .get(name)
            .map(Blob::info)
            .or_else(|| self.manifest.blobs.get(name).copied())?;
        Some(Version {
            loose_mode: file.mode.is_none(),
            ..Version::new(file.kind, file.mode.unwrap_or(0o644), Digest::Blake3(info.hash))
        })
    }

    /// A stored file with its content, and its path here.
    pub fn kept_file(&self, file: &FileEntry) -> Option<(PathBuf, KeptFile)> {
        let blob = self.blob(file.snapshot_file.as_ref())?;
        let kept = KeptFile::new(self.version_of(file)?, blob.size(), blob.clone());
        Some((self.place(&file.path).ok()?.path, kept))
    }

    /// Moves a recorded path from the old workspace or home to the new one.
    pub fn place(&self, recorded: &Path) -> Result<Place, SourceError> {
        if !recorded.is_absolute() || recorded.components().any(|part| part == Component::ParentDir)
        {
            return Err(SourceError::Refused(format!("the path {recorded:?} leaves its folder")));
        }
        let moved = |old: &Option<PathBuf>, new: Option<&PathBuf>| {
            let rest = recorded.strip_prefix(old.as_ref()?).ok()?;
            Some(new?.components().chain(rest.components()).collect())
        };
        Ok(match moved(&self.manifest.workspace, Some(&self.here.workspace)) {
            Some(path) => Place { path, outside: false },
            None => {
                // Containers often have `/` as a home, which would move every path.
                let home = self
                    .here
                    .home
                    .as_ref()
                    .filter(|_| self.manifest.home.as_deref() != Some(Path::new("/")));
                let path = moved(&self.manifest.home, home)
                    .unwrap_or_else(|| recorded.components().collect());
                Place { path, outside: true }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_move_with_the_workspace_and_the_home() {
        let manifest = Manifest {
            workspace: Some("/old/w".into()),
            home: Some("/old".into()),
            ..Manifest::default()
        };
        let here = Places { workspace: "/w".into(), home: Some("/new".into()) };
        let snapshot = Snapshot::new(manifest, HashMap::new(), here);
        for (recorded, path, outside) in [
            ("/old/w/a", "/w/a", false),
            ("/old/w2/a", "/new/w2/a", true),
            ("/etc/a", "/etc/a", true),
        ] {
            assert_eq!(
                snapshot.place(Path::new(recorded)).unwrap(),
                Place { path: path.into(), outside }
            );
        }
        assert!(snapshot.place(Path::new("/old/w/../a")).is_err());
        assert!(snapshot.place(Path::new("a")).is_err());
    }
}
