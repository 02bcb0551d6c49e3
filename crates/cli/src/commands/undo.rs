//! Taking one run's edits back.

use leftoff_core::Cancel;
use leftoff_driver::runs::Attribution;
use leftoff_driver::{Error, FailureKind};
use tracing::warn;

use super::history::letter;
use crate::failure::{COMPLETE, Failure, PARTIAL, Result};
use crate::output::{Output, count};
use crate::settings::Settings;

pub(super) async fn undo(
    settings: &Settings,
    run: &str,
    dry_run: bool,
    output: Output,
) -> Result<u8> {
    let driver = settings.driver()?;
    let id = match driver.runs().resolve(run) {
        Ok(id) => id,
        Err(error) => {
            let stored = driver.history().find(run).await.map_err(|_| Error::from(error))?;
            let id = stored.summary.id;
            return Err(Failure::new(
                FailureKind::Refused,
                format!("{id} ran on another machine or clone, so it cannot be undone here"),
            )
            .hint("`leftoff diff RUN | git apply --reverse` takes back its edits to text files"));
        }
    };
    let undone = driver.runs().undo(&id, dry_run, &Cancel::default()).map_err(Error::from)?;
    undone.run.iter().for_each(|undo| driver.send_later(undo));
    undone
        .spared
        .iter()
        .for_each(|spared| warn!("{} is left alone: {}", spared.path, spared.reason));
    output.print(&undone, || {
        if undone.files.is_empty() {
            return vec![format!("There is nothing of {id} to take back")];
        }
        let verb = if dry_run { "Would take back" } else { "Took back" };
        let heading = format!(
            "{verb} the edits of {id} to {} in {}",
            count(undone.files.len(), "file"),
            driver.workspace().root().display()
        );
        let files = undone.files.iter().map(|file| {
            format!(
                "  {} {}{}",
                letter(file.kind),
                file.path,
                if file.merged { "  keeping later edits" } else { "" }
            )
        });
        [heading]
            .into_iter()
            .chain(files)
            .chain(undone.run.iter().map(|undo| format!("`leftoff undo {undo}` brings them back.")))
            .collect()
    })?;
    // Another run's files were never this one's to take back.
    Ok(if undone.spared.iter().all(|spared| spared.attribution == Attribution::Other) {
        COMPLETE
    } else {
        PARTIAL
    })
}
