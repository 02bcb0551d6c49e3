//! What Copilot CLI really sent, and what it may send.

use leftoff_core::{EditHook, Payload, Registry};
use leftoff_hook_copilot::Copilot;
use leftoff_hook_support::testing::{check_robustness, events, tool_starts};

#[test]
fn it_is_registered() {
    assert_eq!(Registry::hook("copilot").unwrap().name(), "copilot");
}

/// The events of one recording, which are the same whether they are named or inferred.
fn recorded(name: &str) -> Vec<String> {
    let names = [
        "sessionStart",
        "userPromptSubmitted",
        "preToolUse",
        "postToolUse",
        "postToolUseFailure",
        "agentStop",
        "sessionEnd",
    ];
    let read = |event| {
        let payloads =
            std::fs::read_to_string(format!("tests/payloads/{name}.{event}.jsonl")).unwrap();
        check_robustness(&Copilot, &payloads);
        let named = events(&Copilot, Some(event), &payloads);
        assert_eq!(events(&Copilot, None, &payloads), named);
        named
    };
    names.into_iter().flat_map(read).collect()
}

#[test]
fn a_recorded_session() {
    let id = "c36ef387-d49b-42e9-a4b3-0726565351f3";
    assert_eq!(
        recorded("session"),
        [
            &format!("start {id} in /workspace"),
            "turn go",
            "/workspace/new.txt",
            "/workspace/existing.txt",
            "/home/dev/notes/outside.txt",
            "/workspace/relative.txt",
            "turn end",
            &format!("end {id}"),
        ]
    );
}

#[test]
fn a_recorded_session_with_patches() {
    let id = "cb260229-950a-4fea-81dc-fcfe8bd38215";
    assert_eq!(
        recorded("apply-patch"),
        [
            &format!("start {id} in /workspace"),
            "turn go",
            "/workspace/new.txt",
            "/workspace/existing.txt",
            "/workspace/sub/new name.txt + /home/dev/notes/outside.txt",
            "turn end",
            &format!("end {id}"),
        ]
    );
}

#[test]
fn other_forms_of_arguments_and_outcomes() {
    let payloads = r#"{"toolName":"edit","toolArgs":"{\"path\":\"/a\"}","toolResult":{"resultType":"success"}}
        {"toolName":"edit","toolArgs":{"path":"/no"},"toolResult":{"resultType":"denied"}}
        {"toolName":"view","toolArgs":{"path":"/no"},"toolResult":{"resultType":"success"}}
        {"toolName":"str_replace_editor","toolArgs":{"command":"view","path":"/no"},"toolResult":{}}
        {"toolName":"apply_patch","toolArgs":{"input":"*** Add File: /b"},"toolResult":{}}
        {"hook_event_name":"PostToolUse","tool_name":"Write","tool_input":{"path":"/c"}}"#;
    assert_eq!(events(&Copilot, None, payloads), ["/a", "/b", "/c"]);
}

#[test]
fn a_subagents_edits_belong_to_the_users_session_and_turn() {
    let payloads = include_str!("payloads/subagent.jsonl");
    let found = events(&Copilot, None, payloads);
    assert_eq!(
        found[1..found.len() - 1],
        [
            "turn resume-work",
            "/workspace/delegated.txt",
            "/home/dev/notes/delegated.txt",
            "turn end"
        ]
    );
    let session = |line: &str| {
        Copilot.parse(Payload { bytes: line.as_bytes(), event: None }).unwrap().session
    };
    assert!(
        payloads
            .lines()
            .all(|line| session(line).unwrap() == "b515c89b-3609-47f3-b3eb-371371ef1310")
    );
}

#[test]
fn commands_and_edits_are_announced() {
    for event in [Some("preToolUse"), None] {
        assert_eq!(
            tool_starts(&Copilot, event, include_str!("payloads/session.preToolUse.jsonl")),
            [
                "/workspace/new.txt",
                "/workspace/existing.txt",
                "$ echo from-shell > shell.txt",
                "/home/dev/notes/outside.txt",
                "/workspace/relative.txt",
                "/workspace/existing.txt",
                "$ echo partial > partial.txt; false",
            ]
        );
        assert_eq!(
            tool_starts(&Copilot, event, include_str!("payloads/apply-patch.preToolUse.jsonl"))[3],
            "/workspace/doomed.txt + /workspace/old name.txt + /workspace/sub/new name.txt + /home/dev/notes/outside.txt"
        );
    }
    let others = r#"{"toolName":"bash","toolArgs":"{\"command\":\"rm a\"}"}
        {"toolName":"write_bash","toolArgs":{"shellId":"0","input":"y"}}
        {"toolName":"read_bash","toolArgs":{"shellId":"0"}}
        {"toolName":"str_replace_editor","toolArgs":{"command":"view","path":"/no"}}
        {"agentId":"a1","toolName":"create","toolArgs":{"path":"/b"}}
        {"hook_event_name":"PreToolUse","tool_name":"Bash","tool_input":{"command":"rm c"}}"#;
    assert_eq!(tool_starts(&Copilot, None, others), ["$ rm a", "$ y", "/b", "$ rm c"]);
}
