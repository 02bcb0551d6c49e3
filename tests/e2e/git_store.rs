//! A git remote as the store.

use std::sync::atomic::Ordering::SeqCst;

use leftoff_core::conformance::{self, noise};
use leftoff_core::{SnapshotId, Surroundings};
use leftoff_sink_git::GitSink;
use serde_json::json;

use crate::encryption::keyed;
use crate::stores::git::AUTHORIZATION;
use crate::stores::new_key;
use crate::world::{Machine, World, assert_same, hand_off};

#[test]
fn the_sink_conforms() {
    let world = World::new();
    let empty = async || {
        let path = world.root.join(SnapshotId::first().to_string()).display().to_string();
        world.author.sh(&format!(
            "git init -q --bare --template= {path}; printf '[core]\nfsync = none\n[receive]\nautogc = false' >> {path}/config"
        ));
        let surroundings = Surroundings::new(world.root.clone(), world.root.join("scratch"));
        keyed(GitSink::new(&format!("file://{path}"), surroundings).unwrap())
    };
    world.served.runtime.block_on(conformance::run_boxed(empty));
}

fn on_origin(world: &World) -> impl Fn(&str) -> Machine {
    let key = new_key().1;
    move |name| world.clone(name).with("LEFTOFF_STORE", "git+origin").with("LEFTOFF_KEY", &key)
}

#[test]
fn origin_is_a_store_that_no_clone_sees() {
    for format in ["sha1", "sha256"] {
        let world = World::made_with(&format!("--object-format={format}"));
        let clone = on_origin(&world);
        let (source, target) = (clone("source"), clone("target"));
        source
            .without("LEFTOFF_KEY")
            .exits(1, "leftoff snapshot")
            .says("needs a key")
            .says("key new");
        source.exits(1, "leftoff snapshot --store git+upstream").says("git remote -v");
        source.sh("echo work >> a.txt; git commit -qam work; echo more > new; git remote set-url origin ../../origin.git");
        hand_off(&source, &target);
        assert_eq!(source.within("src").json("leftoff list --all --json")[0]["task"], "task");

        let refs = "for-each-ref --format='%(refname)' | cut -d/ -f2 | uniq | xargs";
        assert_eq!(
            source.sh(&format!("git -C $ORIGIN fsck --strict; git -C $ORIGIN {refs}")),
            "heads leftoff"
        );
        for machine in [&source, &target, &clone("later")] {
            assert_eq!(machine.sh(&format!("git fetch -q; git {refs}")), "heads remotes");
        }
        assert_eq!(source.sh("ls -A ~/.local/state/leftoff/scratch"), "");
    }
}

#[test]
fn a_first_handoff_needs_a_key_and_no_task_name() {
    let world = World::new();
    let clone = on_origin(&world);
    let [source, target] = ["source", "target"].map(|name| clone(name).without("LEFTOFF_TASK"));
    let task = source.json("echo work > a.txt; leftoff snapshot --json")["task"].clone();
    assert_eq!(target.json("leftoff tasks --json")[0]["task"], task);
    let stranger = target.with("LEFTOFF_KEY", new_key().1);
    for command in ["tasks", "restore"] {
        assert_eq!(stranger.exits(1, &format!("leftoff {command} --json")).json()["kind"], "key");
    }
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
    source.snapshot("echo more > a.txt");
    let status = target.json("leftoff status --json");
    assert_eq!(json!([status["task"], status["behind"]]), json!([task, true]));
}

#[test]
fn an_empty_sha256_remote_is_a_store() {
    let world = World::stored_in("git");
    let (source, target) = world.pair();
    source.sh("rm -r ../../store; git init -q --bare --object-format=sha256 ../../store; echo work > a.txt");
    hand_off(&source, &target);
}

#[test]
fn only_what_is_new_or_needed_travels_and_gc_frees_the_rest() {
    let world = World::stored_in("git_http");
    let (source, target) = world.pair();
    let stored = || {
        let size = "git -C ../../store -c pack.window=0 -c pack.compression=0 gc -q --prune=now; du -sk ../../store/objects";
        source.sh(&format!("{size} | cut -f1")).parse::<u64>().unwrap() >> 10
    };
    // More than one push takes.
    std::fs::write(source.ws.join("old.bin"), noise(1, 30 << 20)).unwrap();
    source.sh("printf '#!/bin/sh\ndu -sk $GIT_QUARANTINE_PATH | cut -f1 >> ../pushes\n' > ../hook
        install -D ../hook ../../store/hooks/pre-receive");
    hand_off(&source, &world.clone("whole"));
    let pushes = || {
        source
            .sh("cat ../../pushes; rm ../../pushes")
            .lines()
            .map(|it| it.parse().unwrap())
            .collect::<Vec<u64>>()
    };
    assert!(matches!(pushes()[..], [20_000..30_000, _]));

    std::fs::write(source.ws.join("new.bin"), noise(2, 3 << 20)).unwrap();
    source.snapshot("rm old.bin");
    pushes();
    source.snapshot("echo work >> a.txt");
    assert!(matches!(pushes()[..], [..2600]));
    world.served.link.bytes_down.store(0, SeqCst);
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
    assert!(world.served.link.bytes_down.load(SeqCst) < 6 << 20);

    assert!(stored() >= 33);
    source.sh("leftoff gc --older-than 0s; leftoff verify");
    assert!(stored() <= 4);
    assert_eq!(source.sh("leftoff gc --drop-task task >&2; git -C ../../store for-each-ref"), "");
}

#[test]
fn writers_at_the_same_time_lose_no_head() {
    let world = World::stored_in("git");
    let machines = ["a", "b", "c", "d"].map(|name| world.clone(name));
    let mut ids: Vec<_> = std::thread::scope(|scope| {
        let write = |machine| scope.spawn(move || Machine::snapshot(machine, "pwd > new"));
        machines.each_ref().map(write).map(|writer| json!(writer.join().unwrap())).into()
    });
    let listed = machines[0].json("leftoff verify >&2; leftoff list --json");
    ids.retain(|id| {
        !listed.as_array().unwrap().iter().any(|it| it["id"] == *id && it["head"] == true)
    });
    assert!(ids.is_empty(), "{ids:?} are not in {listed}");
}

#[test]
fn a_chunk_that_was_replaced_is_refused_and_stored_anew() {
    let world = World::stored_in("git");
    let (source, target) = world.pair();
    source.snapshot("echo work > a.txt");
    source.sh(
        "cd ../../store; at() { git for-each-ref --format='%(refname)' \"refs/leftoff/*/$1/*\"; }
        git update-ref $(at chunks) $(at heads)",
    );
    target.exits(1, "leftoff restore").says("altered");
    source.exits(1, "leftoff verify").says("set aside");
    hand_off(&source, &target);
}

#[test]
fn a_host_that_refuses_or_hides_the_refs_is_named_as_the_cause() {
    for (setting, cause) in [
        ("git config receive.hideRefs refs/leftoff", "refuses the refs under refs/leftoff/"),
        ("git config receive.advertiseAtomic false", "atomically"),
        ("git config uploadpack.hideRefs refs/leftoff", "hides the refs under refs/leftoff/"),
        (
            "mkdir hooks; printf '#!/bin/sh\necho only branches; exit 1' > hooks/update; chmod +x hooks/*",
            "only branches",
        ),
    ] {
        let world = World::stored_in("git");
        let source = world.clone("source");
        source.within(world.store()).sh(setting);
        let error =
            source.exits(1, "echo work > a.txt; leftoff snapshot --json").says(cause).json();
        assert_eq!(error["kind"], "store_refused");
    }
}

#[test]
fn the_users_own_sign_in_is_used_and_nobody_is_asked() {
    let world = World::stored_in("git_http");
    let source = world.clone("source");
    let url = source.sh("echo ${LEFTOFF_STORE#git+}");
    let printed = source.exits(0, "leftoff -vv snapshot; leftoff doctor");
    assert!(!(printed.stdout + &printed.stderr).contains("sesame"));

    let source = source.with("LEFTOFF_STORE", "git+hub").with("URL", url.replace("me:sesame@", ""));
    source.sh("git remote add hub $URL; cp .git/config ../local; cp ~/.gitconfig ../global
        printf '#!/bin/sh\ncase $1 in User*) echo me;; *) echo sesame;; esac' > ../answers
        printf '#!/bin/sh\nexec sleep 600' > ../waits; chmod +x ../answers ../waits");
    let header = format!("http.$URL.extraHeader 'Authorization: {AUTHORIZATION}'");
    let helper = "credential.helper '!echo username=me; echo password=sesame; :'";
    let reset = "cp ../local .git/config; cp ../global ~/.gitconfig; echo more >> a.txt";
    for sign_in in [
        &format!("git config {header}"),
        &format!("git config --global {header}"),
        &format!(
            "git config -f ~/work {helper}; git config --global includeIf.gitdir:$PWD/.path work"
        ),
        "export GIT_ASKPASS=$PWD/../answers",
    ] {
        source.sh(&format!("{reset}; {sign_in}; leftoff snapshot"));
    }
    for nobody in [":", "export GIT_ASKPASS=$PWD/../waits"] {
        source.exits(1, &format!("{reset}; {nobody}; leftoff snapshot")).says("not signed in");
    }
}

#[test]
#[ignore = "needs sshd, as scripts/peers.sh has it"]
fn a_peer_over_ssh_takes_a_handoff_and_never_prompts() {
    let world = World::stored_in("git_ssh");
    let (source, target) = world.pair();
    source.sh("seq 500000 > new");
    hand_off(&source, &target);
    // At a terminal, ssh would ask for the passphrase, and then whether to trust the host.
    for (change, cause) in [
        ("ssh-keygen -qp -N passphrase -f ../../user", "Permission denied"),
        ("rm ../../hosts", "Host key verification failed"),
    ] {
        let at_a_terminal = format!("{change}; script -qec 'leftoff snapshot' /dev/null");
        source.exits(1, &at_a_terminal).says("not signed in").says(cause);
    }
}
