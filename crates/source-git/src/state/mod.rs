//! The blob that describes a repository. Capture reads each part from the source, and restore reads
//! the same parts from the target to compare them.

mod harmless;
mod index;
mod local;
mod operation;
pub(crate) mod reflog;
mod refs;
mod scope;
mod settings;

use std::path::PathBuf;

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{Hash, Version, text};
use leftoff_git::{HashKind, Id, Repo, Result};
use serde::{Deserialize, Serialize};

pub(crate) use index::{IndexState, Slot, covers};
pub(crate) use local::Local;
pub(crate) use operation::{Operation, PSEUDO_REFS};
pub(crate) use refs::{Alias, Ref, RefState, Stash, is_carried};
pub(crate) use scope::{Scope, branch_of_key, ref_path};
pub(crate) use settings::{INFO_FILES, Remote, Settings, is_allowed, is_per_work_tree};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RepoState {
    pub(crate) hash: HashKind,
    #[serde(flatten)]
    pub(crate) setup: Setup,
    /// The main work tree, if this is a linked one and that is in the snapshot too.
    #[serde(with = "text")]
    pub(crate) linked_to: Option<PathBuf>,
    pub(crate) history: History,
    pub(crate) index: IndexState,
    /// Where the disk is not a plain checkout of HEAD, sorted by path.
    pub(crate) files: Vec<Change>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) local: Option<Local>,
}

impl RepoState {
    pub(crate) fn change(&self, path: &BStr) -> Option<&Change> {
        let at = self.files.binary_search_by(|change| change.path.as_bstr().cmp(path)).ok()?;
        Some(&self.files[at])
    }
}

/// All of a repository but its objects, index and files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub(crate) refs: RefState,
    pub(crate) operation: Operation,
    pub(crate) settings: Settings,
    /// The submodules that were ever checked out here, by their folder under `modules/`.
    #[serde(default, with = "text", skip_serializing_if = "Vec::is_empty")]
    pub(crate) modules: Vec<PathBuf>,
}

fn modules(repo: &Repo) -> Vec<PathBuf> {
    let top = repo.git_dir().join("modules");
    let (mut found, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(name) = pending.pop() {
        if top.join(&name).join("HEAD").is_file() {
            found.push(name);
            continue;
        }
        let entries = std::fs::read_dir(top.join(&name)).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(folders.map(|folder| name.join(folder.file_name())));
    }
    found.sort();
    found
}

impl Setup {
    pub(crate) fn read(repo: &Repo) -> Result<Self> {
        let settings = Settings::read(repo);
        Ok(Self {
            refs: RefState::read(repo, &settings)?,
            operation: Operation::read(repo)?,
            settings,
            modules: modules(repo),
        })
    }

    /// The branch that is checked out, or being rebased.
    pub(crate) fn branch(&self) -> Option<BString> {
        self.refs.head.branch.clone().or(self.operation.rebased_branch().map(|(_, branch)| branch))
    }

    /// Leaves out where refs point, since other work trees move those too.
    pub(crate) fn own_fingerprint(&self) -> Hash {
        let RefState { head, refs, stashes, .. } = &self.refs;
        let names: Vec<_> = refs.iter().map(|found| text::encode(&found.name)).collect();
        Hash::of_json(&(head, names, stashes, &self.operation))
    }

    /// Leaves out reflogs and remote-tracking refs, so that a fetch alone is no change.
    pub(crate) fn fingerprint(&self) -> Hash {
        let RefState { head, refs, aliases, stashes, .. } = &self.refs;
        let refs: Vec<_> = refs.iter().map(|found| (text::encode(&found.name), found.id)).collect();
        let hash = Hash::of_json(&(head, refs, stashes, &self.operation, &self.settings));
        aliases.iter().fold(hash, |hash, alias| Hash::of_json(&(hash, alias)))
    }
}

/// Where the objects are that HEAD, the refs and the index need.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    /// The blobs with the commits that the remote may lack, in the order to unpack them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) bundles: Vec<String>,
    /// The blob that names the refs for stock git. In format 1 it has those commits too.
    pub(crate) bundle: Option<String>,
    /// The blob with a pack of what is staged.
    pub(crate) staged_pack: Option<String>,
    /// Commits that the rest builds on, and that must come from the remote.
    pub(crate) bases: Vec<Id>,
    /// The same, for tags alone, and the remote's own tags that do not travel. Without them, only
    /// those tags are left out.
    pub(crate) tag_bases: Vec<Id>,
    /// Where a shallow clone's history is cut.
    pub(crate) shallow: Vec<Id>,
    /// How many commits a shallow clone has of the remote's.
    pub(crate) depth: Option<usize>,
    /// A partial clone's filter.
    pub(crate) filter: Option<String>,
    /// The LFS objects that those packs point to, each with its blob.
    pub(crate) lfs: Vec<(Id, String)>,
}

/// One path that is not as a plain checkout of HEAD has it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Change {
    #[serde(with = "text")]
    pub(crate) path: BString,
    /// `None` if it is deleted.
    pub(crate) version: Option<Version>,
    pub(crate) from: Origin,
    /// Git converts the file and calls it unchanged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) clean: bool,
    /// In a checkpoint: a blob that passed for the file before this change, and was not its bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) disproves: Option<Id>,
}

/// Where a [`Change`]'s content comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    /// It has none: it is a folder, or deleted.
    Nowhere,
    /// The part of the patch at this offset and of this length.
    Patch(u64, usize),
    /// The entry for its path in the manifest's `files`.
    File,
    /// The blob that its digest names.
    Blob,
    /// This blob, with a carriage return before each line feed.
    Crlf(Id),
    /// This blob, through LFS or git-crypt.
    Filter(Id),
}

/// Line ends as a checkout with `eol=crlf` gives them.
pub(crate) fn with_crlf(blob: &[u8]) -> Vec<u8> {
    bstr::ByteSlice::replace(blob, "\n", "\r\n")
}
