//! Writes runs as one HTML page that needs no network.
//!
//! Runs are taken and written one at a time, so memory depends on the largest and not on how many
//! there are. Each run's markup sits in a `<noscript>`, which a browser reads as plain text: the
//! page's script parses only the run that is chosen. Without scripts, all runs are shown in turn.
//!
//! Nothing in a [`Run`] is trusted. Its text reaches the page only through the template engine's
//! escaping, and the page's Content-Security-Policy allows only its own script and style sheet.
//!
//! ```
//! use leftoff_report::Heading;
//!
//! let heading = Heading { name: "shop".into(), ..Heading::default() };
//! let mut page = Vec::new();
//! leftoff_report::write(&mut page, &heading, [])?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod carried;
mod changes;
mod colour;
mod diff;
mod limits;
mod page;
mod run;
mod storage;
mod syntax;
mod talk;
mod terminal;
mod text;

use leftoff_conversations::Conversation;
use leftoff_core::Manifest;
use leftoff_runs::{Delivery, Record};
use leftoff_terminal::Snapshot;

pub use page::write;

/// What the page says of itself.
#[derive(Clone, Debug, Default)]
pub struct Heading {
    /// What the runs have in common, such as their project.
    pub name: String,
    /// The reader's home folder, which is shown as `~`.
    pub home: Option<std::path::PathBuf>,
    /// Where their snapshots were looked for.
    pub store: Option<Store>,
    /// When the page was made.
    pub made_at: jiff::Timestamp,
    /// Why runs may be missing from it, a sentence each.
    pub notes: Vec<String>,
}

/// A store of snapshots.
#[derive(Clone, Debug)]
pub struct Store {
    /// Where it is.
    pub location: String,
    /// A command reaches it only with `--store` and that location.
    pub must_be_named: bool,
}

/// All that is known of one run.
#[derive(Clone, Debug)]
pub struct Run {
    /// What it changed.
    pub record: Record,
    /// What was said in it, if that is known, or why it cannot be read.
    pub conversation: Option<Result<Conversation, String>>,
    /// What its terminal showed, or why that is missing.
    pub terminal: Result<Snapshot, String>,
    /// The last snapshot that carried it, if there is one.
    pub manifest: Option<Manifest>,
    /// Whether that snapshot has its final work.
    pub delivery: Delivery,
}
