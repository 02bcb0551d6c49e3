//! What the edit hooks share: reading JSON without building a tree of it, the `apply_patch`
//! format, and the shape of payloads and settings that several harnesses took from Claude Code.

mod input;
mod json;
mod patch;
mod payload;
mod settings;
#[cfg(feature = "testing")]
pub mod testing;

pub use input::named_files;
pub use json::{Raw, Text, decode, from_object};
pub use patch::{patched_files, touched_files};
pub use payload::{BROKEN_OFF, CommandPayload, report};
pub use settings::{TIMEOUT_SECONDS, command_hooks, user_folder};
