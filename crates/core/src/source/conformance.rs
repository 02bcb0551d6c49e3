//! The checks that every [`SnapshotSource`] must pass.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{
    BlobNames, Cancel, CaptureContext, Credentials, Digest, FORMAT, Hash, Keeping, Manifest,
    Operation, Places, Plan, RestoreContext, Scratch, Snapshot, SnapshotSource, SourceError,
    is_blob_name,
};

/// What the checks need to know of a source.
pub trait Sample {
    /// Makes some work of the source's kind in an empty workspace, and gives the paths to declare.
    fn make(&self, workspace: &Path) -> Vec<PathBuf>;

    /// Changes that work in a way that a restore must reproduce.
    fn change(&self, workspace: &Path);

    /// Puts `content` where the source would carry it, in a file named `name`, and gives the paths
    /// to declare. `None` if it carries no file's content.
    fn with_file(&self, _workspace: &Path, _name: &str, _content: &str) -> Option<Vec<PathBuf>> {
        None
    }
}

/// Runs every check on a source. It panics on the first breach of the contract.
pub fn run_source(source: &dyn SnapshotSource, sample: &dyn Sample) {
    for is_checkpoint in [false, true] {
        let bench = || Bench::new(source, sample, is_checkpoint);
        nothing_declared_gives_nothing(&bench());
        a_capture_only_reads_and_is_well_formed(&bench());
        a_fingerprint_follows_the_work(&bench());
        a_bad_path_costs_no_other(&bench());
        a_plan_changes_nothing_and_keeps_its_promises(&bench());
        what_lies_outside_is_left_out(&bench());
    }
    let bench = || Bench::new(source, sample, false);
    a_hostile_path_is_never_planned(&bench());
    a_credential_stays(&bench());
}

struct Bench<'a> {
    source: &'a dyn SnapshotSource,
    sample: &'a dyn Sample,
    root: PathBuf,
    context: CaptureContext,
    declared: Vec<PathBuf>,
    _folder: TempDir,
}

/// Each path under a folder, with its mode and the hash of its content.
fn contents(folder: &Path) -> BTreeMap<PathBuf, (u32, Option<Hash>)> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()) {
        let metadata = path.symlink_metadata().unwrap();
        if metadata.is_dir() {
            found.extend(contents(&path));
        }
        let hash = metadata.is_file().then(|| Hash::of(&fs::read(&path).unwrap()));
        found.insert(path, (metadata.permissions().mode(), hash));
    }
    found
}

impl<'a> Bench<'a> {
    fn new(source: &'a dyn SnapshotSource, sample: &'a dyn Sample, is_checkpoint: bool) -> Self {
        let _folder = tempfile::tempdir().unwrap();
        let root = _folder.path().canonicalize().unwrap();
        let [workspace, cache, scratch] = ["here", "cache", "scratch"].map(|name| root.join(name));
        [&workspace, &root.join("there")].iter().for_each(|it| fs::create_dir(it).unwrap());
        let declared = sample.make(&workspace);
        let mut context =
            CaptureContext::new(workspace, cache, Scratch::new(scratch), Cancel::default());
        context.keeping = is_checkpoint.then(|| Keeping::new(root.join("kept"), u64::MAX));
        Self { source, sample, root, context, declared, _folder }
    }

    fn fingerprint(&self) -> (BTreeSet<(PathBuf, Hash)>, BTreeSet<Hash>) {
        let fingerprint = self.source.survey(self.declared.clone(), &self.context).fingerprint();
        (fingerprint.work.into_iter().collect(), fingerprint.setup.into_iter().collect())
    }

    /// As another machine gets it, whose workspace is an empty folder.
    fn snapshot(&self, declared: Vec<PathBuf>) -> Snapshot {
        let capture = self
            .source
            .survey(declared, &self.context)
            .gather(&mut BlobNames::default(), &self.context);
        let names = BTreeSet::from_iter(capture.blobs.iter().map(|named| &named.name));
        assert_eq!(names.len(), capture.blobs.len(), "two blobs have one name");
        let manifest = Manifest {
            format: FORMAT,
            workspace: Some(self.context.workspace.clone()),
            repos: capture.repos,
            files: capture.files,
            omissions: capture.omissions,
            outline: capture.outline,
            sources: capture
                .data
                .map(|data| (self.source.kind().into(), data))
                .into_iter()
                .collect(),
            blobs: capture.blobs.iter().map(|it| (it.name.clone(), it.blob.info())).collect(),
            ..Manifest::default()
        };
        let manifest =
            Manifest::parse(&manifest.to_json()).expect("the manifest does not read back");
        let blobs = capture.blobs.into_iter().map(|named| (named.name, named.blob)).collect();
        let mut snapshot = Snapshot::new(
            manifest,
            blobs,
            Places { workspace: self.root.join("there"), home: None },
        );
        snapshot.kept = self.context.keeping.as_ref().map(|keeping| keeping.folder.clone());
        snapshot
    }

    fn plan(&self, snapshot: &Snapshot) -> Result<Plan, SourceError> {
        let (attic, CaptureContext { cache, scratch, cancel, .. }) =
            (self.root.join("attic"), &self.context);
        self.source.plan(&RestoreContext::new(snapshot, [&attic, cache], scratch, cancel))
    }

    /// What a restore would write.
    fn planned(&self, declared: Vec<PathBuf>) -> BTreeMap<PathBuf, Vec<u8>> {
        let plan = self.plan(&self.snapshot(declared)).expect("its own snapshot is refused");
        let read = |Operation { path, wanted, .. }| {
            let ((version, content), mut bytes) = (wanted?, Vec::new());
            content.write_to(&mut bytes).expect("planned content cannot be read");
            let is_promised =
                |digest| !matches!(digest, Digest::Blake3(it) if it != Hash::of(&bytes));
            assert!(is_promised(version.digest), "{path:?} does not get the promised content");
            Some((path, [format!("{:o} ", version.mode).into_bytes(), bytes].concat()))
        };
        plan.operations.into_iter().filter_map(read).collect()
    }
}

fn nothing_declared_gives_nothing(bench: &Bench<'_>) {
    let snapshot = bench.snapshot(Vec::new());
    assert!(snapshot.blobs.is_empty() && snapshot.manifest.problems().is_empty());
    let plan = bench.plan(&snapshot).expect("a snapshot without its kind is refused");
    assert!(plan.operations.is_empty() && plan.steps.iter().all(|step| step.describe().is_empty()));
}

fn a_capture_only_reads_and_is_well_formed(bench: &Bench<'_>) {
    let before = contents(&bench.context.workspace);
    let Snapshot { manifest, blobs, .. } = bench.snapshot(bench.declared.clone());
    assert_eq!(manifest.problems(), [""; 0]);
    for name in manifest.blob_names().iter().chain(&manifest.outline) {
        assert!(is_blob_name(name), "{name:?} cannot name a blob");
        let blob = blobs.get(name).unwrap_or_else(|| panic!("there is no blob {name:?}"));
        assert_eq!(Hash::of(&blob.read().unwrap()), blob.info().hash);
    }
    assert!(before == contents(&bench.context.workspace), "a capture changed the workspace");
}

fn a_fingerprint_follows_the_work(bench: &Bench<'_>) {
    let (first, planned) = (bench.fingerprint(), bench.planned(bench.declared.clone()));
    assert_eq!(first, bench.fingerprint(), "the fingerprint changed, and the work did not");
    bench.sample.change(&bench.context.workspace);
    assert_ne!(first, bench.fingerprint(), "the work changed, and the fingerprint did not");
    assert_ne!(planned, bench.planned(bench.declared.clone()), "the change would not arrive");
}

fn a_bad_path_costs_no_other(bench: &Bench<'_>) {
    let bad = ["gone", "gone/too"].map(|name| bench.context.workspace.join(name));
    let with_bad = bench.planned([&bench.declared[..], &bad].concat());
    assert_eq!(with_bad, bench.planned(bench.declared.clone()));
}

fn a_plan_changes_nothing_and_keeps_its_promises(bench: &Bench<'_>) {
    let (there, before) = (bench.root.join("there"), contents(&bench.context.workspace));
    let planned = bench.planned(bench.declared.clone());
    assert!(!planned.is_empty(), "nothing would be restored");
    assert!(planned.keys().all(|path| path.starts_with(&there)), "a path was not placed");
    assert!(contents(&there).is_empty() && before == contents(&bench.context.workspace));
}

fn what_lies_outside_is_left_out(bench: &Bench<'_>) {
    let mut snapshot = bench.snapshot(bench.declared.clone());
    snapshot.manifest.workspace = Some(bench.root.join("another"));
    let plan = bench.plan(&snapshot).expect("a snapshot with outside paths is refused");
    assert!(plan.operations.is_empty(), "it would write outside the workspace unasked");
}

fn a_hostile_path_is_never_planned(bench: &Bench<'_>) {
    let mut snapshot = bench.snapshot(bench.declared.clone());
    let (json, root) =
        (String::from_utf8(snapshot.manifest.to_json()).unwrap(), &bench.context.workspace);
    let hostile = json.replace(&format!("{}", root.display()), &format!("{}/..", root.display()));
    snapshot.manifest =
        Manifest { workspace: Some(root.clone()), ..Manifest::parse(hostile.as_bytes()).unwrap() };
    let planned = bench.plan(&snapshot).map(|plan| plan.operations).unwrap_or_default();
    assert!(planned.is_empty(), "a path with `..` in it would be written");
}

fn a_credential_stays(bench: &Bench<'_>) {
    const SECRET: &str = "DB_PASSWORD=opensesame42\n";
    let workspace = &bench.context.workspace;
    let Some(declared) = bench.sample.with_file(workspace, ".env", SECRET) else { return };
    let has_it = |context: &CaptureContext| {
        let capture = bench
            .source
            .survey(declared.clone(), context)
            .gather(&mut BlobNames::default(), context);
        let mut blobs = capture.blobs.iter().map(|named| named.blob.read().unwrap());
        blobs.any(|bytes| memchr::memmem::find(&bytes, SECRET.as_bytes()).is_some())
    };
    assert!(
        has_it(&bench.context),
        "the sample's file is not carried, so this would prove nothing"
    );
    let mut withholding = bench.context.clone();
    withholding.credentials = Credentials::withheld_except(Vec::new()).within(workspace);
    assert!(!has_it(&withholding), "a credential would leave the machine");
}
