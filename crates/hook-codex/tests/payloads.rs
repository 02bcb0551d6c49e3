//! What Codex really sent, and what it may send.

use leftoff_core::Registry;
use leftoff_hook_codex::Codex;
use leftoff_hook_support::testing::{check_robustness, events, tool_starts};

#[test]
fn it_is_registered() {
    assert_eq!(Registry::hook("codex").unwrap().name(), "codex");
}

const SESSION: &str = include_str!("payloads/session.jsonl");
const CODE_MODE: &str = include_str!("payloads/code-mode.jsonl");

#[test]
fn recorded_sessions() {
    for (payloads, id) in [
        (SESSION, "01a2d543-54c6-7642-babd-21607f555fc2"),
        (CODE_MODE, "01a2d543-6050-7a31-92cf-9e2f8cc5ddd0"),
    ] {
        // A patch that applies is reported before and after, and one that fails only before.
        let expected = [
            &[&*format!("start {id} in /workspace"), "turn go"][..],
            &["/workspace/new.txt"; 2],
            &["/workspace/existing.txt"; 2],
            &["/workspace/sub/new name.txt + /home/dev/notes/outside.txt"; 2],
            &["/workspace/existing.txt"],
            &["/workspace/half.txt + /workspace/existing.txt/child.txt"],
            &["/workspace/heredoc.txt"; 2],
            &["/workspace/sub/heredoc-cd.txt"; 2],
            &["/workspace/sub/heredoc-workdir.txt"; 2],
            &["turn end", &format!("end {id}")],
        ]
        .concat()
        .join("\n");
        assert_eq!(events(&Codex, None, payloads).join("\n"), expected);
    }
}

#[test]
fn a_patch_on_another_machine_or_with_an_exit_code_is_no_edit() {
    let after = SESSION.lines().nth(3).unwrap();
    assert_eq!(events(&Codex, None, after), ["/workspace/new.txt"]);
    for (old, new) in [("remote\":false", "remote\":true"), ("Exit code: 0", "Exit code: 1")] {
        assert_eq!(events(&Codex, None, &after.replace(old, new)), [""; 0]);
    }
}

#[test]
fn damaged_payloads() {
    check_robustness(&Codex, SESSION);
}

#[test]
fn a_subagents_prompt_is_no_turn() {
    let found = events(&Codex, None, include_str!("payloads/subagent.jsonl"));
    let edits = "/workspace/delegated.txt + /home/dev/notes/delegated.txt";
    assert_eq!(found[1..found.len() - 1], ["turn resume-work", edits, edits, "turn end"]);
}

#[test]
fn commands_are_announced_and_so_is_all_that_a_patch_writes_moves_or_deletes() {
    for payloads in [SESSION, CODE_MODE] {
        let found = tool_starts(&Codex, None, payloads);
        assert_eq!(
            Vec::from_iter(found.iter().flat_map(|start| start.lines().next())),
            [
                "/workspace/new.txt",
                "/workspace/existing.txt",
                "$ echo from-shell > shell.txt",
                "/workspace/doomed.txt + /workspace/old name.txt + /workspace/sub/new name.txt + /home/dev/notes/outside.txt",
                "/workspace/existing.txt",
                "/workspace/half.txt + /workspace/existing.txt/child.txt",
                "$ echo partial > partial.txt; exit 3",
                "$ apply_patch <<'PATCH'",
                "/workspace/heredoc.txt",
                "$ cd sub && apply_patch <<'PATCH'",
                "/workspace/sub/heredoc-cd.txt",
                "$ apply_patch <<'PATCH'",
                "/workspace/sub/heredoc-workdir.txt",
                "$ echo x > workdir.txt",
            ]
        );
    }
    assert_eq!(
        tool_starts(&Codex, None, include_str!("payloads/subagent.jsonl")),
        ["/workspace/delegated.txt + /home/dev/notes/delegated.txt"]
    );
    let remote = SESSION.lines().nth(2).unwrap().replace("remote\":false", "remote\":true");
    assert_eq!(tool_starts(&Codex, None, &remote), [""; 0]);
}
