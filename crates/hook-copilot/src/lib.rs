//! The edit hook for GitHub Copilot CLI.

mod sessions;

use std::path::{Path, PathBuf};

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload, Wiring,
};
use leftoff_hook_support::{
    CommandPayload, Raw, TIMEOUT_SECONDS, from_object, patched_files, touched_files, user_folder,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

const EDIT_TOOLS: [&str; 4] = ["create", "edit", "str_replace_editor", "apply_patch"];
/// With those by which older releases type into a shell that is running.
const SHELL_TOOLS: [&str; 4] = ["bash", "powershell", "write_bash", "write_powershell"];

/// The hook named `copilot`.
#[derive(Clone, Copy, Debug)]
pub struct Copilot;

leftoff_core::inventory::submit!(HookPlugin(&Copilot));

impl EditHook for Copilot {
    fn name(&self) -> &'static str {
        "copilot"
    }

    fn reports_tools(&self) -> bool {
        true
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        CommandPayload::read(payload, |event, payload| {
            match if event.is_empty() { infer_event(payload)? } else { event } {
                "sessionStart" => Some(HookEvent::SessionStarted),
                "userPromptSubmitted" => Some(payload.turn_started()),
                "preToolUse" | "PreToolUse" => tool_start(payload),
                "postToolUse" | "PostToolUse" => {
                    command(payload).map_or_else(|| edits(payload), HookEvent::command_ended)
                }
                "postToolUseFailure" => HookEvent::command_ended(command(payload)?),
                "agentStop" => Some(HookEvent::TurnEnded),
                "sessionEnd" => Some(HookEvent::SessionEnded),
                other => payload.life_cycle(other),
            }
        })
    }

    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        let (folder, step) = match scope {
            HookScope::Project => (
                ".github".into(),
                "Restart Copilot CLI and trust the folder. Until then it skips these hooks.",
            ),
            HookScope::User => {
                (user_folder(setup, "COPILOT_HOME", ".copilot"), "Restart Copilot CLI.")
            }
        };
        Some(Installation {
            file: folder.join("hooks/leftoff.json"),
            settings: HookSettings::Merged(hooks(setup)),
            next_steps: vec![step],
        })
    }

    fn wiring(&self, folder: &Path, setup: &dyn HookSetup) -> Option<Wiring> {
        let plugin = json!({"name": "leftoff", "hooks": "hooks.json"});
        Some(Wiring {
            files: vec![
                ("plugin.json".into(), plugin.to_string()),
                ("hooks.json".into(), hooks(setup).to_string()),
            ],
            arguments: vec!["--plugin-dir".into(), folder.into()],
            ..Wiring::default()
        })
    }
}

fn hooks(setup: &dyn HookSetup) -> Value {
    let (editors, shells) = (EDIT_TOOLS.join("|"), SHELL_TOOLS.join("|"));
    let events = [
        ("sessionStart", None),
        ("userPromptSubmitted", None),
        // If this one failed, Copilot would deny the tool. The command cannot fail.
        ("preToolUse", Some(format!("{editors}|{shells}"))),
        ("postToolUse", Some(format!("{editors}|{shells}"))),
        ("postToolUseFailure", Some(shells)),
        ("agentStop", None),
        ("sessionEnd", None),
    ];
    let hooks = events.map(|(event, tools)| {
        let command = setup.command(Some(event));
        let mut hook = json!({"type": "command", "bash": command, "timeoutSec": TIMEOUT_SECONDS});
        if let Some(tools) = tools {
            hook["matcher"] = tools.into();
        }
        (event.to_owned(), json!([hook]))
    });
    json!({"version": 1, "hooks": Map::from_iter(hooks)})
}

/// Copilot's payloads do not name their event, but each has a field that gives it away.
fn infer_event(payload: &CommandPayload<'_>) -> Option<&'static str> {
    let telling = [
        (payload.tool_response, "postToolUse"),
        (payload.tool_input, "preToolUse"),
        (payload.stop_reason, "agentStop"),
        (payload.source, "sessionStart"),
        (payload.prompt, "userPromptSubmitted"),
        (payload.reason, "sessionEnd"),
    ];
    telling.into_iter().find_map(|(field, event)| field.json().and(Some(event)))
}

#[derive(Deserialize)]
struct Outcome<'a> {
    #[serde(borrow, alias = "resultType")]
    result_type: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Arguments<'a> {
    #[serde(alias = "file_path")]
    path: Raw<'a>,
    command: Raw<'a>,
    #[serde(alias = "patch")]
    input: Raw<'a>,
}

fn tool_start(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    let edit = || HookEvent::edit_starting(files(payload, touched_files)?);
    command(payload).map_or_else(edit, HookEvent::command_starting)
}

/// What a call of a shell tool runs.
fn command(payload: &CommandPayload<'_>) -> Option<String> {
    let tool = payload.tool();
    if !SHELL_TOOLS.contains(&&*tool) && &*tool != "Bash" {
        return None;
    }
    let text = payload.tool_input.text();
    let Arguments { command, input, .. } = arguments(payload, text.as_deref())?;
    command.text().or(input.text()).map(Into::into)
}

fn edits(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    let outcome = payload.tool_response.object::<Outcome>().and_then(|o| o.result_type.text());
    if outcome.is_some_and(|kind| &*kind != "success") {
        return None;
    }
    HookEvent::edited(files(payload, patched_files)?)
}

/// The files that a call of an edit tool names.
fn files(payload: &CommandPayload<'_>, in_patch: fn(&str) -> Vec<&str>) -> Option<Vec<PathBuf>> {
    let tool = payload.tool();
    if !EDIT_TOOLS.contains(&&*tool) && !matches!(&*tool, "Write" | "Edit") {
        return None;
    }
    let of_patch = |patch: &str| in_patch(patch).into_iter().map(Into::into).collect();
    let text = payload.tool_input.text();
    let Some(arguments) = arguments(payload, text.as_deref()) else {
        return text.as_deref().map(of_patch);
    };
    match arguments.input.text() {
        Some(patch) => Some(of_patch(&patch)),
        None if arguments.command.text().as_deref() == Some("view") => None,
        None => Some(vec![arguments.path.text()?.into()]),
    }
}

/// If they came as `text`, that is a patch or, from older releases, the arguments as JSON.
fn arguments<'a>(payload: &CommandPayload<'a>, text: Option<&'a str>) -> Option<Arguments<'a>> {
    from_object(text.or(payload.tool_input.json())?).ok()
}
