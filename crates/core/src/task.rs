use std::fmt::{self, Write};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const LONGEST_KEY: usize = 240;

/// The name under which work is handed off. It is any short line of text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(try_from = "String")]
pub struct Task(String);

/// Why some text cannot name a task.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} cannot name a task: {1}")]
pub struct InvalidTask(String, &'static str);

impl Task {
    /// The name as the user gave it.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name as one path segment that cannot leave its folder: unusual bytes are `=xx`.
    pub fn key(&self) -> String {
        let mut key = String::new();
        for (at, byte) in self.0.bytes().enumerate() {
            if byte.is_ascii_alphanumeric()
                || matches!(byte, b'-' | b'_')
                || (byte == b'.' && at > 0)
            {
                key.push(byte.into());
            } else {
                let _ = write!(key, "={byte:02x}");
            }
        }
        key
    }

    /// The inverse of [`Task::key`].
    pub fn from_key(key: &str) -> Option<Self> {
        let mut parts = key.split('=');
        let mut bytes = parts.next()?.as_bytes().to_vec();
        for part in parts {
            let (digits, rest) = part.split_at_checked(2)?;
            bytes.push(u8::from_str_radix(digits, 16).ok()?);
            bytes.extend(rest.bytes());
        }
        String::from_utf8(bytes).ok()?.try_into().ok()
    }
}

impl TryFrom<String> for Task {
    type Error = InvalidTask;

    fn try_from(name: String) -> Result<Self, InvalidTask> {
        let task = Self(name);
        let problem = if task.0.trim().is_empty() {
            "it is empty"
        } else if task.0.contains(char::is_control) {
            "it holds a control character"
        } else if task.key().len() > LONGEST_KEY {
            "it is too long"
        } else {
            return Ok(task);
        };
        Err(InvalidTask(task.0, problem))
    }
}

impl FromStr for Task {
    type Err = InvalidTask;

    fn from_str(name: &str) -> Result<Self, InvalidTask> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_one_harmless_segment_and_reverses() {
        for name in ["fix-1.2_x", "..", "../../etc", "a/b", "a=2f", "报告 1", ".hidden"] {
            let task: Task = name.parse().unwrap();
            let key = task.key();
            assert!(!key.contains('/') && !key.starts_with('.'), "{key}");
            assert_eq!(Task::from_key(&key), Some(task));
        }
        assert_eq!("fix-1.2_x".parse::<Task>().unwrap().key(), "fix-1.2_x");
    }

    #[test]
    fn unusable_names_are_refused() {
        for name in ["", " ", "a\nb", &"x".repeat(241)] {
            assert!(name.parse::<Task>().is_err());
        }
    }
}
