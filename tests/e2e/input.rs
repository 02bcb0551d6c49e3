//! Damaged or crafted input gets a refusal: no panic, no hang, and no write outside the workspace.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use leftoff_content::Envelope;
use leftoff_core::{Declaration, DeclarationsFile, Hash, Manifest};
use leftoff_worktree::patch::apply_change;
use serde_json::{Value, json};

use crate::untrusted::{RESTORE, forge};
use crate::world::{Machine, Ran, World, assert_same, files_under, rounds};

const WORK: &str = r"echo 1 >> b.txt; git stash -q; git switch -qc side; echo s >> a.txt; git commit -qam s; git switch -q main
    echo m >> a.txt; git commit -qam m; git tag -am v v; git merge side || true; ln -s a.txt link; printf '\0bin' > bin; mkdir -m 700 empty
    echo 1 > x.log; leftoff declare x.log; leftoff run --run one -- sh -c 'echo 2 >> b.txt; printf \\033[31mred\\n'";

/// Runs leftoff with 512 MiB for its data and a minute of processor time, neither of which it may use
/// up. The clock only ends a hang, as a busy machine stretches any work.
#[track_caller]
fn capped(machine: &Machine, command: &str) -> Ran {
    let ran = machine.feed(&format!("ulimit -d 524288 -t 60; timeout 1800 {command}"), b"");
    assert!(
        matches!(ran.code, 0 | 1 | 3) && !ran.stderr.contains("panicked"),
        "`{command}` ended with {}: {}",
        ran.code,
        ran.stderr
    );
    ran
}

pub(crate) fn damage_bytes(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    const PIECES: [&[u8]; 8] =
        [b"\n", b"\r\n", b"\0", b"\xff", b"\"", b"\\", b"99999999999999999999", b"0"];
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..60) * rng.usize(..2) + rng.usize(..2));
        let piece = match rng.u8(..4) {
            0 => Vec::new(),
            1 => bytes[start..end].repeat(2),
            2 => vec![rng.u8(..)],
            _ => PIECES[rng.usize(..PIECES.len())].to_vec(),
        };
        bytes.splice(start..end, piece);
    }
    bytes
}

/// Changes one value, mostly to another of its type, so that the document gets past its parser.
pub(crate) fn damage_json(rng: &mut Rng, document: &mut Value) {
    fn places(value: &Value, at: String, all: &mut Vec<String>) {
        let escaped = |key: &String| key.replace('~', "~0").replace('/', "~1");
        for (key, inner) in value.as_object().into_iter().flatten() {
            places(inner, format!("{at}/{}", escaped(key)), all);
        }
        for (index, inner) in value.as_array().into_iter().flatten().enumerate() {
            places(inner, format!("{at}/{index}"), all);
        }
        all.push(at);
    }
    let mut all = Vec::new();
    places(document, String::new(), &mut all);
    let [place, other] = [(); 2].map(|()| &all[rng.usize(..all.len())]);
    let other = document.pointer(other).unwrap().clone();
    let value = document.pointer_mut(place).unwrap();
    let choices = match &*value {
        Value::String(text) => json!([
            "",
            ".",
            "../escape",
            "-x",
            "\0",
            "\x1b[2J",
            "é".repeat(3000),
            "0".repeat(text.len()),
            "f".repeat(64),
            format!("{text}/../../escape"),
            format!("{text}/x"),
            null,
            other
        ]),
        Value::Number(_) => json!([0, 1, 4, -1, u32::MAX, i64::MAX, u64::MAX]),
        Value::Bool(flag) => json!([!flag]),
        Value::Array(items) => json!([[], ([&items[..], &items[..]].concat()), [other]]),
        _ => json!([null, {}, other]),
    };
    *value = rng.choice(choices.as_array().unwrap()).unwrap().clone();
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Replaces a blob of a downloaded snapshot, and gives it its true hash.
pub(crate) fn replace_blob(handoff: &Path, name: &str, content: &[u8]) {
    let path = handoff.join("snapshot_state.json");
    let mut manifest = read_json(&path);
    manifest["blobs"][name] = json!({"size": content.len(), "hash": Hash::of(content)});
    fs::write(path, manifest.to_string()).unwrap();
    fs::write(handoff.join(name), content).unwrap();
}

#[test]
fn fuzzed_snapshots_write_nothing_outside_the_workspace() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(&format!("{WORK}; leftoff download --to ../good"));
    target.sh("cp -a . ../../clean");
    let handoff = source.root.join("handoff");
    let outside = || {
        let mut files = files_under(&target.root, true);
        files.retain(|path, _| {
            !["project/", "home/.local", "declarations"].iter().any(|own| path.starts_with(own))
        });
        files
    };
    let (before, mut rng) = (outside(), Rng::with_seed(1));
    for _ in 0..rounds(30) {
        source.sh("rm -rf ../handoff; cp -a ../good/handoff ..");
        target.sh("find . -mindepth 1 -delete; rm -rf ~/.local; cp -a ../../clean/. .");
        let blob = |kind| format!("1_project.{kind}");
        match rng
            .choice(["manifest", "git.json", "git.json", "git.json", "patch", "0001.bundle"])
            .unwrap()
        {
            "manifest" => {
                let path = handoff.join("snapshot_state.json");
                let mut manifest = read_json(&path);
                damage_json(&mut rng, &mut manifest);
                fs::write(path, manifest.to_string()).unwrap();
            }
            kind @ "git.json" => {
                let mut state = read_json(&handoff.join(blob(kind)));
                damage_json(&mut rng, &mut state);
                replace_blob(&handoff, &blob(kind), state.to_string().as_bytes());
            }
            kind => {
                let content = fs::read(handoff.join(blob(kind))).unwrap();
                replace_blob(&handoff, &blob(kind), &damage_bytes(&mut rng, &content));
            }
        }
        capped(&target, RESTORE);
        assert_same(&before, &outside());
        assert!(!world.root.join("escape").exists());
    }
}

#[test]
fn fuzzed_stores_are_read_or_refused() {
    let world = World::new();
    let (source, target) = world.pair();
    source.sh(&format!("{WORK}; leftoff download --to .."));
    let task = world.store().join("tasks/task");
    let name = source.sh("ls $LEFTOFF_STORE/tasks/task/snapshots");
    let (envelope, mut rng) = (read_json(&task.join("snapshots").join(&name)), Rng::with_seed(2));
    for round in 0..rounds(18) {
        let mut damaged = envelope.clone();
        match ["", "leftoff-run-1.json", "leftoff-terminal-1.json"][round as usize % 3] {
            "" => damage_json(&mut rng, &mut damaged),
            blob => {
                let mut document = read_json(&source.root.join("handoff").join(blob));
                damage_json(&mut rng, &mut document);
                let content = document.to_string();
                let (hash, size) = (Hash::of(content.as_bytes()), content.len());
                fs::write(task.join(format!("chunks/{hash}-0")), content).unwrap();
                let chunks = damaged["content"]["chunks"].as_array_mut().unwrap();
                chunks.push(json!({"hash": hash, "tag": "0", "size": size, "encoded_size": size}));
                damaged["content"]["blobs"][hash.to_string()] =
                    json!([[chunks.len() - 1, 0, size]]);
                damaged["manifest"]["blobs"][blob] = json!({"size": size, "hash": hash});
            }
        }
        for folder in ["snapshots", "heads"] {
            fs::write(task.join(folder).join(&name), damaged.to_string()).unwrap();
        }
        let commands = match round % 3 {
            0 => ["restore --dry-run", "verify", "list", "log"],
            _ => [
                "show one",
                "show one --terminal",
                "diff one -- b.txt",
                "report --out ../page.html",
            ],
        };
        commands.iter().for_each(|command| _ = capped(&target, &format!("leftoff {command}")));
    }
}

#[test]
fn fuzzed_documents_and_patches_parse_or_fail() {
    let world = World::new();
    let source = world.clone("source");
    source.sh(&format!("{WORK}; leftoff download --to .."));
    let envelope = source.sh("cat $LEFTOFF_STORE/tasks/task/snapshots/*");
    let manifest = source.read("../handoff/snapshot_state.json");
    let patch = source.read("../handoff/1_project.patch");
    let changes: Vec<_> =
        patch.split("diff --git").skip(1).map(|rest| format!("diff --git{rest}")).collect();
    let old = source.sh("git show HEAD:b.txt") + "\n";
    let (mut rng, mut accepted) = (Rng::with_seed(3), [0; 3]);
    for _ in 0..rounds(30) * 50 {
        let change = &changes[rng.usize(..changes.len())];
        let mut damaged = |text: &String| damage_bytes(&mut rng, text.as_bytes());
        accepted[0] += usize::from(Envelope::parse(&damaged(&envelope)).is_ok());
        accepted[1] += usize::from(Manifest::parse(&damaged(&manifest)).is_ok());
        accepted[2] +=
            usize::from(apply_change(&damaged(change), || Ok(old.clone().into())).is_ok());
    }
    assert!(!accepted.contains(&0), "the damage is too coarse to reach far: {accepted:?}");
}

#[test]
fn a_damaged_declaration_costs_no_other() {
    let folder = tempfile::tempdir().unwrap();
    let file =
        DeclarationsFile::new(folder.path().join("declarations"), &folder.path().join("copies"));
    let line =
        |path: &str| json!({"version": 1, "kind": "file", "path": path}).to_string().into_bytes();
    let mut rng = Rng::with_seed(4);
    for _ in 0..rounds(30) * 10 {
        let lines = [line("/first"), damage_bytes(&mut rng, &line("/a/é\n")), line("/last")];
        fs::write(file.path(), lines.join(&b'\n')).unwrap();
        let read = file.read(|_| true, |_| false).unwrap();
        assert!(read.iter().all(|declared| declared.path.is_absolute()));
        assert_eq!(read.first(), Some(&Declaration::new(Declaration::FILE, "/first")));
        assert_eq!(read.last(), Some(&Declaration::new(Declaration::FILE, "/last")));
    }
}

#[test]
fn a_binary_hunk_that_is_cut_short_or_inflates_too_far_is_refused() {
    let world = World::new();
    let patch_of = |content: &str| {
        world.author.sh(&format!("{content} > bin; git add bin; git diff --cached --binary"))
            + "\n\n"
    };
    let apply = |patch: &str| apply_change(patch.as_bytes(), || Ok(Vec::new()));
    let patch = patch_of(r"{ printf '\0'; seq 1000; }");
    assert_eq!(apply(&patch).unwrap(), fs::read(world.author.ws.join("bin")).unwrap());
    let (forward, reverse) = patch.split_once("\n\n").unwrap();
    assert!(apply(&format!("{}\n\n{reverse}", forward.rsplit_once('\n').unwrap().0)).is_err());
    let bomb = patch_of("head -c 5000000 /dev/zero");
    assert!(apply(&bomb).is_err());
    assert_eq!(apply(&bomb.replace("literal 5000000", "literal 5")).unwrap().len(), 5);
}

#[test]
fn a_tree_that_is_too_deep_or_expands_too_far_is_refused() {
    let doubled = |bottom: &str| {
        format!(
            r"tree={bottom}; for n in $(seq 14); do tree=$(printf '40000 tree %s\t%s\n' $tree a $tree b $tree c $tree d $tree e | git mktree); done
            git branch crafted $(git commit-tree -p HEAD -m crafted $tree)"
        )
    };
    let deep = |folder: &str, depth: u32| {
        format!(
            r"printf 'commit refs/heads/crafted\ncommitter A <a@example.com> 1 +0000\ndata 0\nfrom main\nM 100644 inline %sf\ndata 0\n' \
            $(printf '{folder}/%.0s' $(seq {depth})) | git fast-import --quiet"
        )
    };
    for (craft, cause) in [
        (doubled("$(git rev-parse HEAD:src)"), "over the limit"),
        (doubled("$(git mktree </dev/null)"), "over the limit"),
        (deep(&"a".repeat(20), 250), "longer than"),
        (deep("a", 2000), "deeper than"),
    ] {
        let world = World::new();
        let (source, target) = world.pair();
        target.sh(&craft);
        forge(&source, |_, state| {
            state["refs"]["head"] = json!({"branch": "refs/heads/crafted", "commit": target.sh("git rev-parse crafted")})
        });
        let before = target.bytes();
        assert_eq!(capped(&target, RESTORE).says(cause).code, 1);
        assert_same(&before, &target.bytes());
    }
}

#[test]
fn documents_that_are_too_large_or_too_nested_are_refused() {
    let world = World::new();
    let (source, target) = world.pair();
    forge(&source, |_, _| {});
    let handoff = source.root.join("handoff");
    let nested = format!(r#"{{"version": 1, "runs": {0}, "refs": {0}"#, "[".repeat(100_000));
    replace_blob(&handoff, "1_project.git.json", nested.as_bytes());
    assert_eq!(capped(&target, RESTORE).says("damaged").code, 1);
    fs::write(handoff.join("snapshot_state.json"), nested).unwrap();
    assert_eq!(capped(&target, RESTORE).code, 1);
    source.sh("truncate -s 2G ../handoff/snapshot_state.json $OZ_SNAPSHOT_DECLARATIONS_FILE $LEFTOFF_STORE/tasks/task/{heads,snapshots}/*");
    assert_eq!(capped(&target, RESTORE).says("limit").code, 1);
    assert_eq!(capped(&target, "leftoff restore").code, 1);
    capped(&source, "leftoff snapshot --task other").says("over the limit");
}

#[test]
fn a_mistyped_workspace_does_not_stand_for_every_workspace() {
    let world = World::new();
    let source = world.clone("source").without("LEFTOFF_TASK");
    source.sh("leftoff run -- touch new");
    for command in ["gc --older-than 0s", "gc --older-than 0s --task task", "list", "verify"] {
        source.exits(1, &format!("leftoff -C typo {command}")).says("typo: No such file");
    }
    source.exits(0, "cd; leftoff gc --older-than 0s").says("removed 1 run");
}

#[test]
fn a_mistyped_store_does_not_become_a_folder() {
    let world = World::new();
    let source = world.clone("source");
    let before = source.bytes();
    source.exits(1, "leftoff snapshot --store s3:/bucket").says("must start with s3://");
    source.exits(1, r"LEFTOFF_STORE=$'caf\xe9' leftoff snapshot").says("not valid UTF-8");
    source.sh(r#"LEFTOFF_STORE=" $LEFTOFF_STORE"$'\r' leftoff snapshot; leftoff restore"#);
    source.sh(r#"mkdir -p ~/.config/leftoff; echo 'store = ""' > ~/.config/leftoff/config.toml"#);
    source.without("LEFTOFF_STORE").exits(1, "leftoff snapshot").says("store: it is empty");
    assert_same(&before, &source.bytes());
}

#[test]
fn a_store_in_the_config_file_is_the_same_folder_from_anywhere() {
    let world = World::new();
    let source = world.clone("source").without("LEFTOFF_STORE");
    for (path, folder) in [("~/kept", "kept"), ("kept", ".config/leftoff/kept")] {
        for key in ["store", "[store]\ntype = 'localfs'\npath"] {
            let config = format!("\u{feff}{key} = '{path}'\n").replace('\n', "\r\n");
            let script =
                "mkdir -p ~/.config/leftoff; cat > ~/.config/leftoff/config.toml; leftoff list";
            let wanted = format!("in {}\n", source.home.join(folder).display());
            source.feed(script, config.as_bytes()).says(&wanted);
        }
    }
}
