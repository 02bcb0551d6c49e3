//! What Claude Code really sent, and what it may send.

use leftoff_core::Registry;
use leftoff_hook_claude::Claude;
use leftoff_hook_support::testing::{check_robustness, events, tool_starts};

#[test]
fn it_is_registered() {
    assert_eq!(Registry::hook("claude").unwrap().name(), "claude");
}

const SESSION: &str = include_str!("payloads/session.jsonl");
const SHELL: &str = include_str!("payloads/bash-edit-diff.jsonl");

#[test]
fn a_recorded_session() {
    let id = "120e75f4-1262-4b68-b9e7-7492d346c453";
    assert_eq!(
        events(&Claude, None, SESSION),
        [
            &format!("start {id} in /workspace"),
            "turn go",
            "/workspace/new.txt",
            "/workspace/existing.txt",
            "/workspace/new.txt",
            "/home/dev/notes/outside.txt",
            "/workspace/nb.ipynb",
            "/workspace/sub/relative.txt",
            "turn end",
            &format!("end {id}"),
        ]
    );
}

#[test]
fn a_recorded_session_that_reports_shell_edits() {
    let id = "f8ba7b01-6815-4acb-8836-8b1a1fc6a137";
    assert_eq!(
        events(&Claude, None, SHELL),
        [
            &format!("start {id} in /workspace"),
            "turn go",
            "/workspace/new.txt",
            "/workspace/existing.txt",
            "/workspace/shell.txt",
            "turn end",
            &format!("end {id}"),
        ]
    );
}

#[test]
fn failures_deletions_and_compaction_are_not_events() {
    let payloads = r#"{"hook_event_name":"PostToolUse","tool_name":"NotebookEdit","tool_input":{"notebook_path":"/a"},"tool_response":{"error":"no cell"}}
        {"hook_event_name":"PostToolUseFailure","tool_name":"Write","tool_input":{"file_path":"/a"}}
        {"hook_event_name":"PostToolUse","tool_name":"mcp__x__Write","tool_input":{"file_path":"/a"},"tool_response":[1]}
        {"hook_event_name":"SessionStart","source":"compact"}
        {"hook_event_name":"PostToolUse","tool_name":"Bash","tool_response":{"bashEditDiff":{"changedFiles":["/gone","/b"],"deletedFiles":["/gone"]}}}
        {"hook_event_name":"PostToolUse","tool_name":"MultiEdit","tool_input":{"file_path":"/c"},"tool_response":"ok"}
        {"hook_event_name":"UserPromptSubmit","prompt":"cut \ud83d"}
        {"hook_event_name":"StopFailure"}"#;
    assert_eq!(events(&Claude, None, payloads), ["/b", "/c", "turn cut \u{fffd}", "turn end"]);
}

#[test]
fn damaged_payloads() {
    check_robustness(&Claude, &[SESSION, SHELL].concat());
}

#[test]
fn copilot_reading_these_settings_gives_edits_but_no_turns() {
    assert_eq!(
        events(&Claude, None, include_str!("payloads/from-copilot.jsonl")),
        [
            "/workspace/new.txt",
            "/home/dev/notes/outside.txt",
            "/workspace/existing.txt",
            "/workspace/new.txt + /home/dev/notes/outside.txt",
            "/workspace/existing.txt",
        ]
    );
}

#[test]
fn a_resumed_session_goes_on_until_its_subagent_is_done() {
    let found = events(&Claude, None, include_str!("payloads/subagent.jsonl"));
    let [workspace, notes] = ["/workspace/delegated.txt", "/home/dev/notes/delegated.txt"];
    assert_eq!(
        found[1..found.len() - 1],
        ["turn resume-work", workspace, "turn end", "turn ?", notes, "turn ?", "turn end"]
    );
    let server = r#"{"hook_event_name":"Stop","background_tasks":[{"type":"shell"}]}"#;
    assert_eq!(events(&Claude, None, server), ["turn end"]);
}

#[test]
fn commands_and_edits_are_announced_and_reads_are_not() {
    assert_eq!(
        tool_starts(&Claude, None, SESSION),
        [
            "/workspace/new.txt",
            "/workspace/existing.txt",
            "$ echo from-shell > shell.txt",
            "/workspace/new.txt",
            "/home/dev/notes/outside.txt",
            "/workspace/nb.ipynb",
            "$ echo partial > partial.txt; exit 3",
            "$ rm doomed.txt",
            "$ cd sub",
            "/workspace/sub/relative.txt",
        ]
    );
}

#[test]
fn so_are_those_of_other_shells_of_subagents_and_of_copilot() {
    let payloads = r#"{"tool_name":"Monitor","tool_input":{"command":"make watch"}}
        {"tool_name":"Monitor","tool_input":{"ws":{"url":"ws://localhost"}}}
        {"tool_name":"PowerShell","tool_input":{"command":"del a"}}
        {"agent_id":"a1","tool_name":"Bash","tool_input":{"command":"rm b"}}
        {"agent_id":"a1","tool_name":"Edit","tool_input":{"file_path":"/c"}}
        {"timestamp":"now","tool_name":"Edit","tool_input":"*** Delete File: /d"}"#;
    assert_eq!(
        tool_starts(&Claude, Some("PreToolUse"), payloads),
        ["$ make watch", "$ del a", "$ rm b", "/c", "/d"]
    );
}
