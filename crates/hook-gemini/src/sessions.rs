//! Gemini CLI's sessions: `tmp/<project>/chats/session-<time>-<start of the id>.jsonl`, each a log
//! of messages and of changes to them.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use leftoff_conversations::{
    Client, ClientPlugin, Entry, Kind, Message, Reading, Shape, Site, Target, Undo, all_text,
    files_in, first_lines, items, put_line, random_uuid, text, time,
};
use leftoff_core::{Hash, create_private_folder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::Gemini;

leftoff_core::inventory::submit!(ClientPlugin(&Gemini));

const SUBAGENTS: &str = "subagents/";
/// The file that says which workspace a project's folder is for.
const OWNER: &str = ".project_root";

const MEDIA: Shape = Shape::EMPTY
    .kinds("mimeType", &[("image/* audio/* video/* application/pdf", Shape::exact("data"))]);
const PART: Shape = Shape::exact("thought thoughtSignature").and_free("text").nested(&[
    ("functionCall functionResponse", Shape::exact("id name").and_free("args response")),
    ("inlineData", MEDIA),
]);
const CALL: Shape = Shape::exact("id name status timestamp agentId")
    .and_free("args displayName description")
    .nested(&[("result", PART)]);
const CONTENT: (&str, Shape) = ("content displayContent", PART);
const CALLS: (&str, Shape) = ("toolCalls", CALL);
const TOKENS: (&str, Shape) = ("tokens", Shape::exact("input output cached thoughts tool total"));
const MESSAGE: Shape =
    Shape::exact("id timestamp type model").and_free("thoughts").nested(&[CONTENT, CALLS, TOKENS]);
/// Without `directories`, which would widen the workspace.
const LINE: Shape = Shape::exact("id timestamp type model $rewindTo")
    .and_free("thoughts")
    .nested(&[
        CONTENT,
        CALLS,
        TOKENS,
        ("$set", Shape::free("summary").nested(&[("messages", MESSAGE)])),
        (
            "$patch",
            Shape::exact("id removeIds orderIds").nested(&[CONTENT, CALLS, ("updates", MESSAGE)]),
        ),
    ])
    .without("sessionId $set $patch");

impl Client for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn find(&self, site: &Site, id: &str) -> Option<PathBuf> {
        let (files, end) =
            (files_in(&project(site)?.join("chats"), UNIX_EPOCH), format!("-{id:.8}.jsonl"));
        let own = files
            .into_iter()
            .filter(|(name, path)| name.ends_with(&end) && id_in(path).as_deref() == Some(id));
        // As it resumes a session, the client begins a second file that stays all but empty.
        own.map(|(_, path)| path)
            .max_by_key(|path| first_lines(path).any(|line| line["type"] == "gemini"))
    }

    fn sessions(&self, site: &Site, since: SystemTime) -> Vec<String> {
        let files = project(site).map(|it| files_in(&it.join("chats"), since)).unwrap_or_default();
        files
            .iter()
            .filter(|(name, _)| name.starts_with("session-"))
            .filter_map(|(_, path)| id_in(path))
            .collect()
    }

    fn parts(&self, _: &Site, id: &str, transcript: &Path) -> Vec<(String, PathBuf)> {
        let files = files_in(&transcript.with_file_name(id), UNIX_EPOCH).into_iter();
        files
            .filter_map(|(name, path)| {
                Some((format!("{SUBAGENTS}{}", name.strip_suffix(".jsonl")?), path))
            })
            .collect()
    }

    fn shape(&self, _: &str) -> &'static Shape {
        &LINE
    }

    fn read(&self, line: &Value) -> Reading {
        // Older releases write the whole history anew, and a summary is all that is new in it.
        let rewritten = items(&line["$set"]["messages"]).iter().flat_map(entries);
        Reading {
            id: line["id"].as_str().map(Into::into),
            time: time(&line["timestamp"]),
            entries: rewritten.filter(|it| it.kind == Kind::Summary).chain(entries(line)).collect(),
            undo: line["$rewindTo"].as_str().map(|id| Undo::From(id.into())),
        }
    }

    fn compose(&self, messages: &[Message]) -> Vec<Value> {
        let line = |Message { kind, text, time, .. }: &Message| {
            let kind = if *kind == Kind::Prompt { "user" } else { "gemini" };
            json!({"id": random_uuid(), "timestamp": format!("{time:.3}"), "type": kind, "content": [{"text": text}]})
        };
        messages.iter().map(line).collect()
    }

    fn file_for(&self, site: &Site, id: &str, part: &str) -> io::Result<Option<PathBuf>> {
        let chats = project(site).map_or_else(|| new_project(site), Ok)?.join("chats");
        if part.is_empty() {
            let now = Timestamp::now().strftime("%Y-%m-%dT%H-%M");
            return Ok(Some(chats.join(format!("session-{now}-{id:.8}.jsonl"))));
        }
        let subagent = part.strip_prefix(SUBAGENTS).filter(|name| !name.contains('/'));
        Ok(subagent.map(|name| chats.join(id).join(format!("{name}.jsonl"))))
    }

    fn write(
        &self,
        target: &Target<'_>,
        lines: &mut dyn Iterator<Item = Value>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let now = format!("{:.3}", Timestamp::now());
        if target.after.is_none() {
            let (id, kind) = target
                .part
                .strip_prefix(SUBAGENTS)
                .map_or((target.id, "main"), |id| (id, "subagent"));
            let project =
                Hash(Sha256::digest(target.site.workspace.to_string_lossy().as_bytes()).into());
            let header = json!({"sessionId": id, "projectHash": project, "startTime": now, "lastUpdated": now, "kind": kind});
            put_line(out, &header)?;
        }
        for line in lines {
            put_line(out, &line)?;
        }
        // The client deletes a session that seems old.
        put_line(out, &json!({"$set": {"lastUpdated": now}}))
    }

    fn arguments(&self, _: &Site, id: &str, own: &[OsString], _: bool) -> Vec<OsString> {
        [&["--resume".into(), id.into()], own].concat()
    }
}

fn entries(message: &Value) -> Vec<Entry> {
    let content = &message["content"];
    let spoken = items(content).iter().filter(|part| part["thought"] != true).cloned();
    let words = if content.is_array() { all_text(&spoken.collect()) } else { all_text(content) };
    let kind = match text(&message["type"]) {
        "user" if words.starts_with("<session_context>") => return Vec::new(),
        "user" if words.contains("<state_snapshot>") => Kind::Summary,
        "user" => Kind::Prompt,
        "gemini" => Kind::Reply,
        _ => Kind::Note,
    };
    let mut entries = vec![Entry::new(kind, words)];
    for call in items(&message["toolCalls"]) {
        entries.push(Entry::call(text(&call["name"]), &call["args"]));
        let responses =
            items(&call["result"]).iter().map(|part| &part["functionResponse"]["response"]);
        entries.extend(responses.filter(|it| !it.is_null()).map(|response| {
            let output = response["output"].as_str().or(response["error"].as_str());
            Entry::result(
                output.map_or_else(|| response.to_string(), Into::into),
                !response["error"].is_null(),
            )
        }));
    }
    entries
}

fn id_in(transcript: &Path) -> Option<String> {
    Some(first_lines(transcript).next()?["sessionId"].as_str()?.into())
}

fn projects(site: &Site) -> PathBuf {
    site.folder("GEMINI_CLI_HOME", "").join(".gemini/tmp")
}

/// The workspace's folder, if it has one.
fn project(site: &Site) -> Option<PathBuf> {
    let is_own = |folder: &PathBuf| {
        fs::read_to_string(folder.join(OWNER))
            .is_ok_and(|owner| Path::new(owner.trim()) == site.workspace)
    };
    let listed = || {
        let list: Value =
            serde_json::from_slice(&fs::read(projects(site).with_file_name("projects.json")).ok()?)
                .ok()?;
        let folder = projects(site).join(list["projects"][site.workspace.to_str()?].as_str()?);
        (is_own(&folder) || !folder.join(OWNER).exists()).then_some(folder)
    };
    listed()
        .or_else(|| files_in(&projects(site), UNIX_EPOCH).into_iter().map(|it| it.1).find(is_own))
}

/// The client adopts any folder that names the workspace as its owner.
fn new_project(site: &Site) -> io::Result<PathBuf> {
    let root = site.workspace.to_string_lossy();
    let name = root.rsplit('/').next().unwrap_or_default().to_lowercase();
    let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let folder = projects(site).join(format!("{name:.64}-{:.8}", Hash::of(root.as_bytes())));
    create_private_folder(&folder)?;
    fs::write(folder.join(OWNER), root.as_bytes()).map(|()| folder)
}
