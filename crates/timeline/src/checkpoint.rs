use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Without the letters that are read as digits.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const LENGTH: usize = 12;

/// Twelve random letters and digits, of which the first few tell it from others. Checkpoints and
/// runs are named so.
pub fn random_name() -> String {
    // The standard library seeds its hashers from the system; fastrand only from the clock.
    let seed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ());
    let mut random = fastrand::Rng::with_seed(seed);
    (0..LENGTH).map(|_| char::from(ALPHABET[random.usize(..32)])).collect()
}

/// Names a checkpoint.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(try_from = "String")]
pub struct CheckpointId(String);

impl CheckpointId {
    pub(crate) fn generate() -> Self {
        Self(random_name())
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for CheckpointId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.len() == LENGTH && text.bytes().all(|byte| ALPHABET.contains(&byte)) {
            true => Ok(Self(text)),
            false => Err(format!("{text:?} is not a checkpoint's id")),
        }
    }
}

impl FromStr for CheckpointId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// Why a checkpoint was taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trigger {
    /// A run or a turn was about to begin.
    RunStart,
    /// One had ended.
    RunEnd,
    /// An agent was about to run a shell command.
    Command,
    /// One had changed something.
    CommandEnd,
    /// An agent was about to edit an ignored or outside file.
    Edit,
    /// Time had passed.
    Timer,
    /// Someone asked for it.
    Manual,
    /// A restore was about to write.
    Restore,
    /// A rewind was.
    Rewind,
    /// An undo was.
    Undo,
    /// It has only the files that one run's record needs, so it is never listed.
    Record,
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What is known of the moment at which a checkpoint is taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Moment {
    /// Why.
    pub reason: Trigger,
    /// The run that it is part of.
    pub run: Option<String>,
    /// What was about to happen: the prompt, the shell command, or the user's own words.
    pub label: Option<String>,
}

impl Moment {
    /// A moment with no run and no label.
    pub fn new(reason: Trigger) -> Self {
        Self { reason, run: None, label: None }
    }

    /// The same, as part of a run.
    #[must_use]
    pub fn in_run(self, run: Option<&impl ToString>) -> Self {
        Self { run: run.map(ToString::to_string), ..self }
    }

    /// The same with a label.
    #[must_use]
    pub fn labelled(self, label: Option<String>) -> Self {
        Self { label, ..self }
    }

    /// Whether an agent stands still until the checkpoint is taken.
    pub(crate) fn blocks_agent(&self) -> bool {
        self.reason == Trigger::RunStart || self.is_around_tool()
    }

    pub(crate) fn is_around_tool(&self) -> bool {
        matches!(self.reason, Trigger::Command | Trigger::CommandEnd | Trigger::Edit)
    }
}

/// The whole state of a workspace at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    /// Its own name.
    pub id: CheckpointId,
    /// When it was taken.
    pub time: Timestamp,
    /// Why, and before what.
    #[serde(flatten)]
    pub moment: Moment,
    /// The first checkpoint that found the workspace in this state. All that did share its content.
    pub state: CheckpointId,
}
