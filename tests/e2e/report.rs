//! `leftoff report`. What the page does in a browser is tested in `scripts/browser`.

use crate::world::{World, assert_same};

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
        r#""$SCRIPTS/pages.sh" . demo markup wide; PAGES=. node --test "$SCRIPTS/page.test.js""#,
    );
}
