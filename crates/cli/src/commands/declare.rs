//! Saying what should travel, and under which task.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use leftoff_core::{Declaration, Task, text};
use leftoff_driver::{Declarer, Driver, Error, FailureKind, Workspace};
use schemars::JsonSchema;
use serde::Serialize;
use tracing::warn;

use super::snapshot::stay_inert;
use crate::args::Declare;
use crate::failure::{COMPLETE, Failure, Result};
use crate::output::{Output, count, tell};
use crate::settings::{Settings, enclosing_run, enclosing_workspace, is_handoff_on, named_task};

/// What was declared.
#[derive(Serialize, JsonSchema)]
pub(super) struct Declared {
    /// How many declarations are new.
    added: usize,
    /// The declarations file.
    file: Option<String>,
}

/// One declaration.
#[derive(Serialize, JsonSchema)]
pub(super) struct ListedDeclaration {
    kind: String,
    path: String,
}

/// What was taken back.
#[derive(Serialize, JsonSchema)]
pub(super) struct Undeclared {
    /// How many declarations.
    removed: usize,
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
    if args.list || args.remove {
        let declarer = Declarer::new(&workspace, settings.task()?.as_ref(), &options);
        return if args.list { list(&declarer, output) } else { remove(&declarer, &paths, output) };
    }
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
    if !output.json {
        tell(|| {
            format!(
                "Declared {}. `leftoff snapshot` sends all that `leftoff declare --list` shows.",
                count(added, "new path")
            )
        });
    }
    Ok(COMPLETE)
}

fn list(declarer: &Declarer, output: Output) -> Result<u8> {
    let listed = |Declaration { kind, path }| ListedDeclaration {
        kind,
        path: text::encode(path.as_os_str().as_bytes()).into(),
    };
    let all: Vec<_> = declarer.list()?.into_iter().map(listed).collect();
    output.print(&all, || all.iter().map(|it| format!("{:6} {}", it.kind, it.path)).collect())?;
    if all.is_empty() && !output.json {
        tell(|| "Nothing is declared. All that git does not ignore travels anyway.".into());
    }
    Ok(COMPLETE)
}

fn remove(declarer: &Declarer, paths: &[PathBuf], output: Output) -> Result<u8> {
    let removed = declarer.remove(paths)?;
    if removed == 0 {
        let failure = Failure::new(FailureKind::NotFound, "nothing is declared there");
        return Err(failure.hint("`leftoff declare --list` shows what is"));
    }
    output.print(&Undeclared { removed }, || {
        vec![format!("Took back {}", count(removed, "declaration"))]
    })?;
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
