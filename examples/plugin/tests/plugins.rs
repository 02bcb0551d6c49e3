//! The sink and the source against their conformance suites, and all three plugins through the program.

use std::path::{Path, PathBuf};
use std::process::Command;

use leftoff_core::conformance;
use leftoff_example_plugin::{PlainSink, TailSource};

struct Log;

impl conformance::Sample for Log {
    fn make(&self, workspace: &Path) -> Vec<PathBuf> {
        self.with_file(workspace, "build.log", "started\n").unwrap()
    }

    fn change(&self, workspace: &Path) {
        self.with_file(workspace, "build.log", "started\nfailed\n");
    }

    fn with_file(&self, workspace: &Path, name: &str, content: &str) -> Option<Vec<PathBuf>> {
        std::fs::write(workspace.join(name), content).unwrap();
        Some(vec![workspace.join(name)])
    }
}

#[test]
fn the_source_conforms() {
    conformance::run_source(&TailSource, &Log);
}

#[tokio::test]
async fn the_sink_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let empty = async || PlainSink { folder: tempfile::tempdir_in(&folder).unwrap().keep() };
    conformance::run(empty).await;
}

#[test]
fn a_turn_is_handed_off_through_all_three() {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new("bash")
        .args(["-euxc", include_str!("handoff.sh")])
        .current_dir(&folder)
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .env("LEFTOFF", env!("CARGO_BIN_EXE_leftoff-plus"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
