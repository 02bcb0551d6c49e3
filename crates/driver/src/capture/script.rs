//! The operator's declarations script.

use std::io::{self, Read, Seek};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use leftoff_core::DeclarationsFile;
use rustix::process::{Pid, Signal, kill_process_group};

use crate::Options;

/// How much of what it printed goes into the error.
const QUOTED: u64 = 1000;

/// Ends a script and all its children, however the wait for it ends.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = self.0.map(|group| kill_process_group(group, Signal::KILL));
    }
}

pub(super) async fn run(
    script: &Path,
    workspace: &Path,
    declarations: &DeclarationsFile,
    timeout: Duration,
) -> io::Result<()> {
    declarations.prepare().map_err(io::Error::other)?;
    // A file, since a child that keeps a pipe open would hold up the reader.
    let mut printed = tempfile::tempfile()?;
    let mut command = tokio::process::Command::new(script);
    command
        .current_dir(workspace)
        .env("PWD", workspace)
        .env(Options::DECLARATIONS_VARIABLE, declarations.path());
    crate::settings::withhold_keys(command.as_std_mut());
    let mut child = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(printed.try_clone()?)
        .process_group(0)
        .spawn()?;
    let _group = Group(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
    let ending = match tokio::time::timeout(timeout, child.wait()).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(status) => status?.to_string(),
        Err(_) => format!("it timed out after {timeout:?}"),
    };
    let mut start = Vec::new();
    printed.rewind()?;
    printed.take(QUOTED).read_to_end(&mut start)?;
    Err(io::Error::other(format!("{ending} {}", String::from_utf8_lossy(&start)).trim()))
}
