//! What hooks report, turned into declarations and records.

mod tools;

pub use tools::observe;

/// Harnesses kill a hook after 10 seconds, and some kill its descendants with it.
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(8);
