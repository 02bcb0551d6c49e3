//! Seeded random work, judged by git.

use fastrand::Rng;

use crate::rewind::{mark, rewind};
use crate::world::{Machine, World, assert_same, hand_off, rounds};

/// Few names, so that files, folders and links keep taking each other's places.
const NAMES: [&str; 7] = ["a", "a.b", "b c", "src", r"$'caf\xe9'", r#"$'q"\n'"#, "x.log"];

fn path(random: &mut Rng) -> String {
    let mut name = || {
        random
            .choice(NAMES)
            .map(|name| if name.contains(' ') { format!("'{name}'") } else { name.into() })
            .unwrap()
    };
    let names = [name(), name(), name()];
    names[..[1, 1, 2, 2, 3][random.usize(..5)]].join("/")
}

/// A `printf` format. Lines repeat, so that diffs have many ways to line up.
fn content(random: &mut Rng) -> String {
    let pieces =
        [r"a\n", r"a\n", r"b\n", r"line 7\n", r"\n", r"c\r\n", r"\xe9\n", r"-- \n", "x", r"\\ y\n"];
    let text: String = (0..random.usize(..25)).map(|_| random.choice(pieces).unwrap()).collect();
    if random.u8(..8) == 0 { text + r"\0" } else { text }
}

const HELPERS: &str = r#"set +e
    room() { local p=$1; while [[ $p == */* ]]; do p=${p%/*}; [ -d "$p" -a ! -L "$p" ] || rm -f "$p"; done; mkdir -p "$(dirname "$1")"; rm -rf "$1"; }
    pick() { find . -name .git -prune -o -type f ! -name .gitignore -print0 | sort -z | sed -zn "$1p" | tr -d '\0'; echo .; }
    with() { local f=$(pick $1); f=${f%.}; shift; [ -z "$f" ] || "$@" "$f"; }
"#;

fn edit(random: &mut Rng) -> String {
    let (path, content, nth, line) =
        (path(random), content(random), random.u8(1..7), random.u8(1..30));
    match random.u8(..12) {
        0..=2 => format!("room {path}; printf -- '{content}' > {path}"),
        3 => format!(
            "room {path}; ln -s {} {path}",
            random.choice(["a", "nowhere", "/no/where"]).unwrap()
        ),
        4 => format!("rm -rf {}", random.choice(["a", "src", "b.txt", "a.b"]).unwrap()),
        5 => format!("with {nth} rm"),
        6 => format!("with {nth} chmod {}", random.choice(["755", "644", "600", "750"]).unwrap()),
        7 => format!("printf -- '{content}' | with {nth} tee -a"),
        8 => format!("with {nth} sed -i -e {line}d -e '{}i new'", random.u8(1..40)),
        9 => format!("with {nth} sed -i s/a/b/"),
        10 => format!("with {nth} truncate -s {}", random.u8(..60)),
        _ => format!("room {path}; seq {} > {path}", random.choice([30, 30, 200_000]).unwrap()),
    }
}

fn git_operation(random: &mut Rng) -> String {
    let branch = random.choice(["main", "one", "two"]).unwrap();
    let operations = [
        "git add -A".into(),
        "git add -A; git commit -m c".into(),
        "git add -A; git commit -m c".into(),
        "git commit -a --amend -m a".into(),
        "git add -N .".into(),
        "git rm -r --cached src".into(),
        "git stash -u".into(),
        "git stash pop".into(),
        "git switch --detach".into(),
        format!("git switch {branch} || git switch -c {branch}"),
        format!("git switch {branch} || git switch -c {branch}"),
        format!("git merge {branch}"),
        format!("git rebase {branch}"),
        format!("git cherry-pick {branch}"),
        format!("git tag -am t t{}", random.u8(..3)),
        format!("git reset --{} HEAD~", random.choice(["soft", "mixed", "hard"]).unwrap()),
    ];
    random.choice(operations).unwrap()
}

fn work(machine: &Machine, steps: impl Iterator<Item = String>) {
    machine.sh(&format!("{HELPERS}{}\ntrue", steps.collect::<Vec<_>>().join("\n")));
}

#[test]
fn git_apply_and_the_whole_files_give_what_git_add_does() {
    for seed in 0..rounds(25) {
        let (world, mut random) = (World::new(), Rng::with_seed(seed));
        work(&world.author, (0..15).map(|_| edit(&mut random)));
        world.publish("echo 1 > published");
        let (source, target) = world.pair();
        work(&source, (0..20).map(|_| edit(&mut random)));

        let manifest = source.json("leftoff snapshot --json");
        target.sh("leftoff download --to ..; test ! -e ../handoff/1_project.patch || git apply --whitespace=nowarn ../handoff/1_project.patch");
        for file in serde_json::from_value::<leftoff_core::Manifest>(manifest).unwrap().files {
            let path = target.ws.join(file.path.strip_prefix(&source.ws).unwrap());
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::copy(target.root.join("handoff").join(file.snapshot_file.unwrap()), &path)
                .unwrap();
            std::fs::set_permissions(
                path,
                std::os::unix::fs::PermissionsExt::from_mode(file.mode.unwrap()),
            )
            .unwrap();
        }
        let tree = "git add -A; git ls-files --stage";
        assert_eq!(target.sh(tree), source.sh(tree), "seed {seed}");
    }
}

#[test]
fn random_work_goes_back_and_forth_exactly() {
    for seed in 0..rounds(12) {
        let _seed = NamesSeedOnPanic(seed);
        let (world, mut random) = (World::new(), Rng::with_seed(seed));
        // Ignored files stay behind, and would differ.
        world
            .author
            .sh("git rm -q .gitignore; git commit -q --amend -m start; git push -qf $ORIGIN main");
        let (mut source, mut target) = world.pair();
        for _ in 0..3 {
            work(
                &source,
                (0..20).map(|_| {
                    if random.bool() { edit(&mut random) } else { git_operation(&mut random) }
                }),
            );
            hand_off(&source, &target);
            (source, target) = (target, source);
        }
        let fresh = world.clone("fresh");
        fresh.sh("leftoff restore");
        assert_same(&source.state(), &fresh.state());
    }
}

#[test]
fn any_moment_of_random_work_comes_back_exactly() {
    for seed in 0..rounds(8) {
        let _seed = NamesSeedOnPanic(seed);
        let (world, mut random) = (World::new(), Rng::with_seed(seed));
        world
            .author
            .sh("git rm -q .gitignore; git commit -q --amend -m start; git push -qf $ORIGIN main");
        let (machine, mut moments) = (world.clone("machine"), Vec::new());
        for _ in 0..4 {
            let step =
                |_| if random.bool() { edit(&mut random) } else { git_operation(&mut random) };
            work(&machine, (0..12).map(step));
            moments.push((mark(&machine), machine.state()));
            machine.sh([
                "true",
                "git stash clear; git reflog expire --expire=now --all; git gc -q --prune=now",
            ][random.usize(..2)]);
        }
        // Only the refs that were not in use may differ.
        let in_use = || {
            machine.sh(
                "git status --porcelain=v2 -uall; git ls-files --stage; git fsck --no-dangling >&2",
            )
        };
        for _ in 0..3 {
            let (now, (id, then)) = (machine.state(), &moments[random.usize(..4)]);
            let saved = rewind(&machine, id)["saved"].take();
            let (status, mut files) = (in_use(), machine.state());
            files.insert("./.git".into(), then["./.git"].clone());
            assert_same(then, &files);
            rewind(&machine, saved.as_str().unwrap());
            assert_same(&now, &machine.state());

            machine.sh("rm -rf .git");
            rewind(&machine, id);
            assert_same(then, &machine.state());
            assert_eq!(in_use(), status);
        }
    }
}

pub(crate) struct NamesSeedOnPanic(pub(crate) u64);

impl Drop for NamesSeedOnPanic {
    #[expect(clippy::print_stderr, reason = "the test harness shows it with the failure")]
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}", self.0);
        }
    }
}
