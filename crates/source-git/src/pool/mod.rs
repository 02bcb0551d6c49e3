//! The objects that a repository's checkpoints need, kept where neither `git gc` nor `rm -rf .git`
//! reaches them.
//!
//! A pool starts as hard links to all of the repository's objects, and then takes only those that
//! it lacks. So a repack adds nothing to it. It is a bare repository with no refs.

mod database;
mod tidy;

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bstr::ByteSlice;
use leftoff_core::{Cancel, Declaration, Hash, create_private_folder, replace_file};
use leftoff_git::{HashKind, Id, Mode, Objects, Repo, Result};

use crate::state::{Local, RepoState};
use database::Database;
pub(crate) use tidy::tidy;

/// In an objects folder while objects arrive. What is there may then lack some of what it reaches.
const UNFINISHED: &str = "objects/info/leftoff-unfinished";
/// In a pool that lacks old history, with the commits at which that is cut.
const CUTS: &str = "cuts";
/// In a pool: the repository's own cuts when it last took all of its objects.
const TAKEN_AT: &str = "taken-at";
/// With more than this many new objects, linking all files is quicker than looking for them.
const MOST_LOOKED_FOR: usize = 20_000;
/// No more history than this is copied from another file system.
const MOST_COPIED: u64 = 256 << 20;
/// A pool that lacks old history has at most so many commits that no remote has.
const MOST_UNPUSHED: &str = "--max-count=1000";

pub(crate) struct Pool(Database);

/// What a checkpoint needs.
pub(crate) struct Needs {
    /// HEAD, branches, stashes, staged blobs and so on.
    own: Vec<Id>,
    /// What remotes have.
    published: Vec<Id>,
    tags: Vec<Id>,
}

impl Needs {
    pub(crate) fn of(state: &RepoState, objects: &Objects) -> Self {
        let refs = &state.setup.refs;
        let staged = state.index.staged.iter().flat_map(|staged| &staged.slot.stages);
        let staged = staged.filter(|(_, it)| it.mode != Mode::Gitlink).map(|(_, it)| it.id);
        let published = state.local.iter().flat_map(|local| &local.remote_refs);
        Self {
            own: refs.tips().chain(state.setup.operation.commits(objects)).chain(staged).collect(),
            published: published.map(|found| found.id).collect(),
            tags: refs.refs.iter().filter(|found| found.is_tag()).map(|tag| tag.id).collect(),
        }
    }
    pub(crate) fn all(&self) -> Vec<Id> {
        [&self.own[..], &self.published, &self.tags].concat()
    }
}

/// Runs `work`, which is told whether an earlier one was cut off.
fn noting_progress(into: &Database, work: impl FnOnce(bool) -> Result<()>) -> Result<()> {
    let note = into.git_dir.join(UNFINISHED);
    let was_cut_off = note.exists();
    replace_file(&note, b"", false)?;
    work(was_cut_off)?;
    Ok(fs::remove_file(note)?)
}

fn lines(ids: &[Id]) -> String {
    ids.iter().map(|id| format!("{id}\n")).collect()
}

impl Pool {
    /// The name of the one for a repository. Its work trees share it.
    pub(crate) fn name(repo: &Repo, workspace: &Path) -> String {
        let place = repo.common_dir().strip_prefix(workspace).unwrap_or(repo.common_dir());
        format!("{:.16}-{}", Hash::of(place.as_os_str().as_bytes()), repo.hash_kind().name())
    }

    /// The one that a checkpoint names, among what is `kept`.
    pub(crate) fn of(kept: &Path, local: &Local, kind: HashKind) -> Result<Self> {
        Self::open(&Self::folder_in(kept, &local.pool), kind)
    }

    pub(crate) fn folder_in(kept: &Path, name: &str) -> PathBuf {
        kept.join(Declaration::REPO).join(name)
    }

    /// Makes it if need be.
    fn open(folder: &Path, kind: HashKind) -> Result<Self> {
        if !folder.join("HEAD").exists() {
            ["objects", "refs"]
                .iter()
                .try_for_each(|it| create_private_folder(&folder.join(it)))?;
            let format = format!("[extensions]\nobjectformat = {}\n", kind.name());
            fs::write(
                folder.join("config"),
                format!("[core]\nrepositoryformatversion = 1\n{format}"),
            )?;
            fs::write(folder.join("HEAD"), "ref: refs/heads/none\n")?;
        }
        Database::open(folder, kind).map(Self)
    }

    pub(crate) fn objects(&self) -> &Arc<Objects> {
        &self.0.objects
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.0.git_dir
    }

    /// The commits whose history may not be here, as it was too large to copy.
    pub(crate) fn cuts(&self) -> Vec<Id> {
        fs::read(self.folder().join(CUTS))
            .unwrap_or_default()
            .lines()
            .filter_map(Id::from_hex)
            .collect()
    }

    /// Takes what a checkpoint needs from the repository, with `room` bytes for copies.
    pub(crate) fn fill(
        &self,
        repo: &Repo,
        needs: &Needs,
        room: u64,
        cancel: &Cancel,
    ) -> Result<()> {
        let (pool, most_copied) = (&self.0, MOST_COPIED.min(room));
        let [cuts, taken_at] = [CUTS, TAKEN_AT].map(|name| self.folder().join(name));
        let (is_cut, shallow) = (cuts.exists(), lines(&repo.shallow()));
        // A deepened or partial clone gains objects under those that are here already.
        let is_closed = fs::read_to_string(&taken_at).is_ok_and(|then| then == shallow)
            && repo.partial_filter().is_none();
        let tips = if is_cut { needs.own.clone() } else { needs.all() };
        if (is_cut || is_closed)
            && !self.folder().join(UNFINISHED).exists()
            && tips.iter().all(|&tip| pool.objects.has(tip))
        {
            return Ok(());
        }
        let source = Database::open(repo.common_dir(), repo.hash_kind())?;
        noting_progress(pool, |was_cut_off| {
            let lacking = match is_closed && !is_cut && !was_cut_off {
                true => source.objects.lacked_by(
                    &pool.objects,
                    &tips,
                    |_| true,
                    MOST_LOOKED_FOR,
                    cancel,
                )?,
                false => None,
            };
            match lacking {
                Some(lacking) => pool.take(&source, &lacking, cancel)?,
                None if !is_cut && pool.take_all(&source, most_copied, cancel)? => {
                    fs::write(&taken_at, &shallow)?;
                }
                None => self.fill_with_recent(repo, &source, needs, was_cut_off, cancel)?,
            }
            pool.take_lfs(&source, most_copied, cancel)
        })
    }

    /// Takes only the commits that no remote has, and those that they build on.
    fn fill_with_recent(
        &self,
        repo: &Repo,
        source: &Database,
        needs: &Needs,
        was_cut_off: bool,
        cancel: &Cancel,
    ) -> Result<()> {
        let (own, published) = (needs.own.iter().copied(), needs.published.iter().copied());
        let unpushed = repo.rev_list(&["--ignore-missing", MOST_UNPUSHED], own, published)?;
        let unpushed: HashSet<_> = unpushed.lines().filter_map(Id::from_hex).collect();
        let nothing = Objects::at(&self.folder().join("refs"), repo.hash_kind())?;
        let held = if was_cut_off { &nothing } else { &**self.objects() };
        let has_parents = |commit| unpushed.contains(&commit);
        let lacking =
            source.objects.lacked_by(held, &needs.own, has_parents, usize::MAX, cancel)?;
        let mut lacking = lacking.unwrap_or_default();
        let is_cut = |id: &&Id| !has_parents(**id) && source.objects.is_commit(**id);
        let cuts: Vec<_> =
            self.cuts().iter().chain(lacking.iter().filter(is_cut)).copied().collect();
        replace_file(&self.folder().join(CUTS), lines(&cuts).as_bytes(), false)?;
        lacking.retain(|&id| !was_cut_off || !self.objects().has(id));
        self.0.take(source, &lacking, cancel)
    }

    /// Gives a repository what it lacks of these objects, or with `None` everything.
    pub(crate) fn give(&self, repo: &Repo, tips: Option<&[Id]>, cancel: &Cancel) -> Result<()> {
        let (pool, target) = (&self.0, Database::open(repo.common_dir(), repo.hash_kind())?);
        let lacking =
            |tips| pool.objects.lacked_by(&target.objects, tips, |_| true, MOST_LOOKED_FOR, cancel);
        let lacking = tips.map(lacking).transpose()?.flatten();
        if lacking.as_ref().is_some_and(Vec::is_empty) && !target.git_dir.join(UNFINISHED).exists()
        {
            return Ok(());
        }
        noting_progress(&target, |was_cut_off| {
            match lacking.filter(|_| !was_cut_off) {
                Some(lacking) => target.take(pool, &lacking, cancel)?,
                None => _ = target.take_all(pool, u64::MAX, cancel)?,
            }
            target.take_lfs(pool, u64::MAX, cancel)
        })
    }
}
