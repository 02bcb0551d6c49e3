//! The edit hook for OpenCode.
//!
//! OpenCode has no command hooks. A small plugin pipes its callbacks' arguments to this hook in
//! an envelope: `{hook, directory, program, sessionID, input, output, event}`.

mod envelope;
mod program;
mod sessions;

use std::path::Path;

use leftoff_core::{
    EditHook, HookError, HookPlugin, HookReport, HookScope, HookSettings, HookSetup, Installation,
    Payload, Wiring,
};
use leftoff_hook_support::{TIMEOUT_SECONDS, decode, from_object, user_folder};
use serde_json::json;

/// The hook named `opencode`.
#[derive(Clone, Copy, Debug)]
pub struct OpenCode;

leftoff_core::inventory::submit!(HookPlugin(&OpenCode));

impl EditHook for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn reports_tools(&self) -> bool {
        true
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        Ok(from_object::<envelope::Envelope>(&decode(payload.bytes))?.report(payload.event))
    }

    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        let folder = match scope {
            HookScope::Project => ".opencode".into(),
            HookScope::User => user_folder(setup, "XDG_CONFIG_HOME", ".config").join("opencode"),
        };
        Some(Installation {
            file: folder.join("plugins/leftoff.js"),
            settings: HookSettings::WholeFile(plugin(setup)),
            next_steps: vec!["Restart OpenCode."],
        })
    }

    /// OpenCode merges both variables into its other settings, so either will do if it is free.
    fn wiring(&self, folder: &Path, setup: &dyn HookSetup) -> Option<Wiring> {
        let config = json!({"plugin": [folder.join("leftoff.js").to_str()?]}).to_string();
        let choices = [
            ("OPENCODE_CONFIG_CONTENT", config.clone().into()),
            ("OPENCODE_CONFIG", folder.join("opencode.json").into()),
        ];
        Some(Wiring {
            files: vec![("leftoff.js".into(), plugin(setup)), ("opencode.json".into(), config)],
            variables: vec![choices.into_iter().find(|(name, _)| setup.variable(name).is_none())?],
            ..Wiring::default()
        })
    }
}

fn plugin(setup: &dyn HookSetup) -> String {
    let hook = json!({"command": setup.command(None), "timeout": TIMEOUT_SECONDS * 1000});
    include_str!("plugin.mjs").replace(r#"{ command: "", timeout: 0 }"#, &hook.to_string())
}
