//! The edit hook for Codex CLI.
//!
//! It has no wiring for one run. Codex skips a hook that the user has not approved, and the only
//! way around that also runs every other unapproved hook.

mod sessions;

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload,
};
use leftoff_hook_support::{
    CommandPayload, TIMEOUT_SECONDS, command_hooks, patched_files, touched_files, user_folder,
};

const PATCH_TOOL: &str = "apply_patch";
/// What hooks call each of Codex's shell tools.
const SHELL_TOOL: &str = "Bash";
const MCP_PREFIX: &str = "mcp__";
/// Codex warns about a longer timeout at the end of a session.
const SESSION_END_SECONDS: u32 = 3;

/// The hook named `codex`.
#[derive(Clone, Copy, Debug)]
pub struct Codex;

leftoff_core::inventory::submit!(HookPlugin(&Codex));

impl EditHook for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn reports_tools(&self) -> bool {
        true
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        CommandPayload::read(payload, |event, payload| match event {
            _ if payload.tool_target_is_remote.is_truthy() => Vec::new(),
            // A patch that fails has no event afterwards, but may have written its first files.
            "PreToolUse" => tool_start(payload).into_iter().chain(edits(payload)).collect(),
            "PostToolUse" if let Some(command) = payload.command_of(&[SHELL_TOOL], MCP_PREFIX) => {
                Vec::from_iter(HookEvent::command_ended(command))
            }
            "PostToolUse" if !failed(payload) => Vec::from_iter(edits(payload)),
            _ => Vec::from_iter(payload.life_cycle(event)),
        })
    }

    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        let approve = "Open /hooks in Codex and approve these hooks, again if they have changed. \
                       Until then it skips them.";
        let (folder, next_steps) = match scope {
            HookScope::Project => (".codex".into(), vec!["Trust this project in Codex.", approve]),
            HookScope::User => (user_folder(setup, "CODEX_HOME", ".codex"), vec![approve]),
        };
        let tools = format!("^({PATCH_TOOL}|{SHELL_TOOL}|{MCP_PREFIX}.*)$");
        let hooks = command_hooks(
            setup,
            &[
                ("SessionStart", None, TIMEOUT_SECONDS),
                ("UserPromptSubmit", None, TIMEOUT_SECONDS),
                ("PreToolUse", Some(&tools), TIMEOUT_SECONDS),
                ("PostToolUse", Some(&tools), TIMEOUT_SECONDS),
                ("Stop", None, TIMEOUT_SECONDS),
                ("SessionEnd", None, SESSION_END_SECONDS),
            ],
        );
        let settings = HookSettings::Merged(hooks);
        Some(Installation { file: folder.join("hooks.json"), settings, next_steps })
    }
}

fn tool_start(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    match &*payload.tool() {
        PATCH_TOOL => HookEvent::edit_starting(touched_files(&payload.command()?)),
        _ => HookEvent::command_starting(payload.command_of(&[SHELL_TOOL], MCP_PREFIX)?),
    }
}

fn edits(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    // A patch given to the shell comes again under this name, with the folder that it applies in.
    if &*payload.tool() != PATCH_TOOL {
        return None;
    }
    HookEvent::edited(patched_files(&payload.command()?))
}

fn failed(payload: &CommandPayload<'_>) -> bool {
    let response = payload.tool_response.text().unwrap_or_default();
    response.strip_prefix("Exit code: ").is_some_and(|code| !code.starts_with('0'))
}
