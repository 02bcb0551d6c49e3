//! Files that move at chosen points of a capture.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use leftoff_core::{Cancel, Omission};
use leftoff_git::{HashKind, IgnoreRules, Index};
use leftoff_worktree::{Memory, Trail, Tree, under};

/// A folder with a plain tree in each of `first` and `second`.
struct Trees(PathBuf, #[expect(dead_code, reason = "it lasts as long")] tempfile::TempDir);

impl Trees {
    fn new(script: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let trees = Self(folder.path().canonicalize().unwrap(), folder);
        trees.sh(&format!("mkdir first second; {script}; sleep 0.03"));
        trees
    }

    fn sh(&self, script: &str) {
        let status = Command::new("sh").args(["-ec", script]).current_dir(&self.0).status();
        assert!(status.unwrap().success(), "{script}");
    }

    /// The files in one of them.
    fn scan(&self, name: &str, trail: &Trail) -> Vec<PathBuf> {
        let root = &self.0.join(name);
        let tree = Tree {
            root,
            index: &Index::empty(HashKind::Sha1),
            ignores: &IgnoreRules::default().nested(b"*.log"),
            folding: Default::default(),
            excluded: &[],
            memory: &Memory::default(),
            trail: Some(trail),
            cancel: &Cancel::default(),
        };
        let files = tree.scan().unwrap().files.into_iter();
        let files = files.map(|(path, stamp)| (under(root, &path), stamp));
        files.inspect(|(path, stamp)| trail.saw(path, stamp)).map(|(path, _)| path).collect()
    }

    /// Runs `before` each attempt, and `between` its two scans. Gives how many attempts there were.
    fn survey(&self, before: &str, between: &str) -> (usize, Vec<PathBuf>, Vec<Omission>) {
        let mut attempts = 0;
        let (files, omissions) = Trail::until_steady(&Cancel::default(), |trail| {
            attempts += 1;
            self.sh(before);
            let first = self.scan("first", &trail);
            self.sh(between);
            [first, self.scan("second", &trail)].concat()
        });
        (attempts, files, omissions)
    }
}

#[test]
fn what_moves_into_a_scanned_part_is_found_by_another_attempt() {
    for (moved, found) in [("p", "first/p/deep/f"), ("p/deep/f", "first/f")] {
        let trees = Trees::new("mkdir -p second/p/deep; echo work > second/p/deep/f");
        let once = format!("test ! -e second/{moved} || mv second/{moved} first");
        assert_eq!(trees.survey("", &once), (2, vec![trees.0.join(found)], vec![]));
    }
}

#[test]
fn what_was_seen_and_then_hid_in_a_part_not_yet_scanned_is_found_by_another_attempt() {
    let trees = Trees::new("echo work > first/f");
    let mut may_hide = true;
    let read = Trail::until_steady(&Cancel::default(), |trail| {
        let (files, hides) = (trees.scan("first", &trail), std::mem::take(&mut may_hide));
        trees.sh(if hides { "mv first/f second" } else { "" });
        let read = trail.follow(&files[0], |at: &Path| fs::read_to_string(at)).ok();
        trees.sh(if hides { "mv second/f first" } else { "" });
        trees.scan("second", &trail);
        read
    });
    assert_eq!(read, (Some("work\n".into()), vec![]));
}

#[test]
fn what_escapes_every_attempt_is_an_omission_at_both_ends() {
    let trees = Trees::new("echo work > first/f");
    let (_, files, omissions) = trees.survey("mv first/f second", "mv second/f first");
    let omitted = Vec::from_iter(omissions.iter().map(|omission| omission.path.clone()));
    assert_eq!((files, omitted), (vec![], ["first", "second"].map(|it| trees.0.join(it)).into()));
    assert!(omissions[0].reason.is_problem() && omissions[0].to_string().contains("first/f"));
}

#[test]
fn temporary_files_ignored_ones_and_moves_of_what_was_seen_cost_no_attempt() {
    let trees = Trees::new("touch first/seen first/old.log second/old");
    let busy = "sleep 0.03; rm second/old; touch first/new; mkdir first/d; mv first/seen first/d";
    assert_eq!(trees.survey("", busy), (1, vec![trees.0.join("first/seen")], vec![]));
}

#[test]
fn a_file_is_read_where_it_has_gone_and_is_not_found_only_if_deleted() {
    let trees =
        Trees::new("mkdir -p first/p/deep; for f in a b c p/deep/d; do echo $f > first/$f; done");
    let (trail, _) = Trail::until_steady(&Cancel::default(), |trail| {
        assert_eq!(trees.scan("first", &trail).len() + trees.scan("second", &trail).len(), 4);
        trail
    });
    let read = |name| {
        let path = trees.0.join("first").join(name);
        trail.follow(&path, |at: &Path| fs::read_to_string(at)).map_err(|error| error.kind())
    };
    // The new file may well get the inode of the deleted one.
    trees.sh("sleep 0.03; mv first/a first/z; mv first/p second; rm first/b; echo new > first/new");
    assert_eq!(read("a").unwrap(), "a\n");
    assert_eq!(read("b"), Err(ErrorKind::NotFound));
    trees.sh("mkdir second/new; mv second/p first/c second/new");
    assert_eq!([read("p/deep/d"), read("c")].map(Result::unwrap), ["p/deep/d\n", "c\n"]);
    trees.sh("mv first elsewhere");
    assert_eq!(read("a"), Err(ErrorKind::Other));
}

#[test]
fn a_file_that_never_rests_is_never_taken_for_deleted() {
    let trees = Trees::new("mkdir first/a first/b; echo work > first/a/f");
    let [here, there] = ["first/a/f", "first/b/f"].map(|path| trees.0.join(path));
    let is_lost = |_: &u32| {
        let survey = |trail: Arc<Trail>| (trees.scan("first", &trail), trail);
        let ((files, trail), omissions) = Trail::until_steady(&Cancel::default(), survey);
        let is_gone = |path: &PathBuf| {
            let read = trail.follow(path, |at: &Path| fs::read(at));
            read.is_err_and(|error| error.kind() == ErrorKind::NotFound)
        };
        omissions.is_empty() && files.iter().all(is_gone)
    };
    let lost = std::thread::scope(|scope| {
        let reader = scope.spawn(|| (0..100).filter(is_lost).count());
        while !reader.is_finished() {
            fs::rename(&here, &there).and_then(|()| fs::rename(&there, &here)).unwrap();
        }
        reader.join().unwrap()
    });
    assert_eq!(lost, 0);
}
