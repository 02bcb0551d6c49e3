//! Keys for encryption.

use leftoff_driver::encryption::Key;
use schemars::JsonSchema;
use serde::Serialize;

use crate::failure::{COMPLETE, Result};
use crate::output::Output;

/// A key that nothing else has a copy of.
#[derive(Serialize, JsonSchema)]
pub(super) struct NewKey {
    /// The secret.
    key: String,
    /// How messages and stores name it. This is no secret.
    id: String,
}

pub(super) fn new(output: Output) -> Result<u8> {
    let key = Key::generate()?;
    output.print(&NewKey { key: key.reveal(), id: key.id().into() }, || vec![key.reveal()])?;
    Ok(COMPLETE)
}
