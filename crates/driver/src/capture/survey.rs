//! Running the sources over what is declared and discovered.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{
    BlobNames, Cancel, CaptureContext, Credentials, Declaration, FORMAT, Hash, Manifest, NamedBlob,
    Omission, Places, Registry, Snapshot, SnapshotSource, Survey, WorkHash,
};
use leftoff_worktree::{Trail, is_within};
use rayon::iter::Either;
use rayon::prelude::*;
use tracing::{error, warn};

use crate::held::{Print, combined};
use crate::state::real_path;
use crate::{Declarer, Options, Result, Workspace};

#[derive(Clone)]
pub(crate) struct Capturer {
    pub(crate) context: CaptureContext,
    sources: Vec<&'static dyn SnapshotSource>,
    places: Places,
    /// `None` where there is no built-in discovery.
    scan_roots: Option<Vec<PathBuf>>,
}

pub(crate) struct Surveyed {
    pub(super) surveys: Vec<(&'static str, Box<dyn Survey>)>,
    pub(super) print: Print,
    pub(super) omissions: Vec<Omission>,
    context: CaptureContext,
    places: Places,
}

/// A snapshot that is not stored yet. Its manifest has no place in a history and no blobs.
pub(crate) struct Gathered {
    pub(crate) manifest: Manifest,
    pub(crate) blobs: Vec<NamedBlob>,
    pub(super) drifted: bool,
}

impl Gathered {
    /// As if all of it had been stored.
    pub(crate) fn into_snapshot(self, here: Places) -> Snapshot {
        let Self { mut manifest, blobs, .. } = self;
        manifest.blobs =
            blobs.iter().map(|named| (named.name.clone(), named.blob.info())).collect();
        let blobs = blobs.into_iter().map(|named| (named.name, named.blob)).collect();
        Snapshot { manifest, blobs, here }
    }
}

impl Capturer {
    /// For a capture that stays on this machine.
    pub(crate) fn local(workspace: &Workspace, options: Options, cancel: Cancel) -> Result<Self> {
        let root = workspace.root().to_owned();
        let mut scan_roots: Vec<_> =
            options.scan_roots.iter().map(|scan_root| real_path(&root.join(scan_root))).collect();
        if scan_roots.is_empty() {
            scan_roots.push(root.clone());
        }
        let context = CaptureContext {
            workspace: root,
            edited: Vec::new(),
            excluded: workspace.own_files(),
            credentials: Credentials::default(),
            cache: workspace.private("cache"),
            may_ask_watcher: false,
            shared: Arc::new(()),
            scratch: workspace.state().scratch(),
            cancel,
        };
        Ok(Self {
            context,
            sources: Registry::sources()?,
            places: workspace.places(),
            scan_roots: options.script.is_none().then_some(scan_roots),
        })
    }

    /// For these files and nothing else.
    pub(crate) fn only_files(mut self) -> Self {
        self.sources.retain(|source| source.kind() == Declaration::FILE);
        Self { scan_roots: None, ..self }
    }

    /// `None` if there is nothing to capture.
    pub(super) fn survey_declared(self, declarer: &Declarer) -> Option<Surveyed> {
        let (declared, refusal) =
            match declarer.read(|kind| self.sources.iter().any(|source| source.kind() == kind)) {
                Ok(declared) => (declared, None),
                Err(refusal) => {
                    error!("{refusal}");
                    (Vec::new(), Some(Omission::unreadable(declarer.path().to_owned(), refusal)))
                }
            };
        if declared.is_empty() && self.scan_roots.is_none() {
            warn!(
                "skipping the snapshot: the declarations file {} is missing or empty",
                declarer.path().display()
            );
            return None;
        }
        let mut surveyed = self.survey(resolved(declared));
        refusal.into_iter().for_each(|refusal| surveyed.add_problem(refusal));
        Some(surveyed)
    }

    /// `declared` has real paths.
    pub(crate) fn survey(self, declared: Vec<Declaration>) -> Surveyed {
        let (mut surveyed, restless) = Trail::until_steady(&self.context.cancel, |trail| {
            let context = CaptureContext { shared: trail, ..self.context.clone() };
            Self { context, ..self.clone() }.survey_once(declared.clone())
        });
        restless.into_iter().for_each(|omission| surveyed.add_problem(omission));
        surveyed
    }

    fn survey_once(mut self, declared: Vec<Declaration>) -> Surveyed {
        let of_kind = |kind: &str| {
            declared
                .iter()
                .filter(|declared| declared.kind == kind)
                .map(|declared| declared.path.clone())
                .collect::<Vec<_>>()
        };
        let folders = of_kind(Declaration::FOLDER);
        self.context.edited = of_kind(Declaration::FILE);
        let mut pending = self.discovered();
        pending.extend(declared);

        let mut surveys: Vec<(_, Box<dyn Survey>)> = Vec::new();
        for source in &self.sources {
            let mut paths: Vec<_> = pending
                .extract_if(.., |declared| declared.kind == source.kind())
                .map(|declared| declared.path)
                .collect();
            paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
            paths.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
            if source.kind() == Declaration::FILE {
                paths.retain(|path| !surveys.iter().any(|(_, survey)| survey.carries(path)));
            }
            let survey = source.survey(paths, &self.context);
            // Scan roots are there to find repositories. Loose files count only in the workspace.
            let is_wanted = |found: &Declaration| {
                let roots = if found.kind == Declaration::FILE {
                    std::slice::from_ref(&self.context.workspace)
                } else {
                    self.scan_roots.as_deref().unwrap_or_default()
                };
                source.kind() != Declaration::FOLDER
                    || roots.iter().chain(&folders).any(|root| is_within(&found.path, root))
            };
            pending.extend(survey.found().into_iter().filter(is_wanted));
            surveys.push((source.kind(), survey));
        }
        Surveyed {
            print: print_of(&surveys, &self.places),
            surveys,
            omissions: Vec::new(),
            context: self.context,
            places: self.places,
        }
    }

    fn discovered(&self) -> Vec<Declaration> {
        let Some(roots) = &self.scan_roots else { return Vec::new() };
        let recognise = |root: &PathBuf| {
            Some(Declaration::new(
                self.sources.iter().find(|source| source.recognises(root))?.kind(),
                root,
            ))
        };
        roots
            .iter()
            .filter(|root| !root.is_dir())
            .for_each(|root| warn!("the scan root {} is not a folder", root.display()));
        let loose = recognise(&self.context.workspace)
            .filter(|declared| declared.kind == Declaration::FOLDER);
        roots.iter().filter(|root| root.is_dir()).filter_map(recognise).chain(loose).collect()
    }
}

/// Gives each declaration its real path. An edit through a link changed the file behind it, so
/// that is declared too.
fn resolved(declared: Vec<Declaration>) -> Vec<Declaration> {
    let folders: BTreeSet<_> = declared
        .iter()
        .filter_map(|declared| declared.path.parent().map(Path::as_os_str))
        .collect();
    let real_folders: HashMap<_, _> =
        folders.into_par_iter().map(|folder| (folder, real_path(folder.as_ref()))).collect();
    let spellings = declared.par_iter().flat_map_iter(|Declaration { kind, path }| {
        let (own, behind) = match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if kind == Declaration::FILE => (
                real_folders[folder.as_os_str()].join(name),
                (path.is_symlink() && path.is_file()).then(|| real_path(path)),
            ),
            _ => (real_path(path), None),
        };
        [own].into_iter().chain(behind).map(|path| Declaration::new(kind, path))
    });
    spellings.collect()
}

fn print_of(surveys: &[(&'static str, Box<dyn Survey>)], places: &Places) -> Print {
    let (mut inside, mut outside, mut setup, mut problems) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (_, survey) in surveys {
        let fingerprint = survey.fingerprint();
        let portable = |(path, hash): (PathBuf, Hash)| {
            let at = |path: &Path| Hash::of(&[&hash.0, path.as_os_str().as_bytes()].concat());
            let in_home = || path.strip_prefix(places.home.as_ref()?).ok();
            match path.strip_prefix(&places.workspace) {
                Ok(relative) => Either::Left(at(relative)),
                Err(_) => Either::Right(at(in_home().unwrap_or(&path))),
            }
        };
        let (within, beyond): (Vec<_>, Vec<_>) =
            fingerprint.work.into_par_iter().partition_map(portable);
        inside.extend(within);
        outside.extend(beyond);
        setup.extend(fingerprint.setup);
        problems.extend(survey.problems().iter().map(|path| Hash::of(path.as_os_str().as_bytes())));
    }
    let work = WorkHash {
        inside: combined(inside),
        outside: (!outside.is_empty()).then(|| combined(outside)),
    };
    Print { work, setup: combined(setup), problems: combined(problems) }
}

impl Surveyed {
    pub(crate) fn found_repositories(&self) -> Vec<Declaration> {
        self.surveys
            .iter()
            .filter(|(kind, _)| *kind == Declaration::REPO)
            .flat_map(|(_, survey)| survey.found())
            .collect()
    }

    pub(super) fn add_problem(&mut self, omission: Omission) {
        self.print.problems = Hash::of_json(&(self.print.problems, &omission));
        self.omissions.push(omission);
    }

    pub(super) fn context(&self) -> &CaptureContext {
        &self.context
    }

    /// No source's blob gets one of the `reserved` names.
    pub(crate) fn gather(self, reserved: &[String]) -> Gathered {
        let manifest = Manifest {
            format: FORMAT,
            created_at: Some(jiff::Timestamp::now()),
            workspace: Some(self.places.workspace),
            home: self.places.home,
            omissions: self.omissions,
            ..Manifest::default()
        };
        let (mut gathered, mut names) =
            (Gathered { manifest, blobs: Vec::new(), drifted: false }, BlobNames::default());
        reserved.iter().for_each(|name| _ = names.allocate(name.as_bytes()));
        for (kind, survey) in self.surveys {
            let (capture, manifest) =
                (survey.gather(&mut names, &self.context), &mut gathered.manifest);
            manifest.repos.extend(capture.repos);
            manifest.files.extend(capture.files);
            manifest.outline.extend(capture.outline);
            manifest.omissions.extend(capture.omissions);
            manifest.sources.extend(capture.data.map(|data| (kind.to_owned(), data)));
            gathered.blobs.extend(capture.blobs);
            gathered.drifted |= capture.drifted;
        }
        gathered.manifest.omissions.sort_unstable();
        gathered.manifest.omissions.dedup();
        gathered
    }
}
