//! The program against each kind of store, as the store sees it.

use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use axum::body::Bytes;
use futures::TryStreamExt;
use leftoff_sink_object_store::object_store::local::LocalFileSystem;
use leftoff_sink_object_store::object_store::{ObjectStore, ObjectStoreExt};
use serde_json::{Value, json};

use crate::stores::server::{BUSY, KEY, STALL, TOKEN, serve};
use crate::stores::{PEERS, minio};
use crate::world::{Machine, STORE_VARIABLE, World, assert_same, eventually, hand_off};

const MANIFEST: &str = "snapshot_state.json";

/// Makes a test of a check for each store.
macro_rules! through {
    ($($check:ident: $($store:ident)* $(| $($peer:ident)*)?;)*) => {$(
        mod $check {
            $(#[test]
            fn $store() {
                super::$check(&super::World::stored_in(stringify!($store)));
            })*
            $(mod peer {$(
                #[test]
                #[ignore = "needs scripts/peers.sh"]
                fn $peer() {
                    super::super::$check(&super::super::World::stored_in(stringify!($peer)));
                }
            )*})?
        }
    )*};
}

through! {
    credentials_stay_home: oz git | s3 az presigned;
    logs_hold_no_secret: oz | s3 az presigned;
    a_run_checkpoints_and_its_record_travels: oz oz_keyed git | s3 gs az presigned presigned_keyed;
    upkeep_spares_the_head: folder folder_keyed oz git git_http | s3 gs az presigned s3_keyed git_ssh;
    a_long_manifest_goes_there_and_back: folder folder_keyed oz oz_keyed git | s3 presigned presigned_keyed;
    a_damaged_chunk_heals: folder | s3 presigned;
    an_unreadable_manifest_hides_no_other: folder | s3 presigned;
    shared_content_is_verified_once: | s3 az presigned;
}

#[test]
#[ignore = "needs scripts/peers.sh"]
fn the_round_trips_hold_through_each_peer() {
    for store in PEERS.into_iter().chain(["oz", "folder_keyed"]) {
        let mut cases = Command::new(std::env::current_exe().unwrap());
        let ran = cases.args(["roundtrip::", "-q"]).env(STORE_VARIABLE, store).output().unwrap();
        let report = String::from_utf8_lossy(&ran.stdout);
        assert!(ran.status.success() && !report.contains(" 0 passed"), "{store}: {report}");
    }
}

fn credentials_stay_home(world: &World) {
    let (source, target) = world.pair();
    let work = "echo A=hush-stash > .env.old; git stash -qu; echo A=hush-index > .env.staged; git add .env.staged
        echo A=hush-patch > .env; mkdir build; echo hush-file > build/id_rsa; leftoff declare build/id_rsa
        echo A= > .env.example; echo A=wanted > .env.test";
    fs::write(world.root.join("work"), work).unwrap();
    let ran = source.exits(0, "leftoff run --run one --send .env.test -- sh ../../work");
    for name in ["WARN", ".env.old", ".env.staged", "/.env", "id_rsa"] {
        ran.says(name);
    }
    target.sh("leftoff restore; leftoff download --to ../all; leftoff diff one > ../all/diff");
    target.sh("git cat-file --batch-all-objects --batch > ../all/objects");
    assert_eq!(target.exits(1, "grep -rl hush- . ../all").stdout, "");
    assert_eq!(target.sh("cat .env.example .env.test"), "A=\nA=wanted");
    assert!(target.read("../all/handoff/snapshot_state.json").contains("credential"));
}

fn logs_hold_no_secret(world: &World) {
    let (source, target) = world.pair();
    fail(world, "1_project.patch", vec![503]);
    let log = source.sh("echo more >> a.txt; leftoff -vv snapshot --json 2>&1")
        + &target.sh("for verb in restore verify list log; do leftoff -vv $verb 2>&1; done");
    let keys = world.served.env.iter().filter(|(name, _)| name.ends_with("_KEY"));
    for secret in keys.map(|(_, key)| key.as_str()).chain([TOKEN, "ignature", "Credential="]) {
        assert!(!log.contains(secret), "{secret} is in {log}");
    }
}

fn a_run_checkpoints_and_its_record_travels(world: &World) {
    let (source, target) = world.pair();
    let agent =
        "echo early > early; until test -e ../go; do sleep 0.05; done; echo late > late; echo bye";
    let run = format!("leftoff run --run one --checkpoint-interval 200ms -- sh -c '{agent}'");
    let running = source.command(&run).spawn().unwrap();
    eventually(|| target.feed("leftoff restore", b"").code == 0 && target.has("early"));
    source.sh("touch ../go");
    assert!(running.wait_with_output().unwrap().status.success());
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
    let shown = target.json("leftoff show one --json");
    assert_eq!(
        json!([shown["status"], shown["changed_files"]]),
        json!(["completed", ["early", "late"]])
    );
    assert!(target.sh("NO_COLOR=1 leftoff show one --terminal").ends_with("\nbye"));
}

fn upkeep_spares_the_head(world: &World) {
    let (source, target) = world.pair();
    source.snapshot("echo 1 >> a.txt");
    let head = source.snapshot("echo 2 >> a.txt");
    let listed = target.json("leftoff list --json");
    assert_eq!(json!([listed[0]["id"], listed[0]["head"]]), json!([head, true]));
    target.exits(0, "leftoff verify").says("0 damaged");
    target.sh("leftoff gc --older-than 0s --dry-run");
    assert_eq!(target.json("leftoff list --json"), listed);
    let gc = target.exits(0, "leftoff gc --older-than 0s");
    if target.json("leftoff list --json") == listed {
        gc.says("cannot remove");
    }
    target.sh("leftoff verify; leftoff restore");
    assert_same(&source.state(), &target.state());
}

fn a_long_manifest_goes_there_and_back(world: &World) {
    let (source, target) = (world.machine("source"), world.machine("target"));
    source.sh("mkdir a b; for n in $(seq 600); do echo $n | tee a/$n > b/$n; done; ln -s a link; mkdir empty");
    let first = source.json("leftoff snapshot --json");
    let downloaded =
        target.json("leftoff download --to .. >&2; cat ../handoff/snapshot_state.json");
    assert!(downloaded == first && first["files"].as_array().unwrap().len() > 1200);
    assert!(source.json("leftoff snapshot --json") == first);
    let sizes = first["blobs"].as_object().unwrap().values().map(|it| it["size"].as_u64().unwrap());
    assert_eq!(target.json("leftoff list --json")[0]["size"], sizes.sum::<u64>());
    target
        .sh("leftoff restore; leftoff run --run one -- sh -c 'echo more >> a/7; rm b/8; touch 7'");
    source.sh("leftoff gc --older-than 0s; leftoff verify; leftoff restore");
    assert_same(&target.state(), &source.state());
    source.exits(0, "leftoff diff one").says("+more");
}

#[test]
fn a_long_manifest_is_the_base_of_a_fork() {
    let world = World::stored_in("folder");
    let (source, target) = (world.machine("source"), world.machine("target"));
    source.snapshot("for n in $(seq 1100); do echo $n > $n; done");
    target.sh("leftoff restore");
    target.snapshot("echo theirs > 1");
    source.snapshot("echo ours > 2");
    target.exits(3, "leftoff restore").says("forked");
    assert_eq!(target.sh("cat 1 2"), "theirs\nours");
}

/// Elsewhere the system has its own list of certificates, which a test cannot change.
#[cfg(target_os = "linux")]
fn only_a_trusted_certificate_is_accepted(store: &str) {
    let world = World::stored_in(&format!("{store}+tls"));
    let (source, target) = world.pair();
    let (right, other) = (world.root.join("certificate.pem"), world.root.join("other.pem"));
    crate::stores::acceptor(&other);
    let mut misnamed = source.with("SSL_CERT_FILE", &right);
    for (name, value) in &world.served.env {
        misnamed = misnamed.with(name, value.replace("127.0.0.1", "localhost"));
    }
    source.sh("echo more >> a.txt; head -c 3000000 /dev/urandom > large");
    for machine in [source.with("SSL_CERT_FILE", other), misnamed] {
        machine.exits(1, "leftoff snapshot").says("invalid peer certificate");
    }
    assert_eq!(world.served.link.round_trips.load(SeqCst), 0, "no request got through");
    hand_off(&source.with("SSL_CERT_FILE", &right), &target.with("SSL_CERT_FILE", &right));
}

#[test]
#[cfg(target_os = "linux")]
fn tls_to_oz_needs_a_trusted_certificate() {
    only_a_trusted_certificate_is_accepted("oz");
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs scripts/peers.sh"]
fn tls_to_a_peer_needs_a_trusted_certificate() {
    ["s3", "gs", "az"].into_iter().for_each(only_a_trusted_certificate_is_accepted);
}

#[test]
fn plain_http_takes_no_proxy_and_needs_no_certificates() {
    let world = World::stored_in("oz");
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let source = world
        .clone("source")
        .with("http_proxy", format!("http://{}", proxy.local_addr().unwrap()))
        .with("SSL_CERT_FILE", "/dev/null");
    source.sh("echo more >> a.txt; leftoff snapshot --snapshot-upload-timeout 30s");
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());
}

#[test]
fn a_token_file_in_the_config_file_is_the_same_from_anywhere() {
    let world = World::stored_in("folder");
    let source = world.clone("source").without("LEFTOFF_STORE");
    let url = world.served.runtime.block_on(serve(axum::Router::new()));
    for (path, file) in [("~/token", "token"), ("token", ".config/leftoff/token")] {
        let config = format!("[store]\ntype = 'presigned'\nurl = '{url}'\ntoken_file = '{path}'");
        let script =
            "mkdir -p ~/.config/leftoff; cat > ~/.config/leftoff/config.toml; leftoff list";
        let wanted = format!("the token in {}:", source.home.join(file).display());
        source.feed(script, config.as_bytes()).says(&wanted);
    }
}

/// Changes the last byte of each stored object whose name is `wanted`, and says how many there were.
fn corrupt(world: &World, wanted: impl Fn(&str) -> bool) -> usize {
    let (store, prefix): (Box<dyn ObjectStore>, _) = match world.served.env.is_empty() {
        true => (Box::new(LocalFileSystem::new_with_prefix(world.store()).unwrap()), "tasks"),
        false => (Box::new(minio()), world.served.prefix.as_str()),
    };
    world.served.runtime.block_on(async {
        let mut objects: Vec<_> = store.list(Some(&prefix.into())).try_collect().await.unwrap();
        objects.retain(|object| object.size > 0 && wanted(object.location.filename().unwrap()));
        for object in &objects {
            let found = store.get(&object.location).await.unwrap();
            let mut bytes = found.bytes().await.unwrap().to_vec();
            *bytes.last_mut().unwrap() ^= 0xff;
            store.put(&object.location, bytes.into()).await.unwrap();
        }
        objects.len()
    })
}

fn a_damaged_chunk_heals(world: &World) {
    let (source, target) = world.pair();
    source.snapshot("head -c 7000000 /dev/urandom > large; echo more >> a.txt");
    assert!(corrupt(world, |name| name.len() > 64) > 4);
    world.machine("keeper").exits(1, "leftoff verify").says("is set aside");
    let healed = source.snapshot("");
    source.exits(0, "leftoff snapshot").says("Nothing has changed");
    target.sh(&format!("leftoff verify --snapshot {healed}; leftoff restore"));
    assert_same(&source.state(), &target.state());
}

fn an_unreadable_manifest_hides_no_other(world: &World) {
    let source = world.clone("source");
    let [first, second] = [1, 2].map(|n| source.snapshot(&format!("echo {n} >> a.txt")));
    assert_eq!(corrupt(world, |name| name.starts_with(&first)), 1);
    assert_eq!(source.exits(3, "leftoff list --json").says(&first).json()[0]["id"], second);
    source.exits(1, "leftoff verify").says(&first).says("2 snapshots: 1 damaged");
    source.sh(&format!("leftoff verify --snapshot {second}"));
}

fn shared_content_is_verified_once(world: &World) {
    let source = world.clone("source");
    source.snapshot("head -c 20000000 /dev/urandom > large");
    (0..3).for_each(|_| _ = source.snapshot("echo more >> large"));
    world.served.link.bytes_down.store(0, SeqCst);
    source.exits(0, "leftoff verify").says("4 snapshots: 0 damaged");
    let read = world.served.link.bytes_down.load(SeqCst);
    assert!((20_000_000..28_000_000).contains(&read), "{read}");
}

#[test]
fn log_reads_each_snapshot_once_and_forgets_those_that_go() {
    let world = World::stored_in("folder");
    let (source, target) = world.pair();
    let run = |id: &str| source.sh(&format!("leftoff run --run {id} -- touch {id}"));
    let log = || target.sh("leftoff log 2>&1 | cut -d' ' -f1 | xargs");
    run("one");
    let first = source.json("leftoff list --json")[0]["id"].as_str().unwrap().to_owned();
    assert_eq!(log(), "RUN one");
    run("two");
    corrupt(&world, |name| name.starts_with(&first));
    assert_eq!(log(), "RUN two one");
    target.sh("for cache in $(find $HOME -name 'runs-*.json'); do cp $cache $cache.old; echo { > $cache; done");
    target.exits(3, "leftoff log").says(&first).says("are left out").says("two");
    target.sh("for old in $(find $HOME -name '*.old'); do mv $old ${old%.old}; done");
    source.sh("leftoff gc --drop-task task");
    assert_eq!(log(), "No");
}

#[test]
fn history_is_done_in_part_when_the_store_cannot_be_listed() {
    let world = World::stored_in("folder");
    let source = world.clone("source");
    source.sh("leftoff run --run one -- true; rm -r $LEFTOFF_STORE; touch $LEFTOFF_STORE");
    let listed = source.exits(3, "leftoff log --json");
    assert_eq!(listed.says("are left out").json()[0]["id"], "one");
    source.exits(3, "leftoff report --out ../page.html");
    assert!(source.read("../page.html").contains("are left out"));
    source.sh("leftoff show one; LEFTOFF_HANDOFF=off leftoff log");
    assert!(!world.machine("new").exits(3, "leftoff log").stdout.contains("No runs"));
}

fn fail(world: &World, name: &str, statuses: Vec<u16>) {
    world.served.oz.world().faults.insert(name.into(), statuses);
}

/// What Oz lists under that name.
fn attachment(world: &World, name: &str) -> Option<Bytes> {
    let oz = world.served.oz.world();
    oz.committed.get(name).map(|key| oz.objects[key].clone())
}

fn committed(world: &World) -> Value {
    serde_json::from_slice(&attachment(world, MANIFEST).unwrap()).unwrap()
}

fn edit(machine: &Machine, names: &str) {
    machine.sh(&format!(
        "mkdir -p build; for n in {names}; do echo $n >> build/$n; done; leftoff declare build/*"
    ));
}

#[test]
fn oz_counts_the_specs_requests_and_gets_a_truthful_manifest() {
    let world = World::stored_in("oz");
    let (source, target) = world.pair();
    let script = [
        ("heals", vec![408, 429], 3, "uploaded"),
        ("down", vec![503; 9], 3, "failed"),
        ("denied", vec![403; 9], 1, "failed"),
        ("busy", vec![BUSY], 1, "failed"),
        ("stuck", vec![STALL], 1, "failed"),
    ];
    script.iter().for_each(|case| fail(&world, case.0, case.1.clone()));
    edit(&source, "heals down denied busy stuck");
    let start = Instant::now();
    let ran = source.exits(3, "leftoff -vv snapshot --snapshot-upload-timeout 12s");
    assert!(start.elapsed().as_secs() < 20, "only the deadline ends a stall before 20 s");
    let manifest = committed(&world);
    for (name, _, requests, status) in script {
        let mut files = manifest["files"].as_array().unwrap().iter();
        let file = files.find(|file| file["path"].as_str().unwrap().ends_with(name)).unwrap();
        let seen = (world.served.oz.world().requests[name], &file["status"]);
        assert_eq!(seen, (requests, &json!(status)), "{name}");
    }
    let said = format!("{manifest}{}{}", ran.stdout, ran.stderr);
    assert!(!said.contains("signature") && !said.contains(KEY), "{said}");
    target.exits(3, "leftoff restore").says("denied");
    assert_eq!(target.sh("ls build"), "heals");
}

#[test]
fn a_partial_upload_displaces_only_a_partial_checkpoint() {
    let world = World::stored_in("oz");
    let (source, other) = world.pair();
    fail(&world, "lost", vec![403; 2]);
    for names in ["lost", "kept"] {
        edit(&source, names);
        source.exits(3, "leftoff snapshot");
    }
    assert_eq!(attachment(&world, "kept").unwrap(), "kept\n");
    let whole = source.snapshot("");
    for machine in [&source, &other] {
        fail(&world, "lost", vec![403]);
        edit(machine, "lost");
        let before = world.served.oz.world().requests[MANIFEST];
        machine.exits(1, "leftoff snapshot").says("spare the last checkpoint");
        assert_eq!(world.served.oz.world().requests[MANIFEST], before + 2, "read, and sent");
        assert_eq!(committed(&world)["id"], whole);
    }
}

#[test]
fn many_files_and_a_large_one_arrive_whole_through_oz() {
    let world = World::stored_in("oz");
    let (source, target) = world.pair();
    edit(&source, "$(seq 300)");
    source.sh("head -c 60000000 /dev/urandom > large");
    hand_off(&source, &target);
}

#[test]
fn a_plain_oz_client_reads_ours_and_we_read_its() {
    let world = World::stored_in("oz");
    let (source, target) = world.pair();
    edit(&source, "报告.md checkpoint_1 -dash");
    source.snapshot(
        ": > build/empty; leftoff declare build/empty; echo more >> a.txt; echo new > new",
    );
    let ours = committed(&world);
    let keep = |list: &str, name: &str| -> Vec<Value> {
        let base = |entry: &Value| {
            assert!(attachment(&world, entry[name].as_str().unwrap()).is_some(), "{entry}");
            let keys = ["path", "repo_name", "branch", "head_sha", name, "status", "uploaded"];
            keys.into_iter().map(|key| (key, entry[key].clone())).collect()
        };
        ours[list].as_array().unwrap().iter().map(base).collect()
    };
    let (repos, files) = (keep("repos", "patch_file"), keep("files", "snapshot_file"));
    assert_eq!((repos.len(), files.len()), (1, 4));
    let plain = json!({ "version": 1, "repos": repos, "files": files }).to_string();
    let key = world.served.oz.world().committed[MANIFEST].clone();
    world.served.oz.world().objects.insert(key, plain.into());
    target.sh("leftoff verify; leftoff list; leftoff log; leftoff download --to ..; git apply --check ../handoff/*.patch");
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
}

#[test]
fn oz_gets_the_terminal_as_a_block_and_gives_it_back() {
    let world = World::stored_in("oz");
    let (source, target) = world.pair();
    let source = source.with("MY_TOKEN", "hush-hush-1234");
    source.exits(7, "leftoff run --run one --harness oz -- sh -c 'exit 7'");
    source.exits(
        7,
        "leftoff run --run two --harness claude -- sh -c 'touch new; echo bye $MY_TOKEN; exit 7'",
    );
    let block = world.served.oz.world().objects["claude_code_cli"].clone();
    let block: Value = serde_json::from_slice(&block).unwrap();
    assert_eq!(json!([block["id"], block["exit_code"]]), json!(["two", 7]));
    let output = source.sh(&format!("echo {} | base64 -d", block["stylized_output"]));
    assert!(output.contains("bye") && !output.contains("hush"), "{output}");

    fail(&world, "leftoff-terminal-1.json", vec![403; 9]);
    assert!(
        target
            .sh("NO_COLOR=1 leftoff show two --terminal")
            .lines()
            .last()
            .unwrap()
            .starts_with("bye")
    );
    fail(&world, "claude_code_cli", vec![403]);
    target.exits(3, "leftoff show two --terminal").says("HTTP 403").says("failed");
}

#[test]
fn a_stalled_block_does_not_cost_the_snapshot() {
    let world = World::stored_in("oz");
    let (source, target) = world.pair();
    fail(&world, "claude_code_cli", vec![STALL]);
    source.exits(0, "leftoff run --harness claude -- sh -c 'touch new'").says("viewer");
    target.sh("leftoff restore; test -e new");
}
