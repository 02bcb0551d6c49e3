//! Getting every object that the restore needs, from the snapshot and from remotes.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use std::sync::Arc;

use bstr::ByteSlice;
use leftoff_core::{Blob, Cancel, RestoreContext, SourceError};
use leftoff_git::{Git, Id, Repo};

use super::target::{Standing, Target, move_into_place};
use super::unpack::unpack;
use super::{Result, Sides, fetch, shallow};
use crate::bundles::{Chain, Contents};
use crate::pool::{Needs, Pool};

type Bundles = Vec<(Blob, Contents)>;

/// What waits outside the repository until the plan is carried out.
pub(super) struct Brought {
    pub(super) quarantine: Option<PathBuf>,
    /// Where a shallow clone's history is to be cut, and where no longer.
    cut: Vec<Id>,
    uncut: Vec<Id>,
    chain: Chain,
    bundles: Bundles,
    /// What the user should know.
    pub(super) note: Option<String>,
    /// A checkpoint's pool, and what the repository needs of it, unless that is everything.
    pool: Option<(Arc<Pool>, Option<Vec<Id>>)>,
    cancel: Cancel,
}

/// Fills the quarantine.
pub(super) fn bring(
    target: &Target,
    sides: &Sides<'_>,
    context: &RestoreContext<'_>,
) -> Result<Brought> {
    let (repo, state) = (&target.repo, &sides.wanted.state);
    let chain = Chain::new(context.cache, &context.snapshot.here.workspace, &target.root);
    let (bundles, note) = match &target.pool {
        Some(pool) => shallow::recut(repo, &[pool.cuts(), state.history.shallow.clone()].concat())
            .map(|()| (Vec::new(), None))?,
        None => from_bundles_and_remotes(target, sides, &chain, context)?,
    };
    let is_new = matches!(target.standing, Standing::New(_));
    let needs = (!is_new).then(|| Needs::of(state, repo.objects()).all());
    let (old_cuts, cuts) = (target.before.shallow(), repo.shallow());
    let is_cut = |pool: &Arc<Pool>| pool.cuts().iter().any(|cut| cuts.contains(cut));
    let cut_note = target.pool.as_ref().is_some_and(is_cut).then(|| {
        let root = target.root.display();
        format!("{root} is shallow, as its history was too large to keep; `git fetch --unshallow` mends that")
    });
    Ok(Brought {
        quarantine: (!is_new).then(|| repo.objects().folder().to_owned()),
        cut: cuts.iter().filter(|id| !old_cuts.contains(id)).copied().collect(),
        uncut: old_cuts.into_iter().filter(|id| !cuts.contains(id)).collect(),
        chain,
        bundles,
        note: note.or(cut_note),
        pool: target.pool.clone().map(|pool| (pool, needs)),
        cancel: context.cancel.clone(),
    })
}

/// Gives the bundles that a capture can go on from, and what the user should know.
fn from_bundles_and_remotes(
    target: &Target,
    sides: &Sides<'_>,
    chain: &Chain,
    context: &RestoreContext<'_>,
) -> Result<(Bundles, Option<String>)> {
    let (repo, state) = (&target.repo, &sides.wanted.state);
    let history = &state.history;
    shallow::recut(repo, &[])?;
    fetch::commits(target, &history.bases, state)?;

    let mut tags = state.setup.refs.refs.iter().filter(|found| found.is_tag());
    let lacks_a_tag = tags
        .any(|tag| target.setup.refs.get(tag.name.as_ref()).is_none_or(|ours| ours.id != tag.id));
    if lacks_a_tag && repo.shallow().is_empty() {
        let _ = fetch::commits(target, &history.tag_bases, state);
    }
    if history.filter.is_some() {
        // The bundle of a partial clone lacks what that never fetched of its pushed branches.
        let _ = fetch::commits(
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

    let bundles = unpack(target, history, chain, context)?;
    shallow::recut(repo, &history.shallow)?;
    let tips: Vec<_> = state.setup.refs.tips().collect();
    let ours: HashSet<_> = target.setup.refs.tips().collect();
    if tips.iter().any(|tip| !ours.contains(tip)) {
        connectivity(repo)
            .feed(id_lines(&tips))
            .map_err(|error| SourceError::Refused(format!("its history is not whole: {error}")))?;
        check_related(target, sides, &tips)?;
    } else if tips.is_empty() {
        check_related(target, sides, &tips)?;
    }
    let note = shallow::connect(target, state).is_err().then(|| {
        let root = target.root.display();
        format!("{root} is shallow and could not be deepened, so a merge there may find no base")
    });
    Ok((bundles, note))
}

impl Brought {
    /// An old cut goes only once the history under it is there.
    pub(super) fn add_to(&self, repo: &Repo) -> Result<()> {
        let mut cuts = repo.shallow();
        cuts.retain(|id| !self.cut.contains(id));
        cuts.extend(&self.cut);
        repo.set_shallow(&cuts)?;
        if let Some(quarantine) = &self.quarantine {
            admit(quarantine, repo.objects().folder())?;
        }
        if let Some((pool, needs)) = &self.pool {
            pool.give(repo, needs.as_deref(), &self.cancel)?;
        }
        cuts.retain(|id| !self.uncut.contains(id));
        repo.set_shallow(&cuts)?;
        if !self.bundles.is_empty() {
            // Without them, the next snapshot is only larger.
            let _ = self.chain.adopt(&self.bundles);
        }
        Ok(())
    }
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
