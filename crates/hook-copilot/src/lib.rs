//! The edit hook for GitHub Copilot CLI.

use std::path::Path;

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload, Wiring,
};
use leftoff_hook_support::{
    CommandPayload, Raw, TIMEOUT_SECONDS, from_object, patched_files, user_folder,
};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// The hook named `copilot`.
#[derive(Clone, Copy, Debug)]
pub struct Copilot;

leftoff_core::inventory::submit!(HookPlugin(&Copilot));

impl EditHook for Copilot {
    fn name(&self) -> &'static str {
        "copilot"
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        CommandPayload::read(payload, |event, payload| {
            match if event.is_empty() { infer_event(payload)? } else { event } {
                "sessionStart" => Some(HookEvent::SessionStarted),
                "userPromptSubmitted" => Some(payload.turn_started()),
                "postToolUse" | "PostToolUse" => edits(payload),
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
    let events = ["sessionStart", "userPromptSubmitted", "postToolUse", "agentStop", "sessionEnd"];
    let hooks = events.map(|event| {
        let command = setup.command(Some(event));
        let hook = json!({"type": "command", "bash": command, "timeoutSec": TIMEOUT_SECONDS});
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

fn edits(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    let editors = ["create", "edit", "str_replace_editor", "apply_patch", "Write", "Edit"];
    let outcome = payload.tool_response.object::<Outcome>().and_then(|o| o.result_type.text());
    if !editors.contains(&&*payload.tool()) || outcome.is_some_and(|kind| &*kind != "success") {
        return None;
    }
    // A string is a patch or, from older releases, the arguments as JSON.
    let text = payload.tool_input.text();
    let json = text.as_deref().or(payload.tool_input.json())?;
    let Ok(arguments) = from_object::<Arguments>(json) else {
        return HookEvent::edited(patched_files(&text?));
    };
    match arguments.input.text() {
        Some(patch) => HookEvent::edited(patched_files(&patch)),
        None if arguments.command.text().as_deref() == Some("view") => None,
        None => HookEvent::edited(arguments.path.text()),
    }
}
