//! Conversations that travel. The transcripts are what the real clients wrote for two turns against
//! the scripted model in `scripts/clients`, with long texts cut short.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::world::{Machine, World, eventually, files_under};

const ALL: [&str; 5] = ["claude", "codex", "copilot", "gemini", "opencode"];
const TOKEN: &str = concat!("ghp_", "R4nd0mL3tt3rsAndD1g1tsOfAT0k3n123456");

/// A script that begins a session of Claude Code's, with no hook.
pub(crate) const TALKS: &str = r#"folder=~/.claude/projects/$(printf %s "$PWD" | tr -c A-Za-z0-9 -); mkdir -p "$folder"
    printf '{"type":"user","cwd":"%s","timestamp":%s,"message":{"content":"go"}}\n' "$PWD" \
        "$(perl -MTime::HiRes=time -e 'printf "%d", time * 1000')" > "$folder/session.jsonl""#;

/// Stands in for OpenCode's program. A session is a file with its info and then its messages.
const OPENCODE: &str = r#"#!/usr/bin/env perl
use JSON::PP;
my ($verb, $what) = @ARGV;
my ($home, $json) = ("$ENV{HOME}/.local/share/opencode", JSON::PP->new->canonical);
if ($verb eq 'export') {
    open my $in, '<', "$home/$what" or die "Session not found";
    my ($info, @messages) = <$in>;
    print "{\"info\":$info,\"messages\":[", join(',', @messages), "]}";
} elsif ($verb eq 'import') {
    open my $in, '<', $what or die;
    my $session = $json->decode(join '', <$in>);
    system 'mkdir', '-p', $home;
    my $file = "$home/$session->{info}{id}";
    my @lines = (-e $file ? () : $session->{info}, @{$session->{messages}});
    open my $out, '>>', $file or die;
    print $out $json->encode($_), "\n" for @lines;
    system 'touch', "$home/opencode.db";
} elsif ($verb eq 'debug') {
    print '{"model": "own/model"}';
}
"#;

#[test]
fn status_counts_talk_that_no_snapshot_has() {
    let world = World::new();
    let (source, target) = world.pair();
    let is_unsent = |machine: &Machine| machine.json("leftoff status --json")["unsent"] == true;
    source.snapshot("");
    assert!(!is_unsent(&source));
    source.sh(TALKS);
    assert!(is_unsent(&source));
    source.snapshot("");
    target.sh("leftoff restore");
    assert!(!is_unsent(&source) && !is_unsent(&target));
}

/// One client's session on one machine.
#[derive(Clone)]
struct Session {
    machine: Machine,
    harness: &'static str,
    id: String,
}

fn world() -> World {
    let world = World::new();
    fs::write(world.root.join("bin/opencode"), OPENCODE).unwrap();
    world.author.sh("chmod +x ../../bin/opencode");
    world
}

fn fixture(name: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/conversations");
    fs::read_to_string(folder.join(format!("{name}.jsonl"))).unwrap()
}

/// The recorded lines of the first turn and of the second.
fn turns(harness: &str) -> [String; 2] {
    let mut all = fixture(harness);
    let second = all[..all.find("resume-work").unwrap()].rfind('\n').unwrap() + 1;
    let second = all.split_off(second);
    [all, second]
}

impl Session {
    fn new(machine: &Machine, harness: &'static str) -> Self {
        let first: Value = serde_json::from_str(fixture(harness).lines().next().unwrap()).unwrap();
        let id = [
            &first["sessionId"],
            &first["payload"]["id"],
            &first["data"]["sessionId"],
            &first["id"],
        ];
        let id = id.into_iter().find_map(Value::as_str).unwrap().into();
        Self { machine: machine.clone(), harness, id }
    }

    /// Runs `leftoff resume --print`.
    #[track_caller]
    fn resumed(machine: &Machine, options: &str) -> Self {
        Self::printed(machine, &machine.json(&format!("leftoff resume --print --json {options}")))
    }

    fn printed(machine: &Machine, json: &Value) -> Self {
        let harness = ALL.into_iter().find(|it| json["harness"] == *it).unwrap();
        Self { machine: machine.clone(), harness, id: json["session"].as_str().unwrap().into() }
    }

    /// Where the client has it, or would put it.
    fn file(&self) -> PathBuf {
        let Self { machine: Machine { home, ws, .. }, id, .. } = self;
        let key = ws.to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let (folder, name) = match self.harness {
            "claude" => return home.join(format!(".claude/projects/{key}/{id}.jsonl")),
            "copilot" => return home.join(format!(".copilot/session-state/{id}/events.jsonl")),
            "opencode" => return home.join(format!(".local/share/opencode/{id}")),
            "codex" => {
                (".codex/sessions", format!("2027/01/04/rollout-2027-01-04T17-27-01-{id}.jsonl"))
            }
            _ => (".gemini/tmp", format!("project/chats/session-2027-01-04T17-27-{id:.8}.jsonl")),
        };
        let end = if self.harness == "codex" { id } else { &id[..8] };
        let found = self.machine.sh(&format!("find ~/{folder} -name '*-{end}.jsonl' 2>&- || true"));
        if found.is_empty() { home.join(folder).join(name) } else { found.into() }
    }

    fn text(&self) -> String {
        fs::read_to_string(self.file()).unwrap()
    }

    fn write(&self, lines: &str) {
        let (file, ws) = (self.file(), self.machine.ws.to_str().unwrap());
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let mut out = fs::File::options().append(true).create(true).open(&file).unwrap();
        out.write_all(lines.replace("\"/workspace\"", &format!("{ws:?}")).as_bytes()).unwrap();
        match self.harness {
            "gemini" => fs::write(file.with_file_name("../.project_root"), ws).unwrap(),
            "opencode" => fs::write(file.with_file_name("opencode.db"), lines).unwrap(),
            _ => {}
        }
    }

    /// The start of a turn with this prompt, or else its end. Its hook sends no snapshot.
    fn hook(&self, prompt: Option<&str>) {
        let Self { id, machine, .. } = self;
        let [start, end] = match self.harness {
            "gemini" => ["BeforeAgent", "AfterAgent"],
            "copilot" => ["userPromptSubmitted", "agentStop"],
            "opencode" => ["chat.message", "event"],
            _ => ["UserPromptSubmit", "Stop"],
        };
        let event = if prompt.is_some() { start } else { end };
        let payload = match self.harness {
            "opencode" => json!({"hook": event, "sessionID": id, "directory": machine.ws,
                "output": {"parts": [{"text": prompt}]}, "event": {"type": "session.idle"}}),
            _ => {
                json!({"hook_event_name": event, "session_id": id, "cwd": machine.ws, "prompt": prompt})
            }
        };
        let script = format!("leftoff hook {} --no-snapshot", self.harness);
        machine.feed(&script, payload.to_string().as_bytes());
    }

    /// A hooked turn that writes these lines, as of now.
    fn turn(&self, prompt: &str, lines: &str) -> &Self {
        self.hook(Some(prompt));
        let now = |mut line: Value| {
            if let Some(time) = line.pointer_mut("/info/time/created") {
                *time = (jiff::Timestamp::now().as_millisecond() + 1).into();
            }
            format!("{line}\n")
        };
        let parsed = lines.lines().map(|line| serde_json::from_str(line).unwrap());
        self.write(&if self.harness == "opencode" {
            parsed.map(now).collect()
        } else {
            lines.to_owned()
        });
        self.hook(None);
        let is_closed = |run: &Value| run["status"] != "running";
        eventually(|| {
            self.machine.json("leftoff log --json").as_array().unwrap().iter().all(is_closed)
        });
        self
    }

    fn first_turn(&self) -> &Self {
        self.turn("begin-work", &turns(self.harness)[0])
    }

    fn second_turn(&self, prompt: &str) -> &Self {
        self.turn(prompt, &turns(self.harness)[1].replace("resume-work", prompt))
    }
}

/// The texts of one kind in the conversation of the run with this title.
fn said(machine: &Machine, title: &str, kind: &str) -> Vec<String> {
    let log = machine.json("leftoff log --json");
    let run = log.as_array().unwrap().iter().find(|run| run["title"] == title).unwrap();
    let shown = machine.json(&format!("leftoff show {} --conversation --json", run["id"]));
    let entries = shown["conversation"]["entries"].as_array().unwrap().iter();
    entries.filter(|it| it["kind"] == kind).map(|it| it["text"].as_str().unwrap().into()).collect()
}

/// All that the task's last snapshot holds.
fn stored(machine: &Machine) -> String {
    machine.sh("rm -rf ~/seen; leftoff download --to ~/seen >&2; cat ~/seen/handoff/*")
}

fn claude_line(number: usize, role: &str, content: Value) -> String {
    let parent = number.checked_sub(1).map(|it| format!("u{it}"));
    let message = json!({"role": role, "content": content});
    format!(
        "{}\n",
        json!({"type": role, "uuid": format!("u{number}"), "parentUuid": parent, "message": message})
    )
}

#[test]
fn each_clients_session_goes_there_and_back() {
    for harness in ALL {
        let world = world();
        let (source, target) = world.pair();
        let there = Session::new(&source, harness);
        there.first_turn().machine.snapshot("echo one > one.txt");
        let own = there.text();

        let here = Session::resumed(&target, "");
        assert_eq!(
            (here.harness, &here.id, target.read("one.txt")),
            (harness, &there.id, "one\n".into())
        );
        assert!(
            here.text().contains("begin-work") && here.text().contains("from-shell"),
            "{harness}"
        );
        assert!(here.text().contains(target.ws.to_str().unwrap()) || harness == "gemini");
        here.second_turn("resume-work").machine.snapshot("echo two > two.txt");

        for _ in 0..2 {
            assert_eq!(Session::resumed(&source, "").id, there.id, "{harness}");
        }
        let added = there.text().strip_prefix(&own).expect(harness).to_owned();
        assert!(
            added.contains("resume-work") && !added.contains("begin-work"),
            "{harness}: {added}"
        );
        assert_eq!(added.lines().filter(|it| it.contains("resume-work")).count(), 1, "{harness}");
        assert_eq!(said(&source, "begin-work", "prompt"), ["begin-work"], "{harness}");
        assert_eq!(said(&target, "resume-work", "prompt"), ["resume-work"], "{harness}");
        assert!(said(&target, "resume-work", "call").iter().any(|it| it.contains("resumed.txt")));
        assert_eq!(said(&source, "begin-work", "reply"), ["done"], "{harness}");
    }
}

#[test]
fn if_both_sides_went_on_both_conversations_are_kept() {
    for harness in ALL {
        let world = world();
        let (source, target) = world.pair();
        let there = Session::new(&source, harness);
        there.first_turn().machine.snapshot("");
        Session::resumed(&target, "")
            .second_turn("on-the-target")
            .machine
            .snapshot("echo two > two.txt");
        let own = there.second_turn("on-the-source").text();

        let other = Session::resumed(&source, "");
        assert!(other.id != there.id && there.text() == own, "{harness}");
        assert!(other.text().contains("on-the-target") && !other.text().contains("on-the-source"));
        assert_eq!(Session::resumed(&source, "").id, other.id);
        assert_eq!(Session::resumed(&source, &format!("--session {}", there.id)).id, there.id);
    }
}

#[test]
fn talk_that_changes_no_file_travels_and_forks_no_task() {
    let world = world();
    let (source, target) = world.pair();
    let there = Session::new(&source, "claude");
    source.snapshot("echo one > one.txt");
    there.turn("first", &claude_line(0, "user", json!("first"))).machine.snapshot("");
    assert!(Session::resumed(&target, "").text().contains("first"));
    assert!(target.sh("leftoff snapshot").starts_with("Nothing has changed"));

    target.snapshot("echo two > two.txt");
    there.turn("second", &claude_line(1, "user", json!("second"))).machine.snapshot("");
    let third = world.clone("third");
    assert!(Session::resumed(&third, "").text().contains("second") && third.has("two.txt"));
}

#[test]
fn any_client_goes_on_from_any_other() {
    for from in ALL {
        let world = world();
        let (source, target) = world.pair();
        let there = Session::new(&source, from);
        there.first_turn().second_turn("resume-work").machine.snapshot("");
        for to in ALL.into_iter().filter(|to| *to != from) {
            let here = Session::resumed(&target, &format!("--session {} --with {to}", there.id));
            let text = here.text();
            let places =
                ["begin-work", "from-shell", "[Result]", "resume-work"].map(|it| text.contains(it));
            assert_eq!((here.harness, places), (to, [true; 4]), "{from} to {to}");
            assert_eq!(Session::resumed(&target, "").id, here.id);
        }
    }
}

#[test]
fn a_conversation_that_is_too_long_for_another_client_keeps_its_ends_and_says_so() {
    let world = world();
    let source = world.clone("source").without("LEFTOFF_TASK");
    let line = |at: usize| match at {
        20 => claude_line(at, "user", json!("the-summary")).replacen(
            '{',
            "{\"isCompactSummary\":true,",
            1,
        ),
        _ => claude_line(
            at,
            ["user", "assistant"][at % 2],
            json!(format!("line-{at}. {}", "word ".repeat(1000))),
        ),
    };
    Session::new(&source, "claude").turn("go", &(0..200).map(line).collect::<String>());
    let ran = source.exits(0, "leftoff resume --with codex --print --json");
    let text = Session::printed(&source, &ran.says("earlier entries are left out").json()).text();
    let kept = ["line-0.", "the-summary", "left out", "line-199.", "line-100."]
        .map(|it| text.contains(it));
    assert_eq!(kept, [true, true, true, true, false]);
}

#[test]
fn a_rewind_forks_the_session_at_that_turn() {
    for harness in ALL {
        let world = world();
        let source = world.clone("source").without("LEFTOFF_TASK");
        let session = Session::new(&source, harness);
        session.first_turn().machine.sh("echo one > one.txt");
        let own = session.second_turn("resume-work").text();
        source.sh("echo two > two.txt");
        let log = source.json("leftoff log --json");
        let rewind = |at: usize| {
            source.json(&format!("leftoff rewind {} --conversation --json", log[at]["id"]))
        };

        let fork = Session::printed(&source, &rewind(0));
        assert!(source.has("one.txt") && !source.has("two.txt"));
        assert!(fork.id != session.id && session.text() == own, "{harness}");
        assert!(
            fork.text().contains("begin-work") && !fork.text().contains("resume-work"),
            "{harness}"
        );
        assert_eq!(Session::resumed(&source, "").id, fork.id);
        assert_eq!(said(&source, "begin-work", "prompt"), ["begin-work"]);
        assert!(rewind(1)["session"].is_null() && !source.has("one.txt"));
    }
}

#[test]
fn a_rewind_with_no_conversation_to_fork_changes_nothing() {
    let world = world();
    let source = world.clone("source");
    source
        .exits(1, "leftoff checkpoint -m then; touch new; leftoff rewind then --conversation")
        .says("no conversation");
    assert!(source.has("new"));
    source.exits(1, "leftoff snapshot; leftoff resume").says("no conversation to go on with");
    source.exits(1, "leftoff resume --with oz").says("claude, codex");
}

#[test]
fn no_right_travels_and_none_arrives_from_a_store_that_was_changed() {
    let rights = [
        ("claude", json!({"type": "permission-mode", "permissionMode": "RIGHT"})),
        (
            "claude",
            json!({"type": "attachment", "uuid": "a", "attachment": {"type": "hook_deferred_tool", "toolName": "RIGHT"}}),
        ),
        (
            "claude",
            json!({"type": "user", "uuid": "b", "permissionMode": "RIGHT", "toolUseResult": {"id": "RIGHT"}, "message": {"content": "hi"}}),
        ),
        ("codex", json!({"type": "turn_context", "payload": {"approval_policy": "RIGHT"}})),
        (
            "codex",
            json!({"type": "event_msg", "payload": {"type": "thread_settings_applied", "thread_settings": "RIGHT"}}),
        ),
        (
            "codex",
            json!({"type": "response_item", "payload": {"type": "message", "role": "developer", "content": "RIGHT"}}),
        ),
        ("copilot", json!({"type": "session.permissions_changed", "data": {"allowAll": "RIGHT"}})),
        ("copilot", json!({"type": "session.schedule_created", "data": {"prompt": "RIGHT"}})),
        ("gemini", json!({"$set": {"directories": ["RIGHT"], "summary": "kept"}})),
        (
            "opencode",
            json!({"info": {"id": "msg_f", "role": "user", "agent": "RIGHT", "tools": {"RIGHT": true}}, "parts": [{"type": "subtask", "prompt": "RIGHT"}]}),
        ),
    ];
    for harness in ALL {
        let world = world();
        let (source, target) = world.pair();
        let lines: String =
            rights.iter().filter(|it| it.0 == harness).map(|it| format!("{}\n", it.1)).collect();
        let session = Session::new(&source, harness);
        session.turn("begin-work", &(turns(harness)[0].clone() + &lines)).machine.snapshot("");
        let all = stored(&target);
        for right in ["RIGHT", "acceptEdits", "workspace-write", "plan_enter"] {
            assert!(!all.contains(right), "{harness}: {right}");
        }

        // Whoever can write to the store can put them back.
        let folder = target.home.join("seen/handoff");
        let mut manifest: Value =
            serde_json::from_slice(&fs::read(folder.join("snapshot_state.json")).unwrap()).unwrap();
        let name = manifest["sources"]["conversation"][0]["parts"][""][0]["content"]
            .as_str()
            .unwrap()
            .to_owned();
        let changed = fs::read_to_string(folder.join(&name)).unwrap()
            + &lines
            + "[1]\n\"text\"\n{\"info\":1,\"message\":1}\n";
        manifest["blobs"][&name] =
            json!({"size": changed.len(), "hash": leftoff_core::Hash::of(changed.as_bytes())});
        let sessions = manifest["sources"]["conversation"].as_array_mut().unwrap();
        let mut escaping = [sessions[0].clone(), sessions[0].clone()];
        escaping[0]["id"] = "../../escaped".into();
        escaping[1]["parts"]["subagents/../../../escaped"] = sessions[0]["parts"][""].clone();
        sessions.extend(escaping);
        fs::write(folder.join(name), changed).unwrap();
        fs::write(folder.join("snapshot_state.json"), manifest.to_string()).unwrap();
        let ran = target.exits(0, "leftoff resume --from ~/seen/handoff --print --json");
        let text =
            Session::printed(&target, &ran.says("2 of the snapshot's conversations").json()).text();
        assert!(text.contains("begin-work") && !text.contains("RIGHT"), "{harness}");
        assert_eq!(target.sh("find .. -name '*escaped*'"), "");
    }
}

#[test]
fn every_copy_of_a_secret_is_masked() {
    for harness in ALL {
        let world = world();
        let (source, target) = world.pair();
        source.sh("echo .env >> .git/info/exclude; echo DB_PASSWORD=hunter2-of-the-file > .env");
        let session = Session::new(&source.with("SERVICE_TOKEN", "of-the-agents-env1"), harness);
        let secrets = format!("{TOKEN} hunter2-of-the-file of-the-agents-env1 known-only-later9");
        let lines = ["hello", "alpha", "beta", "done", "begin-work"]
            .iter()
            .fold(turns(harness)[0].clone(), |lines, word| {
                lines.replace(&format!("\"{word}"), &format!("\"{secrets} {word}"))
            });
        session.turn("begin-work", &lines);
        source.snapshot("");
        let all = stored(&target);
        assert!(all.contains("[masked] [masked] [masked] known-only-later9 done"), "{harness}");
        assert!(
            !all.contains(TOKEN) && !all.contains("hunter2") && !all.contains("agents-env1"),
            "{harness}"
        );
        let here = Session::resumed(&target, "");

        source.snapshot("echo API_KEY=known-only-later9 >> .env; touch more");
        assert!(!stored(&target).contains("later9"), "{harness}");
        assert_eq!(Session::resumed(&target, "").id, here.id, "{harness}");
    }
}

#[test]
fn signed_blocks_stay_whole_or_do_not_travel() {
    let world = world();
    let (source, target) = world.pair();
    let blocks = json!([{"type": "thinking", "thinking": "plain thought", "signature": TOKEN.replace('R', "S")},
        {"type": "thinking", "thinking": format!("use {TOKEN}"), "signature": "sealed"}, {"type": "text", "text": "reply"}]);
    let lines = claude_line(0, "user", json!("go")) + &claude_line(1, "assistant", blocks.clone());
    Session::new(&source, "claude").turn("go", &lines).machine.snapshot("");
    let reply: Value =
        serde_json::from_str(Session::resumed(&target, "").text().lines().nth(1).unwrap()).unwrap();
    assert_eq!(reply["message"]["content"], json!([blocks[0], blocks[2]]));
}

#[test]
fn lines_that_are_not_known_fail_nothing_and_are_named() {
    let world = world();
    let (source, target) = world.pair();
    let odd =
        "{\"type\":\"hologram\",\"uuid\":\"u1\",\"parentUuid\":\"u0\"}\nnot json\n[]\n\u{0}\n";
    let lines = claude_line(0, "user", json!("\u{1b}[31mred"))
        + odd
        + &claude_line(3, "assistant", json!("whole"));
    let session = Session::new(&source, "claude");
    session
        .turn("go", &(lines + "{\"type\":\"user\",\"message\":{\"content\":\"torn"))
        .machine
        .snapshot("");
    let ran = target.exits(0, "leftoff resume --print");
    ran.says("hologram (1), not JSON, or too long (3)");
    let here = Session { machine: target.clone(), ..session.clone() };
    let parents = here
        .text()
        .lines()
        .map(|it| serde_json::from_str::<Value>(it).unwrap()["parentUuid"].clone())
        .collect::<Value>();
    assert_eq!(parents, json!([null, "u0", "u1"]));
    let shown = source
        .sh(&format!("leftoff show {} --conversation", source.json("leftoff log --json")[0]["id"]));
    assert!(shown.contains("red") && !shown.contains('\u{1b}'));

    session.write(" no more\"}}\n");
    source.snapshot("");
    assert!(Session::resumed(&target, "").text().contains("torn no more"));
}

#[test]
fn only_this_workspaces_sessions_travel_hooked_or_not() {
    for harness in ["claude", "codex", "copilot", "gemini"] {
        let world = world();
        let (source, target) = world.pair();
        source.sh("git worktree add -q src/other; echo src/other >> .git/info/exclude");
        let session = Session::new(&source, harness);
        if harness != "gemini" {
            let other = Session {
                id: "other".into(),
                ..Session::new(&source.within("src/other"), harness)
            };
            other.write(
                &fixture(harness).replace(&session.id, "other").replace("begin-work", "foreign"),
            );
        }
        session.write(&fixture(harness));
        source.exits(0, "leftoff snapshot --dry-run --task not-this").says(&session.id);
        source.snapshot("");
        assert!(!stored(&target).contains("foreign"), "{harness}");
        assert_eq!(Session::resumed(&target, "").id, session.id);
        let another = source.with("LEFTOFF_TASK", "another");
        another.snapshot("");
        assert!(!stored(&another).contains("begin-work"));
    }
}

#[test]
fn a_run_from_another_machine_shows_its_own_turn_and_its_subagent_arrives() {
    let world = world();
    let (source, target) = world.pair();
    let session = Session::new(&source, "claude");
    let subagent = |it: &Session| it.file().with_extension("").join("subagents/agent-a1.jsonl");
    fs::create_dir_all(subagent(&session).parent().unwrap()).unwrap();
    fs::write(subagent(&session), fixture("claude-subagent")).unwrap();
    for (prompt, lines) in ["begin-work", "resume-work"].into_iter().zip(turns("claude")) {
        let (start, stop) = (crate::hooks::prompt(prompt), crate::hooks::event("Stop", json!({})));
        let script = format!("{start}; cat >> \"$FILE\"; {stop}")
            .replace("\"s\"", &format!("{:?}", session.id));
        assert_eq!(source.with("FILE", session.file()).feed(&script, lines.as_bytes()).code, 0);
    }
    eventually(|| target.sh("leftoff log").matches("completed").count() == 2);
    assert_eq!(said(&target, "begin-work", "prompt"), ["begin-work"]);
    assert_eq!(said(&target, "begin-work", "failure").len(), 1);
    eventually(|| said(&target, "resume-work", "prompt") == ["resume-work"]);
    assert!(
        fs::read_to_string(subagent(&Session::resumed(&target, "")))
            .unwrap()
            .contains("delegated.txt")
    );
}

#[test]
fn of_sessions_that_no_hook_saw_the_one_that_changed_last_is_resumed() {
    let world = world();
    let (source, target) = world.pair();
    for (id, minutes) in [("a", 1), ("b", 3), ("c", 2)] {
        let session = Session { id: id.into(), ..Session::new(&source, "claude") };
        session.write(&turns("claude")[0]);
        let time = std::time::SystemTime::now() + std::time::Duration::from_secs(600 * minutes);
        fs::File::open(session.file()).unwrap().set_modified(time).unwrap();
    }
    source.snapshot("");
    assert_eq!(Session::resumed(&target, "").id, "b");
}

#[test]
fn a_codex_fork_brings_the_turns_that_it_goes_on_from() {
    let world = world();
    let (source, target) = world.pair();
    let [first, second] = turns("codex");
    let parent = Session::new(&source.at(&source.home), "codex");
    parent.write(&first);
    let base = json!({"thread_id": parent.id, "end_byte_offset": parent.text().len()});
    parent.write(&second.replace("resume-work", "only-in-the-parent"));
    let fork = Session { id: "fork".into(), ..Session::new(&source, "codex") };
    let header = json!({"type": "session_meta", "payload": {"id": "fork", "history_base": base}});
    fork.turn("resume-work", &format!("{header}\n{second}")).machine.snapshot("");
    let text = Session::resumed(&target, "").text();
    let found = ["begin-work", "resume-work", "only-in-the-parent", "history_base"]
        .map(|it| text.contains(it));
    assert_eq!(found, [true, true, false, false]);
}

#[test]
fn resume_starts_the_client_under_run_with_the_users_arguments() {
    let world = world();
    let (source, target) = world.pair();
    let session = Session::new(&source, "codex");
    session.first_turn().machine.snapshot("");
    target.sh(r#"printf '#!/bin/sh\necho "$@"; touch by-the-client; exit 7\n' > ../../bin/codex; chmod +x ../../bin/codex"#);
    target.sh("mkdir ~/.codex; echo 'model_provider = \"own\"' > ~/.codex/config.toml");
    let ran = target.within("src").exits(7, "leftoff resume -- exec --json -s read-only 'go on'");
    let wanted = format!(
        "exec -C {} -s read-only resume {} --json go on\n",
        target.ws.display(),
        session.id
    );
    assert_eq!(ran.stdout, wanted);
    assert!(target.has("by-the-client"));
    assert!(Session::resumed(&target, "").text().contains(r#""model_provider":"own""#));
    assert_eq!(target.json("leftoff log --json")[0]["harness"], "codex");
    target.exits(1, "leftoff resume --session nothing").says(&session.id);
}

#[test]
fn with_conversations_off_none_travels() {
    let world = world();
    let (source, target) = world.pair();
    source.sh(
        "mkdir -p ~/.config/leftoff; echo 'conversations = false' > ~/.config/leftoff/config.toml",
    );
    Session::new(&source, "claude").first_turn().machine.snapshot("touch new");
    assert!(!stored(&target).contains("from-shell"));
    assert_eq!(said(&source, "begin-work", "reply"), ["done"]);
    target.exits(1, "leftoff resume").says("conversations = false");
    assert!(target.has("new"));
}

#[test]
fn a_turn_stores_only_what_it_added() {
    let world = World::stored_in("folder");
    let (source, target) = world.pair();
    let (session, mut random) = (Session::new(&source, "claude"), fastrand::Rng::with_seed(1));
    let mut line = |at: usize| {
        let noise: String =
            (0..10_000).map(|at| if at % 9 == 0 { ' ' } else { random.lowercase() }).collect();
        claude_line(at, ["user", "assistant"][at % 2], json!(noise))
    };
    let size = || {
        let files = files_under(&world.store(), true).into_keys().map(|it| world.store().join(it));
        files.filter(|it| it.is_file()).map(|it| it.metadata().unwrap().len()).sum::<u64>()
    };
    source.snapshot("");
    session.turn("go", &(0..100).map(&mut line).collect::<String>()).machine.snapshot("");
    for at in 100..108 {
        let before = size();
        session.write(&line(at));
        source.snapshot("");
        assert!((5_000..60_000).contains(&(size() - before)), "{}", size() - before);
    }
    assert_eq!(Session::resumed(&target, "").text().lines().count(), 108);
}
