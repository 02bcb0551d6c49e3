//! Storing a snapshot: blobs at once, then a manifest that says what really became of each.

use std::collections::HashMap;
use std::io;

use leftoff_core::{
    Blob, Cancel, CaptureContext, FileKind, Lineage, Manifest, NamedBlob, Omission, Outcome,
    PutOutcome, Reason, Scratch, Transfer, Upload,
};
use leftoff_worktree::{Trail, read_steadily};
use tracing::warn;

use super::left_behind::Failures;
use super::survey::Gathered;
use super::{Prepared, within};
use crate::error::blocking;
use crate::held::{Held, Line, TaskFiles};
use crate::identity::Witness;
use crate::records::Parcel;
use crate::secrets::mask_errors;
use crate::{Pipeline, Result};

impl Pipeline {
    /// With `for_run_alone`, the snapshot takes no place in the task's history.
    pub(super) async fn upload(
        &self,
        prepared: Prepared,
        parcel: Parcel,
        for_run_alone: bool,
        files: TaskFiles,
    ) -> Result<Manifest> {
        let Prepared { mut surveyed, mut upload, line, held, deadline } = prepared;
        let id = line.next_id(upload.latest());
        let ordinal = upload
            .latest()
            .iter()
            .map(|stored| stored.manifest.ordinal)
            .max()
            .unwrap_or(0)
            .saturating_add(1);
        let ancestors = held.taken(&line);
        let mut settles = line.superseded.clone();
        settles.merge(&held.chosen_over);
        let mut superseded = line.superseded;
        if !for_run_alone {
            [&ancestors, &settles].into_iter().for_each(|more| superseded.merge(more));
        }
        let reserving = tokio::spawn(blocking({
            let (files, line) = (files.clone(), Line { last: Some(id.clone()), superseded });
            move || files.save_line(&line)
        }));

        let (print, context) = (surveyed.print, surveyed.context().clone());
        let run_blobs = parcel.blobs;
        let runs = parcel.runs.iter().flat_map(serde_json::to_value).collect();
        let gathering = blocking({
            let (before, reserved) = (
                held.listed.clone(),
                run_blobs.iter().map(|blob| blob.name.clone()).collect::<Vec<_>>(),
            );
            move || Ok((surveyed.note_left_behind(&before), surveyed.gather(&reserved)))
        });
        let sent = async {
            let (remembered, mut gathered) = within(deadline, gathering).await?;
            gathered.blobs.extend(run_blobs);
            let total = gathered.blobs.iter().map(|named| named.blob.size()).sum();
            let transfer =
                self.options.progress.transfer("Uploading", total, deadline, &context.scratch);
            let outcomes = put(upload.as_mut(), &mut gathered, &transfer, &context).await?;
            reserving.await.map_err(io::Error::from)??;
            Result::<_>::Ok((remembered, gathered, outcomes))
        };
        let (mut listed, Gathered { manifest, blobs, drifted }, outcomes) = match sent.await {
            Ok(sent) => sent,
            Err(error) => {
                upload.abort().await;
                return Err(error);
            }
        };

        let mut manifest = Manifest {
            id: Some(id.clone()),
            task: Some(self.task.clone()),
            parent: held.id.clone(),
            gaps: held.gaps.clone().into(),
            ordinal,
            runs,
            unchanged: for_run_alone,
            ..manifest
        };
        (manifest.settles, manifest.ancestors) = (beyond(settles, &ancestors), ancestors);
        let is_exact = record_outcomes(&mut manifest, &blobs, outcomes) && !drifted;
        manifest.fingerprint = is_exact.then_some(print.work);
        if !manifest.complete {
            mask_errors(&mut manifest, &self.workspace.masker());
        }
        let (failures, root) = (Failures::of(&manifest), self.workspace.root());
        failures.correct(&mut listed, &held.listed);
        // Without its declarations, it may lack any file.
        let is_left_behind = |omission: &Omission| omission.reason == Reason::LeftBehind;
        manifest.degraded = failures.cost_work(root, &held.listed)
            || failures.cover(self.declarer().path())
                && manifest.omissions.iter().any(is_left_behind);
        upload.commit(&manifest).await?;

        let remembered = if for_run_alone {
            files.outline(self.workspace.places()).map_or(Ok(()), |parent| {
                files.save_held(
                    &Held { line_at: Some(id), ..held },
                    &parent.manifest,
                    &parent.blobs,
                )
            })
        } else {
            let held = Held {
                id: Some(id.clone()),
                ancestors: manifest.ancestors.clone(),
                print: is_exact.then_some(print),
                line_at: Some(id),
                gaps: held.gaps,
                witnesses: Witness::newest(root, &listed),
                listed,
                ..Held::default()
            };
            files.save_held(
                &held,
                &manifest,
                &blobs.into_iter().map(|named| (named.name, named.blob)).collect(),
            )
        };
        if let Err(error) = remembered {
            warn!("the snapshot is stored, but this workspace will not remember it: {error}");
        }
        Ok(manifest)
    }
}

/// `more`, unless it adds nothing to `known`.
fn beyond(more: Lineage, known: &Lineage) -> Lineage {
    let mut both = known.clone();
    both.merge(&more);
    if both == *known { Lineage::default() } else { more }
}

/// Puts every blob. A file that changed or moved since it was hashed is copied as it is now and put again.
async fn put(
    upload: &mut dyn Upload,
    gathered: &mut Gathered,
    transfer: &Transfer,
    context: &CaptureContext,
) -> Result<Vec<PutOutcome>> {
    let mut outcomes = upload.put(&gathered.blobs, transfer).await;
    let files: std::collections::HashSet<_> =
        gathered.manifest.files.iter().filter_map(|file| file.snapshot_file.as_ref()).collect();
    let changed =
        outcomes.iter().zip(&gathered.blobs).enumerate().filter(|(_, (outcome, named))| {
            matches!(outcome, PutOutcome::Unreadable(_)) && files.contains(&named.name)
        });
    let changed: Vec<_> = changed
        .filter_map(|(at, (_, named))| Some((at, named.blob.live_path()?.to_owned())))
        .collect();
    if changed.is_empty() {
        return Ok(outcomes);
    }
    gathered.drifted = true;
    let (trail, scratch, cancel) =
        (Trail::of(context), transfer.scratch.clone(), context.cancel.clone());
    let copying = blocking(move || {
        Ok(changed
            .into_iter()
            .map(|(at, path)| (at, trail.follow(&path, |it| steady_copy(it, &scratch, &cancel))))
            .collect::<Vec<_>>())
    });
    let (mut places, mut again) = (Vec::new(), Vec::new());
    for (at, copy) in within(transfer.deadline, copying).await.unwrap_or_default() {
        match copy {
            Ok(blob) => {
                gathered.blobs[at].blob = blob;
                places.push(at);
                again.push(gathered.blobs[at].clone());
            }
            Err(error) => {
                let entry = gathered
                    .manifest
                    .files
                    .iter_mut()
                    .find(|file| file.snapshot_file.as_ref() == Some(&gathered.blobs[at].name));
                entry.into_iter().for_each(|entry| {
                    entry.outcome.missing = error.kind() == io::ErrorKind::NotFound
                });
                outcomes[at] = PutOutcome::Unreadable(error.to_string());
            }
        }
    }
    places
        .into_iter()
        .zip(upload.put(&again, transfer).await)
        .for_each(|(at, outcome)| outcomes[at] = outcome);
    Ok(outcomes)
}

fn steady_copy(path: &std::path::Path, scratch: &Scratch, cancel: &Cancel) -> io::Result<Blob> {
    let mut copy = None;
    read_steadily(path, FileKind::File, cancel, |_, content| {
        let mut spool = scratch.spool();
        io::copy(content, &mut spool)?;
        Ok(copy.insert(spool.finish()?).info())
    })?;
    copy.ok_or_else(|| io::ErrorKind::NotFound.into())
}

/// Makes the manifest claim only what is stored. Says whether that is everything.
fn record_outcomes(
    manifest: &mut Manifest,
    blobs: &[NamedBlob],
    outcomes: Vec<PutOutcome>,
) -> bool {
    let unanswered =
        std::iter::repeat(PutOutcome::Skipped("the store gave no answer for it".into()));
    let (mut stored, mut failures) = (Vec::new(), HashMap::new());
    for (named, outcome) in blobs.iter().zip(outcomes.into_iter().chain(unanswered)) {
        match outcome.failure() {
            None => stored.push((named.name.clone(), named.blob.info())),
            Some(failure) => _ = failures.insert(&named.name, failure),
        }
    }
    manifest.blobs = stored.into_iter().collect();
    let is_whole = failures.is_empty();
    for file in &mut manifest.files {
        if let Some(failure) = file.snapshot_file.as_ref().and_then(|name| failures.remove(name)) {
            file.outcome = Outcome { missing: file.outcome.missing, ..failure };
        }
    }
    for repo in &mut manifest.repos {
        if let Some(failure) = repo.patch_file.as_ref().and_then(|name| failures.get(name)) {
            repo.outcome = failure.clone();
        }
    }
    manifest.lost = failures
        .into_iter()
        .map(|(name, failure)| (name.clone(), failure.error.unwrap_or_default()))
        .collect();
    manifest.complete = manifest.problems().is_empty();
    is_whole
}
