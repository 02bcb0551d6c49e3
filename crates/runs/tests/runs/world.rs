use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::{BString, ByteSlice};
use leftoff_core::{Cancel, Hash, Places, Scratch};
use leftoff_runs::{About, Record, Result, RunId, Runs, Status, Undone};
use leftoff_timeline::Timeline;
use tempfile::TempDir;
use {leftoff_source_file as _, leftoff_source_git as _};

/// Each file's mode and the hash of its content.
pub(crate) type Files = BTreeMap<PathBuf, (u32, Hash)>;

pub(crate) const COMMIT: &str = "git add -A; git commit -q --allow-empty -m c";

/// A workspace and its state. Every call opens the state anew, as another process would.
pub(crate) struct World {
    pub(crate) home: TempDir,
    pub(crate) workspace: PathBuf,
    pub(crate) state: PathBuf,
    pub(crate) budget: u64,
}

pub(crate) fn id(id: &str) -> RunId {
    id.parse().unwrap()
}

pub(crate) fn go() -> Cancel {
    Cancel::default()
}

pub(crate) fn runs_at(state: &Path, workspace: &Path, budget: u64) -> Runs {
    let scratch = Scratch::new(state.with_extension("tmp"));
    let timeline =
        Timeline::new(state.into(), Places { workspace: workspace.into(), home: None }, scratch);
    Runs::new(timeline.excluding([workspace.join("excluded")]).within(budget))
}

impl World {
    pub(crate) fn plain(script: &str) -> Self {
        let home = tempfile::tempdir().unwrap();
        let root = home.path().canonicalize().unwrap();
        let world =
            Self { home, workspace: root.join("ws"), state: root.join("state"), budget: u64::MAX };
        fs::create_dir(&world.workspace).unwrap();
        world.sh(script);
        world
    }

    /// A repository with `a`, `b` and `dir/c` committed, in which `script` has run.
    pub(crate) fn repo(script: &str) -> Self {
        let files = "seq 30 > a; echo b > b; mkdir dir; echo c > dir/c";
        Self::plain(&format!("git init -q; {files}; {COMMIT}\n{script}"))
    }

    pub(crate) fn sh(&self, script: &str) -> BString {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(&self.workspace)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.home.path())
            .envs(["GIT_AUTHOR_NAME", "GIT_COMMITTER_NAME", "EMAIL"].map(|name| (name, "test")))
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}\n{}", output.stderr.as_bstr());
        output.stdout.into()
    }

    /// Lets the file system's clock move on, and git vouch for the clean files.
    pub(crate) fn settle(&self) {
        self.sh("sleep 0.03; test ! -d .git || touch -c .git/index");
    }

    pub(crate) fn runs(&self) -> Runs {
        runs_at(&self.state, &self.workspace, self.budget)
    }

    /// Removes every checkpoint that can go.
    pub(crate) fn collect(&self) {
        self.runs().timeline().lock(&go()).unwrap().collect(Default::default(), false).unwrap();
    }

    pub(crate) fn begin(&self, run: &str) {
        self.settle();
        self.runs().begin(&id(run), About::default(), &go()).unwrap();
        self.sh("sleep 0.02");
    }

    pub(crate) fn end(&self, run: &str) -> Record {
        self.runs().end(&id(run), Status::Completed, Some(0), &go()).unwrap()
    }

    pub(crate) fn run(&self, run: &str, script: &str) -> Record {
        self.begin(run);
        self.sh(script);
        self.end(run)
    }

    pub(crate) fn undo(&self, run: &str) -> Result<Undone> {
        self.runs().undo(&id(run), false, &go())
    }

    /// Runs `script`, expects these changes, and expects an undo to bring everything back.
    #[track_caller]
    pub(crate) fn round_trip(&self, script: &str, expected: &[&str]) -> Record {
        let (before, run) = (self.files(), RunId::generate());
        let record = self.run(run.as_str(), script);
        assert_eq!(changed(&record), expected);
        assert_eq!(self.undo(run.as_str()).unwrap().spared, []);
        assert_eq!(self.files(), before);
        record
    }

    pub(crate) fn files(&self) -> Files {
        files_in(&self.workspace)
    }
}

pub(crate) fn changed(record: &Record) -> Vec<String> {
    let files = record.changed_files.as_ref().unwrap_or_else(|| panic!("{:?}", record.error));
    files.iter().map(ToString::to_string).collect()
}

/// All but what is in a `.git` below `root`.
pub(crate) fn files_in(root: &Path) -> Files {
    let (mut files, mut folders) = (Files::new(), vec![root.to_owned()]);
    while let Some(folder) = folders.pop() {
        let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
        for entry in entries.filter(|entry| entry.file_name() != ".git") {
            let (path, metadata) = (entry.path(), entry.metadata().unwrap());
            let content = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) if metadata.is_file() => fs::read(&path).unwrap(),
                Err(_) => {
                    folders.extend(metadata.is_dir().then_some(path));
                    continue;
                }
            };
            let relative = path.strip_prefix(root).unwrap().to_owned();
            files.insert(relative, (metadata.permissions().mode(), Hash::of(&content)));
        }
    }
    files
}

pub(crate) fn size_of(folder: &Path) -> u64 {
    let size = |path: &PathBuf| folder.join(path).metadata().unwrap().len();
    files_in(folder).keys().map(size).sum()
}
