//! A hook for Quill, an imaginary harness that calls a command with one JSON object for each event.

use std::path::PathBuf;

use leftoff_core::{
    EditHook, HookError, HookEvent, HookPlugin, HookReport, HookScope, HookSettings, HookSetup,
    Installation, Payload, inventory,
};
use serde::Deserialize;
use serde_json::json;

struct Quill;

inventory::submit!(HookPlugin(&Quill));

#[derive(Deserialize)]
struct Message {
    event: String,
    session: Option<String>,
    cwd: Option<PathBuf>,
    prompt: Option<String>,
    path: Option<PathBuf>,
}

impl EditHook for Quill {
    fn name(&self) -> &'static str {
        "quill"
    }

    fn parse(&self, payload: Payload<'_>) -> Result<HookReport, HookError> {
        let Message { event, session, cwd, prompt, path } = serde_json::from_slice(payload.bytes)?;
        let event = match event.as_str() {
            "asked" => Some(HookEvent::TurnStarted { prompt }),
            "wrote" => HookEvent::edited(path),
            "answered" => Some(HookEvent::TurnEnded),
            _ => None,
        };
        Ok(HookReport { session, cwd, events: event.into_iter().collect() })
    }

    fn installation(&self, scope: HookScope, setup: &dyn HookSetup) -> Option<Installation> {
        Some(Installation {
            file: match scope {
                HookScope::Project => ".quill.json".into(),
                HookScope::User => setup.home().join(".quill.json"),
            },
            settings: HookSettings::Merged(json!({ "notify": [setup.command(None)] })),
            next_steps: vec!["Restart Quill."],
        })
    }
}
