//! What Gemini CLI really sent, and what it may send.

use leftoff_core::Registry;
use leftoff_hook_gemini::Gemini;
use leftoff_hook_support::testing::{check_robustness, events, tool_starts};

#[test]
fn it_is_registered() {
    assert_eq!(Registry::hook("gemini").unwrap().name(), "gemini");
}

const SESSION: &str = include_str!("payloads/session.jsonl");

#[test]
fn a_recorded_session() {
    let id = "ecbd458f-f937-4af7-b7a7-cb7d474ba837";
    assert_eq!(
        events(&Gemini, None, SESSION),
        [
            &format!("start {id} in /workspace"),
            "turn go",
            "/workspace/new.txt",
            "/workspace/existing.txt",
            "/workspace/new.txt",
            "/home/dev/notes/outside.txt",
            "/workspace/sub/keep.txt",
            "turn end",
            &format!("end {id}"),
        ]
    );
}

#[test]
fn the_input_has_the_path_when_the_display_does_not() {
    let payload = r#"{"cwd":"/w","tool_name":"replace","tool_input":{"file_path":"a"},"tool_response":{"returnDisplay":"done"}}"#;
    assert_eq!(events(&Gemini, Some("AfterTool"), payload), ["/w/a"]);
}

#[test]
fn damaged_payloads() {
    check_robustness(&Gemini, SESSION);
}

#[test]
fn commands_and_edits_are_announced() {
    assert_eq!(
        tool_starts(&Gemini, None, SESSION),
        [
            "/workspace/new.txt",
            "/workspace/existing.txt",
            "$ echo from-shell > shell.txt",
            "/workspace/new.txt",
            "/home/dev/notes/outside.txt",
            "/workspace/missing.txt",
            // Gemini has yet to find this one in `sub`.
            "/workspace/keep.txt",
            "/workspace/existing.txt/child.txt",
            "$ echo partial > partial.txt; exit 3",
            "$ echo x > workdir.txt",
        ]
    );
}
