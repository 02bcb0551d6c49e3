//! The JSON lines of `oz agent run`. They carry no call ids, so outcomes are paired with calls in
//! order. A diff's headers are the better source of paths, being resolved. The call adds only
//! the files that have no diff, such as a new empty one.

use std::collections::{HashSet, VecDeque};
use std::ffi::OsStr;
use std::mem;
use std::path::{Component, Path, PathBuf};

use leftoff_core::{HookEvent, HookReport, OutputReader};
use leftoff_hook_support::{Raw, decode, from_object};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::{diff, result};

const EDIT_TOOL: &str = "edit_files";
/// Only this much of a line of output is kept.
const LONGEST_LINE: usize = 16 << 20;
/// Calls that await their outcome are forgotten, oldest first, beyond this many bytes.
const PENDING_BYTES: usize = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Line<'a> {
    r#type: Raw<'a>,
    tool: Raw<'a>,
    file_paths: Raw<'a>,
    command: Raw<'a>,
    diff: Raw<'a>,
    conversation_id: Raw<'a>,
    #[serde(alias = "working_dir")]
    cwd: Raw<'a>,
}

struct Call {
    tool: String,
    paths: Vec<String>,
}

impl Call {
    fn size(&self) -> usize {
        let paths = self.paths.iter().map(|path| size_of::<String>() + path.len());
        size_of::<Self>() + self.tool.len() + paths.sum::<usize>()
    }
}

/// What the lines so far have said.
#[derive(Default)]
pub(crate) struct Run {
    pending: VecDeque<Call>,
    pending_bytes: usize,
    report: HookReport,
}

impl Run {
    /// Reads one JSON value: a line of the stream, or a result.
    pub(crate) fn read(&mut self, json: &str) -> serde_json::Result<()> {
        let Ok(line) = from_object::<Line>(json) else {
            // `"Cancelled"` is a result too.
            return serde_json::from_str::<IgnoredAny>(json).map(drop);
        };
        if let Some(session) = line.conversation_id.text() {
            self.report.session = Some(session.into());
        }
        if let Some(cwd) = line.cwd.text() {
            self.report.cwd = Some(cwd.into());
        }
        let tool = line.tool.text().unwrap_or_default();
        match &*line.r#type.text().unwrap_or_default() {
            "tool_call" => {
                // Oz waits for no reader. A late look at an edit's files would find them written,
                // so only commands are announced.
                let command = match &*tool {
                    "run_command" => line.command.text(),
                    // What is typed into a running command is not shown.
                    "write_to_command" => Some(tool.clone()),
                    _ => None,
                };
                self.report.events.extend(command.and_then(HookEvent::command_starting));
                let paths = line.file_paths.texts();
                self.begin(Call { tool: tool.into(), paths: paths.map(Into::into).collect() });
            }
            "tool_result" => self.succeed(&tool, &line.diff.text().unwrap_or_default()),
            "tool_error" | "tool_canceled" | "tool_cancelled" => drop(self.end(0)),
            _ => self.report.events.extend(HookEvent::edited(result::updated_files(json))),
        }
        Ok(())
    }

    /// The events since the last time.
    pub(crate) fn take_report(&mut self) -> HookReport {
        let events = mem::take(&mut self.report.events);
        HookReport { events, ..self.report.clone() }
    }

    fn begin(&mut self, call: Call) {
        self.pending_bytes += call.size();
        self.pending.push_back(call);
        while self.pending_bytes > PENDING_BYTES {
            self.end(0);
        }
    }

    fn end(&mut self, index: usize) -> Option<Call> {
        self.pending.remove(index).inspect(|call| self.pending_bytes -= call.size())
    }

    fn succeed(&mut self, tool: &str, diff: &str) {
        let files = if tool == EDIT_TOOL { diff::files(diff) } else { Vec::new() };
        let endings: HashSet<_> = files.iter().flat_map(|file| endings(file.path)).collect();
        let in_diff = |path: &String| endings.contains(&names(path));
        // A call whose outcome was lost must not take this one, so a call that fits goes first.
        let calls = || self.pending.iter().enumerate().filter(|(_, call)| call.tool == tool);
        let fitting = calls().find(|(_, call)| call.paths.iter().any(in_diff));
        // A rename can be headed by its target while its call names only the source, which is gone.
        let names_written_files = fitting.is_some() || files.is_empty();
        let index = fitting.or_else(|| calls().next()).map(|(index, _)| index);
        let call = index.and_then(|index| self.end(index)).filter(|_| names_written_files);
        if tool == EDIT_TOOL {
            let written = files.iter().filter(|file| !file.deleted).map(|file| file.path.into());
            let without_diff = call.into_iter().flat_map(|call| call.paths).filter(|p| !in_diff(p));
            self.report.events.extend(HookEvent::edited(written.chain(without_diff)));
        }
    }
}

/// The components that a path still has, last, once it is resolved.
fn names(path: &str) -> PathBuf {
    let mut names = PathBuf::new();
    for component in Path::new(path.strip_prefix("~/").unwrap_or(path)).components() {
        match component {
            Component::ParentDir => drop(names.pop()),
            Component::CurDir => {}
            other => names.push(other),
        }
    }
    names
}

/// The [`names`] of every path that could have been resolved to this one.
fn endings(path: &str) -> Vec<PathBuf> {
    /// Bounds the work, which grows with the square of the depth.
    const DEEPEST: usize = 64;
    let whole = names(path);
    let parts: Vec<&OsStr> = whole.iter().collect();
    let starts = parts.len().saturating_sub(DEEPEST)..parts.len();
    starts.map(|start| parts[start..].iter().collect()).chain([whole.clone()]).collect()
}

/// Cuts output into lines for a [`Run`].
#[derive(Default)]
pub(crate) struct Lines {
    run: Run,
    line: Vec<u8>,
}

impl Lines {
    fn end_line(&mut self) {
        let line = mem::take(&mut self.line);
        if line.len() < LONGEST_LINE {
            // Other programs print here too.
            let _ = self.run.read(&decode(&line));
        } else {
            // A line this long was cut inside its last field. The fields before it still say
            // which call ended, and that call has the paths.
            let text = decode(&line);
            let head = text.rfind("\":\"").map_or("", |end| &text[..end]);
            let _ = self.run.read(&format!("{head}\":null}}"));
        }
    }
}

impl OutputReader for Lines {
    fn feed(&mut self, bytes: &[u8]) -> HookReport {
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            let room = LONGEST_LINE - self.line.len();
            self.line.extend_from_slice(&piece[..piece.len().min(room)]);
            if piece.ends_with(b"\n") {
                self.end_line();
            }
        }
        self.run.take_report()
    }

    fn finish(&mut self) -> HookReport {
        self.end_line();
        self.run.take_report()
    }
}
