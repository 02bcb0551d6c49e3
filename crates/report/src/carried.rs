//! What a run's snapshot carried and left out.

use std::collections::HashSet;
use std::path::Path;

use leftoff_core::{Manifest, Omission, Outcome, RepoEntry};

use crate::limits;
use crate::text::{Listed, shown, shown_path};

pub(crate) struct Carried {
    pub(crate) id: Option<String>,
    pub(crate) size: u64,
    pub(crate) taken: Listed<Entry>,
    pub(crate) left_out: Listed<Entry>,
}

pub(crate) struct Entry {
    pub(crate) path: String,
    pub(crate) remark: String,
    /// The bytes in its blob.
    pub(crate) size: Option<u64>,
    /// It should have travelled, and did not.
    pub(crate) is_problem: bool,
}

impl Carried {
    pub(crate) fn new(manifest: &Manifest) -> Self {
        let entry = |path: &Path, remark: String, blob: Option<&String>, is_problem| {
            let inside = manifest.workspace.as_ref().and_then(|root| path.strip_prefix(root).ok());
            let path = inside.filter(|rest| *rest != Path::new("")).unwrap_or(path);
            Entry {
                path: shown_path(path, manifest.home.as_deref()),
                remark: shown(remark),
                size: blob.and_then(|name| manifest.blobs.get(name)).map(|info| info.size),
                is_problem,
            }
        };
        let repos = manifest.repos.iter().filter(|repo| travelled(&repo.outcome));
        let files = manifest.files.iter().filter(|file| travelled(&file.outcome));
        let taken = repos
            .map(|repo| entry(&repo.path, describe(repo), repo.patch_file.as_ref(), false))
            .chain(files.map(|file| {
                entry(&file.path, "whole file".into(), file.snapshot_file.as_ref(), false)
            }));

        let stayed = || manifest.entries().filter(|(_, _, outcome)| !travelled(outcome));
        let (paths, blobs): (HashSet<_>, HashSet<_>) =
            stayed().map(|(path, blob, _)| (path, blob)).unzip();
        let lost = manifest.lost.iter().filter(|(name, _)| !blobs.contains(&Some(name)));
        let omitted = manifest.omissions.iter().filter(|omission| !paths.contains(&omission.path));
        let mut left_out: Vec<_> = stayed()
            .map(|(path, _, outcome)| entry(path, why_not(outcome), None, outcome.is_problem()))
            .chain(
                lost.map(|(name, why)| entry(name.as_ref(), format!("failed: {why}"), None, true)),
            )
            .chain(omitted.map(|it| entry(&it.path, reason(it), None, it.reason.is_problem())))
            .collect();
        left_out.sort_by_key(|entry| !entry.is_problem);

        Self {
            id: manifest.id.clone().map(|id| shown(String::from(id))),
            size: manifest.size(),
            taken: Listed::new(taken, limits::LIST),
            left_out: Listed::new(left_out.into_iter(), limits::LIST),
        }
    }
}

pub(crate) fn travelled(outcome: &Outcome) -> bool {
    !(outcome.is_problem() || outcome.missing || outcome.withheld)
}

fn describe(repo: &RepoEntry) -> String {
    let branch = repo.branch.as_deref().unwrap_or("a detached HEAD");
    let commit = repo.head_sha.as_ref().map(|sha| format!(" at {sha:.8}")).unwrap_or_default();
    let patch = if repo.patch_file.is_some() { ", with a patch" } else { "" };
    format!("repository on {branch}{commit}{patch}")
}

fn why_not(outcome: &Outcome) -> String {
    let status = outcome.status.to_string().replace('_', " ");
    match &outcome.error {
        _ if outcome.withheld => "withheld as a credential".into(),
        _ if outcome.missing => "no longer exists".into(),
        Some(error) => format!("{status}: {error}"),
        None => status,
    }
}

/// An omission in its own words, less the path that they begin with.
fn reason(omission: &Omission) -> String {
    let pathless = Omission { path: "".into(), ..omission.clone() };
    pathless.to_string().trim_start_matches(": ").to_owned()
}
