//! Parents, forks, and looking after the store.

use crate::world::{Machine, World, assert_same, hand_off};

fn listed(machine: &Machine) -> Vec<(String, bool)> {
    let list = machine.json("leftoff list --json");
    list.as_array()
        .unwrap()
        .iter()
        .map(|row| (row["id"].as_str().unwrap().to_owned(), row["head"] == true))
        .collect()
}

#[test]
fn an_unchanged_workspace_is_not_stored_again() {
    let world = World::new();
    let source = world.clone("source");
    let first = source.snapshot("echo 1 >> a.txt");
    world.publish("echo 2 >> b.txt");
    assert_eq!(
        source.snapshot("touch a.txt b.txt; git fetch -q; git status -s; echo 1 > x.log"),
        first
    );
    let second = source.json("git branch new; leftoff snapshot --json");
    assert_eq!(second["parent"], *first);
    assert_eq!(
        listed(&source),
        [(second["id"].as_str().unwrap().to_owned(), true), (first, false)]
    );

    source.exits(0, "rm -r $LEFTOFF_STORE; leftoff snapshot").says("Stored");
}

#[test]
fn a_stale_laptop_buries_nothing() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.sh("echo 1 >> a.txt");
    hand_off(&laptop, &cloud);
    cloud.snapshot("echo 2 >> a.txt");
    laptop.snapshot("");
    hand_off(&cloud, &world.clone("third"));
}

#[test]
fn a_fork_keeps_both_sides_until_someone_chooses() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.sh("echo 0 >> a.txt");
    hand_off(&laptop, &cloud);
    let (first, last) =
        (laptop.snapshot("echo laptop >> a.txt"), cloud.snapshot("echo cloud >> a.txt"));

    let third = world.clone("third");
    third.exits(3, "leftoff restore").says(&first).says(&last).says("--snapshot");
    assert_same(&cloud.state(), &third.state());
    laptop.exits(1, "leftoff restore").says("a.txt");
    laptop.sh("leftoff gc --older-than 0s");
    assert_eq!(listed(&laptop), [(last, true), (first.clone(), true)]);

    let chooser = world.clone("chooser");
    chooser.sh(&format!("leftoff restore --snapshot {first}; leftoff restore; leftoff snapshot"));
    hand_off(&laptop, &world.clone("fourth"));
    cloud.exits(1, "leftoff restore").says("a.txt");
}

#[test]
fn the_sides_of_a_fork_merge_where_they_do_not_meet() {
    let world = World::new();
    let (laptop, cloud) = world.pair();
    laptop.sh("echo 0 | tee -a a.txt b.txt");
    hand_off(&laptop, &cloud);
    let theirs = cloud.snapshot("echo cloud >> a.txt");
    laptop.snapshot("echo laptop | tee -a b.txt own");
    laptop.sh(&format!("leftoff restore --snapshot {theirs}"));
    assert_eq!(laptop.sh("tail -qn1 a.txt b.txt own"), "cloud\nlaptop\nlaptop");
    hand_off(&laptop, &cloud);
}

#[test]
fn a_copy_of_a_machine_makes_a_fork() {
    let world = World::new();
    let source = world.clone("source");
    source.snapshot("echo 0 >> a.txt");
    source.snapshot("cp -a ~/.local ../copy; echo one > one");
    source.snapshot("rm -r one ~/.local; mv ../copy ~/.local; echo two > two");
    assert_eq!(listed(&source).iter().filter(|(_, head)| *head).count(), 2);
}

#[test]
fn an_older_snapshot_comes_back_after_a_reset() {
    let world = World::new();
    let source = world.clone("source");
    let before = source.snapshot("echo 1 | tee -a a.txt new");
    let wanted = source.state();
    source.snapshot("git reset -q --hard; git clean -qf");
    source.sh(&format!("leftoff restore --snapshot {before}"));
    assert_same(&wanted, &source.state());
}

#[test]
fn gc_frees_space_and_drops_a_task_only_when_told() {
    let world = World::new();
    let source = world.clone("source");
    let stored = || source.sh("du -sk $LEFTOFF_STORE | cut -f1").parse::<u64>().unwrap();
    source.snapshot("head -c 3000000 /dev/urandom > big");
    let head = source.snapshot("rm big");
    source.sh("leftoff gc; leftoff gc --older-than 0s --dry-run");
    assert!(listed(&source).len() == 2 && stored() > 2900);
    source.sh("leftoff gc --older-than 0s; leftoff verify");
    assert!(listed(&source) == [(head, true)] && stored() < 200);
    source.exits(1, "leftoff gc --drop-task task; leftoff restore").says("no snapshot");
}

#[test]
fn a_damaged_store_is_found_and_nothing_is_written_from_it() {
    let world = World::new();
    let (source, target) = world.pair();
    source.snapshot("head -c 2000000 /dev/urandom > big; echo 1 >> a.txt");
    source.sh(r#"printf rot | dd of="$(ls -S $LEFTOFF_STORE/tasks/task/chunks/* | head -1)" bs=1 seek=5000 conv=notrunc"#);
    let before = target.bytes();
    target.exits(1, "leftoff verify").says("big");
    target.exits(1, "leftoff restore").says("big");
    assert_same(&before, &target.bytes());

    target.exits(3, "leftoff download --to ../attachments").says("WARN").says("big");
    assert_eq!(
        target.sh("ls -A ../attachments/handoff"),
        "1_project.git.json\n1_project.patch\nsnapshot_state.json"
    );
}

#[test]
fn the_task_comes_from_an_option_the_environment_or_a_pin() {
    let world = World::new();
    let bare = world.clone("source").without("LEFTOFF_TASK");
    bare.without("OZ_SNAPSHOT_DECLARATIONS_FILE").exits(1, "leftoff declare x.log").says("--task");
    assert_eq!(bare.sh("leftoff task ../pinned >/dev/null; cd src; leftoff task; OZ_RUN_ID=oz leftoff task; OZ_RUN_ID=oz LEFTOFF_TASK=own leftoff task"), "../pinned\noz\nown");
    bare.sh("leftoff snapshot; leftoff --task named snapshot; leftoff task --clear");
    assert_eq!(
        bare.sh("ls $LEFTOFF_STORE $LEFTOFF_STORE/tasks | grep -v : | xargs"),
        "tasks =2e.=2fpinned named"
    );
    bare.exits(1, "leftoff restore").says("no task");
    bare.exits(1, "cd ~; leftoff snapshot --task t").says("too broad");
    bare.exits(2, "leftoff snapshot --snapshot-upload-timeout soon");
}

#[test]
fn the_store_comes_from_the_users_config_or_the_data_folder() {
    let world = World::new();
    let source = world.clone("source").without("LEFTOFF_STORE");
    source.sh("leftoff snapshot");
    assert_eq!(
        source.sh("stat -c %a ~/.local/share/leftoff/store ~/.local/state/leftoff"),
        "700\n700"
    );
    let configure = |text: &str| {
        format!(
            "mkdir -p ~/.config/leftoff; printf '{text}' > ~/.config/leftoff/config.toml; leftoff snapshot"
        )
    };
    source.exits(0, &configure(r#"\xef\xbb\xbf\r\nstore = "~/one"\r\n"#)).says("home/one");
    source
        .exits(
            0,
            &configure(&format!(
                r#"[store]\ntype = "localfs"\npath = "{}"\n"#,
                world.store().display()
            )),
        )
        .says(world.store().to_str().unwrap());
    source.exits(1, &configure(r#"[store]\ntype = "localfs"\npth = "x"\n"#)).says("pth");
    source.exits(1, &configure(r#"\nstoer = "x"\n"#)).says("line 2").says("stoer");
}
