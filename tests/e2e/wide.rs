//! Workspaces so wide that leftoff takes short cuts: a watcher's word, and inherited files.

use std::collections::BTreeMap;

use fastrand::Rng;

use crate::undo::{Agent, credits, last_run, local};
use crate::world::{Machine, World, assert_same, eventually, files_under, rounds};

/// A hooked session whose watcher has made its first scan.
#[cfg(target_os = "linux")]
fn watched(world: &World) -> (Machine, Agent) {
    world.publish("mkdir bulk; cd bulk; seq 5000 | split -l 1 -a 4 -d - ''; cd ..");
    let machine = local(world);
    machine.sh("sleep 0.1; git status; sleep 0.1");
    let agent = Agent::at_work(&machine);
    eventually(|| machine.sh("find ~/.local -name '*.index' | wc -l") == "1");
    agent.stop();
    last_run(&machine);
    (machine, agent)
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_scan_behind_the_turn_adds_what_the_watcher_did_not_hear_and_nothing_later() {
    let world = World::new();
    let (machine, agent) = watched(&world);
    machine.sh("ln bulk/0001 ../before; echo mine >> ../before; sleep 0.1");
    agent
        .prompt("Write through a link")
        .bash("ln bulk/0007 ../link; echo agent >> ../link; echo agent >> bulk/0008")
        .stop();
    machine.sh("echo mine >> bulk/0009; echo mine > notes; rm bulk/0010");
    let run = last_run(&machine);
    assert_eq!(credits(&machine, &run), ["bulk/0007 own", "bulk/0008 own"]);
    assert_eq!(machine.sh(&format!("leftoff diff {run} | grep -c '^+agent'")), "2");
    machine.sh("leftoff undo");
    let status = machine.sh("git status --short");
    assert_eq!(status, " M bulk/0001\n M bulk/0009\n D bulk/0010\n?? notes");
}

#[test]
#[cfg(target_os = "linux")]
fn turns_in_a_row_keep_their_own_changes_across_commits_and_new_ignore_rules() {
    let world = World::new();
    let (machine, agent) = watched(&world);
    machine.sh("echo old > draft");
    agent.prompt("One").bash("echo 1 >> bulk/0001; git add bulk").bash("git commit -qm one").stop();
    // The user breaks this one off.
    agent.prompt("Two").bash("echo new > draft; echo draft >> .gitignore");
    agent.prompt("Three").bash("echo 3 >> bulk/0001; mv bulk/0002 moved").stop();
    let log = machine.json("leftoff log --json");
    let turn = |at: usize| {
        let id = log[at]["id"].as_str().unwrap();
        assert!(machine.json(&format!("leftoff show {id} --json"))["overlapping"][0].is_null());
        format!("{}: {}", log[at]["status"].as_str().unwrap(), credits(&machine, id).join(", "))
    };
    assert_eq!(turn(2), "completed: bulk/0001 own");
    assert_eq!(turn(1), "cancelled: .gitignore own, draft unknown");
    assert_eq!(turn(0), "completed: bulk/0001 own, bulk/0002 own, moved own");
}

const MANY: &str =
    "for d in a b c; do mkdir -p build/$d; seq 800 | split -l 1 -a 3 -d - build/$d/; done";
/// `$f` is a file, `$d` its folder and `$n` a new number.
const CHANGES: &str = "echo $n >> $f
cp -p $f ../old; echo $n | head -c $(wc -c < $f) > $f; touch -r ../old $f
rm -f $f
chmod 700 $f
rm -f $f; ln -s $n $f
mv $f $d/$n
mv $d $d$n; ln -s ${d#*/}$n $d
touch $d/*";

fn states(machine: &Machine) -> u32 {
    let documents = "~/.local/state/leftoff/workspaces/*/timeline/documents";
    machine.sh(&format!("find {documents} -type f | wc -l")).parse().unwrap()
}

#[test]
fn checkpoints_that_inherit_plain_or_declared_files_come_back_exactly() {
    for seed in 0..rounds(2) {
        let (world, mut rng) = (World::new(), Rng::with_seed(seed));
        let (machine, is_declared) = (world.clone("machine"), seed % 2 == 1);
        machine.sh(MANY);
        let declare = if is_declared {
            "leftoff declare build $(find build -type f)"
        } else {
            "rm -rf .git*"
        };
        machine.sh(&format!("{declare}; sleep 0.1"));
        let mut moments = BTreeMap::new();
        for (number, change) in [":"].into_iter().chain(CHANGES.lines()).enumerate() {
            let folder = ["a", "b", "c"][number % 3];
            let names = format!("d=build/{folder}; f=$d/{:03}; n={number}", rng.u32(..800));
            machine.sh(&format!("{names}; {change}; sleep 0.05; leftoff checkpoint -m {number}x"));
            moments.insert(number, files_under(&machine.ws, false));
        }
        for number in [2, 7, 5, 8, 1] {
            machine.sh(&format!("rm -rf build; leftoff rewind {number}x"));
            assert_same(&moments[&number], &files_under(&machine.ws, false));
        }
    }
}

#[test]
fn each_run_among_inherited_files_has_just_its_changes() {
    for seed in 0..rounds(2) {
        let (world, mut rng) = (World::new(), Rng::with_seed(seed));
        let machine = local(&world);
        machine.sh(&format!("rm -rf .git*; {MANY}; sleep 0.1"));
        for (number, change) in CHANGES.lines().enumerate() {
            let folder = ["a", "b", "c"][number % 3];
            let names = format!("d=build/{folder}; f=$d/{:03}; n={number}", rng.u32(..800));
            std::fs::write(machine.ws.join("../change"), format!("{names}; {change}")).unwrap();
            let list = r"find . ! -type d -printf '%P %y %m %l\n'; find . -type f -printf '%P\0' |
                xargs -0 sha1sum | awk '{print $2, $1}'";
            let changed = machine.sh(&format!(
                "list() {{ {list}; }}; list > ../before; leftoff run -- sh ../change; list > ../after
                sort ../before ../after | uniq -u | cut -d ' ' -f 1 | LC_ALL=C sort -u; sleep 0.05"
            ));
            let own = Vec::from_iter(changed.lines().map(|path| format!("{path} own")));
            assert_eq!(credits(&machine, &last_run(&machine)), own, "{change}");
        }
    }
}

#[test]
fn an_heir_stores_only_its_change_and_keeps_its_base_from_gc() {
    let world = World::new();
    let machine = local(&world);
    machine.sh(&format!("rm -rf .git*; {MANY}; sleep 0.1; leftoff checkpoint"));
    let log = "~/.local/state/leftoff/workspaces/*/timeline/log";
    machine.sh(&format!(r#"sed -i 's/"time":"..../"time":"2020/' {log}"#));
    machine.sh("echo more >> build/a/001; leftoff checkpoint -m heir");
    let newest = "cd ~/.local/state/leftoff/workspaces/*/timeline; find chunks -type f -newer documents/$(ls -tr documents | head -1)";
    assert!(machine.sh(&format!("{newest} | xargs cat | wc -c")).parse::<u32>().unwrap() < 100);
    let files = files_under(&machine.ws, false);
    // Equal work is found equal, be it inherited or listed.
    machine.sh("leftoff run -- true; leftoff gc --older-than 30d");
    assert_eq!(machine.json("leftoff timeline --json").as_array().unwrap().len(), 3);
    assert_eq!(states(&machine), 2);
    machine.sh("rm -rf build; leftoff rewind heir");
    assert_same(&files, &files_under(&machine.ws, false));
}

#[test]
fn a_turn_among_many_plain_files_has_its_record() {
    let world = World::new();
    let machine = local(&world);
    machine.sh(&format!("rm -rf .git*; {MANY}; sleep 0.1"));
    let before = files_under(&machine.ws, false);
    Agent::at_work(&machine).bash("echo agent >> build/a/001; rm build/b/002").stop();
    machine.sh("touch mine");
    assert_eq!(credits(&machine, &last_run(&machine)), ["build/a/001 own", "build/b/002 own"]);
    machine.sh("leftoff undo; rm mine");
    assert_same(&before, &files_under(&machine.ws, false));
}
