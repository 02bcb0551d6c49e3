use leftoff_core::{HookError, HookEvent, HookReport, Payload};
use serde::Deserialize;

use crate::{Raw, Text, decode, from_object};

/// What to report when the user breaks a turn off. Like a session's end, that closes the turn as
/// cancelled and hands the work off, and a later prompt still starts the next turn.
pub const BROKEN_OFF: HookEvent = HookEvent::SessionEnded;

/// The payload of a command hook, in Claude Code's spelling or in camel case.
#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub struct CommandPayload<'a> {
    #[serde(alias = "hookEventName")]
    hook_event_name: Raw<'a>,
    #[serde(alias = "sessionId")]
    session_id: Raw<'a>,
    /// Only a subagent has one.
    #[serde(alias = "agentId")]
    agent_id: Raw<'a>,
    /// The user's session, where a subagent has a session of its own.
    #[serde(alias = "parentAgentId")]
    parent_agent_id: Raw<'a>,
    cwd: Raw<'a>,
    #[serde(alias = "toolName")]
    tool_name: Raw<'a>,
    /// What the user asked for.
    pub prompt: Raw<'a>,
    /// The tool's arguments.
    #[serde(alias = "toolArgs")]
    pub tool_input: Raw<'a>,
    /// What the tool returned.
    #[serde(alias = "toolResult", alias = "tool_result")]
    pub tool_response: Raw<'a>,
    /// Whether the tool acts on another machine.
    pub tool_target_is_remote: Raw<'a>,
    /// Why a session began.
    pub source: Raw<'a>,
    /// Why a turn ended.
    #[serde(alias = "stopReason")]
    pub stop_reason: Raw<'a>,
    /// Why a session ended.
    pub reason: Raw<'a>,
    /// When the event happened.
    pub timestamp: Raw<'a>,
    /// What goes on after the turn.
    pub background_tasks: Raw<'a>,
}

impl<'a> CommandPayload<'a> {
    /// Reads a payload, and reports what `meaning` makes of it and of its event's name, which is
    /// empty if neither the payload nor the command line has one.
    ///
    /// A subagent's tool calls belong to the user's turn, so its own turns are not reported.
    pub fn read<Events: IntoIterator<Item = HookEvent>>(
        payload: Payload<'_>,
        meaning: impl FnOnce(&str, &CommandPayload<'_>) -> Events,
    ) -> Result<HookReport, HookError> {
        let text = decode(payload.bytes);
        let fields: CommandPayload = from_object(&text)?;
        let name = fields.hook_event_name.text();
        let events = meaning(name.as_deref().or(payload.event).unwrap_or_default(), &fields);
        let counts = |event: &HookEvent| !fields.agent_id.is_truthy() || event.is_about_tool();
        let session = fields.parent_agent_id.text().or(fields.session_id.text());
        Ok(report(session, fields.cwd.text(), events.into_iter().filter(counts)))
    }

    /// The tool's name, or nothing.
    pub fn tool(&self) -> Text<'a> {
        self.tool_name.text().unwrap_or_default()
    }

    /// The tool's argument `command`.
    pub fn command(&self) -> Option<Text<'a>> {
        #[derive(Deserialize)]
        struct Input<'a> {
            #[serde(borrow)]
            command: Raw<'a>,
        }
        self.tool_input.object::<Input>()?.command.text()
    }

    /// What stands for the call of a tool that can change any file: the command if the tool is one
    /// of the `shells`, and the tool's name if that starts as an MCP server's does.
    pub fn command_of(&self, shells: &[&str], mcp_prefix: &str) -> Option<Text<'a>> {
        match self.tool() {
            tool if shells.contains(&&*tool) => self.command(),
            tool => tool.starts_with(mcp_prefix).then_some(tool),
        }
    }

    /// What an event means if it is not about a tool, by Claude Code's names.
    pub fn life_cycle(&self, event: &str) -> Option<HookEvent> {
        match event {
            // Compaction happens in the middle of a session, and often of a turn.
            "SessionStart" if self.source.text().as_deref() == Some("compact") => None,
            "SessionStart" => Some(HookEvent::SessionStarted),
            "UserPromptSubmit" => Some(self.turn_started()),
            "Stop" | "StopFailure" => Some(HookEvent::TurnEnded),
            "SessionEnd" => Some(HookEvent::SessionEnded),
            _ => None,
        }
    }

    /// The start of a turn with this payload's prompt.
    pub fn turn_started(&self) -> HookEvent {
        HookEvent::TurnStarted { prompt: self.prompt.text().map(Into::into) }
    }
}

/// A report in which an empty session id or folder counts as none.
pub fn report(
    session: Option<Text<'_>>,
    cwd: Option<Text<'_>>,
    events: impl IntoIterator<Item = HookEvent>,
) -> HookReport {
    HookReport {
        session: session.filter(|id| !id.is_empty()).map(Into::into),
        cwd: cwd.filter(|folder| !folder.is_empty()).map(Into::into),
        events: events.into_iter().collect(),
    }
}
