//! Running the sources over what is declared and discovered. Checkpoints and snapshots both start
//! here.

mod base;
mod gathered;
mod left_behind;
mod paths;
mod print;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::{
    BlobNames, CaptureContext, Declaration, FORMAT, Hash, Manifest, Omission, Places, Registry,
    RegistryError, SnapshotSource, Survey, Work,
};
use leftoff_worktree::{Trail, is_within};
use rayon::prelude::*;
use tracing::warn;

pub(crate) use base::{Base, Basis, Plain};
pub use gathered::Gathered;
pub use left_behind::Failures;
pub use paths::{real_path, resolved};
pub use print::{Print, combined};

/// Captures one workspace with every registered source.
#[derive(Clone)]
pub struct Capturer {
    context: CaptureContext,
    sources: Vec<&'static dyn SnapshotSource>,
    home: Option<PathBuf>,
    /// `None` where there is no discovery.
    scan_roots: Option<Vec<PathBuf>>,
    /// What a checkpoint may inherit from, and the declared files that it has sifted out.
    base: Option<Arc<(Base, Vec<Plain>)>>,
}

/// What all the sources saw.
pub struct Surveys {
    surveys: Vec<(&'static dyn SnapshotSource, Box<dyn Survey>)>,
    print: Print,
    /// Of the work. Unlike the print, it is the same whether or not files were inherited.
    pub(crate) sum: u128,
    basis: Basis,
    omissions: Vec<Omission>,
    context: CaptureContext,
    places: Places,
}

impl Capturer {
    /// One that discovers all that is in the workspace.
    pub fn new(context: CaptureContext, home: Option<PathBuf>) -> Result<Self, RegistryError> {
        let scan_roots = Some(vec![context.workspace.clone()]);
        Ok(Self { context, sources: Registry::sources()?, home, scan_roots, base: None })
    }

    pub(crate) fn building_on(self, base: Base, declared: Vec<Plain>) -> Self {
        Self { base: Some(Arc::new((base, declared))), ..self }
    }

    /// Discovers projects under these real paths instead, or with `None` nothing at all.
    #[must_use]
    pub fn scanning(self, scan_roots: Option<Vec<PathBuf>>) -> Self {
        Self { scan_roots, ..self }
    }

    /// Looks at what is discovered, and at what is `declared`, which has real paths.
    pub fn survey(self, declared: Vec<Declaration>) -> Surveys {
        let (mut surveys, restless) = Trail::until_steady(&self.context.cancel, |trail| {
            let mut capturer = self.clone();
            capturer.context.shared = trail;
            capturer.survey_once(&declared)
        });
        restless.into_iter().for_each(|omission| surveys.add_problem(omission));
        surveys
    }

    fn survey_once(mut self, declared: &[Declaration]) -> Surveys {
        let (files, folders): (Vec<_>, Vec<_>) = declared.iter().partition(|it| it.is_file());
        self.context.edited = files.into_iter().map(|file| file.path.clone()).collect();
        let sifted = self.base.as_deref().map_or(&[][..], |(_, sifted)| sifted);
        self.context.edited.par_extend(sifted.par_iter().map(|file| file.path.to_path_buf()));
        let (discovered, mut basis) = (self.discovered(), Basis::None);
        let mut pending = [&discovered, declared].concat();
        let mut surveys: Vec<(_, Box<dyn Survey>)> = Vec::new();
        for &source in &self.sources {
            let is_carried = |path: &Path| surveys.iter().any(|(_, survey)| survey.carries(path));
            let (kind, mut paths) = (source.kind(), Vec::new());
            // A long list of files is not to be copied.
            let mut own = match pending.iter().all(|it| it.kind == kind) {
                true => std::mem::take(&mut pending),
                false => pending.extract_if(.., |it| it.kind == kind).collect(),
            };
            own.retain(|it| !it.is_file() || !is_carried(&it.path));
            if let Some((base, declared)) = self.base.as_deref()
                && source.kind() == Declaration::FILE
            {
                let mut plain = base.sift(&mut own);
                plain.extend(declared.iter().filter(|it| !is_carried(&it.path)).cloned());
                basis = base.share_out(plain, &mut paths);
                Trail::of(&self.context).vouch_for(basis.inherited().iter().map(|it| it.inode));
            }
            paths.extend(own.into_iter().map(|it| it.path));
            paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
            paths.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
            let survey = source.survey(paths, &self.context);
            // The source may come to a file in its own way, as to the log of a database.
            if let (Basis::Inherits(_, files), Declaration::FILE) = (&mut basis, source.kind()) {
                let listed: BTreeSet<_> =
                    survey.listed().into_iter().map(PathBuf::into_os_string).collect();
                files.retain(|file| !listed.contains(file.path.as_os_str()));
            }
            let holds = |folder: &Declaration, found: &Declaration| {
                folder.kind == source.kind() && is_within(&found.path, &folder.path)
            };
            let is_wanted = |found: &Declaration| {
                self.discovery_wants(found)
                    || folders.iter().any(|folder| holds(folder, found))
                    || !discovered.iter().any(|folder| holds(folder, found))
            };
            let mut found = survey.found();
            found.retain(is_wanted);
            found.append(&mut pending);
            pending = found;
            surveys.push((source, survey));
        }
        let places = Places { workspace: self.context.workspace.clone(), home: self.home };
        let (print, sum) = Print::of(surveys.iter().map(|(_, it)| &**it), &places, &mut basis);
        Surveys { print, sum, basis, surveys, omissions: Vec::new(), context: self.context, places }
    }

    /// Scan roots are there to find projects. Loose files count only in the workspace.
    fn discovery_wants(&self, found: &Declaration) -> bool {
        match &self.scan_roots {
            Some(roots) if !found.is_file() => roots.iter().any(|it| is_within(&found.path, it)),
            _ => is_within(&found.path, &self.context.workspace),
        }
    }

    fn discovered(&self) -> Vec<Declaration> {
        let Some(roots) = &self.scan_roots else { return Vec::new() };
        let source_of = |root: &Path| self.sources.iter().find(|source| source.recognises(root));
        let (workspace, mut found) = (&self.context.workspace, Vec::new());
        for root in roots {
            if root.is_dir() {
                found.extend(source_of(root).map(|source| Declaration::new(source.kind(), root)));
            } else if root != workspace {
                warn!("the scan root {} is not a folder", root.display());
            }
        }
        let loose = source_of(workspace).filter(|source| !source.takes_projects());
        found.extend(loose.map(|source| Declaration::new(source.kind(), workspace)));
        found
    }
}

impl Surveys {
    /// Each source's.
    pub fn all(&self) -> impl Iterator<Item = &dyn Survey> {
        self.surveys.iter().map(|(_, survey)| &**survey)
    }

    /// Every project that was declared or found.
    pub fn projects(&self) -> Vec<Declaration> {
        let of_projects = self.surveys.iter().filter(|(source, _)| source.takes_projects());
        of_projects.flat_map(|(_, survey)| survey.found()).collect()
    }

    /// All that a new copy of each project would lack, sorted.
    pub fn work(&self) -> Vec<Work> {
        let mut work: Vec<_> = self.all().flat_map(Survey::work).collect();
        work.sort();
        work.dedup_by(|later, first| later.path == first.path && first.what.is_none());
        work
    }

    /// Tells whether anything has changed.
    pub fn print(&self) -> Print {
        self.print
    }

    /// Whether storing it would let later checkpoints inherit files.
    pub(crate) fn founds_base(&self) -> bool {
        matches!(self.basis, Basis::Founds(_))
    }

    /// Says that something which should have been captured is not.
    pub fn add_problem(&mut self, omission: Omission) {
        self.print.problems = Hash::of_json(&(self.print.problems, &omission));
        self.omissions.push(omission);
    }

    /// Makes the blobs and the manifest. No source's blob gets one of the `reserved` names.
    pub fn gather(self, reserved: &[String]) -> Gathered {
        let manifest = Manifest {
            format: FORMAT,
            created_at: Some(jiff::Timestamp::now()),
            workspace: Some(self.places.workspace),
            home: self.places.home,
            omissions: self.omissions,
            ..Manifest::default()
        };
        let (mut gathered, mut names) = (Gathered::new(manifest, Vec::new()), BlobNames::default());
        reserved.iter().for_each(|name| _ = names.allocate(name.as_bytes()));
        for (source, survey) in self.surveys {
            let (capture, manifest) =
                (survey.gather(&mut names, &self.context), &mut gathered.manifest);
            manifest.repos.extend(capture.repos);
            manifest.files.extend(capture.files);
            manifest.outline.extend(capture.outline);
            manifest.omissions.extend(capture.omissions);
            manifest.sources.extend(capture.data.map(|data| (source.kind().to_owned(), data)));
            gathered.blobs.extend(capture.blobs);
            gathered.drifted |= capture.drifted;
        }
        gathered.manifest.omissions.sort_unstable();
        gathered.manifest.omissions.dedup();
        (gathered.context, gathered.basis) = (Some(self.context), self.basis);
        gathered
    }
}
