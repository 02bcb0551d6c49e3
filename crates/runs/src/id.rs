use std::fmt;
use std::str::FromStr;

use leftoff_core::Task;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The name of a run. Like a task's, it is any short line of text.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
pub struct RunId(Task);

impl RunId {
    /// Twelve random letters and digits, of which the first few tell it from other runs.
    pub fn generate() -> Self {
        leftoff_timeline::random_name().parse().expect("letters and digits are an id")
    }

    /// The id as it was given.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The id as one path segment that cannot leave its folder.
    pub fn key(&self) -> String {
        self.0.key()
    }

    /// The inverse of [`RunId::key`].
    pub fn from_key(key: &str) -> Option<Self> {
        Task::from_key(key).map(Self).filter(|id| id.key() == key)
    }
}

impl FromStr for RunId {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        id.parse().map(Self).map_err(|_| Error::InvalidId(id.to_owned()))
    }
}

impl TryFrom<String> for RunId {
    type Error = Error;

    fn try_from(id: String) -> Result<Self> {
        id.parse()
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
