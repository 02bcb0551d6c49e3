//! Warp's `SerializedBlock`: one command with its output, as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use leftoff_core::text::printable;
use serde::{Deserialize, Serialize};

use crate::screen::Size;
use crate::{Masker, Screen, Snapshot};

/// A block does not say how wide its terminal was, and wrapped rows use up the scrollback.
const SIZE: Size = Size { columns: 200, rows: 50 };

/// A command and what it printed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Block {
    /// Any name for the block.
    pub id: String,
    /// The command line, as plain text.
    pub command: String,
    /// What it printed.
    pub output: Snapshot,
    /// The folder in which it ran.
    pub pwd: Option<String>,
    /// Its exit code, and 0 while it runs.
    pub exit_code: i32,
    /// When it began.
    pub started: Option<Timestamp>,
    /// When it ended, if it has.
    pub completed: Option<Timestamp>,
}

/// Why bytes are not a `SerializedBlock`.
#[derive(Debug, thiserror::Error)]
pub enum BlockError {
    /// The JSON is malformed, or lacks a required key.
    #[error("the terminal block is not valid: {0}")]
    Json(#[from] serde_json::Error),
    /// The command or the output cannot be decoded.
    #[error("the terminal block's text is not base64: {0}")]
    Base64(#[from] base64::DecodeError),
}

#[derive(Serialize, Deserialize)]
struct Serialized {
    id: String,
    stylized_command: Stylized,
    stylized_output: Stylized,
    pwd: Option<String>,
    exit_code: i32,
    did_execute: bool,
    completed_ts: Option<Timestamp>,
    start_ts: Option<Timestamp>,
    honor_ps1: bool,
    is_background: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stylized {
    Base64(String),
    Bytes(Vec<u8>),
}

impl Block {
    /// The block as Warp reads it. The command is masked here; the output already is.
    pub fn to_json(&self, masker: &Masker) -> Result<Vec<u8>, BlockError> {
        let command = masker.mask(&self.command);
        Ok(serde_json::to_vec(&Serialized {
            id: self.id.clone(),
            stylized_command: Stylized::from_lines(command.lines().map(printable)),
            stylized_output: Stylized::from_lines(self.output.to_ansi().lines()),
            pwd: self.pwd.clone(),
            exit_code: self.exit_code,
            did_execute: true,
            completed_ts: self.completed,
            start_ts: self.started,
            honor_ps1: false,
            is_background: false,
        })?)
    }

    /// Reads a block, running its command and output through the emulator and the masker.
    pub fn from_json(json: &[u8], masker: &Masker) -> Result<Self, BlockError> {
        let block: Serialized =
            serde_json::from_slice(json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json))?;
        Ok(Self {
            id: block.id,
            command: block.stylized_command.emulate(masker)?.to_text().trim_end().to_owned(),
            output: block.stylized_output.emulate(masker)?,
            pwd: block.pwd,
            exit_code: block.exit_code,
            started: block.start_ts,
            completed: block.completed_ts,
        })
    }
}

impl Stylized {
    fn from_lines(lines: impl Iterator<Item = impl AsRef<str>>) -> Self {
        let lines = lines.map(|line| line.as_ref().to_owned());
        Self::Base64(BASE64_STANDARD.encode(bstr::join("\r\n", lines)))
    }

    fn emulate(self, masker: &Masker) -> Result<Snapshot, BlockError> {
        let screen = Screen::of_size(SIZE, true, masker.clone());
        screen.write(&match self {
            Self::Base64(text) => BASE64_STANDARD.decode(text)?,
            Self::Bytes(bytes) => bytes,
        });
        Ok(screen.snapshot())
    }
}
