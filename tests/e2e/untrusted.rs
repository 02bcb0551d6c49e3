//! A snapshot cannot write where it should not, or make git run code.

use std::fs;

use leftoff_core::Hash;
use serde_json::{Value, json};

use crate::world::{Machine, World, assert_same, files_under};

pub(crate) const RESTORE: &str = "leftoff restore --from ../../source/handoff";

/// Downloads the source's snapshot, and rewrites its manifest and repository state with true hashes.
pub(crate) fn forge(source: &Machine, edit: impl FnOnce(&mut Value, &mut Value)) {
    source.sh("leftoff snapshot; leftoff download --to ..");
    let paths = ["snapshot_state.json", "1_project.git.json"]
        .map(|name| source.root.join("handoff").join(name));
    let [mut manifest, mut state] = paths
        .clone()
        .map(|path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap());
    edit(&mut manifest, &mut state);
    let state = state.to_string();
    manifest["blobs"]["1_project.git.json"] =
        json!({"size": state.len(), "hash": Hash::of(state.as_bytes())});
    paths
        .iter()
        .zip([manifest.to_string(), state])
        .for_each(|(path, content)| fs::write(path, content).unwrap());
}

#[track_caller]
fn assert_refused(target: &Machine, cause: &str) {
    let everything = || {
        files_under(&target.root, true)
            .into_iter()
            .filter(|(path, _)| !path.starts_with("home/.local"))
            .collect()
    };
    let before = everything();
    target.exits(1, &format!("{RESTORE} --force --outside")).says(cause);
    assert_same(&before, &everything());
}

#[test]
fn a_files_path_cannot_leave_the_workspace_enter_git_or_pass_a_link() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 | tee -a a.txt x.log; ln -s .. up; leftoff declare x.log");
    target.sh("ln -s .git own; ln -s .. ../home/link");
    for path in [
        "../escape",
        "src/../../escape",
        ".git/hooks/pre-commit",
        ".GIT/config",
        "src/.git",
        "up/escape",
    ] {
        forge(&source, |manifest, _| manifest["files"][0]["path"] = json!(source.ws.join(path)));
        assert_refused(&target, "refused");
    }
    // The target's own link is in the way like any file of its own, and is never followed.
    forge(&source, |manifest, _| {
        manifest["files"][0]["path"] = json!(source.ws.join("own/config"))
    });
    target.exits(1, "leftoff restore --from ../../source/handoff").says("own has local changes");
    forge(&source, |manifest, _| {
        manifest["files"][0]["path"] = json!(source.home.join("link/escape"))
    });
    assert_refused(&target, "link");
    forge(&source, |manifest, _| manifest["files"][0]["snapshot_file"] = json!("../project/a.txt"));
    assert_refused(&target, "not a plain file name");
}

#[test]
fn a_repositorys_paths_and_refs_are_checked() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 > new; git add new");
    for path in ["../escape", "/escape", ".git/config", "a//b"] {
        forge(&source, |_, state| state["files"][0]["path"] = json!(path));
        assert_refused(&target, "refused");
        forge(&source, |_, state| state["index"]["staged"][0]["path"] = json!(path));
        assert_refused(&target, "refused");
    }
    for name in ["refs/heads/../../config", "refs/replace/x", "--stdin"] {
        forge(&source, |_, state| state["refs"]["head"]["branch"] = json!(name));
        assert_refused(&target, "refused");
    }
}

#[test]
fn a_commit_cannot_smuggle_a_path() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(r"inner=$(printf '100755 blob %s\tpre-commit\n' $(git rev-parse :a.txt) | git mktree)
        git branch evil $(git commit-tree -p HEAD -m evil $(printf '40000 tree %s\t.git\n' $inner | git mktree))");
    forge(&source, |_, state| {
        state["refs"]["head"] =
            json!({"branch": "refs/heads/evil", "commit": source.sh("git rev-parse evil")})
    });
    assert_refused(&target, ".git");
}

#[test]
fn a_damaged_blob_is_refused() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh("echo 1 | tee -a a.txt b.txt");
    forge(&source, |_, state| {
        state["files"][1]["version"]["digest"] = json!(format!("git:{}", "1".repeat(40)))
    });
    assert_refused(&target, "does not match its hash");
    source.sh("leftoff download --to ..; sed -i s/^+1/+2/ ../handoff/*.patch");
    assert_refused(&target, "does not match its hash");
    forge(&source, |manifest, _| manifest["format"] = json!(99));
    assert_refused(&target, "upgrade leftoff");
}

#[test]
fn nothing_that_arrives_makes_git_run_code() {
    let world = World::new();
    let (source, target) = world.pair();
    let planted = format!("touch {}/ran", world.root.display());
    source.sh(&format!("git switch -qc side; echo s >> a.txt; git commit -qam s; git switch -q main; echo m >> a.txt; git commit -qam m
        git rebase --exec '{planted}' side || true; leftoff declare ~/.gitconfig; git config --global alias.evil '!{planted}'"));
    forge(&source, |_, state| {
        state["settings"]["config"] =
            json!({"core.fsmonitor": planted, "branch.main.remote": format!("ext::{planted}")});
        state["settings"]["remotes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": "evil", "url": format!("ext::{planted}")}));
        state["operation"]["hooks/post-commit"] = json!(planted);
        state["operation"]["rebase-merge/strategy"] = json!("evil");
    });
    target.sh(&format!(r"for hook in reference-transaction post-index-change; do printf '#!/bin/sh\n{planted}' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done"));
    target
        .exits(3, &format!("{RESTORE} --outside --force"))
        .says("exec lines arrive disabled")
        .says(".gitconfig");
    target.sh("rm .git/hooks/{reference-transaction,post-index-change}; echo r > a.txt; git add a.txt; git rebase --continue");
    assert!(!world.root.join("ran").exists() && !target.has(".git/hooks/post-commit"));
    assert!(!target.sh("git config --list").contains("touch"));
}

#[test]
fn a_name_cannot_drive_the_terminal_and_a_password_is_not_stored() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(
        r"echo 1 > $'\e]0;title\a'; git remote add other https://me:hunter2@example.com/r.git",
    );
    assert!(!target.exits(0, "leftoff restore --dry-run").says("title").stdout.contains('\x1b'));
    assert!(
        !target
            .exits(1, r"echo 2 > $'\e]0;title\a'; leftoff restore")
            .says("title")
            .stderr
            .contains('\x1b')
    );
    target.exits(1, "leftoff download --to ..; grep -r hunter2 ../handoff");
}
