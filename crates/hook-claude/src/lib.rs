//! The edit hook for Claude Code.

mod sessions;

use std::collections::HashSet;
use std::path::Path;

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload, Wiring,
};
use leftoff_hook_support::{
    CommandPayload, Raw, TIMEOUT_SECONDS, Text, command_hooks, patched_files, touched_files,
    user_folder,
};
use serde::Deserialize;
use serde_json::{Value, json};

const PLUGIN_FOLDERS: &str = "CLAUDE_CODE_PLUGIN_DIRS";
const EDIT_TOOLS: [&str; 4] = ["Write", "Edit", "MultiEdit", "NotebookEdit"];
const SHELL_TOOLS: [&str; 3] = ["Bash", "PowerShell", "Monitor"];

const MCP_PREFIX: &str = "mcp__";

/// The hook named `claude`.
#[derive(Clone, Copy, Debug)]
pub struct Claude;

leftoff_core::inventory::submit!(HookPlugin(&Claude));

impl EditHook for Claude {
    fn name(&self) -> &'static str {
        "claude"
    }

    fn reports_tools(&self) -> bool {
        true
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        const UNPROMPTED: HookEvent = HookEvent::TurnStarted { prompt: None };
        CommandPayload::read(payload, |event, payload| match event {
            "PreToolUse" => Vec::from_iter(tool_start(payload)),
            // Cursor runs Claude Code's hooks too, under its own event names.
            "PostToolUse" | "postToolUse" => {
                command_end(payload).into_iter().chain(edits(payload)).collect()
            }
            "PostToolUseFailure" => Vec::from_iter(command_end(payload)),
            // So does Copilot, whose own hook reports its turns. Only it sends a timestamp.
            _ if payload.timestamp.is_truthy() => Vec::new(),
            "Stop" if has_agents_at_work(payload) => vec![HookEvent::TurnEnded, UNPROMPTED],
            "UserPromptSubmit" if is_notification(payload) => vec![UNPROMPTED],
            _ => Vec::from_iter(payload.life_cycle(event)),
        })
    }

    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        let folder = match scope {
            HookScope::Project => ".claude".into(),
            HookScope::User => user_folder(setup, "CLAUDE_CONFIG_DIR", ".claude"),
        };
        Some(Installation {
            file: folder.join("settings.json"),
            settings: HookSettings::Merged(hooks(setup)),
            next_steps: vec!["Restart Claude Code, and trust the folder if it asks."],
        })
    }

    /// A plugin, as plugins add up, while a second `--settings` would displace the user's own.
    fn wiring(&self, folder: &Path, setup: &dyn HookSetup) -> Option<Wiring> {
        let theirs = setup.variable(PLUGIN_FOLDERS);
        let folders = theirs.iter().flat_map(std::env::split_paths).chain([folder.to_owned()]);
        Some(Wiring {
            files: vec![
                (".claude-plugin/plugin.json".into(), json!({"name": "leftoff"}).to_string()),
                ("hooks/hooks.json".into(), hooks(setup).to_string()),
            ],
            variables: vec![(PLUGIN_FOLDERS, std::env::join_paths(folders).ok()?)],
            ..Wiring::default()
        })
    }
}

fn hooks(setup: &dyn HookSetup) -> Value {
    let (editors, shells) = (EDIT_TOOLS.join("|"), SHELL_TOOLS.join("|"));
    let commands = format!("^({shells}|{MCP_PREFIX}.*)$");
    let tools = format!("^({editors})$|{commands}");
    command_hooks(
        setup,
        &[
            ("SessionStart", None, TIMEOUT_SECONDS),
            ("UserPromptSubmit", None, TIMEOUT_SECONDS),
            ("PreToolUse", Some(&tools), TIMEOUT_SECONDS),
            ("PostToolUse", Some(&tools), TIMEOUT_SECONDS),
            ("PostToolUseFailure", Some(&commands), TIMEOUT_SECONDS),
            ("Stop", None, TIMEOUT_SECONDS),
            ("StopFailure", None, TIMEOUT_SECONDS),
            ("SessionEnd", None, TIMEOUT_SECONDS),
        ],
    )
}

/// Subagents work in the background. A shell there does not count, as a server never ends.
fn has_agents_at_work(payload: &CommandPayload<'_>) -> bool {
    #[derive(Deserialize)]
    struct Task {
        r#type: String,
    }
    let mut tasks = payload.background_tasks.items().into_iter().filter_map(Raw::object::<Task>);
    tasks.any(|task| matches!(task.r#type.as_str(), "subagent" | "workflow"))
}

/// The end of background work comes as if the user had typed it.
fn is_notification(payload: &CommandPayload<'_>) -> bool {
    payload.prompt.text().is_some_and(|prompt| prompt.starts_with("<task-notification>"))
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Input<'a> {
    file_path: Raw<'a>,
    notebook_path: Raw<'a>,
    /// Copilot's name for it.
    path: Raw<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct Response<'a> {
    error: Raw<'a>,
    success: Raw<'a>,
    file_path: Raw<'a>,
    bash_edit_diff: Raw<'a>,
}

/// What a shell command changed, where the user has turned that report on.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
struct ShellChanges<'a> {
    changed_files: Raw<'a>,
    created_files: Raw<'a>,
    deleted_files: Raw<'a>,
}

fn input_path<'a>(payload: &CommandPayload<'a>) -> Option<Text<'a>> {
    let input: Input = payload.tool_input.fields();
    [input.file_path, input.notebook_path, input.path].into_iter().find_map(Raw::text)
}

fn tool_start(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    match &*payload.tool() {
        tool if EDIT_TOOLS.contains(&tool) => match payload.tool_input.text() {
            Some(patch) => HookEvent::edit_starting(touched_files(&patch)),
            None => HookEvent::edit_starting(input_path(payload)),
        },
        _ => HookEvent::command_starting(payload.command_of(&SHELL_TOOLS, MCP_PREFIX)?),
    }
}

fn command_end(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    HookEvent::command_ended(payload.command_of(&SHELL_TOOLS, MCP_PREFIX)?)
}

fn edits(payload: &CommandPayload<'_>) -> Option<HookEvent> {
    let response = || payload.tool_response.fields::<Response>();
    match &*payload.tool() {
        tool if EDIT_TOOLS.contains(&tool) => {
            let response = response();
            if response.error.is_truthy() || response.success.json() == Some("false") {
                return None;
            }
            // Copilot presents a patch as an edit whose input is the patch itself.
            if let Some(patch) = payload.tool_input.text() {
                return HookEvent::edited(patched_files(&patch));
            }
            // The input's path has been made absolute. The response's can stay relative.
            HookEvent::edited(input_path(payload).or_else(|| response.file_path.text()))
        }
        "Bash" => {
            let changes: ShellChanges = response().bash_edit_diff.object()?;
            let mut seen: HashSet<String> = changes.deleted_files.texts().map(Into::into).collect();
            let written = changes.changed_files.texts().chain(changes.created_files.texts());
            HookEvent::edited(written.filter(|path| seen.insert(path.to_string())))
        }
        _ => None,
    }
}
