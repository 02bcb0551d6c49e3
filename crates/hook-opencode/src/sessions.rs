//! OpenCode's sessions, as lines: one with the title, and then one for each message.

use std::ffi::OsString;
use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use jiff::Timestamp;
use leftoff_conversations::{
    Client, ClientPlugin, Database, Entry, Kind, Message, Reading, Shape, Site, Target, items,
    random_uuid, text, time,
};
use leftoff_core::Hash;
use serde_json::{Value, json};

use crate::OpenCode;
use crate::program::{ask, database, run};

leftoff_core::inventory::submit!(ClientPlugin(&OpenCode));

/// An id's prefix and time, by which it is sorted. The rest is random, and made anew for each copy
/// of a session, since all sessions share one set of ids.
const SORTED_BY: usize = 16;

const TIME: (&str, Shape) = ("time", Shape::exact("created completed start end compacted"));
const TOKENS: (&str, Shape) = (
    "tokens",
    Shape::exact("total input output reasoning").nested(&[("cache", Shape::exact("read write"))]),
);
/// What providers need to take their own reasoning back.
const SEALS: (&str, Shape) = (
    "metadata",
    Shape::EMPTY.nested(&[(
        "anthropic bedrock openai azure google vertex copilot",
        Shape::exact("signature redactedData itemId reasoningEncryptedContent thoughtSignature reasoningOpaque"),
    )]),
);
const STATE: Shape =
    Shape::exact("status").and_free("input output error title raw").nested(&[TIME]);
/// A `subtask` that has not been answered would be run.
const PART: Shape = Shape::exact("id")
    .kinds(
        "type",
        &[
            ("text", Shape::exact("synthetic ignored").and_free("text").nested(&[TIME, SEALS])),
            ("reasoning", Shape::EMPTY.signed("text").nested(&[TIME, SEALS])),
            ("tool", Shape::exact("tool callID").nested(&[("state", STATE), SEALS])),
            (
                "file",
                Shape::free("filename")
                    .kinds("mime", &[("image/* application/pdf", Shape::exact("url"))])
                    .without("*"),
            ),
            ("step-start", Shape::EMPTY),
            ("step-finish", Shape::exact("reason cost").nested(&[TOKENS])),
            ("compaction", Shape::exact("auto overflow tail_start_id")),
        ],
    )
    .without("subtask agent snapshot patch retry");
/// Without `agent` and `tools`, and the session's `permission`, which all decide what is allowed.
const INFO: Shape = Shape::exact("role parentID modelID providerID cost finish summary").nested(&[
    TIME,
    TOKENS,
    ("model", Shape::exact("providerID modelID")),
]);
const LINE: Shape =
    Shape::exact("id version").and_free("title").nested(&[("info", INFO), ("parts", PART)]);

impl Client for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    /// The program itself, which need not be on the path.
    fn hint(&self, payload: &[u8]) -> Option<PathBuf> {
        let program =
            PathBuf::from(serde_json::from_slice::<Value>(payload).ok()?["program"].as_str()?);
        program.file_name()?.to_str()?.contains(Client::name(self)).then_some(program)
    }

    fn find(&self, site: &Site, _: &str) -> Option<PathBuf> {
        database(site)
    }

    fn sessions(&self, site: &Site, since: SystemTime) -> Vec<String> {
        if database(site).and_then(|file| file.metadata().ok()?.modified().ok()) < Some(since) {
            return Vec::new();
        }
        let since = Timestamp::try_from(since).unwrap_or_default().as_millisecond();
        let query = format!(
            "select id, directory from session where parent_id is null and time_updated >= {since} order by time_updated"
        );
        let rows = ask(site, None, &["db", &query, "--format", "json"]);
        let own = items(&rows).iter().filter(|row| site.holds(text(&row["directory"])));
        own.map(|row| text(&row["id"]).into()).collect()
    }

    fn shape(&self, _: &str) -> &'static Shape {
        &LINE
    }

    fn read(&self, line: &Value) -> Reading {
        let (info, mut entries) = (&line["info"], Vec::new());
        for part in items(&line["parts"]) {
            let kind = match text(&part["type"]) {
                "text" if info["summary"] == true => Kind::Summary,
                "text" if info["role"] == "assistant" => Kind::Reply,
                "text" if part["synthetic"] == true => Kind::Note,
                "text" => Kind::Prompt,
                "tool" => {
                    let state = &part["state"];
                    let output = state["output"].as_str().or(state["error"].as_str());
                    entries.push(Entry::call(text(&part["tool"]), &state["input"]));
                    entries.extend(
                        output.map(|output| Entry::result(output, state["status"] == "error")),
                    );
                    continue;
                }
                _ => continue,
            };
            entries.push(Entry::new(kind, text(&part["text"])));
        }
        Reading { time: time(&info["time"]["created"]), entries, ..Reading::default() }
    }

    fn compose(&self, messages: &[Message]) -> Vec<Value> {
        let mut prompt = String::new();
        let line = |Message { kind, text, time, .. }: &Message| {
            let (created, order) = (time.as_millisecond(), order(*time));
            let info = match kind {
                Kind::Prompt => json!({"role": "user", "time": {"created": created}}),
                _ => json!({"role": "assistant", "parentID": prompt, "finish": "stop", "cost": 0,
                    "time": {"created": created, "completed": created},
                    "tokens": {"input": 0, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}}),
            };
            prompt = format!("msg_{order:012x}");
            json!({"id": prompt, "info": info, "parts": [{"type": "text", "id": format!("prt_{order:012x}"), "text": text}]})
        };
        messages.iter().map(line).collect()
    }

    fn new_id(&self) -> String {
        let newest_first = !order(Timestamp::now()) & 0xffff_ffff_ffff;
        format!("ses_{newest_first:012x}{:.14}", Hash::of(random_uuid().as_bytes()))
    }

    fn file_for(&self, _: &Site, _: &str, _: &str) -> io::Result<Option<PathBuf>> {
        Ok(None)
    }

    fn write(
        &self,
        target: &Target<'_>,
        lines: &mut dyn Iterator<Item = Value>,
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let (mut lines, mut here) = (lines.filter(Value::is_object).peekable(), Here::new(target));
        let about = lines.next_if(|line| line["info"].is_null()).unwrap_or_default();
        let now = Timestamp::now().as_millisecond();
        let info = json!({"id": target.id, "slug": "leftoff", "projectID": "global", "directory": here.root,
            "title": about["title"].as_str().unwrap_or("Resumed by leftoff"),
            "version": about["version"].as_str().unwrap_or("0.0.0"), "time": {"created": now, "updated": now}});
        write!(out, r#"{{"info":{info},"messages":["#)?;
        for (at, line) in lines.filter(|line| line["info"].is_object()).enumerate() {
            write!(out, "{}{}", if at > 0 { "," } else { "" }, here.message(line)?)?;
        }
        out.write_all(b"]}")
    }

    fn arguments(&self, _: &Site, id: &str, own: &[OsString], is_headless: bool) -> Vec<OsString> {
        let session = ["--session".into(), id.into()];
        match own {
            [first, rest @ ..] if first == "run" => [&own[..1], &session, rest].concat(),
            _ if is_headless => [&["run".into()], &session[..], own].concat(),
            _ => [&session, own].concat(),
        }
    }

    fn database(&self) -> Option<&dyn Database> {
        Some(self)
    }
}

/// The time as an id has it.
fn order(time: Timestamp) -> i64 {
    (time.as_millisecond() << 12) & 0xffff_ffff_ffff
}

/// An exported message as a line, with nothing of its ids but their order.
pub(crate) fn without_session(mut message: Value) -> Value {
    let shorten = |object: Option<&mut Value>, names: [&str; 2]| {
        let fields = object.and_then(Value::as_object_mut).into_iter().flatten();
        for (_, id) in fields.filter(|(name, _)| names.contains(&name.as_str())) {
            *id = format!("{:.SORTED_BY$}", text(id)).into();
        }
    };
    shorten(message.get_mut("info"), ["id", "parentID"]);
    let parts = message.get_mut("parts").and_then(Value::as_array_mut).into_iter().flatten();
    parts.for_each(|part| shorten(Some(part), ["id", "tail_start_id"]));
    json!({"id": message["info"]["id"], "info": message["info"], "parts": message["parts"]})
}

/// What messages get from this machine.
struct Here<'a> {
    target: &'a Target<'a>,
    root: String,
    agent: Value,
    /// As `provider/model`. A session goes on with the model of its last prompt.
    model: Option<String>,
}

impl<'a> Here<'a> {
    fn new(target: &'a Target<'a>) -> Self {
        let site = target.site;
        let config = ask(site, Some(&site.workspace), &["debug", "config"]);
        let recent = || {
            let file = site.folder("XDG_STATE_HOME", ".local/state").join("opencode/model.json");
            let used =
                &serde_json::from_slice::<Value>(&std::fs::read(file).ok()?).ok()?["recent"][0];
            Some(format!("{}/{}", used["providerID"].as_str()?, used["modelID"].as_str()?))
        };
        Self {
            target,
            root: site.workspace.to_string_lossy().into(),
            agent: config["default_agent"].as_str().unwrap_or("build").into(),
            model: config["model"].as_str().map(Into::into).or_else(recent),
        }
    }

    fn id(&self, start: &Value) -> Value {
        format!("{:.SORTED_BY$}{:.14}", text(start), Hash::of_json(&(self.target.id, start))).into()
    }

    fn model(&mut self, recorded: &Value) -> io::Result<Value> {
        if self.model.is_none() && recorded.is_null() {
            let site = self.target.site;
            let all =
                run(site, (None, Some(&site.workspace)), &["models"])?.map_err(io::Error::other)?;
            let none = || io::Error::other("opencode has no model; set one up, and try again");
            self.model = Some(all.lines().next().ok_or_else(none)??);
        }
        let chosen = self.model.as_ref().and_then(|model| model.split_once('/'));
        Ok(chosen.map_or(
            recorded.clone(),
            |(provider, model)| json!({"providerID": provider, "modelID": model}),
        ))
    }

    fn message(&mut self, mut line: Value) -> io::Result<Value> {
        let (id, session) = (self.id(&line["id"]), Value::from(self.target.id));
        let mut info = line["info"].take();
        (info["id"], info["sessionID"], info["agent"]) =
            (id.clone(), session.clone(), self.agent.clone());
        if info["role"] == "user" {
            info["model"] = self.model(&info["model"])?;
        } else {
            (info["parentID"], info["mode"]) = (self.id(&info["parentID"]), self.agent.clone());
            info["path"] = json!({"cwd": self.root, "root": self.root});
            for name in ["providerID", "modelID"] {
                info[name] = info[name].as_str().unwrap_or("other").into();
            }
        }
        let mut parts: Vec<_> =
            items(&line["parts"]).iter().filter(|it| it.is_object()).cloned().collect();
        for part in &mut parts {
            (part["id"], part["messageID"], part["sessionID"]) =
                (self.id(&part["id"]), id.clone(), session.clone());
            if let Some(start) = part.get_mut("tail_start_id") {
                *start = self.id(start);
            }
            if let Some(state) = part.get_mut("state").and_then(Value::as_object_mut) {
                state.insert("metadata".into(), json!({}));
            }
        }
        Ok(json!({"info": info, "parts": parts}))
    }
}
