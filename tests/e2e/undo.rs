//! Undo takes back what the agent did, and nothing else.

use serde_json::json;

use crate::world::{Machine, World, assert_same, eventually, files_under, rounds};

/// Plays Claude Code's part: changes files, and tells the hook what the real client would.
pub(crate) struct Agent {
    machine: Machine,
    session: String,
}

impl Agent {
    /// A new session whose first turn has begun.
    pub(crate) fn at_work(machine: &Machine) -> Self {
        let agent = Self { machine: machine.clone(), session: fastrand::u64(..).to_string() };
        agent.send("SessionStart", json!({})).prompt("go");
        agent
    }

    fn send(&self, event: &str, mut payload: serde_json::Value) -> &Self {
        (payload["hook_event_name"], payload["session_id"]) = (json!(event), json!(self.session));
        payload["cwd"] = json!(self.machine.ws);
        self.machine.feed("leftoff hook claude", payload.to_string().as_bytes());
        self
    }

    pub(crate) fn prompt(&self, text: &str) -> &Self {
        self.send("UserPromptSubmit", json!({"prompt": text}))
    }

    fn starts(&self, command: &str) -> &Self {
        self.send("PreToolUse", json!({"tool_name": "Bash", "tool_input": {"command": command}}));
        self.machine.sh(command);
        self
    }

    fn ends(&self, event: &str, command: &str) -> &Self {
        self.send(event, json!({"tool_name": "Bash", "tool_input": {"command": command}}))
    }

    pub(crate) fn bash(&self, command: &str) -> &Self {
        self.starts(command).ends("PostToolUse", command)
    }

    /// An edit tool does what `script` does to one file.
    pub(crate) fn edit(&self, name: &str, script: &str) -> &Self {
        let call =
            json!({"tool_name": "Edit", "tool_input": {"file_path": self.machine.ws.join(name)}});
        self.send("PreToolUse", call.clone());
        self.machine.sh(&format!("{script} {name}"));
        self.send("PostToolUse", call)
    }

    /// Someone else works meanwhile.
    pub(crate) fn beside(&self, script: &str) -> &Self {
        self.machine.sh(script);
        self
    }

    /// The real client sends nothing when the user presses Esc.
    pub(crate) fn stop(&self) {
        self.send("Stop", json!({}));
    }

    fn moved_to(&self, folder: &str) -> Self {
        let machine = self.machine.at(&self.machine.ws.join(folder).canonicalize().unwrap());
        Self { machine, session: self.session.clone() }
    }
}

pub(crate) fn local(world: &World) -> Machine {
    world.clone("local").without("LEFTOFF_TASK")
}

pub(crate) fn last_run(machine: &Machine) -> String {
    machine.json("leftoff log --json")[0]["id"].as_str().unwrap().to_owned()
}

/// Each file of a run's record, with whose it is.
pub(crate) fn credits(machine: &Machine, run: &str) -> Vec<String> {
    let record = machine.json(&format!("leftoff show {run} --json"));
    let files = record["files"].as_array().unwrap().iter();
    files.map(|it| format!("{} {}", it["path"], it["attribution"]).replace('"', "")).collect()
}

fn status(machine: &Machine) -> String {
    machine.sh("git status --short")
}

#[test]
fn what_the_user_did_between_tools_stays_unless_all_is_asked_for() {
    let world = World::new();
    let machine = local(&world);
    Agent::at_work(&machine)
        .edit("agent.txt", "echo agent >")
        .beside("echo mine >> b.txt; echo mine > notes.md; mkdir mine")
        .bash("echo agent >> a.txt")
        .beside("rm src/lib.rs")
        .stop();
    let run = last_run(&machine);
    assert_eq!(
        credits(&machine, &run),
        ["a.txt own", "agent.txt own", "b.txt unknown", "notes.md unknown", "src/lib.rs unknown"]
    );
    machine
        .exits(3, "leftoff undo")
        .says("notes.md is left alone")
        .says(&format!("undo {run} --all"));
    assert_eq!(status(&machine), " M b.txt\n D src/lib.rs\n?? notes.md");
    assert!(machine.has("mine"));
    machine.exits(0, "leftoff undo --all");
    assert_eq!(status(&machine), "");
}

#[test]
fn a_turn_in_which_the_agent_only_talked_has_nothing_to_undo() {
    let world = World::new();
    let machine = local(&world);
    Agent::at_work(&machine).beside("echo mine >> a.txt").stop();
    machine.exits(1, "leftoff undo").says("leftoff timeline");
    machine.exits(3, &format!("leftoff undo {}", last_run(&machine)));
    assert_eq!(status(&machine), " M a.txt");
}

#[test]
fn in_a_file_that_both_changed_only_the_agents_lines_go() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("echo 0 | tee a.txt b.txt");
    Agent::at_work(&machine)
        .beside("echo mine1 | tee -a a.txt b.txt")
        .edit("a.txt", "echo agent1 >>")
        .bash("echo agent1 >> b.txt")
        .beside("echo mine2 | tee -a a.txt b.txt")
        .bash("echo agent2 >> a.txt")
        .edit("b.txt", "echo agent2 >>")
        .beside("echo mine3 | tee -a a.txt b.txt")
        .stop();
    machine.exits(0, "leftoff undo").says("keeping other edits");
    assert_eq!([machine.read("a.txt"), machine.read("b.txt")], ["0\nmine1\nmine2\nmine3\n"; 2]);
    machine.exits(1, "leftoff undo");
    machine.exits(0, "leftoff undo --all -- b.txt");
    assert_eq!(machine.sh("cat a.txt b.txt"), "0\nmine1\nmine2\nmine3\n0");
}

#[test]
fn what_the_user_typed_and_the_agent_then_wiped_comes_back() {
    let world = World::new();
    let machine = local(&world);
    Agent::at_work(&machine)
        .beside("echo mine >> a.txt; echo mine > notes.md")
        .bash("git checkout . && git clean -fd")
        .stop();
    machine.exits(0, "leftoff undo");
    assert_eq!(status(&machine), " M a.txt\n?? notes.md");
}

#[test]
fn a_line_that_both_changed_is_left_alone() {
    let world = World::new();
    let machine = local(&world);
    Agent::at_work(&machine)
        .edit("a.txt", "echo agent >")
        .beside("echo agent, mended > a.txt")
        .stop();
    machine.exits(3, &format!("leftoff undo {}", last_run(&machine))).says("a.txt is left alone");
    assert_eq!(machine.read("a.txt"), "agent, mended\n");
}

#[test]
fn a_turn_can_be_undone_right_after_esc_or_after_the_next() {
    let world = World::new();
    let machine = local(&world);
    let agent = Agent::at_work(&machine);
    agent.edit("a.txt", "echo ruined >").beside("echo mine >> b.txt");
    machine.exits(3, "leftoff undo --dry-run").says("M a.txt");
    assert_eq!(machine.json("leftoff log --json")[0]["status"], "running");
    machine.exits(3, "leftoff undo");
    assert_eq!(status(&machine), " M b.txt");

    agent.prompt("second").edit("new.txt", "echo agent >").beside("echo mine > notes.md");
    agent.prompt("third").stop();
    machine.exits(3, "leftoff undo").says("second");
    assert_eq!(status(&machine), " M b.txt\n?? notes.md");
}

#[test]
fn an_agent_that_goes_on_after_an_undo_is_still_recorded() {
    let world = World::new();
    let machine = local(&world);
    let agent = Agent::at_work(&machine);
    agent.edit("a.txt", "echo ruined >");
    let run = last_run(&machine);
    machine.exits(0, "leftoff undo");
    agent.bash("echo more > new.txt").stop();
    assert_eq!(machine.json(&format!("leftoff show {run} --json"))["status"], "completed");
    machine.exits(0, "leftoff undo");
    assert_eq!(status(&machine), "");
}

#[test]
fn a_command_that_fails_is_the_agents_and_one_that_never_ends_is_in_doubt() {
    let world = World::new();
    let machine = local(&world);
    Agent::at_work(&machine).bash("echo older > older.txt").stop();
    let agent = Agent::at_work(&machine);
    agent.starts("echo 1 >> a.txt").ends("PostToolUseFailure", "echo 1 >> a.txt");
    agent.starts("echo 2 > c.txt").ends("PostToolUse", "rewritten by another hook");
    agent.starts("echo 3 >> b.txt").beside("echo mine > notes.md");
    assert_eq!(
        credits(&machine, &last_run(&machine)),
        ["a.txt own", "b.txt unknown", "c.txt own", "notes.md unknown"]
    );
    machine.exits(3, "leftoff undo");
    assert_eq!(status(&machine), " M b.txt\n?? notes.md\n?? older.txt");
}

#[test]
fn a_run_whose_owner_was_killed_can_be_undone() {
    let world = World::new();
    let machine = local(&world);
    let wreck = "git reset -q --hard; git clean -qfd";
    let hook = |event| {
        crate::hooks::event(event, json!({"tool_name": "Bash", "tool_input": {"command": wreck}}))
    };
    let (start, prompt) =
        (crate::hooks::event("SessionStart", json!({})), crate::hooks::prompt("go"));
    let turn = format!(
        "{start}; {prompt}; {}; {wreck}; {}; kill -9 $PPID",
        hook("PreToolUse"),
        hook("PostToolUse")
    );
    for script in [
        r#"timeout 600 sh -c "$TURN""#,
        r#"sh -c "leftoff begin job --pid \$\$; $WRECK; kill -9 \$\$""#,
        r#"leftoff run -- sh -c "$WRECK; pkill -9 -f -- '--title [k]illed-$$'" "#,
    ] {
        machine.sh("echo mine >> a.txt; echo mine > notes.md");
        let before = files_under(&machine.ws, false);
        let script = script.replace("leftoff run", "leftoff run --title killed-$$");
        machine.with("TURN", &turn).with("WRECK", wreck).exits(137, &format!("{script}; exit"));
        eventually(|| machine.json("leftoff log --json")[0]["status"] == "interrupted");
        assert_eq!(
            credits(&machine, &last_run(&machine)),
            ["a.txt own", "notes.md own"],
            "{script}"
        );
        machine.exits(0, "leftoff undo");
        assert_same(&before, &files_under(&machine.ws, false));
    }
}

#[test]
fn ignored_and_outside_files_come_back_and_stay_out_of_the_diff() {
    let world = World::new();
    let machine = local(&world);
    machine.sh("mkdir build; echo mine | tee build/local.conf ../outside");
    Agent::at_work(&machine)
        .edit("build/local.conf", "echo ruined >")
        .edit("new.log", "echo new >")
        .edit("../outside", "echo agent >>")
        .beside("echo more >> ../outside")
        .bash("echo built > build/out")
        .stop();
    let record = machine.json(&format!("leftoff show {} --json", last_run(&machine)));
    assert_eq!(
        (&record["diff"], record["ignored_files"].as_array().unwrap().len()),
        (&json!(""), 3)
    );
    let undo = machine.json("leftoff undo --json")["run"].clone();
    assert_eq!(machine.sh("cat build/* ../outside; ls *.log || :"), "mine\nbuilt\nmine\nmore");
    assert_eq!(machine.json(&format!("leftoff show {undo} --json"))["diff"], "");
    machine.exits(0, &format!("leftoff undo {undo}"));
    assert_eq!(machine.sh("cat build/local.conf new.log"), "ruined\nnew");
}

#[test]
fn what_came_with_commits_is_nobodys_edit() {
    let own = "echo own > own.txt; git add own.txt; git commit -qm own";
    for (before, command) in [
        (":", "git pull -q"),
        (":", "git fetch -q && git switch -q --detach origin/main"),
        (":", "git fetch -q && git reset -q --hard origin/main"),
        (own, "git pull -q --no-rebase"),
        (own, "git pull -q --rebase"),
        (own, "git pull -q --no-rebase --no-commit"),
        ("git config core.autocrlf true", "git pull -q"),
    ] {
        for is_hooked in [true, false] {
            let world = World::new();
            let machine = local(&world);
            machine.sh(before);
            world.publish("seq 9 >> b.txt; echo new > new.txt; git rm -q a.txt");
            let edit = "sed -i s/5/agent/ b.txt; echo agent > agent.txt";
            match is_hooked {
                true => Agent::at_work(&machine).bash(command).bash(edit).stop(),
                false if command.ends_with("--no-commit") || before.contains("crlf") => continue,
                false => _ = machine.sh(&format!("leftoff run -- sh -c '{command}; {edit}'")),
            }
            let run = last_run(&machine);
            assert_eq!(credits(&machine, &run), ["agent.txt own", "b.txt own"], "{command}");
            assert!(!machine.sh(&format!("leftoff diff {run}")).contains("+9"), "{command}");
            machine.exits(0, "leftoff undo");
            assert_eq!(machine.sh("git diff; git ls-files --others"), "", "{command}");
        }
    }
}

#[test]
fn what_the_agent_committed_or_reset_away_is_its_own() {
    let world = World::new();
    let machine = local(&world);
    let commit = "git switch -qc side; echo agent >> a.txt; git commit -qam agent";
    machine.sh(&format!(
        "leftoff run -- sh -c '{commit}; git switch -q main; git merge -q side; git push -q'"
    ));
    assert_eq!(credits(&machine, &last_run(&machine)), ["a.txt own"]);
    Agent::at_work(&machine).bash("git reset -q --hard HEAD~").stop();
    machine.exits(0, "leftoff undo");
    assert!(machine.read("a.txt").contains("agent"));
}

#[test]
fn parallel_turns_each_have_their_own_files_and_lines() {
    let world = World::new();
    let machine = local(&world);
    let first = Agent::at_work(&machine);
    let run = last_run(&machine);
    let second = Agent::at_work(&machine);
    first.edit("first.txt", "echo 1 >").bash("echo first >> a.txt").starts(": slow");
    second.edit("second.txt", "echo 2 >");
    first.ends("PostToolUse", ": slow");
    second.bash("echo second | tee -a a.txt b.txt").stop();
    first.stop();
    assert_eq!(
        credits(&machine, &run),
        ["a.txt own", "b.txt other", "first.txt own", "second.txt other"]
    );
    let record = machine.json(&format!("leftoff show {run} --json"));
    assert_eq!(
        (&record["changed_files"], &record["lines_added"]),
        (&json!(["a.txt", "first.txt"]), &json!(2))
    );
    machine.exits(0, &format!("leftoff undo {run}"));
    assert_eq!(status(&machine), " M a.txt\n M b.txt\n?? second.txt");
    assert!(!machine.read("a.txt").contains("first"));
}

#[test]
fn one_undo_after_another_goes_further_back() {
    let world = World::new();
    let machine = local(&world);
    let agent = Agent::at_work(&machine);
    agent.bash("echo 1 | tee one two").stop();
    agent.prompt("second").bash("echo 2 > three").stop();
    machine.sh("leftoff undo -- one");
    assert_eq!(status(&machine), "?? three\n?? two");
    let undo = machine.json("leftoff undo --json")["run"].clone();
    machine.sh(&format!("leftoff undo {undo}; leftoff undo; echo mine > three; leftoff undo"));
    assert_eq!(status(&machine), "?? three");
    machine.exits(1, "leftoff undo");
}

#[test]
fn work_in_a_linked_work_tree_is_recorded_travels_and_is_undone() {
    for folder in ["../side", "build/worktrees/side", ".claude/worktrees/side"] {
        let world = World::new();
        let (source, target) = world.pair();
        let agent = Agent::at_work(&source);
        agent
            .bash(&format!("git worktree add -q {folder} -b side && echo agent >> {folder}/b.txt"));
        let moved = agent.moved_to(folder);
        moved
            .bash("echo agent >> a.txt")
            .edit("new.txt", "echo agent >")
            .beside("echo mine > notes.md")
            .stop();
        let wanted = ["a.txt own", "b.txt own", "new.txt own", "notes.md unknown"];
        assert_eq!(credits(&source, &last_run(&source)), wanted.map(|it| format!("{folder}/{it}")));

        source.sh("leftoff snapshot");
        target.sh("leftoff restore --outside");
        // Outside the workspace and the home folder, a path is the same on both machines.
        if !folder.starts_with("..") {
            assert_eq!(status(&target.within(folder)), status(&source.within(folder)));
        }
        target.sh("leftoff download --to ..; grep -q +agent ../handoff/*.patch");
        source.exits(3, "leftoff undo");
        assert_eq!(status(&source.within(folder)), "?? notes.md");
        source.sh(&format!("git worktree remove -f {folder}; leftoff snapshot"));
    }
}

#[test]
fn a_session_that_starts_in_a_work_tree_inside_keeps_the_task() {
    let world = World::new();
    let (source, target) = world.pair();
    let (source, folder) = (source.without("LEFTOFF_TASK"), ".claude/worktrees/side");
    source.sh(&format!("leftoff task task; git worktree add -q {folder}"));
    Agent::at_work(&source.at(&source.ws.join(folder))).edit("a.txt", "echo agent >").stop();
    assert_eq!(credits(&source, &last_run(&source)), [format!("{folder}/a.txt own")]);
    eventually(|| target.feed("leftoff restore", b"").code == 0);
    assert_eq!(target.read(&format!("{folder}/a.txt")), "agent\n");
}

/// Each edit adds a line that names its author, at some place in one of a few files.
#[test]
fn however_their_edits_interleave_the_users_lines_stay_and_the_agents_go() {
    for seed in 0..rounds(6) {
        let (world, mut random) = (World::new(), fastrand::Rng::with_seed(seed));
        let machine = local(&world);
        machine.sh(
            "for name in f0 f1 f2; do seq 4 > $name; done; git add f0 f1; git commit -qm lines",
        );
        let agent = Agent::at_work(&machine);
        for step in 0..12 {
            let (name, line) = (format!("f{}", random.u8(..3)), random.u8(1..=4));
            match random.u8(..3) {
                0 => agent.beside(&format!("sed -i '{line}a mine{step}' {name}")),
                1 => agent.bash(&format!("sed -i '{line}a agent{step}' {name}")),
                _ => agent.edit(&name, &format!("sed -i '{line}a agent{step}'")),
            };
        }
        if random.bool() {
            agent.stop();
        }
        let wanted = machine.sh("grep -hv agent f?");
        let undone = machine.feed("leftoff undo", b"");
        assert_eq!(machine.sh("cat f?"), wanted, "seed {seed}: {}", undone.stderr);
    }
}
