//! The form into which every client's transcript is read.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

/// What was said and done, in order. Secrets are masked. All of its text is untrusted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Conversation {
    /// The client in which it took place.
    pub harness: String,
    /// The client's id for the session.
    pub session: String,
    /// Oldest first. A subagent shows only as the call that started it, and its result.
    pub entries: Vec<Entry>,
    /// What is left out, and why.
    pub notes: Vec<String>,
}

/// One thing that was said or done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "ConversationEntry")]
#[non_exhaustive]
pub struct Entry {
    /// What it is.
    pub kind: Kind,
    /// The words, a call's arguments, or a tool's output.
    pub text: String,
    /// The name of the tool that a call is for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// When, if the client says.
    #[schemars(with = "Option<String>")]
    pub time: Option<Timestamp>,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "EntryKind")]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// What the user asked.
    Prompt,
    /// What the agent said.
    Reply,
    /// The agent used a tool.
    Call,
    /// What a tool gave back.
    Result,
    /// The error with which a tool failed.
    Failure,
    /// The client's summary of earlier turns, which it made to save room.
    Summary,
    /// Something that the client or leftoff told the agent.
    Note,
}

impl Entry {
    /// One with no tool and no time.
    pub fn new(kind: Kind, text: impl Into<String>) -> Self {
        Self { kind, text: text.into(), tool: None, time: None }
    }

    /// A call, whose arguments are a text or any other JSON.
    pub fn call(tool: &str, arguments: &serde_json::Value) -> Self {
        let text = arguments.as_str().map_or_else(|| arguments.to_string(), Into::into);
        Self { tool: Some(tool.into()), ..Self::new(Kind::Call, text) }
    }

    /// What a tool gave back.
    pub fn result(text: impl Into<String>, has_failed: bool) -> Self {
        Self::new(if has_failed { Kind::Failure } else { Kind::Result }, text)
    }
}

/// What one line of a transcript says.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// What other lines call it. It replaces a recent line with the same id.
    pub id: Option<String>,
    /// When it was written.
    pub time: Option<Timestamp>,
    /// What it adds. Prompts and replies with no text do not count.
    pub entries: Vec<Entry>,
    /// What it takes back first.
    pub undo: Option<Undo>,
}

/// Turns that the user took back in the client.
#[derive(Clone, Debug)]
pub enum Undo {
    /// Those after the line with this id.
    After(String),
    /// The line with this id, and all after it.
    From(String),
    /// So many of the latest.
    Turns(usize),
}

impl Reading {
    /// Whether the conversation went on. Clients also write lines as they start and end.
    pub(crate) fn has_substance(&self) -> bool {
        self.entries.iter().any(|entry| entry.kind != Kind::Note)
    }

    pub(crate) fn prompt(&self) -> Option<&str> {
        self.entries.iter().find(|it| it.kind == Kind::Prompt).map(|it| it.text.as_str())
    }
}
