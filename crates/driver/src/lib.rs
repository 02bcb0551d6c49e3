//! The API for embedders. A [`Pipeline`] joins a [`Workspace`], a task and a sink with the sources
//! in the registry. A [`Driver`] adds the timeline, run records and an agent's life cycle. This crate names no
//! plugin: link the ones that you want.

mod capture;
mod choice;
mod coalesce;
mod conversations;
mod declare;
mod download;
mod driver;
mod error;
mod failure_kind;
mod folder;
mod gaps;
mod held;
mod history;
pub mod hooks;
mod identity;
mod options;
mod pipeline;
mod records;
mod restore;
mod run;
mod secrets;
mod seen;
pub mod settings;
mod state;
mod stored_runs;
mod tasks;
mod tidy;
mod timeline;
mod upkeep;
mod work_trees;
mod workspace;

pub use capture::{Handoff, NOTICE, Preview, Relation, Travelling};
pub use declare::Declarer;
pub use download::Downloaded;
pub use driver::Driver;
pub use error::{Error, Result};
pub use failure_kind::FailureKind;
pub use history::{History, Listed, RunView};
pub use options::{Options, Progress};
pub use pipeline::Pipeline;
pub use restore::{RestoreOptions, Restored, RewindOptions, restore_from_folder};
pub use run::{DEFAULT_GRACE, HandoffReport, HandoffStatus, Run, RunEvent, RunReport, variables};
pub use state::State;
pub use tasks::StoredTask;
pub use tidy::{Removed, StateKind, Tidied};
pub use timeline::Point;
pub use upkeep::{Collected, Retention, Store, Verified};
pub use workspace::Workspace;

/// The neutral form of a conversation, and the clients that can go on with one.
pub use leftoff_conversations as talk;
/// Keys, and putting a sink behind them.
pub use leftoff_encryption as encryption;
/// Hooking a harness up, for good or for one run.
pub use leftoff_install as install;
/// The types of run records.
pub use leftoff_runs as runs;
/// The types of terminal snapshots and signals.
pub use leftoff_terminal as terminal;
/// The types of checkpoints.
pub use leftoff_timeline as checkpoints;
