//! Random work, accidents and handoffs between three machines.
//!
//! An even seed is a relay: only the holder works, and each restore must reproduce it exactly. An
//! odd seed is a race: the receiver works too, and a restore may remove only what a snapshot holds
//! and some user's step removed. Each step writes a token of its own, which is how that is told.
//!
//! `LEFTOFF_TEST_ROUNDS` is the number of seeds, and `LEFTOFF_TEST_SEED` the first.

#![allow(clippy::print_stderr, reason = "a failed test shows its steps")]

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::faults::{Killer, with_room};
use crate::world::{Machine, World, assert_same, rounds};

const HANDOFFS: usize = 8;
const PATHS: [&str; 8] = ["a.txt", "a.txt", "b.txt", "src/lib.rs", "src", "new", "new/x", "c.txt"];
const BRANCHES: [&str; 4] = ["main", "main", "one", "two"];
const HELPERS: &str = r#"set +eu; exec > /dev/null 2>&1
room() { [ -d "$(dirname $1)" -a ! -L "$(dirname $1)" ] || { rm -f $(dirname $1); mkdir $(dirname $1); }; rm -rf $1; }
plain() { [ -f $1 -a ! -L $1 -a ! -L "$(dirname $1)" ]; }"#;
/// `$p` and `$q` are paths, `$b` is a branch and `$t` the step's token.
const EDITS: &str = "plain $p && echo $t >> $p
plain $p && sed -i \"1i $t\" $p
plain $p && sed -i \"1i $t\" $p
room $p; echo $t > $p
rm -rf $p
git mv $p $q
mv -T $p $q
plain $p && chmod 755 $p
plain $p && chmod 644 $p
room $p; ln -s $t $p";
const GIT: &str = "git add -A
git add $p
plain $p && echo $t >> $p && git add $p && echo ${t}x >> $p
git add -A; git commit -m $t
git add -A; git commit -m $t
git commit -m $t
plain a.txt && sed -i \"1i $t\" a.txt; git commit -am $t
git commit -a --amend -m $t
git switch $b || git switch -c $b
git switch $b || git switch -c $b
git switch --detach
git branch -D $b
git branch -m $b
git stash
git stash -u
git stash pop
git stash drop
git tag -f v1
git tag -fam $t v2
git tag -d v1 v2
git merge $b
git rebase $b
git cherry-pick $b
git merge --abort || git rebase --abort || git cherry-pick --abort
git add -A; git rebase --continue || git commit --no-edit
git reset --soft HEAD~
git reset HEAD~
git reset --hard HEAD~
git reset --hard
git restore $p
git reset
git clean -fd
git push -u origin HEAD
git pull --no-rebase
git pull --rebase
git fetch; git rebase origin/main
git fetch; git merge origin/main
git gc";
const UPSTREAM: &str = "git pull $ORIGIN main; room $p; echo $t > $p; git add -A; git commit -m $t; git push $ORIGIN main";

const COPIES: &str = r#"set +e; tokens() { grep -aoE 'TOKEN[0-9]+x?|PRIVATE' | sed "s/^/$1 /"; }
objects() { git rev-list --objects --no-object-names --stdin; }
{ { git for-each-ref --format='%(objectname)' refs/heads refs/remotes ${TAGS-refs/tags}; git rev-parse -q --verify HEAD; } | objects
git ls-files --format='%(objectname)'; } | git cat-file --batch | tokens history
git stash list --format=%H | objects | git cat-file --batch | tokens stash
find . -name .git -prune -o -type l -printf '%l\n' -o -type f -exec cat {} + | tokens files"#;
const STATE: &str = r"set +e; find . -name .git -prune -o ! -type d -printf '%p %m %l\n' -type f -exec cksum {} + | sort
git rev-parse -q --verify HEAD; git symbolic-ref -q HEAD; git for-each-ref refs/heads refs/tags; git ls-files --stage
git stash list --format=%H; git rev-parse -q --verify MERGE_HEAD; git fsck --connectivity-only --no-dangling >&2 || echo broken";

type Tokens = BTreeSet<String>;
/// Each place with each token in it.
type Copies = BTreeSet<(String, String)>;

struct Game {
    world: World,
    rng: Rng,
    is_race: bool,
    machines: [Machine; 3],
    /// The machine whose workspace is a linked work tree. Its main one has a private branch.
    linked: Option<usize>,
    steps: u64,
    stored: Tokens,
    discarded: Tokens,
    /// What a step threw out of one place, while another still had it. Two users can so remove a
    /// token between them.
    dropped: Copies,
    /// How long the last restore took.
    span: Duration,
}

fn copies(machine: &Machine) -> Copies {
    let printed = machine.sh(COPIES);
    let pairs = printed.lines().filter_map(|line| line.split_once(' '));
    pairs.map(|(place, token)| (place.into(), token.into())).collect()
}

fn tokens(copies: &Copies) -> Tokens {
    copies.iter().map(|(_, token)| token.clone()).collect()
}

fn state(machine: &Machine) -> std::collections::BTreeMap<String, String> {
    [("state".into(), machine.sh(STATE))].into()
}

impl Game {
    fn new(seed: u64) -> Self {
        let (world, mut rng, is_race) = (World::new(), Rng::with_seed(seed), seed % 2 == 1);
        let machines = ["a", "b", "c"].map(|name| world.clone(name));
        let linked = (is_race && rng.u8(..3) == 0).then(|| rng.usize(..3));
        if let Some(linked) = linked {
            machines[linked].sh(
                "cd ..; mv project main; cd main; git switch -qc private; echo PRIVATE > private
                git add .; git commit -qm private; git worktree add -q ../project main",
            );
        }
        let (stored, discarded, dropped) = Default::default();
        Self {
            world,
            rng,
            is_race,
            machines,
            linked,
            steps: 0,
            stored,
            discarded,
            dropped,
            span: Duration::from_millis(50),
        }
    }

    fn play(mut self) {
        let mut holder = 0;
        for _ in 0..HANDOFFS {
            let receiver = (holder + self.rng.usize(1..3)) % 3;
            (0..self.rng.usize(1..=8)).for_each(|_| self.work(holder));
            self.move_folder(receiver);
            if self.is_race {
                (0..self.rng.usize(..=4)).for_each(|_| self.work(receiver));
            }
            self.snapshot(holder);
            if self.is_race {
                self.race(receiver)
            } else if !self.relay(holder, receiver) {
                return;
            }
            holder = receiver;
        }
    }

    fn pick(&mut self, lines: &'static str) -> &'static str {
        self.rng.choice(lines.lines().collect::<Vec<_>>()).unwrap()
    }

    fn work(&mut self, who: usize) {
        let (machine, script) = match self.rng.u8(..100) {
            0..5 => (self.world.author.clone(), UPSTREAM),
            5..38 => (self.machines[who].clone(), self.pick(EDITS)),
            38..92 => (self.machines[who].clone(), self.pick(GIT)),
            _ => return self.snapshot(who),
        };
        self.steps += 1;
        let ([p, q], b) =
            ([(); 2].map(|()| PATHS[self.rng.usize(..8)]), BRANCHES[self.rng.usize(..4)]);
        let script = format!("p={p} q={q} b={b} t=TOKEN{}; {script}", self.steps);
        eprintln!("{}: {script}", machine.root.file_name().unwrap().display());
        let date = format!("@{} +0000", 1_900_000_000 + self.steps);
        let machine = machine.with("GIT_AUTHOR_DATE", &date).with("GIT_COMMITTER_DATE", &date);
        let had = if self.is_race { copies(&machine) } else { Copies::new() };
        machine.sh(&format!("{HELPERS}\n{script}\ntrue"));
        if !had.is_empty() {
            // A tag may be on another work tree's branch, and then it does not travel.
            let tags = if self.linked == Some(who) { "refs/none" } else { "refs/tags" };
            let left = copies(&machine.with("TAGS", tags));
            self.discarded.extend(&tokens(&had) - &tokens(&left));
            let moved = tokens(&(&left - &had));
            self.dropped.extend((&had - &left).into_iter().filter(|(_, it)| !moved.contains(it)));
        }
    }

    /// Neither of these is a user's step that removes anything.
    fn move_folder(&mut self, who: usize) {
        let machine = &mut self.machines[who];
        match self.rng.u8(..10) {
            0 => {
                eprintln!("{who} is renamed");
                self.steps += 1;
                *machine = machine.renamed(&format!("project-{}", self.steps));
                machine.sh("git worktree repair");
            }
            1 if self.linked != Some(who) => {
                eprintln!("{who} is cloned anew");
                machine.sh("here=$PWD; cd ..; rm -rf $here; git clone -q --no-local $ORIGIN $here");
                if !self.is_race {
                    machine.sh("git reset -q --hard $(git rev-list --max-parents=0 HEAD)");
                }
            }
            _ => {}
        }
    }

    /// Perhaps tries a command first, and has it killed or run out of room.
    fn mishap(&mut self, who: usize, command: &str) -> bool {
        let machine = &self.machines[who];
        match self.rng.u8(..12) {
            0 | 1 => eprintln!(
                "{who}: {command} is killed: {}",
                Killer::once(self.rng.u64(..), self.span).interrupt(machine, command)
            ),
            2 => eprintln!(
                "{who}: {command} has no room: {}",
                machine.feed(&with_room(self.rng.u32(..4), command), b"").stderr
            ),
            _ => return false,
        }
        true
    }

    fn snapshot(&mut self, who: usize) {
        self.mishap(who, "snapshot");
        let machine = &self.machines[who];
        eprintln!("{who}: {}", machine.sh("leftoff snapshot"));
        if self.is_race {
            self.stored.extend(tokens(&copies(machine)));
        }
    }

    fn restore(&mut self, who: usize, options: &str) -> (i32, String) {
        let start = Instant::now();
        let ran = self.machines[who].feed(&format!("leftoff restore {options}"), b"");
        self.span = start.elapsed();
        eprintln!("{who}: restore {options} exits {}\n{}{}", ran.code, ran.stdout, ran.stderr);
        assert!(matches!(ran.code, 0 | 1 | 3));
        assert!(ran.code != 1 || ran.stderr.contains("would overwrite local work"));
        (ran.code, ran.stdout)
    }

    /// Says whether the two are now the same.
    fn relay(&mut self, source: usize, target: usize) -> bool {
        self.mishap(target, "restore");
        let (code, printed) = self.restore(target, "");
        assert_eq!(code, 0);
        let (source, target) = (&self.machines[source], &self.machines[target]);
        if printed.contains("main has moved on here") {
            // Nothing shows a new clone that the source ever had a first commit which it has amended.
            let first = "git rev-list --max-parents=0 origin/main";
            assert_eq!(target.sh("git rev-parse main"), target.sh(first));
            source.exits(1, &format!("git merge-base --is-ancestor $({first}) main"));
            return false;
        }
        // What the source threw away may stay where it was made, or was never seen by it.
        let kept = source.sh(
            "git for-each-ref --format='%(refname:short)' refs/heads; git stash list --format=%H",
        );
        target.with("KEPT", kept).sh(
            r#"for name in $(git for-each-ref --format='%(refname:short)' refs/heads | grep -vxF "$KEPT"); do git branch -qD $name; done
            for at in $(git stash list --format=%H | grep -nvxF "${KEPT:-none}" | cut -d: -f1 | sort -rn); do git stash drop -q $((at - 1)); done"#,
        );
        assert_same(&state(source), &state(target));
        true
    }

    fn race(&mut self, who: usize) {
        let machine = self.machines[who].clone();
        let mut own = copies(&machine);
        own.retain(|copy @ (_, token)| {
            !self.stored.contains(token)
                || !self.discarded.contains(token) && !self.dropped.contains(copy)
        });
        if self.mishap(who, "restore") && self.rng.bool() {
            eprintln!("{who}: {}", machine.feed("leftoff snapshot 2>&1", b"").stdout);
            self.stored.extend(tokens(&copies(&machine)));
        }
        let before = state(&machine);
        if self.restore(who, "").0 == 1 {
            assert_same(&before, &state(&machine));
            if self.rng.bool() {
                self.force_and_take_back(who);
                assert_same(&before, &state(&machine));
            }
        }
        let after = tokens(&copies(&machine));
        assert_eq!(&tokens(&own) - &after, Tokens::new(), "this is lost");
        assert_eq!(after.contains("PRIVATE"), self.linked == Some(who));
        assert!(!machine.sh(STATE).ends_with("broken"));
        assert!(!machine.feed("git write-tree", b"").stderr.contains("You have both"));
    }

    fn force_and_take_back(&mut self, who: usize) {
        let (_, printed) = self.restore(who, "--force");
        if self.rng.bool() {
            eprintln!("{who}: {}", self.machines[who].sh("leftoff snapshot"));
        }
        // The last line goes back to before an attempt that was cut off.
        let half_way = printed.lines().find_map(|line| line.split_once("is saved as "));
        let half_way = half_way.map(|(_, id)| format!("leftoff rewind {id}"));
        self.machines[who].sh(half_way.as_deref().or(printed.lines().last()).unwrap());
    }
}

#[test]
fn random_work_and_accidents_lose_nothing() {
    let first = std::env::var("LEFTOFF_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    let (next, end) = (AtomicU64::new(first), first + rounds(8));
    let play = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|seed| *seed < end);
        seeds.filter(|&seed| catch_unwind(|| Game::new(seed).play()).is_err()).collect::<Vec<_>>()
    };
    let failed = std::thread::scope(|scope| {
        [scope.spawn(play), scope.spawn(play)].map(|it| it.join().unwrap())
    });
    assert_eq!(failed.concat(), [0; 0], "these seeds fail");
}
