//! Saying what should travel, and under which task.

use leftoff_core::Task;
use leftoff_driver::Declarer;
use serde_json::json;
use tracing::warn;

use super::snapshot::stay_inert;
use crate::args::{Declare, Timeouts};
use crate::failure::{COMPLETE, Result};
use crate::output::Output;
use crate::settings::{Settings, is_handoff_on, named_task};

pub(super) fn declare(settings: &Settings, args: &Declare, output: Output) -> Result<u8> {
    if !is_handoff_on() {
        return stay_inert(output);
    }
    let (workspace, options) = (settings.workspace()?, settings.options(&Timeouts::default()));
    // With neither a task nor a file, this would go to a file that all workspaces share.
    let task =
        if options.declarations_file.is_some() { None } else { Some(settings.required_task()?) };
    let declarer = Declarer::new(&workspace, task.as_ref(), &options);
    let folder = settings.global.workspace.clone().unwrap_or_default();
    let mut added =
        declarer.declare(&args.paths.iter().map(|path| folder.join(path)).collect::<Vec<_>>())?;
    if args.scan {
        added += declarer.scan(&options)?;
    }
    output
        .print(&json!({ "added": added, "file": declarer.path().to_string_lossy() }), Vec::new)?;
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
    match named_task(&settings.global)? {
        Some(named) if name.as_ref().is_some_and(|name| *name != named) => {
            warn!("the environment names the task {named}, which wins over the pinned one")
        }
        None if task.is_none() && !clear => {
            warn!("no task is set; pin one with `leftoff task NAME`")
        }
        _ => {}
    }
    output.print(&json!({ "task": task, "pinned": pinned }), || {
        name.or(task.clone()).iter().map(Task::to_string).collect()
    })?;
    Ok(COMPLETE)
}
