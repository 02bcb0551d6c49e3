//! The API for embedders. A [`Pipeline`] joins a [`Workspace`], a task and a sink with the sources
//! in the registry. This crate names no plugin: link the ones that you want.

mod capture;
mod declare;
mod download;
mod error;
mod folder;
mod held;
mod options;
mod pipeline;
mod restore;
mod state;
mod upkeep;
mod workspace;

pub use capture::{Handoff, RunBlobs};
pub use declare::Declarer;
pub use download::Downloaded;
pub use error::{Error, Result};
pub use options::{Options, Progress};
pub use pipeline::Pipeline;
pub use restore::{RestoreOptions, Restored, restore_from_folder};
pub use state::State;
pub use upkeep::{Collected, Retention, Store, Verified};
pub use workspace::Workspace;
