//! Daily use needs no manual.

use serde_json::{Value, json};

use crate::world::{Machine, World, assert_same};

fn untasked(world: &World, name: &str) -> Machine {
    world.clone(name).without("LEFTOFF_TASK")
}

/// What a script shows at a terminal of 80 columns.
fn on_screen(machine: &Machine, script: &str) -> String {
    let script = format!("stty cols 80 rows 24; {script}");
    machine.with("SCRIPT", script).sh(r#"script -qec "$SCRIPT" /dev/null </dev/null"#)
}

fn column(rows: &Value, name: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn a_first_handoff_is_snapshot_here_and_restore_there() {
    let world = World::new();
    let (source, target) = (untasked(&world, "source"), untasked(&world, "target"));
    target.exits(1, "leftoff restore").says("leftoff tasks");
    source.sh("git switch -qc fix/login; leftoff run -- sh -c 'echo 1 >> a.txt'");
    assert!(!world.store().exists());
    let stored = source.exits(0, "leftoff snapshot");
    let task = source.sh("leftoff task");
    assert!(task.starts_with("project-fix-login-") && stored.stdout.contains(&task), "{task}");

    // Another project's task is no candidate, even in a folder of the same name.
    let other = world.machine("other").without("LEFTOFF_TASK");
    other.sh("git init -q; echo 1 > f; git add f; git commit -qm other; leftoff snapshot");
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
    assert_eq!(target.sh("leftoff task"), task);

    let second = untasked(&world, "second");
    second.sh("git switch -qc fix/login; leftoff snapshot");
    let its_task = second.sh("leftoff task");
    let refusal = untasked(&world, "third").exits(1, "leftoff restore");
    refusal.says(&task).says(&its_task).says("--task");
    assert!(its_task != task && !refusal.stderr.contains(&other.sh("leftoff task")));
}

#[test]
fn an_empty_folder_takes_the_stores_only_task() {
    let world = World::new();
    let (source, target) =
        (untasked(&world, "source"), world.machine("target").without("LEFTOFF_TASK"));
    source.sh("echo 1 >> a.txt; leftoff snapshot");
    target.within("..").exits(1, "mkdir notes; cd notes; echo 1 > own; leftoff restore");
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
}

#[test]
fn tasks_say_where_each_comes_from_and_idle_ones_can_be_dropped() {
    let world = World::new();
    let source = world.clone("source");
    source.sh("git remote set-url origin https://me:hunter2secret@example.com/team/api.git");
    source.sh("leftoff run --title 'Fix the login' -- touch new; echo 1 > later; leftoff snapshot");
    let task = &source.json("leftoff tasks --json")[0];
    let shown =
        ["task", "repository", "branch", "machine", "title"].map(|it| task[it].as_str().unwrap());
    assert_eq!(
        shown,
        ["task", "example.com/team/api", "main", &source.sh("uname -n"), "Fix the login"]
    );

    source.exits(1, "leftoff gc --drop-task typo").says("leftoff tasks");
    source.sh("leftoff gc --drop-idle 1h; leftoff gc --drop-idle 0s --dry-run");
    assert_eq!(column(&source.json("leftoff tasks --json"), "task"), ["task"]);
    source.sh("leftoff gc --drop-idle 0s");
    assert_eq!(source.json("leftoff tasks --json"), json!([]));
    assert_eq!(source.json("leftoff status --json")["unsent"], true);
}

#[test]
fn status_says_what_waits_to_be_sent_or_fetched() {
    let world = World::new();
    let (source, target) = world.pair();
    let standing = |machine: &Machine| {
        let status = machine.json("leftoff status --json");
        ["unsent", "behind"]
            .into_iter()
            .filter(|it| status[it] == true)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(standing(&source), "");
    for work in
        ["echo 1 >> a.txt", "git stash -q", "git stash drop -q; git commit -q --allow-empty -m 1"]
    {
        source.sh(work);
        assert_eq!(standing(&source), "unsent", "{work}");
    }
    source.snapshot("echo 1 >> a.txt");
    assert_eq!([standing(&source), standing(&target)], ["", "behind"]);
    target.sh("leftoff restore");
    assert_eq!(standing(&target), "");
    source.snapshot("echo 2 >> a.txt");
    target.sh("echo 2 >> b.txt; leftoff install claude; leftoff begin job");
    assert_eq!(standing(&target), "unsent behind");

    let forked = target.exits(0, "leftoff snapshot");
    let status = target.exits(0, "leftoff status");
    status
        .says("Fork")
        .says("Open run   job")
        .says("Hooks      claude")
        .says("2 checkpoints")
        .says("leftoff restore");
    let hint = forked.says("forked").stderr.split('`').nth(1).unwrap();
    target.sh(&format!("{hint}; leftoff snapshot"));
    source.sh("leftoff restore");
    assert_eq!(source.sh("tail -qn1 a.txt b.txt"), "2\n2");
    assert_eq!(untasked(&world, "third").json("leftoff status --json")["task"], Value::Null);
}

#[test]
fn a_dry_run_says_what_would_travel_and_stores_nothing() {
    let world = World::stored_in("oz");
    let source = world.clone("source");
    source.sh("git commit -q --allow-empty -m 1; echo 1 >> a.txt; rm b.txt; echo KEY=hunter2secret > .env");
    let said = source.exits(0, "leftoff snapshot --dry-run");
    said.says("send a.txt")
        .says("send b.txt: deleted")
        .says("send unpushed commits of main")
        .says("withhold .env");
    assert!(!said.stdout.contains("send .env"));
    assert_eq!(source.json("leftoff list --json"), json!([]));

    let world = World::new();
    let source = untasked(&world, "source");
    assert_eq!(
        source.json("leftoff snapshot --dry-run >&2; leftoff task --json")["task"],
        Value::Null
    );
    assert!(!world.store().exists());
}

#[test]
fn a_declaration_can_be_listed_and_taken_back_without_deleting_anything() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot(
        "mkdir build; echo 1 | tee x.log build/a build/b; leftoff declare x.log build/a build/b",
    );
    target.sh("leftoff restore");
    assert_eq!(source.json("leftoff declare --remove build --json"), json!({"removed": 2}));
    assert_eq!(
        column(&source.json("leftoff declare --list --json"), "path"),
        [json!(source.ws.join("x.log"))]
    );
    source.exits(1, "leftoff declare --remove build").says("--list");
    // The copy that outlasts a reboot has forgotten them too.
    source.snapshot(
        "leftoff declare --remove x.log; rm ../declarations.jsonl; echo 2 | tee x.log build/a",
    );
    assert_eq!(source.json("leftoff declare --list --json"), json!([]));
    target.sh("leftoff restore");
    assert_eq!(target.sh("cat x.log build/a"), "1\n1");
}

#[test]
fn what_worktreeinclude_names_travels_unless_it_is_a_credential() {
    let list = "# local\\n*.log\\n!noisy.log\\n/build/conf/\\nbuild/deep/*.json\\n.env\\n";
    for saved in ["cat", r"sed 's/$/\r/; 1s/^/\xef\xbb\xbf/'"] {
        let world = World::stored_in("oz");
        let (source, target) = world.pair();
        source.sh(&format!(
            "printf '{list}' | {saved} > .worktreeinclude; echo .env >> .gitignore; mkdir -p build/conf build/deep
            echo KEY=hunter2secret > .env; touch x.log noisy.log build/{{out,y.log,conf/a,deep/b.json,deep/c}}"
        ));
        source.exits(0, "leftoff snapshot").says(".env");
        target.sh("leftoff restore");
        assert_eq!(
            target.sh("git ls-files --others --ignored --exclude-standard"),
            "build/conf/a\nbuild/deep/b.json\nbuild/y.log\nx.log"
        );
        source.sh("leftoff checkpoint -m kept; git clean -qfdx; leftoff rewind kept; ls .env x.log build/conf/a");
    }
}

#[test]
fn the_log_has_the_repositorys_work_trees_and_fits_the_screen() {
    let world = World::new();
    let machine = untasked(&world, "local");
    let title = "长标题 ".repeat(30);
    machine.sh(&format!(
        "git worktree add -q ../side; mkdir ../plain; leftoff run --title '{title}' -- touch one"
    ));
    machine.sh("leftoff -C ../side run --run in-side -- touch two; leftoff -C ../plain run --run in-plain -- touch three");
    assert_eq!(column(&machine.json("leftoff log --json"), "id")[..1], ["in-side"]);
    assert_eq!(machine.json("leftoff log --json").as_array().unwrap().len(), 2);
    assert_eq!(
        column(&machine.json("cd ~; leftoff log --all --json"), "id")[..2],
        ["in-plain", "in-side"]
    );
    for line in
        on_screen(&machine, "leftoff log --all").lines().chain(machine.sh("leftoff log").lines())
    {
        assert!(
            line.chars().map(|it| if it > '\u{3000}' { 2 } else { 1 }).sum::<usize>() <= 80,
            "{line}"
        );
    }
    machine.exits(0, "leftoff diff in-plain").says("three");
    machine.exits(1, "leftoff undo in-plain");
    machine.sh("leftoff undo in-side; test ! -e ../side/two");
}

#[test]
fn a_terminal_is_told_what_was_stored_and_a_pipe_is_not() {
    let world = World::new();
    let source = world.clone("source");
    let piped =
        source.exits(0, "leftoff run -- sh -c 'echo out; touch one'; leftoff declare x.log");
    assert_eq!((&*piped.stdout, &*piped.stderr), ("out\n", ""));
    let shown = on_screen(&source, "leftoff run -- touch two");
    let id = source.json("leftoff list --json")[0]["id"].as_str().unwrap().to_owned();
    assert!(shown.contains(&id) && shown.contains("leftoff restore --task task"), "{shown}");
    assert!(on_screen(&source, "leftoff declare y.log").contains("Declared 1 new path"));
    source.exits(0, &format!("leftoff show {}", &id[..id.len() - 2])).says(&id);
    source.sh(&format!(
        "leftoff restore --snapshot {0}; leftoff verify --snapshot {0}",
        &id[..id.len() - 2]
    ));
}

#[test]
fn a_stored_runs_whole_name_wins_over_the_start_of_a_checkpoints_id() {
    let world = World::new();
    let (source, target) = world.pair();
    let start = &target.json("leftoff checkpoint --json")["id"].as_str().unwrap()[..1].to_owned();
    source.sh(&format!("leftoff run --run {start} -- touch new"));
    assert_eq!(target.json(&format!("leftoff show {start} --json"))["status"], "completed");
}

#[test]
fn withheld_credentials_are_named_once_after_the_agent_has_ended() {
    let world = World::stored_in("oz");
    let source = world.clone("source");
    let agent = "echo KEY=hunter2secret > .env
        for step in one two; do
            echo $step >> a.txt
            until leftoff download --to ~/seen && grep -q +$step ~/seen/handoff/*.patch; do sleep 0.1; done
        done >/dev/null 2>&1
        echo ended >&2";
    let ran = source
        .with("AGENT", agent)
        .exits(0, r#"leftoff run --checkpoint-interval 100ms -- sh -c "$AGENT""#);
    let lines: Vec<_> = ran.stderr.lines().collect();
    assert!(matches!(lines[..], ["ended", notice] if notice.ends_with(".env")), "{lines:?}");
}

#[test]
fn the_help_has_every_command_once_and_those_that_matter_first() {
    let help = World::new().machine("any").sh("leftoff --help");
    let listed: Vec<_> =
        help.lines().filter_map(|it| it.strip_prefix("  ")?.split(' ').next()).collect();
    assert_eq!(listed[..3], ["install", "rewind", "snapshot"]);
    for command in leftoff::grammar().get_subcommands() {
        assert_eq!(listed.iter().filter(|it| **it == command.get_name()).count(), 1, "{command}");
    }
}
