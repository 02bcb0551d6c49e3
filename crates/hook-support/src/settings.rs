use std::path::PathBuf;

use leftoff_core::HookSetup;
use serde_json::{Map, Value, json};

/// How long a harness waits for the hook, which leaves all slow work to a detached process.
pub const TIMEOUT_SECONDS: u32 = 10;

/// Settings in Claude Code's shape. Each event comes with the tools that it is limited to, if any,
/// and its timeout in the harness's unit.
pub fn command_hooks(setup: &dyn HookSetup, events: &[(&str, Option<&str>, u32)]) -> Value {
    let groups = events.iter().map(|&(event, tools, timeout)| {
        let hook = json!({"type": "command", "command": setup.command(None), "timeout": timeout});
        let mut group = json!({"hooks": [hook]});
        if let Some(tools) = tools {
            group["matcher"] = tools.into();
        }
        (event.to_owned(), json!([group]))
    });
    json!({"hooks": groups.collect::<Map<_, _>>()})
}

/// The folder that `variable` names, or else `default` in the user's home.
pub fn user_folder(setup: &dyn HookSetup, variable: &str, default: &str) -> PathBuf {
    setup.variable(variable).map_or_else(|| setup.home().join(default), PathBuf::from)
}
