//! A harness's session, as its hooks report it.

use std::fs::File;
use std::io::Read;

use leftoff_core::{Cancel, HookEvent, HookReport};
use leftoff_driver::{Driver, State, Workspace};
use serde_json::{Value, json};

use crate::run::wait_for_stored;
use crate::world::{Machine, World, eventually};

/// A shell command that sends one of Claude Code's events from the current folder.
pub(crate) fn event(name: &str, more: Value) -> String {
    let mut payload = json!({"hook_event_name": name, "session_id": "s", "cwd": "CWD"});
    payload.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    format!("echo '{payload}' | sed \"s|CWD|$PWD|g\" | leftoff hook claude")
}

pub(crate) fn prompt(text: &str) -> String {
    event("UserPromptSubmit", json!({"prompt": text}))
}

fn write(name: &str) -> String {
    let tool = json!({"tool_name": "Write", "tool_input": {"file_path": format!("CWD/{name}")}, "tool_response": {"type": "create"}});
    format!("echo written >> {name}; {}", event("PostToolUse", tool))
}

pub(crate) fn runs(machine: &Machine) -> Vec<String> {
    let log = machine.json("leftoff log --json");
    log.as_array()
        .unwrap()
        .iter()
        .map(|run| {
            format!("{} {} {}", run["title"], run["status"], run["files_changed"]).replace('"', "")
        })
        .collect()
}

#[test]
fn each_turn_has_a_record_and_is_handed_off_wherever_the_agent_goes() {
    let world = World::new();
    let (source, target) = world.pair();
    let (start, stop) = (event("SessionStart", json!({})), event("Stop", json!({})));
    let hooked = source.without("LEFTOFF_TASK");
    hooked.sh(&format!(
        "leftoff task task; {start}; {}; {}; {}; {stop}",
        prompt("First"),
        prompt("First"),
        write("a.txt")
    ));
    hooked.sh(&format!(
        "{}; git init -q ~/other; cd ~/other; leftoff task other; cd ~; {}; {stop}",
        prompt("Second"),
        write("note.md")
    ));
    eventually(|| runs(&target) == ["Second completed 0", "First completed 1"]);
    target.sh("leftoff restore --outside");
    assert_eq!(target.sh("tail -qn1 a.txt ~/note.md"), "written\nwritten");
}

#[test]
fn a_turn_that_never_ends_is_closed_by_the_next_or_by_the_sessions_end() {
    let world = World::new();
    let source = world.clone("source").without("LEFTOFF_TASK");
    source.sh(&format!(
        "{}; {}; {}; {}",
        prompt("First"),
        write("a.txt"),
        prompt("Second"),
        event("SessionEnd", json!({}))
    ));
    assert_eq!(runs(&source), ["Second cancelled 0", "First cancelled 1"]);
    assert!(!world.store().exists() && source.declarations().is_empty());
}

#[test]
fn a_turn_has_the_edits_of_a_subagent_that_works_on_after_the_answer() {
    let world = World::new();
    let source = world.clone("source");
    let answer = event("Stop", json!({"background_tasks": [{"type": "subagent"}]}));
    let (notice, stop) = (prompt("<task-notification>"), event("Stop", json!({})));
    let stored = "until leftoff download --to ~/seen && grep -q written ~/seen/handoff/*.patch; do sleep 0.05; done 2>&-";
    source.with("STORED", stored).sh(&format!(
        r#"{}; {}; {answer}; timeout 60 bash -c "$STORED"; {}; {notice}; {stop}
        {}; {answer}; {}; {}; {stop}; {notice}; {stop}"#,
        prompt("First"),
        write("a.txt"),
        write("b.txt"),
        prompt("Second"),
        write("a.txt"),
        prompt("Third"),
    ));
    assert_eq!(
        runs(&source),
        ["null completed 0", "Third completed 0", "Second completed 1", "First completed 2"]
    );
}

#[test]
fn a_session_that_was_cut_off_is_bound_anew_when_it_is_resumed() {
    let world = World::new();
    let source = world.clone("source");
    source.sh(&prompt("First"));
    source
        .sh(r#"perl -pi -e 's/(secs_since_epoch":)\d+/${1}1/' ~/.local/state/leftoff/sessions/*"#);
    let (start, stop) =
        (event("SessionStart", json!({"source": "resume"})), event("Stop", json!({})));
    let resumed = source.with("LEFTOFF_TASK", "other");
    resumed.sh(&format!("{start}; {}; {}; {stop}", prompt("Second"), write("a.txt")));
    assert_eq!(resumed.json("leftoff log --json")[0]["task"], "other");
    assert!(!runs(&resumed)[1].contains("running"));
    wait_for_stored(&resumed, "+written");
}

#[test]
fn a_turn_outlives_what_called_its_hook_but_not_its_harness() {
    let world = World::new();
    let (start, ask) = (event("SessionStart", json!({})), prompt("Turn"));
    for (name, first, second) in [("usual", &start, &ask), ("early", &ask, &start)] {
        let source = world.clone(name).without("LEFTOFF_TASK");
        let source = source.with("FIRST", first).with("SECOND", second);
        // A script's process has the script's name, so neither of these passes for a shell.
        source.sh(r#"cd; printf '#!/bin/bash\nbash -c "$1"; exit\n' > caller
            printf '#!/bin/bash\n~/caller "$FIRST"; ~/caller "$SECOND"; echo; read\n' > harness
            chmod +x caller harness"#);
        let mut harness = source.command("exec ~/harness").spawn().unwrap();
        harness.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        assert!(runs(&source)[0].starts_with("Turn running"), "{name}");
        harness.kill().and_then(|()| harness.wait()).unwrap();
        assert!(runs(&source)[0].starts_with("Turn interrupted"), "{name}");
    }
}

#[test]
fn quick_turns_keep_their_own_edits_and_all_reach_a_store_that_stays_put() {
    let world = World::new();
    let (source, target) = world.pair();
    let turns = (1..=5).map(|n| {
        let (ask, stop) = (prompt(&format!("T{n}")), event("Stop", json!({})));
        format!(
            "{ask}; echo {n} > turn{n}; {stop}; echo {n} > user{n}; cd {}/src\n",
            source.ws.display()
        )
    });
    source.with("LEFTOFF_STORE", "../../store").sh(&turns.collect::<String>());
    let wanted: Vec<_> = (1..=5).rev().map(|n| format!("T{n} completed 1")).collect();
    assert_eq!(runs(&source), wanted);
    eventually(|| runs(&target) == wanted);
}

#[test]
#[cfg(target_os = "linux")]
fn a_session_in_a_large_repository_leaves_a_watcher_that_ends_with_the_workspace() {
    let world = World::new();
    world.publish("mkdir bulk; cd bulk; seq 5000 | xargs touch; cd ..");
    let (source, stop) = (world.clone("source"), event("Stop", json!({})));
    let socket = || source.sh("find ~/.local -type s -printf %m");
    source.sh(&prompt("First"));
    eventually(|| socket() == "600");
    source.sh(&format!("{stop}; {}; echo heard >> bulk/7; {stop}", prompt("Second")));
    wait_for_stored(&source, "+heard");
    assert_eq!(runs(&source), ["Second completed 1", "First completed 0"]);
    source.sh("mv $PWD ../moved");
    eventually(|| world.author.sh("find ../../source/home -type s").is_empty());
}

#[test]
fn a_record_that_cannot_be_read_for_now_travels_later() {
    let world = World::new();
    let (source, target) = world.pair();
    let record = "~/.local/state/leftoff/workspaces/*/runs/runs/one/run";
    source.sh(&format!(
        "leftoff begin one --title One; touch new; leftoff end one; chmod 0 {record}"
    ));
    source.exits(0, &format!("{} snapshot", source.unprivileged())).says("does not travel yet");
    source.sh(&format!("chmod 600 {record}; leftoff snapshot"));
    assert_eq!(runs(&target), ["One completed 1"]);
}

#[test]
fn the_last_change_of_a_burst_always_lands() {
    let world = World::new();
    let source = world.clone("source");
    source.sh(&format!(
        "for n in $(seq 20); do echo turn$n >> a.txt; {} & done; wait",
        event("Stop", json!({}))
    ));
    wait_for_stored(&source, "+turn20");
    assert!(source.json("leftoff list --json").as_array().unwrap().len() < 20);
}

#[test]
fn under_run_hooks_join_it_and_ask_for_a_save_point() {
    let world = World::new();
    let source = world.clone("source");
    let wait = "until leftoff download --to ~/seen && test -e ~/seen/handoff/x.log; do sleep 0.05; done 2>&-";
    let agent =
        format!("{}; {}; {}; {wait}", prompt("Inner"), write("x.log"), event("Stop", json!({})));
    assert_eq!(source.with("AGENT", agent).feed(r#"leftoff run --title Outer --checkpoint-interval 0s -- timeout 60 bash -c "$AGENT""#, b"").code, 0);
    assert_eq!(runs(&source), ["Outer completed 0"]);
}

#[test]
fn a_hook_is_silent_and_succeeds_whatever_it_gets() {
    let world = World::new();
    let source = world.clone("source");
    let huge = json!({"hook_event_name": "PostToolUse", "tool_name": "Write", "tool_input": {"file_path": "/big", "content": "x".repeat(30 << 20)}}).to_string();
    for (arguments, payload) in [
        ("", "{}"),
        ("claude --nonsense", "{}"),
        ("--help", ""),
        ("nobody", "{}"),
        ("codex", "\0["),
        ("claude --task ''", "{}"),
        ("claude", &huge),
    ] {
        let ran = source.feed(&format!("leftoff hook {arguments}"), payload.as_bytes());
        assert_eq!((ran.code, ran.stdout + &ran.stderr), (0, String::new()), "{arguments}");
    }
    assert!(source.declarations().contains("/big"));
    assert!(!source.sh("cat ~/.local/state/leftoff/hooks.log").contains("Examples"));
    source.sh("head -c 300000 /dev/zero >> ~/.local/state/leftoff/hooks.log; leftoff hook nobody");
    assert_eq!(source.sh("wc -l < ~/.local/state/leftoff/hooks.log"), "1");
}

#[test]
fn doctor_tells_what_is_hooked_what_has_fired_and_what_failed() {
    let world = World::new();
    let source = world.clone("source");
    let claude = || source.json("leftoff doctor --json")["harnesses"][0].clone();
    source.exits(0, "leftoff install codex --user").says("/hooks");
    source.sh("leftoff install claude");
    assert_eq!(
        [&claude()["installed"], &claude()["last_fired"]],
        [&json!([source.ws.join(".claude/settings.json")]), &Value::Null]
    );
    source.sh(&format!("{}; leftoff hook nobody", write("a.txt")));
    assert!(claude()["last_fired"].is_string());
    source.exits(0, "leftoff doctor").says("reachable").says("nobody");
    source.exits(1, "leftoff doctor --store a.txt/store").says("store cannot be used");

    source.sh(r#"perl -pi -e 's|"/\S+ hook|"/gone hook|' ~/.codex/hooks.json"#);
    source.exits(1, "leftoff doctor").says("`leftoff install codex --user` again");
    source.exits(1, "leftoff install oz").says("run --harness");

    assert_eq!(source.sh("leftoff uninstall claude >&2; git status -s"), " M a.txt");
    source
        .exits(1, "mkdir .claude; echo '{' > .claude/settings.json; leftoff install claude")
        .says("left unchanged");
}

#[test]
fn a_tool_that_is_about_to_run_waits_for_no_other_hook_and_changes_no_turn() {
    let world = World::new();
    let source = world.clone("source");
    source.sh(&prompt("Turn"));
    let sessions = File::open(source.home.join(".local/state/leftoff/sessions")).unwrap();
    sessions.lock().unwrap();
    for session in ["s", "unheard-of"] {
        for (tool, input) in
            [("Bash", json!({"command": "ls"})), ("Write", json!({"file_path": "x.log"}))]
        {
            let call = json!({"session_id": session, "tool_name": tool, "tool_input": input});
            source.with("CALL", event("PreToolUse", call)).sh(r#"timeout 60 bash -c "$CALL""#);
        }
    }
    drop(sessions);
    assert_eq!(source.declarations(), "");
    source.sh(&format!("test ! -e ~/.local/state/leftoff/hooks.log; {}", event("Stop", json!({}))));
    assert_eq!(runs(&source), ["Turn completed 0"]);
}

#[test]
fn an_embedder_gets_the_same_turns_in_its_own_process() {
    let world = World::new();
    let (first, second) = world.pair();
    // They share a state folder, and their sessions have the same id.
    let state = State::at(&first.home.join(".local/state/leftoff"));
    let follow = |machine: &Machine, events: &[HookEvent]| {
        let driver = Driver::local(Workspace::at(&machine.ws, state.clone()).unwrap());
        let report = HookReport { session: Some("s".into()), cwd: None, events: events.into() };
        driver.follow("mine", &report, &Cancel::default()).unwrap()
    };
    let ask = |text: &str| HookEvent::TurnStarted { prompt: Some(text.into()) };

    let open = follow(&first, &[HookEvent::SessionStarted, ask("First")]);
    assert_ne!(follow(&second, &[ask("Elsewhere")]), open);
    assert_eq!(follow(&first, &[HookEvent::CommandStarting { command: "ls".into() }]), open);
    assert_eq!(first.json("leftoff log --json")[0]["id"], open.unwrap().as_str());
    first.sh("echo more >> a.txt");
    follow(&first, &[ask("Second")]);
    assert_eq!(follow(&first, &[HookEvent::TurnEnded]), None);
    follow(&first, &[ask("Third"), HookEvent::SessionEnded]);
    assert_eq!(runs(&first), ["Third cancelled 0", "Second completed 0", "First cancelled 1"]);
    assert!(runs(&second.with("HOME", &first.home))[0].starts_with("Elsewhere running"));
}

/// A script that prints a file that the first release wrote, as if it had been for this machine.
fn released(name: &str) -> String {
    let file = format!("'{}'/fixtures/hooks-1/{name}", env!("CARGO_MANIFEST_DIR"));
    format!(
        r#"sed "s|/srv/leftoff|$(realpath "$(command -v leftoff)")|g; s|/srv/project|$PWD|g" {file}"#
    )
}

fn install_released(machine: &Machine, harness: &str, file: &str) {
    machine.sh(&format!("mkdir -p $(dirname {file}); {} > {file}", released(harness)));
}

#[test]
fn settings_of_the_first_release_are_noticed_upgraded_and_removed() {
    let world = World::new();
    let source = world.clone("source");
    for (harness, file) in [
        ("claude", ".claude/settings.json"),
        ("codex", ".codex/hooks.json"),
        ("copilot", ".github/hooks/leftoff.json"),
        ("gemini", ".gemini/settings.json"),
        ("opencode", ".opencode/plugins/leftoff.js"),
    ] {
        let (install, uninstall) =
            (format!("leftoff install {harness}"), format!("leftoff uninstall {harness}"));
        let settings =
            || serde_json::from_str(&source.read(file)).unwrap_or(json!(source.read(file)));
        source.sh(&install);
        let fresh = settings();
        source.sh(&uninstall);

        install_released(&source, harness, file);
        let doctor = source.exits(1, "leftoff doctor");
        doctor.says("out of date").says(&format!("`{install}` again"));
        assert_eq!(doctor.stdout.contains("approve these hooks, again"), harness == "codex");
        source.sh(&format!("{install}; leftoff doctor"));
        assert_eq!(settings(), fresh);
        assert_eq!(source.sh(&format!("{uninstall} >&2; git status -s")), "");

        install_released(&source, harness, file);
        assert_eq!(source.sh(&format!("{uninstall} >&2; git status -s")), "");
    }
}

#[test]
fn settings_of_the_first_release_still_work_and_a_run_adds_what_they_lack() {
    let world = World::new();
    let source = world.clone("source");
    install_released(&source, "claude", ".claude/settings.json");
    install_released(&source, "codex", ".codex/hooks.json");
    // As Claude Code does, this gives an event to its hook in each file that has one.
    let source = source.with("AGENT", r#"for event in UserPromptSubmit PreToolUse Stop; do
        for file in .claude/settings.json ${CLAUDE_CODE_PLUGIN_DIRS:+$CLAUDE_CODE_PLUGIN_DIRS/hooks/hooks.json}; do
            hook=$(perl -0ne "print /\"$event\".*?\"command\": ?\"(.*?)\"/s" $file)
            test -n "$hook" || continue
            echo $event
            printf '{"hook_event_name":"%s","session_id":"s","prompt":"Inner"}' $event | sh -c "$hook"
        done
    done | xargs"#);
    assert_eq!(source.sh(r#"bash -c "$AGENT""#), "UserPromptSubmit Stop");
    assert_eq!(
        source.sh(r#"leftoff run --harness claude --title Outer -- bash -c "$AGENT""#),
        "UserPromptSubmit UserPromptSubmit PreToolUse Stop Stop"
    );
    assert_eq!(runs(&source), ["Outer completed 0", "Inner completed 0"]);

    let run_codex = "leftoff run --harness codex -- true";
    source.exits(0, run_codex).says("out of date; run `leftoff install codex` again");
    assert_eq!(source.exits(0, &format!("leftoff install codex; {run_codex}")).stderr, "");
}

#[test]
fn a_turn_that_the_first_release_began_is_ended() {
    let world = World::new();
    let source = world.clone("source").without("LEFTOFF_TASK");
    let session = source.json(&released("sessions/*"));
    source.sh(&format!(
        r#"leftoff begin {} --title Old; sessions=~/.local/state/leftoff/sessions; mkdir $sessions
        {} > $sessions/$(ls '{}/fixtures/hooks-1/sessions'); touch new; cd ~; {}"#,
        session["turn"]["run"],
        released("sessions/*"),
        env!("CARGO_MANIFEST_DIR"),
        event("Stop", json!({}))
    ));
    assert_eq!(runs(&source), ["Old completed 1"]);
}

/// A shell command that reports one of the agent's and then runs it. It may hold no single quote.
pub(crate) fn bash(command: &str) -> String {
    let tool = json!({"tool_name": "Bash", "tool_input": {"command": command}});
    format!("{}; {{ {command}\n}} >&2", event("PreToolUse", tool))
}

/// The same for an edit tool that replaces a file.
pub(crate) fn edit(path: &str, content: &str) -> String {
    let absolute = if path.starts_with('/') { path.to_owned() } else { format!("CWD/{path}") };
    let tool = json!({"tool_name": "Write", "tool_input": {"file_path": absolute}, "tool_response": {"type": "update"}});
    let [before, after] = ["PreToolUse", "PostToolUse"].map(|name| event(name, tool.clone()));
    format!("{before}; echo '{content}' > {path}; {after}")
}
