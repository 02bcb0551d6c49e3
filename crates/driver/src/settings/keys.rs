//! The keys that the environment or the config file gives.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::Command;

use leftoff_core::secrets::KEY_PREFIX;
use leftoff_encryption::Key;

use super::{Settings, variable};
use crate::{Error, Result, variables};

const LONGEST_KEY_FILE: u64 = 1 << 20;

impl Settings {
    /// The keys, of which the first one writes. With none, stores are plain.
    pub fn keys(&self) -> Result<Vec<Key>> {
        let refused = |place: &str, cause: &dyn ToString| {
            Error::Key(format!("{place} cannot be used: {}", cause.to_string()))
        };
        let parse =
            |place: &str, text: &str| Key::parse_all(text).map_err(|it| refused(place, &it));
        if let Some(text) = variable(variables::KEY) {
            return parse(variables::KEY, &text);
        }
        if variable(variables::KEY_WITHHELD).is_some() {
            return Err(Error::KeyWithheld);
        }
        let Some(path) = &self.config.key_file else {
            // A secret that failed to arrive must not mean that work leaves unencrypted.
            let is_empty = std::env::var_os(variables::KEY).is_some();
            return if is_empty { parse(variables::KEY, "") } else { Ok(Vec::new()) };
        };
        if path.to_string_lossy().contains(KEY_PREFIX) {
            return Err(refused("key-file", &"it must be a file's path, and is a key"));
        }
        let path = self.config_path.parent().unwrap_or(Path::new("")).join(self.expanded(path));
        let (place, mut text) = (format!("the key file {}", path.display()), String::new());
        let read =
            File::open(&path).and_then(|it| it.take(LONGEST_KEY_FILE).read_to_string(&mut text));
        read.map_err(|error| refused(&place, &error))?;
        parse(&place, &text)
    }
}

/// Keeps this process's keys out of a command's environment, under any name. A `leftoff` that the
/// command starts is told so, and then uses no store in place of a plain one.
pub fn withhold_keys(command: &mut Command) {
    for (name, value) in std::env::vars_os() {
        if name == variables::KEY && !value.is_empty() {
            command.env_remove(name).env(variables::KEY_WITHHELD, "1");
        } else if value.to_string_lossy().contains(KEY_PREFIX) {
            command.env_remove(name);
        }
    }
}
