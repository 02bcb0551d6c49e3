//! What a store learns, and what it can get away with, when there is a key.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff_core::conformance::{self, blob, noise, save};
use leftoff_core::*;
use leftoff_encryption::{Key, protect};
use leftoff_sink_localfs::LocalFsSink;
use leftoff_sink_object_store::ObjectStoreSink;
use leftoff_sink_object_store::object_store::memory::InMemory;
use leftoff_sink_oz::OzSink;
use serde_json::json;

use crate::stores::new_key;
use crate::stores::server::{KEY, Oz, TOKEN};
use crate::world::{Machine, World, assert_same, hand_off};

pub(crate) fn keyed(sink: impl SnapshotSink + 'static) -> Box<dyn SnapshotSink> {
    protect(Box::new(sink), vec![Key::generate().unwrap()])
}

/// A folder store as an outside plugin would have it: it knows nothing of ciphers.
pub(crate) struct Outside(pub(crate) LocalFsSink);

#[async_trait]
impl SnapshotSink for Outside {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    async fn open(&self, task: &Task, by: Deadline) -> Result<Box<dyn Upload>, SinkError> {
        self.0.open(task, by).await
    }

    async fn list(&self, task: &Task, by: Deadline) -> Result<Vec<Stored>, SinkError> {
        self.0.list(task, by).await
    }

    async fn fetch(
        &self,
        of: &Stored,
        names: &[String],
        how: &Transfer,
    ) -> Vec<Result<Blob, SinkError>> {
        self.0.fetch(of, names, how).await
    }

    async fn tasks(&self, by: Deadline) -> Result<Vec<Task>, SinkError> {
        self.0.tasks(by).await
    }

    async fn remove(&self, task: &Task, ids: &[SnapshotId], by: Deadline) -> Result<(), SinkError> {
        self.0.remove(task, ids, by).await
    }

    async fn sweep(
        &self,
        task: &Task,
        gone: Option<&[SnapshotId]>,
        by: Deadline,
    ) -> Result<Swept, SinkError> {
        self.0.sweep(task, gone, by).await
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_folder_conforms() {
    let top = tempfile::tempdir().unwrap();
    let folder = || LocalFsSink::new(tempfile::tempdir_in(&top).unwrap().keep());
    conformance::run_boxed(async || keyed(folder())).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outside_sink_conforms() {
    let top = tempfile::tempdir().unwrap();
    let folder = || LocalFsSink::new(tempfile::tempdir_in(&top).unwrap().keep());
    conformance::run_boxed(async || keyed(Outside(folder()))).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn oz_conforms() {
    let oz = async || OzSink::new(&Oz::default().serve().await, KEY.into(), Some(TOKEN.into()));
    conformance::run_boxed(async || keyed(oz().await.unwrap())).await;
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

fn sizes(folder: &Path) -> Vec<u64> {
    let mut sizes: Vec<_> = files(folder).iter().map(|it| it.metadata().unwrap().len()).collect();
    sizes.sort();
    sizes
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_in_a_large_blob_stores_only_the_chunks_near_it() {
    for is_outside in [false, true] {
        let folder = tempfile::tempdir().unwrap();
        let store = LocalFsSink::new(folder.path());
        let sink = if is_outside { keyed(Outside(store)) } else { keyed(store) };
        let stored = || sizes(folder.path()).iter().sum::<u64>();
        let mut content = noise(1, 32 << 20);
        let (first, before) = (save(&*sink, None, &[blob("a", content.clone())]).await, stored());
        content.splice(3 << 20..3 << 20, *b"inserted");
        conformance::assert_head(&*sink, &save(&*sink, Some(&first), &[blob("a", content)]).await)
            .await;
        // The cuts differ with the key, and so does how soon they fall into step again.
        assert!(stored() - before < 16 << 20, "{} more bytes", stored() - before);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_known_file_is_cut_differently_under_each_key() {
    let mut cuts = Vec::new();
    for _ in 0..2 {
        let folder = tempfile::tempdir().unwrap();
        save(&*keyed(LocalFsSink::new(folder.path())), None, &[blob("a", noise(1, 24 << 20))])
            .await;
        cuts.push(Vec::from_iter(sizes(folder.path()).into_iter().filter(|&size| size > 100_000)));
    }
    assert_ne!(cuts[0], cuts[1]);
}

const WORK: &str = "git switch -qc hush-branch; mkdir build; echo hush-content | tee hush-path > build/hush
    leftoff declare build/hush; leftoff run --title hush-title --harness claude -- echo hush-output";

#[track_caller]
fn assert_tells_nothing(name: &str, content: &[u8]) {
    let hash = Hash::of(b"hush-content\n").to_string();
    for word in ["hush", "project", "aHVza", &hash[..16]] {
        let is_in = |text: &[u8]| text.windows(word.len()).any(|it| it == word.as_bytes());
        assert!(!is_in(name.as_bytes()) && !is_in(content), "{name} has {word}");
    }
}

#[test]
fn a_store_learns_no_name_and_no_content() {
    let world = World::stored_in("folder_keyed");
    let [source, target] =
        ["source", "target"].map(|it| world.clone(it).with("LEFTOFF_TASK", "hush-task"));
    source.sh(WORK);
    for file in files(&world.store()) {
        let (name, content) = (file.strip_prefix(world.store()).unwrap(), fs::read(&file).unwrap());
        assert_tells_nothing(name.to_str().unwrap(), &content);
        assert!(content.starts_with(b"LOE1"), "{name:?}");
    }
    target.sh("leftoff restore; leftoff verify");
    assert_same(&source.state(), &target.state());
    assert_eq!(target.json("leftoff list --all --json")[0]["task"], "hush-task");
    assert_eq!(target.json("leftoff log --json")[0]["title"], "hush-title");
}

#[test]
fn oz_gets_no_file_name_and_no_terminal() {
    let world = World::stored_in("oz_keyed");
    let (source, target) = world.pair();
    source.sh(WORK);
    for (name, content) in &world.served.oz.world().objects {
        assert_tells_nothing(name, content);
        assert!(name.ends_with("snapshot_state.json") || content.starts_with(b"LOE1"), "{name}");
    }
    let (oz, attached) = (world.served.oz.world(), target.root.join("attached"));
    fs::create_dir(&attached).unwrap();
    oz.committed
        .iter()
        .for_each(|(name, it)| fs::write(attached.join(name), &oz.objects[it]).unwrap());
    drop(oz);
    assert_refused(&target, "restore --from ../attached", "key");
    let keyless = target.without("LEFTOFF_KEY");
    for command in ["restore", "snapshot", "download --to ../out"] {
        assert_refused(&keyless, command, "key");
        assert_refused(&target.with("LEFTOFF_KEY", new_key().1), command, "key");
    }
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());

    let plain = World::stored_in("oz");
    plain.clone("source").snapshot("echo forged > a.txt");
    assert_refused(&plain.clone("target").with("LEFTOFF_KEY", new_key().1), "restore", "key");
}

#[track_caller]
fn assert_refused(machine: &Machine, command: &str, kind: &str) {
    let before = machine.bytes();
    let error = machine.exits(1, &format!("leftoff --json {command}")).json();
    assert_eq!(error["kind"], kind, "{command}: {error}");
    assert!(!error["error"].as_str().unwrap().contains("no snapshot"), "{error}");
    assert_same(&before, &machine.bytes());
}

#[test]
fn a_wrong_or_missing_key_is_said_to_be_so() {
    for store in ["folder_keyed", "git"] {
        let world = World::stored_in(store);
        let (source, target) = world.pair();
        let by_id = format!("restore --snapshot {}", source.snapshot("echo work > a.txt"));
        for change in [
            |it: &Machine| it.without("LEFTOFF_KEY"),
            |it: &Machine| it.with("LEFTOFF_KEY", new_key().1),
        ] {
            for command in ["restore", &by_id, "list", "list --all", "verify"] {
                assert_refused(&change(&target), command, "key");
            }
            change(&target).exits(125, "leftoff run --restore -- true").says("key");
            assert_refused(&change(&source), "snapshot", "key");
        }
        assert_eq!(
            target.exits(1, "leftoff restore --task other --json").json()["kind"],
            "no_snapshot"
        );
    }
}

#[test]
fn plain_and_encrypted_tasks_share_a_store_but_never_pass_for_each_other() {
    let world = World::stored_in("folder_keyed");
    let (source, target) = world.pair();
    source.snapshot("echo work > a.txt");
    let plain = |name| world.clone(name).without("LEFTOFF_KEY").with("LEFTOFF_TASK", "plain");
    hand_off(&plain("plain-source"), &plain("plain-target"));
    assert_refused(&target, "restore --task plain", "key");
    assert_refused(&target.without("LEFTOFF_KEY"), "restore", "key");
    target.without("LEFTOFF_KEY").exits(125, "leftoff run --restore -- true");

    let colleague = world.clone("colleague").with("LEFTOFF_KEY", new_key().1);
    colleague.sh("leftoff snapshot --task theirs; leftoff run --restore --task new -- true");
    let listed = target.json("leftoff list --all --json");
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["task"]), (1, &json!("task")));
}

#[tokio::test]
async fn a_forgotten_key_sends_nothing_to_a_bucket_in_which_all_is_encrypted() {
    let bucket = ObjectStoreSink::new(Arc::new(InMemory::new()), "bucket");
    let keyless = protect(Box::new(bucket.clone()), Vec::new());
    let open = async || keyless.open(&conformance::task(), conformance::soon()).await.map(drop);
    open().await.unwrap();
    save(&*keyed(bucket), None, &[]).await;
    assert_eq!(open().await.unwrap_err().kind, ErrorKind::Key);
}

#[test]
fn what_is_altered_swapped_or_plain_is_refused() {
    let world = World::stored_in("folder_keyed");
    let (source, target) = world.pair();
    let source = source.with("OLD", source.snapshot("echo old > a.txt"));
    source.sh("echo new > a.txt; leftoff snapshot; leftoff snapshot --task other --store ../other
        cp -r $LEFTOFF_STORE ../sound");
    world
        .clone("forger")
        .without("LEFTOFF_KEY")
        .sh("echo forged > a.txt; leftoff snapshot --store ../plain");
    let documents = "$LEFTOFF_STORE/tasks/*/*/*-2-*.json";
    let chunks = "$LEFTOFF_STORE/tasks/*/chunks/*";
    for (objects, change) in [
        (documents, "printf altered | dd of=$it bs=1 seek=50 conv=notrunc"),
        (chunks, "printf altered | dd of=$it bs=1 seek=50 conv=notrunc"),
        (chunks, "truncate -s -1 $it"),
        (documents, "cp ../sound/tasks/*/snapshots/$OLD.json $it"),
        (documents, "cp ../other/tasks/*/heads/* $it"),
        (documents, "cp ../../forger/plain/tasks/*/heads/* $it"),
        (chunks, "cp ../other/tasks/*/chunks/* $it"),
        (chunks, "cp ../sound/tasks/*/heads/* $it"),
    ] {
        source.sh(&format!("rm -r $LEFTOFF_STORE; cp -r ../sound $LEFTOFF_STORE; for it in {objects}; do {change}; done"));
        assert_refused(&target, "restore", "damaged");
        target.exits(1, "leftoff verify");
    }
}

#[test]
fn damaged_content_is_stored_anew_and_an_unreadable_task_can_be_dropped() {
    let world = World::stored_in("folder_keyed");
    let (source, target) = world.pair();
    source.snapshot("echo work > a.txt");
    source.sh(
        "printf altered | dd of=$(echo $LEFTOFF_STORE/tasks/*/chunks/*) bs=1 seek=50 conv=notrunc",
    );
    source.exits(1, "leftoff verify").says("set aside");
    hand_off(&source, &target);
    let alias = source.sh("truncate -s 9 $LEFTOFF_STORE/tasks/*/*/*.json; ls $LEFTOFF_STORE/tasks");
    source.exits(1, "leftoff verify --all").says(&alias);
    source.sh(&format!("leftoff gc --drop-task {alias}"));
    assert_eq!(files(&world.store()), [] as [PathBuf; 0]);
}

#[test]
fn a_head_older_than_one_that_was_seen_is_refused() {
    for store in ["folder_keyed", "git"] {
        let world = World::stored_in(store);
        let (source, target) = world.pair();
        let old = source.snapshot("echo old > a.txt");
        source.snapshot("cp -r ../../store ../old; echo new > a.txt");
        target.sh("leftoff restore; rm -r ../../store; cp -r ../../source/old ../../store");
        for machine in [&source, &target] {
            assert_refused(machine, "restore --force", "rolled_back");
            assert_refused(machine, "download --to ../out", "rolled_back");
        }
        target.exits(125, "leftoff run --restore -- true").says("rolled back");
        target.sh(&format!("leftoff restore --snapshot {old} --force; leftoff restore"));
        assert_eq!(target.read("a.txt"), "old\n");
        hand_off(&source, &world.clone("third"));
        source.sh("leftoff restore");
    }
}

#[test]
fn a_key_can_be_replaced() {
    for store in ["folder_keyed", "git", "oz_keyed"] {
        let world = World::stored_in(store);
        let (source, behind) = world.pair();
        let (old, new) = (source.sh("echo $LEFTOFF_KEY"), new_key().1);
        let first = source.snapshot("echo work > a.txt");
        let [source, target] =
            [source, world.clone("both")].map(|it| it.with("LEFTOFF_KEY", format!("{new},{old}")));
        target.sh("leftoff restore");
        let second = source.json("leftoff snapshot --json");
        assert_eq!(
            (&second["parent"], &second["id"]),
            (&json!(first), &json!(source.snapshot("")))
        );
        target.sh("leftoff restore; leftoff verify; leftoff gc --older-than 0s");
        assert_eq!(target.json("leftoff list --json").as_array().unwrap().len(), 1);
        assert_refused(&behind, "restore", "key");
        assert_refused(&behind, "snapshot", "key");
        hand_off(&source.with("LEFTOFF_KEY", &new), &behind.with("LEFTOFF_KEY", &new));
    }
}

#[test]
fn keys_come_from_a_file_and_a_bad_one_is_never_repeated_or_ignored() {
    let world = World::new();
    let (source, target) = world.pair();
    let made = source.exits(0, "leftoff key new");
    let key = made.stdout.strip_suffix('\n').unwrap();
    assert!(Key::parse_all(key).is_ok() && !key.contains(char::is_whitespace));
    let configure = |line: &str| {
        format!("mkdir -p ~/.config/leftoff; echo '{line}' > ~/.config/leftoff/config.toml\n")
    };
    for script in [
        format!("export LEFTOFF_KEY={}", &key[..80]),
        format!("export LEFTOFF_KEY={}", &key[5..]),
        "export LEFTOFF_KEY=".into(),
        configure(&format!("key-file = \"{key}\"")),
        configure(&format!("keep-for = [\"{key}\"]\n{key} = 1")),
        configure("key-file = \"key\""),
    ] {
        let ran = source.exits(1, &format!("{script}\nleftoff -vv snapshot"));
        assert!(!ran.stderr.contains(&key[30..50]) && !world.store().exists(), "{}", ran.stderr);
    }
    source.sh(&format!("printf '# mine\\n{key}\\n' > ~/.config/leftoff/key; echo work > a.txt"));
    hand_off(&source, &target.with("LEFTOFF_KEY", key));
}

#[test]
fn an_agent_gets_no_key_and_its_hooks_still_work() {
    let world = World::stored_in("folder_keyed");
    let (source, target) = world.pair();
    let key = source.sh("echo $LEFTOFF_KEY");
    let agent = r#"env > ../environment; cat ../key; mkdir build; echo edit > build/out
        hook() { printf '{"session_id": "s", "cwd": "%s", "hook_event_name": %s}' "$PWD" "$1" | leftoff hook claude; }
        hook '"PostToolUse", "tool_name": "Write", "tool_input": {"file_path": "build/out"}'
        hook '"Stop"'
        for _ in $(seq 1200); do ls $LEFTOFF_STORE/tasks/*/heads/*.json && touch ../saved && break; sleep 0.1; done
        leftoff snapshot --task own 2> ../own; true"#;
    let source = source.with("AGENT", agent).with("OTHER_NAME", &key);
    source.sh(r#"echo $LEFTOFF_KEY > ../key; leftoff -vv run --run one --checkpoint-interval 0s -- sh -c "$AGENT" 2> ~/log"#);
    assert!(source.has("../saved") && source.read("../own").contains("the key is kept from"));
    assert_eq!(source.sh("ls $LEFTOFF_STORE/tasks | cut -c -5"), "enc1-");
    target.sh(
        "leftoff restore; leftoff show one --terminal > ~/terminal; leftoff download --to ~/all",
    );
    assert_eq!(target.read("build/out"), "edit\n");
    let search = format!("grep -rl {} ../environment ~ ../../target", &key[30..50]);
    assert_eq!(source.exits(1, &search).stdout, "");
    // Where leftoff cannot set itself up, it starts the agent bare.
    assert!(!source.sh("cd ~; leftoff run -- env").contains(&key));
}
