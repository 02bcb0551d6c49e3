//! What `--json` prints is what `leftoff schema` says.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use super::{describes, root};
use crate::world::World;

/// These print no JSON value of their own.
const WITHOUT_JSON: &[&str] = &["completions", "hook", "man", "schema", "watch"];

/// Run in turn, in one clone. Whatever has a schema and is not here is run with no arguments.
const SAMPLES: &[&str] = &[
    "checkpoint -m first",
    "begin job --title Title",
    "declare x.log",
    "declare --list",
    "end job",
    "snapshot",
    "show job",
    "show wrapped --terminal",
    "show wrapped --conversation",
    "resume --print",
    "show first",
    "show $(leftoff list --json | grep -om1 '[0-9a-f]*-[0-9]*-[0-9a-f]\\{4\\}')",
    "diff job",
    "diff first job",
    "download --to ../downloaded",
    "report --out ../report.html",
    "undo job",
    "rewind first --dry-run",
    "rewind first --dry-run --conversation",
    "declare --remove x.log",
    "install claude",
    "uninstall claude",
    "gc --older-than 0s --dry-run",
];

fn schema() -> Value {
    World::new().machine("any").json("leftoff schema")
}

fn outputs(schema: &Value) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().unwrap().keys().map(String::as_str)
}

#[track_caller]
pub(crate) fn assert_fits(schema: &Value, output: &str, value: &Value) {
    let fits = describes(schema, &schema["properties"][output], value);
    assert!(fits, "the schema of `{output}` does not describe {value:#}");
}

#[test]
fn every_command_has_a_schema_and_the_published_one_is_current() {
    fn leaves(command: &clap::Command) -> Vec<String> {
        let visible = command.get_subcommands().filter(|command| !command.is_hide_set());
        let names = visible.flat_map(|command| match leaves(command) {
            below if below.is_empty() => vec![command.to_string()],
            below => below.iter().map(|name| format!("{command} {name}")).collect(),
        });
        names.collect()
    }
    let schema = schema();
    let described = outputs(&schema).map(|output| output.split(" --").next().unwrap());
    let known: BTreeSet<_> = described.chain(WITHOUT_JSON.iter().copied()).collect();
    let commands = [leaves(&leftoff::grammar()), vec!["error".into()]].concat();
    assert_eq!(known, commands.iter().map(String::as_str).collect(), "see commands/schema.rs");

    for name in schema["$defs"].as_object().unwrap().keys() {
        assert!(!name.ends_with(char::is_numeric), "{name} needs a `#[schemars(rename)]`");
    }
    let path = root().join("docs/schemas/commands.schema.json");
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::write(&path, format!("{schema:#}\n")).unwrap();
    }
    let published: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(published == schema, "run this test with UPDATE_SCHEMAS=1");
}

#[test]
fn every_real_output_fits_its_schema() {
    let (world, schema) = (World::new(), schema());
    let machine = world.clone("source");
    let agent = r"printf '\033[1;31mred \033[38;2;1;2;3mrgb'; echo x >> b.txt";
    let wrap = "leftoff run --result-file ../result --run wrapped -- sh -c \"$AGENT\" >&2";
    machine.with("AGENT", format!("{agent}; {}", crate::conversations::TALKS)).sh(wrap);
    assert_fits(&schema, "run --result-file", &machine.json("cat ../result"));
    machine.exits(125, "leftoff run --result-file ../result -- ./nothing");
    assert_fits(&schema, "run --result-file", &machine.json("cat ../result"));

    let output_of = |line: &str| {
        let words: Vec<_> = line.split(' ').collect();
        let has_all = |output: &&str| output.split(' ').all(|word| words.contains(&word));
        let fitting = outputs(&schema).filter(|output| output.split(' ').next() == Some(words[0]));
        fitting.filter(has_all).max_by_key(|output| output.len()).unwrap()
    };
    let sampled: BTreeSet<_> = SAMPLES.iter().map(|line| output_of(line)).collect();
    let is_printed = |output: &&str| *output != "error" && !output.starts_with("run --");
    let bare = outputs(&schema).filter(is_printed).filter(|output| !sampled.contains(output));
    for line in SAMPLES.iter().copied().chain(bare) {
        let value = machine.json(&format!("leftoff --json {line}"));
        assert!(!value.is_null() && value != Value::Array(Vec::new()), "`{line}` proves nothing");
        assert_fits(&schema, output_of(line), &value);
        if line.starts_with("begin") {
            machine.sh("echo x | tee -a a.txt x.log");
        }
    }
}

#[test]
fn each_error_has_its_kind() {
    let (world, schema) = (World::new(), schema());
    let (source, target) = world.pair();
    source.snapshot("echo theirs > a.txt");
    target.sh("echo mine > a.txt; leftoff begin job-1; leftoff begin job-2");
    for (kind, code, script) in [
        ("usage", 2, "leftoff --json restore --nonsense"),
        ("usage", 2, "leftoff end --json"),
        ("config", 1, "leftoff --json list --store s3:/bucket"),
        ("no_task", 1, "LEFTOFF_HANDOFF=off leftoff --json restore"),
        ("no_snapshot", 1, "leftoff --json restore --task other"),
        ("not_found", 1, "leftoff --json show nothing"),
        ("not_found", 1, "leftoff --json install nothing"),
        ("ambiguous", 1, "leftoff --json show job-"),
        ("conflict", 1, "leftoff --json restore"),
        ("busy", 1, "leftoff --json undo job-1"),
        ("refused", 1, "leftoff --json -C ~ checkpoint"),
        ("io", 1, "leftoff --json report --out a.txt/page"),
        ("damaged", 1, "rm -r $LEFTOFF_STORE/tasks/*/chunks; leftoff --json restore --force"),
    ] {
        let error = target.exits(code, script).json();
        assert_eq!(error["kind"], kind, "{script}: {error}");
        assert_fits(&schema, "error", &error);
    }
}

#[test]
fn a_run_tells_its_events_as_they_happen() {
    let (world, schema) = (World::new(), schema());
    let machine = world.clone("source");
    let events = || -> Vec<Value> {
        let lines = machine.sh("cat ../events; rm ../events");
        let events = Vec::from_iter(lines.lines().map(|line| serde_json::from_str(line).unwrap()));
        events.iter().for_each(|event| assert_fits(&schema, "run --events-file", event));
        events
    };
    let field = |events: &[Value], event: &str, field: &str| -> Vec<Value> {
        events.iter().filter(|it| it["event"] == event).map(|it| it[field].clone()).collect()
    };
    // The agent goes on only once it has been told of a snapshot, and of a checkpoint of its edit.
    let agent = "echo one >> a.txt; for word in stored timer; do \
        timeout 120 sh -c \"until grep -qs $word ../events; do sleep 0.05; done\" || exit; done; \
        echo two >> a.txt";
    let run = "leftoff run --run job --events-file ../events --checkpoint-interval 100ms";
    machine
        .with("AGENT", agent)
        .sh(&format!("{run} --result-file ../result -- sh -c 'eval \"$AGENT\"'"));
    let told = events();
    let timeline = machine.json("leftoff timeline --json");
    let taken = timeline.as_array().unwrap().iter().rev().filter(|it| it["run"] == "job");
    assert_eq!(field(&told, "checkpoint", "id"), Vec::from_iter(taken.map(|it| it["id"].clone())));
    let stored = field(&told, "stored", "snapshot");
    assert!(stored.len() > 1 && field(&told, "failed", "kind").is_empty(), "{told:#?}");
    assert_eq!(stored.last().unwrap(), &machine.json("cat ../result")["handoff"]["snapshot"]);

    let run = "leftoff run --run job --events-file ../events";
    machine.sh(&format!("{run} --store /dev/null/store -- touch new"));
    let again = events();
    assert_eq!(field(&again, "failed", "kind").len(), 1, "{again:#?}");
    assert!(!field(&again, "checkpoint", "id").contains(&told[0]["id"]));
    machine.sh(&format!("{run} --store s3:/bucket -- true"));
    assert_eq!(field(&events(), "failed", "kind"), ["config"]);
    machine.sh(&format!("{run} -C ~ -- true").replace("../events", "$PWD/../events"));
    assert_eq!(field(&events(), "failed", "kind"), ["refused"]);
    machine.exits(125, &format!("{run} -- ./nothing"));
    assert_eq!(field(&events(), "failed", "kind"), ["not_started"]);
    machine.exits(0, "leftoff run --events-file no/folder -- true").says("events file");
}
