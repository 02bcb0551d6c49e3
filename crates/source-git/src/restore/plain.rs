//! A plain Oz snapshot knows only a branch, a commit and a patch. Any git may have written that
//! patch, so git applies it, to a private index.

use std::collections::HashMap;
use std::io;

use bstr::BString;
use leftoff_core::{RepoEntry, RestoreContext, SourceError, Status};
use leftoff_git::{Head, Id, Index, TreeEntry};

use super::target::Target;
use super::{Recorded, Result, check_path, fetch};
use crate::state::{Change, Origin, Ref, RepoState};

pub(super) fn convert<'a>(
    entry: &'a RepoEntry,
    target: &Target,
    context: &RestoreContext<'a>,
) -> Result<Recorded<'a>> {
    let (repo, ours) = (&target.repo, &target.setup.refs.head);
    let parse = |hex: &String| {
        Id::from_hex(hex.as_bytes())
            .ok_or_else(|| SourceError::Refused(format!("{hex:?} is not a commit id")))
    };
    let commit = entry.head_sha.as_ref().map(parse).transpose()?.or(ours.commit);
    let branch = entry.branch.as_ref().map(|name| BString::from(format!("refs/heads/{name}")));
    let branch = branch.or_else(|| ours.branch.clone().filter(|_| commit == ours.commit));

    let mut state = RepoState { hash: repo.hash_kind(), ..RepoState::default() };
    state.setup.refs.refs.extend(branch.clone().zip(commit).map(|(name, id)| Ref {
        name,
        id,
        former: Vec::new(),
    }));
    state.setup.refs.head = Head { branch, commit };
    state.history.bases.extend(commit);
    fetch::commits(target, &state.history.bases, &state)?;

    if let Some(patch) = context
        .snapshot
        .blob(entry.patch_file.as_ref())
        .filter(|patch| entry.outcome.status == Status::Uploaded && patch.size() > 0)
    {
        let index_file = context.scratch.folder()?.join("index");
        let git = |subcommand| {
            repo.git(subcommand)
                .env("GIT_INDEX_FILE", &index_file)
                .setting("core.splitIndex", "false")
                .fetching_lazily()
        };
        git("read-tree").arg(commit.map_or("--empty".into(), String::from)).run()?;
        let applied = git("apply")
            .args(["--cached", "--whitespace=nowarn"])
            .stream(patch.open()?, &mut io::sink());
        applied.map_err(|error| {
            SourceError::Refused(format!("the patch for {:?} does not apply: {error}", entry.path))
        })?;
        let index = Index::read(&index_file, repo.objects())?;
        for path in index.view(repo.objects(), commit)?.differing() {
            check_path(path)?;
            let version = index.staged(path).and_then(TreeEntry::version);
            state.files.push(Change {
                path: path.to_owned(),
                version,
                from: Origin::Blob,
                clean: false,
                disproves: None,
            });
        }
    }
    Ok(Recorded { snapshot: context.snapshot, entry, state, whole: HashMap::new() })
}
