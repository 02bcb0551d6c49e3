//! Taking one run's edits back.

use leftoff_core::Cancel;
use leftoff_driver::runs::{Attribution, Error as RunsError, RunId, UndoOptions, Undone};
use leftoff_driver::{Driver, Error, FailureKind};
use tracing::warn;

use super::history::letter;
use super::timeline::absolute;
use crate::args::Undo;
use crate::failure::{COMPLETE, Failure, PARTIAL, Result};
use crate::output::{Output, count, quoted};
use crate::settings::Settings;

pub(super) async fn undo(settings: &Settings, args: Undo, output: Output) -> Result<u8> {
    let (driver, mut how, cancel) = (settings.driver()?, UndoOptions::default(), Cancel::default());
    (how.dry_run, how.all) = (args.dry_run, args.all);
    how.paths = absolute(settings, &driver, &args.paths);
    let id = match &args.run {
        Some(run) => local_run(&driver, run).await?,
        None => driver.runs().last_to_undo(&how, &cancel).map_err(Error::from)?.ok_or_else(|| {
            Failure::new(FailureKind::NotFound, "no run here has any edit left to take back")
                .hint("`leftoff log` lists the runs, and `leftoff timeline` the moments to rewind to")
        })?,
    };
    let run = quoted(id.as_str().as_ref());
    let undone =
        driver.runs().undo_with(&id, &how, &cancel).map_err(|error| advised(error, &run))?;
    undone.run.iter().for_each(|undo| driver.send_later(undo));
    for spared in &undone.spared {
        warn!("{} is left alone: {}", spared.path, spared.reason);
    }
    if !args.all && undone.spared.iter().any(|it| it.attribution == Attribution::Unknown) {
        warn!("`leftoff undo {run} --all` also takes back what someone else may have edited");
    }
    output.print(&undone, || describe(&driver, &id, &undone, args.dry_run))?;
    // Another run's files were never this one's to take back.
    let is_whole = undone.spared.iter().all(|spared| spared.attribution == Attribution::Other);
    Ok(if is_whole { COMPLETE } else { PARTIAL })
}

async fn local_run(driver: &Driver, start: &str) -> Result<RunId> {
    let error = match driver.runs().resolve(start) {
        Ok(id) => return Ok(id),
        Err(error) => Error::from(error),
    };
    let id = driver.history().find(start).await.map_err(|_| error)?.summary.id;
    let cause = format!("{id} ran on another machine or clone, so it cannot be undone here");
    let run = quoted(id.as_str().as_ref());
    Err(Failure::new(FailureKind::Refused, cause).hint(format!(
        "`leftoff diff {run} | git apply --reverse` takes back its edits to text files"
    )))
}

fn advised(error: RunsError, run: &str) -> Failure {
    let hint = match error {
        RunsError::Conflicts(_) => format!(
            "undo the later runs first; or `leftoff undo {run} -- PATH` takes back other files, \
             and `leftoff rewind {run} -- PATH` gives up the later edits"
        ),
        RunsError::StillOpen(_) => {
            format!("if its agent has stopped, `leftoff end {run}` closes it")
        }
        RunsError::NotCaptured(_) | RunsError::Damaged(_) => {
            format!("`leftoff rewind {run}` goes back to the moment before it")
        }
        _ => return Error::from(error).into(),
    };
    Failure::from(Error::from(error)).hint(hint)
}

fn describe(driver: &Driver, id: &RunId, undone: &Undone, dry_run: bool) -> Vec<String> {
    let title = driver.runs().get(id.as_str()).ok().and_then(|record| record.summary.title);
    let run = format!("{id}{}", title.map(|title| format!(" ({title:.60})")).unwrap_or_default());
    if undone.files.is_empty() {
        return vec![format!("There is nothing of {run} to take back")];
    }
    let verb = if dry_run { "Would take back" } else { "Took back" };
    let (files, root) = (count(undone.files.len(), "file"), driver.workspace().root().display());
    let mut lines = vec![format!("{verb} the edits of {run} to {files} in {root}")];
    lines.extend(undone.files.iter().map(|file| {
        let note = if file.merged { "  keeping other edits" } else { "" };
        format!("  {} {}{note}", letter(file.kind), file.path)
    }));
    lines.extend(undone.run.iter().map(|undo| format!("`leftoff undo {undo}` brings them back.")));
    lines
}
