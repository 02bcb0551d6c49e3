//! Codex's sessions: `sessions/<year>/<month>/<day>/rollout-<time>-<id>.jsonl`, for all workspaces.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use leftoff_conversations::{
    Client, ClientPlugin, Entry, Kind, Message, Reading, Shape, Site, Target, Undo, all_text,
    files_in, first_lines, items, put_line, text, time,
};
use serde_json::{Value, json};

use crate::Codex;

leftoff_core::inventory::submit!(ClientPlugin(&Codex));

const SUBAGENTS: &str = "subagents/";
/// Options that `exec` takes only before `resume`, and whether each has a value.
const EARLY_OPTIONS: [(&str, bool); 9] = [
    ("-s", true),
    ("--sandbox", true),
    ("-p", true),
    ("--profile", true),
    ("--add-dir", true),
    ("--color", true),
    ("--local-provider", true),
    ("--oss", false),
    ("--approve-for-me", false),
];

const CONTENT: Shape = Shape::EMPTY.kinds(
    "type",
    &[
        ("input_text output_text summary_text reasoning_text text", Shape::free("text")),
        ("input_image", Shape::exact("image_url detail")),
        ("encrypted_content", Shape::exact("encrypted_content")),
    ],
);
/// What the developer said is the other machine's sandbox, skills and folders.
const MESSAGE: Shape = Shape::exact("phase")
    .nested(&[
        ("content", CONTENT),
        ("internal_chat_message_metadata_passthrough", Shape::exact("content_item_kinds")),
    ])
    .kinds("role", &[("user assistant", Shape::EMPTY)])
    .without("developer system");
const ITEM: Shape = Shape::exact("id call_id status encrypted_content").kinds(
    "type",
    &[
        ("message", MESSAGE),
        ("reasoning", Shape::EMPTY.nested(&[("summary content", CONTENT)])),
        (
            "function_call custom_tool_call",
            Shape::exact("name namespace").and_free("arguments input"),
        ),
        (
            "function_call_output custom_tool_call_output",
            Shape::EMPTY.nested(&[("output", CONTENT)]),
        ),
        ("local_shell_call web_search_call", Shape::free("action")),
        (
            "tool_search_call tool_search_output",
            Shape::exact("execution").and_free("arguments tools"),
        ),
        ("compaction compaction_summary context_compaction", Shape::EMPTY),
    ],
);
const fn payload(nested: &'static [(&'static str, Shape)]) -> Shape {
    Shape::EMPTY.nested(nested).needs("payload")
}
const ROLLBACK: Shape =
    Shape::EMPTY.kinds("type", &[("thread_rolled_back", Shape::exact("num_turns"))]).without("*");
/// The sandbox and the approval policy are in the lines that are left out.
const LINE: Shape = Shape::exact("timestamp")
    .kinds(
        "type",
        &[
            ("session_meta", payload(&[("payload", Shape::exact("cli_version"))])),
            ("response_item", payload(&[("payload", ITEM)])),
            (
                "compacted",
                payload(&[(
                    "payload",
                    Shape::free("message").nested(&[("replacement_history", ITEM)]),
                )]),
            ),
            ("event_msg", payload(&[("payload", ROLLBACK)])),
        ],
    )
    .without("turn_context world_state token_usage_record");

impl Client for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn find(&self, site: &Site, id: &str) -> Option<PathBuf> {
        let end = format!("-{id}.jsonl");
        rollouts(site, UNIX_EPOCH).find(|(name, _)| name.ends_with(&end)).map(|(_, path)| path)
    }

    fn sessions(&self, site: &Site, since: SystemTime) -> Vec<String> {
        let is_own = |it: &Value| it["parent_thread_id"].is_null() && site.holds(text(&it["cwd"]));
        let all = rollouts(site, since).filter_map(|(_, path)| about(&path));
        all.filter(is_own).map(|it| text(&it["id"]).to_owned()).collect()
    }

    /// A subagent has a rollout of its own, which changes while its parent's does.
    fn parts(&self, site: &Site, id: &str, transcript: &Path) -> Vec<(String, PathBuf)> {
        let Ok(since) = transcript.metadata().and_then(|file| file.created().or(file.modified()))
        else {
            return Vec::new();
        };
        let part = |(_, path): (String, PathBuf)| {
            let about = about(&path).filter(|it| it["parent_thread_id"] == id)?;
            Some((format!("{SUBAGENTS}{}", text(&about["id"])), path))
        };
        rollouts(site, since).filter_map(part).collect()
    }

    fn base(&self, first_line: &Value) -> Option<(String, u64)> {
        let base = &first_line["payload"]["history_base"];
        Some((base["thread_id"].as_str()?.into(), base["end_byte_offset"].as_u64()?))
    }

    fn shape(&self, _: &str) -> &'static Shape {
        &LINE
    }

    fn read(&self, line: &Value) -> Reading {
        let item = &line["payload"];
        let entry = match text(&item["type"]) {
            _ if line["type"] == "compacted" => Some(match text(&item["message"]) {
                "" => Entry::new(Kind::Note, "Codex made a summary that only its model can read"),
                summary => Entry::new(Kind::Summary, summary),
            }),
            "message" if item["role"] == "assistant" => {
                Some(Entry::new(Kind::Reply, all_text(&item["content"])))
            }
            "message" => {
                is_typed(item).then(|| Entry::new(Kind::Prompt, all_text(&item["content"])))
            }
            "function_call" => Some(Entry::call(text(&item["name"]), &item["arguments"])),
            "custom_tool_call" => Some(Entry::call(text(&item["name"]), &item["input"])),
            tool @ ("local_shell_call" | "web_search_call") => {
                Some(Entry::call(tool, &item["action"]))
            }
            "function_call_output" | "custom_tool_call_output" => {
                Some(Entry::result(all_text(&item["output"]), false))
            }
            _ => None,
        };
        let undo = item["num_turns"].as_u64().map(|count| Undo::Turns(count as usize));
        Reading { id: None, time: time(&line["timestamp"]), entries: Vec::from_iter(entry), undo }
    }

    fn compose(&self, messages: &[Message]) -> Vec<Value> {
        let line = |Message { kind, text, time, .. }: &Message| {
            let (role, kind) = if *kind == Kind::Prompt {
                ("user", "input_text")
            } else {
                ("assistant", "output_text")
            };
            json!({"timestamp": format!("{time:.3}"), "type": "response_item",
                "payload": {"type": "message", "role": role, "content": [{"type": kind, "text": text}]}})
        };
        messages.iter().map(line).collect()
    }

    fn file_for(&self, site: &Site, id: &str, part: &str) -> io::Result<Option<PathBuf>> {
        let start = Timestamp::now().strftime("%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S");
        let file = |id| {
            self.find(site, id).unwrap_or_else(|| folder(site).join(format!("{start}-{id}.jsonl")))
        };
        Ok(thread(id, part).map(file))
    }

    fn write(
        &self,
        target: &Target<'_>,
        lines: &mut dyn Iterator<Item = Value>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut lines = lines.filter(Value::is_object).peekable();
        if target.after.is_none() {
            put_line(out, &header(target, lines.peek().unwrap_or(&Value::Null)))?;
        }
        let mut ordinal = target.after.and_then(|last| last["ordinal"].as_u64());
        for mut line in lines.filter(|line| line["type"] != "session_meta") {
            match &mut ordinal {
                Some(ordinal) => {
                    *ordinal += 1;
                    line["ordinal"] = (*ordinal).into();
                }
                None => self.shown(&line).iter().try_for_each(|event| put_line(out, event))?,
            }
            put_line(out, &line)?;
        }
        Ok(())
    }

    fn arguments(
        &self,
        site: &Site,
        id: &str,
        own: &[OsString],
        is_headless: bool,
    ) -> Vec<OsString> {
        let (here, resume) =
            (["-C".into(), site.workspace.clone().into()], ["resume".into(), id.into()]);
        let own = match own {
            [first, rest @ ..] if first == "exec" || first == "e" => rest,
            _ if is_headless => own,
            _ => return [&resume, &here, own].concat(),
        };
        let (mut early, mut late, mut own) = (Vec::new(), Vec::new(), own.iter().cloned());
        while let Some(word) = own.next() {
            let shown = word.to_string_lossy().into_owned();
            match EARLY_OPTIONS.iter().find(|(name, _)| shown.split('=').next() == Some(name)) {
                Some((name, true)) if shown == *name => {
                    early.extend([word].into_iter().chain(own.next()))
                }
                Some(_) => early.push(word),
                None if shown == "--" => late.extend([word].into_iter().chain(&mut own)),
                None => late.push(word),
            }
        }
        [&["exec".into()], &here[..], &early, &resume, &late].concat()
    }
}

impl Codex {
    /// The event from which the client shows a message to the user.
    fn shown(&self, line: &Value) -> Option<Value> {
        let entry = self.read(line).entries.pop()?;
        let kind = match entry.kind {
            Kind::Prompt => "user_message",
            Kind::Reply => "agent_message",
            _ => return None,
        };
        Some(
            json!({"timestamp": line["timestamp"], "type": "event_msg", "payload": {"type": kind, "message": entry.text}}),
        )
    }
}

/// A session goes on only with the model provider that it names, so that is this machine's.
fn provider(site: &Site) -> String {
    let config = std::fs::read_to_string(folder(site).with_file_name("config.toml"));
    let config: Value = config.ok().and_then(|it| toml::from_str(&it).ok()).unwrap_or_default();
    let of_profile = config["profiles"][text(&config["profile"])]["model_provider"].as_str();
    of_profile.or(config["model_provider"].as_str()).unwrap_or("openai").into()
}

/// It names no account.
fn header(target: &Target<'_>, first: &Value) -> Value {
    let began = format!("{:.3}", time(&first["timestamp"]).unwrap_or_else(Timestamp::now));
    let mut about = json!({"id": thread(target.id, target.part), "timestamp": began, "source": "cli",
        "cwd": target.site.workspace.to_string_lossy(), "originator": "leftoff",
        "model_provider": provider(target.site),
        "cli_version": first["payload"]["cli_version"].as_str().unwrap_or("0.0.0")});
    if !target.part.is_empty() {
        (about["session_id"], about["parent_thread_id"]) = (target.id.into(), target.id.into());
        about["source"] =
            json!({"subagent": {"thread_spawn": {"parent_thread_id": target.id, "depth": 1}}});
    }
    json!({"timestamp": began, "type": "session_meta", "payload": about})
}

/// The id of the session, or of the subagent that a part is.
fn thread<'a>(id: &'a str, part: &'a str) -> Option<&'a str> {
    if part.is_empty() {
        Some(id)
    } else {
        part.strip_prefix(SUBAGENTS).filter(|id| !id.contains('/'))
    }
}

fn folder(site: &Site) -> PathBuf {
    site.folder("CODEX_HOME", ".codex").join("sessions")
}

/// Those that have changed since then, the latest day first.
fn rollouts(site: &Site, since: SystemTime) -> impl Iterator<Item = (String, PathBuf)> {
    let within = |(_, folder): (String, PathBuf)| files_in(&folder, UNIX_EPOCH).into_iter().rev();
    let days = within((String::new(), folder(site))).flat_map(within).flat_map(within);
    days.flat_map(move |(_, day)| files_in(&day, since))
        .filter(|(name, _)| name.starts_with("rollout-"))
}

fn about(rollout: &Path) -> Option<Value> {
    Some(first_lines(rollout).next()?["payload"].take())
}

/// Codex also gives its model the environment and the project's rules in the user's name.
fn is_typed(message: &Value) -> bool {
    match items(&message["internal_chat_message_metadata_passthrough"]["content_item_kinds"]) {
        [] => {
            let starts =
                ["<environment_context>", "<user_instructions>", "# AGENTS.md", "<turn_aborted>"];
            !starts.iter().any(|start| text(&message["content"][0]["text"]).starts_with(start))
        }
        kinds => kinds.iter().any(|kind| text(kind).starts_with("user.") || kind == "unknown"),
    }
}
