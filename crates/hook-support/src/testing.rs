//! Checks for the tests of a hook. They panic when the hook fails them.

use std::path::{Path, PathBuf};

use leftoff_core::{EditHook, HookEvent, HookReport, Payload};

/// Each event of a series of payloads, one to a line, as short text, but for the
/// [starts of tools](tool_starts). A path is joined to the payload's folder.
pub fn events(hook: &dyn EditHook, event: Option<&str>, payloads: &str) -> Vec<String> {
    described(hook, event, payloads, |event, session, cwd| {
        Some(match event {
            HookEvent::SessionStarted => format!("start {session} in {}", cwd.display()),
            HookEvent::TurnStarted { prompt } => {
                format!("turn {}", prompt.as_deref().unwrap_or("?"))
            }
            HookEvent::FilesEdited(paths) => listed(&paths, cwd),
            HookEvent::TurnEnded => "turn end".to_owned(),
            HookEvent::SessionEnded => format!("end {session}"),
            _ => return None,
        })
    })
}

/// The same for the events that come before a tool runs: `$` and a command, or an edit's paths.
pub fn tool_starts(hook: &dyn EditHook, event: Option<&str>, payloads: &str) -> Vec<String> {
    described(hook, event, payloads, |event, _, cwd| match event {
        HookEvent::CommandStarting { command } => Some(format!("$ {command}")),
        HookEvent::EditStarting(paths) => Some(listed(&paths, cwd)),
        _ => None,
    })
}

/// The commands whose ends a series of payloads reports.
pub fn command_ends(hook: &dyn EditHook, payloads: &str) -> Vec<String> {
    described(hook, None, payloads, |event, _, _| match event {
        HookEvent::CommandEnded { command } => Some(command),
        _ => None,
    })
}

fn described(
    hook: &dyn EditHook,
    event: Option<&str>,
    payloads: &str,
    describe: impl Fn(HookEvent, &str, &Path) -> Option<String>,
) -> Vec<String> {
    let mut lines = Vec::new();
    for payload in payloads.lines() {
        let HookReport { session, cwd, events } =
            hook.parse(Payload { bytes: payload.as_bytes(), event }).expect(payload);
        let (session, cwd) = (session.as_deref().unwrap_or("?"), cwd.unwrap_or_default());
        lines.extend(events.into_iter().filter_map(|event| describe(event, session, &cwd)));
    }
    lines
}

fn listed(paths: &[PathBuf], cwd: &Path) -> String {
    paths.iter().map(|path| cwd.join(path).display().to_string()).collect::<Vec<_>>().join(" + ")
}

/// Checks, for payloads that are JSON objects, one to a line, that a byte order mark, CRLF and
/// unknown fields change nothing, and that seeded damage causes no panic and no empty path.
pub fn check_robustness(hook: &dyn EditHook, payloads: &str) {
    let parse = |bytes: &[u8]| hook.parse(Payload { bytes, event: None });
    let pieces = ["\"", "\\", "{", "}", "[", "null", "\\ud83d", "é", "\\n*** ", ",", ":", "\n"];
    let mut random = fastrand::Rng::with_seed(1);
    for payload in payloads.lines() {
        let unknown = b"\xef\xbb\xbf{\r\n\"new\": [{\"cwd\": 1e999}, \"\\ud83d \xff\"],\r\n";
        let saved = [unknown, &payload.as_bytes()[1..], b"\r\n"].concat();
        assert_eq!(parse(&saved).expect(payload), parse(payload.as_bytes()).expect(payload));

        for _ in 0..200 {
            let mut bytes = payload.as_bytes().to_vec();
            for _ in 0..random.usize(1..4) {
                let start = random.usize(..=bytes.len());
                let end = bytes.len().min(start + random.usize(..12));
                let new = match random.u8(..3) {
                    0 => Vec::new(),
                    1 => vec![random.u8(..)],
                    _ => pieces[random.usize(..pieces.len())].into(),
                };
                bytes.splice(start..end, new);
            }
            for event in parse(&bytes).unwrap_or_default().events {
                if let HookEvent::EditStarting(paths) | HookEvent::FilesEdited(paths) = event {
                    assert!(paths.iter().all(|path| !path.as_os_str().is_empty()), "{bytes:?}");
                }
            }
        }
    }
}
