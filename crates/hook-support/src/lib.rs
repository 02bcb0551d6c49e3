//! What the edit hooks share.

mod json;

pub use json::{Raw, Text, decode, from_object};
