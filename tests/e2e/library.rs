//! The driver as an embedder uses it, with stores that misbehave.

use std::path::PathBuf;
use std::time::Duration;

use leftoff as _;
use leftoff_core::{
    Blob, Capabilities, Deadline, Manifest, NamedBlob, PutOutcome, Reason, Registry, SinkConfig,
    SinkError, SnapshotSink, Status, Stored, Task, Transfer, Upload, async_trait,
};
use leftoff_driver::{Handoff, Options, Pipeline, RestoreOptions, State, Workspace};
use leftoff_sink_localfs::LocalFsSink;

use crate::world::{Machine, World, assert_same};

/// What a store does with a blob in place of taking it.
#[derive(Clone)]
enum Fault {
    Fails,
    Skips,
    Stalls,
    /// It takes the blob, but this file is rewritten first.
    Rewrites(PathBuf),
}

/// The folder store, passed off as one on the network, with a fault for one blob's name.
struct Remote(LocalFsSink, Option<(&'static str, Fault)>);
struct RemoteUpload(Box<dyn Upload>, Option<(&'static str, Fault)>);

#[async_trait]
impl SnapshotSink for Remote {
    fn capabilities(&self) -> Capabilities {
        Capabilities { leaves_machine: true, ..self.0.capabilities() }
    }

    async fn open(&self, task: &Task, deadline: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        Ok(Box::new(RemoteUpload(self.0.open(task, deadline).await?, self.1.clone())))
    }

    async fn list(&self, task: &Task, deadline: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.0.list(task, deadline).await
    }

    async fn fetch(
        &self,
        snapshot: &Stored,
        names: &[String],
        transfer: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        self.0.fetch(snapshot, names, transfer).await
    }
}

#[async_trait]
impl Upload for RemoteUpload {
    fn latest(&self) -> &[Stored] {
        self.0.latest()
    }

    async fn put(&mut self, blobs: &[NamedBlob], transfer: &Transfer) -> Vec<PutOutcome> {
        let Some((name, fault)) = self.1.take() else { return self.0.put(blobs, transfer).await };
        if let Fault::Rewrites(path) = &fault {
            std::fs::write(path, "rewritten").unwrap();
        }
        let mut outcomes = self.0.put(blobs, transfer).await;
        let at = blobs.iter().position(|blob| blob.name == name).unwrap();
        match fault {
            Fault::Fails => {
                outcomes[at] = PutOutcome::Failed(SinkError::from_status(403, "forbidden"))
            }
            Fault::Skips => outcomes[at] = PutOutcome::Skipped("too large".into()),
            Fault::Stalls => {
                outcomes[at] = PutOutcome::Failed(
                    transfer.deadline.bound::<()>(std::future::pending()).await.unwrap_err(),
                )
            }
            Fault::Rewrites(_) => {}
        }
        outcomes
    }

    async fn commit(self: Box<Self>, manifest: &Manifest) -> Result<(), SinkError> {
        self.0.commit(manifest).await
    }
}

fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(work)
}

fn options(machine: &Machine) -> Options {
    let mut options = Options::default();
    options.declarations_file = Some(machine.root.join("declarations.jsonl"));
    options
}

fn pipeline(machine: &Machine, sink: impl SnapshotSink + 'static) -> Pipeline {
    let workspace =
        Workspace::at(&machine.ws, State::at(&machine.home.join(".local/state/leftoff"))).unwrap();
    Pipeline::new(workspace, "task".parse().unwrap(), Box::new(sink)).with_options(options(machine))
}

fn remote(world: &World, machine: &Machine, fault: Option<(&'static str, Fault)>) -> Pipeline {
    pipeline(machine, Remote(LocalFsSink::new(world.store()), fault))
}

fn stored(pipeline: Pipeline) -> Manifest {
    let Handoff::Stored(manifest) = block_on(pipeline.snapshot()).unwrap() else {
        panic!("nothing was stored")
    };
    *manifest
}

#[test]
fn every_plugin_is_linked() {
    assert_eq!(
        Registry::hooks().unwrap().iter().map(|hook| hook.name()).collect::<Vec<_>>(),
        ["claude", "codex", "copilot", "cursor", "droid", "gemini", "opencode", "oz", "pi"]
    );
    assert_eq!(
        Registry::sources().unwrap().iter().map(|source| source.kind()).collect::<Vec<_>>(),
        ["folder", "repo", "file", "conversation"]
    );
    assert_eq!(
        Registry::sinks().unwrap().iter().map(|sink| sink.name).collect::<Vec<_>>(),
        ["bucket", "git", "localfs", "oz", "presigned"]
    );
    let config: Box<dyn SinkConfig> =
        serde_json::from_str(r#"{"type": "localfs", "path": "/store"}"#).unwrap();
    assert_eq!(config.build().unwrap().capabilities().folder, Some("/store".into()));
}

#[test]
fn an_embedder_hands_off_what_the_oz_hook_saw() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 | tee -a a.txt x.log");
    let result: leftoff_hook_oz::RequestFileEditsResult = serde_json::from_str(
        r#"{"Success": {"updated_files": [{"file_context": {"file_name": "x.log"}}]}}"#,
    )
    .unwrap();

    let sending = pipeline(&source, LocalFsSink::new(world.store()));
    sending.declarer().observe(&result.report());
    block_on(sending.snapshot()).unwrap();
    let restored = block_on(
        pipeline(&target, LocalFsSink::new(world.store())).restore(&RestoreOptions::default()),
    )
    .unwrap();

    assert_eq!(restored.written, ["a.txt", "x.log"].map(|name| target.ws.join(name)));
    assert_same(&source.state(), &target.state());
}

#[test]
fn a_lost_upload_is_in_the_manifest_and_does_not_displace_a_whole_snapshot() {
    let world = World::new();
    let (source, target) = world.pair();
    let whole = source.snapshot("echo 1 | tee -a a.txt x.log; leftoff declare x.log");
    source.sh("echo 2 | tee -a a.txt x.log");
    let manifest = stored(remote(&world, &source, Some(("1_project.patch", Fault::Fails))));
    assert_eq!(
        (manifest.repos[0].outcome.status, manifest.repos[0].outcome.uploaded, manifest.complete),
        (Status::Failed, false, false)
    );
    assert_eq!(manifest.files[0].outcome.status, Status::Uploaded);

    target.exits(3, "leftoff restore").says("lacks work").says(&whole);
    target
        .exits(3, &format!("leftoff restore --snapshot {}", manifest.id.unwrap()))
        .says("forbidden");
    assert_eq!(target.sh("tail -qn1 a.txt x.log"), "1\n2");
    source.exits(0, "leftoff snapshot").says("Stored");
}

#[test]
fn a_skipped_or_stuck_blob_still_leaves_a_truthful_manifest() {
    for (fault, status) in [(Fault::Skips, Status::Skipped), (Fault::Stalls, Status::Failed)] {
        let world = World::new();
        let source = world.clone("source");
        source.sh("echo 1 | tee -a a.txt x.log; leftoff declare x.log");
        let mut options = options(&source);
        options.upload_timeout = Duration::from_secs(4);
        let manifest =
            stored(remote(&world, &source, Some(("x.log", fault))).with_options(options));
        assert_eq!(
            (manifest.repos[0].outcome.status, manifest.files[0].outcome.status),
            (Status::Uploaded, status)
        );
        assert!(!manifest.blobs.contains_key("x.log") && !manifest.complete);
    }
}

#[test]
fn a_file_that_changes_during_the_upload_is_read_again() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo first > x.log; leftoff declare x.log");
    assert!(
        stored(remote(&world, &source, Some(("x.log", Fault::Rewrites(source.ws.join("x.log"))))))
            .complete
    );
    assert_eq!(target.sh("leftoff restore >&2; cat x.log"), "rewritten");
}

#[test]
fn credentials_stay_home_wherever_they_are() {
    let world = World::new();
    world.publish("echo committed | tee .npmrc test.key");
    let (source, target) = world.pair();
    source.sh(r"echo SECRET > stashed.env; echo work >> b.txt; echo SECRET >> .npmrc; git add .npmrc; git stash -qu
        echo SECRET | tee -a .env .npmrc staged.env ~/.netrc; git add staged.env; rm staged.env; leftoff declare ~/.netrc
        printf -- '-----BEGIN RSA PRIVATE KEY-----\nSECRET\n' > deploy; echo sample | tee -a .env.example sent.env a.txt");
    let before = source.bytes();
    let mut options = options(&source);
    options.send = vec!["sent.env".into()];
    let manifest = stored(remote(&world, &source, None).with_options(options));
    assert_same(&before, &source.bytes());
    let withheld =
        manifest.omissions.iter().filter(|omission| omission.reason == Reason::Credential);
    let withheld: Vec<_> =
        withheld.map(|omission| omission.path.file_name().unwrap().to_str().unwrap()).collect();
    assert_eq!(
        withheld,
        [".netrc", ".env", ".npmrc", ".npmrc", "deploy", "staged.env", "stashed.env"]
    );
    assert!(manifest.complete);

    target.sh("leftoff download --to ..; leftoff restore --outside");
    target.exits(1, "git cat-file --batch-all-objects --batch | grep -r SECRET - ..");
    assert_eq!(
        target.sh("git status -s; git stash show --include-untracked --name-only"),
        " M a.txt\n?? .env.example\n?? sent.env\nb.txt"
    );

    target.sh("echo back >> a.txt");
    stored(remote(&world, &target, None));
    source.sh("leftoff restore");
    assert_eq!(
        source.sh("tail -qn1 a.txt .env .npmrc; git stash list | wc -l"),
        "back\nSECRET\nSECRET\n1"
    );
}
