//! Why something is not working.

use std::time::Duration;

use jiff::Timestamp;
use leftoff_core::{Deadline, EditHook, HookScope, Registry, Task, heads};
use leftoff_driver::Workspace;
use leftoff_driver::install::{InstallError, State};
use schemars::JsonSchema;
use serde::Serialize;

use super::harness::install_command;
use crate::failure::{COMPLETE, FAILED, Result};
use crate::output::{Output, age};
use crate::settings::{Settings, is_handoff_on, named_task};

const STORE_PATIENCE: Duration = Duration::from_secs(10);
const FAILURES_SHOWN: usize = 5;

#[derive(Serialize, JsonSchema)]
pub(super) struct Diagnosis {
    workspace: Option<String>,
    task: Option<Task>,
    handoff: bool,
    config: String,
    git: Option<String>,
    store: Store,
    harnesses: Vec<Harness>,
    log: String,
    last_failures: Vec<String>,
    problems: Vec<String>,
}

#[derive(Default, Serialize, JsonSchema)]
struct Store {
    location: Option<String>,
    /// The id of the key that it is encrypted with.
    key: Option<String>,
    reachable: bool,
    #[schemars(with = "Option<String>")]
    last_snapshot: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
struct Harness {
    name: &'static str,
    #[serde(skip)]
    has_settings: bool,
    installed: Vec<String>,
    #[schemars(with = "Option<String>")]
    last_fired: Option<Timestamp>,
    next_steps: Vec<&'static str>,
}

pub(super) async fn doctor(settings: &Settings, output: Output) -> Result<u8> {
    let mut problems = Vec::new();
    let workspace = settings.workspace().inspect_err(|error| problems.push(error.to_string())).ok();
    let task = named_task(&settings.choices)
        .inspect_err(|error| problems.push(error.to_string()))
        .ok()
        .and_then(|named| named.or_else(|| workspace.as_ref()?.pinned_task()));
    let git = std::process::Command::new("git")
        .arg("--version")
        .output()
        .map(|version| String::from_utf8_lossy(&version.stdout).trim().to_owned());
    let log = std::fs::read_to_string(settings.state.log_path()).unwrap_or_default();
    let mut store = Store::default();
    if let Err(failure) = check_store(settings, task.as_ref(), &mut store).await {
        problems.push(format!("the store cannot be used: {}", failure.message));
    }
    let diagnosis = Diagnosis {
        workspace: workspace.as_ref().map(|workspace| workspace.root().display().to_string()),
        task,
        handoff: is_handoff_on(),
        config: settings.config_path.display().to_string(),
        git: git
            .inspect_err(|error| {
                problems.push(format!("the git program cannot be started: {error}"))
            })
            .ok(),
        store,
        harnesses: Registry::hooks()?
            .into_iter()
            .map(|hook| check_harness(settings, workspace.as_ref(), hook, &mut problems))
            .collect(),
        log: settings.state.log_path().display().to_string(),
        last_failures: log
            .lines()
            .skip(log.lines().count().saturating_sub(FAILURES_SHOWN))
            .map(Into::into)
            .collect(),
        problems,
    };
    output.print(&diagnosis, || diagnosis.lines())?;
    Ok(if diagnosis.problems.is_empty() { COMPLETE } else { FAILED })
}

async fn check_store(settings: &Settings, task: Option<&Task>, store: &mut Store) -> Result<()> {
    let sink = settings.sink()?;
    let capabilities = sink.capabilities();
    store.location = Some(capabilities.location);
    store.key = sink.privacy().key_ids.into_iter().next();
    if let Some(existing) = capabilities
        .folder
        .as_ref()
        .and_then(|folder| folder.ancestors().find(|folder| folder.exists()))
    {
        rustix::fs::access(existing.join("."), rustix::fs::Access::WRITE_OK)
            .map_err(std::io::Error::from)?;
    }
    if is_handoff_on() {
        let latest = sink
            .latest(task.unwrap_or(&"leftoff-doctor".parse()?), Deadline::after(STORE_PATIENCE))
            .await?;
        (store.reachable, store.last_snapshot) = (
            true,
            heads(&latest).first().and_then(|head| head.stored_at.or(head.manifest.created_at)),
        );
    }
    Ok(())
}

fn check_harness(
    settings: &Settings,
    workspace: Option<&Workspace>,
    hook: &dyn EditHook,
    problems: &mut Vec<String>,
) -> Harness {
    let name = hook.name();
    let mut harness = Harness {
        name,
        has_settings: false,
        installed: Vec::new(),
        last_fired: workspace.and_then(|workspace| workspace.last_hook(name)),
        next_steps: Vec::new(),
    };
    for scope in [HookScope::Project, HookScope::User] {
        let program = std::env::current_exe().unwrap_or_default();
        let Ok(installer) = settings.installer(program, scope) else { continue };
        let status = installer.status(hook, scope);
        harness.has_settings |= !matches!(status, Err(InstallError::Unsupported(_)));
        match status {
            Ok(status) if status.state != State::Absent => {
                problems.extend(fault(&status.state).map(|fault| {
                    let (file, command) = (status.file.display(), install_command(hook, scope));
                    let steps = status.next_steps.join(" ");
                    format!("{file} {fault}; run `{command}` again. {steps}").trim_end().into()
                }));
                harness.installed.push(status.file.display().to_string());
                harness.next_steps = status.next_steps;
            }
            Ok(_) | Err(InstallError::Unsupported(_)) => {}
            Err(error) => problems.push(error.to_string()),
        }
    }
    harness
}

/// Why settings must be installed again.
fn fault(state: &State) -> Option<&'static str> {
    match state {
        State::Elsewhere { program } | State::Outdated { program } if !program.exists() => {
            Some("calls a leftoff that is gone")
        }
        State::Outdated { .. } => Some("has hooks that are out of date, and may miss commands"),
        _ => None,
    }
}

impl Diagnosis {
    fn lines(&self) -> Vec<String> {
        let or_none = |value: &Option<String>| value.clone().unwrap_or("none".into());
        let reach = match self.store {
            Store { reachable: false, .. } => "not reached".into(),
            Store { last_snapshot: None, .. } => "reachable".into(),
            Store { last_snapshot, .. } => {
                format!("reachable, last snapshot {}", age(last_snapshot))
            }
        };
        let mut lines = vec![
            format!("Workspace  {}", or_none(&self.workspace)),
            format!(
                "Task       {}",
                self.task.as_ref().map_or(
                    "none, so runs are recorded but not handed off".into(),
                    Task::to_string
                )
            ),
            format!("Handoff    {}", if self.handoff { "on" } else { "off, by LEFTOFF_HANDOFF" }),
            format!("Store      {} ({reach})", or_none(&self.store.location)),
            format!("Key        {}", or_none(&self.store.key)),
            format!("Config     {}", self.config),
            format!("Git        {}", or_none(&self.git)),
        ];
        for Harness { name, has_settings, installed, last_fired, next_steps } in &self.harnesses {
            let hooked = if !has_settings {
                "needs no hook installed".into()
            } else if installed.is_empty() {
                "has no leftoff hook".into()
            } else {
                format!("hook installed in {}", installed.join(" and "))
            };
            lines.push(format!(
                "{name:10} {hooked}; {}",
                last_fired.map_or("never fired here".into(), |time| format!(
                    "last fired {}",
                    age(Some(time))
                ))
            ));
            lines.extend(
                next_steps
                    .iter()
                    .filter(|_| last_fired.is_none())
                    .map(|step| format!("           {step}")),
            );
        }
        lines.extend(
            (!self.last_failures.is_empty()).then(|| format!("Last failures, from {}:", self.log)),
        );
        lines.extend(self.last_failures.iter().map(|line| format!("  {line}")));
        lines.extend(self.problems.iter().map(|problem| format!("Problem: {problem}")));
        lines
    }
}
