//! What the extension really sent from Pi, and what it may send.

use leftoff_hook_pi::Pi;
use leftoff_hook_support::testing::{check_robustness, command_ends, events, tool_starts};

const SESSION: &str = include_str!("payloads/session.jsonl");

#[test]
fn a_recorded_session() {
    let files = ["/workspace/new.txt", "/home/dev/notes/outside.txt", "/workspace/existing.txt"];
    let id = "01a2e1d4-15b2-72ed-96dc-0dbe3184f0f4";
    let (start, end) = (format!("start {id} in /workspace"), format!("end {id}"));
    let expected = [&[&*start, "turn begin-work"][..], &files, &["turn end", &end]];
    assert_eq!(events(&Pi, None, SESSION), expected.concat());
    // The last edit failed.
    let starts = [&files[..], &["/workspace/existing.txt", "$ echo from-shell > shell.txt"]];
    assert_eq!(tool_starts(&Pi, None, SESSION), starts.concat());
    assert_eq!(command_ends(&Pi, SESSION), ["echo from-shell > shell.txt"]);
}

#[test]
fn a_turn_with_no_prompt_that_is_broken_off_in_a_servers_tool() {
    let payloads = r#"{"hook_event_name":"agent_start"}
        {"hook_event_name":"tool_call","tool_name":"read","tool_input":{"path":"/no"}}
        {"hook_event_name":"tool_call","tool_name":"mcp__db__migrate","tool_input":{}}
        {"hook_event_name":"tool_execution_end","tool_name":"mcp__db__migrate","tool_response":{"isError":true}}
        {"hook_event_name":"agent_settled","session_id":"s","reason":"aborted"}"#;
    assert_eq!(events(&Pi, None, payloads), ["turn ?", "end s"]);
    assert_eq!(tool_starts(&Pi, None, payloads), ["$ mcp__db__migrate"]);
    assert_eq!(command_ends(&Pi, payloads), ["mcp__db__migrate"]);
}

#[test]
fn damaged_payloads() {
    check_robustness(&Pi, SESSION);
}
