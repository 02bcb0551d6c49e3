//! `leftoff report`. What the page does in a browser is tested in `scripts/browser`.

use serde_json::json;

use crate::hooks::{event, runs};
use crate::world::{Machine, World, assert_same, eventually};

/// What the page says of a run's snapshot, and the command that it offers.
fn storage(machine: &Machine, run: &str) -> (String, String) {
    let page = machine
        .sh("leftoff report --out ../page.html > /dev/null || test $? = 3; cat ../page.html");
    let between = |text: &str, start: &str, end: &str| {
        let rest = text.split_once(start).map_or("", |(_, rest)| rest);
        rest.split_once(end).map_or("", |(part, _)| part).to_owned()
    };
    let article = between(&page, &format!(r##"href="#run-{run}""##), "</article>");
    let section = between(&article, r#"<section class="snapshot">"#, "</div>");
    let verdict = between(&section, r#"<span class="mark"></span>"#, "<");
    let command = between(&section, "<code>leftoff", "<").replace("&#39;", "'");
    (verdict, format!("leftoff{command}"))
}

#[test]
fn the_command_on_the_page_fetches_a_runs_work_whichever_task_is_set() {
    let world = World::new();
    let cloud = world.clone("cloud");
    cloud.sh("leftoff run --run one -- sh -c 'echo one > new.txt; rm a.txt'");
    cloud.sh("leftoff run --run idle -- true");
    cloud.sh("leftoff run --run two --task=-other -- sh -c 'echo two > new.txt'");
    let cloud = cloud.without("LEFTOFF_TASK");
    for (run, content) in [("one", "one"), ("idle", "one"), ("two", "two")] {
        let (verdict, command) = storage(&cloud, run);
        assert_eq!(verdict, "Stored");
        let laptop = world.clone(run).without("LEFTOFF_TASK").without("LEFTOFF_STORE");
        laptop.sh(&command);
        assert_eq!(laptop.sh("test ! -e a.txt; cat new.txt"), content);
    }
    assert_eq!(storage(&cloud.with("LEFTOFF_STORE", "../empty"), "one").0, "Not in this store");
}

#[test]
fn a_run_is_called_stored_only_once_its_final_work_is() {
    let world = World::new();
    let (cloud, laptop) = world.pair();
    let verdict = |machine| storage(machine, "one").0;
    cloud.sh("leftoff begin one; echo first > new.txt");
    let (said, command) = storage(&cloud, "one");
    assert_eq!(said, "Not stored yet");
    cloud.sh(&command);
    assert_eq!(verdict(&cloud), "Stored so far");
    cloud.sh("echo last > new.txt; leftoff end one");
    assert_eq!(verdict(&cloud), "Final work not stored");
    cloud.sh("leftoff snapshot");
    assert_eq!([verdict(&cloud), verdict(&laptop)], ["Stored"; 2]);
    cloud.sh("leftoff begin one; echo again > new.txt; leftoff end one");
    assert_eq!(verdict(&cloud), "Final work not stored");
    cloud.sh("rm new.txt; leftoff snapshot");
    assert_eq!([verdict(&cloud), verdict(&laptop)], ["Stored with later changes"; 2]);
    assert_eq!(storage(&cloud.with("LEFTOFF_HANDOFF", "off"), "one").0, "Storage not known");
}

#[test]
fn a_snapshot_that_did_not_look_at_a_runs_files_lacks_them() {
    let world = World::new();
    let machine = world.machine("laptop");
    machine
        .sh("echo old > gone; leftoff run --run plain -- sh -c 'mkdir a; echo new > a/b; rm gone'");
    assert_eq!(storage(&machine, "plain").0, "Stored");
    machine.sh("echo note > ../note; leftoff declare ../note --task narrow");
    machine.sh("OZ_SNAPSHOT_DECLARATIONS_SCRIPT=$(which true) leftoff run --task narrow --run narrow -- touch c");
    assert_eq!(storage(&machine, "narrow").0, "Stored in part");
}

#[test]
fn show_says_why_an_agent_did_not_start_what_ended_it_and_what_was_cut() {
    let world = World::new();
    let (cloud, laptop) = world.pair();
    cloud.exits(125, "leftoff run --run one -- no-such-agent");
    cloud.exits(137, "leftoff run --run two -- sh -c 'seq 6000; kill -KILL $$'");
    laptop.exits(0, "leftoff show one").says(r#"cannot start "no-such-agent""#);
    laptop.exits(0, "leftoff show two --terminal").says("SIGKILL").says("at least 1000 lines");
    cloud.sh("leftoff run --run one -- true");
    assert!(cloud.json("leftoff show one --json")["start_error"].is_null());
}

#[test]
fn a_run_from_another_machine_is_shown_with_its_terminal_and_snapshot() {
    let world = World::new();
    let (cloud, laptop) = world.pair();
    cloud
        .sh(r#"leftoff run --title 'Far away' -- sh -c 'expr 6000 + 789; seq 5000 5001 >> a.txt'"#);
    let before = laptop.bytes();
    let said = laptop.json("leftoff report --out ../page.html --json");
    assert_eq!(said["runs"], 1);
    assert_eq!(said["path"], laptop.root.join("page.html").to_str().unwrap());
    let page = laptop.read("../page.html");
    for wanted in ["Far away", "6789", r#"<ins data-new="43">5001"#, "repository on main"] {
        assert!(page.contains(wanted), "{wanted}");
    }
    assert_same(&before, &laptop.bytes());

    laptop.with("LEFTOFF_HANDOFF", "off").sh("leftoff report --out ../page.html");
    assert!(laptop.read("../page.html").contains("No runs yet"));
}

#[test]
fn the_page_is_private_and_replaces_the_old_one_whole() {
    let world = World::new();
    let machine = world.clone("laptop");
    machine
        .sh("mkdir out; echo old > out/page.html; ln out/page.html held; ln -s out/page.html link");
    machine.sh("leftoff report --out link");
    assert_eq!(machine.sh("find out -type f -perm 600; ls -A out"), "out/page.html\npage.html");
    assert_eq!(machine.sh("cat held; readlink link"), "old\nout/page.html");
    assert!(machine.read("out/page.html").ends_with("</html>"));
}

#[test]
fn the_page_names_a_credential_file_without_its_diff() {
    let world = World::new();
    let machine = world.clone("laptop");
    machine.sh("leftoff run --run one -- sh -c 'expr 6000000 + 789 > .env'");
    let page =
        |options| machine.sh(&format!("leftoff report --out ../page {options}; cat ../page"));
    assert!(page("").contains("This is a credential") && !page("").contains("6000789"));
    assert!(page("--send .env").contains("6000789"));
    assert!(machine.sh("leftoff diff one").contains("6000789"));
}

#[test]
fn a_place_that_cannot_hold_the_page_is_named() {
    let world = World::new();
    let machine = world.clone("laptop");
    machine.exits(1, "leftoff report --out gone/page.html").says("cannot write gone/page.html");
    machine.exits(1, "leftoff report --out src").says("not a regular file");
    machine.exits(1, "mkfifo pipe; leftoff report --out pipe").says("not a regular file");
    machine.exits(2, "leftoff report --out page.html --limit 0");
}

#[test]
fn the_limit_keeps_the_newest_and_says_so() {
    let world = World::new();
    let machine = world.clone("laptop").without("LEFTOFF_TASK");
    machine.sh("for run in one two three; do leftoff run --run run-$run -- true; done");
    machine.exits(0, "leftoff report --out ../page.html -n 2").says("the newest 2 are left out");
    let page = machine.read("../page.html");
    assert!(page.find("run-three").unwrap() < page.find("run-two").unwrap());
    assert!(!page.contains("run-one") && page.contains("the newest 2 are left out"));
    assert_eq!(machine.json("leftoff report --out ../page.html -n 3 --json")["limited"], false);
}

#[test]
fn a_run_that_cannot_be_downloaded_is_listed_with_the_reason() {
    let world = World::new();
    let (cloud, laptop) = world.pair();
    cloud.sh("awk 'BEGIN { while (n++ < 30000) print rand() }' > ../noise");
    cloud.sh("leftoff run --run far --title 'Far away' -- cp ../noise a.txt");
    cloud.sh("find $LEFTOFF_STORE -type f -size +20k -delete");
    laptop.exits(3, "leftoff report --out ../page.html").says("run far is shown in part");
    let page = laptop.read("../page.html");
    assert!(page.contains("Far away") && page.contains("could not be downloaded"));
}

#[test]
#[cfg(target_os = "linux")]
fn open_hands_the_page_to_the_desktop() {
    let world = World::new();
    let machine = world.clone("laptop");
    let opening = |code: u8| {
        format!(
            r#"printf '#!/bin/sh\necho "$1" > opened; exit {code}' > ../../bin/xdg-open
            chmod +x ../../bin/xdg-open; PATH=$PWD/../../bin leftoff report --out='-a page' --open"#
        )
    };
    machine.sh(&opening(0));
    assert_eq!(machine.read("opened"), format!("{}/-a page\n", machine.ws.display()));
    machine.exits(3, &opening(1)).says("could not be opened");
}

#[test]
#[ignore = "needs Chromium and playwright-core, which scripts/peers.sh installs"]
fn peer_chromium_shows_the_page() {
    let world = World::new();
    let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/browser");
    let mut machine = world.machine("laptop").with("SCRIPTS", scripts);
    if let Some(browser) = std::env::var_os("CHROMIUM") {
        machine = machine.with("CHROMIUM", browser);
    }
    machine.sh(
        r#""$SCRIPTS/pages.sh" . demo markup trouble wide; PAGES=. node --test "$SCRIPTS/page.test.js""#,
    );
}

#[test]
fn a_conversation_from_another_machine_is_shown_with_this_ones_secrets_masked() {
    let world = World::new();
    let (cloud, laptop) = world.pair();
    let id = "0b5e7c1a-4d2f-4c8e-9a36-5f1d2e3c4b5a";
    let key = cloud.ws.to_str().unwrap().replace(|it: char| !it.is_ascii_alphanumeric(), "-");
    let folder = cloud.home.join(".claude/projects").join(key);
    let transcript = folder.join(format!("{id}.jsonl"));
    let session = json!({"session_id": id, "transcript_path": transcript, "prompt": "Try"});
    let line = json!({"type": "user", "uuid": id, "sessionId": id, "cwd": cloud.ws,
        "message": {"role": "user", "content": "Try <b>tangerine-42</b>"}});
    let [start, stop] = ["UserPromptSubmit", "Stop"].map(|name| event(name, session.clone()));
    cloud.sh(&format!("mkdir -p {folder:?}; {start}; echo '{line}' > {transcript:?}; {stop}"));
    eventually(|| runs(&laptop) == ["Try completed 0"]);
    laptop.with("DB_PASSWORD", "tangerine-42").sh("leftoff report --out ../page.html");
    assert!(laptop.read("../page.html").contains("<p>Try &#60;b&#62;[masked]&#60;/b&#62;</p>"));
}
