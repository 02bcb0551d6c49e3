//! The sink against the conformance suite, and all three plugins through the program.

use std::process::Command;

use leftoff_core::conformance;
use leftoff_example_plugin::PlainSink;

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
