//! What must not reach a store or a shared page, and what must still arrive.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use leftoff_driver::terminal::{Masker, Snapshot};
use serde_json::{Value, json};

use crate::hooks::{event, prompt};
use crate::world::{Machine, World, assert_same, eventually, hand_off};

/// Has no shape and no name that gives it away, so only a credential file can.
const SECRET: &str = "opensesame";

fn random(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(length as u64);
    (0..length).map(|_| random.alphanumeric()).collect()
}

/// All that Oz was sent, with its terminal blocks decoded.
fn sent(world: &World) -> String {
    let oz = world.served.oz.world();
    let texts = oz.objects.values().map(|object| {
        let block: Value = serde_json::from_slice(object).unwrap_or_default();
        let text = |key: &str| {
            let ansi = BASE64_STANDARD.decode(block[key].as_str()?).unwrap();
            Some(Snapshot::from_ansi(&ansi, &Masker::default()).to_text())
        };
        match text("stylized_command").zip(text("stylized_output")) {
            Some((command, output)) => format!("block: {command}{output}"),
            None => String::from_utf8_lossy(object).into_owned(),
        }
    });
    texts.collect()
}

#[track_caller]
fn assert_masked(text: &str, shown: &str) {
    assert!(text.contains(shown) && !text.contains(SECRET), "{text}");
}

fn page(machine: &Machine) -> String {
    machine.sh("leftoff report --out ../page.html >&2; cat ../page.html")
}

#[test]
fn the_values_of_credential_files_are_masked_everywhere() {
    let world = World::stored_in("oz");
    let source = world.clone("source");
    source.sh(&format!(
        r"mkdir -p services/api build/keys; printf 'local/\n.env\n' >> .gitignore
        printf '\xef\xbb\xbfexport DB_PASS=\x27{SECRET}1\x27 # ours\r\nHOST=localhost\r\n' > .env
        echo DB_PASS={SECRET}2 > ../shared.env; ln -s ../../../shared.env services/api/.env
        echo 'password: {SECRET}3' > build/keys/secrets.yaml; echo '*:*:*:me:{SECRET}4' > src/.pgpass
        cat > ../agent <<'END'
cat .env services/api/.env build/keys/secrets.yaml src/.pgpass; rm src/.pgpass
echo DB_PASS={SECRET}5 > .env; mkdir -p local/a; echo 'password = {SECRET}6' > local/a/.secrets
echo using {SECRET}5 and {SECRET}6
END"
    ));
    let ran = source.sh(&format!("leftoff run --harness claude -- sh ../agent {SECRET}2"));
    assert!(ran.contains(&format!("using {SECRET}5")), "the live output is changed: {ran}");
    let stored = sent(&world);
    for shown in ["block: sh ../agent", "HOST=localhost", "using [masked] and [masked]"] {
        assert_masked(&stored, shown);
    }
    assert_masked(&page(&source), "using [masked] and [masked]");
    source.exits(1, &format!("grep -rE '{SECRET}[12356]' ~"));
}

#[test]
fn a_committed_credential_file_is_masked_too() {
    let world = World::stored_in("oz");
    world.publish(&format!("echo DB_PASS={SECRET} > src/prod.env"));
    world.clone("source").sh("leftoff run -- cut -d= -f2 src/prod.env");
    assert_masked(&sent(&world), "[masked]");
}

#[test]
fn a_value_that_lasts_only_between_checkpoints_is_masked() {
    let world = World::stored_in("oz");
    let source = world.clone("source");
    let agent = format!(
        "echo DB_PASS={SECRET} > .env; echo using {SECRET}
        until grep -qF .env ~/.local/state/leftoff/workspaces/*/secrets; do sleep 0.05; done; rm .env"
    );
    fs::write(source.root.join("agent"), agent).unwrap();
    source.sh("leftoff run --checkpoint-interval 0s -- timeout 60 sh ../agent");
    assert_masked(&sent(&world), "using [masked]");
}

#[test]
fn a_travelling_diff_is_masked_and_the_work_is_not() {
    let world = World::stored_in("oz");
    let (source, target) = world.pair();
    source.sh(&format!("mkdir build; echo DB_PASS={SECRET} > build/.env"));
    source.sh("leftoff run --run one -- sh -c 'cut -d= -f2 build/.env >> a.txt; echo b >> b.txt'");
    target.sh("leftoff restore");
    assert_eq!(target.read("a.txt"), source.read("a.txt"));
    assert_masked(&target.sh("leftoff diff one"), " line 40\n+[masked]\ndiff --git a/b.txt");
    let files = &target.json("leftoff show one --json")["files"];
    assert_eq!(json!([files[0]["masked"], files[1]["masked"]]), json!([true, false]));

    source.sh("rm -r build");
    assert!(source.sh("leftoff diff one").contains(SECRET));
    assert_masked(&page(&source), "[masked]");
}

#[test]
fn a_prompt_is_masked_also_when_its_secret_is_filed_later() {
    let world = World::stored_in("oz");
    let source = world.clone("source");
    let padding = "x".repeat(160);
    source.sh(&format!("echo DB_PASS={SECRET}-that-is-cut-off > src/.env"));
    source.sh(&prompt(&format!("swap in {SECRET}2 {padding} for {SECRET}-that-is-cut-off")));
    source.sh(&format!("echo DB_PASS={SECRET}2 > src/.env; {}", event("Stop", json!({}))));
    eventually(|| sent(&world).contains("swap in"));
    assert_masked(&sent(&world), &format!("swap in [masked] {padding} for [masked]"));
}

#[test]
fn an_error_that_quotes_a_secret_is_masked() {
    let world = World::stored_in("oz");
    let source = world.clone("source");
    source.sh(&format!("echo DB_PASS={SECRET} > .env; git init -q inner"));
    source.sh(&format!("git -C inner config core.repositoryFormatVersion {SECRET}"));
    source.exits(3, "leftoff snapshot");
    assert_masked(&sent(&world), "[masked]");
}

#[test]
fn newer_token_shapes_are_masked() {
    let world = World::stored_in("oz");
    let source = world.clone("source");
    let body = random(33);
    let tokens = ["sb_secret_", "sbp_", "7204918356:AA"].map(|it| format!("using {it}{body}\n"));
    fs::write(source.root.join("tokens"), tokens.concat()).unwrap();
    source.sh("leftoff run -- cat ../tokens");
    assert!(sent(&world).contains("using [masked]") && !sent(&world).contains(&body));
}

#[test]
fn credential_files_are_known_by_content_too() {
    let world = World::stored_in("oz");
    let token = random(40);
    world.publish(&format!("echo 'api_key: {}' > app.yaml", random(30)));
    let (source, target) = world.pair();
    let work = format!(
        r#"echo '{{"refresh_token": "{token}"}}' > token.json; git stash -qu
        echo 'db_password = "{SECRET}"' > prod.tfvars; git add prod.tfvars
        echo 'password: {SECRET}' > secrets.yaml; echo 'token: {token}' > src/app.yaml
        echo '{{"token": "hello"}}' > tokenizer.json; echo 'pool: 5' >> app.yaml"#
    );
    fs::write(source.root.join("work"), work).unwrap();
    let ran = source.exits(0, "leftoff run -- sh ../work");
    for name in ["token.json", "prod.tfvars", "secrets.yaml", "src/app.yaml"] {
        ran.says(name);
    }
    target.sh("leftoff restore");
    for name in ["tokenizer.json", "app.yaml"] {
        assert_eq!(target.read(name), source.read(name));
    }
    let stored = sent(&world) + &target.sh("git cat-file --batch-all-objects --batch");
    assert!(!stored.contains(&token) && !stored.contains(SECRET), "{stored}");
}

#[test]
fn a_folder_on_a_local_disk_gets_credentials() {
    let world = World::stored_in("folder");
    let (source, target) = world.pair();
    source.sh(&format!("echo DB_PASS={SECRET} | tee .env > secrets.ini"));
    hand_off(&source, &target);
}

#[test]
#[ignore = "needs bindfs and the right to mount"]
fn a_folder_on_a_fuse_mount_gets_no_credentials() {
    let world = World::stored_in("folder");
    let source = world.clone("source");
    let ran = source.exits(
        0,
        &format!(
            "mkdir ../back ../mount; bindfs ../back ../mount; trap 'umount ../mount' EXIT
            ln -s mount ../link; echo DB_PASS={SECRET} > .env; echo work > new
            export LEFTOFF_STORE=../link/new/store; leftoff snapshot; leftoff download --to ../all"
        ),
    );
    ran.says("withheld");
    source.sh(&format!("grep -rq work ../all; if grep -r {SECRET} ../all; then false; fi"));
}

#[test]
fn what_is_no_folder_is_not_taken_for_one() {
    let world = World::new();
    let source = world.clone("source").without("LEFTOFF_STORE");
    source.sh("git remote add backup $ORIGIN; echo work > new; mkdir -p ~/.config/leftoff");
    let before = source.bytes();
    for store in ["me@host:dir", "host:dir", "origin", "backup"] {
        let config = |key| format!("echo \"{key} = '{store}'\" > ~/.config/leftoff/config.toml");
        for script in [
            format!("leftoff snapshot --store {store}"),
            format!("cd src; LEFTOFF_STORE={store} leftoff snapshot"),
            format!("cd ..; leftoff -C project snapshot --store {store}"),
            format!("leftoff run --store {store} -- leftoff snapshot"),
            format!("{}; leftoff snapshot", config("store")),
            format!("{}; leftoff snapshot", config("[store]\ntype = 'localfs'\npath")),
        ] {
            source.exits(1, &script).says("not a folder").says("./NAME");
        }
    }
    assert_same(&before, &source.bytes());
    for store in ["kept", "./origin"] {
        source.sh(&format!("leftoff snapshot --store {store}; test -d {store}/tasks"));
    }
}
