//! Finding how one repository's disk and index differ from its HEAD.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};
use leftoff_core::{
    CaptureContext, FileKind, Hash, Keeping, Omission, Reason, Version, Work, text,
};
use leftoff_git::{
    Conversions, Index, Mode, Repo, Result, TreeEntry, TreeView, is_attributes_file,
};
use leftoff_worktree::{
    Differences, Folding, Memory, Observed, Spellings, Trail, Tree, is_behind_link, read_index,
    relative, under,
};
use rayon::prelude::*;

use super::{databases, withhold};
use crate::state::{IndexState, Local, Ref, RepoState, Setup, covers};

pub(super) struct RepoSurvey {
    pub(super) repo: Repo,
    pub(super) index: Index,
    /// All but `history` and `files`.
    pub(super) state: RepoState,
    /// Sorted by path.
    pub(super) changed: Vec<Changed>,
    pub(super) folders: Vec<(BString, Version)>,
    pub(super) conversions: Option<Conversions>,
    pub(super) nested: Vec<PathBuf>,
    pub(super) ignored: Vec<BString>,
    /// Of those, the files that travel all the same.
    pub(super) included: Vec<PathBuf>,
    pub(super) omissions: Vec<Omission>,
    spellings: Spellings,
}

/// A path whose file is not a plain checkout of HEAD's.
pub(super) struct Changed {
    pub(super) path: BString,
    pub(super) head: Option<TreeEntry>,
    pub(super) disk: Option<Observed>,
    /// What the index has, if git converts the file and calls it unchanged from that.
    pub(super) clean_as: Option<TreeEntry>,
    /// HEAD has a submodule at or above this path, so no patch can name it.
    pub(super) in_submodule: bool,
}

impl RepoSurvey {
    pub(super) fn new(root: &Path, context: &CaptureContext) -> Result<Self> {
        let repo = Repo::open(root, &context.cancel)?;
        let (index, (setup, memory)) = rayon::join(
            || read_index(&repo, &context.cache),
            || {
                (
                    Setup::read(&repo),
                    Memory::load(&context.cache, root).asking_watcher(context.may_ask_watcher),
                )
            },
        );
        let (index, setup, ignores) = (index?, setup?, repo.ignore_rules());
        let trail = Trail::of(context);
        let tree = Tree {
            root,
            index: &index,
            ignores: &ignores,
            folding: Folding::of(&repo),
            excluded: &context.excluded,
            memory: &memory,
            trail: Some(&trail),
            cancel: &context.cancel,
        };
        let against_head = || {
            let head = index.view(repo.objects(), setup.refs.head.commit)?;
            Result::<_>::Ok((IndexState::read(&index, &head), head, index.attribute_files()))
        };
        let (scan, against_head) = rayon::join(|| tree.scan(), against_head);
        let (mut scan, (index_state, head, attribute_files)) = (scan?, against_head?);
        if context.keeping.is_some() {
            // A checkpoint says that the file is gone, so that a rewind puts it back.
            let special = scan.omissions.iter().filter(|it| it.reason == Reason::Special);
            let special = special.filter_map(|it| relative(root, &it.path));
            scan.absent.extend(special.filter(|it| index.staged(it).is_some()).map(Into::into));
            scan.absent.sort_unstable();
        }
        databases::add_to(&mut scan, &tree, context);

        let untracked = scan
            .files
            .iter()
            .map(|(path, _)| path.as_bstr())
            .filter(|path| is_attributes_file(path));
        let conversions = repo.conversions(&index, attribute_files.into_iter().chain(untracked))?;
        let differences = tree.differences(&mut scan, repo.objects(), conversions.as_ref())?;
        let spellings = Spellings::new(root);
        let comparison = Comparison {
            repo: &repo,
            tree,
            head: &head,
            differences: &differences,
            skipped: &index_state.skip_worktree,
            shadowed: &scan.shadowed,
            spellings: &spellings,
        };
        let changed = comparison.changed(&mut scan.omissions);
        context.cancel.check()?;
        memory.save();

        let mut surveyed = Self {
            state: RepoState {
                hash: repo.hash_kind(),
                setup,
                index: index_state,
                ..RepoState::default()
            },
            changed,
            folders: scan
                .folders
                .into_iter()
                .map(|(path, stamp)| (path, stamp.folder_version()))
                .collect(),
            conversions,
            nested: scan.repos.iter().map(|path| under(root, path)).collect(),
            included: super::included::files(root, &scan.ignored, context),
            ignored: scan.ignored,
            omissions: scan.omissions,
            spellings,
            index: Index::empty(repo.hash_kind()),
            repo: repo.clone(),
        };
        withhold::from_files_and_index(&mut surveyed, &head, context);
        surveyed.index = index;
        let state = &mut surveyed.state;
        let local = |it: &Keeping| {
            Local::read(&repo, &mut state.setup.refs, &context.workspace, &it.folder)
        };
        state.local = context.keeping.as_ref().map(local);
        Ok(surveyed)
    }

    pub(super) fn carries(&self, path: &Path) -> bool {
        self.has(path) || self.spellings.other(path).is_some_and(|other| self.has(&other))
    }

    fn has(&self, path: &Path) -> bool {
        relative(self.repo.root(), path).is_some_and(|path| {
            self.index.stages(path).next().is_some()
                || self.changed.binary_search_by(|changed| changed.path.as_bstr().cmp(path)).is_ok()
                || self.state.index.slot(path).is_some()
                || self.index.has_folder(path)
                || self.has_changes_under(path)
        })
    }

    fn has_changes_under(&self, folder: &BStr) -> bool {
        let prefix = [folder.as_bytes(), b"/"].concat();
        let next = self.changed.partition_point(|changed| changed.path < prefix);
        self.changed.get(next).is_some_and(|changed| changed.path.starts_with(&prefix))
    }

    pub(super) fn listed(&self) -> impl Iterator<Item = PathBuf> {
        let files = self
            .changed
            .iter()
            .filter(|changed| changed.disk.is_some())
            .map(|changed| &changed.path);
        files
            .chain(self.folders.iter().map(|(path, _)| path))
            .map(|path| under(self.repo.root(), path))
    }

    pub(super) fn work(&self) -> Vec<Work> {
        let (root, Setup { refs, operation, .. }) = (self.repo.root(), &self.state.setup);
        let changed = self
            .changed
            .iter()
            .filter(|it| it.clean_as.is_none_or(|staged| Some(staged) != it.head));
        let files = changed.map(|Changed { path, disk, .. }| match disk {
            Some(_) => Work::file(under(root, path)),
            None => Work::other(under(root, path), "deleted"),
        });
        let staged =
            self.state.index.staged.iter().map(|it| Work::other(under(root, &it.path), "staged"));
        let is_unpushed = |id| !self.repo.is_contained(&[id], &refs.published).unwrap_or(false);
        let is_own =
            |it: &&Ref| !self.repo.is_linked() || Some(&it.name) == refs.head.branch.as_ref();
        let branches = refs
            .refs
            .iter()
            .filter(is_own)
            .filter_map(|it| Some((it.name.strip_prefix(b"refs/heads/")?, it.id)));
        let detached =
            refs.head.commit.filter(|_| refs.head.branch.is_none()).map(|id| (&b"HEAD"[..], id));
        let unpushed = branches.chain(detached).filter(|(_, id)| is_unpushed(*id));
        let more = (unpushed.map(|(name, _)| format!("unpushed commits of {}", name.as_bstr())))
            .chain(refs.stashes.iter().map(|it| format!("the stash {:?}", it.entry.message)))
            .chain((!operation.0.is_empty()).then(|| "an operation in progress".into()));
        files.chain(staged).chain(more.map(|what| Work::other(root.into(), what))).collect()
    }

    pub(super) fn work_fingerprint(&self) -> Hash {
        let files = self
            .changed
            .iter()
            .map(|changed| (text::encode(&changed.path), changed.disk.map(|disk| disk.version)));
        let folders =
            self.folders.iter().map(|(path, version)| (text::encode(path), Some(*version)));
        Hash::of_json(&(
            self.state.setup.refs.head.commit,
            &self.state.index,
            files.chain(folders).collect::<Vec<_>>(),
        ))
    }
}

struct Comparison<'a> {
    repo: &'a Repo,
    tree: Tree<'a>,
    head: &'a TreeView<'a>,
    differences: &'a Differences,
    skipped: &'a [BString],
    shadowed: &'a [BString],
    spellings: &'a Spellings,
}

impl Comparison<'_> {
    /// The disk can differ from HEAD only where it differs from the index, or the index from HEAD.
    fn changed(&self, omissions: &mut Vec<Omission>) -> Vec<Changed> {
        let mut paths: BTreeSet<&BStr> =
            self.differences.keys().map(AsRef::as_ref).chain(self.head.differing()).collect();
        if !self.skipped.is_empty() {
            paths.extend(
                self.tree
                    .index
                    .entries()
                    .filter(|indexed| indexed.flags.skip_worktree)
                    .map(|indexed| indexed.path),
            );
        }
        let unreadable: BTreeSet<_> = omissions
            .iter()
            .filter(|omission| omission.reason.is_problem())
            .map(|omission| omission.path.clone())
            .collect();
        let is_readable = |path: &&BStr| {
            unreadable.is_empty()
                || !under(self.tree.root, path).ancestors().any(|path| unreadable.contains(path))
        };
        let compared: Vec<_> = Vec::from_iter(paths)
            .into_par_iter()
            .filter(is_readable)
            .filter(|path| self.shadowed.binary_search_by(|it| it.as_bstr().cmp(path)).is_err())
            .map(|path| (path, self.compare(path)))
            .collect();
        let mut changed = Vec::new();
        for (path, result) in compared {
            match result {
                Ok(found) => changed.extend(found),
                Err(error) => {
                    omissions.push(Omission::unreadable(under(self.tree.root, path), error))
                }
            }
        }
        changed
    }

    fn compare(&self, path: &BStr) -> io::Result<Option<Changed>> {
        let difference = self.differences.get(path);
        let disk = difference.map_or_else(|| self.look(path), |disk| Ok(*disk))?;
        let head = self.head.get(path).filter(|head| head.mode != Mode::Gitlink);
        // A restore takes a skip-worktree path for absent unless it is listed.
        let is_skipped =
            covers(self.skipped, path) && self.tree.index.stages(path).next().is_some();
        let is_plain = match (disk, head.and_then(TreeEntry::version)) {
            (Some(disk), Some(committed)) => {
                committed.agrees_with(&disk.version) && disk.stamp.has_usual_mode() && !is_skipped
            }
            (Some(_), None) => false,
            (None, committed) => committed.is_none() || is_skipped,
        };
        let is_gitlink = |path: &[u8]| {
            self.head.get(path.as_bstr()).is_some_and(|head| head.mode == Mode::Gitlink)
        };
        Ok((!is_plain).then(|| Changed {
            path: path.to_owned(),
            head,
            disk,
            clean_as: difference
                .and(disk)
                .filter(|disk| disk.stamp.is_clean_in(self.tree.index, path))
                .and_then(|_| self.tree.index.staged(path)),
            in_submodule: head.is_none()
                && path.find_iter("/").chain([path.len()]).any(|end| is_gitlink(&path[..end])),
        }))
    }

    /// A path that the scan vouched for, or passed over because only HEAD has it.
    fn look(&self, path: &BStr) -> io::Result<Option<Observed>> {
        let absolute = under(self.tree.root, path);
        let is_another = || is_behind_link(&absolute) || self.spellings.other(&absolute).is_some();
        match self.tree.stamp(path)? {
            Some(_) if self.tree.index.staged(path).is_none() && is_another() => Ok(None),
            Some(stamp) if matches!(stamp.kind(), Some(FileKind::File | FileKind::Link)) => {
                self.tree.observe(path, stamp, self.repo.objects()).map(Some)
            }
            _ => Ok(None),
        }
    }
}
