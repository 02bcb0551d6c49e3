//! What a snapshot holds, as a plain Oz client would read it.

use serde_json::{Value, json};

use crate::world::{World, assert_same, files_under, hand_off};

/// Each entry's name and status.
fn statuses(entries: &Value) -> Vec<String> {
    let line = |entry: &Value| {
        format!(
            "{} {}",
            entry["path"].as_str().unwrap().rsplit('/').next().unwrap(),
            entry["status"].as_str().unwrap()
        )
    };
    entries.as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_dirty_repository_gives_a_patch_that_git_applies() {
    let world = World::new();
    let (source, target) = world.pair();
    let manifest = source.json(r"git switch -qc topic; echo 1 >> a.txt; printf '\0\1' > new.bin; rm b.txt; leftoff snapshot --json");
    let repo = &manifest["repos"][0];
    for (field, value) in [
        ("path", json!(source.ws)),
        ("repo_name", json!("project")),
        ("branch", json!("topic")),
        ("head_sha", json!(source.sh("git rev-parse HEAD"))),
        ("patch_file", json!("1_project.patch")),
        ("status", json!("uploaded")),
        ("uploaded", json!(true)),
        ("error", Value::Null),
    ] {
        assert_eq!(repo[field], value, "{field}");
    }
    assert_eq!((&manifest["version"], &manifest["complete"]), (&json!(1), &json!(true)));

    assert_eq!(
        target.json("leftoff download --to ../in --json")["files"].as_array().unwrap().len(),
        3
    );
    assert_eq!(target.json("cat ../in/handoff/snapshot_state.json"), manifest);
    target.sh("git apply ../in/handoff/1_project.patch");
    assert_same(&files_under(&source.ws, false), &files_under(&target.ws, false));
}

#[test]
fn a_clean_repository_has_no_patch() {
    let world = World::new();
    let repo =
        &world.clone("source").json("git switch -q --detach; leftoff snapshot --json")["repos"][0];
    assert_eq!(
        [&repo["status"], &repo["patch_file"], &repo["branch"]],
        [&json!("clean"), &Value::Null, &Value::Null]
    );
}

#[test]
fn a_declared_file_is_dropped_only_if_a_repository_carries_it() {
    let world = World::new();
    let files = "a.txt b.txt new.txt x.log ../project-2/notes.json";
    let manifest = world.clone("source").json(&format!("mkdir ../project-2; echo 1 | tee -a {files} >&2; rm b.txt; leftoff declare {files}; leftoff snapshot --json"));
    assert_eq!(statuses(&manifest["files"]), ["notes.json uploaded", "x.log uploaded"]);
    assert_eq!(manifest["files"][0]["mime_type"], "application/json");
}

#[test]
fn one_bad_entry_costs_no_other() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(r#"git init -q broken; echo junk > broken/.git/index; mkfifo ../pipe stray; mkdir closed; echo 1 | tee -a a.txt closed/f secret x.log
        chmod 0 closed secret; leftoff declare ../pipe gone.log x.log
        printf '{"version":1,"kind":"%s","path":"%s"}\n' file ~ repo /no/such/repo >> $OZ_SNAPSHOT_DECLARATIONS_FILE"#);
    let ran = source.exits(3, &format!("{} snapshot --json", source.unprivileged()));
    source.sh("chmod 700 closed");
    let manifest = ran.json();
    assert_eq!(
        statuses(&manifest["repos"]),
        ["repo gather_failed", "project uploaded", "broken gather_failed"]
    );
    assert_eq!(
        statuses(&manifest["files"]),
        ["home read_failed", "pipe read_failed", "gone.log read_failed", "x.log uploaded"]
    );
    assert_eq!([&manifest["files"][2]["missing"], &manifest["complete"]], [true, false]);
    let reasons: Vec<_> = manifest["omissions"]
        .as_array()
        .unwrap()
        .iter()
        .map(|omission| omission["reason"].as_str().unwrap())
        .collect();
    assert_eq!(reasons, ["unreadable", "unreadable", "special"]);
    assert_eq!(ran.says("WARN").says("closed").says("secret").stderr.lines().count(), 1);

    target.exits(3, "leftoff restore").says("broken");
    assert_eq!(target.sh("git status -s --ignored"), " M a.txt\n!! x.log");
}

#[test]
fn success_is_one_info_line_and_quiet_by_default() {
    let world = World::new();
    let source = world.clone("source");
    assert_eq!(source.exits(0, "leftoff snapshot").stderr, "");
    assert_eq!(
        source
            .exits(0, "echo 1 > new; leftoff snapshot -v")
            .says("INFO stored")
            .stderr
            .lines()
            .count(),
        1
    );
}

#[test]
fn leftoffs_own_files_in_the_workspace_stay_out() {
    let world = World::new();
    let source = world.clone("source");
    let source = source
        .with("LEFTOFF_STORE", "store")
        .with("XDG_STATE_HOME", source.ws.join("state"))
        .with("OZ_SNAPSHOT_DECLARATIONS_FILE", "declared");
    let first = source.snapshot("leftoff declare .git/config");
    assert_eq!(source.json("leftoff snapshot --json")["repos"][0]["status"], "clean");
    assert_eq!(source.snapshot(""), first);
}

#[test]
fn a_changed_ignore_rule_counts_although_no_listing_changed() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("echo 1 > src/x.log; echo 1 > src/y; sleep 0.05");
    source.snapshot("echo y > .gitignore; git rm -q --cached src/lib.rs");
    target.sh("leftoff restore");
    assert_eq!(target.sh("ls src"), "lib.rs\nx.log");
}

#[test]
fn a_plain_oz_snapshot_restores() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(r#"mkdir ../handoff; git mv b.txt moved.txt; echo 1 >> a.txt; printf '\0' > bin; ln -s a.txt link; git add -A
        git diff --binary HEAD > ../handoff/1_old.patch; echo note | tee x.log > ../handoff/x.log
        cat > ../handoff/snapshot_state.json <<END
{"version": 1,
 "repos": [{"path": "/workspace/old", "repo_name": "old", "branch": "topic", "head_sha": "$(git rev-parse HEAD)", "patch_file": "1_old.patch", "status": "uploaded", "uploaded": true}],
 "files": [{"path": "/workspace/old/x.log", "snapshot_file": "x.log", "status": "uploaded", "uploaded": true}]}
END"#);
    let (target, restore) =
        (target.without("LEFTOFF_TASK"), "leftoff restore --from ../../source/handoff");
    target.exits(1, &format!("echo own > bin; {restore}")).says("bin");
    target.sh(&format!("rm bin; {restore}; {restore}"));
    assert_same(&files_under(&source.ws, false), &files_under(&target.ws, false));
    assert_eq!(target.sh("git branch --show-current"), "topic");
}

#[test]
fn with_handoff_off_nothing_is_declared_stored_or_fetched() {
    let world = World::new();
    let source = world.clone("source");
    let off = source.with("LEFTOFF_HANDOFF", "off");
    off.sh("leftoff declare x.log; leftoff snapshot");
    assert!(!world.store().exists() && source.declarations().is_empty());
    source.snapshot("");
    off.sh("leftoff download --to ../in; test ! -e ../in");
    off.exits(1, "leftoff restore").says("LEFTOFF_HANDOFF");
}

#[test]
fn a_converted_file_travels_in_every_snapshot_as_the_index_changes_or_stays() {
    let world = World::new();
    world.publish("echo '* text=auto' > .gitattributes");
    let source = world.clone("source");
    source.sh(r"sed -i 's/$/\r/' b.txt; sleep 0.05; git add b.txt; sleep 0.05");
    for (name, work) in
        [("first", ""), ("same", "echo 1 >> a.txt"), ("moved", "touch a; git add a")]
    {
        source.sh(work);
        hand_off(&source, &world.clone(name));
    }
}
