//! A capture on its way to where it is stored, and a manifest that says what became of each blob.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;

use leftoff_core::{
    Blob, CaptureContext, FileKind, Manifest, NamedBlob, Outcome, Places, PutOutcome, Snapshot,
};
use leftoff_worktree::{Trail, read_steadily};

use super::Basis;

/// A capture that is not stored yet. Its manifest has no place in a history and lists no blobs.
pub struct Gathered {
    /// What it holds.
    pub manifest: Manifest,
    /// The content.
    pub blobs: Vec<NamedBlob>,
    pub(crate) basis: Basis,
    pub(super) drifted: bool,
    /// `None` if it was not made from the disk.
    pub(super) context: Option<CaptureContext>,
}

impl Gathered {
    /// Content that was captured in some other way.
    pub fn new(manifest: Manifest, blobs: Vec<NamedBlob>) -> Self {
        Self { manifest, blobs, basis: Basis::None, drifted: false, context: None }
    }

    /// As if all of it had been stored.
    pub fn snapshot(&self, here: Places) -> Snapshot {
        let infos = self.blobs.iter().map(|named| (named.name.clone(), named.blob.info()));
        let blobs = self.blobs.iter().map(|named| (named.name.clone(), named.blob.clone()));
        Snapshot::new(
            Manifest { blobs: infos.collect(), ..self.manifest.clone() },
            blobs.collect(),
            here,
        )
    }

    /// Copies each file that changed or moved since it was hashed, as it is now. Gives the places
    /// of the blobs to put again. It starts on no more once it `is_late`.
    pub fn copy_changed(
        &mut self,
        outcomes: &mut [PutOutcome],
        is_late: impl Fn() -> bool,
    ) -> Vec<usize> {
        let Self { manifest, blobs, drifted, context: Some(context), .. } = self else {
            return Vec::new();
        };
        let names = manifest.files.iter().filter_map(|file| file.snapshot_file.as_ref());
        let (names, mut again, mut gone): (HashSet<_>, _, _) =
            (names.collect(), Vec::new(), HashSet::new());
        for (at, (named, outcome)) in blobs.iter_mut().zip(outcomes).enumerate() {
            let has_changed =
                matches!(outcome, PutOutcome::Unreadable(_)) && names.contains(&named.name);
            let Some(path) = named.blob.live_path().filter(|_| has_changed && !is_late()) else {
                continue;
            };
            *drifted = true;
            match Trail::of(context).follow(path, |path| steady_copy(path, context)) {
                Ok(copy) => {
                    named.blob = copy;
                    again.push(at);
                }
                Err(error) => {
                    gone.extend(
                        (error.kind() == io::ErrorKind::NotFound).then(|| named.name.clone()),
                    );
                    *outcome = PutOutcome::Unreadable(error.to_string());
                }
            }
        }
        for file in &mut manifest.files {
            file.outcome.missing |= file.snapshot_file.as_ref().is_some_and(|it| gone.contains(it));
        }
        again
    }

    /// Makes the manifest claim only what is stored. Says whether that is just what was surveyed.
    pub fn record(&mut self, outcomes: Vec<PutOutcome>) -> bool {
        let Self { manifest, blobs, .. } = self;
        let unanswered =
            std::iter::repeat(PutOutcome::Skipped("the store gave no answer for it".into()));
        let (mut stored, mut failures) = (Vec::new(), HashMap::new());
        for (named, outcome) in blobs.iter().zip(outcomes.into_iter().chain(unanswered)) {
            match outcome.failure() {
                Some(failure) => _ = failures.insert(&named.name, failure),
                None => stored.push((named.name.clone(), named.blob.info())),
            }
        }
        manifest.blobs = stored.into_iter().collect();
        let is_whole = failures.is_empty();
        for file in &mut manifest.files {
            if let Some(failure) = file.snapshot_file.as_ref().and_then(|it| failures.remove(it)) {
                file.outcome = Outcome { missing: file.outcome.missing, ..failure };
            }
        }
        for repo in &mut manifest.repos {
            if let Some(failure) = repo.patch_file.as_ref().and_then(|name| failures.get(name)) {
                repo.outcome = failure.clone();
            }
        }
        let lost =
            failures.into_iter().map(|(name, it)| (name.clone(), it.error.unwrap_or_default()));
        manifest.lost = lost.collect();
        manifest.complete = manifest.problems().is_empty();
        is_whole && !self.drifted
    }
}

fn steady_copy(path: &Path, context: &CaptureContext) -> io::Result<Blob> {
    let mut copy = None;
    read_steadily(path, FileKind::File, &context.cancel, |_, content| {
        let mut spool = context.scratch.spool();
        io::copy(content, &mut spool)?;
        Ok(copy.insert(spool.finish()?).info())
    })?;
    copy.ok_or_else(|| io::ErrorKind::NotFound.into())
}
