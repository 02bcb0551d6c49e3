//! What the environment says.

use std::path::PathBuf;

use leftoff_core::Task;
use leftoff_runs::RunId;

use super::Choices;
use crate::{Result, variables};

/// An environment variable. An empty one counts as unset, as shells and CI systems often leave them.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().into_owned()).filter(|value| !value.is_empty())
}

/// False if the environment says that nothing is to be declared or uploaded.
pub fn is_handoff_on() -> bool {
    !variable(variables::HANDOFF).is_some_and(|value| {
        ["off", "0", "false", "no"].iter().any(|off| value.trim().eq_ignore_ascii_case(off))
    })
}

/// The task that the choices name, or else the environment.
pub fn named_task(choices: &Choices) -> Result<Option<Task>> {
    let from_variable =
        || variable(variables::TASK).or_else(|| variable("OZ_RUN_ID")).map(Task::try_from);
    Ok(choices.task.clone().map(Ok).or_else(from_variable).transpose()?)
}

/// The workspace of the run that this process is part of, wherever the agent has gone since.
pub fn enclosing_workspace() -> Option<PathBuf> {
    // If it has been renamed, the working folder is the better guide.
    std::env::var_os(variables::WORKSPACE).map(PathBuf::from).filter(|root| root.exists())
}

/// The run that this process is part of.
pub fn enclosing_run() -> Result<Option<RunId>> {
    Ok(variable(variables::RUN).map(|id| id.parse()).transpose()?)
}
