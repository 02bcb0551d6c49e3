//! The edit hook for Gemini CLI.
//!
//! It has no wiring for one run. The only settings that a run can add are the system's, which
//! must belong to root and would displace an administrator's.

mod sessions;

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload,
};
use leftoff_hook_support::{
    CommandPayload, Raw, TIMEOUT_SECONDS, Text, command_hooks, user_folder,
};
use serde::Deserialize;

const TIMEOUT_MILLISECONDS: u32 = TIMEOUT_SECONDS * 1000;
const EDIT_TOOLS: [&str; 2] = ["write_file", "replace"];
const SHELL_TOOL: &str = "run_shell_command";

const MCP_PREFIX: &str = "mcp_";

/// The hook named `gemini`.
#[derive(Clone, Copy, Debug)]
pub struct Gemini;

leftoff_core::inventory::submit!(HookPlugin(&Gemini));

impl EditHook for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn reports_tools(&self) -> bool {
        true
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        CommandPayload::read(payload, |event, payload| match event {
            "BeforeAgent" => Some(payload.turn_started()),
            "BeforeTool" => tool_start(payload),
            "AfterTool" => payload
                .command_of(&[SHELL_TOOL], MCP_PREFIX)
                .map_or_else(|| edits(payload), HookEvent::command_ended),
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
        let tools = format!("^({}|{SHELL_TOOL}|{MCP_PREFIX}.*)$", EDIT_TOOLS.join("|"));
        let hooks = command_hooks(
            setup,
            &[
                ("SessionStart", None, TIMEOUT_MILLISECONDS),
                ("BeforeAgent", None, TIMEOUT_MILLISECONDS),
                ("BeforeTool", Some(&tools), TIMEOUT_MILLISECONDS),
                ("AfterTool", Some(&tools), TIMEOUT_MILLISECONDS),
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

fn path_in(file: Raw<'_>) -> Option<Text<'_>> {
    file.object::<File>()?.file_path.text()
}

fn tool_start(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    match &*payload.tool() {
        tool if EDIT_TOOLS.contains(&tool) => HookEvent::edit_starting(path_in(payload.tool_input)),
        _ => HookEvent::command_starting(payload.command_of(&[SHELL_TOOL], MCP_PREFIX)?),
    }
}

fn edits(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    if !EDIT_TOOLS.contains(&&*payload.tool()) {
        return None;
    }
    let response: Response = payload.tool_response.fields();
    if response.error.is_truthy() {
        return None;
    }
    // Gemini corrects a path that it cannot find, so the input may not name the written file.
    HookEvent::edited([response.return_display, payload.tool_input].into_iter().find_map(path_in))
}
