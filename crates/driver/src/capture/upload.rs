//! Storing a snapshot: blobs at once, then a manifest that says what really became of each.

use std::io;

use leftoff_core::{
    Lineage, Manifest, Omission, Origin, PutOutcome, Reason, Transfer, Upload, heads,
};
use leftoff_timeline::{Failures, Gathered};
use tracing::warn;

use super::verdict::{Prepared, Purpose};
use super::{NOTICE, within};
use crate::error::blocking;
use crate::held::{Held, Line, TaskFiles};
use crate::identity::Witness;
use crate::records::Parcel;
use crate::secrets::mask_errors;
use crate::{Pipeline, Result};

impl Pipeline {
    pub(super) async fn upload(
        &self,
        prepared: Prepared,
        parcel: Parcel,
        purpose: Purpose,
        files: TaskFiles,
    ) -> Result<Manifest> {
        let Prepared { mut surveys, mut upload, line, held, deadline } = prepared;
        let for_run_alone = purpose == Purpose::RunAlone;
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

        let (print, scratch) = (surveys.print(), self.workspace.state().scratch());
        let run_blobs = parcel.blobs;
        let runs = parcel.runs.iter().flat_map(serde_json::to_value).collect();
        let last_run = parcel.runs.iter().map(|run| &run.summary).max_by_key(|it| it.started_at);
        let title =
            last_run.and_then(|it| it.title.clone()).or(Origin::newest(upload.latest()).title);
        let workspace = self.workspace.clone();
        let origin = tokio::spawn(blocking(move || Ok(workspace.origin(title))));
        let heads = heads(upload.latest()).into_iter().filter_map(|head| head.manifest.id.clone());
        let heads: Vec<_> = heads.collect();
        let gathering = blocking({
            let (before, reserved) = (
                held.listed.clone(),
                run_blobs.iter().map(|blob| blob.name.clone()).collect::<Vec<_>>(),
            );
            move || Ok((surveys.note_left_behind(&before), surveys.gather(&reserved)))
        });
        let sent = async {
            let (remembered, mut gathered) = within(deadline, gathering).await?;
            gathered.blobs.extend(run_blobs);
            let total = gathered.blobs.iter().map(|named| named.blob.size()).sum();
            let transfer = self.options.progress.transfer("Uploading", total, deadline, &scratch);
            let (gathered, outcomes) = put(upload.as_mut(), gathered, &transfer).await?;
            reserving.await.map_err(io::Error::from)??;
            Result::<_>::Ok((remembered, gathered, outcomes))
        };
        let (mut listed, mut gathered, outcomes) = match sent.await {
            Ok(sent) => sent,
            Err(error) => {
                upload.abort().await;
                return Err(error);
            }
        };

        let is_exact = gathered.record(outcomes);
        let Gathered { manifest, blobs, .. } = gathered;
        let mut manifest = Manifest {
            id: Some(id.clone()),
            task: Some(self.task.clone()),
            parent: held.id.clone(),
            gaps: held.gaps.clone().into(),
            origin: origin.await.ok().and_then(Result::ok),
            ordinal,
            runs,
            unchanged: for_run_alone,
            ..manifest
        };
        (manifest.settles, manifest.ancestors) = (beyond(settles, &ancestors), ancestors);

        crate::conversations::forgive_losses(&mut manifest);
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
        if let Some(rival) = heads.iter().find(|head| !for_run_alone && !manifest.supersedes(head))
        {
            warn!(
                target: NOTICE,
                "the task has forked, as {rival} has work that {id} lacks; \
                 `leftoff restore --snapshot {rival} --merge` takes that in"
            );
        }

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
    mut gathered: Gathered,
    transfer: &Transfer,
) -> Result<(Gathered, Vec<PutOutcome>)> {
    let mut outcomes = upload.put(&gathered.blobs, transfer).await;
    if !outcomes.iter().any(|outcome| matches!(outcome, PutOutcome::Unreadable(_))) {
        return Ok((gathered, outcomes));
    }
    let deadline = transfer.deadline;
    let copying = blocking(move || {
        let places = gathered.copy_changed(&mut outcomes, || deadline.remaining().is_zero());
        Ok((places, gathered, outcomes))
    });
    let (places, gathered, mut outcomes) = copying.await?;
    let again: Vec<_> = places.iter().map(|&at| gathered.blobs[at].clone()).collect();
    places
        .into_iter()
        .zip(upload.put(&again, transfer).await)
        .for_each(|(at, it)| outcomes[at] = it);
    Ok((gathered, outcomes))
}
