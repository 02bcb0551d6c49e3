use std::path::Path;

use leftoff_core::{Deadline, Manifest, Omission, blocking};
use leftoff_driver::{Downloaded, Handoff};
use tracing::warn;

use crate::args::Timeouts;
use crate::failure::{COMPLETE, FAILED, PARTIAL, Result};
use crate::output::{Output, count, shown, size};
use crate::progress::showing;
use crate::settings::{Settings, is_handoff_on};

/// What a command does in place of its work while handoff is off.
pub(super) fn stay_inert(output: Output) -> Result<u8> {
    warn!("doing nothing, since LEFTOFF_HANDOFF is off");
    output.print(&(), Vec::new)?;
    Ok(COMPLETE)
}

pub(super) async fn snapshot(
    settings: &Settings,
    timeouts: &Timeouts,
    output: Output,
) -> Result<u8> {
    if !is_handoff_on() {
        return stay_inert(output);
    }
    let options = timeouts.over(settings.options());
    let (pipeline, is_new) =
        (settings.pipeline_to_store(options.clone())?, settings.task()?.is_none());
    let handoff = match showing(&options.progress, pipeline.snapshot()).await? {
        Handoff::Unchanged(stored) if output.json => {
            let (store, by) = (pipeline.store(), Deadline::after(options.upload_timeout));
            Handoff::Unchanged(stored.whole(store.sink(), pipeline.task(), by).await?.into())
        }
        handoff => handoff,
    };
    let (task, id) = (pipeline.task(), |manifest: &Manifest| {
        manifest.id.clone().map(String::from).unwrap_or_default()
    });
    if is_new && handoff.manifest().is_some() {
        settings.workspace()?.pin(Some(task))?;
    }
    let pinned = is_new.then(|| {
        format!("This workspace's task is now {task}. `leftoff restore` in another clone gets it.")
    });
    output.print(&handoff.manifest(), || match &handoff {
        Handoff::Stored(manifest) => vec![format!(
            "Stored {} of {task} in {}: {}",
            id(manifest),
            pipeline.store().sink().capabilities().location,
            contents(manifest)
        )]
        .into_iter()
        .chain(pinned)
        .collect(),
        Handoff::Unchanged(stored) => {
            vec![format!("Nothing has changed since {} of {task}", id(&stored.manifest))]
        }
        Handoff::NothingDeclared => Vec::new(),
    })?;
    Ok(if handoff.manifest().is_none_or(|manifest| manifest.complete) { COMPLETE } else { PARTIAL })
}

pub(super) async fn preview(
    settings: &Settings,
    timeouts: &Timeouts,
    output: Output,
) -> Result<u8> {
    let pipeline = settings.pipeline_to_store(timeouts.over(settings.options()))?;
    let (preview, workspace) = (pipeline.preview().await?, settings.workspace()?);
    output.print(&preview, || {
        let (root, store) = (workspace.root(), pipeline.store().sink().capabilities().location);
        let mut lines = vec![format!("Would store {} in {store}", size(preview.bytes))];
        lines.extend(preview.travels.iter().map(|it| match (&it.what, shown(&it.path, root)) {
            (Some(what), _) if it.path == root => format!("  send {what}"),
            (Some(what), path) => format!("  send {path}: {what}"),
            (None, path) => format!("  send {path}"),
        }));
        for (verb, omissions) in
            [("withhold", &preview.withheld), ("leave out", &preview.omissions)]
        {
            let shown = omissions
                .iter()
                .map(|it| Omission { path: shown(&it.path, root).into(), ..it.clone() });
            lines.extend(shown.map(|omission| format!("  {verb} {omission}")));
        }
        lines.extend(
            (!preview.withheld.is_empty())
                .then(|| "`--send PATH` lets a credential travel.".into()),
        );
        lines
    })?;
    Ok(COMPLETE)
}

fn contents(manifest: &Manifest) -> String {
    let files = manifest.files.iter().filter(|file| file.outcome.uploaded).count();
    let files = if files > 0 { format!(", {}", count(files, "whole file")) } else { String::new() };
    format!("{}{files}, {}", count(manifest.repos.len(), "repository"), size(manifest.size()))
}

pub(super) async fn download(
    settings: &Settings,
    to: &Path,
    snapshot: Option<&str>,
    output: Output,
) -> Result<u8> {
    if !is_handoff_on() {
        return stay_inert(output);
    }
    let options = settings.options();
    let pipeline = settings.pipeline_to_restore(options.clone()).await?;
    let (to, snapshot) = (std::path::absolute(to)?, pipeline.named(snapshot).await?);
    let downloaded = showing(&options.progress, pipeline.download(&to, snapshot.as_ref())).await?;
    // Off the runtime, so that a full pipe does not hold up a signal.
    blocking(move || tell(&downloaded, output)).await
}

fn tell(downloaded: &Downloaded, output: Output) -> Result<u8> {
    downloaded.doubts.iter().for_each(|doubt| warn!("{doubt}"));
    let landed = downloaded.attachments_dir.as_ref();
    output.print(downloaded, || {
        landed
            .map(|folder| {
                format!(
                    "Downloaded {} to {}",
                    count(downloaded.files.len(), "file"),
                    folder.join("handoff").display()
                )
            })
            .into_iter()
            .collect()
    })?;
    Ok(match landed {
        None => FAILED,
        Some(_) if downloaded.failed.is_empty() && downloaded.doubts.is_empty() => COMPLETE,
        Some(_) => PARTIAL,
    })
}
