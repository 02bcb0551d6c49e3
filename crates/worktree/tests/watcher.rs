//! A scan that asks the watcher gives what a full scan does.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use leftoff_core::Cancel;
use leftoff_git::{HashKind, Index, IndexEntry, Repo};
use leftoff_worktree::{Memory, Scan, Stamp, Tree, WORTH_WATCHING, Watcher};

struct Watched {
    folder: tempfile::TempDir,
    root: PathBuf,
}

impl Watched {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("tree");
        fs::create_dir_all(root.join("bulk")).unwrap();
        (0..WORTH_WATCHING)
            .for_each(|number| fs::write(root.join(format!("bulk/{number}")), "x").unwrap());
        let watched = Self { folder, root };
        watched.sh("mkdir -p {a,b}/{a,b}; for f in {a,b}/{f,g,{a,b}/{f,g}} f g; do echo $f > $f; done; git init -q; ln bulk/7 ../linked; sleep 0.05; git add -A; sleep 0.05");
        watched
    }

    fn sh(&self, script: &str) {
        let mut bash = Command::new("bash");
        bash.args(["-c", script])
            .current_dir(&self.root)
            .env("HOME", self.folder.path())
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .output()
            .unwrap();
    }

    fn start(&self) -> Option<Watcher> {
        Watcher::start(&self.folder.path().join("cache"), || ())
    }

    fn scan(&self, asks: bool) -> Scan {
        let cancel = Cancel::default();
        let repo = Repo::open(&self.root, &cancel).unwrap();
        // In the watcher's own cache, a full scan would mend what it has missed.
        let cache = self.folder.path().join(if asks { "cache" } else { "apart" });
        let memory = Memory::load(&cache, &self.root).asking_watcher(asks);
        let (index, ignores) = (repo.index().unwrap(), repo.ignore_rules());
        let scan = Tree {
            trail: None,
            root: &self.root,
            index: &index,
            ignores: &ignores,
            folding: Default::default(),
            excluded: &[self.root.join("c/own/store")],
            memory: &memory,
            cancel: &cancel,
        }
        .scan()
        .unwrap();
        memory.save();
        scan
    }

    /// Says whether the watcher had an answer.
    #[track_caller]
    fn agrees(&self, after: &str) -> bool {
        self.sh(after);
        let (mut asked, full) = (self.scan(true), self.scan(false));
        let was_advised = std::mem::take(&mut asked.was_advised);
        assert_eq!(asked, full, "after `{after}`");
        was_advised
    }
}

#[test]
fn random_changes_are_all_heard() {
    let (watched, mut random) = (Watched::new(), fastrand::Rng::with_seed(1));
    let _watcher = watched.start().unwrap();
    let mut advised = 0;
    for _ in 0..120 {
        let mut path = || {
            (0..random.usize(1..4))
                .map(|_| random.choice(["a", "b", "a", "b", "f", "g", "new"]).unwrap())
                .collect::<Vec<_>>()
                .join("/")
        };
        let (one, other) = (path(), path());
        let steps = [
            format!("echo more >> {one}"),
            format!("echo more >> {one}; touch {other}"),
            format!("mkdir -p {one}"),
            format!("rm -r {one}"),
            format!("mv {one} {other}"),
            format!("mv {one} ../away; mkdir -p {one}; cp -a ../away/. {one}; rm -rf ../away"),
            format!("chmod {} {one}", random.choice(["700", "755"]).unwrap()),
            format!("rm -r {one}; ln -s ../{other} {one}"),
            format!("echo {one} > .gitignore"),
            format!("echo {one} > .git/info/exclude"),
            "git checkout-index -f a/a/f b/g".into(),
            "git add -A; sleep 0.03".into(),
            format!("mkdir -p {one}; touch {one}/added; git add -f {one}"),
            format!("git rm -rq --cached {one}"),
            format!("git update-index --chmod=+x {one}"),
        ];
        advised += usize::from(watched.agrees(&random.choice(steps).unwrap()));
    }
    assert!(advised > 60, "the watcher answered only {advised} times");
}

#[test]
fn in_any_doubt_it_has_no_answer() {
    let watched = Watched::new();
    assert!(!watched.agrees("echo 1 >> a/f"));
    let watcher = watched.start().unwrap();
    assert!(watched.start().is_none());
    assert!(!watched.agrees("") && watched.agrees("echo 1 >> ../linked"));
    assert!(watched.agrees("git init -q b/a"));
    assert!(!watched.agrees("cd ..; mv tree old; cp -a old tree; rm -r old"));
    assert!(
        !watched
            .agrees("seq -f n%g 51000 | xargs touch; seq -f n%g 51000 | xargs rm; echo 1 >> a/g")
    );
    drop(watcher);
    assert!(!watched.agrees("echo 2 >> a/a/f"));
}

#[test]
fn it_stays_warm_when_git_writes_the_index() {
    let watched = Watched::new();
    let _watcher = watched.start().unwrap();
    assert!(!watched.agrees(""));
    for step in [
        "git rm -q --cached b/f",
        "mkdir -p c/d; echo 1 | tee -a a/f c/d/f; git add -A; sleep 0.05",
        "git -c user.name=Dev -c user.email=dev@example.com commit -qm one",
        "echo 2 >> c/d/f; touch c/new",
        "git update-index --cacheinfo 100644,$(git rev-parse :f),a/g",
    ] {
        assert!(watched.agrees(step), "{step}");
    }
}

#[test]
fn a_folder_is_listed_whenever_it_may_have_an_untracked_name() {
    let watched = Watched::new();
    watched.sh("mkdir -p c/own/store; touch c/f a/a.c a/a-b; sleep 0.05; git add -A; sleep 0.05");
    let _watcher = watched.start().unwrap();
    assert!(!watched.agrees(""));
    for step in [
        "echo 1 | tee -a a/a/f a/a.c a/a-b",
        "echo 1 >> c/f; touch c/own/unheard",
        "rm b/a/*",
        r"printf '100644 %s 2\ta/a\n' $(git rev-parse :f) | git update-index --index-info",
        "mkdir a/b/.git; echo 1 >> a/b/f",
        "git rm -rq --cached b/b",
    ] {
        assert!(watched.agrees(step), "{step}");
    }
}

#[test]
fn an_open_file_is_looked_at_though_no_write_is_heard() {
    let watched = Watched::new();
    let _watcher = watched.start().unwrap();
    assert!(!watched.agrees(""));
    let _as_if_mapped = fs::File::open(watched.root.join("a/f")).unwrap();
    assert!(watched.agrees("cat a/g a/f bulk/1*; ln a/f ../unheard; echo 1 >> ../unheard"));
}

#[test]
fn so_is_one_that_was_open_before_the_watcher_began() {
    let watched = Watched::new();
    let _as_if_mapped = fs::File::open(watched.root.join("a/f")).unwrap();
    let _watcher = watched.start().unwrap();
    assert!(!watched.agrees(""));
    assert!(watched.agrees("cat a/f; ln a/f ../unheard; echo 1 >> ../unheard"));
}

#[test]
fn a_new_name_of_a_file_is_a_doubt() {
    let watched = Watched::new();
    let _watcher = watched.start().unwrap();
    assert!(!watched.agrees("") && watched.agrees("echo 1 > new; ln new newer; ln bulk/7 third"));
    assert!(!watched.agrees("ln a/f b/link; echo 1 >> b/link"));
    assert!(watched.agrees("rm b/link"));
}

#[test]
fn an_empty_file_is_clean_unless_git_has_only_marked_it_as_doubtful() {
    let watched = Watched::new();
    watched.sh("touch a/empty; sleep 0.05; git add -A");
    assert_eq!(watched.scan(false).files, []);

    watched.sh(": > f; sleep 0.05");
    let repo = Repo::open(&watched.root, &Cancel::default()).unwrap();
    let (index, mut marked) = (repo.index().unwrap(), Index::empty(HashKind::Sha1));
    let stat = Stamp::of(&watched.root.join("f")).unwrap().unwrap().index_stat();
    index
        .entries()
        .for_each(|it| marked.push(if it.path == "f" { IndexEntry { stat, ..it } } else { it }));
    marked.write(&watched.root.join(".git/index")).unwrap();
    assert_eq!(Vec::from_iter(watched.scan(false).files.into_iter().map(|(path, _)| path)), ["f"]);
}
