//! The name under which a store keeps an encrypted task: `enc1-<key id>-<32 hex digits>`.

use faster_hex::hex_string;
use leftoff_core::{SinkError, Task};

use crate::Key;

/// The task's alias. An alias under this key stands for itself, so that a task whose name can no
/// longer be read can still be removed.
pub(crate) fn alias(key: &Key, task: &Task) -> Result<Task, SinkError> {
    if key_id(task) == Some(key.id()) {
        return Ok(task.clone());
    }
    let digits = hex_string(&key.derive::<16>("alias", task.as_str()));
    format!("enc1-{}-{digits}", key.id()).try_into().map_err(SinkError::permanent)
}

/// The id of the key under which this is an alias, if it is one.
pub(crate) fn key_id(name: &Task) -> Option<&str> {
    let (id, digits) = name.as_str().strip_prefix("enc1-")?.split_once('-')?;
    let is_hex = |text: &str, length| {
        text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    (is_hex(id, 8) && is_hex(digits, 32)).then_some(id)
}
