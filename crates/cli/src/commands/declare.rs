//! Saying what should travel, and under which task.

use leftoff_core::Task;
use leftoff_driver::{Declarer, Driver, Error, Workspace};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use super::snapshot::stay_inert;
use crate::args::Declare;
use crate::failure::{COMPLETE, Result};
use crate::output::Output;
use crate::settings::{Settings, enclosing_run, enclosing_workspace, is_handoff_on, named_task};

/// What was declared.
#[derive(Serialize, JsonSchema)]
pub(super) struct Declared {
    /// How many declarations are new.
    added: usize,
    /// The declarations file.
    file: Option<String>,
}

/// A workspace's task.
#[derive(Serialize, JsonSchema)]
pub(super) struct Tasked {
    /// The one in force.
    task: Option<Task>,
    pinned: Option<Task>,
}

pub(super) fn declare(settings: &Settings, args: &Declare, output: Output) -> Result<u8> {
    let workspace = match enclosing_workspace().filter(|_| settings.choices.workspace.is_none()) {
        Some(root) => Workspace::at(&root, settings.state.clone())?,
        None => settings.workspace()?,
    };
    let (folder, options) =
        (settings.choices.workspace.clone().unwrap_or_default(), settings.options());
    let paths: Vec<_> = args.paths.iter().map(|path| folder.join(path)).collect();
    let run = args.run.clone().or(enclosing_run()?);
    if let Some(run) = &run {
        let own: Vec<_> = paths.iter().map(|path| workspace.relative(path)).collect();
        match Driver::local(workspace.clone()).runs().claim(run, &own) {
            Err(error) if args.run.is_some() => return Err(Error::from(error).into()),
            _ => {}
        }
    }
    // With neither a task nor a file, declarations would go to a file that all workspaces share.
    let task = settings.task()?;
    match (is_handoff_on(), task.is_some() || options.declarations_file.is_some()) {
        (true, true) => {}
        _ if run.is_some() => {
            return Ok(output
                .print(&Declared { added: 0, file: None }, Vec::new)
                .map(|()| COMPLETE)?);
        }
        (false, _) => return stay_inert(output),
        (true, false) => drop(settings.required_task()?),
    }
    let declarer = Declarer::new(&workspace, task.as_ref(), &options);
    let mut added = match &args.kind {
        Some(kind) => declarer.declare_as(kind, &paths)?,
        None => declarer.declare(&paths)?,
    };
    if args.scan {
        added += declarer.scan(&options)?;
    }
    output
        .print(&Declared { added, file: Some(declarer.path().display().to_string()) }, Vec::new)?;
    Ok(COMPLETE)
}

pub(super) fn task(
    settings: &Settings,
    name: Option<Task>,
    clear: bool,
    output: Output,
) -> Result<u8> {
    let workspace = settings.workspace()?;
    if name.is_some() || clear {
        workspace.pin(name.as_ref())?;
    }
    let (task, pinned) = (settings.task()?, workspace.pinned_task());
    match named_task(&settings.choices)? {
        Some(named) if name.as_ref().is_some_and(|name| *name != named) => {
            warn!("the environment names the task {named}, which wins over the pinned one")
        }
        None if task.is_none() && !clear => {
            warn!("no task is set; pin one with `leftoff task NAME`")
        }
        _ => {}
    }
    output.print(&Tasked { task: task.clone(), pinned }, || {
        name.or(task.clone()).iter().map(Task::to_string).collect()
    })?;
    Ok(COMPLETE)
}
