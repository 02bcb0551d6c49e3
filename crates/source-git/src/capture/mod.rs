//! Capturing repositories. Nothing here writes to one, or takes its locks.

mod broken;
mod cloned_tags;
mod databases;
mod gather;
mod history;
mod included;
mod keep;
mod patch;
mod survey;
mod withhold;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use leftoff_core::{
    BlobNames, Capture, CaptureContext, Declaration, Fingerprint, Hash, Omission, Outcome, Reason,
    RepoEntry, Status, Survey, Work,
};
use leftoff_git::{Result, is_work_tree};
use leftoff_worktree::{Trail, is_within, under};
use rayon::prelude::*;

use crate::state::{Scope, ref_path};
use broken::Broken;
use survey::RepoSurvey;

/// Every repository that was declared or found, by root. For a checkpoint, those that cannot be
/// read are apart.
pub(crate) struct Repos(BTreeMap<PathBuf, Result<RepoSurvey>>, Broken);

impl Repos {
    pub(crate) fn survey(declared: Vec<PathBuf>, context: &CaptureContext) -> Self {
        let mut repos = Self(BTreeMap::new(), Broken::default());
        let mut pending: BTreeSet<_> =
            around_edited_files(&declared, context).chain(declared.clone()).collect();
        while !pending.is_empty() {
            let surveyed: Vec<_> = pending
                .into_par_iter()
                .map(|root| (RepoSurvey::new(&root, context), root))
                .collect();
            let failed = surveyed.iter().filter(|(surveyed, _)| surveyed.is_err());
            failed.for_each(|(_, root)| Trail::of(context).missed(root));
            pending = surveyed
                .iter()
                .flat_map(|(surveyed, _)| surveyed)
                .flat_map(|surveyed| surveyed.nested.clone())
                .collect();
            for (surveyed, root) in surveyed.iter().filter(|_| context.keeping.is_some()) {
                pending.extend(
                    surveyed
                        .as_ref()
                        .err()
                        .into_iter()
                        .flat_map(|it| repos.1.add(root, it, context)),
                );
            }
            repos.0.extend(surveyed.into_iter().map(|(surveyed, root)| (root, surveyed)));
            pending.retain(|root| !repos.0.contains_key(root));
        }
        repos.0.retain(|_, surveyed| surveyed.is_ok() || context.keeping.is_none());
        let (roots, mains) = (Vec::from_iter(repos.0.keys().cloned()), repos.mains());
        repos.0.par_iter_mut().for_each(|(_, surveyed)| {
            if let Err(error) = surveyed.iter_mut().try_for_each(|it| it.narrow(&roots, &mains)) {
                *surveyed = Err(error);
            }
        });
        repos
    }

    /// The root of each main work tree, by the folder that it shares with its linked ones.
    fn mains(&self) -> BTreeMap<PathBuf, PathBuf> {
        let mains = self.sound().map(|tree| &tree.repo).filter(|repo| !repo.is_linked());
        mains.map(|main| (main.common_dir().to_owned(), main.root().to_owned())).collect()
    }

    fn sound(&self) -> impl Iterator<Item = &RepoSurvey> {
        self.0.values().flatten()
    }

    /// Work trees of one repository share its refs. Each branch travels with the one that has it
    /// checked out, and the rest with the main one.
    fn link_work_trees(&mut self) {
        let (mains, mut taken) = (self.mains(), Vec::new());
        for linked in self.0.values_mut().flatten().filter(|tree| tree.repo.is_linked()) {
            let Some(main) = mains.get(linked.repo.common_dir()) else { continue };
            let (state, setup) = (&mut linked.state.linked_to, &mut linked.state.setup);
            *state = Some(main.clone());
            let branch = setup.branch();
            setup.refs.refs.retain(|found| {
                Some(&found.name) == branch.as_ref()
                    || found.name.starts_with(b"refs/bisect/")
                    || found.name.starts_with(b"refs/rewritten/")
            });
            setup.refs.stashes.clear();
            setup.refs.aliases.clear();
            taken.push((main.clone(), branch));
        }
        for (main, branch) in taken {
            if let Some(Ok(main)) = self.0.get_mut(&main) {
                let refs = &mut main.state.setup.refs;
                refs.refs.retain(|found| {
                    Some(&found.name) != branch.as_ref() || refs.head.branch == branch
                });
                refs.elsewhere.extend(branch);
            }
        }
    }
}

impl RepoSurvey {
    /// Leaves out the refs of other work trees, and says which refs may be missing.
    fn narrow(&mut self, roots: &[PathBuf], mains: &BTreeMap<PathBuf, PathBuf>) -> Result<()> {
        let (repo, setup) = (&self.repo, &mut self.state.setup);
        let is_apart = !mains.contains_key(repo.common_dir());
        // A checkpoint goes nowhere, and any of them may have to be brought back.
        let names = match self.state.local {
            Some(_) => Vec::new(),
            None => Scope::of(repo, setup, roots, is_apart)?.narrow(setup)?,
        };
        self.omissions.extend(names.iter().map(|name| Omission {
            detail: Some("it is another work tree's".into()),
            ..Omission::new(ref_path(repo.root(), name), Reason::LeftBehind)
        }));
        let broken = setup.refs.broken.iter();
        self.omissions
            .extend(broken.map(|why| Omission::unreadable(ref_path(repo.root(), b"refs"), why)));
        Ok(())
    }
}

/// The scan does not enter ignored folders, but an edit in one shows a repository there.
fn around_edited_files<'a>(
    declared: &'a [PathBuf],
    context: &'a CaptureContext,
) -> impl Iterator<Item = PathBuf> {
    let is_inside = |folder: &&Path| {
        declared
            .iter()
            .chain([&context.workspace])
            .any(|root| folder.starts_with(root) && folder != root)
    };
    let mut seen = BTreeSet::new();
    let mut folders = Vec::from_iter(context.edited.iter().filter_map(|file| file.parent()));
    folders.dedup_by_key(|folder| folder.as_os_str());
    for folder in folders {
        folder.ancestors().take_while(is_inside).all(|folder| seen.insert(folder));
    }
    seen.into_iter().filter(|folder| is_work_tree(folder)).map(Path::to_owned)
}

impl Survey for Repos {
    fn carries(&self, path: &Path) -> bool {
        self.sound().any(|it| is_within(path, it.repo.root()) && it.carries(path))
    }

    fn listed(&self) -> Vec<PathBuf> {
        self.sound().flat_map(RepoSurvey::listed).chain(self.0.keys().cloned()).collect()
    }

    fn work(&self) -> Vec<Work> {
        self.sound().flat_map(RepoSurvey::work).collect()
    }

    fn passed_over(&self) -> Vec<PathBuf> {
        let ignored =
            self.sound().flat_map(|it| it.ignored.iter().map(|path| under(it.repo.root(), path)));
        ignored.chain(self.1.ignored.iter().cloned()).collect()
    }

    fn committed(&self, is_wanted: &(dyn Fn(&[u8]) -> bool + Sync)) -> Vec<PathBuf> {
        let wanted = |survey: &RepoSurvey| {
            let paths = (0..survey.index.len()).into_par_iter().map(|at| survey.index.path(at));
            let paths = paths.filter(|path| is_wanted(path));
            paths.map(|path| under(survey.repo.root(), path)).collect::<Vec<_>>()
        };
        self.sound().flat_map(wanted).collect()
    }

    fn surroundings(&self) -> Option<Hash> {
        let all = self.sound().map(|it| (it.state.setup.fingerprint(), &it.state.local));
        Some(Hash::of_json(&Vec::from_iter(all)))
    }

    fn found(&self) -> Vec<Declaration> {
        let repos = self.0.keys().map(|root| Declaration::new(Declaration::REPO, root));
        let files = self.sound().flat_map(|it| &it.included).chain(&self.1.files);
        repos.chain(files.map(Declaration::file)).collect()
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprint {
            work: self
                .sound()
                .map(|repo| (repo.repo.root().to_owned(), repo.work_fingerprint()))
                .collect(),
            setup: self
                .sound()
                .map(|RepoSurvey { state, .. }| match state.local {
                    Some(_) => state.setup.own_fingerprint(),
                    None => state.setup.fingerprint(),
                })
                .collect(),
        }
    }

    fn problems(&self) -> Vec<PathBuf> {
        let omitted = self
            .sound()
            .flat_map(|repo| &repo.omissions)
            .chain(&self.1.omissions)
            .filter(|omission| omission.reason.is_problem());
        let failed = self.0.iter().filter(|(_, repo)| repo.is_err()).map(|(root, _)| root);
        omitted.map(|omission| &omission.path).chain(failed).cloned().collect()
    }

    fn gather(mut self: Box<Self>, names: &mut BlobNames, context: &CaptureContext) -> Capture {
        self.link_work_trees();
        keep::fill_pools(self.0.values_mut().collect(), context);
        let gathered = self.0.into_par_iter().map(|(root, surveyed)| {
            (root, surveyed.and_then(|surveyed| gather::RepoCapture::new(surveyed, context)))
        });
        let mut capture = Capture { omissions: self.1.omissions, ..Capture::default() };
        for (number, (path, gathered)) in (1..).zip(gathered.collect::<Vec<_>>()) {
            let repo_name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let mut entry = RepoEntry { path, repo_name, ..RepoEntry::default() };
            match gathered {
                Ok(gathered) => gathered.add_to(&mut entry, number, names, &mut capture),
                Err(error) => entry.outcome = Outcome::not_stored(Status::GatherFailed, error),
            }
            capture.repos.push(entry);
        }
        capture
    }
}
