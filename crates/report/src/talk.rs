//! A run's conversation, as plain text.

use leftoff_conversations::{Conversation, Entry, Kind};
use serde_json::{Map, Value};

use crate::limits;
use crate::text::{clip, clipped, shown, visible, visible_but_tabs};

/// The arguments that say most about a call, best first.
const TELLING: [&str; 7] =
    ["command", "cmd", "file_path", "filePath", "path", "pattern", "description"];
/// Characters of a folded entry that are in sight.
const GIST: usize = 120;

pub(crate) struct Talk {
    pub(crate) notes: Vec<String>,
    pub(crate) first: Vec<Saying>,
    /// Entries between those and these that did not fit the limits.
    pub(crate) dropped: usize,
    pub(crate) latest: Vec<Saying>,
}

pub(crate) struct Saying {
    pub(crate) class: &'static str,
    pub(crate) who: String,
    pub(crate) text: String,
    /// What stands for the text while it is folded. Prompts and replies are not.
    pub(crate) gist: Option<String>,
}

impl Talk {
    /// The first entry, which is as a rule the prompt, and as many of the latest as fit.
    pub(crate) fn new(conversation: &Conversation) -> Self {
        let say = |entry| Saying::new(entry, &conversation.harness);
        let (first, rest) = conversation.entries.split_at(conversation.entries.len().min(1));
        let mut bytes = 0;
        let fitting = rest.iter().rev().take(limits::ENTRIES).map(say).take_while(|saying| {
            bytes += saying.text.len();
            bytes <= limits::CONVERSATION_BYTES
        });
        let mut latest: Vec<_> = fitting.collect();
        latest.reverse();
        Self {
            notes: conversation.notes.iter().map(shown).collect(),
            first: first.iter().map(say).collect(),
            dropped: rest.len() - latest.len(),
            latest,
        }
    }
}

impl Saying {
    fn new(entry: &Entry, harness: &str) -> Self {
        let (class, who) = match entry.kind {
            Kind::Prompt => ("prompt", "User"),
            Kind::Reply => ("reply", harness),
            Kind::Call => ("tool", entry.tool.as_deref().unwrap_or("Tool")),
            Kind::Result => ("result", "Result"),
            Kind::Failure => ("result failure", "Error"),
            Kind::Summary => ("context", "Summary"),
            Kind::Note => ("context", "Note"),
        };
        let arguments = (entry.kind == Kind::Call).then(|| serde_json::from_str(&entry.text).ok());
        let arguments: Option<Map<_, _>> = arguments.flatten();
        let text = arguments.as_ref().map_or_else(|| entry.text.clone(), listed);
        let telling = TELLING.iter().find_map(|name| arguments.as_ref()?.get(*name)?.as_str());
        let gist = telling.unwrap_or(&text).split_whitespace().take(GIST).collect::<Vec<_>>();
        let is_folded = !matches!(entry.kind, Kind::Prompt | Kind::Reply);
        Self {
            class,
            who: shown(who),
            gist: is_folded.then(|| visible(clip(&gist.join(" "), GIST).0)),
            text: paragraphs(&text),
        }
    }
}

/// A call's arguments, with texts as they are and not as JSON has them.
fn listed(arguments: &Map<String, Value>) -> String {
    let line = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text) if text.contains('\n') => format!("{name}:\n{}\n", text.trim_end()),
        Some(text) => format!("{name}: {text}\n"),
        None => format!("{name}: {value}\n"),
    };
    arguments.iter().map(line).collect()
}

/// Keeps line ends and tabs, and spells out other control characters.
fn paragraphs(text: &str) -> String {
    let (start, rest) = clip(text.trim_end(), limits::ENTRY);
    let lines: Vec<_> = start.lines().map(visible_but_tabs).collect();
    lines.join("\n") + &if rest > 0 { clipped(rest) } else { String::new() }
}
