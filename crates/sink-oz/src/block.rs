//! Warp's viewer shows a run as a `SerializedBlock`: one command with its output, as JSON.

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use leftoff_core::text::printable;
use leftoff_core::{Deadline, ShownRun, SinkError, Task, Viewer, async_trait};
use serde::{Deserialize, Serialize};

use crate::client::Client;

#[derive(Serialize, Deserialize)]
struct Block {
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

impl Stylized {
    fn from_lines(lines: impl Iterator<Item = impl Into<String>>) -> Self {
        let lines: Vec<String> = lines.map(Into::into).collect();
        Self::Base64(BASE64_STANDARD.encode(lines.join("\r\n")))
    }
}

fn block_of(run: &ShownRun) -> Block {
    Block {
        id: run.id.clone(),
        stylized_command: Stylized::from_lines(run.command.lines().map(printable)),
        stylized_output: Stylized::from_lines(run.output.lines()),
        pwd: Some(run.cwd.display().to_string()),
        exit_code: run.exit_code.unwrap_or(0),
        did_execute: true,
        completed_ts: run.ended_at,
        start_ts: Some(run.started_at),
        honor_ps1: false,
        is_background: false,
    }
}

fn output_of(json: &[u8]) -> Result<Vec<u8>, SinkError> {
    let block: Block = serde_json::from_slice(json.strip_prefix(b"\xef\xbb\xbf").unwrap_or(json))
        .map_err(|error| {
        SinkError::damaged(format!("the terminal block is not valid: {error}"))
    })?;
    match block.stylized_output {
        Stylized::Bytes(bytes) => Ok(bytes),
        Stylized::Base64(text) => BASE64_STANDARD.decode(text).map_err(|error| {
            SinkError::damaged(format!("the terminal block's text is not base64: {error}"))
        }),
    }
}

/// A reference is the id of the conversation that holds the block.
#[async_trait]
impl Viewer for Client {
    async fn show(
        &self,
        task: &Task,
        run: &ShownRun,
        earlier: Option<&str>,
        by: Deadline,
    ) -> Result<Option<String>, SinkError> {
        let format = match run.harness.as_deref() {
            Some("claude") => "claude_code_cli",
            Some("codex") => "codex_cli",
            Some("gemini") => "gemini_cli",
            _ => return Ok(None),
        };
        let conversation = match earlier {
            Some(conversation) => conversation.to_owned(),
            None => self.new_conversation(task, format, by).await?,
        };
        let json = serde_json::to_vec(&block_of(run)).map_err(SinkError::permanent)?;
        self.put_block(task, &conversation, json.into(), by).await?;
        Ok(Some(conversation))
    }

    async fn output(
        &self,
        task: &Task,
        reference: &str,
        by: Deadline,
    ) -> Result<Option<Vec<u8>>, SinkError> {
        self.block(task, reference, by).await?.map(|json| output_of(&json)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_block_has_warps_keys_and_a_command_that_is_only_text() {
        let mut run = ShownRun::default();
        (run.id, run.cwd) = ("one".into(), "/work".into());
        (run.command, run.output) = ("ls\n\x07".into(), "\x1b[32mok\x1b[m\n\nend\n".into());
        let wanted = json!({
            "id": "one", "pwd": "/work", "exit_code": 0, "did_execute": true,
            "stylized_command": BASE64_STANDARD.encode("ls\r\n\\u{7}"),
            "stylized_output": BASE64_STANDARD.encode("\x1b[32mok\x1b[m\r\n\r\nend"),
            "start_ts": "1970-01-01T00:00:00Z", "completed_ts": null,
            "honor_ps1": false, "is_background": false,
        });
        assert_eq!(json!(block_of(&run)), wanted);
    }

    #[test]
    fn warps_block_is_read_in_both_encodings() {
        let read = |output| {
            let block = json!({
                "id": "x", "stylized_command": b"ls", "stylized_output": output,
                "exit_code": 0, "did_execute": true, "honor_ps1": false, "is_background": false,
                "start_ts": "2026-01-02T03:04:05.5-05:00", "ps1": "24", "shell_host": null,
            });
            output_of(format!("\u{feff}{block}").as_bytes())
        };
        for output in [json!("G1szMW1yZWQNCg=="), json!(b"\x1b[31mred\r\n")] {
            assert_eq!(read(output).unwrap(), b"\x1b[31mred\r\n");
        }
        assert!(read(json!("not base64!")).unwrap_err().message.contains("not base64"));
    }
}
