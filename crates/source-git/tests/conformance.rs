//! The checks that every source must pass.

use std::path::{Path, PathBuf};
use std::process::Command;

use leftoff_core::conformance::{Sample, run_source};
use leftoff_source_git::GitSource;

struct Repository;

fn sh(workspace: &Path, script: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(workspace).env("GIT_CONFIG_GLOBAL", "/dev/null");
    shell.envs(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "EMAIL"].map(|name| (name, "test")));
    assert!(shell.status().unwrap().success());
}

impl Sample for Repository {
    fn make(&self, workspace: &Path) -> Vec<PathBuf> {
        sh(
            workspace,
            "git init -qb main; seq 9 > a; git add a; git commit -qm one; echo 1 | tee -a a >b",
        );
        vec![workspace.into()]
    }

    fn change(&self, workspace: &Path) {
        sh(workspace, "echo 2 >> a; git commit -qam two");
    }

    fn with_file(&self, workspace: &Path, name: &str, content: &str) -> Option<Vec<PathBuf>> {
        std::fs::write(workspace.join(name), content).unwrap();
        Some(vec![workspace.into()])
    }
}

#[test]
fn the_git_source_keeps_the_contract() {
    run_source(&GitSource, &Repository);
}
