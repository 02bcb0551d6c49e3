//! A plain Oz manifest does not say where its workspace was.

use std::path::{Path, PathBuf};

use leftoff_core::Manifest;

/// The recorded folder that best stands for `here`.
pub(super) fn workspace_of(manifest: &Manifest, here: &Path) -> Option<PathBuf> {
    let repos: Vec<_> = manifest.repos.iter().map(|repo| repo.path.as_path()).collect();
    let files: Vec<_> = manifest.files.iter().filter_map(|file| file.path.parent()).collect();
    let anchors = if repos.is_empty() { &files } else { &repos };
    if anchors.iter().any(|path| path.starts_with(here)) {
        return Some(here.to_owned());
    }
    if crate::workspace::project_source(here).is_some() && !repos.is_empty() {
        let outermost: Vec<_> = repos
            .iter()
            .filter(|repo| !repos.iter().any(|other| other != *repo && repo.starts_with(other)))
            .collect();
        let by_name = outermost.iter().find(|repo| repo.file_name() == here.file_name());
        return by_name.or(outermost.first()).map(|repo| repo.to_path_buf());
    }
    // Loose files alone give no sure root. Taking their common folder keeps them all in the workspace.
    let starts: Vec<_> = if repos.is_empty() {
        files
    } else {
        repos.iter().filter_map(|repo| repo.parent()).collect()
    };
    starts
        .first()?
        .ancestors()
        .find(|folder| starts.iter().all(|start| start.starts_with(folder)))
        .map(Path::to_owned)
}
