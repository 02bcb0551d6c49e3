//! From a surveyed repository to its blobs and manifest entries.

use bstr::ByteSlice;
use leftoff_core::{
    Blob, BlobNames, Capture, CaptureContext, Declaration, NamedBlob, Omission, Outcome, RepoEntry,
};
use leftoff_git::Result;
use leftoff_worktree::{capture_file, under};

use super::history::{self, Packed};
use super::patch::{self, Patched};
use super::survey::RepoSurvey;
use super::{keep, withhold};
use crate::state::{Change, Origin, RepoState};

const BINARY: &str = "application/octet-stream";

pub(super) struct RepoCapture {
    state: RepoState,
    patched: Patched,
    packed: Packed,
    omissions: Vec<Omission>,
}

impl RepoCapture {
    pub(super) fn new(mut surveyed: RepoSurvey, context: &CaptureContext) -> Result<Self> {
        let repo = withhold::from_stashes(
            &surveyed.repo,
            &mut surveyed.state.setup,
            &mut surveyed.omissions,
            context,
        )?;
        let (patched, packed) = match surveyed.state.local.as_ref().zip(context.keeping.as_ref()) {
            Some((local, keeping)) => keep::keep(&surveyed, local, keeping, context)?,
            None => {
                let pack = || history::pack(&repo, &surveyed.state, context);
                let (patched, packed) = rayon::join(|| patch::write(&surveyed, context), pack);
                (patched?, packed?)
            }
        };
        let RepoSurvey { mut state, folders, omissions, .. } = surveyed;
        let folders = folders.into_iter().map(|(path, version)| Change {
            path,
            version: Some(version),
            from: Origin::Nowhere,
            clean: false,
            disproves: None,
        });
        state.files = folders.collect();
        Ok(Self { state, patched, packed, omissions })
    }

    /// Fills in `entry`, the `number`th repository, and adds all else to `capture`.
    pub(super) fn add_to(
        self,
        entry: &mut RepoEntry,
        number: usize,
        names: &mut BlobNames,
        capture: &mut Capture,
    ) {
        let Self { mut state, patched, packed, omissions } = self;
        for (at, whole) in patched.whole {
            let path = under(&entry.path, &patched.changes[at].path);
            capture_file(path, whole, names, capture).source = Some(Declaration::REPO.into());
        }
        let stem = format!("{number}_{:.100}", entry.repo_name);
        let mut add = |extension: &str, mime_type: &str, blob: Blob| {
            let name = names.allocate(format!("{stem}.{extension}").as_bytes());
            capture.blobs.push(NamedBlob { name: name.clone(), mime_type: mime_type.into(), blob });
            name
        };
        entry.patch_file = patched.patch.map(|patch| add("patch", "text/x-diff", patch));
        if entry.patch_file.is_some() {
            entry.outcome = Outcome::uploaded();
        }
        state.history = packed.history;
        state.history.bundles = (1..)
            .zip(packed.bundles)
            .map(|(place, bundle)| add(&format!("{place:04}.bundle"), BINARY, bundle))
            .collect();
        state.history.bundle = packed.refs_bundle.map(|bundle| add("bundle", BINARY, bundle));
        state.history.staged_pack = packed.staged_pack.map(|pack| add("staged.pack", BINARY, pack));
        state.history.lfs = packed
            .lfs
            .into_iter()
            .map(|(id, object)| (id, add(&format!("{id:.12}.lfs"), BINARY, object)))
            .collect();

        // A folder in place of a deleted file comes first, and is the one that is kept.
        state.files.extend(patched.changes);
        state.files.sort_by(|a, b| a.path.cmp(&b.path));
        state.files.dedup_by(|a, b| a.path == b.path);
        let head = &state.setup.refs.head;
        entry.branch = head
            .branch
            .as_ref()
            .map(|name| name.strip_prefix(b"refs/heads/").unwrap_or(name).as_bstr().to_string());
        entry.head_sha = head.commit.map(String::from);
        // Its keys are all strings, so this cannot fail.
        entry.state_file = Some(add(
            "git.json",
            "application/json",
            Blob::from_bytes(serde_json::to_vec(&state).unwrap_or_default()),
        ));
        capture.outline.extend(entry.state_file.clone());
        capture.omissions.extend(omissions.into_iter().chain(patched.omissions));
        capture.drifted |= patched.drifted;
    }
}
