//! Getting every object that the restore needs, from the snapshot and from remotes.

use std::collections::HashSet;
use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use bstr::ByteSlice;
use leftoff_core::{Blob, RestoreContext, SourceError};
use leftoff_git::{Git, Id, Repo, without_secrets};

use super::target::{Target, move_into_place};
use super::{Result, Sides};
use crate::state::{History, RefState, Remote, RepoState};

/// Fills the quarantine. Gives the commits at which history must be cut, as their parents are not here.
pub(super) fn bring(
    target: &Target,
    sides: &Sides<'_>,
    context: &RestoreContext<'_>,
) -> Result<Vec<Id>> {
    let (repo, state) = (&target.repo, &sides.wanted.state);
    let history = &state.history;
    require(target, &history.bases, state)?;
    let lacks_a_tag = state
        .setup
        .refs
        .refs
        .iter()
        .any(|found| found.is_tag() && target.setup.refs.get(found.name.as_ref()).is_none());
    if lacks_a_tag && repo.shallow().is_empty() {
        let _ = require(target, &history.tag_bases, state);
    }
    if history.filter.is_some() {
        // The bundle of a partial clone lacks what that never fetched of its pushed branches.
        let _ = require(
            target,
            &state.setup.refs.tracking.iter().map(|tracking| tracking.id).collect::<Vec<_>>(),
            state,
        );
    }

    // A clone without trees fetches them as they are read, which only git can do.
    for base in history
        .bases
        .iter()
        .filter(|_| repo.partial_filter().is_some_and(|filter| filter.contains("tree:")))
    {
        repo.git("ls-tree")
            .args(["-r", "-d", &base.to_string()])
            .fetching_lazily()
            .stream(io::empty(), &mut io::sink())?;
    }

    let tips: Vec<_> = state.setup.refs.tips().collect();
    let bundle = history.bundle.as_ref().filter(|_| !has_all_history(target, state));
    for (name, is_bundle) in [(bundle, true), (history.staged_pack.as_ref(), false)] {
        match sides.wanted.snapshot.blob(name) {
            Some(blob) => unpack(repo, blob, is_bundle).map_err(|error| {
                SourceError::Refused(format!("its git objects are damaged: {error}"))
            })?,
            None if name.is_some() => {
                return Err(SourceError::Unavailable(format!(
                    "the commits or staged changes of {} were not stored",
                    target.root.display()
                )));
            }
            None => {}
        }
    }
    let lacks_parent = |&id: &Id| {
        repo.objects()
            .links(id, "parent")
            .is_ok_and(|parents| parents.iter().any(|&parent| !repo.objects().has(parent)))
    };
    let already = repo.shallow();
    let cuts: Vec<_> = history
        .shallow
        .iter()
        .filter(|id| !already.contains(id))
        .copied()
        .filter(lacks_parent)
        .collect();
    let ours: HashSet<_> = target.setup.refs.tips().collect();
    if tips.iter().any(|tip| !ours.contains(tip)) {
        let all_cuts = context.scratch.folder()?.join("shallow");
        fs::write(&all_cuts, id_lines(already.iter().chain(&cuts)))?;
        connectivity(repo)
            .env("GIT_SHALLOW_FILE", all_cuts)
            .feed(id_lines(&tips))
            .map_err(|error| SourceError::Refused(format!("its history is not whole: {error}")))?;
        check_related(target, sides, &tips)?;
    } else if tips.is_empty() {
        check_related(target, sides, &tips)?;
    }
    Ok(cuts)
}

/// Whether the target's own refs name all that the bundle is for. Then it need not be unpacked,
/// which takes long and leaves another pack.
fn has_all_history(target: &Target, state: &RepoState) -> bool {
    let named = |refs: &RefState| -> HashSet<_> {
        refs.refs.iter().map(|found| found.id).chain(refs.tips()).collect()
    };
    state.setup.operation.0.is_empty()
        && target.repo.partial_filter().is_none()
        && target.repo.shallow().is_empty()
        && named(&state.setup.refs).is_subset(&named(&target.setup.refs))
}

pub(super) fn id_lines<'a>(ids: impl IntoIterator<Item = &'a Id>) -> String {
    ids.into_iter().map(|id| format!("{id}\n")).collect()
}

/// Fails unless all history of the ids that it is fed is here.
pub(super) fn connectivity(repo: &Repo) -> Git {
    let missing = repo.partial_filter().map(|_| "--missing=allow-promisor");
    repo.git("rev-list")
        .args(["--objects", "--quiet", "--stdin"])
        .args(missing)
        .args(["--not", "--all"])
}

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
    let Some(Remote { name, url }) =
        state.setup.settings.remotes.first().filter(|remote| remote.is_safe() && needs_remote)
    else {
        return Ok(());
    };
    repo.git("remote").args(["add", "--", name, url]).run()?;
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

/// Fetches those of `ids` that are missing from the target's own remotes, and moves no ref. A
/// repository with no commit and no remote has nothing to be unrelated to, so it uses the recorded one.
pub(super) fn require(target: &Target, ids: &[Id], state: &RepoState) -> Result<()> {
    let repo = &target.repo;
    let missing = || ids.iter().filter(|&&id| !repo.objects().has(id)).collect::<Vec<_>>();
    let recorded = state.setup.settings.remotes.first();
    let mut remotes = target.setup.settings.remotes.clone();
    remotes.sort_by_key(|remote| !recorded.is_some_and(|recorded| recorded.has_url_of(remote)));
    let mut sources: Vec<_> = remotes.iter().map(|remote| (&remote.name, remote)).collect();
    if remotes.is_empty() && target.setup.refs.tips().next().is_none() {
        sources
            .extend(recorded.filter(|remote| remote.is_safe()).map(|remote| (&remote.url, remote)));
    }

    let mut failures = Vec::new();
    for (source, remote) in sources {
        let wanted = missing();
        if wanted.is_empty() {
            break;
        }
        // Negotiation would make a server take a blob that it left out for one that we have.
        let wants_blobs = !ids.iter().any(|id| state.history.bases.contains(id))
            && repo.partial_filter().is_some();
        let by_id = fetch(repo)
            .setting("fetch.negotiationAlgorithm", if wants_blobs { "noop" } else { "default" });
        // Some servers give commits only by branch. A dry run downloads them and moves no ref.
        let by_branch = || {
            fetch(repo)
                .args(["--dry-run", "--refmap=", "--", source, "+refs/heads/*:refs/leftoff/*"])
                .run()
        };
        let fetched = by_id
            .args(["--refmap=", "--stdin", "--", source])
            .feed(id_lines(wanted))
            .or_else(|_| by_branch());
        let cause =
            fetched.err().map_or("it does not have it".to_owned(), |error| error.to_string());
        failures.push(format!("{} ({}): {cause}", remote.name, without_secrets(&remote.url)));
    }
    let Some(id) = missing().first().copied() else { return Ok(()) };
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

fn unpack(repo: &Repo, blob: &Blob, is_bundle: bool) -> leftoff_git::Result<()> {
    let mut pack = BufReader::new(blob.open()?);
    // A bundle's header ends with an empty line.
    while is_bundle && pack.skip_until(b'\n')? > 1 {}
    repo.git("index-pack").arg("--stdin").stream(pack, &mut io::sink())
}

/// A snapshot that builds on the target's commits is related to it. One that brings all of its
/// history must show some other tie.
fn check_related(target: &Target, sides: &Sides<'_>, tips: &[Id]) -> Result<()> {
    let state = &sides.wanted.state;
    let (ours, theirs) = (&target.setup.settings.remotes, &state.setup.settings.remotes);
    if !state.history.bases.is_empty()
        || target.setup.refs.tips().next().is_none()
        || ours.iter().any(|remote| theirs.iter().any(|other| other.has_url_of(remote)))
    {
        return Ok(());
    }
    let roots = if tips.is_empty() {
        Vec::new()
    } else {
        target
            .repo
            .rev_list(&["--max-parents=0", "--ignore-missing"], tips.iter().copied(), [])
            .unwrap_or_default()
    };
    let once_had = sides
        .ancestors()
        .flat_map(|ancestor| ancestor.state.setup.refs.tips())
        .chain(state.setup.refs.visited.iter().copied());
    let is_ours = |id: Id| target.before.objects().has(id);
    if ByteSlice::lines(&roots[..])
        .filter_map(Id::from_hex)
        .chain(tips.iter().copied())
        .chain(once_had)
        .any(is_ours)
        || sides.base.as_ref().is_some_and(|base| base.state.setup.refs.tips().next().is_none())
    {
        return Ok(());
    }
    Err(SourceError::Refused(format!(
        "{} is an unrelated repository: it shares no commit with the snapshot",
        target.root.display()
    )))
}

/// Moves a quarantine's objects into a repository. An index goes after its pack, as git expects.
pub(super) fn admit(quarantine: &Path, objects: &Path) -> io::Result<()> {
    let mut files = Vec::new();
    for folder in fs::read_dir(quarantine)? {
        let folder = folder?.file_name();
        for file in fs::read_dir(quarantine.join(&folder))
            .into_iter()
            .flatten()
            .filter(|_| folder != "info")
        {
            files.push(Path::new(&folder).join(file?.file_name()));
        }
    }
    files.sort_by_key(|file| file.extension().is_some_and(|extension| extension == "idx"));
    for file in files.iter().filter(|file| !objects.join(file).exists()) {
        fs::create_dir_all(objects.join(file.parent().unwrap_or(file)))?;
        move_into_place(&quarantine.join(file), &objects.join(file))?;
    }
    Ok(())
}
