//! Copilot CLI's sessions: `session-state/<id>/events.jsonl`, with subagents' events among the rest.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use jiff::Timestamp;
use leftoff_conversations::{
    Client, ClientPlugin, Entry, Kind, Message, Reading, Shape, Site, Target, files_in,
    first_lines, items, put_line, random_uuid, text, time,
};
use serde_json::{Value, json};

use crate::Copilot;

leftoff_core::inventory::submit!(ClientPlugin(&Copilot));

const EVENTS: &str = "events.jsonl";

const fn data(nested: &'static [(&'static str, Shape)]) -> Shape {
    Shape::EMPTY.nested(nested).needs("data")
}
/// Without `agentMode`.
const PROMPT: Shape =
    Shape::exact("messageId interactionId turnId source").and_free("content transformedContent");
const REPLY: Shape = Shape::exact(
    "messageId model phase interactionId turnId parentToolCallId reasoningOpaque encryptedContent",
)
.and_free("content")
.nested(&[("toolRequests", Shape::exact("toolCallId name type").and_free("arguments"))]);
const CALL: Shape =
    Shape::exact("toolCallId toolName turnId parentToolCallId").and_free("arguments");
const RESULT: Shape = Shape::exact("toolCallId success interactionId turnId parentToolCallId")
    .nested(&[("result error", Shape::exact("code").and_free("content message"))]);
const SUBAGENT: Shape =
    Shape::exact("toolCallId agentName").and_free("agentDisplayName agentDescription error");
const COMPACTION: Shape = Shape::exact(
    "success checkpointNumber preCompactionTokens postCompactionTokens preCompactionMessagesLength messagesRemoved tokensRemoved",
)
.and_free("summaryContent");
/// Permissions, modes and schedules are events of their own.
const LINE: Shape = Shape::exact("id timestamp agentId")
    .kinds(
        "type",
        &[
            ("session.start", data(&[("data", Shape::exact("version copilotVersion"))])),
            ("user.message", data(&[("data", PROMPT)])),
            ("assistant.message", data(&[("data", REPLY)])),
            ("assistant.turn_start assistant.turn_end", data(&[("data", Shape::exact("turnId parentToolCallId"))])),
            ("tool.execution_start", data(&[("data", CALL)])),
            ("tool.execution_complete", data(&[("data", RESULT)])),
            ("subagent.started subagent.completed subagent.failed", data(&[("data", SUBAGENT)])),
            ("session.compaction_start", Shape::EMPTY),
            ("session.compaction_complete", data(&[("data", COMPACTION)])),
            ("session.context_cleared", data(&[("data", Shape::exact("messagesCleared").and_free("initialMessage"))])),
            ("abort", data(&[("data", Shape::exact("reason"))])),
        ],
    )
    .without("session.* system.* permission.* hook.* subagent.* skill.* tool_search.* assistant.reasoning tool.user_requested");

impl Client for Copilot {
    fn name(&self) -> &'static str {
        "copilot"
    }

    /// A subagent's payload has its own id, and its parent's transcript.
    fn hint(&self, payload: &[u8]) -> Option<PathBuf> {
        let payload: Value = serde_json::from_slice(payload).ok()?;
        let path = PathBuf::from(payload["transcriptPath"].as_str()?);
        path.parent()?.ends_with(payload["sessionId"].as_str()?).then_some(path)
    }

    fn find(&self, site: &Site, id: &str) -> Option<PathBuf> {
        Some(folder(site).join(id).join(EVENTS)).filter(|file| file.is_file())
    }

    fn sessions(&self, site: &Site, since: SystemTime) -> Vec<String> {
        let is_own = |(_, folder): &(String, PathBuf)| {
            let file = folder.join(EVENTS);
            file.metadata().and_then(|it| it.modified()).is_ok_and(|time| time >= since)
                && first_lines(&file)
                    .next()
                    .is_some_and(|it| site.holds(text(&it["data"]["context"]["cwd"])))
        };
        files_in(&folder(site), UNIX_EPOCH).into_iter().filter(is_own).map(|(id, _)| id).collect()
    }

    fn shape(&self, _: &str) -> &'static Shape {
        &LINE
    }

    fn lags(&self) -> bool {
        true
    }

    fn read(&self, line: &Value) -> Reading {
        let data = &line["data"];
        let entries = match text(&line["type"]) {
            _ if !line["agentId"].is_null() || !data["parentToolCallId"].is_null() => Vec::new(),
            "user.message" => vec![Entry::new(Kind::Prompt, text(&data["content"]))],
            "assistant.message" => {
                let calls = items(&data["toolRequests"])
                    .iter()
                    .map(|it| Entry::call(text(&it["name"]), &it["arguments"]));
                [Entry::new(Kind::Reply, text(&data["content"]))].into_iter().chain(calls).collect()
            }
            "tool.execution_complete" => {
                let output =
                    data["result"]["content"].as_str().unwrap_or(text(&data["error"]["message"]));
                vec![Entry::result(output, data["success"] == false)]
            }
            "session.compaction_complete" => {
                vec![Entry::new(Kind::Summary, text(&data["summaryContent"]))]
            }
            _ => Vec::new(),
        };
        Reading { time: time(&line["timestamp"]), entries, ..Reading::default() }
    }

    fn compose(&self, messages: &[Message]) -> Vec<Value> {
        let line = |Message { kind, text, time, .. }: &Message| {
            let kind = if *kind == Kind::Prompt { "user.message" } else { "assistant.message" };
            json!({"type": kind, "id": random_uuid(), "timestamp": format!("{time:.3}"),
                "data": {"messageId": random_uuid(), "content": text}})
        };
        messages.iter().map(line).collect()
    }

    fn file_for(&self, site: &Site, id: &str, part: &str) -> io::Result<Option<PathBuf>> {
        Ok(part.is_empty().then(|| folder(site).join(id).join(EVENTS)))
    }

    fn write(
        &self,
        target: &Target<'_>,
        lines: &mut dyn Iterator<Item = Value>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut lines = lines.filter(Value::is_object).peekable();
        let header =
            target.after.is_none().then(|| header(target, lines.peek().unwrap_or(&Value::Null)));
        let mut parent = target.after.map(|last| last["id"].clone()).unwrap_or_default();
        for mut line in
            header.into_iter().chain(lines.filter(|line| line["type"] != "session.start"))
        {
            line["parentId"] = std::mem::replace(&mut parent, line["id"].clone());
            if line["data"].is_null() {
                line["data"] = json!({});
            }
            put_line(out, &line)?;
        }
        Ok(())
    }

    fn arguments(&self, _: &Site, id: &str, own: &[OsString], _: bool) -> Vec<OsString> {
        [&[format!("--resume={id}").into()], own].concat()
    }
}

fn header(target: &Target<'_>, first: &Value) -> Value {
    let began = format!("{:.3}", time(&first["timestamp"]).unwrap_or_else(Timestamp::now));
    json!({"type": "session.start", "id": random_uuid(), "timestamp": began, "data": {
        "sessionId": target.id, "producer": "leftoff", "startTime": began,
        "version": first["data"]["version"].as_u64().unwrap_or(1),
        "copilotVersion": first["data"]["copilotVersion"].as_str().unwrap_or("0.0.0"),
        "context": {"cwd": target.site.workspace.to_string_lossy()}}})
}

fn folder(site: &Site) -> PathBuf {
    site.folder("COPILOT_HOME", ".copilot").join("session-state")
}
