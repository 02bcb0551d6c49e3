//! Getting objects from remotes. No ref moves.

use leftoff_core::SourceError;
use leftoff_git::{Git, Id, Repo, without_secrets};

use super::objects::id_lines;
use super::target::Target;
use super::{Result, shallow};
use crate::state::{History, Remote, RepoState};

fn fetch(repo: &Repo) -> Git {
    let options =
        ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-prune"];
    repo.git("fetch")
        .args(options)
        .setting("fetch.unpackLimit", "1")
        .setting("fetch.writeCommitGraph", "false")
        .setting("protocol.ext.allow", "never")
}

/// Gives a new repository its remote and that remote's branches, as thinly as the source had them.
pub(super) fn clone(repo: &Repo, state: &RepoState) -> Result<()> {
    let needs_remote = !(state.history.bases.is_empty() && state.history.tag_bases.is_empty());
    let Some(remote @ Remote { name, .. }) =
        state.setup.settings.remotes.first().filter(|remote| remote.is_safe() && needs_remote)
    else {
        return Ok(());
    };
    let mut cloned = Ok(());
    for (url, verb) in remote.urls_for(repo).into_iter().zip(["add", "set-url"]) {
        repo.git("remote").args([verb, "--", name, url]).run()?;
        cloned = fetch_branches(repo, name, state);
        if cloned.is_ok() {
            break;
        }
    }
    cloned
}

fn fetch_branches(repo: &Repo, name: &str, state: &RepoState) -> Result<()> {
    let History { filter, depth, bases, .. } = &state.history;
    let filter = filter
        .iter()
        .filter(|filter| filter.starts_with("blob:") || filter.starts_with("tree:"))
        .map(|filter| format!("--filter={filter}"));
    let fetch = fetch(repo).args(filter);
    match depth {
        Some(depth) => fetch
            .args([&format!("--depth={depth}"), "--stdin", "--", name])
            .feed(id_lines(bases))?,
        None => fetch
            .args(["--", name])
            .run()
            .and_then(|_| repo.git("remote").args(["set-head", name, "--auto"]).run())?,
    };
    Ok(())
}

/// Fetches those of the commits that are missing. A shallow clone gets none of their history.
pub(super) fn commits(target: &Target, ids: &[Id], state: &RepoState) -> Result<()> {
    let repo = &target.repo;
    let missing = || Ok(ids.iter().copied().filter(|&id| !shallow::has(repo, id)).collect());
    all_of(target, state, Wanted::Commits { depth: 1 }, missing)
}

/// Fetches those of the blobs that a partial clone left out.
pub(super) fn blobs(target: &Target, ids: &[Id], state: &RepoState) -> Result<()> {
    let missing = || Ok(ids.iter().copied().filter(|&id| !target.repo.objects().has(id)).collect());
    all_of(target, state, Wanted::Blobs, missing)
}

#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Blobs,
    /// A shallow clone gets this much of their history, and twice as much in each further round.
    Commits {
        depth: u32,
    },
}

/// Fetches from the target's own remotes until nothing is `missing`. A repository with no commit
/// and no remote has nothing to be unrelated to, so it uses the recorded one.
pub(super) fn all_of(
    target: &Target,
    state: &RepoState,
    wanted: Wanted,
    missing: impl Fn() -> Result<Vec<Id>>,
) -> Result<()> {
    let recorded = state.setup.settings.remotes.first();
    let mut remotes = target.setup.settings.remotes.clone();
    remotes.sort_by_key(|remote| !recorded.is_some_and(|recorded| recorded.has_url_of(remote)));
    let mut sources: Vec<_> = remotes.iter().map(|remote| (&remote.name, remote)).collect();
    if remotes.is_empty() && target.setup.refs.tips().next().is_none() {
        for remote in recorded.iter().filter(|remote| remote.is_safe()) {
            sources.extend(remote.urls_for(&target.repo).into_iter().map(|url| (url, *remote)));
        }
    }

    let (repo, mut ids, mut failures) = (&target.repo, missing()?, Vec::new());
    for (source, remote) in sources {
        let (mut wanted, mut cause) = (wanted, None);
        while !ids.is_empty() && cause.is_none() {
            let cuts = repo.shallow();
            let fetched = once(repo, source, &ids, wanted);
            shallow::recut(repo, &[])?;
            ids = missing()?;
            cause = match fetched {
                Err(error) => Some(error.to_string()),
                Ok(()) => (repo.shallow() == cuts).then(|| "it does not have it".to_owned()),
            };
            if let Wanted::Commits { depth } = &mut wanted {
                *depth = (*depth * 2).min(1 << 20);
            }
        }
        let url = without_secrets(&remote.url);
        failures.extend(cause.map(|cause| format!("{} ({url}): {cause}", remote.name)));
    }
    let Some(id) = ids.first() else { return Ok(()) };
    let tried = if failures.is_empty() {
        "there is no remote to fetch it from".to_owned()
    } else {
        format!("it could not be fetched from {}", failures.join("; "))
    };
    let origin = recorded
        .map(|remote| format!(" The snapshot expects it from {}.", without_secrets(&remote.url)))
        .unwrap_or_default();
    Err(SourceError::Unavailable(format!(
        "{} lacks the commit {id}, and {tried}.{origin} If this is not an unrelated repository, fetch that commit and try again",
        target.root.display()
    )))
}

fn once(repo: &Repo, source: &str, ids: &[Id], wanted: Wanted) -> leftoff_git::Result<()> {
    let depth = match wanted {
        Wanted::Commits { depth } if !repo.shallow().is_empty() => Some(depth),
        _ => None,
    };
    // Negotiation would make a server take a blob that it left out for one that we have.
    let negotiates = !matches!(wanted, Wanted::Blobs) || repo.partial_filter().is_none();
    let by_id = fetch(repo)
        .setting("fetch.negotiationAlgorithm", if negotiates { "default" } else { "noop" })
        .args(depth.map(|depth| format!("--depth={depth}")))
        .args(["--refmap=", "--stdin", "--", source]);
    let has_tags = depth.is_none() && !matches!(wanted, Wanted::Blobs);
    match by_id.feed(id_lines(ids)) {
        Ok(_) => Ok(()),
        // To look for it in the branches would take all of their history.
        Err(error) if depth.is_some() && error.to_string().contains("not our ref") => Err(error),
        // Some servers give commits only by name, and none gives any if it lacks one. A dry run
        // downloads them and moves no ref.
        Err(_) => fetch(repo)
            .args(depth.map(|depth| format!("--deepen={depth}")))
            .args(["--dry-run", "--refmap=", "--", source, "+refs/heads/*:refs/leftoff/heads/*"])
            .args(has_tags.then_some("+refs/tags/*:refs/leftoff/tags/*"))
            .run()
            .map(drop),
    }
}
