//! Cursor and Factory Droid, played from their settings as their documentation describes them.

use serde_json::{Value, json};

use crate::hooks::runs;
use crate::world::{Machine, World, eventually};

struct Harness {
    name: &'static str,
    settings: &'static str,
    session: &'static str,
}

const HARNESSES: [Harness; 2] = [
    Harness {
        name: "cursor",
        settings: "../home/.cursor/hooks.json",
        session: include_str!("../../crates/hook-cursor/tests/payloads/session.jsonl"),
    },
    Harness {
        name: "droid",
        settings: "../home/.factory/settings.json",
        session: include_str!("../../crates/hook-droid/tests/payloads/session.jsonl"),
    },
];

impl Harness {
    /// A script that calls the installed hooks from the home folder, and does the tools' work.
    /// The user writes a file just before the turn ends.
    fn play(&self, machine: &Machine, session: &str) -> String {
        let settings: Value = serde_json::from_str(&machine.read(self.settings)).unwrap();
        let steps = session.lines().map(|line| {
            let line = line.replace("/workspace", machine.ws.to_str().unwrap());
            let payload: Value = serde_json::from_str(&line).unwrap();
            let event = payload["hook_event_name"].as_str().unwrap();
            let entry = &settings["hooks"][event][0];
            let hook = entry["command"].as_str().or(entry["hooks"][0]["command"].as_str()).unwrap();
            let call = format!("(cd ~; printf %s '{line}' | {hook})");
            let input = &payload["tool_input"];
            match (&*event.to_lowercase(), input["command"].as_str()) {
                ("pretooluse", Some(command)) => format!("{call}; {command}"),
                ("pretooluse", None) => format!("{call}; echo hello > {}", input["file_path"]),
                ("stop", _) => format!("echo mine > mine.txt; {call}"),
                _ => call,
            }
        });
        steps.collect::<Vec<_>>().join("\n")
    }
}

#[test]
fn a_turn_is_recorded_handed_off_and_undone() {
    for harness in HARNESSES {
        let world = World::new();
        let (source, target) = world.pair();
        source.sh(&format!("leftoff install {} --user", harness.name));
        source.sh(&harness.play(&source, harness.session));
        eventually(|| runs(&target) == ["go completed 3"]);
        target.sh("leftoff restore");
        assert_eq!(target.sh("cat new.txt shell.txt"), "hello\nfrom-shell");

        let timeline = source.json("leftoff timeline --json");
        let mut checkpoints = timeline.as_array().unwrap().iter();
        let before = checkpoints.find(|it| it["label"] == json!("echo from-shell > shell.txt"));
        let since = source.sh(&format!("leftoff diff {}", before.unwrap()["id"]));
        assert!(since.contains("+from-shell") && !since.contains("+hello"), "{since}");

        source.sh("leftoff undo || test $? = 3");
        assert_eq!(source.sh("git status --porcelain"), "?? mine.txt", "{}", harness.name);
        source.sh(&format!("leftoff uninstall {} --user", harness.name));
        assert!(!source.has(harness.settings));
    }
}

#[test]
fn a_turn_that_is_broken_off_is_cancelled_and_the_session_goes_on() {
    let [cursor, _] = HARNESSES;
    let world = World::new();
    let machine = world.clone("laptop").without("LEFTOFF_TASK");
    machine.sh("leftoff install cursor --user");
    let turn = |prompt: &str, status: &str| {
        let lines =
            cursor.session.lines().filter(|it| it.contains("Prompt") || it.contains("stop"));
        Vec::from_iter(lines).join("\n").replace("\"go\"", prompt).replace("completed", status)
    };
    let session = [turn("\"first\"", "aborted"), turn("\"second\"", "completed")].join("\n");
    machine.sh(&cursor.play(&machine, &session));
    let ends = || Vec::from_iter(runs(&machine).iter().map(|run| run[..run.len() - 2].to_owned()));
    eventually(|| ends() == ["second completed", "first cancelled"]);
}
