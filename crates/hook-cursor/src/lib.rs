//! The edit hook for Cursor. It follows Cursor's documentation, and has not been run with Cursor.

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload,
};
use leftoff_hook_support::{
    BROKEN_OFF, CommandPayload, Raw, TIMEOUT_SECONDS, Text, decode, from_object, named_files,
    patched_files, report, touched_files,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The documentation names only `Write`. Some models are given the others.
const EDIT_TOOLS: [&str; 3] = ["Write", "StrReplace", "ApplyPatch"];
const DELETE_TOOL: &str = "Delete";
const SHELL_TOOL: &str = "Shell";
/// A subagent has a conversation of its own, so to the user's turn its work is one long command.
const SUBAGENT_TOOL: &str = "Task";
const MCP_PREFIX: &str = "MCP:";

/// The hook named `cursor`.
#[derive(Clone, Copy, Debug)]
pub struct Cursor;

leftoff_core::inventory::submit!(HookPlugin(&Cursor));

/// What Cursor's payloads have and Claude Code's lack.
#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Extras<'a> {
    conversation_id: Raw<'a>,
    workspace_roots: Raw<'a>,
    file_path: Raw<'a>,
    status: Raw<'a>,
}

impl EditHook for Cursor {
    fn name(&self) -> &'static str {
        "cursor"
    }

    fn reports_tools(&self) -> bool {
        true
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        let text = decode(payload.bytes);
        let extras: Extras = from_object(&text)?;
        let common =
            CommandPayload::read(payload, |event, payload| meaning(event, payload, &extras))?;
        // The user's own hooks are started in `~/.cursor`, and most events have no `cwd`.
        let root = extras.workspace_roots.texts().next();
        let own = report(extras.conversation_id.text(), root, []);
        Ok(HookReport {
            session: own.session.or(common.session),
            cwd: common.cwd.or(own.cwd),
            ..common
        })
    }

    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        let (folder, step) = match scope {
            HookScope::Project => (
                ".cursor".into(),
                "Restart Cursor and trust the workspace. Until then it skips these hooks.",
            ),
            HookScope::User => (setup.home().join(".cursor"), "Restart Cursor."),
        };
        Some(Installation {
            file: folder.join("hooks.json"),
            settings: HookSettings::Merged(hooks(setup)),
            next_steps: vec![step],
        })
    }
}

fn meaning(event: &str, payload: &CommandPayload<'_>, extras: &Extras<'_>) -> Option<HookEvent> {
    let tool = payload.tool();
    let is_edit = EDIT_TOOLS.contains(&&*tool);
    match event {
        "sessionStart" => Some(HookEvent::SessionStarted),
        "beforeSubmitPrompt" => Some(payload.turn_started()),
        "preToolUse" if is_edit || &*tool == DELETE_TOOL => {
            HookEvent::edit_starting(named_files(payload.tool_input, touched_files))
        }
        "preToolUse" => HookEvent::command_starting(command(payload)?),
        "postToolUse" if is_edit => {
            HookEvent::edited(named_files(payload.tool_input, patched_files))
        }
        "postToolUse" | "postToolUseFailure" => HookEvent::command_ended(command(payload)?),
        "afterFileEdit" => HookEvent::edited(extras.file_path.text()),
        "stop" if extras.status.text().as_deref() == Some("aborted") => Some(BROKEN_OFF),
        "stop" => Some(HookEvent::TurnEnded),
        "sessionEnd" => Some(HookEvent::SessionEnded),
        _ => None,
    }
}

fn command<'a>(payload: &CommandPayload<'a>) -> Option<Text<'a>> {
    let subagent = Some(payload.tool()).filter(|tool| &**tool == SUBAGENT_TOOL);
    subagent.or_else(|| payload.command_of(&[SHELL_TOOL], MCP_PREFIX))
}

/// With no output and no `failClosed`, a hook leaves each permission as it was.
fn hooks(setup: &dyn HookSetup) -> Value {
    let commands = format!("{SHELL_TOOL}|{SUBAGENT_TOOL}|{MCP_PREFIX}.*");
    let tools = format!("{}|{commands}", EDIT_TOOLS.join("|"));
    let events = [
        ("sessionStart", None),
        ("beforeSubmitPrompt", None),
        ("preToolUse", Some(format!("{DELETE_TOOL}|{tools}"))),
        ("postToolUse", Some(tools)),
        ("postToolUseFailure", Some(commands)),
        // The only event whose path is documented.
        ("afterFileEdit", None),
        ("stop", None),
        ("sessionEnd", None),
    ];
    let hooks = events.map(|(event, tools)| {
        let mut hook = json!({"command": setup.command(None), "timeout": TIMEOUT_SECONDS});
        if let Some(tools) = tools {
            hook["matcher"] = format!("^({tools})$").into();
        }
        (event.to_owned(), json!([hook]))
    });
    json!({"version": 1, "hooks": Map::from_iter(hooks)})
}
