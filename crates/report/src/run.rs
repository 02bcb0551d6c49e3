//! One run: its row in the list, and all that is shown once it is chosen.

use askama::Template;
use jiff::SignedDuration;
use leftoff_runs::{Record, Status, Summary};

use crate::carried::Carried;
use crate::changes::{BADGES, Changes};
use crate::diff::Row;
use crate::storage::Storage;
use crate::talk::Talk;
use crate::terminal::Terminal;
use crate::text::{Listed, count, number, quoted, shown, shown_path, time};
use crate::{Heading, Run, limits};

#[derive(Template)]
#[template(path = "run.html")]
pub(crate) struct RunView<'a> {
    anchor: String,
    heading: &'a Heading,
    record: &'a Record,
    summary: &'a Summary,
    storage: Storage,
    changes: Changes,
    /// Absent once the page is full.
    details: Option<Details>,
}

struct Details {
    conversation: Option<Result<Talk, String>>,
    terminal: Result<Terminal, String>,
    carried: Option<Carried>,
}

impl<'a> RunView<'a> {
    /// Without `colour_left`, only the run's card is made.
    pub(crate) fn new(
        run @ Run { record, conversation, terminal, manifest, .. }: &'a Run,
        anchor: String,
        heading: &'a Heading,
        colour_left: Option<&mut usize>,
    ) -> Self {
        let details = colour_left.is_some().then(|| Details {
            conversation: conversation.as_ref().map(|it| it.as_ref().map(Talk::new).map_err(shown)),
            terminal: terminal.as_ref().map(Terminal::new).map_err(shown),
            carried: manifest.as_ref().map(Carried::new),
        });
        let changes =
            colour_left.map_or_else(|| Changes::card(record), |left| Changes::new(record, left));
        let storage = Storage::new(run, heading);
        Self { anchor, heading, record, summary: &record.summary, storage, changes, details }
    }

    fn title(&self) -> String {
        let title = self.summary.title.as_ref().filter(|title| !title.trim().is_empty());
        title
            .map(shown)
            .or_else(|| self.command())
            .unwrap_or_else(|| shown(self.summary.id.as_str()))
    }

    fn command(&self) -> Option<String> {
        Some(quoted(self.record.command.iter().map(String::as_str))).filter(|line| !line.is_empty())
    }

    /// The command that prints what this page leaves out.
    fn hint(&self, subcommand: &str) -> String {
        format!("leftoff {subcommand} {}", quoted([self.summary.id.as_str()]))
    }

    fn duration(&self) -> Option<String> {
        let took = self.summary.ended_at?.duration_since(self.summary.started_at);
        // The two ends may be from different clocks.
        (!took.is_negative()).then(|| match took.as_secs() {
            0 => "under 1s".into(),
            seconds => format!("{:#}", SignedDuration::from_secs(seconds)),
        })
    }

    /// The labelled facts under the title.
    fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { summary, record, .. } = self;
        let overlapping: Vec<_> = record.overlapping.iter().map(|id| id.as_str()).collect();
        let facts = [
            ("Run", Some(shown(summary.id.as_str()))),
            ("Task", summary.task.as_ref().map(|task| shown(task.as_str()))),
            ("Folder", Some(shown_path(&summary.cwd, self.heading.home.as_deref()))),
            ("Command", self.command()),
            ("Undoes", summary.undoes.as_ref().map(|id| shown(id.as_str()))),
            ("Overlapped", Some(shown(overlapping.join(", ")))),
        ];
        let known = facts.into_iter().filter_map(|(label, value)| Some((label, value?)));
        known.filter(|(_, value)| !value.is_empty()).collect()
    }

    /// How many text files the totals of lines leave out.
    fn uncounted(&self) -> usize {
        self.record.files.iter().filter(|file| file.lines_added.is_none() && !file.binary).count()
    }

    fn conversation(&self) -> Option<&Result<Talk, String>> {
        self.details.as_ref()?.conversation.as_ref()
    }

    fn carried(&self) -> Option<&Carried> {
        self.details.as_ref()?.carried.as_ref()
    }

    fn unreadable(&self) -> Listed<String> {
        Listed::new(self.record.unreadable.iter().map(shown), limits::LIST)
    }
}

pub(crate) fn label(status: &Status) -> &'static str {
    match status {
        Status::Running => "Running",
        Status::Completed => "Completed",
        Status::Failed => "Failed",
        Status::Cancelled => "Cancelled",
        Status::Interrupted => "Interrupted",
        Status::UndeliverableQuestion => "Unanswered question",
    }
}
