//! Hooks a harness up to leftoff, for good or for one run.
//!
//! A hook describes its settings as data, and an [`Installer`] does the I/O. It knows its own
//! entries by their command, so it can change or remove them in a file that the user has edited
//! since. What a file was before is kept in a private receipt, because the installed file cannot
//! tell whether it began as `{}`, as an empty file or as no file.

mod command;
mod error;
mod files;
mod installer;
mod merge;
mod receipt;
mod wire;

pub use error::{InstallError, SettingsError};
pub use installer::{Change, Installer, State, Status};
pub use wire::{Hookup, Wired};
