use std::path::{Path, PathBuf};

use bstr::BStr;
use gix::glob::pattern::Case;
use gix::ignore::Search;

/// The patterns of one `.gitignore`, or of the files that apply to a whole work tree.
#[derive(Clone, Debug, Default)]
pub struct IgnoreRules {
    search: Search,
    fold_case: bool,
}

impl IgnoreRules {
    /// The user's global rules, for a folder that is no repository.
    pub fn global() -> Self {
        let config = gix::config::File::from_globals().ok();
        Self::from_files(global_file(config.as_ref(), "core.excludesFile", "ignore"), false)
    }

    /// The rules in these files, of which later ones win. Like git, it passes over unreadable ones.
    pub(crate) fn from_files(files: impl IntoIterator<Item = PathBuf>, fold_case: bool) -> Self {
        let mut search = Search::default();
        for file in files {
            if let Ok(content) = std::fs::read(&file) {
                let _ = search.add_patterns_buffer(&content, file, None, Default::default());
            }
        }
        Self { search, fold_case }
    }

    /// The rules of a `.gitignore` in the same work tree. Paths are then relative to its folder.
    #[must_use]
    pub fn nested(&self, content: &[u8]) -> Self {
        let mut search = Search::default();
        let _ =
            search.add_patterns_buffer(content, Path::new(".gitignore"), None, Default::default());
        Self { search, fold_case: self.fold_case }
    }

    /// Whether the path is ignored, or `None` if no pattern speaks of it.
    pub fn verdict(&self, path: &BStr, is_folder: bool) -> Option<bool> {
        let case = if self.fold_case { Case::Fold } else { Case::Sensitive };
        self.search
            .pattern_matching_relative_path(path, Some(is_folder), case)
            .map(|found| !found.pattern.is_negative())
    }
}

/// The file that `key` names, or else `name` in git's XDG folder.
pub(crate) fn global_file(
    config: Option<&gix::config::File>,
    key: &str,
    name: &str,
) -> Option<PathBuf> {
    let home = gix::path::env::home_dir();
    match config.and_then(|config| config.path(key)) {
        Some(path) => path
            .interpolate(gix::config::path::interpolate::Context {
                home_dir: home.as_deref(),
                ..Default::default()
            })
            .ok(),
        None => gix::path::env::xdg_config(name, &mut |name| std::env::var_os(name)),
    }
}
