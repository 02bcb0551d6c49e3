use std::fs;

use bstr::ByteSlice;

use crate::world::*;

const PATHS: [&str; 9] = ["a", "b", "dir", "dir/c", "dir/d/e", "b/x", "'s p'", "é", "dir.txt"];

fn steps(random: &mut fastrand::Rng, count: usize) -> String {
    let step = |_| {
        let [path, other] = [(); 2].map(|()| PATHS[random.usize(..PATHS.len())]);
        let (n, room) = (random.u8(1..40), format!("mkdir -p \"$(dirname {path})\""));
        let edit = match random.u8(..16) {
            0..3 => format!("{room} && test ! -L {path} && echo {n} >> {path}"),
            3 => format!("rm -rf {path}; {room} && seq {n} > {path}"),
            4 => format!("rm -rf {path}"),
            5 => format!("test -f {path} && chmod {} {path}", ["755", "644"][n as usize % 2]),
            6 => format!("rm -rf {path}; {room} && ln -s nowhere{n} {path}"),
            7 => format!("mv {path} {other}"),
            8 => format!("sed -i {n}d {path}"),
            9 => format!("rm -rf {path}; {room} && printf '{n}\\r\\nx' > {path}"),
            10 => COMMIT.into(),
            11 => format!("git add {}{path}", ["", "-N "][n as usize % 2]),
            12 => "git stash -qu".into(),
            13 => format!("git reset -q --{} HEAD~", ["hard", "mixed"][n as usize % 2]),
            14 => format!("git rm -rq --cached {path}"),
            _ => "git reflog expire --expire=now --all; git gc -q --prune=now".into(),
        };
        format!("({edit}) || true\n")
    };
    (0..count).map(step).collect()
}

#[test]
fn records_agree_with_a_shadow_repository_and_undo_restores_every_byte() {
    let tree = "export GIT_DIR=../shadow GIT_WORK_TREE=.; git add -A; git write-tree";
    let seeds = std::env::var("SEEDS").map_or(25, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let world =
            World::repo(&format!("git init -q --bare ../shadow\n{}", steps(&mut random, 8)));
        world.sh(&format!("cp -a . ../copy; {tree} > ../before"));
        let (before, script) = (world.files(), steps(&mut random, 10));
        let record = world.run("r", &script);
        let after = world.files();
        let names = "git diff-tree --no-renames --name-only -r -z $(cat ../before ../after)";
        let names = world.sh(&format!("{tree} > ../after; {names}"));
        let mut expected: Vec<_> =
            names.split_str("\0").map(|name| name.as_bstr().to_string()).collect();
        expected.pop();
        expected.sort();
        assert_eq!(changed(&record), expected, "seed {seed}\n{script}");

        fs::write(world.home.path().join("diff"), record.diff.unwrap()).unwrap();
        world.sh(&format!("cd ../copy; git apply --allow-empty ../diff # seed {seed}"));
        assert_eq!(files_in(&world.home.path().join("copy")), after, "seed {seed}");
        let undo = world.undo("r").unwrap_or_else(|error| panic!("seed {seed}: {error}")).run;
        assert_eq!(world.files(), before, "seed {seed}");
        undo.inspect(|undo| _ = world.undo(undo.as_str()).unwrap());
        assert_eq!(world.files(), after, "seed {seed}");
    }
}
