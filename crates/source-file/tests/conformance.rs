//! The checks that every source must pass.

use std::fs;
use std::path::{Path, PathBuf};

use leftoff_core::conformance::{Sample, run_source};
use leftoff_source_file::{FileSource, FolderSource};

struct Notes;

impl Sample for Notes {
    fn make(&self, workspace: &Path) -> Vec<PathBuf> {
        self.with_file(workspace, "notes", "one").unwrap()
    }

    fn change(&self, workspace: &Path) {
        self.with_file(workspace, "notes", "two");
    }

    fn with_file(&self, workspace: &Path, name: &str, content: &str) -> Option<Vec<PathBuf>> {
        fs::write(workspace.join(name), content).unwrap();
        Some(vec![workspace.join(name)])
    }
}

struct EmptyFolders;

impl Sample for EmptyFolders {
    fn make(&self, workspace: &Path) -> Vec<PathBuf> {
        fs::create_dir(workspace.join("one")).unwrap();
        vec![workspace.into()]
    }

    fn change(&self, workspace: &Path) {
        fs::create_dir(workspace.join("two")).unwrap();
    }
}

#[test]
fn the_file_source_keeps_the_contract() {
    run_source(&FileSource, &Notes);
}

#[test]
fn the_folder_source_keeps_the_contract() {
    run_source(&FolderSource, &EmptyFolders);
}
