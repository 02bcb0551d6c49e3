//! The manual says only what the program does.

pub(crate) mod json;

use std::fs;
use std::path::{Path, PathBuf};

use leftoff_core::Manifest;
use serde_json::Value;

use crate::world::{Machine, World, assert_same};

fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

/// The README and each page under `docs`, with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let files = [root(), root().join("docs")].map(|folder| fs::read_dir(folder).unwrap());
    let files = files.into_iter().flatten().map(|entry| entry.unwrap().path());
    let pages = files.filter(|file| file.extension().is_some_and(|extension| extension == "md"));
    pages.map(|file| (file.clone(), fs::read_to_string(file).unwrap())).collect()
}

/// Prose and fenced blocks, in turn.
fn parts(page: &str) -> impl Iterator<Item = &str> {
    page.split("\n```")
}

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = parts(page).skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// The words of each `leftoff` command in a script.
fn commands(script: &str) -> Vec<Vec<String>> {
    let ends_command = |word: &String| {
        ["|", "||", "&&", "&", ";"].contains(&word.as_str())
            || word.trim_start_matches(['1', '2']).starts_with(['<', '>'])
    };
    let leads_in = |word: &&String| {
        word.contains('=') || ["$", "!", "do", "exec", "if", "then"].contains(&word.as_str())
    };
    let (script, mut found) = (script.replace("\\\n", " ").replace("; ", " ; "), Vec::new());
    for line in script.lines().filter(|line| line.contains("leftoff ")) {
        let words = shlex::split(line).unwrap_or_else(|| panic!("{line:?} has an open quote"));
        for command in words.split(ends_command) {
            let command: Vec<_> = command.iter().skip_while(leads_in).cloned().collect();
            found.extend(command.first().is_some_and(|word| word == "leftoff").then_some(command));
        }
    }
    found
}

fn refusal(words: &[String]) -> Option<String> {
    let error = leftoff::grammar().try_get_matches_from(words).err()?;
    error.use_stderr().then(|| format!("{}: {error}", words.join(" ")))
}

#[test]
fn a_wrong_command_in_a_script_is_noticed() {
    let script = "A=b leftoff log \\\n  --nonsense # why\ncat x | leftoff hook oz >/dev/null\n\
        cd leftoff; leftoff nothing";
    let refused: Vec<_> = commands(script).iter().map(|words| refusal(words).is_some()).collect();
    assert_eq!(refused, [true, false, true]);
}

#[test]
fn every_command_in_the_docs_parses() {
    let mut refused = Vec::new();
    for (file, page) in pages() {
        let commands = blocks(&page, "sh").into_iter().flat_map(commands);
        let refusals = commands.filter_map(|words| refusal(&words));
        refused.extend(refusals.map(|refusal| format!("{}: {refusal}", file.display())));
    }
    assert!(refused.is_empty(), "{}", refused.join("\n"));
}

#[test]
fn every_command_has_examples_in_its_help_and_they_parse() {
    for command in leftoff::grammar().get_subcommands().filter(|command| !command.is_hide_set()) {
        let examples =
            commands(&command.get_after_help().map(ToString::to_string).unwrap_or_default());
        assert!(!examples.is_empty(), "{command} has no example");
        for words in examples {
            assert_eq!((words[1].as_str(), refusal(&words)), (command.get_name(), None));
        }
    }
}

#[test]
fn every_relative_link_resolves() {
    let anchor = |heading: &str| -> String {
        let kept = heading.trim().chars().filter(|&c| c.is_alphanumeric() || " -_".contains(c));
        kept.collect::<String>().replace(' ', "-").to_lowercase()
    };
    let has_heading = |page: &str, wanted: &str| {
        let headings = page.lines().filter(|line| line.starts_with('#'));
        headings.map(|line| anchor(line.trim_start_matches('#'))).any(|found| found == wanted)
    };
    let mut broken = Vec::new();
    for (file, page) in pages() {
        let prose = parts(&page).step_by(2).flat_map(|prose| prose.split("](").skip(1));
        let links = prose.filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains(':')) {
            let (path, fragment) = link.split_once('#').unwrap_or((link, ""));
            let target = if path.is_empty() { file.clone() } else { file.with_file_name(path) };
            let resolves = match fragment {
                "" => target.exists(),
                _ => fs::read_to_string(target).is_ok_and(|page| has_heading(&page, fragment)),
            };
            broken.extend((!resolves).then(|| format!("{}: {link}", file.display())));
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_code_in_the_plugin_guide_is_that_of_the_examples() {
    let code = |text: &str| text.split_whitespace().collect::<String>();
    let files = [
        "plugin/src/hook.rs",
        "plugin/src/main.rs",
        "plugin/src/sink.rs",
        "plugin/tests/plugins.rs",
        "runner/src/main.rs",
        "runner/tests/turns.rs",
    ];
    let examples =
        files.map(|file| code(&fs::read_to_string(root().join("examples").join(file)).unwrap()));
    let guide = fs::read_to_string(root().join("docs/plugins.md")).unwrap();
    assert!(!blocks(&guide, "rust").is_empty());
    for block in blocks(&guide, "rust") {
        assert!(examples.iter().any(|example| example.contains(&code(block))), "{block}");
    }
}

/// A recipe's blocks, of which there must be `N`.
fn recipe<const N: usize>(heading: &str) -> [String; N] {
    let page = fs::read_to_string(root().join("docs/recipes.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let blocks: Vec<_> = blocks(section, "sh").into_iter().map(String::from).collect();
    blocks.try_into().unwrap()
}

/// A clone with no task set, on which the program `agent` runs `script`.
fn with_agent(world: &World, name: &str, script: &str) -> Machine {
    let machine = world.clone(name).without("LEFTOFF_TASK").with("AGENT", script);
    machine.sh(r#"cd $ORIGIN/../bin; test -e agent || {
        printf '#!/bin/sh\neval "$AGENT"\n' > agent; chmod +x agent; ln -s agent claude; }"#);
    machine
}

#[test]
fn recipe_laptop_to_sandbox_and_back() {
    let world = World::new();
    let [leave, work, come_back] = recipe("Laptop to sandbox");
    let laptop = with_agent(&world, "laptop", "");
    let sandbox = with_agent(
        &world,
        "sandbox",
        "echo agent >> a.txt; git commit -qam Agent; echo more > new.txt",
    );
    laptop.sh(&format!("echo mine >> a.txt; git add a.txt; echo draft > draft.txt\n{leave}"));
    sandbox.sh(&work);
    assert!(laptop.sh(&come_back).contains("completed"));
    assert_same(&sandbox.state(), &laptop.state());
    assert!(laptop.read("a.txt").ends_with("mine\nagent\n"));

    let laptop = laptop.with("RUN", laptop.json("leftoff log --json")[0]["id"].as_str().unwrap());
    laptop.exits(1, "leftoff undo $RUN").says("another machine").says("git apply --reverse");
    laptop.sh("leftoff diff $RUN | git apply --reverse");
    assert!(laptop.read("a.txt").ends_with("mine\n") && !laptop.has("new.txt"));
}

#[test]
fn recipe_container_entry_point() {
    let world = World::new();
    let [entry_point] = recipe("Container entry point");
    for (name, count) in [("first", "1"), ("second", "2")] {
        let container = with_agent(&world, name, "echo step >> steps; grep -c . steps; exit 7");
        let container =
            container.with("LEFTOFF_TASK", "job").with("REPO_URL", world.root.join("origin.git"));
        let start = format!("mkdir ../empty; cd ../empty; set -- agent\n{entry_point}");
        assert_eq!(container.exits(7, &start).stdout.trim(), count);
    }
}

#[test]
fn recipe_ci_job() {
    let world = World::new();
    let [job, look] = recipe("CI job");
    let runner = with_agent(&world, "runner", "echo half-done >> a.txt; exit 4");
    let runner = runner.with("JOB_ID", "1234").with("ARTIFACTS", &runner.home);
    runner.exits(4, &job);
    assert_eq!(runner.json("cat ~/result.json")["handoff"]["status"], "complete");
    assert!(runner.sh("cat ~/runs.html").contains("half-done"));
    let laptop = with_agent(&world, "laptop", "");
    laptop.sh(&look);
    assert!(laptop.read("../ci-1234/a.txt").ends_with("half-done\n"));
    assert_eq!(laptop.sh("git status -s"), "");
}

#[test]
fn recipe_preemptible_machine() {
    let world = World::new();
    let [boot] = recipe("Preemptible machine");
    let agent = "trap 'echo notice >> a.txt; exit 143' TERM; echo begun >> a.txt; touch ~/ready; sleep 60 >&- 2>&- & wait";
    let first = with_agent(&world, "first", agent);
    let notice = "until test -e ~/ready; do kill -0 $!; sleep 0.05; done; kill $!; wait $!";
    first.exits(143, &format!("({boot}\n) & {notice}"));
    assert_eq!(with_agent(&world, "second", "tail -n 2 a.txt").sh(&boot), "begun\nnotice");
}

#[test]
fn the_published_schema_is_current_and_describes_a_real_manifest() {
    let (path, schema) = (root().join("docs/schemas/snapshot.schema.json"), Manifest::schema());
    if std::env::var_os("UPDATE_SCHEMAS").is_some() {
        fs::write(&path, format!("{schema:#}\n")).unwrap();
    }
    let published: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(published == schema, "run this test with UPDATE_SCHEMAS=1");

    let world = World::new();
    let mut manifest = world.clone("source").json(
        "leftoff snapshot >&2; echo x | tee a.txt x.log > ~/note; ln -s a.txt ~/link
        leftoff begin run >&2; leftoff declare x.log ~/{note,link,gone,other/.git/x}; leftoff end run >&2
        leftoff snapshot --json",
    );
    assert!(describes(&schema, &schema, &manifest), "{manifest:#}");
    manifest["files"][0]["status"] = "nonsense".into();
    assert!(!describes(&schema, &schema, &manifest));
}

/// Checks types, choices and keys. Unlike a validator, it refuses a key that is not described.
fn describes(top: &Value, schema: &Value, value: &Value) -> bool {
    let list = |key: &str| match &schema[key] {
        Value::Null => Vec::new(),
        given => given.as_array().cloned().unwrap_or(vec![given.clone()]),
    };
    let holds = |schema: &Value, value: &Value| !schema.is_null() && describes(top, schema, value);
    if let Some(reference) = schema["$ref"].as_str() {
        return holds(top.pointer(&reference[1..]).unwrap(), value);
    }
    let choices = [list("oneOf"), list("anyOf")].concat();
    if !choices.is_empty() {
        return choices.iter().any(|choice| holds(choice, value));
    }
    let is = |name: &str| list("type").contains(&name.into());
    *schema == true
        || match value {
            Value::Null => is("null"),
            Value::Bool(_) => is("boolean"),
            Value::Number(_) => is("integer"),
            Value::String(_) => {
                let allowed = [list("const"), list("enum")].concat();
                is("string") && (allowed.is_empty() || allowed.contains(value))
            }
            Value::Array(items) => {
                let of = |at| schema["prefixItems"].get(at).unwrap_or(&schema["items"]);
                is("array") && items.iter().enumerate().all(|(at, item)| holds(of(at), item))
            }
            Value::Object(fields) => {
                let of =
                    |key| schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
                is("object")
                    && list("required").iter().all(|key| fields.contains_key(key.as_str().unwrap()))
                    && fields.iter().all(|(key, field)| holds(of(key), field))
            }
        }
}
