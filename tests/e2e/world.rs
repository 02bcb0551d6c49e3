//! Scratch machines that share a store and a remote, and nothing else.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use leftoff_core::Hash;
use serde_json::Value;
use tempfile::TempDir;

use crate::stores::Served;

/// Names the kind of store that [`World::new`] uses in place of a folder.
pub(crate) const STORE_VARIABLE: &str = "LEFTOFF_TEST_STORE";

const GITCONFIG: &str = "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n\
    [protocol \"file\"]\nallow = always\n[gc]\nauto = 0\n[core]\neditor = true\nfsync = none\n[advice]\ndetachedHead = false\n";

/// What git says of a repository. It takes no lock, so asking changes nothing.
const GIT_STATE: &str = r#"export GIT_OPTIONAL_LOCKS=0
    git status --porcelain=v2 --branch --show-stash --untracked-files=all
    git status --long | grep -iE 'rebas|merg|cherry|revert|bisect|am session|sparse' || true
    git for-each-ref refs/heads refs/tags refs/notes --format='%(refname) %(objectname) %(upstream)'
    git ls-files --stage -v
    git stash list --format='%H %gs'
    git fsck --connectivity-only --no-dangling >/dev/null 2>&1 && echo sound"#;

pub(crate) struct World {
    folder: TempDir,
    pub(crate) root: PathBuf,
    pub(crate) author: Machine,
    pub(crate) served: Served,
}

#[derive(Clone)]
pub(crate) struct Machine {
    pub(crate) root: PathBuf,
    pub(crate) home: PathBuf,
    pub(crate) ws: PathBuf,
    env: BTreeMap<String, OsString>,
}

pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl World {
    /// A bare origin with `a.txt`, `b.txt`, `src/lib.rs`, and `build/` and `*.log` ignored.
    pub(crate) fn new() -> Self {
        Self::made_with("")
    }

    /// The same, with options for `git init`.
    pub(crate) fn made_with(options: &str) -> Self {
        Self::make(options, &std::env::var(STORE_VARIABLE).unwrap_or("folder".into()))
    }

    /// The same, with this kind of store.
    pub(crate) fn stored_in(store: &str) -> Self {
        Self::make("", store)
    }

    fn make(options: &str, store: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir(root.join("bin")).unwrap();
        let program =
            std::env::var_os("LEFTOFF").unwrap_or(env!("CARGO_BIN_EXE_leftoff-under-test").into());
        symlink(program, root.join("bin/leftoff")).unwrap();
        let served = Served::start(store, &root);
        let world = Self { author: Machine::new(&root, "author"), served, root, folder };
        world
            .author
            .sh(&format!("git init -q --bare {options} $ORIGIN; git init -q {options}; mkdir src"));
        world.publish(r"for f in a.txt b.txt src/lib.rs; do { echo $f; seq -f 'line %g' 40; } > $f; done; printf 'build/\n*.log\n' > .gitignore");
        world
    }

    pub(crate) fn publish(&self, script: &str) {
        self.author.sh(&format!(
            "{script}\ngit add -A; git commit -qm upstream; git push -q $ORIGIN main"
        ));
    }

    /// A machine whose workspace is an empty folder.
    pub(crate) fn machine(&self, name: &str) -> Machine {
        let machine = Machine::new(&self.root, name);
        self.served.env.iter().fold(machine, |machine, (name, value)| machine.with(name, value))
    }

    pub(crate) fn clone(&self, name: &str) -> Machine {
        let machine = self.machine(name);
        machine.sh("git clone -q --no-local --recurse-submodules $ORIGIN .");
        machine
    }

    pub(crate) fn pair(&self) -> (Machine, Machine) {
        (self.clone("source"), self.clone("target"))
    }

    /// A name that no other test has, for one that uses the declarations file under `/tmp/oz`.
    pub(crate) fn own_task(&self) -> String {
        format!("leftoff-test-{}", self.root.file_name().unwrap().display())
    }

    pub(crate) fn store(&self) -> PathBuf {
        self.root.join("store")
    }
}

/// A failed test leaves its machines to be looked at.
impl Drop for World {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(Path::new("/tmp/oz").join(self.own_task()));
        self.folder.disable_cleanup(std::thread::panicking());
    }
}

impl Machine {
    fn new(world: &Path, name: &str) -> Self {
        let root = world.join(name);
        let (home, ws) = (root.join("home"), root.join("project"));
        [&home, &ws].into_iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
        fs::write(home.join(".gitconfig"), GITCONFIG).unwrap();
        let path = std::env::join_paths(
            [world.join("bin")]
                .into_iter()
                .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
        );
        let env = [
            ("PATH", path.unwrap()),
            ("HOME", home.clone().into()),
            ("LANG", "C.UTF-8".into()),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            ("ORIGIN", world.join("origin.git").into()),
            ("LEFTOFF_STORE", world.join("store").into()),
            ("LEFTOFF_TASK", "task".into()),
            ("OZ_SNAPSHOT_DECLARATIONS_FILE", root.join("declarations.jsonl").into()),
        ];
        Self { env: env.map(|(name, value)| (name.to_owned(), value)).into(), root, home, ws }
    }

    pub(crate) fn with(&self, name: &str, value: impl Into<OsString>) -> Self {
        let mut machine = self.clone();
        machine.env.insert(name.into(), value.into());
        machine
    }

    pub(crate) fn without(&self, name: &str) -> Self {
        let mut machine = self.clone();
        machine.env.remove(name);
        machine
    }

    pub(crate) fn within(&self, folder: impl AsRef<Path>) -> Self {
        Self { ws: self.ws.join(folder), ..self.clone() }
    }

    /// The same machine with another workspace.
    pub(crate) fn at(&self, folder: &Path) -> Self {
        Self { ws: folder.into(), ..self.clone() }
    }

    /// Moves the workspace to another name in the machine's folder.
    pub(crate) fn renamed(&self, name: &str) -> Self {
        let ws = self.root.join(name);
        fs::create_dir_all(ws.parent().unwrap()).and_then(|()| fs::rename(&self.ws, &ws)).unwrap();
        Self { ws, ..self.clone() }
    }

    pub(crate) fn command(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command
            .args(["--norc", "-euc", &format!("umask 022; {script}")])
            .current_dir(&self.ws)
            .env_clear()
            .envs(&self.env);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn feed(&self, script: &str, input: &[u8]) -> Ran {
        let mut child = self.command(script).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Ran {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// Runs a script that must exit with `code`.
    #[track_caller]
    pub(crate) fn exits(&self, code: i32, script: &str) -> Ran {
        let ran = self.feed(script, b"");
        assert_eq!(ran.code, code, "`{script}` printed:\n{}{}", ran.stdout, ran.stderr);
        ran
    }

    /// Runs a script that must succeed, and gives what it printed.
    #[track_caller]
    pub(crate) fn sh(&self, script: &str) -> String {
        self.exits(0, script).stdout.trim_end().to_owned()
    }

    #[track_caller]
    pub(crate) fn json(&self, script: &str) -> Value {
        self.exits(0, script).json()
    }

    /// Takes a snapshot, and gives its id.
    #[track_caller]
    pub(crate) fn snapshot(&self, work: &str) -> String {
        self.json(&format!("{{ :; {work}\n}} >&2; leftoff snapshot --json"))["id"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.ws.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub(crate) fn has(&self, path: &str) -> bool {
        self.ws.join(path).symlink_metadata().is_ok()
    }

    pub(crate) fn declarations(&self) -> String {
        fs::read_to_string(self.root.join("declarations.jsonl")).unwrap_or_default()
    }

    /// Every byte under the workspace, `.git` included.
    pub(crate) fn bytes(&self) -> BTreeMap<String, String> {
        files_under(&self.ws, true)
    }

    /// All that a handoff must reproduce.
    pub(crate) fn state(&self) -> BTreeMap<String, String> {
        let mut state = files_under(&self.ws, false);
        for marker in self.sh("find . -name .git -prune").lines() {
            state.insert(
                marker.to_owned(),
                self.within(marker.trim_end_matches(".git")).sh(GIT_STATE),
            );
        }
        state
    }

    /// Runs leftoff as a user for whom permissions count, which they do not for root.
    pub(crate) fn unprivileged(&self) -> &'static str {
        if rustix::process::geteuid().is_root() {
            "setpriv --bounding-set=-dac_override,-dac_read_search leftoff"
        } else {
            "leftoff"
        }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}", self.stdout))
    }

    #[track_caller]
    pub(crate) fn says(&self, text: &str) -> &Self {
        assert!(
            self.stderr.contains(text) || self.stdout.contains(text),
            "{text:?} is not in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }
}

/// Each file's mode and hash, each link's target, and each folder's mode.
pub(crate) fn files_under(top: &Path, with_git: bool) -> BTreeMap<String, String> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)
            .unwrap()
            .map(Result::unwrap)
            .filter(|entry| with_git || entry.file_name() != ".git")
        {
            let (path, metadata) = (entry.path(), entry.metadata().unwrap());
            let content = match metadata.file_type() {
                kind if kind.is_symlink() => format!("link {:?}", fs::read_link(&path).unwrap()),
                kind if kind.is_file() => format!("{:.16}", Hash::of(&fs::read(&path).unwrap())),
                _ => "folder".into(),
            };
            found.insert(
                path.strip_prefix(top)
                    .unwrap()
                    .as_os_str()
                    .as_encoded_bytes()
                    .escape_ascii()
                    .to_string(),
                format!("{:o} {content}", metadata.permissions().mode()),
            );
            folders.extend(metadata.is_dir().then_some(path));
        }
    }
    found
}

#[track_caller]
pub(crate) fn assert_same(wanted: &BTreeMap<String, String>, got: &BTreeMap<String, String>) {
    let keys: std::collections::BTreeSet<_> =
        wanted.keys().chain(got.keys()).filter(|&key| wanted.get(key) != got.get(key)).collect();
    let side = |map: &BTreeMap<String, String>, key: &String| {
        map.get(key).cloned().unwrap_or("(nothing)".into())
    };
    let report: Vec<_> = keys
        .iter()
        .take(5)
        .map(|key| format!("{key}\n-- wanted:\n{}\n-- got:\n{}", side(wanted, key), side(got, key)))
        .collect();
    assert!(keys.is_empty(), "{} differ:\n{}", keys.len(), report.join("\n\n"));
}

/// Snapshots `source`, checks that this only read, and checks that a restore makes `target` the same.
#[track_caller]
pub(crate) fn hand_off(source: &Machine, target: &Machine) {
    let before = source.bytes();
    source.sh("leftoff snapshot");
    assert_same(&before, &source.bytes());
    target.sh("leftoff restore");
    assert_same(&source.state(), &target.state());
}

/// Waits for another process to get somewhere.
#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came to hold");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// How many rounds a seeded test runs. `LEFTOFF_TEST_ROUNDS` asks for a longer run.
pub(crate) fn rounds(usual: u64) -> u64 {
    std::env::var("LEFTOFF_TEST_ROUNDS").map_or(usual, |rounds| rounds.parse().unwrap())
}

/// Says why a test does nothing here. The harness would capture `eprintln!`.
pub(crate) fn skip(why: &str) {
    let test = std::thread::current();
    let _ = writeln!(std::io::stderr(), "skipped {}: {why}", test.name().unwrap_or_default());
}

/// Whether git is 2.`minor` or later. If not, it says that the test is skipped.
pub(crate) fn git_is_at_least(minor: u32) -> bool {
    let printed = String::from_utf8(Command::new("git").arg("version").output().unwrap().stdout);
    let printed = printed.unwrap();
    let numbers = printed.split([' ', '.']).filter_map(|word| word.trim().parse::<u32>().ok());
    let is_recent = numbers.ge([2, minor]);
    if !is_recent {
        skip(&format!("it needs git 2.{minor}"));
    }
    is_recent
}
