//! What hooks report, turned into declarations, a record for each turn, and snapshots.
//!
//! A program that hears from its agent directly gives each report to [`Driver::follow`]. A process
//! that a harness starts as its hook is a [`HookCall`]. Both keep a session in the same way.
//!
//! [`Driver::follow`]: crate::Driver::follow

mod ancestors;
mod call;
mod follow;
mod session;
mod stripped;
mod tools;
mod turn;

use std::time::Duration;

pub use call::{Background, HookCall};
pub use stripped::stripped_settings;
pub(crate) use tools::Tools;
pub use turn::Save;

/// Harnesses kill a hook after 10 seconds, and some kill its descendants with it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(8);
