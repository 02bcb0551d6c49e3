//! Claude Code's sessions: `projects/<folder's key>/<id>.jsonl`, whose lines point to their parents.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use leftoff_conversations::{
    Client, ClientPlugin, Entry, Kind, Message, Reading, Shape, Site, Target, Undo, all_text,
    files_in, first_lines, items, put_line, random_uuid, text, time,
};
use serde_json::{Value, json};

use crate::Claude;

leftoff_core::inventory::submit!(ClientPlugin(&Claude));

const LONGEST_KEY: usize = 200;

const SOURCE: Shape = Shape::exact("media_type")
    .kinds("type", &[("base64", Shape::exact("data")), ("text url", Shape::free("data url"))]);
const MEDIA: Shape = Shape::EMPTY.nested(&[("source", SOURCE)]).needs("source");
const OUTPUT: Shape = Shape::EMPTY.kinds(
    "type",
    &[
        ("text", Shape::free("text")),
        ("image document", MEDIA),
        ("tool_reference", Shape::exact("tool_name")),
    ],
);
const BLOCK: Shape = Shape::EMPTY.kinds(
    "type",
    &[
        ("text", Shape::free("text")),
        ("image document", MEDIA),
        ("thinking", Shape::exact("signature").signed("thinking")),
        ("redacted_thinking", Shape::exact("data")),
        ("tool_use", Shape::exact("id name").and_free("input")),
        ("tool_result", Shape::exact("tool_use_id is_error").nested(&[("content", OUTPUT)])),
    ],
);
const USAGE: Shape =
    Shape::exact("input_tokens output_tokens cache_creation_input_tokens cache_read_input_tokens");
const MESSAGE: Shape =
    Shape::exact("id type role model stop_reason").nested(&[("content", BLOCK), ("usage", USAGE)]);
/// Without `permissionMode`, and without `toolUseResult`, from which a schedule is armed again.
const SAID: Shape = Shape::exact(
    "isMeta isCompactSummary isVisibleInTranscriptOnly isApiErrorMessage sourceToolAssistantUUID",
)
.nested(&[("message", MESSAGE)]);
const PRESERVED: Shape = Shape::exact("headUuid anchorUuid tailUuid uuids allUuids");
const COMPACTION: Shape = Shape::exact("logicalParentUuid level").and_free("content").nested(&[(
    "compactMetadata",
    Shape::exact("trigger preTokens postTokens")
        .nested(&[("preservedSegment preservedMessages", PRESERVED)]),
)]);
/// Only what the user typed during a turn. Others have deferred calls, and the old system prompt.
const ATTACHMENT: Shape = Shape::EMPTY
    .kinds("type", &[("queued_command", Shape::exact("commandMode").nested(&[("prompt", BLOCK)]))])
    .without("*");
const LINE: Shape = Shape::exact("uuid parentUuid timestamp isSidechain agentId version")
    .kinds(
        "type",
        &[
            ("user assistant", SAID),
            ("attachment", Shape::EMPTY.nested(&[("attachment", ATTACHMENT)])),
            ("system", Shape::EMPTY.kinds("subtype", &[("compact_boundary", COMPACTION), ("*", Shape::EMPTY)])),
            ("summary", Shape::exact("leafUuid").and_free("summary")),
            ("custom-title ai-title", Shape::free("customTitle aiTitle")),
        ],
    )
    .without(
        "api-request* call-* queue-operation atis-latch tools-used last-prompt cost-state mode \
         permission-mode progress file-history-* attribution-snapshot agent-* worktree-state tag pr-link",
    )
    .linked_by("uuid");
const SUBAGENT: Shape = Shape::exact("agentType toolUseId finished").and_free("description");
const TASK: Shape =
    Shape::exact("id status blocks blockedBy").and_free("subject description activeForm");

impl Client for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn find(&self, site: &Site, id: &str) -> Option<PathBuf> {
        let transcript =
            |folder: PathBuf| Some(folder.join(format!("{id}.jsonl"))).filter(|it| it.is_file());
        let others =
            || files_in(&projects(site), UNIX_EPOCH).into_iter().find_map(|it| transcript(it.1));
        transcript(project(site)).or_else(others)
    }

    fn sessions(&self, site: &Site, since: SystemTime) -> Vec<String> {
        let (start, own) = (format!("{:.LONGEST_KEY$}", key(&site.workspace)), project(site));
        let folders = files_in(&projects(site), UNIX_EPOCH).into_iter();
        let folders = folders.filter(|(name, path)| name.starts_with(&start) || *path == own);
        let id = |(name, path): (String, PathBuf)| {
            let id = name.strip_suffix(".jsonl").filter(|id| !id.starts_with("agent-"))?;
            let first = first_lines(&path).find(|line| line["cwd"].is_string())?;
            site.holds(text(&first["cwd"])).then(|| id.to_owned())
        };
        folders.flat_map(|(_, folder)| files_in(&folder, since)).filter_map(id).collect()
    }

    fn parts(&self, site: &Site, id: &str, transcript: &Path) -> Vec<(String, PathBuf)> {
        let folders = [
            ("subagents", transcript.with_extension("").join("subagents")),
            ("tasks", tasks(site, id)),
        ];
        let parts = folders.into_iter().flat_map(|(kind, folder)| {
            files_in(&folder, UNIX_EPOCH)
                .into_iter()
                .map(move |(name, path)| (format!("{kind}/{name}"), path))
        });
        parts.filter(|(name, _)| is_part(name)).collect()
    }

    fn shape(&self, part: &str) -> &'static Shape {
        match part.split_once('/') {
            Some(("tasks", _)) => &TASK,
            Some((_, name)) if name.ends_with(".json") => &SUBAGENT,
            _ => &LINE,
        }
    }

    fn read(&self, line: &Value) -> Reading {
        let (is_user, content) = (line["type"] == "user", &line["message"]["content"]);
        let words = |words: &str| {
            let kind = match words {
                _ if !is_user && line["message"]["model"] != "<synthetic>" => Kind::Reply,
                _ if line["isCompactSummary"] == true => Kind::Summary,
                _ if !is_user || line["isMeta"] == true || is_injected(words) => Kind::Note,
                _ => Kind::Prompt,
            };
            Entry::new(kind, words)
        };
        let block = |block: &Value| match text(&block["type"]) {
            "text" => Some(words(text(&block["text"]))),
            "image" | "document" => {
                Some(Entry::new(Kind::Note, "an image or document is not shown"))
            }
            "tool_use" => Some(Entry::call(text(&block["name"]), &block["input"])),
            "tool_result" => {
                Some(Entry::result(all_text(&block["content"]), block["is_error"] == true))
            }
            _ => None,
        };
        let mut entries: Vec<_> =
            items(content).iter().filter_map(block).chain(content.as_str().map(words)).collect();
        let is_prompt = entries.iter().any(|entry| entry.kind == Kind::Prompt);
        let queued = all_text(&line["attachment"]["prompt"]);
        entries
            .push(Entry::new(if is_injected(&queued) { Kind::Note } else { Kind::Prompt }, queued));
        // Older releases keep a subagent's lines in the same file.
        let is_own = line["isSidechain"] != true;
        Reading {
            id: line["uuid"].as_str().map(Into::into),
            time: time(&line["timestamp"]),
            entries: if is_own { entries } else { Vec::new() },
            undo: line["parentUuid"]
                .as_str()
                .filter(|_| is_prompt && is_own)
                .map(|it| Undo::After(it.into())),
        }
    }

    fn compose(&self, messages: &[Message]) -> Vec<Value> {
        let mut parent = None;
        let line = |Message { kind, text, time, .. }: &Message| {
            let uuid = random_uuid();
            let message = match kind {
                Kind::Prompt => json!({"role": "user", "content": text}),
                _ => json!({"id": format!("msg_{uuid}"), "type": "message", "role": "assistant",
                    "content": [{"type": "text", "text": text}], "stop_reason": "end_turn",
                    "usage": {"input_tokens": 0, "output_tokens": 0}}),
            };
            json!({"type": message["role"], "uuid": uuid, "parentUuid": parent.replace(uuid.clone()),
                "isSidechain": false, "timestamp": format!("{time:.3}"), "message": message})
        };
        messages.iter().map(line).collect()
    }

    fn file_for(&self, site: &Site, id: &str, part: &str) -> io::Result<Option<PathBuf>> {
        let transcript =
            || self.find(site, id).unwrap_or_else(|| project(site).join(format!("{id}.jsonl")));
        Ok(match part.split_once('/') {
            _ if part.is_empty() => Some(transcript()),
            _ if !is_part(part) => None,
            Some(("tasks", name)) => Some(tasks(site, id).join(name)),
            _ => Some(transcript().with_extension("").join(part)),
        })
    }

    fn write(
        &self,
        target: &Target<'_>,
        lines: &mut dyn Iterator<Item = Value>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (mut known, mut last) = (HashSet::new(), Value::Null);
        for mut line in lines.filter(Value::is_object) {
            if let Some(uuid) = line["uuid"].as_str().map(String::from) {
                // A line that could not be read must not cut off all before it.
                let is_orphan = line["parentUuid"].as_str().is_some_and(|it| !known.contains(it));
                if is_orphan && target.after.is_none() {
                    line["parentUuid"] = last.clone();
                }
                if is_empty(&line) {
                    line = json!({"type": "system", "subtype": "informational", "level": "info", "content": "",
                        "uuid": uuid, "parentUuid": line["parentUuid"], "timestamp": line["timestamp"],
                        "isSidechain": line["isSidechain"], "agentId": line["agentId"]});
                }
                line["cwd"] = target.site.workspace.to_string_lossy().into();
                if line["isSidechain"] != true || !target.part.is_empty() {
                    last = uuid.clone().into();
                }
                known.insert(uuid);
            }
            if !target.part.ends_with(".json") {
                line["sessionId"] = target.id.into();
            }
            put_line(out, &line)?;
        }
        // An earlier such line says where the session ended before.
        let leaf = json!({"type": "last-prompt", "leafUuid": last, "sessionId": target.id});
        let has_moved = target.after.is_some() && target.part.is_empty() && !last.is_null();
        if has_moved { put_line(out, &leaf) } else { Ok(()) }
    }

    fn arguments(&self, _: &Site, id: &str, own: &[OsString], _: bool) -> Vec<OsString> {
        [&["--resume".into(), id.into()], own].concat()
    }
}

fn projects(site: &Site) -> PathBuf {
    site.folder("CLAUDE_CONFIG_DIR", ".claude").join("projects")
}

fn tasks(site: &Site, id: &str) -> PathBuf {
    projects(site).with_file_name("tasks").join(id)
}

fn project(site: &Site) -> PathBuf {
    let named =
        std::env::var_os("CLAUDE_CONFIG_DIR").and(std::env::var_os("CLAUDE_CODE_PROJECT_DIR_NAME"));
    projects(site).join(named.unwrap_or_else(|| key(&site.workspace).into()))
}

/// The name of a folder's sessions, worked out as JavaScript does.
fn key(folder: &Path) -> String {
    let units: Vec<_> = folder.to_string_lossy().encode_utf16().collect();
    let letter = |&unit: &u16| {
        u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric).map_or('-', char::from)
    };
    let key: String = units.iter().map(letter).collect();
    if key.len() <= LONGEST_KEY {
        return key;
    }
    let hash =
        units.iter().fold(0_i32, |hash, &unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let rests = std::iter::successors(Some(hash.unsigned_abs()), |rest| {
        Some(rest / 36).filter(|&it| it > 0)
    });
    let digits: Vec<_> = rests.filter_map(|rest| char::from_digit(rest % 36, 36)).collect();
    format!("{key:.LONGEST_KEY$}-{}", String::from_iter(digits.iter().rev()))
}

fn is_part(part: &str) -> bool {
    match part.split('/').collect::<Vec<_>>()[..] {
        ["subagents", name] => {
            name.starts_with("agent-") && (name.ends_with(".jsonl") || name.ends_with(".meta.json"))
        }
        ["tasks", name] => name.ends_with(".json"),
        _ => false,
    }
}

/// Whether nothing is left of a line but its place in the chain.
fn is_empty(line: &Value) -> bool {
    let content = &line["message"]["content"];
    let has_content = content.is_string() || !items(content).is_empty();
    !has_content && line["attachment"].is_null() && line["subtype"] != "compact_boundary"
}

/// What the client writes as if the user had.
fn is_injected(words: &str) -> bool {
    let starts = [
        "<task-notification>",
        "<system-reminder>",
        "<local-command-",
        "<command-name>",
        "[Request interrupted",
    ];
    starts.iter().any(|start| words.starts_with(start))
}
