//! The edit hook for Pi.
//!
//! Pi has no command hooks. A small extension pipes its events to this hook under Pi's names, with
//! the fields that Claude Code's payloads have.

use std::path::Path;

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload, Wiring,
};
use leftoff_hook_support::{
    BROKEN_OFF, CommandPayload, Raw, TIMEOUT_SECONDS, named_files, patched_files, touched_files,
    user_folder,
};
use serde::Deserialize;
use serde_json::json;

const EDIT_TOOLS: [&str; 2] = ["write", "edit"];
const SHELL_TOOLS: [&str; 2] = ["bash", "powershell"];
const MCP_PREFIX: &str = "mcp__";

/// The hook named `pi`.
#[derive(Clone, Copy, Debug)]
pub struct Pi;

leftoff_core::inventory::submit!(HookPlugin(&Pi));

impl EditHook for Pi {
    fn name(&self) -> &'static str {
        "pi"
    }

    fn reports_tools(&self) -> bool {
        true
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        CommandPayload::read(payload, |event, payload| {
            let is_edit = EDIT_TOOLS.contains(&&*payload.tool());
            let command = || payload.command_of(&SHELL_TOOLS, MCP_PREFIX);
            match event {
                "session_start" => Some(HookEvent::SessionStarted),
                "before_agent_start" | "agent_start" => Some(payload.turn_started()),
                "tool_call" if is_edit => {
                    HookEvent::edit_starting(named_files(payload.tool_input, touched_files))
                }
                "tool_call" => HookEvent::command_starting(command()?),
                "tool_execution_end" if is_edit => edits(payload),
                "tool_execution_end" => HookEvent::command_ended(command()?),
                "agent_settled" if payload.reason.text().as_deref() == Some("aborted") => {
                    Some(BROKEN_OFF)
                }
                "agent_settled" => Some(HookEvent::TurnEnded),
                "session_shutdown" => Some(HookEvent::SessionEnded),
                _ => None,
            }
        })
    }

    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        let (folder, step) = match scope {
            HookScope::Project => (
                ".pi".into(),
                "Restart Pi in this folder and trust the project. Until then it skips the extension.",
            ),
            HookScope::User => {
                (user_folder(setup, "PI_CODING_AGENT_DIR", ".pi/agent"), "Restart Pi.")
            }
        };
        // Pi takes a `~` in its variable for the home folder.
        let folder =
            folder.strip_prefix("~").map_or(folder.clone(), |rest| setup.home().join(rest));
        Some(Installation {
            file: folder.join("extensions/leftoff.js"),
            settings: HookSettings::WholeFile(extension(setup)),
            next_steps: vec![step],
        })
    }

    fn wiring(&self, folder: &Path, setup: &dyn HookSetup) -> Option<Wiring> {
        Some(Wiring {
            files: vec![("leftoff.js".into(), extension(setup))],
            arguments: vec!["--extension".into(), folder.join("leftoff.js").into()],
            ..Wiring::default()
        })
    }
}

fn extension(setup: &dyn HookSetup) -> String {
    let tools = format!("^({}|{}|{MCP_PREFIX}.*)$", EDIT_TOOLS.join("|"), SHELL_TOOLS.join("|"));
    let hook =
        json!({"command": setup.command(None), "timeout": TIMEOUT_SECONDS * 1000, "tools": tools});
    include_str!("extension.mjs")
        .replace(r#"{ command: "", timeout: 0, tools: "" }"#, &hook.to_string())
}

fn edits(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    #[derive(Deserialize)]
    struct Outcome<'a> {
        #[serde(borrow, rename = "isError")]
        is_error: Raw<'a>,
    }
    let has_failed =
        payload.tool_response.object::<Outcome>().is_some_and(|it| it.is_error.is_truthy());
    HookEvent::edited(named_files(payload.tool_input, patched_files)).filter(|_| !has_failed)
}
