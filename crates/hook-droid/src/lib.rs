//! The edit hook for Factory Droid. It follows Factory's documentation, and has not been run with
//! Droid.

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload,
};
use leftoff_hook_support::{
    CommandPayload, Raw, TIMEOUT_SECONDS, Text, command_hooks, decode, from_object, named_files,
    patched_files, report, touched_files, user_folder,
};
use serde::Deserialize;

const EDIT_TOOLS: [&str; 4] = ["Create", "Edit", "MultiEdit", "ApplyPatch"];
const SHELL_TOOL: &str = "Execute";
/// A subagent has a session of its own, so to the user's turn its work is one long command.
const SUBAGENT_TOOL: &str = "Task";
const MCP_PREFIX: &str = "mcp__";

/// The hook named `droid`.
#[derive(Clone, Copy, Debug)]
pub struct Droid;

leftoff_core::inventory::submit!(HookPlugin(&Droid));

impl EditHook for Droid {
    fn name(&self) -> &'static str {
        "droid"
    }

    fn reports_tools(&self) -> bool {
        true
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        let read = CommandPayload::read(payload, |event, payload| {
            let is_edit = EDIT_TOOLS.contains(&&*payload.tool());
            match event {
                "PreToolUse" if is_edit => {
                    HookEvent::edit_starting(named_files(payload.tool_input, touched_files))
                }
                "PreToolUse" => HookEvent::command_starting(command(payload)?),
                "PostToolUse" if is_edit => edits(payload),
                "PostToolUse" => HookEvent::command_ended(command(payload)?),
                _ => payload.life_cycle(event),
            }
        })?;
        Ok(if read.events.is_empty() { compaction(payload).unwrap_or(read) } else { read })
    }

    /// Droid prefers a `hooks.json`, but making one would turn off the user's hooks in this file.
    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        let folder = match scope {
            HookScope::Project => ".factory".into(),
            // The variable stands for the home folder, not for `.factory`.
            HookScope::User => user_folder(setup, "FACTORY_HOME_OVERRIDE", "").join(".factory"),
        };
        let tools =
            format!("^({}|{SHELL_TOOL}|{SUBAGENT_TOOL}|{MCP_PREFIX}.*)$", EDIT_TOOLS.join("|"));
        let hooks = command_hooks(
            setup,
            &[
                ("SessionStart", None, TIMEOUT_SECONDS),
                ("UserPromptSubmit", None, TIMEOUT_SECONDS),
                ("PreToolUse", Some(&tools), TIMEOUT_SECONDS),
                ("PostToolUse", Some(&tools), TIMEOUT_SECONDS),
                ("Stop", None, TIMEOUT_SECONDS),
                ("SessionEnd", None, TIMEOUT_SECONDS),
            ],
        );
        Some(Installation {
            file: folder.join("settings.json"),
            settings: HookSettings::Merged(hooks),
            next_steps: vec![
                "Restart Droid, and check in /hooks that these hooks are in effect.",
                "If a hooks.json lies beside this file, Droid prefers it: copy leftoff's entries there.",
            ],
        })
    }
}

fn command<'a>(payload: &CommandPayload<'a>) -> Option<Text<'a>> {
    let subagent = Some(payload.tool()).filter(|tool| &**tool == SUBAGENT_TOOL);
    subagent.or_else(|| payload.command_of(&[SHELL_TOOL], MCP_PREFIX))
}

fn edits(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    #[derive(Default, Deserialize)]
    #[serde(default, bound(deserialize = "'de: 'a"))]
    struct Outcome<'a> {
        success: Raw<'a>,
        error: Raw<'a>,
    }
    let Outcome { success, error } = payload.tool_response.fields();
    let has_failed = error.is_truthy() || success.json() == Some("false");
    HookEvent::edited(named_files(payload.tool_input, patched_files)).filter(|_| !has_failed)
}

/// A compacted session goes on under a new id, so nothing else would end the old one's turn.
fn compaction(payload: Payload<'_>) -> Option<HookReport> {
    #[derive(Deserialize)]
    #[serde(bound(deserialize = "'de: 'a"))]
    struct Start<'a> {
        source: Text<'a>,
        session_id: Text<'a>,
        previous_session_id: Text<'a>,
        cwd: Option<Text<'a>>,
    }
    let text = decode(payload.bytes);
    let start: Start = from_object(&text).ok()?;
    (&*start.source == "compact" && start.previous_session_id != start.session_id)
        .then(|| report(Some(start.previous_session_id), start.cwd, [HookEvent::TurnEnded]))
}
