//! Payloads in the shapes that Factory documents. None was recorded from Droid.

use leftoff_core::{EditHook, HookEvent, Payload};
use leftoff_hook_droid::Droid;
use leftoff_hook_support::testing::{check_robustness, command_ends, events, tool_starts};

const SESSION: &str = include_str!("payloads/session.jsonl");

#[test]
fn a_session() {
    let expected = ["start s in /workspace", "turn go", "/workspace/new.txt", "turn end", "end s"];
    assert_eq!(events(&Droid, None, SESSION), expected);
    assert_eq!(
        tool_starts(&Droid, None, SESSION),
        ["/workspace/new.txt", "$ echo from-shell > shell.txt"]
    );
    assert_eq!(command_ends(&Droid, SESSION), ["echo from-shell > shell.txt"]);
}

#[test]
fn patches_failures_and_subagents() {
    let payloads = r#"{"hook_event_name":"PreToolUse","tool_name":"ApplyPatch","tool_input":{"input":"*** Add File: /a\n*** Delete File: /gone"}}
        {"hook_event_name":"PostToolUse","tool_name":"ApplyPatch","tool_input":{"input":"*** Add File: /a\n*** Delete File: /gone"}}
        {"hook_event_name":"PostToolUse","tool_name":"ApplyPatch","tool_input":{"file_path":"/b","patch":"@@\n+b"}}
        {"hook_event_name":"PostToolUse","tool_name":"Edit","tool_input":{"file_path":"/no"},"tool_response":{"success":false}}
        {"hook_event_name":"PostToolUse","tool_name":"Read","tool_input":{"file_path":"/no"}}
        {"hook_event_name":"PreToolUse","tool_name":"Task","tool_input":{}}
        {"hook_event_name":"PostToolUse","tool_name":"mcp__db__migrate","tool_input":{}}
        {"hook_event_name":"SubagentStop"}"#;
    assert_eq!(events(&Droid, None, payloads), ["/a", "/b"]);
    assert_eq!(tool_starts(&Droid, None, payloads), ["/a + /gone", "$ Task"]);
    assert_eq!(command_ends(&Droid, payloads), ["mcp__db__migrate"]);
}

#[test]
fn compaction_ends_the_turn_of_a_session_that_it_replaces() {
    let compacted = |previous: &str| {
        let start = format!(
            r#"{{"hook_event_name":"SessionStart","source":"compact","session_id":"new","previous_session_id":"{previous}"}}"#
        );
        Droid.parse(Payload { bytes: start.as_bytes(), event: None }).unwrap()
    };
    assert_eq!(compacted("old").session.as_deref(), Some("old"));
    assert_eq!(compacted("old").events, [HookEvent::TurnEnded]);
    assert_eq!(compacted("new").events, []);
}

#[test]
fn damaged_payloads() {
    check_robustness(&Droid, SESSION);
}
