//! The edit hook for Gemini CLI.
//!
//! It has no wiring for one run. The only settings that a run can add are the system's, which
//! must belong to root and would displace an administrator's.

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload,
};
use leftoff_hook_support::{CommandPayload, Raw, TIMEOUT_SECONDS, command_hooks, user_folder};
use serde::Deserialize;

const TIMEOUT_MILLISECONDS: u32 = TIMEOUT_SECONDS * 1000;

/// The hook named `gemini`.
#[derive(Clone, Copy, Debug)]
pub struct Gemini;

leftoff_core::inventory::submit!(HookPlugin(&Gemini));

impl EditHook for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        CommandPayload::read(payload, |event, payload| match event {
            "BeforeAgent" => Some(payload.turn_started()),
            "AfterTool" => edits(payload),
            "AfterAgent" => Some(HookEvent::TurnEnded),
            _ => payload.life_cycle(event),
        })
    }

    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        let folder = match scope {
            HookScope::Project => ".gemini".into(),
            // The variable stands for the home folder, not for `.gemini`.
            HookScope::User => user_folder(setup, "GEMINI_CLI_HOME", "").join(".gemini"),
        };
        let hooks = command_hooks(
            setup,
            &[
                ("SessionStart", None, TIMEOUT_MILLISECONDS),
                ("BeforeAgent", None, TIMEOUT_MILLISECONDS),
                ("AfterTool", Some("^(write_file|replace)$"), TIMEOUT_MILLISECONDS),
                ("AfterAgent", None, TIMEOUT_MILLISECONDS),
                ("SessionEnd", None, TIMEOUT_MILLISECONDS),
            ],
        );
        Some(Installation {
            file: folder.join("settings.json"),
            settings: HookSettings::Merged(hooks),
            next_steps: vec!["Restart Gemini CLI, and trust the folder if it asks."],
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    error: Raw<'a>,
    return_display: Raw<'a>,
}

#[derive(Deserialize)]
struct File<'a> {
    #[serde(borrow, alias = "filePath")]
    file_path: Raw<'a>,
}

fn edits(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    if !matches!(&*payload.tool(), "write_file" | "replace") {
        return None;
    }
    let response: Response = payload.tool_response.fields();
    if response.error.is_truthy() {
        return None;
    }
    // Gemini corrects a path that it cannot find, so the input may not name the written file.
    let files = [response.return_display, payload.tool_input];
    HookEvent::edited(files.into_iter().find_map(|file| file.object::<File>()?.file_path.text()))
}
