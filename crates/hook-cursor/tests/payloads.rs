//! Payloads in the shapes that Cursor documents. None was recorded from Cursor.

use leftoff_hook_cursor::Cursor;
use leftoff_hook_support::testing::{check_robustness, command_ends, events, tool_starts};

const SESSION: &str = include_str!("payloads/session.jsonl");

#[test]
fn a_session() {
    let expected = ["start c in /workspace", "turn go", "/workspace/new.txt", "turn end", "end c"];
    assert_eq!(events(&Cursor, None, SESSION), expected);
    assert_eq!(
        tool_starts(&Cursor, None, SESSION),
        ["/workspace/new.txt", "$ echo from-shell > shell.txt"]
    );
    assert_eq!(command_ends(&Cursor, SESSION), ["echo from-shell > shell.txt"]);
}

#[test]
fn deletions_failures_patches_subagents_and_a_turn_that_is_broken_off() {
    let payloads = r#"{"hook_event_name":"preToolUse","tool_name":"Delete","tool_input":{"file_path":"/gone"}}
        {"hook_event_name":"postToolUse","tool_name":"Delete","tool_input":{"file_path":"/gone"}}
        {"hook_event_name":"postToolUseFailure","tool_name":"Write","tool_input":{"file_path":"/no"}}
        {"hook_event_name":"preToolUse","tool_name":"Read","tool_input":{"file_path":"/no"}}
        {"hook_event_name":"postToolUse","tool_name":"StrReplace","cwd":"/w/sub","workspace_roots":["/w"],"tool_input":{"path":"a"}}
        {"hook_event_name":"postToolUse","tool_name":"ApplyPatch","tool_input":{"patch":"*** Add File: /b\n*** Delete File: /gone"}}
        {"hook_event_name":"preToolUse","tool_name":"Task","tool_input":{}}
        {"hook_event_name":"postToolUseFailure","tool_name":"MCP:migrate","tool_input":"{}"}
        {"hook_event_name":"afterTabFileEdit","file_path":"/no"}
        {"hook_event_name":"stop","conversation_id":"c","status":"aborted"}"#;
    assert_eq!(events(&Cursor, None, payloads), ["/w/sub/a", "/b", "end c"]);
    assert_eq!(tool_starts(&Cursor, None, payloads), ["/gone", "$ Task"]);
    assert_eq!(command_ends(&Cursor, payloads), ["MCP:migrate"]);
}

#[test]
fn damaged_payloads() {
    check_robustness(&Cursor, SESSION);
}
