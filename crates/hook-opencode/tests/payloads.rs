//! What OpenCode really sent, and what it may send.

use leftoff_core::Registry;
use leftoff_hook_opencode::OpenCode;
use leftoff_hook_support::testing::{check_robustness, events, tool_starts};

#[test]
fn it_is_registered() {
    assert_eq!(Registry::hook("opencode").unwrap().name(), "opencode");
}

const SESSION: &str = include_str!("payloads/session.jsonl");
const PATCHES: &str = include_str!("payloads/apply-patch.jsonl");

// These two recordings hold every callback, so an edit is there from the bus and from its tool.
#[test]
fn a_recorded_session() {
    let expected = [
        &["start ses_d2abc729cffedR7oE8wvrqa7Gz in /workspace", "turn ?"][..],
        &["/workspace/new.txt"; 2],
        &["/workspace/existing.txt"; 2],
        &["/workspace/new.txt"; 2],
        &["/home/dev/notes/outside.txt"; 2],
        &["turn end", "end ?"],
    ];
    assert_eq!(events(&OpenCode, None, SESSION), expected.concat());
}

#[test]
fn a_recorded_session_with_patches() {
    let expected = [
        &["start ses_d2abc58cfffegeadZTExliIEeW in /workspace", "turn ?"][..],
        &["/workspace/new.txt"; 2],
        &["/workspace/existing.txt"; 2],
        &["/workspace/sub/new name.txt", "/home/dev/notes/outside.txt"],
        &["/workspace/sub/new name.txt + /home/dev/notes/outside.txt"],
        &["turn end", "end ?"],
    ];
    assert_eq!(events(&OpenCode, None, PATCHES), expected.concat());
}

#[test]
fn prompts_subagents_and_tools_without_metadata() {
    let payloads = r#"{"hook":"chat.message","output":{"parts":[{"text":"a"},{"text":"no","synthetic":true},{"text":"b"}]}}
        {"hook":"event","event":{"type":"session.created","properties":{"info":{"id":"child","parentID":"s"}}}}
        {"hook":"tool.execute.after","directory":"/w","input":{"tool":"write","args":{"filePath":"c"}}}
        {"hook":"tool.execute.after","input":{"tool":"read","args":{"filePath":"/no"}}}
        {"hook":"tool.execute.after","input":{"tool":"apply_patch","args":{"patchText":"*** Add File: /d"}}}
        {"hook":"dispose","sessionID":"s"}"#;
    assert_eq!(events(&OpenCode, None, payloads), ["turn a\nb", "/w/c", "/d", "end s"]);
}

#[test]
fn damaged_payloads() {
    check_robustness(&OpenCode, &[SESSION, PATCHES].concat());
}

#[test]
fn commands_and_edits_are_announced() {
    assert_eq!(
        tool_starts(&OpenCode, None, SESSION),
        [
            "/workspace/new.txt",
            "/workspace/existing.txt",
            "$ echo from-shell > shell.txt",
            "/workspace/new.txt",
            "/home/dev/notes/outside.txt",
            "/workspace/existing.txt",
            "$ echo partial > partial.txt; exit 3",
        ]
    );
    assert_eq!(
        tool_starts(&OpenCode, None, PATCHES)[3],
        "/workspace/doomed.txt + /workspace/old name.txt + /workspace/sub/new name.txt + /home/dev/notes/outside.txt"
    );
}
