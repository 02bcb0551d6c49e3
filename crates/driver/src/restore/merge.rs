//! Merging the files that both the snapshot and this workspace have changed.

use std::collections::{HashMap, HashSet};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use diffy::{ConflictStyle, MergeOptions};
use leftoff_core::{
    Blob, Conflict, Content, Digest, Operation, Plan, Registry, RestoreContext, Snapshot, Version,
};
use leftoff_worktree::patch::is_binary;
use leftoff_worktree::{Algorithm, Memory, Observed, Stamp, database_of};

use super::Job;
use crate::Result;

/// No larger file is merged by lines.
const LARGEST: u64 = 4 << 20;

/// What a plan is to merge.
pub(super) struct Merging {
    pub(super) conflicts: Vec<Conflict>,
    /// The last snapshot on which both sides agreed, with its content, if the store still has it.
    pub(super) base: Option<Snapshot>,
}

/// What became of each file.
#[derive(Default)]
pub(super) struct Merged {
    pub(super) clean: Vec<PathBuf>,
    pub(super) unresolved: Vec<Conflict>,
}

fn text_of(content: &dyn Content) -> Option<Vec<u8>> {
    let mut bytes = vec![0; LARGEST as usize];
    let mut room = &mut bytes[..];
    content.write_to(&mut room).ok()?;
    let left = room.len();
    bytes.truncate(bytes.len() - left);
    Some(bytes).filter(|bytes| !is_binary(bytes))
}

/// A database and its logs go together.
fn database(path: &Path) -> &[u8] {
    database_of(path.as_os_str().as_bytes()).unwrap_or(path.as_os_str().as_bytes())
}

impl Merging {
    /// Turns each operation that conflicts with a file into one that does not.
    pub(super) fn apply(&self, job: &Job, plan: &mut Plan) -> Result<Merged> {
        let paths: HashSet<_> = self.conflicts.iter().map(|it| &it.path).collect();
        let (bases, mut merged, mut kept) =
            (self.bases(job, &paths), Merged::default(), Vec::new());
        for operation in plan.operations.iter_mut().filter(|it| paths.contains(&it.path)) {
            let path = operation.path.clone();
            let observe =
                |it| Observed::new(&path, it, Algorithm::Blake3, &Memory::default(), &job.cancel);
            let stamp =
                Stamp::of(&path).ok().flatten().filter(|_| path.is_symlink() || !path.is_dir());
            let ours = stamp.map(observe).transpose()?;
            let three_ways = ours.and_then(|ours| merge(operation, ours, bases.get(&path)));
            let reason = match (three_ways, ours, &operation.wanted) {
                (Some((version, blob, is_clean)), ..) => {
                    operation.wanted = Some((version, Arc::new(blob)));
                    (!is_clean).then_some("has conflict markers")
                }
                (_, None, _) if path.symlink_metadata().is_ok() => continue,
                (_, None, _) => Some("was deleted here and changed there, and is back"),
                (.., wanted) => {
                    kept.push(path.clone());
                    Some(match wanted {
                        Some(_) => "was changed on both sides and is not text, so yours stays",
                        None => "was changed here and deleted there, and stays",
                    })
                }
            };
            operation.earlier.push(ours.map(|ours| ours.version));
            plan.conflicts.retain(|conflict| conflict.path != path);
            match reason {
                Some(reason) => merged.unresolved.push(Conflict { path, reason: reason.into() }),
                None => merged.clean.push(path),
            }
        }
        let kept: HashSet<_> = kept.iter().map(|path| database(path)).collect();
        let dropped = plan.operations.extract_if(.., |it| kept.contains(database(&it.path)));
        plan.left_out.extend(dropped.map(|operation| operation.path));
        Ok(merged)
    }

    /// What the base has at these paths. Whatever cannot be had only makes more conflict.
    fn bases(&self, job: &Job, paths: &HashSet<&PathBuf>) -> HashMap<PathBuf, (Version, Vec<u8>)> {
        let Some(base) = &self.base else { return HashMap::new() };
        let (attic, cache) = (job.timeline.attic(), job.workspace.private("cache"));
        let mut context =
            RestoreContext::new(base, [&attic, &cache], job.timeline.scratch(), &job.cancel);
        (context.task, context.outside) = (job.task.as_ref(), job.how.outside);
        let sources = Registry::sources().unwrap_or_default();
        let plans: Vec<_> = sources.iter().flat_map(|source| source.plan(&context)).collect();
        let operations = plans.iter().flat_map(|plan| &plan.operations);
        let texts = operations.filter(|it| paths.contains(&it.path)).filter_map(|operation| {
            let (version, content) = operation.wanted.as_ref()?;
            Some((operation.path.clone(), (*version, text_of(&**content)?)))
        });
        texts.collect()
    }
}

/// The merged file, and whether it is free of markers. `None` unless both sides are text.
fn merge(
    operation: &Operation,
    ours: Observed,
    stored_base: Option<&(Version, Vec<u8>)>,
) -> Option<(Version, Blob, bool)> {
    let (path, (theirs, content)) = (&operation.path, operation.wanted.as_ref()?);
    (ours.version.kind.is_file() && theirs.kind.is_file()).then_some(())?;
    let recalled = |base: Version| {
        let sources = Registry::sources().ok()?;
        sources.iter().find_map(|source| source.recall(path, base.digest, LARGEST).ok()?)
    };
    let stored =
        stored_base.filter(|(it, _)| operation.base.is_some_and(|base| base.agrees_with(it)));
    let base = stored.map(|(_, text)| text.clone()).or_else(|| recalled(operation.base?));
    let texts = [text_of(&Blob::from_file(path.clone()).ok()?)?, text_of(&**content)?];
    let merged = MergeOptions::new().set_conflict_style(ConflictStyle::Merge).merge_bytes(
        &base.unwrap_or_default(),
        &texts[0],
        &texts[1],
    );
    let (is_clean, blob) =
        (merged.is_ok(), Blob::from_bytes(merged.unwrap_or_else(|marked| marked)));
    let is_chmodded = operation.base.is_some_and(|it| it.is_executable() != theirs.is_executable());
    let mode = if is_chmodded { *theirs } else { ours.version };
    Some((Version { digest: Digest::Blake3(blob.info().hash), ..mode }, blob, is_clean))
}
